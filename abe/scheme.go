package abe

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"github.com/cloudflare/circl/abe/cpabe/tkn20"
)

// This file translates to CIRCL's terms. There a key has one value for each label,
// and both are made of ASCII letters and digits.

// word gives any list of texts, of which none holds a NUL, a word of its own.
func word(texts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(texts, "\x00")))
	return base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(sum[:])
}

// pair gives each value of a multi-valued attribute a label of its own.
func (s Schema) pair(a Attribute) (label, value string) {
	if s.multi(a.Name) {
		return word(a.Name, a.Value), "1"
	}
	return word(a.Name), word(a.Value)
}

// grantLabel is shorter than any word, so no attribute can pass for a grant.
const grantLabel = "grant"

func (s Schema) attributes(set []Attribute, grant string) tkn20.Attributes {
	pairs := map[string]string{}
	for _, a := range set {
		label, value := s.pair(a)
		pairs[label] = value
	}
	if grant != "" {
		pairs[grantLabel] = word(grant)
	}
	var attributes tkn20.Attributes
	attributes.FromMap(pairs)
	return attributes
}

// policy returns "(policy) and grant", where either may be absent.
func (s Schema) policy(policy *Policy, grant string) (translated tkn20.Policy, err error) {
	var parts []string
	if policy != nil {
		if err := policy.Check(s); err != nil {
			return translated, err
		}
		parts = append(parts, s.formula(policy.root))
	}
	if grant != "" {
		parts = append(parts, grantLabel+":"+word(grant))
	}
	err = translated.FromString(strings.Join(parts, " and "))
	return translated, err
}

func (s Schema) formula(n node) string {
	if c, ok := n.(*condition); ok {
		label, value := s.pair(c.Attribute)
		if c.negated {
			label = "not " + label
		}
		return label + ":" + value
	}
	g := n.(gate)
	inputs := make([]string, len(g.inputs))
	for i, input := range g.inputs {
		inputs[i] = s.formula(input)
	}
	if g.all {
		return "(" + strings.Join(inputs, " and ") + ")"
	}
	return "(" + strings.Join(inputs, " or ") + ")"
}

// WrappedSize returns a bound on the bytes of a data key that is wrapped under the
// policy and any grant, without the cost of making one.
func (p *Policy) WrappedSize(schema Schema) int {
	// CIRCL's ciphertext has a row for each condition, a second for a negated one,
	// and a column for each use of the label that is used most.
	const fixed, row, column = 2400, 520, 780
	size, uses, most := fixed+MaxValue+len(p.text), map[string]int{}, 0
	for _, c := range p.conditions {
		if size += row; c.negated {
			size += row
		}
		label, _ := schema.pair(c.Attribute)
		uses[label]++
		most = max(most, uses[label])
	}
	return size + most*column
}

// survives reports whether a call into CIRCL succeeds. CIRCL panics on matrices of
// the wrong shape, which its parsers let through, and its errors may quote parts of
// a key, so neither gets out.
func survives(call func() error) (ok bool) {
	defer func() { ok = recover() == nil && ok }()
	return call() == nil
}

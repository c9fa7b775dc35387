// Package termsfile reads an agreement's terms as people write them, in YAML or
// JSON. The smallest offer is free, accepted at once and ended at once:
//
//	topics: [factory/bins/#]
//	to: recycler
//	purpose: collection planning
//	until: 2031-03-04
//
// Files that mean the same give terms with the same hash. Whatever could be read
// in two ways is refused with its line. docs/agreements.md lists the fields.
package termsfile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// MaxSize is the most bytes that a file of terms or an annex may have.
const MaxSize = 256 << 10

// Parse reads and checks terms. If they name the file of an annex, it calls open
// for that file's bytes; open may be nil. A metered agreement that names no
// observer gets the provider.
func Parse(data []byte, open func(name string) ([]byte, error)) (contracts.Terms, error) {
	r := termsReader{open: open}
	lines, err := readFields(data, r.fields())
	if err != nil {
		return contracts.Terms{}, err
	}
	t := r.terms
	if len(t.Prices) == 0 {
		t.Prices = r.annexTypes
	}
	if t.Observer == "" && t.Metered() {
		t.Observer = t.Provider()
	}
	if err := t.Check(); err != nil {
		return contracts.Terms{}, locate(err, lines)
	}
	return t, nil
}

// locate restates a fault in the terms with the name and line that the file gave it.
func locate(err error, lines map[string]int) error {
	fault, ok := errors.AsType[*contracts.TermsError](err)
	if !ok || fault.Field == "" {
		return err
	}
	plain := strings.TrimSuffix(fault.Field, "_seconds")
	for _, name := range []string{plain, fault.Field} {
		if line, given := lines[name]; given {
			return fmt.Errorf("line %d: %s: %w", line, name, fault.Err)
		}
	}
	return fmt.Errorf("%s is missing: %w", plain, fault.Err)
}

type termsReader struct {
	terms contracts.Terms
	open  func(name string) ([]byte, error)
	// annexTypes are the types that an annex prices. The ledger must count them apart.
	annexTypes map[string]contracts.Credits
}

func (r *termsReader) fields() map[string]field {
	t := &r.terms
	fields := map[string]field{
		"topics":     into(&t.Topics, listOf(topic.ParsePattern)),
		"exchanges":  into(&t.Exchanges, listOf(topic.ParsePattern)),
		"queues":     into(&t.Queues, listOf(topic.ParsePattern)),
		"publish":    into(&t.Publish, scalar(parseBool)),
		"to":         into(&t.To, listOf(parseName)),
		"attributes": into(&t.Attributes, mapOf(parseText)),
		"purpose":    into(&t.Purpose, scalar(parseProse)),
		"from":       into(&t.From, scalar(parseTime)),
		"until":      into(&t.Until, scalar(parseTime)),
		"once":       into(&t.Once, scalar(parseBool)),
		"quota":      into(&t.Quota, scalar(parseQuota)),
		"price":      into(&t.Price, scalar(parseWhole[contracts.Credits])),
		"prices":     into(&t.Prices, mapOf(parseWhole[contracts.Credits])),
		"budget":     into(&t.Budget, scalar(parseWhole[contracts.Credits])),
		"annex":      into(&t.Annex, scalar(r.readAnnex)),
		"rules":      into(&t.Rules, toJSON),
		"encryption": into(&t.Encryption, scalar(parseText)),
		"unsigned":   into(&t.Unsigned, scalar(parseBool)),
		"approval":   into(&t.Approval, scalar(parseBool)),
		"observer":   into(&t.Observer, scalar(parseText)),
		"arbiter":    into(&t.Arbiter, scalar(parseName)),
	}
	// The ledger's own spelling is read too, so that printed terms can be edited.
	for name, seconds := range map[string]*int64{
		"duration": &t.DurationSeconds, "notice": &t.NoticeSeconds, "grace": &t.GraceSeconds,
		"dispute_window": &t.DisputeWindowSeconds, "dispute_deadline": &t.DisputeDeadlineSeconds,
	} {
		fields[name] = into(seconds, scalar(positive(name == "notice", parseSeconds)))
		fields[name+"_seconds"] = into(seconds, scalar(positive(name == "notice", parseWhole[int64])))
	}
	return fields
}

// positive refuses a zero that the ledger would take for its default.
func positive(zeroIsFine bool, parse func(string) (int64, error)) func(string) (int64, error) {
	return func(text string) (int64, error) {
		n, err := parse(text)
		if err == nil && n == 0 && !zeroIsFine {
			return 0, errors.New("it must be at least a second; leave it out for the default")
		}
		return n, err
	}
}

// readAnnex takes the annex's hash, or the name of its file.
func (r *termsReader) readAnnex(text string) (hash contracts.Digest, _ error) {
	if hash.UnmarshalText([]byte(strings.TrimPrefix(text, "sha256:"))) == nil {
		return hash, nil
	}
	if r.open == nil {
		return hash, errors.New("give the annex's hash, which is 64 hexadecimal digits")
	}
	data, err := r.open(text)
	if err != nil {
		return hash, err
	}
	annex, err := ParseAnnex(data)
	if err != nil {
		return hash, fmt.Errorf("%s: %w", text, err)
	}
	r.annexTypes = map[string]contracts.Credits{}
	for name := range annex.Prices {
		r.annexTypes[name] = 0
	}
	return annex.Hash(), nil
}

// A field stores one value of a file.
type field func(*yaml.Node) error

func into[T any](target *T, read func(*yaml.Node) (T, error)) field {
	return func(n *yaml.Node) (err error) {
		*target, err = read(n)
		return err
	}
}

// readFields reads a file that is one mapping, and returns the line of each name.
func readFields(data []byte, fields map[string]field) (lines map[string]int, _ error) {
	root, err := parseDocument(data)
	if err != nil {
		return nil, err
	}
	lines = map[string]int{}
	for pair := range slices.Chunk(root.Content, 2) {
		key, value := pair[0], pair[1]
		name := strings.NewReplacer("-", "_", " ", "_").Replace(strings.ToLower(strings.TrimSpace(key.Value)))
		plain := strings.TrimSuffix(name, "_seconds")
		switch first := max(lines[plain], lines[plain+"_seconds"]); {
		case fields[name] == nil:
			known := slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(s string) bool { return strings.HasSuffix(s, "_seconds") })
			return nil, fmt.Errorf("line %d: unknown field %.60q; the fields are %s", key.Line, key.Value, strings.Join(known, ", "))
		case first != 0:
			return nil, fmt.Errorf("line %d: %s was already given on line %d", key.Line, plain, first)
		case value.ShortTag() == "!!null":
			return nil, fmt.Errorf("line %d: %s has no value; give one, or leave the field out", key.Line, name)
		}
		if err := fields[name](value); err != nil {
			return nil, fmt.Errorf("line %d: %s: %w", key.Line, name, err)
		}
		lines[name] = key.Line
	}
	return lines, nil
}

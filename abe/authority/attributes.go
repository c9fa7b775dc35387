package authority

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Scope is an agreement or a group. Each has its own holders and its own epoch.
type Scope = contracts.SealScope

// The attributes that come from the ledger's own records. A certified attribute
// with one of these names is left out of keys, so that it cannot pass for them.
const (
	nameMember  = "member"
	nameSubject = "subject"
	nameRole    = "role"
	nameReads   = "reads"
)

var (
	reserved = []string{nameMember, nameSubject, nameRole, nameReads}
	schema   = abe.Schema{nameReads, nameRole}
)

// keyType is the typ of the JWE that carries an attribute key.
const keyType = "foil-attribute-key"

// grant is what sets one epoch of one scope apart from all others.
func grant(scope Scope, epoch uint64) string { return fmt.Sprintf("%s, epoch %d", scope, epoch) }

// CheckPolicy says why a [Sealer] could not seal under a policy. It needs no ledger.
func CheckPolicy(text string) error {
	_, err := parsePolicy(text)
	return err
}

// parsePolicy returns nil for the empty policy, which every holder satisfies.
func parsePolicy(text string) (*abe.Policy, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	policy, err := abe.ParsePolicy(text)
	if err != nil {
		return nil, err
	}
	if size := policy.WrappedSize(schema); size > contracts.MaxWrapped {
		return nil, fmt.Errorf("the policy is too large: its wrapped key could take %d bytes, and the ledger takes %d", size, contracts.MaxWrapped)
	}
	return policy, policy.Check(schema)
}

// parseGroup reads the policy that says who is in a group.
func parseGroup(name, text string) (*abe.Policy, error) {
	if err := (Scope{Group: name}).Check(); err != nil {
		return nil, err
	}
	policy, err := abe.ParsePolicy(text)
	if err == nil {
		err = errors.Join(policy.Check(schema), checkReads(policy))
	}
	if err != nil {
		return nil, fmt.Errorf("group %s: %w", name, err)
	}
	return policy, nil
}

func checkReads(policy *abe.Policy) error {
	for _, a := range policy.Attributes() {
		if a.Name != nameReads {
			continue
		}
		if pattern, err := topic.ParsePattern(a.Value); err != nil {
			return err
		} else if pattern != a.Value {
			return fmt.Errorf("write reads:%q as reads:%q", a.Value, pattern)
		}
	}
	return nil
}

// certified returns what the ledger says of a subject, apart from what it reads.
func certified(member contracts.Member, r api.Recipient) []abe.Attribute {
	var all []abe.Attribute
	add := func(name, value string) {
		// No policy can name what is not Normal, so leaving it out loses nothing.
		if a, err := (abe.Attribute{Name: name, Value: value}).Normal(); err == nil {
			all = append(all, a)
		}
	}
	add(nameMember, member.Name)
	add(nameSubject, r.Subject)
	for _, name := range slices.Sorted(maps.Keys(member.Attributes)) {
		if !slices.Contains(reserved, name) {
			add(name, member.Attributes[name])
		}
	}
	// As with auditors, a certified role is the member's own, and its to pass on.
	for _, role := range member.Roles {
		if r.Subject == member.Name || slices.Contains(r.Roles, role) {
			add(nameRole, role)
		}
	}
	// No role has a slash, so no member can give itself a certified one, or another's.
	for _, role := range r.Roles {
		add(nameRole, member.Name+"/"+role)
	}
	return all
}

func texts(attributes []abe.Attribute) []string {
	all := make([]string, len(attributes))
	for i, a := range attributes {
		all[i] = a.String()
	}
	return all
}

func subset(some, all []string) bool {
	return !slices.ContainsFunc(some, func(s string) bool { return !slices.Contains(all, s) })
}

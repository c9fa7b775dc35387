package contracts

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"time"
)

// MaxPolicies bounds the policies that a member, or the consortium, has in force.
const MaxPolicies = 16

// A Policy is one version of an access policy. The ledger keeps its text and
// never runs it, so no policy can stop a node.
type Policy struct {
	// Owner is a member, or empty for the consortium.
	Owner string `json:"owner,omitzero"`
	Name  string `json:"name"`
	// Version counts from 1. A withdrawal is a version with no Source and no Hash.
	Version int    `json:"version"`
	Source  string `json:"source,omitzero"`
	Hash    Digest `json:"hash,omitzero"`
	// Index and Time are those of the statement that published it, or of the deciding vote.
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
}

const (
	inPolicyNames     = "policies "       // the names in force, by owner
	atPoliciesChanged = "policies-change" // an entry's index
)

func atPolicy(owner, name string) string { return "policy " + owner + " " + name } // the newest Policy
func inPolicyVersions(owner, name string) string { // Policy, by version
	return "policy-version " + owner + " " + name + " "
}

// Policy returns the newest version of a policy, which may be its withdrawal.
func (v View) Policy(owner, name string) (Policy, bool) {
	return load[Policy](v, atPolicy(owner, name))
}

// Policies returns those in force by owner and name, the consortium's first.
func (v View) Policies() []Policy {
	var all []Policy
	for key, value := range v.Scan(inPolicyNames) {
		for _, name := range decode[[]string](key, value) {
			all = append(all, Policy{Owner: key[len(inPolicyNames):], Name: name})
		}
	}
	for i, p := range all {
		all[i], _ = v.Policy(p.Owner, p.Name)
	}
	return all
}

// PolicyHistory returns a page of a policy's versions, oldest first: at most
// limit, with versions above after.
func (v View) PolicyHistory(owner, name string, after uint64, limit int) []Policy {
	var page []Policy
	for len(page) < limit {
		after++
		p, exists := load[Policy](v, inPolicyVersions(owner, name)+padded(after))
		if !exists {
			break
		}
		page = append(page, p)
	}
	return page
}

// PoliciesChanged returns the index of the newest statement that changed a policy.
func (v View) PoliciesChanged() uint64 {
	index, _ := load[uint64](v, atPoliciesChanged)
	return index
}

// SeesPoliciesOf reports whether the caller may read an owner's policies. A
// member's own may name its partners, so they are for those who apply or audit them.
func (c Caller) SeesPoliciesOf(owner string) bool {
	return owner == "" || owner == c.Member || c.Auditor || c.Broker
}

// PublishPolicy puts a new version of a policy in force or, with no source,
// withdraws it. As a statement it needs an admin, and concerns that member's
// policies. As a [Change] it concerns the consortium's.
type PublishPolicy struct {
	Name string `json:"name"`
	// Source is a Rego module of at most [MaxSource] bytes, with lines that end in LF.
	Source string `json:"source,omitzero"`
}

// Type implements [Body].
func (PublishPolicy) Type() string { return "publish-policy" }

func (p PublishPolicy) check() error {
	return cmp.Or(checkLabel("the policy's name", p.Name), checkListing("policy", p.Source))
}

func (p PublishPolicy) apply(d *draft, by Caller) Code {
	if !by.Admin {
		return CodeNotAdmin
	}
	return p.publish(d, by.Member)
}

func (p PublishPolicy) enact(d *draft) Code { return p.publish(d, "") }

func (p PublishPolicy) publish(d *draft, owner string) Code {
	was, _ := d.Policy(owner, p.Name)
	switch {
	case p.Source == "" && was.Source == "":
		return CodeUnknownPolicy
	case p.Source == was.Source:
		return CodeNoChange
	}
	next := Policy{Owner: owner, Name: p.Name, Version: was.Version + 1, Source: p.Source, Index: d.index, Time: d.now}
	names, _ := load[[]string](d, inPolicyNames+owner)
	names = slices.DeleteFunc(names, func(name string) bool { return name == p.Name })
	if p.Source != "" {
		names, next.Hash = append(names, p.Name), sha256.Sum256([]byte(p.Source))
	}
	if len(names) > MaxPolicies {
		return CodeTooManyPolicies
	}
	d.put(inPolicyNames+owner, sorted(names))
	d.put(atPolicy(owner, p.Name), next)
	d.put(inPolicyVersions(owner, p.Name)+padded(uint64(next.Version)), next)
	d.put(atPoliciesChanged, d.index)
	return OK
}

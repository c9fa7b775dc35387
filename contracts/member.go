package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A Status is a member's place in the consortium.
type Status string

// Only an active member's keys count for anything. Removal is final.
const (
	Active    Status = "active"
	Suspended Status = "suspended"
	Removed   Status = "removed"
)

// A Member is an organisation of the consortium, past or present.
type Member struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Since is the index of the entry that admitted or last recovered it, or last
	// changed its status. Its votes from before that do not count.
	Since uint64 `json:"since"`
	// Roles and Attributes are what the consortium has certified.
	Roles      []string          `json:"roles,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	// Admins lists its admin keys that are not revoked. Some may have expired.
	Admins []pki.KeyID `json:"admins,omitempty"`
}

// Member returns a member, also a removed one.
func (v View) Member(name string) (Member, bool) { return load[Member](v, atMember(name)) }

// Members returns all members by name, also the removed ones.
func (v View) Members() []Member { return loadAll[Member](v, inMembers) }

func (v View) countMembers(statuses ...Status) (n int) {
	for _, m := range v.Members() {
		if slices.Contains(statuses, m.Status) {
			n++
		}
	}
	return n
}

// currentMember returns a member that is active or suspended.
func (v View) currentMember(name string) (Member, Code) {
	m, exists := v.Member(name)
	switch {
	case !exists:
		return m, CodeUnknownMember
	case m.Status == Removed:
		return m, CodeMemberRemoved
	}
	return m, OK
}

func (d *draft) addMember(m entry.Member) {
	d.put(atMember(m.Name), Member{Name: m.Name, Status: Active, Since: d.index, Roles: sorted(m.Roles), Attributes: m.Attributes})
	d.addAdmins(m.Name, m.Admins)
}

func (d *draft) addAdmins(member string, keys []*pki.PublicKey) {
	for _, key := range keys {
		d.addKey(key, KeyTerms{Subject: member, Purposes: []Purpose{PurposeAdmin, PurposeSign}}, "")
	}
}

func checkAdmins(admins []ProvenKey) error {
	if len(admins) == 0 {
		return errors.New("a member needs an admin key")
	}
	var ids []pki.KeyID
	for _, admin := range admins {
		if err := admin.check(); err != nil {
			return err
		}
		ids = append(ids, admin.Key.ID())
	}
	return checkSet("admin keys", ids, MaxAdmins, func(pki.KeyID) error { return nil })
}

// newAdmins returns the keys, if each is unregistered and its holder consents.
func (d *draft) newAdmins(member string, admins []ProvenKey) ([]*pki.PublicKey, Code) {
	var keys []*pki.PublicKey
	for _, admin := range admins {
		if _, taken := d.terms(admin.Key.ID()); taken {
			return nil, CodeAdminKeyTaken
		}
		if code := admin.verify(d.head.Ledger, member); code != OK {
			return nil, code
		}
		keys = append(keys, admin.Key)
	}
	return keys, OK
}

// Admit makes an organisation a member, optionally with its first node.
type Admit struct {
	Member string `json:"member"`
	// Admins get the purposes admin and sign. Their proofs name Member as subject.
	Admins     []ProvenKey       `json:"admins"`
	Roles      []string          `json:"roles,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	Node       *entry.Node       `json:"node,omitzero"`
}

func (a *Admit) check() error {
	if err := cmp.Or(topic.CheckMember(a.Member), checkAdmins(a.Admins), CheckRoles(a.Roles), checkAttributes(a.Attributes)); err != nil || a.Node == nil {
		return err
	}
	if a.Node.Member != a.Member {
		return fmt.Errorf("the node belongs to %.80q, not to %s", a.Node.Member, a.Member)
	}
	return checkNode(*a.Node)
}

func (a *Admit) enact(d *draft) Code {
	if _, exists := d.Member(a.Member); exists {
		return CodeMemberExists
	}
	if d.countMembers(Active, Suspended) >= MaxMembers {
		return CodeTooManyMembers
	}
	admins, code := d.newAdmins(a.Member, a.Admins)
	if code != OK {
		return code
	}
	d.addMember(entry.Member{Name: a.Member, Admins: admins, Roles: a.Roles, Attributes: a.Attributes})
	if a.Node == nil {
		return OK
	}
	return addNode(*a.Node).enact(d)
}

// setStatus suspends, reinstates or removes a member. Removal takes the member's
// nodes off the roster. Suspension leaves them, so that it is easy to undo.
type setStatus struct {
	member string
	to     Status
}

func (s setStatus) check() error { return topic.CheckMember(s.member) }

func (s setStatus) enact(d *draft) Code {
	m, code := d.currentMember(s.member)
	switch {
	case code != OK:
		return code
	case m.Status == Suspended && s.to == Suspended:
		return CodeMemberSuspended
	case m.Status == Active && s.to == Active:
		return CodeNotSuspended
	}
	m.Status, m.Since = s.to, d.index
	d.put(atMember(m.Name), m)
	if d.countMembers(Active) == 0 {
		return CodeLastMember
	}
	roster := d.Roster()
	owned := func(n entry.Node) bool { return n.Member == s.member }
	if s.to == Removed && slices.ContainsFunc(roster, owned) {
		return d.handOver(slices.DeleteFunc(roster, owned))
	}
	return d.workable(roster)
}

// Certify changes what the consortium vouches for about a member. It names only
// the differences, so that two open proposals do not undo each other.
type Certify struct {
	Member        string            `json:"member"`
	GrantRoles    []string          `json:"grant_roles,omitempty"`
	WithdrawRoles []string          `json:"withdraw_roles,omitempty"`
	Set           map[string]string `json:"set,omitempty"`
	Unset         []string          `json:"unset,omitempty"`
}

func (c *Certify) check() error {
	roles := slices.Concat(c.GrantRoles, c.WithdrawRoles)
	names := slices.Concat(slices.Sorted(maps.Keys(c.Set)), c.Unset)
	if len(roles)+len(names) == 0 {
		return errors.New("it names no role and no attribute")
	}
	return cmp.Or(
		topic.CheckMember(c.Member),
		CheckRoles(roles),
		checkAttributes(c.Set),
		checkSet("attributes", names, MaxAttributes, func(name string) error { return checkLabel("attribute", name) }),
	)
}

func (c *Certify) enact(d *draft) Code {
	m, code := d.currentMember(c.Member)
	if code != OK {
		return code
	}
	roles := slices.Compact(sorted(slices.Concat(m.Roles, c.GrantRoles)))
	roles = slices.DeleteFunc(roles, func(role string) bool { return slices.Contains(c.WithdrawRoles, role) })
	attributes := map[string]string{}
	maps.Copy(attributes, m.Attributes)
	maps.Copy(attributes, c.Set)
	for _, name := range c.Unset {
		delete(attributes, name)
	}
	switch {
	case len(roles) > MaxRoles || len(attributes) > MaxAttributes:
		return CodeTooManyCertified
	case slices.Equal(roles, m.Roles) && maps.Equal(attributes, m.Attributes):
		return CodeNoChange
	}
	m.Roles, m.Attributes = roles, attributes
	d.put(atMember(m.Name), m)
	return OK
}

// Recover revokes all of a member's admin keys and gives it new ones. Its status,
// its subjects and its other keys stay as they are.
type Recover struct {
	Member string      `json:"member"`
	Admins []ProvenKey `json:"admins"`
	// CompromisedSince is recorded on the old keys, if they were stolen.
	CompromisedSince time.Time `json:"compromised_since,omitzero"`
}

func (r *Recover) check() error {
	return cmp.Or(topic.CheckMember(r.Member), checkAdmins(r.Admins), checkTime("compromised_since", r.CompromisedSince))
}

func (r *Recover) enact(d *draft) Code {
	m, code := d.currentMember(r.Member)
	if code != OK {
		return code
	}
	admins, code := d.newAdmins(r.Member, r.Admins)
	if code != OK {
		return code
	}
	for _, id := range m.Admins {
		revocation := RevokeKey{Key: id, Reason: "the member was recovered by vote", CompromisedSince: r.CompromisedSince}
		if code := d.revoke(revocation, ""); code != OK {
			return code
		}
	}
	m.Admins, m.Since = nil, d.index
	d.put(atMember(m.Name), m)
	d.addAdmins(m.Name, admins)
	return OK
}

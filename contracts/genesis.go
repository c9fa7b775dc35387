package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// CheckGenesis reports why a ledger could not be founded on g.
//
// Founders' keys come with no proof of possession, since a proof names the
// ledger and the ledger's name is a hash of these very keys. Each founder vouches
// for its own by comparing the fingerprint.
func CheckGenesis(g *entry.Genesis) error {
	switch {
	case g == nil || len(g.Members) == 0:
		return errors.New("the genesis has no members")
	case len(g.Members) > MaxMembers:
		return fmt.Errorf("the genesis has %d members; the limit is %d", len(g.Members), MaxMembers)
	case g.Rules < 1:
		return errors.New("the genesis names no version of the rules")
	case g.Rules > Version:
		return &VersionError{Ledger: g.Rules}
	}
	if err := topic.CheckMember(g.Name); err != nil {
		return fmt.Errorf("the ledger's %w", err)
	}
	members, holders := map[string]bool{}, map[pki.KeyID]string{}
	for _, m := range g.Members {
		if err := checkFounder(m, holders); err != nil {
			return fmt.Errorf("member %.80q: %w", m.Name, err)
		}
		if members[m.Name] {
			return fmt.Errorf("two members are named %s", m.Name)
		}
		members[m.Name] = true
	}
	for _, n := range g.Roster {
		if !members[n.Member] {
			return fmt.Errorf("node %.80q belongs to %.80q, which is not a member", n.Name, n.Member)
		}
	}
	return g.Roster.Check()
}

func checkFounder(m entry.Member, holders map[pki.KeyID]string) error {
	if len(m.Admins) == 0 || len(m.Admins) > MaxAdmins || slices.Contains(m.Admins, nil) {
		return fmt.Errorf("it needs 1 to %d admin keys", MaxAdmins)
	}
	for _, key := range m.Admins {
		if holder, taken := holders[key.ID()]; taken {
			return fmt.Errorf("admin key %s is already listed for %s", key.ID(), holder)
		}
		holders[key.ID()] = m.Name
	}
	return cmp.Or(topic.CheckMember(m.Name), CheckRoles(m.Roles), checkAttributes(m.Attributes))
}

// Found starts an empty ledger: it logs the genesis entry, and then a key entry
// for each admin key in the order of the genesis.
func Found(l Ledger, genesisEntry []byte) error {
	if l.Size() != 0 {
		return errors.New("the ledger already has a genesis")
	}
	r, err := judgeGenesis(l, genesisEntry)
	if err != nil {
		return err
	}
	for encoded := range r.entries {
		l.Append(encoded)
	}
	return r.draft.save(l)
}

func judgeGenesis(s State, encoded []byte) (ruling, error) {
	name, err := entry.LedgerName(encoded)
	if err != nil {
		return ruling{}, err
	}
	e, err := entry.Parse(encoded)
	if err != nil {
		return ruling{}, err
	}
	if err := cmp.Or(CheckGenesis(e.Genesis), checkTime("the genesis time", e.Time)); err != nil {
		return ruling{}, err
	}
	d := newDraft(s, head{Ledger: name, Rules: e.Genesis.Rules, Time: e.Time.UTC()}, 0)
	for _, m := range e.Genesis.Members {
		d.addMember(m)
	}
	d.putRoster(e.Genesis.Roster)
	return ruling{draft: d, first: encoded}, d.err
}

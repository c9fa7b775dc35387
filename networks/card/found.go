package card

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// foundingRules is fixed, where [contracts.Version] may grow, so that founders
// with different releases still make the same genesis from the same cards.
const foundingRules = 1

// Found makes a ledger's genesis from its founders' cards, and returns it as a
// trust file. The result depends on the set of cards and on nothing else, so
// whoever assembles it need not be trusted: each founder checks with
// [Card.CheckFounder] that its own card is in it, and all compare fingerprints.
//
// A member with several nodes sends a card for each, all with the same admin
// keys and roles.
func Found(cards ...*Card) (*receipt.Trust, error) {
	if len(cards) == 0 {
		return nil, errors.New("a ledger is founded from at least one card")
	}
	genesis := &entry.Genesis{Name: cards[0].Network, Rules: foundingRules}
	// The earliest date, so that one fast clock cannot start the ledger in the future.
	founded := cards[0].Created
	for _, c := range cards {
		if err := c.addTo(genesis); err != nil {
			return nil, err
		}
		if c.Created.Before(founded) {
			founded = c.Created
		}
	}
	slices.SortFunc(genesis.Members, func(a, b entry.Member) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(genesis.Roster, func(a, b entry.Node) int { return cmp.Compare(a.Name, b.Name) })
	if err := contracts.CheckGenesis(genesis); err != nil {
		return nil, err
	}
	encoded, err := (&entry.Entry{Kind: entry.KindGenesis, Time: founded, Genesis: genesis}).Marshal()
	if err != nil {
		return nil, err
	}
	return receipt.NewTrust(encoded)
}

func (c *Card) addTo(g *entry.Genesis) error {
	if err := c.Verify(); err != nil {
		return err
	}
	if c.Network != g.Name {
		return fmt.Errorf("the card of %s is for the network %s, and another is for %s: all founders give `foil node init` the same --network", c.Member, c.Network, g.Name)
	}
	// Merging admin keys would let any card make its author an admin of any member.
	if listed, ok := memberOf(g, c.Member); !ok {
		g.Members = append(g.Members, c.member())
	} else if !sameMember(listed, c.member()) {
		return fmt.Errorf("two cards of %s differ in their admin keys or roles: a member makes each further card with the same --admin and --role", c.Member)
	}
	if c.Node != nil && !slices.Contains(g.Roster, *c.Node) {
		g.Roster = append(g.Roster, *c.Node)
	}
	return nil
}

// ErrStrayNode is matched when a genesis gives a member a node that it has not
// owned to. Whoever assembled the genesis may hold that node's keys.
var ErrStrayNode = errors.New("a node that is not on its card")

// CheckFounder reports any way in which the genesis departs from the card.
// OtherNodes names the nodes on the member's other cards.
func (c *Card) CheckFounder(g *entry.Genesis, otherNodes ...string) error {
	if g.Name != c.Network {
		return fmt.Errorf("the genesis founds the network %s, and the card is for %s", g.Name, c.Network)
	}
	listed, ok := memberOf(g, c.Member)
	if !ok {
		return fmt.Errorf("the genesis has no member %s", c.Member)
	}
	if !sameMember(listed, c.member()) {
		return fmt.Errorf("the genesis gives %s other admin keys, roles or attributes than its card does", c.Member)
	}
	if c.Node != nil && !slices.Contains(g.Roster, *c.Node) {
		return fmt.Errorf("the genesis does not list the node %s as its card does", c.Node.Name)
	}
	for _, n := range g.Roster {
		if n.Member == c.Member && (c.Node == nil || n != *c.Node) && !slices.Contains(otherNodes, n.Name) {
			return fmt.Errorf("the genesis gives %s %w: %s", c.Member, ErrStrayNode, n.Name)
		}
	}
	return nil
}

// member returns the card's member with its lists in order.
func (c *Card) member() entry.Member {
	return entry.Member{
		Name:  c.Member,
		Roles: slices.Compact(slices.Sorted(slices.Values(c.Roles))),
		Admins: slices.SortedFunc(slices.Values(c.Admins), func(a, b *pki.PublicKey) int {
			return cmp.Compare(a.ID().String(), b.ID().String())
		}),
	}
}

func memberOf(g *entry.Genesis, name string) (entry.Member, bool) {
	i := slices.IndexFunc(g.Members, func(m entry.Member) bool { return m.Name == name })
	if i < 0 {
		return entry.Member{}, false
	}
	return g.Members[i], true
}

func sameMember(listed, carded entry.Member) bool {
	return len(listed.Attributes) == 0 && slices.Equal(listed.Roles, carded.Roles) &&
		slices.EqualFunc(listed.Admins, carded.Admins, func(a, b *pki.PublicKey) bool { return a.ID() == b.ID() })
}

package card_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/networks/card"
	"github.com/counterfoil/counterfoil/pki"
)

// signer derives a key from its name, so that genesis bytes can be frozen.
func signer(name string) *pki.Signer {
	seed := sha256.Sum256([]byte(name))
	s, err := pki.NewSigner(ed25519.NewKeyFromSeed(seed[:]))
	if err != nil {
		panic(err)
	}
	return s
}

func nodeKey(name string) entry.NodeKey {
	return entry.NodeKey(signer(name).Public().Crypto().(ed25519.PublicKey))
}

// newCard returns a card, changed by edits and then signed by whichever of its
// maker's keys it still names.
func newCard(member, node string, edits ...func(*card.Card)) *card.Card {
	c := &card.Card{
		Format: card.Format, Network: "plant", Member: member,
		Created: time.Date(2026, 1, len(member), 12, 0, 0, 0, time.UTC),
		Admins:  []*pki.PublicKey{signer(member).Public()},
		Node: &entry.Node{
			Name: node, Member: member, Validator: node == member, Address: node + ".example:26600",
			PeerKey: nodeKey(node + "1"), ConsensusKey: nodeKey(node + "2"), CheckpointKey: nodeKey(node + "3"), LogKey: nodeKey(node + "4"),
		},
	}
	for _, edit := range edits {
		edit(c)
	}
	for _, name := range []string{member, node + "1", node + "2", node + "3", node + "4"} {
		_ = c.Sign(signer(name))
	}
	return c
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func ExampleFound() {
	// Each of these would come from card.Read.
	trust, err := card.Found(newCard("recycler", "recycler"), newCard("factory", "factory"))
	if err != nil {
		panic(err)
	}
	for _, node := range trust.Roster() {
		fmt.Println(node.Name, node.Address)
	}
	// Output:
	// factory factory.example:26600
	// recycler recycler.example:26600
}

func TestEveryOrderFoundsTheSameLedger(t *testing.T) {
	// A change here would split founders who run different releases.
	const frozen = "2b6ec47029d0b16f32ada0163ea40cc99c015c1591c903fe485416acfacfb867"
	cards := []*card.Card{
		newCard("factory", "factory"),
		newCard("factory", "copy"),
		newCard("recycler", "recycler"),
		newCard("audit", "", func(c *card.Card) { c.Node, c.Roles = nil, []string{"regulator", "auditor"} }),
	}
	var first []byte
	var permute func(from int)
	permute = func(from int) {
		for i := from; i < len(cards); i++ {
			cards[from], cards[i] = cards[i], cards[from]
			permute(from + 1)
			cards[from], cards[i] = cards[i], cards[from]
		}
		// One card is given twice, as a shell's glob may do.
		trust, err := card.Found(append(slices.Clone(cards), cards[0])...)
		if err != nil {
			t.Fatal(err)
		}
		if first == nil {
			first = trust.Marshal()
		}
		if trust.Fingerprint() != frozen || !bytes.Equal(trust.Marshal(), first) {
			t.Fatalf("fingerprint %s, want %s and the same file", trust.Fingerprint(), frozen)
		}
		var nodes []string
		for _, n := range trust.Genesis().Roster {
			nodes = append(nodes, n.Name)
		}
		for _, c := range cards {
			if err := c.CheckFounder(trust.Genesis(), nodes...); err != nil {
				t.Fatal(err)
			}
		}
	}
	permute(0)
}

var alterations = map[string]func(*card.Card){
	"network":     func(c *card.Card) { c.Network = "other" },
	"member":      func(c *card.Card) { c.Member, c.Node.Member = "other", "other" },
	"role":        func(c *card.Card) { c.Roles = []string{"auditor"} },
	"admin":       func(c *card.Card) { c.Admins[0] = signer("other").Public() },
	"extra admin": func(c *card.Card) { c.Admins = append(c.Admins, signer("other").Public()) },
	"no node":     func(c *card.Card) { c.Node = nil },
	"node name":   func(c *card.Card) { c.Node.Name = "other" },
	"address":     func(c *card.Card) { c.Node.Address = "other.example:1" },
	"follower":    func(c *card.Card) { c.Node.Validator = false },
	"node key":    func(c *card.Card) { c.Node.ConsensusKey = nodeKey("other") },
	"keys swap":   func(c *card.Card) { c.Node.LogKey, c.Node.PeerKey = c.Node.PeerKey, c.Node.LogKey },
}

func TestAnAlteredCardIsRefused(t *testing.T) {
	trust, err := card.Found(newCard("factory", "factory"))
	if err != nil {
		t.Fatal(err)
	}
	for name, alter := range alterations {
		t.Run(name, func(t *testing.T) {
			c := newCard("factory", "factory")
			alter(c)
			wantError(t, c.Verify(), "altered")
			_, err := card.Found(c)
			wantError(t, err, "altered")
			wantError(t, c.CheckFounder(trust.Genesis()), "the genesis")
		})
	}
	c := newCard("factory", "factory")
	c.Created = c.Created.Add(time.Second)
	wantError(t, c.Verify(), "altered")
}

func TestAnotherHoldersKeyMustSign(t *testing.T) {
	for name, edit := range map[string]func(*card.Card){
		"admin":      alterations["extra admin"],
		"peer":       func(c *card.Card) { c.Node.PeerKey = nodeKey("other") },
		"consensus":  func(c *card.Card) { c.Node.ConsensusKey = nodeKey("other") },
		"checkpoint": func(c *card.Card) { c.Node.CheckpointKey = nodeKey("other") },
		"log":        func(c *card.Card) { c.Node.LogKey = nodeKey("other") },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCard("factory", "factory", edit)
			wantError(t, c.Verify(), signer("other").ID().String()+" has not signed")

			copied := *c
			copied.Signatures = append(slices.Clone(c.Signatures), newCard("other", "elsewhere").Signatures[0])
			wantError(t, copied.Verify(), "altered")

			if err := c.Sign(signer("other")); err != nil {
				t.Fatal(err)
			}
			if err := c.Verify(); err != nil {
				t.Errorf("with its holder's signature: %v", err)
			}
		})
	}
}

func TestCardsThatCannotFoundTogether(t *testing.T) {
	factory := newCard("factory", "factory")
	claimant := newCard("factory", "copy", alterations["admin"])
	if err := claimant.Sign(signer("other")); err != nil {
		t.Fatal(err)
	}
	for want, cards := range map[string][]*card.Card{
		"at least one card": nil,
		"same --network":    {factory, newCard("recycler", "recycler", alterations["network"])},
		"differ in their":   {factory, claimant},
		"two validators":    {factory, newCard("factory", "second", func(c *card.Card) { c.Node.Validator = true })},
		"two nodes are":     {factory, newCard("recycler", "recycler", func(c *card.Card) { c.Node.Name = "factory" })},
		"no validator":      {newCard("factory", "copy")},
	} {
		_, err := card.Found(cards...)
		wantError(t, err, want)
	}
}

func TestReadTakesACardAsItArrives(t *testing.T) {
	clean, err := newCard("factory", "factory").Marshal()
	if err != nil {
		t.Fatal(err)
	}
	text := string(clean)
	for name, test := range map[string]struct{ text, want string }{
		"clean":      {text, ""},
		"Notepad":    {"\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), ""},
		"other zone": {strings.Replace(text, "12:00:00Z", "13:00:00+01:00", 1), ""},
		"cut short":  {text[:len(text)/2], "is not a card"},
		"newer":      {strings.Replace(text, "card/1", "card/2", 1), "reads cards of format"},
		"secret":     {strings.Replace(text, `"kty"`, `"d": "AAAA", "kty"`, 1), "private"},
		"huge":       {text + strings.Repeat(" ", card.MaxSize), "limit"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "card.json")
			if err := os.WriteFile(path, []byte(test.text), 0o600); err != nil {
				t.Fatal(err)
			}
			if _, err := card.Read(path); test.want != "" {
				wantError(t, err, test.want)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestProofsAreForOneNetwork(t *testing.T) {
	ledger := "plant/" + strings.Repeat("0", 64)
	c := newCard("factory", "factory")
	_, err := c.ProvenAdmins(ledger)
	wantError(t, err, "--joining")
	wantError(t, c.Prove(signer("factory"), "other/00"), "made for the network plant")
	wantError(t, c.Prove(signer("factory1"), ledger), "not an admin key")
	for range 2 {
		if err := c.Prove(signer("factory"), ledger); err != nil {
			t.Fatal(err)
		}
	}
	proven, err := c.ProvenAdmins(ledger)
	if err != nil || len(proven) != 1 || len(c.Proofs) != 1 || c.Verify() != nil {
		t.Errorf("got %d proven keys from %d proofs, %v, %v", len(proven), len(c.Proofs), err, c.Verify())
	}
}

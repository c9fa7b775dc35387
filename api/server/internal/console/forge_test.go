package console_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"slices"
	"time"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

var founded = time.Date(2026, 12, 1, 8, 0, 0, 0, time.UTC)

func seededKey(label string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(label))
	return ed25519.NewKeyFromSeed(seed[:])
}

func seededSigner(label string) *pki.Signer { return must(pki.NewSigner(seededKey(label))) }

func soleValidator(name string) entry.Roster {
	key := func(use string) entry.NodeKey { return entry.NodeKey(seededKey(name + use)[32:]) }
	return entry.Roster{{
		Name: name, Member: name, Validator: true, Address: "node.example:26600",
		PeerKey: key("peer"), ConsensusKey: key("consensus"), CheckpointKey: key("checkpoint"), LogKey: key("log"),
	}}
}

// A forge is a log whose one validator signs whatever is put in it. Behind a true
// signature, damage reaches the checks that a broken proof would hide.
type forge struct {
	trust     *receipt.Trust
	validator string
	entries   [][]byte
	handovers []receipt.Handover
}

func newForge() forge {
	genesis := encode(entry.Entry{Kind: entry.KindGenesis, Genesis: &entry.Genesis{
		Name: "forge", Rules: 1, Roster: soleValidator("factory"),
		Members: []entry.Member{{
			Name: "factory", Admins: []*pki.PublicKey{seededSigner("factory").Public()},
			Roles: []string{"auditor"}, Attributes: map[string]string{"country": "NO"},
		}},
	}})
	return forge{trust: must(receipt.NewTrust(genesis)), validator: "factory", entries: [][]byte{genesis}}
}

func encode(e entry.Entry) []byte {
	e.Time = founded
	return must(e.Marshal())
}

func keyEntry(key *pki.PublicKey) []byte {
	return encode(entry.Entry{Kind: entry.KindKey, Key: &entry.Key{Subject: "factory/press-7", Key: key}})
}

func messageEntry(claim *entry.Message) []byte {
	e := entry.Entry{Kind: entry.KindMessage, Message: claim, Observer: "carrier/tap"}
	if claim.Signature != nil {
		e.Standing = entry.Good
	}
	return encode(e)
}

// with returns a longer log, and leaves f as it is.
func (f forge) with(entries ...[]byte) forge {
	f.entries = slices.Concat(f.entries, entries)
	return f
}

func (f forge) tree() *testonly.Tree {
	tree := testonly.New(rfc6962.DefaultHasher)
	tree.AppendData(f.entries...)
	return tree
}

func (f forge) proved(index int) receipt.Proved {
	path := must(f.tree().InclusionProof(uint64(index), uint64(len(f.entries))))
	return receipt.Proved{Index: uint64(index), Entry: f.entries[index], Proof: path}
}

func (f forge) checkpoint() string {
	head := checkpoint.Tree{Ledger: f.trust.Ledger(), Size: uint64(len(f.entries)), Root: [32]byte(f.tree().Hash())}
	return string(head.Note([]note.Signature{
		must(must(checkpoint.NewCosigner(f.validator, seededKey(f.validator+"checkpoint"))).Sign(head)),
		must(must(checkpoint.NewLogSigner(head.Ledger, seededKey(f.validator+"log"))).Sign(head)),
	}...))
}

// receipt proves the last entry.
func (f forge) receipt() *receipt.Receipt {
	return &receipt.Receipt{Proved: f.proved(len(f.entries) - 1), Checkpoint: f.checkpoint(), Handovers: f.handovers}
}

// receiptWithKey logs a key and then a message, and proves both.
func (f forge) receiptWithKey(key, message []byte) *receipt.Receipt {
	f = f.with(key, message)
	r := f.receipt()
	r.Key = new(f.proved(len(f.entries) - 2))
	return r
}

func (f forge) handoverEntry(to string) []byte {
	return encode(entry.Entry{Kind: entry.KindHandover, Handover: &entry.Handover{Number: uint64(len(f.handovers) + 1), Roster: soleValidator(to)}})
}

func (f forge) handOver(to string, encoded []byte) forge {
	f = f.with(encoded)
	sealed := f.receipt()
	f.validator, f.handovers = to, append(slices.Clone(f.handovers), receipt.Handover{Proved: sealed.Proved, Checkpoint: sealed.Checkpoint})
	return f
}

// Package witnesstest has what the tests of the chaincode and of the bridge share:
// a ledger in memory whose validators sign whatever they are told to, and a state.
// It is for tests alone, and panics on failure.
package witnesstest

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

// Must returns v, or panics with err.
func Must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Members each run one validator, under the same name.
var Members = []string{"auditor", "carrier", "factory", "recycler"}

// A History is a log that the real rules write. It serves itself as a node would.
type History struct {
	// Now is the ledger's time.
	Now time.Time
	// Signing is how far the validators' clocks are from the true time.
	Signing time.Duration
	Trust   *receipt.Trust
	Entries [][]byte

	hashes []tlog.Hash
	state  map[string][]byte
	admins map[string]*pki.Signer
	keys   map[string]ed25519.PrivateKey
}

// Found starts a ledger.
func Found() *History {
	h := &History{
		Now: time.Now().UTC().Truncate(time.Second), state: map[string][]byte{},
		admins: map[string]*pki.Signer{}, keys: map[string]ed25519.PrivateKey{},
	}
	genesis := &entry.Genesis{Name: "test", Rules: contracts.Version}
	for _, name := range Members {
		h.admins[name] = Must(pki.NewSigner(Must(pki.GenerateKey("EdDSA"))))
		genesis.Members = append(genesis.Members, entry.Member{Name: name, Admins: []*pki.PublicKey{h.admins[name].Public()}})
		var node entry.Node
		node, h.keys[name] = newNode(name)
		genesis.Roster = append(genesis.Roster, node)
	}
	encoded := Must((&entry.Entry{Kind: entry.KindGenesis, Time: h.Now, Genesis: genesis}).Marshal())
	Must(0, contracts.Found(h, encoded))
	h.Trust = Must(receipt.NewTrust(encoded))
	return h
}

func newNode(name string) (entry.Node, ed25519.PrivateKey) {
	n := entry.Node{Name: name, Member: name, Validator: true}
	var last ed25519.PrivateKey
	for _, key := range []*entry.NodeKey{&n.PeerKey, &n.ConsensusKey, &n.LogKey, &n.CheckpointKey} {
		public, private, _ := ed25519.GenerateKey(nil)
		*key, last = entry.NodeKey(public), private
	}
	return n, last
}

// Clone returns a history that can go its own way, with the same keys.
func (h *History) Clone() *History {
	other := *h
	other.Entries, other.hashes = slices.Clone(h.Entries), slices.Clone(h.hashes)
	other.state, other.keys = maps.Clone(h.state), maps.Clone(h.keys)
	return &other
}

// Emptied returns a history with the same keys, and not even the genesis.
func (h *History) Emptied() *History {
	other := h.Clone()
	other.Entries, other.hashes = nil, nil
	return other
}

// RootAt returns the root that the log had at a size.
func (h *History) RootAt(size uint64) [32]byte { return Must(tlog.TreeHash(int64(size), h)) }

// Say logs a member's statement, and returns its index and outcome.
func (h *History) Say(member string, body contracts.Body) (uint64, contracts.Code) {
	statement := Must(contracts.Sign(h.admins[member], h.Trust.Ledger(), body, h.Now.Add(time.Minute)))
	index := Must(contracts.Rules{}.Apply(h, h.Now, Must(contracts.ParseTx(statement, nil))))
	return index, contracts.Code(Must(entry.Parse(h.Entries[index])).Statement.Outcome)
}

// Grow adds entries that no other history has.
func (h *History) Grow(count int) *History {
	for range count {
		sighting := entry.Sighting("factory/press", []byte(pki.NewRunID().String()), "", h.Now)
		h.Append(entry.AppendObserved(nil, h.Now, "factory", entry.Unsigned, Must(sighting.AppendClaim(nil))))
	}
	return h
}

// Rekey gives validators new keys, in a handover each.
func (h *History) Rekey(names ...string) *History {
	for _, name := range names {
		node, private := newNode(name)
		id, _ := h.Say(Members[0], contracts.Propose{Change: contracts.Change{RekeyNode: &node}})
		for voters := Members[1:]; h.lastKind() != entry.KindHandover; voters = voters[1:] {
			h.Say(voters[0], contracts.Vote{Proposal: id, Approve: true})
		}
		handover := receipt.Handover{Proved: h.Prove(h.Size()-1, h.Size()), Checkpoint: h.Note()}
		Must(contracts.Rules{}.Apply(h, h.Now, contracts.SealTx([]byte(handover.Checkpoint))))
		h.Trust, h.keys[name] = Must(h.Trust.Extend(append(h.Trust.Handovers(), handover))), private
	}
	return h
}

func (h *History) lastKind() entry.Kind {
	kind, _ := entry.Peek(h.Entries[h.Size()-1])
	return kind
}

// Note returns a checkpoint that the named validators signed, or all of them.
func (h *History) Note(signers ...string) string {
	if signers == nil {
		signers = Members
	}
	tree := checkpoint.Tree{Ledger: h.Trust.Ledger(), Size: h.Size(), Root: h.Root()}
	var signatures []note.Signature
	for _, name := range signers {
		signatures = append(signatures, h.cosign(name, tree))
	}
	return string(tree.Note(signatures...))
}

// cosign signs again what the product's signer did, with the time of h's choosing.
func (h *History) cosign(name string, tree checkpoint.Tree) note.Signature {
	signature, at := Must(Must(checkpoint.NewCosigner(name, h.keys[name])).Sign(tree)), time.Now().Add(h.Signing).Unix()
	raw := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, signature.Hash), uint64(at))
	raw = append(raw, ed25519.Sign(h.keys[name], fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", at, tree.Text()))...)
	signature.Base64 = base64.StdEncoding.EncodeToString(raw)
	return signature
}

// Prove returns an entry with its proof in the log of that size.
func (h *History) Prove(index, size uint64) receipt.Proved {
	return receipt.Proved{Index: index, Entry: h.Entries[index], Proof: asBytes(Must(tlog.ProveRecord(int64(size), int64(index), h)))}
}

// Receipt returns an entry's receipt.
func (h *History) Receipt(index uint64) *receipt.Receipt {
	return &receipt.Receipt{Proved: h.Prove(index, h.Size()), Checkpoint: h.Note(), Handovers: h.Trust.Handovers()}
}

// Consistency returns the proof between two sizes, in either order.
func (h *History) Consistency(a, b uint64) [][]byte {
	return asBytes(Must(tlog.ProveTree(int64(max(a, b)), int64(min(a, b)), h)))
}

// Against returns what would be the evidence of a fork from a history no longer than h.
func (h *History) Against(shorter *History) *evidence.Fork {
	root := h.RootAt(shorter.Size())
	return &evidence.Fork{
		Shorter: evidence.Head{Checkpoint: shorter.Note(), Handovers: shorter.Trust.Handovers()},
		Longer:  evidence.Head{Checkpoint: h.Note(), Handovers: h.Trust.Handovers()},
		Root:    root[:], Proof: h.Consistency(shorter.Size(), h.Size()),
	}
}

func asBytes(hashes []tlog.Hash) (path [][]byte) {
	for _, hash := range hashes {
		path = append(path, hash[:])
	}
	return path
}

// These make it a [contracts.Ledger].

func (h *History) Get(key string) []byte        { return h.state[key] }
func (h *History) Set(key string, value []byte) { h.state[key] = value }
func (h *History) Size() uint64                 { return uint64(len(h.Entries)) }
func (h *History) Root() [32]byte               { return h.RootAt(h.Size()) }

func (h *History) Append(encoded []byte) uint64 {
	h.hashes = append(h.hashes, Must(tlog.StoredHashes(int64(h.Size()), encoded, h))...)
	h.Entries = append(h.Entries, slices.Clone(encoded))
	return h.Size() - 1
}

func (h *History) Scan(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, key := range slices.Sorted(maps.Keys(h.state)) {
			if strings.HasPrefix(key, prefix) && !yield(key, h.state[key]) {
				return
			}
		}
	}
}

// ReadHashes implements [tlog.HashReader].
func (h *History) ReadHashes(indexes []int64) (hashes []tlog.Hash, _ error) {
	for _, i := range indexes {
		if i >= int64(len(h.hashes)) {
			return nil, errors.New("the log is not that long")
		}
		hashes = append(hashes, h.hashes[i])
	}
	return hashes, nil
}

// These make it a node.

func (h *History) String() string { return fmt.Sprintf("history %p", h) }

func (h *History) Checkpoint(context.Context) ([]byte, error) { return []byte(h.Note()), nil }

func (h *History) Handovers(context.Context) ([]receipt.Handover, error) {
	return h.Trust.Handovers(), nil
}

func (h *History) Tile(_ context.Context, level int, index uint64, width int) ([]byte, error) {
	return tlog.ReadTileData(tlog.Tile{H: 8, L: level, N: int64(index), W: width}, h)
}

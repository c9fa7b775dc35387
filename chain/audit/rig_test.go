package audit_test

import (
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A history is a ledger in memory whose one validator signs whatever it is told to.
// Its hashes come from package tlog, not from the code under test.
type history struct {
	entries   [][]byte
	state     map[string][]byte
	admin     *pki.Signer
	validator ed25519.PrivateKey
	trust     *receipt.Trust
	// note, if set, is served in place of a fresh checkpoint.
	note []byte
}

func newNode() (entry.Node, ed25519.PrivateKey) {
	key := func() (entry.NodeKey, ed25519.PrivateKey) {
		public, private, _ := ed25519.GenerateKey(nil)
		return entry.NodeKey(public), private
	}
	n := entry.Node{Name: "factory", Member: "factory", Validator: true}
	n.PeerKey, _ = key()
	n.ConsensusKey, _ = key()
	n.LogKey, _ = key()
	var private ed25519.PrivateKey
	n.CheckpointKey, private = key()
	return n, private
}

func found() *history {
	h := &history{state: map[string][]byte{}, admin: must(pki.NewSigner(must(pki.GenerateKey("EdDSA"))))}
	var node entry.Node
	node, h.validator = newNode()
	genesis := must((&entry.Entry{Kind: entry.KindGenesis, Time: time.Now(), Genesis: &entry.Genesis{
		Name: "test", Rules: contracts.Version, Roster: entry.Roster{node},
		Members: []entry.Member{{Name: "factory", Admins: []*pki.PublicKey{h.admin.Public()}}},
	}}).Marshal())
	must(0, contracts.Found(h, genesis))
	h.trust = must(receipt.NewTrust(genesis))
	return h
}

func (h *history) Get(key string) []byte        { return h.state[key] }
func (h *history) Set(key string, value []byte) { h.state[key] = value }
func (h *history) Size() uint64                 { return uint64(len(h.entries)) }
func (h *history) Root() [32]byte               { return must(tlog.TreeHash(int64(h.Size()), h.hashes())) }

func (h *history) Append(encoded []byte) uint64 {
	h.entries = append(h.entries, slices.Clone(encoded))
	return h.Size() - 1
}

func (h *history) Scan(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		for _, key := range slices.Sorted(maps.Keys(h.state)) {
			if strings.HasPrefix(key, prefix) && !yield(key, h.state[key]) {
				return
			}
		}
	}
}

func (h *history) hashes() tlog.HashReaderFunc {
	var stored []tlog.Hash
	read := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	for i, encoded := range h.entries {
		stored = append(stored, must(tlog.StoredHashes(int64(i), encoded, read))...)
	}
	return read
}

func (h *history) clone() *history {
	other := *h
	other.entries, other.state = slices.Clone(h.entries), maps.Clone(h.state)
	return &other
}

func (h *history) sign(body contracts.Body) string {
	return must(contracts.Sign(h.admin, h.trust.Ledger(), body, time.Now().Add(time.Minute)))
}

// log adds a batch, and returns the index of its statement.
func (h *history) log(count int) uint64 {
	batch, spool := new(entry.Batch), pki.NewRunID().String()
	for i := range count {
		must(0, batch.Add(entry.Sighting("factory/press", fmt.Append(nil, spool, i), "", time.Now())))
	}
	statement := h.sign(contracts.LogBatch{Spool: "s", Number: h.Size(), Count: count, Hash: batch.Hash()})
	return must(contracts.Rules{}.Apply(h, time.Now(), must(contracts.ParseTx(statement, batch.Pack()))))
}

// handOver gives the validator new keys.
func (h *history) handOver() {
	node, private := newNode()
	must(contracts.Rules{}.Apply(h, time.Now(), must(contracts.ParseTx(h.sign(contracts.Propose{Change: contracts.Change{RekeyNode: &node}}), nil))))
	size := int64(h.Size())
	handover := receipt.Handover{Checkpoint: string(h.checkpoint()), Proved: receipt.Proved{Index: h.Size() - 1, Entry: h.entries[size-1]}}
	for _, hash := range must(tlog.ProveRecord(size, size-1, h.hashes())) {
		handover.Proof = append(handover.Proof, hash[:])
	}
	must(contracts.Rules{}.Apply(h, time.Now(), contracts.SealTx([]byte(handover.Checkpoint))))
	h.trust, h.validator = must(h.trust.Extend(append(h.trust.Handovers(), handover))), private
}

func (h *history) checkpoint() []byte {
	if h.note != nil {
		return h.note
	}
	tree := checkpoint.Tree{Ledger: h.trust.Ledger(), Size: h.Size(), Root: h.Root()}
	return tree.Note(must(must(checkpoint.NewCosigner("factory", h.validator)).Sign(tree)))
}

// A liar is an HTTP server that shows whichever history it is given.
type liar struct {
	url     string
	showing atomic.Pointer[shown]
	// bundles counts the requests for entries.
	bundles atomic.Int64
}

type shown struct {
	*history
	hashes tlog.HashReader
}

func serve(t *testing.T, h *history) *liar {
	l := new(liar)
	server := httptest.NewServer(l)
	t.Cleanup(server.Close)
	l.url = server.URL
	l.show(h)
	return l
}

// show takes nil for a node that is down.
func (l *liar) show(h *history) {
	if l.showing.Store(nil); h != nil {
		l.showing.Store(&shown{h.clone(), h.hashes()})
	}
}

func (l *liar) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := l.showing.Load()
	if h == nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	var body []byte
	tile, err := tlog.ParseTilePath(strings.Replace(strings.Replace(r.URL.Path, "/tile/", "tile/8/", 1), "entries", "data", 1))
	switch {
	case r.URL.Path == "/checkpoint":
		body = h.checkpoint()
	case r.URL.Path == "/v1/trust":
		body = h.trust.Marshal()
	case err != nil || uint64(tile.N*256+int64(tile.W)) > h.Size()>>(8*max(tile.L, 0)):
		w.WriteHeader(http.StatusNotFound)
		body = []byte(`{"code":"not-found","detail":"no such tile"}`)
	case tile.L >= 0:
		body = must(tlog.ReadTileData(tile, h.hashes))
	default:
		l.bundles.Add(1)
		for _, encoded := range h.entries[tile.N*256:][:tile.W] {
			body = append(binary.BigEndian.AppendUint16(body, uint16(len(encoded))), encoded...)
		}
	}
	_, _ = w.Write(body)
}

func nodes(h *history, liars ...*liar) []audit.Source {
	var urls []string
	for _, l := range liars {
		urls = append(urls, l.url)
	}
	return audit.Sources(must(api.NewClient(api.Config{URLs: urls, Signer: h.admin, Trust: h.trust})).Replicas())
}

// wantFault checks the code and the place, which is "", "N" or "N-M".
func wantFault(t *testing.T, err error, code audit.Code, place string) {
	t.Helper()
	_ = faultAt(t, err, code, place)
}

// faultAt is wantFault for a test that goes on to look at the fault.
func faultAt(t *testing.T, err error, code audit.Code, place string) *audit.Fault {
	t.Helper()
	fault, ok := errors.AsType[*audit.Fault](err)
	if !ok || fault == nil {
		t.Fatalf("got %v, want the fault %s", err, code)
	}
	var at string
	if fault.At != nil {
		if at = strconv.FormatUint(fault.At.First, 10); fault.At.Last != fault.At.First {
			at += fmt.Sprint("-", fault.At.Last)
		}
	}
	if fault.Code != code || at != place {
		t.Fatalf("got %v\nwant %s at %q", fault, code, place)
	}
	return fault
}

func run(cfg audit.Config) error {
	_, err := audit.Run(context.Background(), cfg)
	return err
}

// flip changes a bit of the digest in a message entry by the subject "factory".
func flip(encoded []byte) []byte {
	encoded = slices.Clone(encoded)
	encoded[25] ^= 1
	return encoded
}

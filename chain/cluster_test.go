package chain

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

const deadline = 2 * time.Minute

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > deadline {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

var nextPort atomic.Int32

// freeAddress keeps below the ephemeral range, so that the port stays free while a node is down.
func freeAddress() string {
	nextPort.CompareAndSwap(0, 10000+mathrand.Int32N(150)*100)
	for {
		address := fmt.Sprintf("127.0.0.1:%d", nextPort.Add(1))
		if l, err := net.Listen("tcp", address); err == nil && l.Close() == nil {
			return address
		}
	}
}

// admin derives a member's key from its name, so that child processes have it too.
func admin(member string) *pki.Signer {
	seed := sha256.Sum256([]byte(member))
	return must(pki.NewSigner(ed25519.NewKeyFromSeed(seed[:])))
}

// A cluster is real nodes on loopback. Node i belongs to member mi.
type cluster struct {
	t      testing.TB
	trust  *receipt.Trust
	dirs   []string
	roster entry.Roster

	mu    sync.Mutex
	nodes map[int]*Node
}

// found prepares validators and starts none.
func found(t testing.TB, validators int) *cluster {
	c := &cluster{t: t, nodes: map[int]*Node{}}
	genesis := &entry.Genesis{Name: "test", Rules: contracts.Version}
	for range validators {
		n := c.roster[c.newNode()]
		genesis.Members = append(genesis.Members, entry.Member{Name: n.Member, Admins: []*pki.PublicKey{admin(n.Member).Public()}})
	}
	genesis.Roster = c.roster
	c.trust = must(receipt.NewTrust(must((&entry.Entry{Kind: entry.KindGenesis, Time: time.Now(), Genesis: genesis}).Marshal())))
	for i := range validators {
		c.init(i)
	}
	return c
}

func running(t testing.TB, validators int) *cluster {
	c := found(t, validators)
	for i := range validators {
		c.start(i)
	}
	for i := range validators {
		c.ready(i)
	}
	return c
}

func (c *cluster) newNode() int {
	i, dir := len(c.dirs), c.t.TempDir()
	name := fmt.Sprintf("m%d", i)
	c.dirs = append(c.dirs, dir)
	c.roster = append(c.roster, must(NewKeys(dir)).Node(name, name, true, freeAddress()))
	return i
}

func (c *cluster) init(i int) {
	c.t.Helper()
	if err := Init(c.dirs[i], c.trust); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) config(i int) Config {
	cfg := Config{Dir: c.dirs[i], Trust: c.trust, Listen: c.roster[i].Address, KeepBlocks: 16}
	if os.Getenv("FOIL_TEST_LOG") != "" {
		cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})).With("node", i)
	}
	return cfg
}

func (c *cluster) start(i int) *Node { return c.startWith(i, c.config(i)) }

func (c *cluster) startWith(i int, cfg Config) *Node {
	c.t.Helper()
	n, err := Start(cfg)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() {
		if err := n.Close(); err != nil {
			c.t.Errorf("node %d: %v", i, err)
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes[i] = n
	return n
}

func (c *cluster) node(i int) *Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[i]
}

func (c *cluster) stop(i int) {
	c.t.Helper()
	if err := c.node(i).Close(); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) wipe(i int) {
	c.t.Helper()
	if err := os.RemoveAll(filepath.Join(c.dirs[i], "data")); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) ready(i int) {
	c.t.Helper()
	eventually(c.t, fmt.Sprintf("node %d is ready", i), func() bool {
		if err := c.node(i).Err(); err != nil {
			c.t.Fatal(err)
		}
		return c.node(i).Status().Ready
	})
}

// agree waits until the nodes have the same root under a quorum checkpoint.
func (c *cluster) agree(nodes ...int) {
	c.t.Helper()
	eventually(c.t, "the roots agree", func() bool {
		want := c.node(nodes[0]).log.Head()
		for _, i := range nodes {
			if got, _ := c.node(i).Checkpoint(); got.Size != want.Size || got.Root != want.Root || c.node(i).Status().CatchingUp {
				return false
			}
		}
		return true
	})
}

func statement(ledger string, by *pki.Signer, body contracts.Body, packed []byte) *contracts.Tx {
	return must(contracts.ParseTx(must(contracts.Sign(by, ledger, body, time.Now().Add(10*time.Minute))), packed))
}

func batchOf(ledger, member string, claims ...entry.Claim) *contracts.Tx {
	var b entry.Batch
	for _, claim := range claims {
		must(0, b.Add(claim))
	}
	return statement(ledger, admin(member), contracts.LogBatch{Spool: rand.Text(), Number: 1, Count: b.Len(), Hash: b.Hash()}, b.Pack())
}

func sighting(body string) *entry.Message {
	return entry.Sighting("m0/readings", []byte(body), "", time.Now())
}

// insist submits again while the node reports a passing trouble, as a client would.
func insist(ctx context.Context, n *Node, tx *contracts.Tx) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	for {
		index, err := n.Submit(ctx, tx)
		if _, later := errors.AsType[*NoQuorumError](err); !later && !errors.Is(err, ErrBusy) {
			return index, err
		}
		pause(ctx, 10*time.Millisecond)
	}
}

// accept submits through node i, and returns the index of a statement that the rules accepted.
func (c *cluster) accept(i int, tx *contracts.Tx) uint64 {
	c.t.Helper()
	index, err := insist(c.t.Context(), c.node(i), tx)
	if err != nil {
		c.t.Fatal(err)
	}
	if code := contracts.Code(must(c.node(i).entry(index)).Statement.Outcome); code != contracts.OK {
		c.t.Fatalf("the rules refused it: %s", code)
	}
	return index
}

func (c *cluster) log(i int, body string) uint64 {
	c.t.Helper()
	return c.accept(i, batchOf(c.trust.Ledger(), "m0", sighting(body))) + 1
}

// pass has members 0 to voters-1 pass a change through node i.
func (c *cluster) pass(i, voters int, change contracts.Change) {
	c.t.Helper()
	id := c.accept(i, statement(c.trust.Ledger(), admin("m0"), contracts.Propose{Change: change}, nil))
	for m := 1; m < voters; m++ {
		c.accept(i, statement(c.trust.Ledger(), admin(fmt.Sprintf("m%d", m)), contracts.Vote{Proposal: id, Approve: true}, nil))
	}
}

func (c *cluster) admission(i int) contracts.Change {
	n := c.roster[i]
	key := contracts.ProvenKey{Key: admin(n.Member).Public(), Proof: must(contracts.ProvePossession(admin(n.Member), c.trust.Ledger(), n.Member))}
	return contracts.Change{Admit: &contracts.Admit{Member: n.Member, Admins: []contracts.ProvenKey{key}, Node: &n}}
}

// outrun writes until node i has pruned every block that it has now.
func (c *cluster) outrun(i int) {
	c.t.Helper()
	height := c.node(i).Status().Height
	eventually(c.t, "the blocks are pruned", func() bool {
		c.log(i, rand.Text())
		return c.node(i).engine.Load().Base() > height+2
	})
}

// write logs bodies of its own until ctx ends, and reports each that is acknowledged.
func write(ctx context.Context, n *Node, acknowledged func(index uint64, body string)) error {
	for {
		claims, last := make([]entry.Claim, 40), ""
		for i := range claims {
			last = rand.Text()
			claims[i] = sighting(last)
		}
		index, err := insist(ctx, n, batchOf(n.cfg.Trust.Ledger(), "m0", claims...))
		if ctx.Err() != nil {
			return nil //nolint:nilerr // told to stop
		}
		if err != nil {
			return err
		}
		acknowledged(index+uint64(len(claims)), last)
	}
}

// load writes through the nodes until what it returns is called.
func (c *cluster) load(nodes ...int) (stop func() map[uint64]string) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var wg sync.WaitGroup
	var mu sync.Mutex
	acknowledged := map[uint64]string{}
	for _, i := range nodes {
		wg.Go(func() {
			if err := write(ctx, c.node(i), func(index uint64, body string) {
				mu.Lock()
				defer mu.Unlock()
				acknowledged[index] = body
			}); err != nil {
				c.t.Errorf("writing through node %d: %v", i, err)
			}
		})
	}
	stop = func() map[uint64]string { cancel(); wg.Wait(); return acknowledged }
	c.t.Cleanup(func() { stop() })
	return stop
}

// holds checks that node i finds each body once, at its index, with a receipt
// that verifies under the genesis trust file.
func (c *cluster) holds(i int, acknowledged map[uint64]string) {
	c.t.Helper()
	if len(acknowledged) == 0 {
		c.t.Fatal("nothing was acknowledged")
	}
	verifier := receipt.NewVerifier(c.trust)
	for index, body := range acknowledged {
		var at []uint64
		for l, err := range c.node(i).Find(Query{Digest: new(sha256.Sum256([]byte(body)))}) {
			at = append(at, must(l, err).Index)
		}
		if len(at) != 1 || at[0] != index {
			c.t.Fatalf("node %d finds the entry acknowledged as %d at %v", i, index, at)
		}
		if v := verifier.Verify(receipt.Message{Body: []byte(body)}, must(c.node(i).Receipt(index))); !v.OK() {
			c.t.Fatalf("node %d, entry %d: %s", i, index, v.Reason)
		}
	}
}

// Package chain runs a node of the ledger: a validator, or a follower that holds
// and serves a copy.
//
// A write is admitted to a pool and passed to the validators. CometBFT orders it
// into a block; package contracts applies it; the log and the state are committed
// as one; each validator then signs the new checkpoint; and the write is
// acknowledged once more than two thirds have. Readers see the log only as far as
// such a checkpoint reaches. docs/architecture.md has the reasons.
package chain

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cometbft/cometbft/p2p"

	"github.com/counterfoil/counterfoil/chain/internal/cosign"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
	"github.com/counterfoil/counterfoil/chain/internal/mesh"
	"github.com/counterfoil/counterfoil/chain/internal/pool"
	"github.com/counterfoil/counterfoil/chain/internal/search"
	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// Config describes a node.
type Config struct {
	// Dir has been prepared by NewKeys, and by Init or Restore.
	Dir string
	// Trust names the ledger. Where it knows a newer roster than the node's own
	// log does, that roster says whom the node may catch up from.
	Trust *receipt.Trust
	// Listen is the host:port on which other nodes connect.
	Listen string
	// Peers gives nodes' addresses by name, in place of those on the roster.
	Peers map[string]string
	// ProposeTimeout is how long validators wait for a block (1 s if zero), and
	// VoteTimeout how long for late votes (50 ms). Both grow with each failed round.
	ProposeTimeout, VoteTimeout time.Duration
	// KeepBlocks is how many of CometBFT's blocks stay on disk (256 if zero). A
	// node that falls further behind catches up from the log.
	KeepBlocks int64
	// ResumeVoting lets a validator that has lost the record of its votes vote on the
	// very next block, once it has heard from every other validator and is level with
	// them. It is for a ledger that has lost a third or more of those records at once.
	// If one validator is faulty and a block was half decided, it can fork the ledger.
	ResumeVoting bool
	// Templates runs custom contracts; package policy/template has the one that
	// every node must use. With none, the node halts when it meets a template.
	Templates contracts.Evaluator
	Logger    *slog.Logger

	// intercept lets a test stand between consensus and the network.
	intercept func(p2p.Reactor) p2p.Reactor
	// disk holds the log, the index, the blocks and the record of votes.
	disk vfs.FS
}

func (c Config) withDefaults() Config {
	const leastBlocks = 8
	c.ProposeTimeout = cmp.Or(c.ProposeTimeout, time.Second)
	c.VoteTimeout = cmp.Or(c.VoteTimeout, 50*time.Millisecond)
	c.KeepBlocks = max(cmp.Or(c.KeepBlocks, 256), leastBlocks)
	c.Logger = cmp.Or(c.Logger, silent)
	c.disk = cmp.Or(c.disk, vfs.Default)
	return c
}

// ErrStopped is returned by a node that has been closed or has halted.
var ErrStopped = errors.New("the node has stopped")

// A Node is a running node. It is safe for concurrent use.
type Node struct {
	cfg    Config
	at     layout
	keys   Keys
	logger *slog.Logger

	log         *store.Store
	index       *search.Index
	pool        *pool.Pool
	checkpoints *cosign.Collector
	mesh        *mesh.Mesh
	signer      *engine.Signer

	// engine is nil while the node catches up.
	engine atomic.Pointer[engine.Engine]
	era    atomic.Pointer[era]
	// ledgerTime is that of the newest entry, in milliseconds.
	ledgerTime atomic.Int64
	// backups counts those under way; no block is pruned meanwhile.
	backups atomic.Int32

	// wanted is the newest height that this node has asked the others to make.
	wanted atomic.Int64

	// keeping orders the writes of the newest checkpoint.
	keeping sync.Mutex

	reports reports
	fetcher fetcher
	// confirmedIn is how long each validator last took over a schedule. It is follow's own.
	confirmedIn map[string]time.Duration
	hearing     *hearing
	wake        chan struct{}

	ctx     context.Context
	halt    context.CancelCauseFunc
	tasks   sync.WaitGroup
	closers []func() error
	done    chan struct{}
	err     error
}

// Start opens a node's directory and joins the other nodes. It does not wait for
// them; see [Status.Ready].
func Start(cfg Config) (*Node, error) {
	if cfg.Trust == nil {
		return nil, errors.New("a node needs the ledger's trust file")
	}
	n := newNode(cfg)
	if err := n.open(); err != nil {
		n.halt(err)
		return nil, errors.Join(err, n.release())
	}
	n.spawn(n.watch)
	n.spawn(n.follow)
	n.spawn(n.tick)
	n.spawn(n.syncBest)
	n.spawn(n.index.Mend)
	go n.finish()
	return n, nil
}

func newNode(cfg Config) *Node {
	cfg = cfg.withDefaults()
	n := &Node{
		cfg: cfg, at: layout(cfg.Dir), logger: cfg.Logger, pool: pool.New(),
		confirmedIn: map[string]time.Duration{}, wake: make(chan struct{}, 1), done: make(chan struct{}),
	}
	n.ctx, n.halt = context.WithCancelCause(context.Background())
	return n
}

func (n *Node) open() (err error) {
	if n.keys, err = ReadKeys(n.cfg.Dir); err != nil {
		return err
	}
	unlock, err := disk.Lock(n.cfg.Dir)
	if err != nil {
		return err
	}
	n.closers = append(n.closers, unlock)
	if n.log, err = n.at.openLog(n.cfg.disk, n.logger); err != nil {
		return err
	}
	n.closers = append(n.closers, n.log.Close)
	if err := errors.Join(checkLedger(n.cfg.Dir, n.log, n.cfg.Trust), os.RemoveAll(n.at.scratch())); err != nil {
		return err
	}
	if n.index, err = search.Open(n.cfg.disk, n.at.index(), n.log, n.logger); err != nil {
		return err
	}
	n.closers = append(n.closers, n.index.Close)
	if n.signer, err = engine.OpenSigner(n.cfg.disk, n.keys.consensus, n.at.signed()); err != nil {
		return err
	}
	n.mesh = mesh.New(mesh.Config{
		Network: n.genesis().ChainID, Key: n.keys.peer, Listen: n.cfg.Listen,
		Addresses: n.cfg.Peers, Handler: gossip{n}, Logger: n.logger,
	})
	if err := n.resume(); err != nil {
		return err
	}
	n.closers = append(n.closers, n.stopEngine)
	if err := n.startEngineIfAble(); err != nil {
		return err
	}
	if err := n.mesh.Start(); err != nil {
		return err
	}
	n.closers = append(n.closers, n.mesh.Close)
	return nil
}

// Rules returns the rules as this node applies them.
func (n *Node) Rules() contracts.Rules { return contracts.Rules{Templates: n.cfg.Templates} }

// spawn runs a task until the node stops. If the task fails, it stops the node.
func (n *Node) spawn(task func(context.Context) error) {
	n.tasks.Go(func() {
		if err := task(n.ctx); err != nil {
			n.halt(err)
		}
	})
}

func (n *Node) finish() {
	<-n.ctx.Done()
	if cause := context.Cause(n.ctx); !errors.Is(cause, ErrStopped) {
		n.logger.Error("the node has halted", "error", cause)
		n.err = cause
	}
	n.tasks.Wait()
	n.err = cmp.Or(n.err, n.release()) // What fails after a halt would only bury its cause.
	close(n.done)
}

func (n *Node) release() (err error) {
	for i := len(n.closers) - 1; i >= 0; i-- {
		err = errors.Join(err, n.closers[i]())
	}
	return err
}

// Close stops the node and returns [Node.Err].
func (n *Node) Close() error {
	n.halt(ErrStopped)
	<-n.done
	return n.err
}

// Done is closed when the node has stopped and let go of its directory. A node
// halts by itself rather than go on with storage or rules that it cannot trust.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err returns why a node halted, and nil while it runs or after a clean Close.
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}

// during returns a context that also ends, with ErrStopped, when the node does.
func (n *Node) during(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	forget := context.AfterFunc(n.ctx, func() { cancel(ErrStopped) })
	return ctx, func(cause error) { forget(); cancel(cause) }
}

// Package engine runs CometBFT's consensus, unmodified, for one node.
//
// It assembles the parts itself and leaves out what the ledger replaces or must
// not expose: the RPC server, the mempool, block and state sync, peer exchange and
// the transaction indexer. All that it keeps on disk can be thrown away and had
// again from a peer; see [Landing]. What a validator has signed is kept apart,
// by [Signer].
package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	abci "github.com/cometbft/cometbft/abci/types"
	cmtconfig "github.com/cometbft/cometbft/config"
	"github.com/cometbft/cometbft/consensus"
	"github.com/cometbft/cometbft/libs/log"
	"github.com/cometbft/cometbft/libs/service"
	"github.com/cometbft/cometbft/mempool"
	"github.com/cometbft/cometbft/p2p"
	"github.com/cometbft/cometbft/proxy"
	sm "github.com/cometbft/cometbft/state"
	"github.com/cometbft/cometbft/store"
	"github.com/cometbft/cometbft/types"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/fuse"
	"github.com/counterfoil/counterfoil/chain/internal/quiet"
)

// Config describes one run of consensus.
type Config struct {
	// Disk holds the database in Dir. CometBFT opens its write-ahead log there itself.
	Disk    vfs.FS
	Dir     string
	Genesis Genesis
	App     abci.Application
	Signer  *Signer
	// Wake tells consensus that there is something to put in a block. It must
	// be sent again after each commit for as long as that holds.
	Wake <-chan struct{}
	// Attach connects the consensus reactor to its peers; nil disconnects it.
	Attach func(p2p.Reactor)
	// Reachable reports whether the holder of a consensus key is connected.
	Reachable func(entry.NodeKey) bool

	ProposeTimeout, VoteTimeout time.Duration
	Logger                      *slog.Logger
}

// An Engine is a running consensus.
type Engine struct {
	cfg      Config
	settings *cmtconfig.ConsensusConfig
	db       *db
	blocks   *store.BlockStore
	states   sm.Store
	services []service.Service

	schedules schedules
	deciding  atomic.Pointer[types.ValidatorSet]
	failure   atomic.Pointer[error]
}

// ErrDamaged means that the engine's directory is of no more use, and must be replaced.
var ErrDamaged = errors.New("the recent blocks are damaged, or do not fit the log")

// Start replays the blocks that the application lacks, and joins consensus.
func Start(cfg Config) (_ *Engine, err error) {
	e := &Engine{cfg: cfg, settings: consensusSettings(cfg)}
	if e.db, err = openDB(cfg.Disk, filepath.Join(cfg.Dir, dbName), cfg.Logger); err != nil {
		return nil, err
	}
	defer func() {
		// CometBFT panics when its stores disagree with each other or the application.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
		if err = cmp.Or(e.Err(), err); err != nil {
			err = cmp.Or(err, e.Stop())
		}
	}()
	e.blocks, e.states = openStores(e.db)
	return e, e.start(quiet.Logger(cfg.Logger, e.noteFailure))
}

const dbName = "blocks"

func openStores(d *db) (*store.BlockStore, sm.Store) {
	return store.NewBlockStore(d), sm.NewStore(d, sm.StoreOptions{DiscardABCIResponses: true})
}

func (e *Engine) start(logger log.Logger) error {
	app := proxy.NewAppConns(proxy.NewConnSyncLocalClientCreator(e.cfg.App), proxy.NopMetrics())
	events := types.NewEventBus()
	if err := errors.Join(e.run(app), e.run(events)); err != nil {
		return err
	}
	state, err := e.handshake(app, logger)
	if err != nil || e.Err() != nil {
		return fmt.Errorf("%w: %v", ErrDamaged, err)
	}
	if err := prepareWAL(e.settings.WalFile(), state.LastBlockHeight, e.cfg.Signer); err != nil {
		return fuse.Failure(walWords, err)
	}
	e.schedules.note(state.LastBlockHeight-1, state.LastValidators, state.Validators)
	e.entered(state)

	evidence := equivocations{logger: e.cfg.Logger}
	executor := sm.NewBlockExecutor(pacedStore{e.states, e}, logger, app.Consensus(), new(mempool.NopMempool), evidence, e.blocks,
		sm.BlockExecutorWithBlockTimeTolerance(e.settings.BlockTimeTolerance))
	machine := consensus.NewState(e.settings, state, executor, e.blocks, waker(e.cfg.Wake), evidence)
	machine.SetLogger(logger)
	machine.SetPrivValidator(voter{e.cfg.Signer, e})
	reactor := consensus.NewReactor(machine, false)
	reactor.SetLogger(logger)
	reactor.SetEventBus(events)
	e.cfg.Attach(&thriftyReactor{Reactor: reactor, holdOff: e.cfg.ProposeTimeout / 2, pause: 2 * e.settings.PeerGossipSleepDuration})
	return e.run(reactor)
}

func (e *Engine) run(s service.Service) error {
	if err := s.Start(); err != nil {
		return fmt.Errorf("starting %s: %w", s, err)
	}
	e.services = append(e.services, s)
	return nil
}

func (e *Engine) handshake(app proxy.AppConns, logger log.Logger) (sm.State, error) {
	genesis := e.cfg.Genesis.document()
	state, err := e.states.LoadFromDBOrGenesisDoc(genesis)
	if err != nil {
		return sm.State{}, err
	}
	handshaker := consensus.NewHandshaker(e.states, state, e.blocks, genesis)
	handshaker.SetLogger(logger)
	if err := handshaker.Handshake(app); err != nil {
		return sm.State{}, err
	}
	return e.states.Load()
}

// noteFailure keeps what CometBFT reports only to its log: the cause of a panic, and
// a failed write of the write-ahead log, after which it would go on without voting.
func (e *Engine) noteFailure(msg string, keyvals []any) {
	for _, value := range keyvals {
		err, _ := value.(error)
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			e.fail(fuse.Failure(walWords, cause))
		}
	}
	if msg == "CONSENSUS FAILURE!!!" && len(keyvals) > 1 {
		e.fail(fmt.Errorf("consensus stopped: %v; check the disk, then start the node again", keyvals[1]))
	}
}

func (e *Engine) fail(err error) { e.failure.CompareAndSwap(nil, &err) }

// Err returns why consensus cannot go on, or nil while it can. It then signs nothing
// more, and must be stopped.
func (e *Engine) Err() error {
	var failure error
	if err := e.failure.Load(); err != nil {
		failure = *err
	}
	return cmp.Or(e.db.Err(), e.cfg.Signer.Err(), failure)
}

// Stop waits for the block in hand and ends consensus.
func (e *Engine) Stop() error {
	e.cfg.Attach(nil)
	var errs []error
	for i := len(e.services) - 1; i >= 0; i-- {
		errs = append(errs, e.services[i].Stop())
	}
	return errors.Join(append(errs, e.db.Close())...)
}

// Base returns the lowest height that has not been pruned, or 0 if there is none.
func (e *Engine) Base() int64 { return e.blocks.Base() }

// Deciding reports whether a consensus key votes on the next block. That lags
// the roster by two blocks.
func (e *Engine) Deciding(key entry.NodeKey) bool {
	return e.deciding.Load().HasAddress(publicKey(key).Address())
}

// Copy writes into dir, which must not exist, what Start needs to resume.
func (e *Engine) Copy(dir string) error {
	return e.db.change(func(p *pebble.DB) error {
		return p.Checkpoint(filepath.Join(dir, dbName), pebble.WithFlushedWAL())
	})
}

type waker <-chan struct{}

func (w waker) TxsAvailable() <-chan struct{} { return w }

// equivocations reports double votes to the operator and keeps them out of
// blocks. Members remove a validator by vote, not by slashing, and a node that
// has pruned its headers could not check such evidence.
type equivocations struct {
	sm.EmptyEvidencePool
	logger *slog.Logger
}

func (q equivocations) ReportConflictingVotes(a, b *types.Vote) {
	first, _ := a.ToProto().Marshal() // it has just been decoded
	second, _ := b.ToProto().Marshal()
	q.logger.Error("a validator signed two conflicting votes", "address", a.ValidatorAddress.String(),
		"height", a.Height, "round", a.Round, "first", fmt.Sprintf("%x", first), "second", fmt.Sprintf("%x", second))
}

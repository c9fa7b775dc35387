// Package engine runs CometBFT's consensus, unmodified, for one node.
//
// It assembles the parts itself and leaves out what the ledger replaces or must
// not expose: the RPC server, the mempool, block and state sync, peer exchange and
// the transaction indexer. All that it keeps on disk can be thrown away and had
// again from a peer; see [Landing]. What a validator has signed is kept apart,
// by [Signer].
package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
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
	"github.com/counterfoil/counterfoil/chain/internal/quiet"
)

// Config describes one run of consensus.
type Config struct {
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
	done      chan struct{}
}

// Start replays the blocks that the application lacks, and joins consensus.
func Start(cfg Config) (_ *Engine, err error) {
	e := &Engine{cfg: cfg, settings: consensusSettings(cfg), done: make(chan struct{})}
	if e.db, err = openDB(filepath.Join(cfg.Dir, dbName), cfg.Logger); err != nil {
		return nil, err
	}
	defer func() {
		// CometBFT panics when its stores disagree with each other or the application.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("starting consensus: %v", cause)
		}
		if err != nil {
			err = errors.Join(err, e.Stop())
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
	if err != nil {
		return err
	}
	if err := prepareWAL(e.settings.WalFile(), state.LastBlockHeight, e.cfg.Signer); err != nil {
		return fmt.Errorf("the consensus write-ahead log: %w", err)
	}
	e.schedules.note(state.LastBlockHeight-1, state.LastValidators, state.Validators)
	e.entered(state)

	evidence := equivocations{logger: e.cfg.Logger}
	executor := sm.NewBlockExecutor(pacedStore{e.states, e}, logger, app.Consensus(), new(mempool.NopMempool), evidence, e.blocks,
		sm.BlockExecutorWithBlockTimeTolerance(e.settings.BlockTimeTolerance))
	machine := consensus.NewState(e.settings, state, executor, e.blocks, waker(e.cfg.Wake), evidence)
	machine.SetLogger(logger)
	machine.SetPrivValidator(e.cfg.Signer)
	reactor := consensus.NewReactor(machine, false)
	reactor.SetLogger(logger)
	reactor.SetEventBus(events)
	e.cfg.Attach(&thriftyReactor{Reactor: reactor, holdOff: e.cfg.ProposeTimeout / 2, pause: 2 * e.settings.PeerGossipSleepDuration})
	if err := e.run(reactor); err != nil {
		return err
	}
	go func() {
		machine.Wait()
		close(e.done)
	}()
	return nil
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

// noteFailure keeps the cause of a panic, which CometBFT reports only to its log.
func (e *Engine) noteFailure(msg string, keyvals []any) {
	if msg == "CONSENSUS FAILURE!!!" && len(keyvals) > 1 {
		e.failure.Store(new(fmt.Errorf("consensus stopped: %v", keyvals[1])))
	}
}

// Done is closed when consensus has ended, by Stop or by failing.
func (e *Engine) Done() <-chan struct{} { return e.done }

// Err returns why consensus ended by itself.
func (e *Engine) Err() error {
	if err := e.failure.Load(); err != nil {
		return *err
	}
	return errors.New("consensus stopped")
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
	return e.db.use(func(p *pebble.DB) error {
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

package engine

import (
	"path/filepath"
	"time"

	cmtconfig "github.com/cometbft/cometbft/config"
	sm "github.com/cometbft/cometbft/state"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// consensusSettings make blocks as fast as the validators can agree on them, and
// none when there is nothing to log.
func consensusSettings(cfg Config) *cmtconfig.ConsensusConfig {
	c := cmtconfig.DefaultConsensusConfig()
	c.SetWalFile(filepath.Join(cfg.Dir, walDir, walName))
	c.CreateEmptyBlocks = false
	c.TimeoutCommit, c.SkipTimeoutCommit = 0, true
	c.TimeoutPropose, c.TimeoutProposeDelta = cfg.ProposeTimeout, cfg.ProposeTimeout
	c.TimeoutPrevote, c.TimeoutPrevoteDelta = cfg.VoteTimeout, cfg.VoteTimeout
	c.TimeoutPrecommit, c.TimeoutPrecommitDelta = cfg.VoteTimeout, cfg.VoteTimeout
	c.PeerGossipSleepDuration = 2 * time.Millisecond
	c.PeerQueryMaj23SleepDuration = 500 * time.Millisecond
	return c
}

// pacedStore sees each new state on consensus's own goroutine, the only one that
// reads the timeouts, just before the next height begins.
type pacedStore struct {
	sm.Store
	engine *Engine
}

// Save skips the wait for a proposer that is not connected. Timeouts bear on
// speed alone, never on safety, and later rounds keep their full length.
func (s pacedStore) Save(state sm.State) error {
	e := s.engine
	e.entered(state)
	e.settings.TimeoutPropose, e.settings.TimeoutPrecommit = e.cfg.ProposeTimeout, e.cfg.VoteTimeout
	if !e.cfg.Reachable(entry.NodeKey(state.Validators.GetProposer().PubKey.Bytes())) {
		e.settings.TimeoutPropose, e.settings.TimeoutPrecommit = 0, 0
	}
	return s.Store.Save(state)
}

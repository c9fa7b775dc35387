package engine

import (
	"crypto/sha256"
	"sync"

	sm "github.com/cometbft/cometbft/state"
	"github.com/cometbft/cometbft/types"
)

// A Schedule is a hash of whose turn it is to propose after some height. No header
// vouches for that, and a validator with a false one would vote against every
// honest proposal, so a node that lands compares its own with other validators'.
type Schedule [sha256.Size]byte

func scheduleOf(sets ...*types.ValidatorSet) Schedule {
	h := sha256.New()
	for _, set := range sets {
		if !set.IsNilOrEmpty() {
			h.Write(set.ProposerPriorityHash())
			h.Write(set.GetProposer().Address)
		}
	}
	return Schedule(h.Sum(nil))
}

// Schedule returns the schedule that Install would put in force.
func (l *Landing) Schedule() Schedule { return scheduleOf(l.next.ValidatorSet, l.following) }

// Schedule returns this node's schedule after a recent height.
func (e *Engine) Schedule(height int64) (_ Schedule, known bool) {
	s := &e.schedules
	s.mu.Lock()
	defer s.mu.Unlock()
	schedule, known := s.byHeight[height]
	return schedule, known
}

type schedules struct {
	mu       sync.Mutex
	byHeight map[int64]Schedule
}

func (s *schedules) note(height int64, next, following *types.ValidatorSet) {
	const kept = 1024
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byHeight == nil {
		s.byHeight = map[int64]Schedule{}
	}
	s.byHeight[height] = scheduleOf(next, following)
	delete(s.byHeight, height-kept)
}

// entered keeps what other goroutines ask about consensus's newest state.
func (e *Engine) entered(state sm.State) {
	e.deciding.Store(state.Validators.Copy())
	e.schedules.note(state.LastBlockHeight, state.Validators, state.NextValidators)
}

package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// Config configures [Run].
type Config struct {
	// Client signs as an admin of the owner, or as its subject with the role "sealing".
	// Who is entitled to a key is the word of its nodes, so name only your own.
	Client *api.Client
	// Dir holds the master key: see [Init].
	Dir string
	// Groups gives, by name, the policy that says who is in each group.
	Groups map[string]string
	// Log gets each issue, turn and fault, and "ready" once all scopes are served.
	Log *slog.Logger
}

// retryAfter is the wait after a round in which something failed.
const retryAfter = time.Second

// A service keeps nothing on disk but the master key. Each round compares who holds
// keys with who should, so starting after a crash is a round like any other.
type service struct {
	client *api.Client
	dir    string
	master *abe.Master
	groups map[string]*abe.Policy
	log    *slog.Logger

	// finished are the agreements that are over and have no holders.
	finished map[uint64]bool
	// said keeps a lasting fault from being logged in every round.
	said, saying map[string]bool

	mu sync.Mutex
	// exposed is the newest epoch of a scope for which a refused key is in the log.
	exposed map[Scope]uint64
}

// Run issues keys and turns epochs, for the configured groups and for every relayed
// agreement that the client's member provides. It outlasts outages of the ledger. It
// returns when ctx ends, with ctx's error, or when its keys are not the right ones.
func Run(ctx context.Context, config Config) error {
	s, err := newService(config)
	if err != nil {
		return err
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wake := make(chan struct{}, 1)
	watching.Go(func() {
		_ = s.client.WatchAgreements(ctx, func(change api.KeyChange) { // It ends only with ctx.
			if changed(change) || change.Lost != nil {
				select {
				case wake <- struct{}{}:
				default:
				}
			}
		})
	})
	for ready := false; ; {
		next, err := s.round(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case hopeless(err), !ready && errors.Is(err, api.ErrDenied):
			return err
		case err != nil:
			s.warn("trying again", "error", err)
			next = time.Now().Add(retryAfter)
		case !ready:
			ready = true
			s.log.Info("ready", "authority", s.master.Public().ID())
		}
		s.said, s.saying = s.saying, map[string]bool{}
		var due <-chan time.Time
		if !next.IsZero() {
			due = time.After(time.Until(next))
		}
		select {
		case <-wake:
		case <-due:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func hopeless(err error) bool {
	return errors.Is(err, ErrOtherMaster) || errors.Is(err, errNoAuthority) || refused(err, contracts.CodeNotAuthority)
}

func newService(config Config) (s *service, err error) {
	s = &service{
		client: config.Client, dir: config.Dir, log: cmp.Or(config.Log, slog.New(slog.DiscardHandler)),
		groups: map[string]*abe.Policy{}, finished: map[uint64]bool{}, saying: map[string]bool{}, exposed: map[Scope]uint64{},
	}
	for name, text := range config.Groups {
		if s.groups[name], err = parseGroup(name, text); err != nil {
			return nil, err
		}
	}
	if s.master, err = loadMaster(config.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w; `foil authority init` makes it", err)
	}
	return s, err
}

func (s *service) warn(message string, args ...any) {
	line := fmt.Sprint(message, args)
	if !s.said[line] && !s.saying[line] {
		s.log.Warn(message, args...)
	}
	s.saying[line] = true
}

// judge reads the ledger afresh.
func (s *service) judge(ctx context.Context) (*judge, error) {
	j, err := newJudge(ctx, &facts{client: s.client})
	if err == nil && j.parameters.ID() != s.master.Public().ID() {
		err = otherMaster(j.parameters, s.dir)
	}
	return j, err
}

// round serves every scope, and returns when time alone will call for another.
func (s *service) round(ctx context.Context) (next time.Time, err error) {
	j, err := s.judge(ctx)
	if err != nil {
		return next, err
	}
	agreements, err := j.provided(ctx, j.parameters.owner)
	if err != nil {
		return next, err
	}
	var scopes []Scope
	for _, a := range agreements {
		// An amendment may have taken sealing out of the terms.
		if (a.Terms.Relayed() || a.Version > 1) && !s.finished[a.ID] {
			scopes = append(scopes, Scope{Agreement: a.ID})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.groups)) {
		scopes = append(scopes, Scope{Group: name})
	}
	var faults []error
	for _, scope := range scopes {
		if err := s.serve(ctx, j, scope); err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", scope, err))
			if errors.Is(err, api.ErrUnavailable) || hopeless(err) {
				return next, faults[len(faults)-1]
			}
		}
	}
	return j.until, errors.Join(faults...)
}

// A step takes a scope towards where it should be.
type step struct {
	// epoch is the one that keys are issued for. If turn gives a reason, it is the next.
	epoch uint64
	keys  []entitlement
	turn  string
}

// serve takes one step. Every write is reported back as a change, so rounds follow
// each other until no step is left.
func (s *service) serve(ctx context.Context, j *judge, scope Scope) error {
	next, err := s.plan(ctx, j, scope)
	if err != nil || len(next.keys) == 0 && next.turn == "" {
		return err
	}
	// A round may be long, and no key is to be issued on what was true when it began.
	if j, err = s.judge(ctx); err != nil {
		return err
	}
	if next, err = s.plan(ctx, j, scope); err != nil {
		return err
	}
	// Keys go out before the turn, so no reader meets an epoch that it has no key for.
	if err := s.issueAll(ctx, j, scope, next); err != nil || next.turn == "" {
		return err
	}
	if _, err := s.client.Submit(ctx, contracts.TurnEpoch{SealScope: scope, Epoch: next.epoch, Reason: next.turn}); err != nil {
		return err
	}
	s.log.Info("turned", "scope", scope.String(), "epoch", next.epoch, "reason", next.turn)
	return nil
}

func (s *service) plan(ctx context.Context, j *judge, scope Scope) (step, error) {
	entitled, err := s.entitled(ctx, j, scope)
	if err != nil {
		return step{}, err
	}
	epoch, err := j.epoch(ctx, j.parameters.owner, scope)
	if err != nil {
		return step{}, err
	}
	holders, why, err := s.review(ctx, j, scope, epoch, entitled)
	if err != nil {
		return step{}, err
	}
	if epoch == 0 && (len(entitled) > 0 || scope.Group != "") {
		why = "the first epoch"
	}
	if why == "" {
		if scope.Agreement != 0 && len(holders) == 0 {
			a, err := j.agreement(ctx, scope.Agreement)
			s.finished[scope.Agreement] = err == nil && a.Over(j.now)
		}
		return step{epoch: epoch, keys: missing(entitled, holders)}, nil
	}
	holders, lapsed, err := s.review(ctx, j, scope, epoch+1, entitled)
	if lapsed != "" {
		// A crash left keys for the next epoch that have lapsed since. A new issue would
		// hide them, so that epoch is passed through unused, and the next round ends it.
		entitled = nil
	}
	return step{epoch + 1, missing(entitled, holders), why}, err
}

// missing returns those who lack a key, or have gained an attribute since theirs.
func missing(entitled []entitlement, holders []contracts.IssuedKey) []entitlement {
	return slices.DeleteFunc(entitled, func(e entitlement) bool {
		return slices.ContainsFunc(holders, func(h contracts.IssuedKey) bool { return h.Key == e.Key && subset(texts(e.attributes), h.Attributes) })
	})
}

// review returns an epoch's holders, and why it must end if it must.
func (s *service) review(ctx context.Context, j *judge, scope Scope, epoch uint64, entitled []entitlement) (holders []contracts.IssuedKey, why string, err error) {
	if holders, err = j.holders(ctx, j.parameters.owner, scope, epoch); err != nil {
		return nil, "", err
	}
	if why, err = j.lapse(ctx, scope, holders); why != "" || err != nil {
		return holders, why, err
	}
	// The rest is what only the authority can know.
	if epoch > 0 && s.exposed[scope] >= epoch {
		return holders, "a key went bad while one was being sent to it", nil
	}
	for _, holder := range holders {
		if !slices.ContainsFunc(entitled, func(e entitlement) bool { return e.Key == holder.Key && subset(holder.Attributes, texts(e.attributes)) }) {
			return holders, "the holders or their attributes have changed", nil
		}
	}
	return holders, "", nil
}

package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// DefaultStall is ample for an idle ledger, whose validators sign again every second.
const DefaultStall = time.Minute

// lookWithin keeps a node that answers slowly from holding up the others' turn.
const lookWithin = 20 * time.Second

// MonitorConfig describes a [Monitor].
type MonitorConfig struct {
	Trust *receipt.Trust
	Nodes []Source
	// Dir keeps what the monitor has seen, and is created if need be. Without it, a
	// rollback between two runs goes unnoticed.
	Dir string
	// EvidenceDir takes the evidence of forks. It is Dir by default, or else the
	// working directory.
	EvidenceDir string
	// Stall is how long a node may go without a fresh checkpoint; zero is DefaultStall.
	Stall time.Duration
}

// A Monitor holds nodes to one history that only grows. It needs only checkpoints
// and hashes, which every member may read. It is for one goroutine at a time.
type Monitor struct {
	cfg    MonitorConfig
	unlock func() error
	// trust follows the handovers that came with best.
	trust *receipt.Trust
	best  *view
	nodes map[string]seen
	saved string
	// forks has the evidence file of each node that is on another history now.
	forks map[string]string
}

// OpenMonitor takes up what the directory remembers. It asks no node.
func OpenMonitor(cfg MonitorConfig) (*Monitor, error) {
	if cfg.Trust == nil || len(cfg.Nodes) == 0 {
		return nil, errors.New("a trust file and at least one node are needed")
	}
	cfg.Stall, cfg.EvidenceDir = cmp.Or(cfg.Stall, DefaultStall), cmp.Or(cfg.EvidenceDir, cfg.Dir)
	m := &Monitor{cfg: cfg, trust: cfg.Trust, nodes: map[string]seen{}, forks: map[string]string{}, unlock: func() error { return nil }}
	if cfg.Dir == "" {
		return m, nil
	}
	err := os.MkdirAll(cfg.Dir, 0o700)
	if err == nil {
		m.unlock, err = disk.Lock(cfg.Dir)
	}
	if err != nil {
		return nil, err
	}
	if err := m.recall(); err != nil {
		return nil, errors.Join(err, m.unlock())
	}
	return m, nil
}

// Close releases the directory.
func (m *Monitor) Close() error { return m.unlock() }

// A Status is what one check found of one node.
type Status struct {
	Node string `json:"node"`
	// Code is Level, Lagging, Unreachable or that of Fault.
	Code Code `json:"code"`
	// Size and Signed are of the node's checkpoint, if it showed a sound one. Behind
	// is how many entries it lacks of the largest known.
	Size   uint64    `json:"size,omitzero"`
	Signed time.Time `json:"signed,omitzero"`
	Behind uint64    `json:"behind,omitzero"`
	Fault  *Fault    `json:"fault,omitempty"`
	// Err is why the node gave no answer, and Cause is its text.
	Err   error  `json:"-"`
	Cause string `json:"cause,omitzero"`

	view *view
	// tied is set if the view is proved to agree with the newest handover in hand.
	tied bool
}

// Check asks every node once, and holds each answer to the trust file, to all that
// was seen before and to the other answers. What it saw is durable when it returns.
// The statuses are in the order of the nodes, and are good even beside an error in
// writing files.
func (m *Monitor) Check(ctx context.Context) ([]Status, error) {
	statuses := m.lookAround(ctx)
	sources := m.answering(statuses)
	var failures []error
	for i := range statuses {
		if statuses[i].view != nil {
			failures = append(failures, m.compare(ctx, &statuses[i], sources))
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for i := range statuses {
		m.conclude(&statuses[i], m.cfg.Nodes[i])
	}
	return statuses, errors.Join(append(failures, m.remember())...)
}

func (m *Monitor) lookAround(ctx context.Context) []Status {
	ctx, cancel := context.WithTimeout(ctx, lookWithin)
	defer cancel()
	statuses := make([]Status, len(m.cfg.Nodes))
	var wg sync.WaitGroup
	for i, node := range m.cfg.Nodes {
		wg.Go(func() {
			v, err := look(ctx, m.trust, node)
			if statuses[i] = (Status{Node: node.String(), view: v, Fault: asFault(err)}); statuses[i].Fault == nil {
				statuses[i].Err = err
			}
		})
	}
	wg.Wait()
	return statuses
}

// answering returns the nodes that are worth asking for hashes.
func (m *Monitor) answering(statuses []Status) (sources []tree.Source) {
	for i, s := range statuses {
		if s.Err == nil {
			sources = append(sources, m.cfg.Nodes[i])
		}
	}
	return sources
}

// compare looks for a fork, and makes the view the best if it is proved to extend that.
func (m *Monitor) compare(ctx context.Context, s *Status, sources []tree.Source) error {
	pin, err := pinned(m.trust)
	if err != nil {
		return err
	}
	v, undecided := s.view, error(nil)
	for _, known := range []*view{pin, m.best} {
		if known == nil {
			continue
		}
		fork, at, err := conflict(ctx, known, v, sources)
		if fork == nil {
			undecided, s.tied = cmp.Or(undecided, err), s.tied || known == pin && err == nil
			continue
		}
		s.Err, s.Fault = nil, &Fault{Code: Fork, Source: s.Node, At: at, Detail: fmt.Sprintf(
			"its checkpoint of %d entries contradicts the one of %d from %s, and a quorum signed both", v.Size, known.Size, known.from)}
		// One file proves it. Both histories may go on growing for a long time.
		if m.forks[s.Node] == "" {
			m.forks[s.Node], err = m.keep(fork, known, v)
		}
		s.Fault.Evidence = m.forks[s.Node]
		return err
	}
	grown := m.best == nil || v.Size > m.best.Size
	switch {
	case s.Fault != nil || s.Err != nil:
	case undecided == nil:
		delete(m.forks, s.Node)
		// Another node may have told of a later handover in this very round.
		if v, err := open(m.trust, v.head, v.from); grown && err == nil {
			v.edge, m.best, m.trust = s.view.edge, v, v.trust
		}
	case grown && (pin == nil || v.Size > pin.Size):
		s.Err = fmt.Errorf("it does not show that its checkpoint of %d entries extends the last: %w", v.Size, undecided)
	}
	return nil
}

// conclude tells a node that lags from one that has gone back, or stands still.
func (m *Monitor) conclude(s *Status, node Source) {
	before, now := m.nodes[s.Node], time.Now()
	after := seen{Size: before.Size}
	if v := s.view; v != nil {
		s.Size, s.Signed = v.Size, v.Time
		if m.best != nil {
			s.Behind = m.best.Size - min(v.Size, m.best.Size)
		}
	}
	switch {
	case s.Fault != nil:
	case s.view != nil && s.Size < before.Size:
		s.Fault = faultf(Rollback, node, &Span{s.Size, before.Size - 1}, "it showed %d entries before, and now shows %d", before.Size, s.Size)
	case s.Err != nil:
		if after.SilentSince = cmp.Or(before.SilentSince, now.UTC()); now.Sub(after.SilentSince) > m.cfg.Stall {
			s.Fault = faultf(Stall, node, nil, "it has given no answer since %s: %v", stamp(after.SilentSince), s.Err)
		}
	// A node that lags shows old signatures. New ones on a shorter log are the validators' doing.
	case s.Behind > 0 && s.Signed.Sub(m.best.Time) > m.cfg.Stall:
		s.Fault = faultf(Rollback, node, &Span{s.Size, m.best.Size - 1},
			"a quorum signed its %d entries at %s, though one had signed %d at %s", s.Size, stamp(s.Signed), m.best.Size, stamp(m.best.Time))
	default:
		if after.Size = s.Size; now.Sub(s.Signed) > m.cfg.Stall {
			s.Fault = faultf(Stall, node, nil, "its newest checkpoint, of %d entries, was signed at %s", s.Size, stamp(s.Signed))
		}
	}
	// An older backup may well take the place of a newer one.
	if !isCopy(node) {
		m.nodes[s.Node] = after
	}
	if s.Err != nil {
		s.Cause = s.Err.Error()
	}
	switch {
	case s.Fault != nil:
		s.Code = s.Fault.Code
	case s.Err != nil:
		s.Code = Unreachable
	case s.Behind > 0:
		s.Code = Lagging
	default:
		s.Code = Level
	}
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Package audit checks a ledger without believing any node. [Run] replays a whole
// log, from a node or from its files. A [Monitor] watches several nodes for a fork,
// a rollback or a stall. [Export] writes evidence for those who have no access.
//
// Each believes the trust file and nothing else. docs/auditing.md says what is
// checked, and how closely a fault can be located.
package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
)

// Config describes an audit.
type Config struct {
	Trust *receipt.Trust
	// Rules need the evaluator of package policy/template if the log has templates.
	Rules contracts.Rules
	// Copy is audited if it is set, and otherwise the first of Nodes that answers.
	// The other nodes are witnesses: their checkpoints must agree, and their hashes
	// narrow a fault down to one entry.
	Copy  *chain.Copy
	Nodes []Source
	// Dir, if set, keeps the audit's state, so that the next goes on where this one
	// stopped and notices a rollback. Guard it like the trust file.
	Dir string
	// EvidenceDir is as in [MonitorConfig].
	EvidenceDir string
	// Progress, if set, is told now and then how many entries have been replayed.
	Progress func(done, total uint64)
}

// A Report says what an audit found to be in order.
type Report struct {
	Ledger string `json:"ledger"`
	Source string `json:"source"`
	// Entries is how many follow from the rules, and Proved how many of those a
	// quorum signed. Only a copy can hold more than are proved.
	Entries uint64 `json:"entries"`
	Proved  uint64 `json:"proved"`
	// Checkpoint is the signed note that proves them, and Signed its time.
	Checkpoint string    `json:"checkpoint"`
	Signed     time.Time `json:"signed"`
	Handovers  int       `json:"handovers"`
	// Resumed is how many entries an earlier audit had replayed.
	Resumed uint64 `json:"resumed"`
	// Witnesses are the other nodes.
	Witnesses []Status `json:"witnesses"`
	Notes     []string `json:"notes,omitempty"`
}

// An auditor is one run.
type auditor struct {
	Config
	report Report
	source Source
	// status.view is the source's own checkpoint. It is nil for a copy with no sound one.
	status Status
	// end is how many entries the source is asked for.
	end uint64
	// truth is a tree that a quorum signed, under the checkpoint truthOf. It is nil if
	// nobody serves one, and then only the root at the end can prove the entries.
	truth   *tree.Tree
	truthOf *view
}

// Run checks every entry against the validators' checkpoint, and judges every input
// again by the rules. If the log is at fault, the error is a [*Fault].
func Run(ctx context.Context, cfg Config) (_ *Report, err error) {
	sources := cfg.Nodes
	if cfg.Copy != nil {
		sources = slices.Insert(slices.Clone(sources), 0, Source(cfg.Copy))
	}
	monitor, err := OpenMonitor(MonitorConfig{Trust: cfg.Trust, Nodes: sources, Dir: cfg.Dir, EvidenceDir: cfg.EvidenceDir})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, monitor.Close()) }()
	statuses, err := monitor.Check(ctx)
	if i := slices.IndexFunc(statuses, func(s Status) bool { return s.Code == Fork }); i >= 0 {
		return nil, errors.Join(statuses[i].Fault, err)
	}
	if err != nil {
		return nil, err
	}
	a := &auditor{Config: cfg}
	if err := a.choose(sources, statuses); err != nil {
		return nil, err
	}
	a.findTruth(ctx, monitor.best, monitor.answering(statuses))
	if err := a.replay(ctx); err != nil {
		return nil, err
	}
	return &a.report, nil
}

func isCopy(source Source) bool {
	_, ok := source.(*chain.Copy)
	return ok
}

// choose picks the source. Faults in its checkpoint or hashes wait until the entries
// have been read, since a changed entry is the likelier cause and says more.
func (a *auditor) choose(sources []Source, statuses []Status) error {
	i := slices.IndexFunc(statuses, func(s Status) bool { return s.Err == nil })
	if i < 0 {
		var silence []error
		for _, s := range statuses {
			silence = append(silence, fmt.Errorf("%s: %w", s.Node, s.Err))
		}
		return errors.Join(silence...)
	}
	a.source, a.status = sources[i], statuses[i]
	a.report = Report{Ledger: a.Trust.Ledger(), Source: a.status.Node, Witnesses: slices.Delete(slices.Clone(statuses), i, i+1)}
	switch {
	case a.status.Code == Rollback, a.status.Code == BadCheckpoint && a.Copy == nil:
		return a.status.Fault
	case a.Copy != nil:
		a.end = a.Copy.Size()
	default:
		a.end = a.status.Size
	}
	if a.status.Code == Stall && a.Copy == nil {
		a.notef("the node's newest checkpoint is from %s, so the ledger may have gone on without it", stamp(a.status.Signed))
	}
	if a.status.Behind > 0 {
		a.notef("the ledger is known to have %d entries", a.status.Size+a.status.Behind)
	}
	return nil
}

func (a *auditor) notef(format string, args ...any) {
	a.report.Notes = append(a.report.Notes, fmt.Sprintf(format, args...))
}

// findTruth prefers, for a copy, a witness's later checkpoint, which also covers
// what the node wrote after the last one that it kept.
func (a *auditor) findTruth(ctx context.Context, best *view, sources []tree.Source) {
	own := a.status.view
	if own != nil && own.trust == nil {
		own = nil
	}
	candidates := []*view{own}
	if a.Copy != nil && best != nil && (own == nil || own.Size < min(a.end, best.Size)) {
		candidates = []*view{best, own}
	}
	for _, v := range candidates {
		if v == nil {
			continue
		}
		if t, err := tree.Open(ctx, v.Size, v.Root, sources...); err == nil {
			a.truth, a.truthOf = t, v
			return
		}
	}
}

// conclude makes the checks that remain once every entry has been found in order.
func (a *auditor) conclude(ctx context.Context, state contracts.State, proved uint64) error {
	if fault := a.status.Fault; fault != nil && fault.Code != Stall {
		return fault
	}
	own := a.status.view
	if size, retired := a.Trust.Pin(own.Size); retired && own.Size < size && !a.status.tied {
		return faultf(BadCheckpoint, a.source, nil, "the validators who signed its %d entries handed over at %d, and nothing ties the two; "+
			"name a node that has the later log, or use the trust file of that time", own.Size, size)
	}
	if err := a.checkHashes(ctx, state); err != nil {
		return err
	}
	if a.Copy != nil {
		if err := a.checkState(state); err != nil {
			return err
		}
	}
	if proved > own.Size {
		own = a.truthOf
	}
	a.report.Entries, a.report.Proved = a.end, proved
	a.report.Checkpoint, a.report.Signed = own.head.Checkpoint, own.Time
	if proved < a.end {
		a.notef("no checkpoint in hand covers %s, which only follow from the rules", Span{proved, a.end - 1})
	}
	return nil
}

// checkHashes reads every hash that the source keeps, which is those from a bundle's
// root upward. It then holds the checkpoint's signers to the log's own handovers:
// retired validators could sign on, and leave out that they had retired.
func (a *auditor) checkHashes(ctx context.Context, state contracts.State) error {
	own := a.status.view
	t, err := own.tree(ctx, []tree.Source{a.source})
	for n := uint64(0); err == nil && n < own.Size/tree.Width; n += tree.Width {
		_, err = t.Hash(ctx, tree.Height, n)
	}
	if err != nil {
		return blame(err, BadHashes, a.source, nil)
	}
	told := own.trust.Handovers()
	for i, index := range (contracts.View{State: state}).Handovers() {
		if index+1 >= own.Size {
			break
		}
		if a.report.Handovers++; i >= len(told) || told[i].Index != index {
			return faultf(BadCheckpoint, a.source, &Span{index, index}, "the log hands over here, and its checkpoint is not shown to be by the new validators")
		}
	}
	for _, h := range told {
		if h.Index >= own.Size {
			break
		}
		seal, err := own.trust.Open([]byte(h.Checkpoint))
		if err != nil {
			return err
		}
		if root, err := t.RootAt(ctx, seal.Size); err != nil {
			return blame(err, BadHashes, a.source, nil)
		} else if root != seal.Root {
			return faultf(BadCheckpoint, a.source, &Span{0, h.Index}, "its checkpoint is by validators to whom another history was handed over")
		}
	}
	return nil
}

package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/sdk"
	"github.com/counterfoil/counterfoil/chain/internal/tree"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// The causes that [Bridge.Verify] adds to those of a receipt. Only the first is a yes.
const (
	Anchored    receipt.Code = "anchored"
	NotAnchored receipt.Code = "not-anchored"
	Forked      receipt.Code = "fork"
	RolledBack  receipt.Code = "rollback"
	FalseAnchor receipt.Code = "false-anchor"
)

// A Verdict is what [Bridge.Verify] found.
type Verdict struct {
	Code   receipt.Code `json:"code"`
	Reason string       `json:"reason"`
	// Anchors counts those that the log of Node, with Size entries, was proved to extend.
	Anchors uint64 `json:"anchors"`
	Node    string `json:"node,omitzero"`
	Size    uint64 `json:"size,omitzero"`
	// Signed is when a quorum last vouched for that log.
	Signed time.Time `json:"signed,omitzero"`
	// Unchecked says, of each node that could not be held to the anchors, why not.
	Unchecked []string `json:"unchecked,omitempty"`
	// Anchor is the first that covers the receipt or, with no receipt, the newest.
	// Block is the Fabric block with its transaction.
	Anchor *witness.Anchor `json:"anchor,omitempty"`
	Block  uint64          `json:"block,omitzero"`
	// Forks are those found now, and those that the chaincode has on record.
	Forks []*Fork `json:"forks,omitempty"`
}

func (v *Verdict) because(code receipt.Code, format string, args ...any) {
	v.Code, v.Reason = code, code.Words()+": "+fmt.Sprintf(format, args...)
}

// Verify checks that the ledger extends every anchor and, if there is a receipt, finds
// the transaction that first anchored its entry. It writes nothing to Fabric. An error
// means that there is no verdict either way.
//
// Fabric is believed only about which anchors it has, and in which transactions. Each
// anchor's signatures and each fork's evidence are checked here.
func (b *Bridge) Verify(ctx context.Context, r *receipt.Receipt) (v Verdict, _ error) {
	err := b.verify(ctx, r, &v)
	refusal, refused := errors.AsType[*receipt.Error](err)
	switch {
	case errors.Is(err, ErrFalseAnchor):
		v.because(FalseAnchor, "%v", err)
	case slices.ContainsFunc(v.Forks, (*Fork).spoils):
		v.because(Forked, "a quorum signed two histories of this ledger")
		if !errors.Is(err, ErrFork) && err != nil {
			v.Reason += fmt.Sprintf("; besides, %v", err)
		}
	case errors.Is(err, ErrRollback):
		v.because(RolledBack, "%v", err)
	case errors.Is(err, ErrFork):
		v.because(Forked, "%v", err)
	case refused:
		v.Code, v.Reason = refusal.Code, refusal.Error()
	case err != nil:
		return v, err
	}
	return v, nil
}

// spoils is false only for a record of what retired keys signed, which anyone who
// finds those keys can make at any time.
func (f *Fork) spoils() bool { return !f.Reported || !f.Retired }

func (b *Bridge) verify(ctx context.Context, r *receipt.Receipt, v *Verdict) error {
	var cited head
	if r != nil {
		var err error
		if cited, err = b.openReceipt(r); err != nil {
			return err
		}
	}
	w, err := b.witnessed(ctx)
	if err != nil {
		return err
	}
	if err := b.recordedForks(ctx, v); err != nil {
		return err
	}
	if w.newest == nil {
		v.because(NotAnchored, "the chaincode has no anchor yet")
		return nil
	}
	s, err := b.survey(ctx)
	if err != nil {
		return err
	}
	b.forks = nil
	sound, why := b.judge(ctx, &s, w)
	for _, err := range s.unchecked {
		v.Unchecked = append(v.Unchecked, err.Error())
	}
	for _, h := range s.heads {
		if f := b.forks[h.from]; f != nil {
			if err := b.found(v, f); err != nil {
				return err
			}
		}
	}
	if len(sound) == 0 || errors.Is(why, ErrRollback) {
		return why
	}
	ledger := sound[max(0, slices.IndexFunc(sound, b.fresh))]
	t, err := s.tree(ctx, ledger.Checkpoint)
	if err != nil {
		return err
	}
	v.Node, v.Size, v.Signed = ledger.from, ledger.Size, ledger.Time
	covering, err := b.checkAnchors(ctx, w, t, r, v)
	if err != nil {
		return err
	}
	if r == nil {
		return b.confirm(ctx, ledger, w.newest, v, "the ledger extends every anchor")
	}
	if err := b.holdReceipt(ctx, s, t, ledger, cited, r, v); err != nil {
		return err
	}
	if covering == nil {
		v.because(NotAnchored, "the receipt is of entry %d, and the anchors end before that, at %d entries", r.Index, w.newest.Size)
		return nil
	}
	return b.confirm(ctx, ledger, covering, v, fmt.Sprintf("entry %d is under anchor %d, and the ledger extends every anchor", r.Index, covering.Number))
}

func (b *Bridge) fresh(h head) bool { return b.MaxAge == 0 || time.Since(h.Time) <= b.MaxAge }

// confirm is the one way to a yes. It wants new signatures, since one node can go on
// showing the anchored history by itself long after the validators have left it.
func (b *Bridge) confirm(ctx context.Context, ledger head, a *witness.Anchor, v *Verdict, reason string) error {
	if !b.fresh(ledger) {
		return fmt.Errorf("%w: %s extends every anchor, but its checkpoint was signed at %s; ask more nodes, check the clock or, if the ledger has stopped, give --max-age 0",
			api.ErrUnavailable, ledger.from, ledger.Time.Format(time.RFC3339))
	}
	err := b.locate(ctx, a, v)
	if err == nil {
		v.because(Anchored, "%s", reason)
	}
	return err
}

// openReceipt demands no pin: the anchors do that work, and better.
func (b *Bridge) openReceipt(r *receipt.Receipt) (head, error) {
	genesis, err := receipt.NewTrust(b.Trust.GenesisEntry())
	if err != nil {
		return head{}, err
	}
	whole := *r
	if len(r.Handovers) == 0 { // a tlog-proof has none
		whole.Handovers = b.Trust.Handovers()
	}
	_, c, err := receipt.Open(&whole, genesis)
	return head{c, evidence.Head{Checkpoint: r.Checkpoint, Handovers: whole.Handovers}, "the receipt"}, err
}

func (b *Bridge) found(v *Verdict, f *Fork) error {
	v.Forks = append(v.Forks, f)
	return b.keep(f)
}

func (b *Bridge) recordedForks(ctx context.Context, v *Verdict) error {
	var records []witness.Fork
	if err := b.query(ctx, &records, witness.GetForks); err != nil {
		return err
	}
	for _, record := range records {
		var file strictjson.Raw
		if err := b.query(ctx, &file, witness.GetEvidence, fmt.Sprint(record.Number)); err != nil {
			return err
		}
		proof, err := evidence.ParseFork(file)
		if err == nil {
			_, err = proof.Verify(b.Trust)
		}
		if err != nil {
			return fmt.Errorf("%w: the evidence of fork %d: %v", ErrFalseAnchor, record.Number, err)
		}
		f := &Fork{Source: "Fabric transaction " + record.Transaction, Reported: true, proof: proof}
		err = b.found(v, f)
		// Handing over afterwards is no excuse.
		if f.Retired = record.Retired; err != nil {
			return err
		}
	}
	return nil
}

const progressEvery = 16 * witness.PageSize

// checkAnchors holds a tree that extends the newest anchor to all the others, and
// returns the first that covers the receipt, if any.
func (b *Bridge) checkAnchors(ctx context.Context, w witnessed, t *tree.Tree, r *receipt.Receipt, v *Verdict) (covering *witness.Anchor, _ error) {
	var page []witness.Anchor
	for size := uint64(0); v.Anchors < w.newest.Number; v.Anchors++ {
		if v.Anchors > 0 && v.Anchors%progressEvery == 0 {
			b.Log.Info("checking anchors", "done", v.Anchors, "of", w.newest.Number)
		}
		if len(page) == 0 {
			page = nil // covering may point into the last
			if err := b.query(ctx, &page, witness.GetAnchors, fmt.Sprint(v.Anchors+1)); err != nil {
				return nil, err
			}
		}
		if len(page) == 0 || page[0].Number != v.Anchors+1 || page[0].Size <= size || page[0].Size > w.newest.Size {
			return nil, fmt.Errorf("%w: anchor %d is missing or out of order", ErrFalseAnchor, v.Anchors+1)
		}
		a := &page[0]
		if _, err := w.open(a); err != nil {
			return nil, err
		}
		if root, err := t.RootAt(ctx, a.Size); err != nil {
			return nil, unproved(err)
		} else if root != [32]byte(a.Root) {
			return nil, fmt.Errorf("%w: anchor %d is of another history than the newest", ErrFalseAnchor, a.Number)
		}
		if covering == nil && r != nil && r.Index < a.Size {
			covering = a
		}
		page, size = page[1:], a.Size
	}
	return covering, nil
}

// holdReceipt catches a history that was shown only to the receipt's holder.
func (b *Bridge) holdReceipt(ctx context.Context, s survey, t *tree.Tree, ledger, cited head, r *receipt.Receipt, v *Verdict) error {
	proof, err := s.conflict(ctx, cited, ledger)
	if proof != nil {
		return errors.Join(ErrFork, b.found(v, &Fork{Source: cited.from, proof: proof}))
	}
	if err == nil || r.Index >= ledger.Size {
		return nil
	}
	// The receipt's log is the longer, and no node has it. The entry itself can still be compared.
	leaf, err := t.Hash(ctx, 0, r.Index)
	if err == nil && leaf != entry.LeafHash(r.Entry) {
		return fmt.Errorf("%w: the ledger has another entry %d than the receipt; keep the receipt as evidence", ErrFork, r.Index)
	}
	return unproved(err)
}

// locate finds the block whose valid transaction returned the anchor.
func (b *Bridge) locate(ctx context.Context, a *witness.Anchor, v *Verdict) (err error) {
	var returned witness.Progress
	block, err := b.Fabric.Committed(ctx, &returned, a.Transaction)
	if errors.Is(err, sdk.ErrNotCommitted) || err == nil && (returned.Anchor == nil || *returned.Anchor != *a) {
		return fmt.Errorf("%w: anchor %d was not written by transaction %.80q, as it claims", ErrFalseAnchor, a.Number, a.Transaction)
	}
	if err == nil {
		v.Anchor, v.Block = a, block
	}
	return err
}

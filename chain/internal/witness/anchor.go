package witness

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// An Anchor is a checkpoint that the chaincode has accepted. It extends all before it.
type Anchor struct {
	// Number counts anchors from 1.
	Number uint64 `json:"number"`
	// Size, Root and Signed are read from Checkpoint, the signed note.
	Size       uint64           `json:"size"`
	Root       contracts.Digest `json:"root"`
	Signed     time.Time        `json:"signed"`
	Checkpoint string           `json:"checkpoint"`
	// Handovers is how many the chaincode had followed when it checked the note.
	Handovers uint `json:"handovers"`
	Origin
}

// Head returns the anchor as it goes into evidence, given the chaincode's trust.
func (a Anchor) Head(trust *receipt.Trust) evidence.Head {
	all := trust.Handovers()
	return evidence.Head{Checkpoint: a.Checkpoint, Handovers: all[:min(a.Handovers, uint(len(all)))]}
}

// A Step takes the chaincode to a later checkpoint, or through one handover.
type Step struct {
	// After is the size of the newest anchor, or 1, the genesis, before the first.
	After      uint64 `json:"after"`
	Checkpoint string `json:"checkpoint"`
	// Handover is the next handover's entry, if Checkpoint is its seal.
	Handover *receipt.Proved `json:"handover,omitempty"`
	// Proof is the consistency proof between the sizes of After and Checkpoint.
	Proof [][]byte `json:"proof"`
}

// Progress is the result of Initialise and of Advance.
type Progress struct {
	Ledger    string `json:"ledger"`
	Handovers int    `json:"handovers"`
	// Anchor is the one that the call wrote, if it wrote one.
	Anchor *Anchor `json:"anchor,omitempty"`
}

func (c Contract) initialise(t *tx) (any, error) {
	trust, err := receipt.ParseTrust([]byte(t.Args[0]))
	if err != nil {
		return nil, refuse(BadCall, "%v", err)
	}
	held, err := t.state.GetState(atTrust)
	if err != nil {
		return nil, err
	}
	if len(held) > 0 {
		return nil, sameLedger(held, trust)
	}
	if err := c.approve(trust); err != nil {
		return nil, err
	}
	// Retired validators can sign anything, so the anchors begin where they stopped.
	result := Progress{Ledger: trust.Ledger(), Handovers: len(trust.Handovers())}
	if all := trust.Handovers(); len(all) > 0 {
		note := all[len(all)-1].Checkpoint
		seal, err := trust.Open([]byte(note))
		if err == nil {
			result.Anchor, err = t.addAnchor(1, seal, note, trust)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := t.state.PutState(atTrust, trust.Marshal()); err != nil {
		return nil, err
	}
	return t.announce(result)
}

func sameLedger(held []byte, proposed *receipt.Trust) error {
	trust, err := receipt.ParseTrust(held)
	if err == nil && trust.Ledger() != proposed.Ledger() {
		return refuse(NotApproved, "it is the witness of %s, for ever", trust.Ledger())
	}
	return err
}

// approve wants no more handovers than were approved, either: those beyond would
// enter with no proof that they continue the same log.
func (c Contract) approve(proposed *receipt.Trust) error {
	if c.Approved == nil || c.Approved.Ledger() != proposed.Ledger() {
		return refuse(NotApproved, "this organisation's chaincode was not started with a trust file of %s", proposed.Ledger())
	}
	if ours, theirs := len(c.Approved.Handovers()), len(proposed.Handovers()); ours != theirs {
		return refuse(NotApproved, "this organisation's trust file has %d handovers, and the one proposed has %d; use the same file for both", ours, theirs)
	}
	if _, err := c.Approved.Extend(proposed.Handovers()); err != nil {
		return refuse(NotApproved, "%v", err)
	}
	return nil
}

func (t *tx) advance() (any, error) {
	var step Step
	if err := strictjson.Unmarshal([]byte(t.Args[0]), &step); err != nil {
		return nil, refuse(BadCall, "the step: %v", err)
	}
	trust, err := t.trust()
	if err != nil {
		return nil, err
	}
	newest, err := load[Anchor](t, atNewest)
	if err != nil {
		return nil, err
	}
	newest = cmp.Or(newest, &Anchor{Size: 1, Root: entry.LeafHash(trust.GenesisEntry())})
	if step.After != newest.Size {
		return nil, refuse(Stale, "the step starts at %d entries, and the anchors have reached %d", step.After, newest.Size)
	}
	if step.Handover != nil {
		all := trust.Handovers()
		if slices.ContainsFunc(all, func(h receipt.Handover) bool { return bytes.Equal(h.Entry, step.Handover.Entry) }) {
			return nil, nil
		}
		if trust, err = trust.Extend(append(all, receipt.Handover{Proved: *step.Handover, Checkpoint: step.Checkpoint})); err != nil {
			return nil, refuse(Unproved, "%v", err)
		}
	}
	next, err := trust.Open([]byte(step.Checkpoint))
	if err != nil {
		return nil, refuse(Unproved, "%v", err)
	}

	// Validators who stay in office can be a quorum of both rosters, so an anchor may
	// have passed a handover that nobody sent. It is taken late, if that anchor holds it.
	older, newer := receipt.Checkpoint{Size: newest.Size, Root: newest.Root}, next
	if step.Handover != nil && next.Size < newest.Size {
		older, newer = newer, older
	}
	if !extends(newer, older, step.Proof) {
		return nil, refuse(NotAnExtension, "a quorum signed this checkpoint of %d entries, but it is not proved to continue the %d with root %x",
			next.Size, newest.Size, newest.Root[:])
	}
	result := Progress{Ledger: trust.Ledger(), Handovers: len(trust.Handovers())}
	switch {
	case next.Size > newest.Size || newest.Number == 0:
		result.Anchor, err = t.addAnchor(newest.Number+1, next, step.Checkpoint, trust)
	case step.Handover == nil:
		return nil, nil
	}
	if err == nil && step.Handover != nil {
		err = t.state.PutState(atTrust, trust.Marshal())
	}
	if err != nil {
		return nil, err
	}
	return t.announce(result)
}

func extends(newer, older receipt.Checkpoint, path [][]byte) bool {
	// Package proof hashes elements of any length.
	return !slices.ContainsFunc(path, func(hash []byte) bool { return len(hash) != 32 }) &&
		proof.VerifyConsistency(rfc6962.DefaultHasher, older.Size, newer.Size, path, older.Root[:], newer.Root[:]) == nil
}

func (t *tx) addAnchor(number uint64, c receipt.Checkpoint, note string, trust *receipt.Trust) (*Anchor, error) {
	a := &Anchor{
		Number: number, Size: c.Size, Root: c.Root, Signed: c.Time, Checkpoint: note,
		Handovers: uint(len(trust.Handovers())), Origin: t.Origin,
	}
	return a, cmp.Or(t.put(atAnchor(number), a), t.put(atNewest, a))
}

// anchor is for a number that the caller has seen, if only on a peer that is ahead.
func (t *tx) anchor(number uint64) (*Anchor, error) {
	a, err := load[Anchor](t, atAnchor(number))
	if err == nil && a == nil {
		return nil, refuse(Stale, "there is no anchor %d", number)
	}
	return a, err
}

// covering finds the first anchor that holds an index, by bisection.
func (t *tx) covering(index uint64) (any, error) {
	first, err := load[Anchor](t, atNewest)
	if err != nil || first == nil || first.Size <= index {
		return nil, err
	}
	for low := uint64(1); low < first.Number; {
		middle, err := t.anchor((low + first.Number) / 2)
		switch {
		case err != nil:
			return nil, err
		case middle.Size > index:
			first = middle
		default:
			low = middle.Number + 1
		}
	}
	return first, nil
}

func (t *tx) anchors(from uint64) (any, error) {
	page := []*Anchor{}
	for number := max(from, 1); len(page) < PageSize; number++ {
		a, err := load[Anchor](t, atAnchor(number))
		if err != nil || a == nil {
			return page, err
		}
		page = append(page, a)
	}
	return page, nil
}

//go:build linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// invariants is the checker, by the names in docs/faults.md. Each returns its first
// piece of evidence. Roots, quorums and sums are worked out here, and not by the code
// under test.
var invariants = map[string]func(*history) error{
	"acknowledged": (*history).acknowledgedEverywhere,
	"durable":      (*history).signedOnlyWhatIsDurable,
	"once":         (*history).appliedOnce,
	"roots":        (*history).rootsAgree,
	"cosignatures": (*history).signedOneHistory,
	"quorum":       (*history).servedWithQuorum,
	"credits":      (*history).creditsConserved,
	"receipts":     (*history).receiptsVerify,
	"audit":        (*history).auditsPassed,
	"tap":          (*history).tappedAll,
	"relay":        (*history).relayedOnce,
	"recovery":     func(h *history) error { return anyOf(h.deaths) },
	"progress":     func(h *history) error { return anyOf(h.stalls) },
	"flat":         (*history).flat,
}

func (h *history) check() map[string]error {
	broken := map[string]error{}
	for name, holds := range invariants {
		if err := holds(h); err != nil {
			broken[name] = err
		}
	}
	return broken
}

func anyOf(events []string) error {
	if len(events) == 0 {
		return nil
	}
	return errors.New(strings.Join(events, "\n"))
}

func (h *history) acknowledgedEverywhere() error {
	for _, log := range h.logs {
		if log.err != nil {
			return fmt.Errorf("%s's log cannot be read: %w", log.node, log.err)
		}
		for _, a := range h.acks {
			if last := a.Index + uint64(len(a.digests)); last >= uint64(len(log.entries)) {
				if h.settled {
					return fmt.Errorf("%s was acknowledged up to entry %d, and %s has %d entries", a.what, last, log.node, len(log.entries))
				}
				continue
			}
			if !bytes.Equal(log.entries[a.Index], a.Entry) {
				return fmt.Errorf("%s was acknowledged as entry %d, %q, where %s has %q", a.what, a.Index, a.Entry, log.node, log.entries[a.Index])
			}
			for i, digest := range a.digests {
				index := a.Index + 1 + uint64(i)
				if m, _ := messageIn(log.entries[index]); m == nil || m.Digest != digest {
					return fmt.Errorf("%s claimed %x as entry %d, where %s has %q", a.what, digest, index, log.node, log.entries[index])
				}
			}
		}
	}
	return nil
}

func messageIn(encoded []byte) (_ *entry.Message, observer string) {
	e, err := entry.Parse(encoded)
	if err != nil {
		return nil, ""
	}
	return e.Message, e.Observer
}

func (h *history) signedOnlyWhatIsDurable() error {
	for _, c := range h.crashes {
		if c.err != nil {
			return fmt.Errorf("after a %s, %s's log cannot be read: %w", c.fault, c.node, c.err)
		} else if c.lost() {
			return fmt.Errorf("%s cosigned %d entries, and after a %s its disk has %d", c.node, c.signed, c.fault, c.kept)
		}
	}
	return nil
}

// appliedOnce knows a batch by its name too, since it is signed anew for each attempt.
func (h *history) appliedOnce() error {
	first := map[string]int{}
	for i, encoded := range h.longest().entries {
		if kind, _ := entry.Peek(encoded); kind != entry.KindStatement {
			continue
		}
		e, err := entry.Parse(encoded)
		if err != nil {
			return fmt.Errorf("entry %d: %w", i, err)
		}
		s, err := contracts.ReadStatement(e.Statement.JWS)
		if err != nil {
			return fmt.Errorf("entry %d: %w", i, err)
		}
		names := []string{fmt.Sprintf("statement %s of %s", s.ID, e.Statement.Subject)}
		if b, ok := s.Body.(contracts.LogBatch); ok && e.Statement.Outcome == 0 {
			names = append(names, fmt.Sprintf("batch %d of %s's spool %s", b.Number, e.Statement.Subject, b.Spool))
		}
		for _, name := range names {
			if earlier, again := first[name]; again {
				return fmt.Errorf("%s is both entry %d and entry %d", name, earlier, i)
			}
			first[name] = i
		}
	}
	return nil
}

// onLongest returns a test of whether a tree is one that the longest log has had.
func (h *history) onLongest() func(checkpoint.Tree) error {
	log := h.longest()
	var stored []tlog.Hash
	read := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	for i, encoded := range log.entries {
		hashes, _ := tlog.StoredHashes(int64(i), encoded, read) // Only read could fail.
		stored = append(stored, hashes...)
	}
	return func(t checkpoint.Tree) error {
		if t.Size > uint64(len(log.entries)) {
			if h.settled {
				return fmt.Errorf("%d entries, and the longest log has %d", t.Size, len(log.entries))
			}
			return nil
		}
		if root, _ := tlog.TreeHash(int64(t.Size), read); root != t.Root {
			return fmt.Errorf("the root %x for %d entries, where %s's log gives %x", t.Root, t.Size, log.node, root[:])
		}
		return nil
	}
}

// checkpoints returns each that a node gave out, alone or in a receipt.
func (h *history) checkpoints() []served {
	all := slices.Clone(h.served)
	for _, r := range h.receipts {
		all = append(all, served{"a node", r.receipt.Checkpoint})
	}
	return all
}

func (h *history) rootsAgree() error {
	longest, onLongest := h.longest(), h.onLongest()
	for _, log := range h.logs {
		for i, encoded := range log.entries {
			if !bytes.Equal(encoded, longest.entries[i]) {
				return fmt.Errorf("entry %d is %q on %s, and %q on %s", i, encoded, log.node, longest.entries[i], longest.node)
			}
		}
	}
	for _, s := range h.checkpoints() {
		tree, _, err := checkpoint.Split([]byte(s.note))
		if err == nil {
			err = onLongest(tree)
		}
		if err != nil {
			return fmt.Errorf("%s served %w:\n%s", s.node, err, s.note)
		}
	}
	return nil
}

// signedOneHistory covers every cosignature, also those that never made a quorum.
// Trees of different sizes conflict too, unless one log has had them all.
func (h *history) signedOneHistory() error {
	type slot struct {
		node string
		size uint64
	}
	roots, onLongest := map[slot][32]byte{}, h.onLongest()
	for _, c := range h.cosigned {
		if root, again := roots[slot{c.node, c.Size}]; again && root != c.Root {
			return fmt.Errorf("%s cosigned both %x and %x for %d entries", c.node, root, c.Root, c.Size)
		}
		roots[slot{c.node, c.Size}] = c.Root
		if err := onLongest(c.Tree); err != nil {
			return fmt.Errorf("%s cosigned %w", c.node, err)
		}
	}
	return nil
}

// servedWithQuorum counts names. Whether the signatures are good is for receiptsVerify.
func (h *history) servedWithQuorum() error {
	// A roster is for the sizes above its key.
	rosters := map[uint64]entry.Roster{0: h.genesis.Genesis().Roster}
	for i, encoded := range h.longest().entries {
		if kind, _ := entry.Peek(encoded); kind == entry.KindHandover {
			e, err := entry.Parse(encoded)
			if err != nil {
				return fmt.Errorf("entry %d: %w", i, err)
			}
			rosters[uint64(i)+1] = e.Handover.Roster
		}
	}
	starts := slices.Sorted(maps.Keys(rosters))
	for _, s := range h.checkpoints() {
		tree, _, err := checkpoint.Split([]byte(s.note))
		if err != nil {
			return fmt.Errorf("%s served %q: %w", s.node, s.note, err)
		}
		era, _ := slices.BinarySearch(starts, tree.Size)
		signed, validators := 0, rosters[starts[era-1]].Validators()
		for _, v := range validators {
			if strings.Contains(s.note, "\n— "+v.Name+" ") {
				signed++
			}
		}
		if 3*signed <= 2*len(validators) {
			return fmt.Errorf("%s served a checkpoint that %d of %d validators signed:\n%s", s.node, signed, len(validators), s.note)
		}
	}
	return nil
}

func (h *history) creditsConserved() error {
	for _, b := range h.books {
		var total contracts.Credits
		// What the meters say that each member has earned or paid, and has in escrow.
		gained, escrow := map[string]contracts.Credits{}, map[string]contracts.Credits{}
		for _, a := range b.agreements {
			gained[a.Provider] += a.Meter.Paid
			gained[a.Consumer] -= a.Meter.Paid
			escrow[a.Consumer] += a.Meter.Available + a.Meter.Held
		}
		for _, a := range b.accounts {
			total += a.Balance + a.Escrow
			if b.agreements != nil && (a.Escrow != escrow[a.Member] || a.Balance+a.Escrow != a.Issued+gained[a.Member]) {
				return fmt.Errorf("on %s an account is %+v, and by the meters it has gained %d and has %d in escrow", b.node, a, gained[a.Member], escrow[a.Member])
			}
		}
		if total != h.issued {
			return fmt.Errorf("%d credits were issued, and %s has %d: %+v", h.issued, b.node, total, b.accounts)
		}
	}
	return nil
}

func (h *history) receiptsVerify() error {
	if len(h.falseReceipts) > 0 {
		return fmt.Errorf("a node served a false receipt: %w", h.falseReceipts[0])
	}
	verify := func(which string, trust *receipt.Trust, all []issued) error {
		verifier := receipt.NewVerifier(trust)
		for _, r := range all {
			_, _, err := verifier.Open(r.receipt)
			if err == nil && r.message != nil {
				if verdict := verifier.Verify(*r.message, r.receipt); verdict.Code != receipt.Verified {
					err = errors.New(verdict.Reason)
				}
			}
			if err != nil {
				return fmt.Errorf("under the %s trust file: %w\n%s", which, err, r.receipt.Marshal())
			}
		}
		return nil
	}
	if err := verify("first", h.genesis, h.receipts); err != nil || h.extended == nil {
		return err
	}
	return verify("extended", h.extended, h.anchored)
}

func (h *history) auditsPassed() error { return errors.Join(h.audits...) }

const tapObserver = "auditor"

func (h *history) tappedAll() error {
	if !h.settled {
		return nil
	}
	tapped := map[[32]byte]bool{}
	for _, encoded := range h.longest().entries {
		if m, observer := messageIn(encoded); m != nil && observer == tapObserver {
			tapped[m.Digest] = true
		}
	}
	for _, p := range h.published {
		if !tapped[p.digest] {
			return fmt.Errorf("the tap logged %d of the %d messages that the broker confirmed, and not %s", len(tapped), len(h.published), p.view)
		}
	}
	return nil
}

func (h *history) undelivered() error {
	arrived := map[string]bool{}
	for _, d := range h.delivered {
		arrived[d.view] = true
	}
	for _, p := range h.published {
		if !arrived[p.view] {
			return fmt.Errorf("the consumer got %d of the %d messages that the broker confirmed, and not %s", len(arrived), len(h.published), p.view)
		}
	}
	return nil
}

// relayedOnce allows a delivery to come again, under the same number.
func (h *history) relayedOnce() error {
	numbers, views := map[string]uint64{}, map[uint64]string{}
	for _, d := range h.delivered {
		if was, again := numbers[d.view]; again && was != d.number {
			return fmt.Errorf("%s was delivered as number %d and as %d", d.view, was, d.number)
		}
		if was, again := views[d.number]; again && was != d.view {
			return fmt.Errorf("number %d was given to %s and to %s", d.number, was, d.view)
		}
		numbers[d.view], views[d.number] = d.number, d.view
	}
	if !h.settled {
		return nil
	}
	if err := h.undelivered(); err != nil {
		return err
	}
	if count := uint64(len(h.published)); h.meter.Billed != count || uint64(len(views)) != count {
		return fmt.Errorf("%d messages were published and %d delivered, and the meter reads %+v", count, len(views), h.meter)
	}
	return nil
}

// A life is judged for leaks if it lasted so many steps. Its first third is for caches
// to fill, and the least use in each of the other two is compared: a leak raises the
// floor, while work in hand only raises peaks.
const longLife = 20

var allowedGrowth = usage{goroutines: 10, heap: 8 << 20, resident: 32 << 20}

// The databases' buffers double as they fill, which can take most of a short life. So
// they are left out of the growth, and held to the sum of their configured sizes.
const allowedBuffers = 96 << 20

// floors returns the earlier and the later least use of each long life.
func (h *history) floors() map[string][2]usage {
	least := func(all []usage) usage {
		u := usage{math.MaxInt, math.MaxInt, math.MaxInt, math.MaxInt}
		for _, v := range all {
			u = usage{min(u.goroutines, v.goroutines), min(u.heap, v.heap), min(u.resident, v.resident), min(u.buffers, v.buffers)}
		}
		return u
	}
	floors := map[string][2]usage{}
	for life, all := range h.usage {
		if n := len(all); n >= longLife {
			floors[life] = [2]usage{least(all[n/3 : 2*n/3]), least(all[2*n/3:])}
		}
	}
	return floors
}

func (h *history) flat() error {
	for life, f := range h.floors() {
		before, after := f[0], f[1]
		if after.goroutines > before.goroutines+allowedGrowth.goroutines || after.heap > before.heap+allowedGrowth.heap ||
			after.resident > before.resident+allowedGrowth.resident+max(0, after.buffers-before.buffers) || after.buffers > allowedBuffers {
			return fmt.Errorf("%s grew from %v to %v; after each step it had %v", life, before, after, h.usage[life])
		}
	}
	return nil
}

func (u usage) String() string {
	return fmt.Sprintf("(%d goroutines, %.1f MiB heap, %.0f MiB buffers, %.0f MiB resident)", u.goroutines, float64(u.heap)/(1<<20), float64(u.buffers)/(1<<20), float64(u.resident)/(1<<20))
}

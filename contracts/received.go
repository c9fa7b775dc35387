package contracts

import (
	"cmp"
	"errors"
	"slices"
)

// MaxRanges bounds the separate ranges that a consumer has acknowledged under one
// agreement, and MaxNewRanges those in one statement.
const (
	MaxRanges    = 4096
	MaxNewRanges = 256
)

// A Range is the numbers from First to Last, both included.
type Range struct {
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
}

// Len returns how many numbers the range holds.
func (r Range) Len() uint64 { return r.Last - r.First + 1 }

// among counts the range's numbers that are in ranges, which do not overlap.
func (r Range) among(ranges []Range) (n uint64) {
	for _, other := range ranges {
		if first, last := max(r.First, other.First), min(r.Last, other.Last); first <= last {
			n += Range{first, last}.Len()
		}
	}
	return n
}

// merged returns the same numbers as the fewest ranges, in order.
func merged(ranges []Range) (fewest []Range) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.First, b.First) }) {
		if end := len(fewest) - 1; end >= 0 && r.First <= fewest[end].Last+1 {
			fewest[end].Last = max(fewest[end].Last, r.Last)
		} else {
			fewest = append(fewest, r)
		}
	}
	return fewest
}

// Acknowledged returns how many of the line's deliveries the consumer has signed
// for, at least. A line's numbers may enclose others, so each number in it that
// the consumer has not signed for is taken to be one of the line's own.
func (l Line) Acknowledged(received []Range) uint64 {
	return l.Count - min(l.Count, l.Numbers.Len()-l.Numbers.among(received))
}

// acknowledged returns the least that the deliveries which the consumer has signed
// for can be worth. Each version is taken alone, as it may have its own observer.
func (c Charges) acknowledged(received []Range) (worth Credits) {
	byVersion := map[int][]Line{}
	for _, l := range c.Lines {
		byVersion[l.Version] = append(byVersion[l.Version], l)
	}
	for _, lines := range byVersion { // Sums of integers do not depend on the order.
		worth += leastWorth(lines, received)
	}
	return worth
}

// leastWorth counts over all the lines at once, because lines that interleave would
// each count the same missing number. What no line can claim goes to the cheapest.
func leastWorth(lines []Line, received []Range) (worth Credits) {
	var spans []Range
	var unplaced uint64
	for _, l := range lines {
		spans, unplaced = append(spans, l.Numbers), unplaced+l.Count-l.Acknowledged(received)
	}
	for _, span := range merged(spans) {
		unplaced -= min(unplaced, span.Len()-span.among(received))
	}
	slices.SortFunc(lines, func(a, b Line) int { return cmp.Compare(a.Price, b.Price) })
	for _, l := range lines {
		own := l.Acknowledged(received)
		more := min(unplaced, l.Count-own)
		unplaced, worth = unplaced-more, worth+l.Price*Credits(own+more)
	}
	return worth
}

// RoleAgreements lets a subject acknowledge deliveries to its member.
const RoleAgreements = "agreements"

// Acknowledge is the consumer's signature for deliveries that it has received, even
// before the observer has logged them. It cannot be taken back, so it needs an admin
// of the consumer or a subject with [RoleAgreements].
type Acknowledge struct {
	Agreement uint64  `json:"agreement"`
	Ranges    []Range `json:"ranges"`
}

// Type implements [Body].
func (Acknowledge) Type() string { return "acknowledge" }

func (k Acknowledge) check() error {
	if len(k.Ranges) == 0 {
		return errors.New("it names no deliveries")
	}
	return cmp.Or(checkAgreementID(k.Agreement), checkSet("ranges", k.Ranges, MaxNewRanges, func(r Range) error {
		return faultIf(r.First < 1 || r.Last < r.First || r.Last > MaxCount, "range %d-%d must run upwards, within 1 to %d", r.First, r.Last, uint64(MaxCount))
	}))
}

func (k Acknowledge) apply(d *draft, by Caller) Code {
	switch a, exists := d.Agreement(k.Agreement); {
	case !exists:
		return CodeUnknownAgreement
	case by.Member != a.Consumer:
		return CodeNotParty
	case !d.delegated(by, RoleAgreements):
		return CodeNeedsRole
	case a.Version == 0:
		return CodeNotSigned
	}
	received := merged(append(d.received(k.Agreement), k.Ranges...))
	if len(received) > MaxRanges {
		return CodeTooManyRanges
	}
	d.put(atReceived(k.Agreement), received)
	return OK
}

func (v View) received(id uint64) []Range {
	ranges, _ := load[[]Range](v, atReceived(id))
	return ranges
}

func checkAgreementID(id uint64) error {
	if id == 0 {
		return errors.New("the agreement's id is missing")
	}
	return nil
}

package contracts

import (
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// A Meter counts an agreement's deliveries and credits.
type Meter struct {
	// HighWater is the highest number that the observer has logged. A delivery at
	// or below it is a repeat.
	HighWater uint64 `json:"high_water,omitzero"`
	// Sent counts the deliveries that were not repeats: those Billed, at whatever
	// price, and those Unbilled.
	Sent     uint64   `json:"sent,omitzero"`
	Billed   uint64   `json:"billed,omitzero"`
	Unbilled Unbilled `json:"unbilled,omitzero"`
	Repeats  uint64   `json:"repeats,omitzero"`

	// Each credit that the consumer has put in is in one of these four. Available
	// and Held are in escrow: the first unspent, the second charged.
	Available Credits `json:"available,omitzero"`
	Held      Credits `json:"held,omitzero"`
	Paid      Credits `json:"paid,omitzero"`
	Returned  Credits `json:"returned,omitzero"`
	// Exhausted is when the budget or the quota ran out, until a top-up.
	Exhausted time.Time `json:"exhausted,omitzero"`

	// Current are the charges still being added to. Filed counts those before them,
	// of which the first Cleared have all left escrow.
	Current *Charges `json:"current,omitzero"`
	Filed   uint64   `json:"filed,omitzero"`
	Cleared uint64   `json:"cleared,omitzero"`
}

// Unbilled counts deliveries by why they were not billed.
type Unbilled struct {
	// NotInForce were observed outside the period, during a suspension or in the
	// future, or logged while the agreement was barred.
	NotInForce uint64 `json:"not_in_force,omitzero"`
	// Late were logged after the grace period.
	Late uint64 `json:"late,omitzero"`
	// Untrusted were signed by a key that was not good, or unsigned where that does not count.
	Untrusted uint64 `json:"untrusted,omitzero"`
	// OverLimit were beyond the quota or the budget.
	OverLimit uint64 `json:"over_limit,omitzero"`
}

// Charges are a run of billed deliveries that leave escrow together. They were
// all logged on one day, in UTC, and within one dispute window.
type Charges struct {
	Number uint64    `json:"number"`
	Opened time.Time `json:"opened"`
	// Due is when the dispute window of the last of them closes.
	Due   time.Time `json:"due"`
	Lines []Line    `json:"lines"`
	// Dispute is the id of the dispute that holds or held them.
	Dispute uint64 `json:"dispute,omitzero"`
	// Settled is the index of the statement that took them out of escrow.
	Settled uint64 `json:"settled,omitzero"`
}

// A Line counts deliveries of one type under one version of the terms.
type Line struct {
	Version int `json:"version"`
	// Type is empty for every type that the terms do not list.
	Type  string  `json:"type,omitzero"`
	Price Credits `json:"price,omitzero"`
	Count uint64  `json:"count"`
	// Numbers and Entries bound the deliveries' numbers and their places in the log.
	Numbers Range `json:"numbers"`
	Entries Range `json:"entries"`
}

// Amount returns what the line charges. It came out of an escrow, so it cannot overflow.
func (l Line) Amount() Credits { return l.Price * Credits(l.Count) }

// Amount returns the sum of the lines.
func (c Charges) Amount() (sum Credits) {
	for _, l := range c.Lines {
		sum += l.Amount()
	}
	return sum
}

// file ends the current run of charges.
func (d *draft) file(a *Agreement) {
	if c := a.Meter.Current; c != nil {
		d.put(inCharges(a.ID)+padded(c.Number), c)
		a.Meter.Current, a.Meter.Filed = nil, c.Number
	}
}

// meter bills the deliveries among a batch's claims, and returns the standing of
// every claim. Each agreement is read once and its meter written once.
func (d *draft) meter(observer string, claims *entry.Batch) []entry.Standing {
	signers, members := newSigners(d.View, d.now), newMemberCache(d.View)
	tills := map[uint64]*till{}
	standings := make([]entry.Standing, 0, claims.Len())
	for c := range claims.All() {
		standing := signers.standingOf(c)
		if id, dataType, number := c.Delivery(); id != 0 {
			t, known := tills[id]
			if !known {
				t = d.openTill(members, id)
				tills[id] = t
			}
			if key, _ := c.Key(); t != nil && standing == entry.NoRight && t.letsPublish(signers, key, c.Topic()) {
				standing = entry.Good
			}
			if t != nil && number != 0 {
				t.count(observer, delivery{d.index + 1 + uint64(len(standings)), number, dataType, c.Seen(), standing})
			}
		}
		standings = append(standings, standing)
	}
	for _, id := range slices.Sorted(maps.Keys(tills)) {
		if t := tills[id]; t != nil && t.counted {
			d.put(atMeter(id), t.Meter)
		}
	}
	return standings
}

// A delivery is a claim that bears an agreement's id and a number.
type delivery struct {
	index, number uint64
	dataType      []byte
	seen          time.Time
	standing      entry.Standing
}

// A till is one agreement while a batch is applied.
type till struct {
	Agreement
	d        *draft
	cheapest Credits
	counted  bool
	// past holds events, newest first, and versions older terms. Both are read only
	// as far as a late delivery needs.
	past     []AgreementEvent
	versions map[int]*Terms
}

// openTill returns nil unless the agreement is signed and not closed.
func (d *draft) openTill(members memberCache, id uint64) *till {
	a, _ := members.agreement(id)
	if a.Version == 0 || !a.Closed.IsZero() {
		return nil
	}
	return &till{Agreement: a, d: d, cheapest: a.cheapest()}
}

// cheapest returns the least budget that keeps the agreement alive.
func (a Agreement) cheapest() Credits {
	if prices := a.Terms.positivePrices(); len(prices) > 0 {
		return prices[0]
	}
	return 0
}

// letsPublish reports whether the agreement gives an otherwise good key the right
// to one of the provider's topics. That is so whoever logs the message.
func (t *till) letsPublish(signers *signers, key pki.KeyID, onTopic []byte) bool {
	s := signers.keys[key]
	inForce, _ := t.InForce(t.d.now)
	return inForce && t.Terms.Publish && s.member == t.Consumer && s.scope.holds(onTopic) && t.Terms.Covers(string(onTopic))
}

func (t *till) count(observer string, m delivery) {
	version, suspended := t.versionAt(m.seen)
	terms := t.termsOf(version)
	if observer != terms.Observer {
		return
	}
	t.counted = true
	meter := &t.Meter
	if m.number <= meter.HighWater {
		meter.Repeats = min(meter.Repeats+1, MaxCount)
		return
	}
	meter.HighWater = m.number
	meter.Sent++
	switch {
	case suspended || t.Barred != "" || m.seen.Before(t.Starts) || reached(m.seen, t.Ends()) || m.seen.After(t.d.now.Add(MaxClockSkew)):
		meter.Unbilled.NotInForce++
	case t.d.now.After(m.seen.Add(terms.Grace())):
		meter.Unbilled.Late++
	case m.standing != entry.Good && (m.standing != entry.Unsigned || !terms.Unsigned):
		meter.Unbilled.Untrusted++
	default:
		t.bill(m, version, terms)
	}
}

// maxEventsBack bounds the work that one late delivery can cause.
const maxEventsBack = 1024

// versionAt returns the terms' version at a time. A time before any that it can
// find counts as suspended.
func (t *till) versionAt(seen time.Time) (version int, suspended bool) {
	if !seen.Before(t.Since) {
		return t.Version, len(t.SuspendedBy) > 0
	}
	for len(t.past) == 0 || t.needsOlder(seen) {
		index := t.Turned
		if len(t.past) > 0 {
			index = t.past[len(t.past)-1].Previous
		}
		event, _ := load[AgreementEvent](t.d, inSteps(t.ID)+padded(index))
		t.past = append(t.past, event)
	}
	i, _ := slices.BinarySearchFunc(t.past, seen, func(e AgreementEvent, at time.Time) int { return at.Compare(e.Time) })
	if i == len(t.past) {
		return max(t.past[i-1].Version, 1), true
	}
	return max(t.past[i].Version, 1), t.past[i].Suspended
}

func (t *till) needsOlder(seen time.Time) bool {
	oldest := t.past[len(t.past)-1]
	return seen.Before(oldest.Time) && oldest.Version > 0 && oldest.Previous != 0 && len(t.past) < maxEventsBack
}

func (t *till) termsOf(version int) *Terms {
	if version == t.Version {
		return &t.Terms
	}
	if t.versions[version] == nil {
		signed, _ := load[SignedTerms](t.d, inVersions(t.ID)+padded(uint64(version)))
		if t.versions == nil {
			t.versions = map[int]*Terms{}
		}
		t.versions[version] = &signed.Terms
	}
	return t.versions[version]
}

func (t *till) bill(m delivery, version int, terms *Terms) {
	meter := &t.Meter
	price, listed := terms.Prices[string(m.dataType)]
	if !listed {
		price, m.dataType = terms.Price, nil
	}
	if !meter.Exhausted.IsZero() || price > meter.Available {
		meter.Unbilled.OverLimit++
		if version == t.Version { // a price that no longer holds ends nothing
			t.exhaust()
		}
		return
	}
	meter.Billed++
	meter.Available, meter.Held = meter.Available-price, meter.Held+price

	c := t.current(terms.DisputeWindow())
	i := slices.IndexFunc(c.Lines, func(l Line) bool { return l.Version == version && l.Type == string(m.dataType) })
	if i < 0 {
		i = len(c.Lines)
		c.Lines = append(c.Lines, Line{Version: version, Type: string(m.dataType), Price: price, Numbers: Range{First: m.number}, Entries: Range{First: m.index}})
	}
	line := &c.Lines[i]
	line.Count, line.Numbers.Last, line.Entries.Last = line.Count+1, m.number, m.index
	if t.quotaSpent() || meter.Available < t.cheapest {
		t.exhaust()
	}
}

// current returns the charges that one logged now belongs to.
func (t *till) current(window time.Duration) *Charges {
	const day = 24 * time.Hour
	now, meter := t.d.now, &t.Meter
	if c := meter.Current; c != nil && (now.Sub(c.Opened) >= window || !now.Truncate(day).Equal(c.Opened.Truncate(day))) {
		t.d.file(&t.Agreement)
	}
	if meter.Current == nil {
		meter.Current = &Charges{Number: meter.Filed + 1, Opened: now}
	}
	if due := now.Add(window); due.After(meter.Current.Due) {
		meter.Current.Due = due
	}
	return meter.Current
}

func (t *till) exhaust() {
	if t.Meter.Exhausted.IsZero() {
		t.Meter.Exhausted = t.d.now
		t.d.announce(t.ID)
	}
}

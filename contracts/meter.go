package contracts

import "time"

// A Meter counts an agreement's deliveries and credits.
type Meter struct {
	// HighWater is the highest number that the observer has logged. A delivery at
	// or below it is a repeat.
	HighWater uint64 `json:"high_water,omitzero"`
	// Former holds the same for each replaced observer that may still log.
	Former map[string]uint64 `json:"former,omitempty"`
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
	// of which the first Cleared have all left escrow or wait on a dispute.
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
	// OffTopic were claimed on a topic that the terms do not cover.
	OffTopic uint64 `json:"off_topic,omitzero"`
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
func (d *draft) file(id uint64, m *Meter) {
	if c := m.Current; c != nil {
		d.put(inCharges(id)+padded(c.Number), c)
		m.Current, m.Filed = nil, c.Number
	}
}

// advance raises an observer's own mark to a number, unless that is a repeat.
func (m *Meter) advance(observer string, number uint64) bool {
	mark, replaced := m.Former[observer]
	switch {
	case replaced && number > mark:
		m.Former[observer] = number
	case !replaced && number > m.HighWater:
		m.HighWater = number
	default:
		return false
	}
	return true
}

// handOver gives the count to another observer. That goes on from the last number,
// so that an acknowledgement stays unambiguous, but it is always left half of them.
func (m *Meter) handOver(from, to string) {
	if from == to {
		return
	}
	if m.Former == nil {
		m.Former = map[string]uint64{}
	}
	if from != "" {
		m.Former[from] = m.HighWater
	}
	m.HighWater = max(min(m.HighWater, MaxCount/2), m.Former[to])
	delete(m.Former, to)
}

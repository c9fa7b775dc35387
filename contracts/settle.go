package contracts

import (
	"cmp"
	"slices"
	"time"
)

const (
	// MaxDisputes bounds an agreement's open disputes.
	MaxDisputes = 16
	// maxChargesAtOnce bounds the runs of charges that one statement goes through.
	// With a run a day, it is more than the longest dispute window holds.
	maxChargesAtOnce = 512
)

// Close does whatever time has made due on an agreement. It decides disputes that
// are past their deadline, and pays the provider the charges whose dispute window
// has closed. Once the agreement has ended and its grace period has passed, it
// returns the unspent budget. Anyone may send it, during the agreement or after.
type Close struct {
	Agreement uint64 `json:"agreement"`
	// Waive gives up a wait that protects the signer, and needs a party's admin. The
	// consumer pays at once all charges that it has not disputed. The provider of an
	// ended agreement gives up billing the deliveries that are not logged yet.
	Waive bool `json:"waive,omitzero"`
}

// Type implements [Body].
func (Close) Type() string { return "close" }

func (c Close) check() error { return checkAgreementID(c.Agreement) }

func (c Close) apply(d *draft, by Caller) Code {
	a, code := d.ownAgreement(c.Agreement, by)
	switch {
	case code != OK && c.Waive:
		return code
	case a.ID == 0:
		return CodeUnknownAgreement
	case a.Version == 0:
		return CodeNotSigned
	}
	s := settlement{d: d, Agreement: &a}
	for _, id := range slices.Clone(a.Disputes) {
		if dispute := d.dispute(a.ID, id); reached(d.now, dispute.Deadline) {
			s.resolve(dispute, dispute.AtDeadline(d.chargesIn(a.ID, dispute), d.received(a.ID)), "deadline")
		}
	}
	s.payDue(c.Waive && by.Member == a.Consumer)
	if d.closable(a, by, c.Waive) {
		a.Closed, a.Pending, s.changed = d.now, nil, true
		s.giveBack(&a.Meter.Available, a.Meter.Available)
	}
	switch {
	case s.code != OK:
		return s.code
	case !s.changed:
		return CodeNothingToDo
	}
	return d.record(a, c, by, "")
}

func (d *draft) closable(a Agreement, by Caller, waive bool) bool {
	now, end := d.now, a.end()
	if !a.Closed.IsZero() || !reached(now, end) {
		return false
	}
	// Nothing can be billed while it is exhausted, so only the consumer's chance to
	// top it up is at stake, and the consumer need not wait.
	early := waive && by.Member == a.Provider || !a.Meter.Exhausted.IsZero() && by.Member == a.Consumer && d.dealer(by).Admin
	t, _ := load[tariff](d, atTariff(a.ID))
	return early || now.After(t.lastCall(end))
}

// A settlement takes credits out of one agreement's escrow.
type settlement struct {
	*Agreement
	d       *draft
	changed bool
	// code is the first refusal of a move, which the meter's own count rules out.
	code Code
}

func (s *settlement) pay(amount Credits) {
	s.Meter.Held, s.Meter.Paid = s.Meter.Held-amount, s.Meter.Paid+amount
	s.code = cmp.Or(s.code, s.d.release(s.Consumer, s.Provider, amount))
}

func (s *settlement) giveBack(from *Credits, amount Credits) {
	*from, s.Meter.Returned = *from-amount, s.Meter.Returned+amount
	s.code = cmp.Or(s.code, s.d.release(s.Consumer, s.Consumer, amount))
}

func (s *settlement) markSettled(c *Charges) {
	c.Settled, s.changed = s.d.index, true
	s.d.put(inCharges(s.ID)+padded(c.Number), c)
}

// payDue pays the undisputed charges whose window has closed, or all of them.
func (s *settlement) payDue(all bool) {
	m := &s.Meter
	if m.Current != nil && (all || reached(s.d.now, m.Current.Due)) {
		s.d.file(s.ID, m)
	}
	first, last := m.Cleared+1, min(m.Filed, m.Cleared+maxChargesAtOnce)
	for n := first; n <= last; n++ {
		c := s.d.charges(s.ID, n)
		if c.Settled == 0 && c.Dispute == 0 && (all || reached(s.d.now, c.Due)) {
			s.pay(c.Amount())
			s.markSettled(&c)
		}
		// A dispute settles its own charges, so they need not hold up the rest.
		if (c.Settled != 0 || c.Dispute != 0) && n == m.Cleared+1 {
			m.Cleared = n
		}
	}
	// Getting further is worth a statement only if there is more to reach.
	s.changed = s.changed || m.Cleared >= first && last < m.Filed
}

func (v View) charges(id, number uint64) Charges {
	c, _ := load[Charges](v, inCharges(id)+padded(number))
	return c
}

// A Dispute holds some charges in escrow until it is decided how much of them goes
// back to the consumer.
type Dispute struct {
	// ID is the index of the statement that opened it.
	ID       uint64    `json:"id"`
	Opened   time.Time `json:"opened"`
	Deadline time.Time `json:"deadline"`
	Reason   string    `json:"reason"`
	// Arbiter is the one that the terms named when it was opened.
	Arbiter string `json:"arbiter,omitzero"`
	// Charges are the numbers of those that it holds, and Held their amount.
	Charges []uint64 `json:"charges"`
	Held    Credits  `json:"held"`
	// Claimed is the refund that the consumer asks for, and Conceded the one that
	// the provider would agree to.
	Claimed  Credits `json:"claimed"`
	Conceded Credits `json:"conceded,omitzero"`

	// Decided is the index of the statement that decided it, and DecidedBy is
	// "parties", "arbiter" or "deadline".
	Decided   uint64  `json:"decided,omitzero"`
	DecidedBy string  `json:"decided_by,omitzero"`
	Refund    Credits `json:"refund,omitzero"`
}

// AtDeadline returns the refund if nobody decides the dispute, given the charges
// that it holds. What the consumer has signed for is paid and what the provider has
// conceded is refunded. The rest of the claim is halved, so neither wins by silence.
func (p Dispute) AtDeadline(held []Charges, received []Range) Credits {
	unacknowledged := p.Held
	for _, c := range held {
		unacknowledged -= c.acknowledged(received)
	}
	contested := max(min(p.Claimed, unacknowledged)-p.Conceded, 0)
	return p.Conceded + (contested+1)/2
}

func (v View) dispute(agreement, id uint64) Dispute {
	p, _ := load[Dispute](v, inDisputes(agreement)+padded(id))
	return p
}

func (v View) chargesIn(agreement uint64, p Dispute) (held []Charges) {
	for _, number := range p.Charges {
		held = append(held, v.charges(agreement, number))
	}
	return held
}

func (s *settlement) resolve(p Dispute, refund Credits, by string) {
	s.giveBack(&s.Meter.Held, refund)
	s.pay(p.Held - refund)
	for _, c := range s.d.chargesIn(s.ID, p) {
		s.markSettled(&c)
	}
	p.Decided, p.DecidedBy, p.Refund = s.d.index, by, refund
	s.d.put(inDisputes(s.ID)+padded(p.ID), p)
	s.Disputes = slices.DeleteFunc(s.Disputes, func(id uint64) bool { return id == p.ID })
}

// OpenDispute holds the charges of some time that are still within their window.
// It needs an admin of the consumer. The statement's index is the dispute's id.
type OpenDispute struct {
	Agreement uint64 `json:"agreement"`
	// The charges are those opened from From up to, but not at, Until. A zero time
	// sets no bound.
	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Refund is what the consumer asks for. Zero asks for all that is held.
	Refund Credits `json:"refund,omitzero"`
	Reason string  `json:"reason"`
}

// Type implements [Body].
func (OpenDispute) Type() string { return "dispute" }

func (o OpenDispute) check() error {
	return cmp.Or(
		Step{o.Agreement, o.Reason}.check(), faultIf(o.Reason == "", "a dispute needs a reason"),
		checkTime("from", o.From), checkTime("until", o.Until), checkCredits("the refund", o.Refund),
	)
}

// Within reports whether the charges were opened from one time up to, but not at,
// another. A zero time sets no bound.
func (c Charges) Within(from, until time.Time) bool {
	return !c.Opened.Before(from) && !reached(c.Opened, until)
}

func (o OpenDispute) apply(d *draft, by Caller) Code {
	a, code := d.ownAgreement(o.Agreement, by)
	switch {
	case code != OK:
		return code
	case by.Member != a.Consumer:
		return CodeNotParty
	case len(a.Disputes) == MaxDisputes:
		return CodeTooManyDisputes
	}
	p := Dispute{ID: d.index, Opened: d.now, Deadline: d.now.Add(a.Terms.DisputeDeadline()), Reason: o.Reason, Arbiter: a.Terms.Arbiter}
	d.file(a.ID, &a.Meter)
	// Newest first: old charges that nobody has closed must not hide the recent ones.
	for n := a.Meter.Filed; n > a.Meter.Cleared && a.Meter.Filed-n < maxChargesAtOnce; n-- {
		c := d.charges(a.ID, n)
		if c.Settled == 0 && c.Dispute == 0 && d.now.Before(c.Due) && c.Within(o.From, o.Until) {
			c.Dispute = p.ID
			d.put(inCharges(a.ID)+padded(n), c)
			p.Charges, p.Held = append(p.Charges, n), p.Held+c.Amount()
		}
	}
	if p.Claimed = cmp.Or(o.Refund, p.Held); p.Held == 0 || p.Claimed > p.Held {
		return CodeNothingToDispute
	}
	slices.Reverse(p.Charges)
	d.put(inDisputes(a.ID)+padded(p.ID), p)
	a.Disputes = append(a.Disputes, p.ID)
	return d.record(a, o, by, o.Reason)
}

// ResolveDispute names a refund, before the deadline. From an admin of the arbiter
// it decides the dispute. From an admin of a party it is that side's latest word,
// and decides it once the provider concedes as much as the consumer claims.
type ResolveDispute struct {
	Agreement uint64  `json:"agreement"`
	Dispute   uint64  `json:"dispute"`
	Refund    Credits `json:"refund"`
	Reason    string  `json:"reason,omitzero"`
}

// Type implements [Body].
func (ResolveDispute) Type() string { return "resolve" }

func (r ResolveDispute) check() error {
	return cmp.Or(Step{r.Agreement, r.Reason}.check(), faultIf(r.Dispute == 0, "the dispute's id is missing"), checkCredits("the refund", r.Refund))
}

func (r ResolveDispute) apply(d *draft, by Caller) Code {
	a, code := d.ownAgreement(r.Agreement, by)
	p := d.dispute(r.Agreement, r.Dispute)
	arbiter := by.Member == p.Arbiter
	switch {
	case code != OK && (code != CodeNotParty || !arbiter):
		return code
	case p.ID == 0 || p.Decided != 0 || reached(d.now, p.Deadline):
		return CodeUnknownDispute
	case r.Refund > p.Held:
		return CodeRefundTooLarge
	case by.Member == a.Consumer:
		p.Claimed = r.Refund
	case by.Member == a.Provider:
		p.Conceded = r.Refund
	}
	s := settlement{d: d, Agreement: &a}
	switch {
	case arbiter:
		s.resolve(p, r.Refund, "arbiter")
	case p.Conceded >= p.Claimed:
		s.resolve(p, r.Refund, "parties")
	default:
		d.put(inDisputes(a.ID)+padded(p.ID), p)
	}
	return cmp.Or(s.code, d.record(a, r, by, r.Reason))
}

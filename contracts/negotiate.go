package contracts

import (
	"cmp"
	"errors"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Offer puts terms on the table. It needs an admin of the member that owns the
// topics, or its subject with [RoleDeals]. The statement's index is the offer's id.
type Offer struct {
	Terms Terms `json:"terms"`
}

// Type implements [Body].
func (Offer) Type() string { return "offer" }

// UnmarshalJSON admits only terms whose hash, as signed, is [Terms.Hash].
func (o *Offer) UnmarshalJSON(data []byte) error {
	type plain Offer
	return readWithTerms(data, (*plain)(o), &o.Terms)
}

func (o Offer) check() error { return o.Terms.Check() }

func (o Offer) apply(d *draft, by Caller) Code {
	switch {
	case !d.dealerIn(o.Terms, by).Admin:
		return CodeNotAdmin
	case by.Member != o.Terms.Provider():
		return CodeNotOwner
	}
	a := Agreement{ID: d.index, Provider: by.Member}
	if len(o.Terms.To) == 1 {
		a.Consumer = o.Terms.To[0]
	}
	if code := d.table(&a, o.Terms, by); code != OK {
		return code
	}
	return d.record(a, o, by, "")
}

// table makes terms the ones that await an answer, in place of any that did.
func (d *draft) table(a *Agreement, t Terms, by Caller) Code {
	if t.Provider() != a.Provider || a.Version > 0 && t.Publish != a.Terms.Publish {
		return CodeOtherParties
	}
	for _, name := range append([]string{t.Arbiter, topic.Owner(t.Observer)}, t.To...) {
		if _, code := d.currentMember(name); name != "" && code != OK {
			return code
		}
	}
	if code := d.workableTerms(*a, t); code != OK {
		return code
	}
	a.Pending = &Pending{By: by.Member, Index: d.index}
	d.put(atSigning(d.index), d.signing(by))
	if a.Version > 0 {
		a.Pending.Amendment = &t
		return OK
	}
	a.Terms, a.Hash = t, t.Hash()
	d.list(*a)
	return OK
}

// workableTerms returns OK if the terms could take effect now.
func (d *draft) workableTerms(a Agreement, t Terms) Code {
	if consumer, _ := d.Member(a.Consumer); a.Consumer != "" && !t.Admits(consumer) {
		return CodeNotEligible
	}
	if _, expires := a.periodUnder(t, d.now); reached(d.now, expires) {
		return CodePeriodOver
	}
	return OK
}

// periodUnder returns the period if t were signed now. An amendment keeps the start.
func (a Agreement) periodUnder(t Terms, now time.Time) (starts, expires time.Time) {
	if starts = a.Starts; a.Version == 0 {
		starts = now
		if t.From.After(now) {
			starts = t.From
		}
	}
	if t.DurationSeconds != 0 {
		return starts, starts.Add(seconds(t.DurationSeconds))
	}
	return starts, t.Until
}

func (d *draft) signing(by Caller) entry.Signing {
	return entry.Signing{Subject: by.Subject, Key: by.Key, JWS: d.statement}
}

// ownAgreement returns an offer or agreement that the caller is a party's admin of.
func (d *draft) ownAgreement(id uint64, by Caller) (Agreement, Code) {
	a, exists := d.Agreement(id)
	switch {
	case !by.Admin:
		return a, CodeNotAdmin
	case !exists:
		return a, CodeUnknownAgreement
	case !a.Party(by.Member):
		return a, CodeNotParty
	}
	return a, OK
}

// liveAgreement is ownAgreement for one that both have signed and that is not over.
func (d *draft) liveAgreement(id uint64, by Caller) (Agreement, Code) {
	a, code := d.ownAgreement(id, by)
	switch {
	case code != OK:
		return a, code
	case a.Over(d.now):
		return a, CodeAgreementOver
	case a.Version == 0:
		return a, CodeNotSigned
	}
	return a, OK
}

// answerable returns what the caller is answering. For an open offer, that is a
// new agreement of the caller's own, and the offer stays as it is.
func (d *draft) answerable(id uint64, by Caller) (Agreement, Code) {
	a, code := d.ownAgreement(id, by)
	if code == CodeNotParty && a.Consumer == "" {
		return d.branch(a, by)
	}
	if code != OK {
		return a, code
	}
	return a, a.checkTurn(by.Member, d.now)
}

func (d *draft) branch(open Agreement, by Caller) (Agreement, Code) {
	consumer, _ := d.Member(by.Member)
	earlier, answered := d.answer(open.ID, by.Member)
	switch {
	case !open.Terms.Admits(consumer):
		return open, CodeNotEligible
	case open.Over(d.now):
		return open, CodeAgreementOver
	case answered && !earlier.Over(d.now):
		return open, CodeAlreadyAnswered
	}
	a := Agreement{ID: d.index, Offer: open.ID, Provider: open.Provider, Consumer: by.Member, Terms: open.Terms, Hash: open.Hash, Pending: open.Pending}
	d.put(inAnswers(open.ID)+by.Member, a.ID)
	d.list(a)
	return a, OK
}

// answer returns the newest agreement that a member has begun on an open offer.
func (v View) answer(offer uint64, member string) (Agreement, bool) {
	id, _ := load[uint64](v, inAnswers(offer)+member)
	return v.Agreement(id)
}

// Awaits returns the party whose answer the pending terms need. It is empty if
// there are none, or the offer is open.
func (a Agreement) Awaits() string {
	switch {
	case a.Pending == nil:
		return ""
	case a.Pending.By == a.Provider && a.Pending.Requested == 0:
		return a.Consumer
	}
	return a.Provider
}

func (a Agreement) checkTurn(member string, now time.Time) Code {
	switch {
	case a.Over(now):
		return CodeAgreementOver
	case a.Pending == nil:
		return CodeNothingPending
	case a.Awaits() != member:
		return CodeNotYourTurn
	}
	return OK
}

// Counter answers an offer with other terms, which the other side can accept or
// counter in turn. It needs an admin of the side whose answer is awaited.
type Counter struct {
	Agreement uint64 `json:"agreement"`
	Terms     Terms  `json:"terms"`
}

// Type implements [Body].
func (Counter) Type() string { return "counter" }

// UnmarshalJSON is like [Offer.UnmarshalJSON].
func (c *Counter) UnmarshalJSON(data []byte) error {
	type plain Counter
	return readWithTerms(data, (*plain)(c), &c.Terms)
}

func (c Counter) check() error { return cmp.Or(checkAgreementID(c.Agreement), c.Terms.Check()) }

func (c Counter) apply(d *draft, by Caller) Code {
	a, code := d.answerable(c.Agreement, by)
	if a.Version > 0 && (code == OK || code == CodeNothingPending) {
		return CodeAlreadySigned
	}
	if code != OK {
		return code
	}
	if code := d.table(&a, c.Terms, by); code != OK {
		return code
	}
	return d.record(a, c, by, "")
}

// Amend proposes terms to replace the signed ones, which hold until the other side
// accepts. It needs an admin of either party, and replaces any amendment pending.
type Amend struct {
	Agreement uint64 `json:"agreement"`
	Terms     Terms  `json:"terms"`
}

// Type implements [Body].
func (Amend) Type() string { return "amend" }

// UnmarshalJSON is like [Offer.UnmarshalJSON].
func (m *Amend) UnmarshalJSON(data []byte) error {
	type plain Amend
	return readWithTerms(data, (*plain)(m), &m.Terms)
}

func (m Amend) check() error { return cmp.Or(checkAgreementID(m.Agreement), m.Terms.Check()) }

func (m Amend) apply(d *draft, by Caller) Code {
	a, code := d.liveAgreement(m.Agreement, by)
	if code != OK {
		return code
	}
	if m.Terms.Hash() == a.Hash {
		return CodeNothingToDo
	}
	if code := d.table(&a, m.Terms, by); code != OK {
		return code
	}
	return d.record(a, m, by, "")
}

// Accept signs the pending terms of an offer, counter-offer or amendment, or is
// the provider's approval of an acceptance. It needs an admin of the side whose
// answer is awaited, but see [RoleDeals]. On an open offer, its index is the new agreement's id.
type Accept struct {
	Agreement uint64 `json:"agreement"`
	// Hash is [Terms.Hash] of the terms that the signer has read.
	Hash Digest `json:"hash"`
	// Budget is what the consumer puts in escrow, if not [Terms.DefaultBudget]. With
	// an amendment, it is added to what is there.
	Budget Credits `json:"budget,omitzero"`
}

// Type implements [Body].
func (Accept) Type() string { return "accept" }

func (c Accept) check() error {
	if c.Hash == (Digest{}) {
		return errors.New("the hash of the terms is missing")
	}
	return cmp.Or(checkAgreementID(c.Agreement), checkCredits("the budget", c.Budget))
}

func (c Accept) apply(d *draft, by Caller) Code {
	a, code := d.answerable(c.Agreement, d.dealerAt(c.Agreement, true, by))
	if code != OK {
		return code
	}
	t, _ := a.Proposed()
	if t.Hash() != c.Hash {
		return CodeTermsChanged
	}
	if code := d.checkSigners(a); code != OK {
		return code
	}
	if code := d.workableTerms(a, t); code != OK {
		return code
	}
	budget, workable := a.deposit(t, cmp.Or(c.Budget, a.Pending.Budget))
	if !workable || !a.Meter.hasRoomFor(budget) || c.Budget != 0 && by.Member != a.Consumer {
		return CodeBadBudget
	}
	if t.Approval && a.Version == 0 && by.Member == a.Consumer {
		a.Pending.Requested, a.Pending.Budget = d.index, c.Budget
		d.put(atSigning(d.index), d.signing(by))
		return d.record(a, c, by, "")
	}
	if code := d.escrow(a.Consumer, budget); code != OK {
		return code
	}
	a.Meter.Available += budget
	d.conclude(&a, t, by)
	return d.record(a, c, by, "")
}

// checkSigners keeps a signature from binding a member that has since lost its
// voice, or revoked the key: a thief's offer must not outlive the remedy.
func (v View) checkSigners(a Agreement) Code {
	for _, s := range v.signatures(a.Pending) {
		if v.revoked(s.Key.ID()) {
			return CodeSignatureVoid
		}
	}
	return cmp.Or(v.checkActive(a.Provider), v.checkActive(a.Consumer))
}

// signatures returns those that the pending terms have so far.
func (v View) signatures(p *Pending) (all []entry.Signing) {
	for _, index := range []uint64{p.Index, p.Requested} {
		if s, made := load[entry.Signing](v, atSigning(index)); made {
			all = append(all, s)
		}
	}
	return all
}

// deposit returns what signing t takes from the consumer's balance.
func (a Agreement) deposit(t Terms, named Credits) (amount Credits, workable bool) {
	switch {
	case !t.Priced():
		return 0, named == 0
	case a.Version > 0 && a.Terms.Priced():
		return named, true
	}
	amount = cmp.Or(named, t.DefaultBudget())
	return amount, amount >= t.positivePrices()[0]
}

// conclude puts terms in force, and logs the entry that holds their signatures.
func (d *draft) conclude(a *Agreement, t Terms, by Caller) {
	signatures := d.signatures(a.Pending)
	a.Starts, a.Expires = a.periodUnder(t, d.now)
	a.Version++
	a.Terms, a.Hash, a.Pending = t, t.Hash(), nil
	a.Entry = d.log(entry.Entry{Kind: entry.KindAgreement, Agreement: &entry.Agreement{
		ID: a.ID, Version: a.Version, Provider: a.Provider, Consumer: a.Consumer, Signatures: append(signatures, d.signing(by)),
	}})
	a.review(d.now)
	d.put(inVersions(a.ID)+padded(uint64(a.Version)), SignedTerms{Version: a.Version, Since: d.now, Entry: a.Entry, Terms: t})
	d.list(*a)
}

// review finds whether the agreement is exhausted, after a change to its means.
func (a *Agreement) review(now time.Time) {
	switch {
	case !a.quotaSpent() && a.Meter.Available >= a.cheapest():
		a.Meter.Exhausted = time.Time{}
	case a.Meter.Exhausted.IsZero():
		a.Meter.Exhausted = now
	}
}

// A Step names an agreement, and says why the signer acts on it.
type Step struct {
	Agreement uint64 `json:"agreement"`
	// Reason is one line, which every node keeps for ever.
	Reason string `json:"reason,omitzero"`
}

func (s Step) check() error {
	return cmp.Or(checkAgreementID(s.Agreement), checkText("the reason", s.Reason))
}

// Reject turns down the pending terms. That ends an offer, and leaves a signed
// agreement as it was. It needs an admin of the side whose answer is awaited,
// but see [RoleDeals].
type Reject Step

// Type implements [Body].
func (Reject) Type() string { return "reject" }

func (r Reject) check() error { return Step(r).check() }

func (r Reject) apply(d *draft, by Caller) Code {
	a, code := d.ownAgreement(r.Agreement, d.dealerAt(r.Agreement, false, by))
	if code = cmp.Or(code, a.checkTurn(by.Member, d.now)); code != OK {
		return code
	}
	a.drop(AgreementRejected)
	return d.record(a, r, by, r.Reason)
}

// Withdraw takes back the pending terms, or an acceptance that awaits approval. It
// needs an admin of the side that is waiting, but see [RoleDeals]. Agreements
// already begun on an open offer go on.
type Withdraw Step

// Type implements [Body].
func (Withdraw) Type() string { return "withdraw" }

func (w Withdraw) check() error { return Step(w).check() }

func (w Withdraw) apply(d *draft, by Caller) Code {
	a, code := d.ownAgreement(w.Agreement, d.dealerAt(w.Agreement, true, by))
	if code != OK {
		return code
	}
	switch code := a.checkTurn(by.Member, d.now); code {
	case CodeNotYourTurn:
		a.drop(AgreementWithdrawn)
		return d.record(a, w, by, w.Reason)
	case OK:
		return CodeNotYourTurn
	default:
		return code
	}
}

func (a *Agreement) drop(how AgreementState) {
	if a.Pending = nil; a.Version == 0 {
		a.Dropped = how
	}
}

// AgreementOf returns the id that a statement about an offer or agreement names,
// which for an [Offer] is zero, and whether it is such a statement.
func AgreementOf(body Body) (id uint64, ok bool) {
	switch b := body.(type) {
	case Offer:
		return 0, true
	case Counter:
		return b.Agreement, true
	case Amend:
		return b.Agreement, true
	case Accept:
		return b.Agreement, true
	case Reject:
		return b.Agreement, true
	case Withdraw:
		return b.Agreement, true
	case Suspend:
		return b.Agreement, true
	case Resume:
		return b.Agreement, true
	case Terminate:
		return b.Agreement, true
	case TopUp:
		return b.Agreement, true
	case Acknowledge:
		return b.Agreement, true
	case OpenDispute:
		return b.Agreement, true
	case ResolveDispute:
		return b.Agreement, true
	case Close:
		return b.Agreement, true
	}
	return 0, false
}

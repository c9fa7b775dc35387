package contracts

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// An AgreementState says how far an offer or agreement has come.
type AgreementState string

// The states. They are computed, never stored: see [Agreement.StateAt].
const (
	// AgreementOffered awaits a consumer. AgreementCountered awaits the provider's
	// answer to other terms, and AgreementRequested its approval of an acceptance.
	AgreementOffered   AgreementState = "offered"
	AgreementCountered AgreementState = "countered"
	AgreementRequested AgreementState = "requested"
	AgreementRejected  AgreementState = "rejected"
	AgreementWithdrawn AgreementState = "withdrawn"

	// AgreementScheduled is signed by both, and its period has not begun.
	AgreementScheduled AgreementState = "scheduled"
	AgreementActive    AgreementState = "active"
	AgreementSuspended AgreementState = "suspended"

	// AgreementExhausted is the one end that can be undone, by a top-up.
	AgreementExhausted  AgreementState = "exhausted"
	AgreementExpired    AgreementState = "expired"
	AgreementTerminated AgreementState = "terminated"
)

// An Agreement is an offer and all that has come of it.
//
// An offer to one member becomes the agreement, under the same id. Any other is
// open: it has no Consumer, and each member that answers it starts an agreement
// of its own.
type Agreement struct {
	// ID is the index of the statement that began it.
	ID uint64 `json:"id"`
	// Offer is the open offer that it answers, if it does.
	Offer    uint64 `json:"offer,omitzero"`
	Provider string `json:"provider"`
	Consumer string `json:"consumer,omitzero"`
	// Terms are the newest that both have signed or, until then, those on the table.
	Terms Terms  `json:"terms"`
	Hash  Digest `json:"hash"`
	// Pending is set while terms await an answer.
	Pending *Pending `json:"pending,omitzero"`
	// Dropped is AgreementRejected or AgreementWithdrawn if the offer came to nothing.
	Dropped AgreementState `json:"dropped,omitzero"`

	// Version counts the terms that both have signed, and Entry is the index of the
	// agreement entry that holds the signatures on the newest.
	Version int    `json:"version,omitzero"`
	Entry   uint64 `json:"entry,omitzero"`
	// The period runs from Starts up to, but not at, Expires, which may be zero.
	Starts  time.Time `json:"starts,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Terminates is when a notice of termination runs out.
	Terminates  time.Time `json:"terminates,omitzero"`
	SuspendedBy []string  `json:"suspended_by,omitempty"`
	// ExtraQuota is what the provider has added to the terms' quota.
	ExtraQuota uint64 `json:"extra_quota,omitzero"`
	// Closed is when the unspent budget went back. Nothing is billed after that.
	Closed time.Time `json:"closed,omitzero"`
	// Disputes are the ids of the open disputes.
	Disputes []uint64 `json:"disputes,omitempty"`

	// Changed is the index of the newest event, and Since its time.
	Changed uint64    `json:"changed"`
	Since   time.Time `json:"since"`

	// Meter changes with each batch of deliveries, which is not an event.
	Meter Meter `json:"meter,omitzero"`
	// Barred says why, as the members stand now, the agreement can have no effect:
	// a party is not active, or the consumer has lost an attribute that it needs.
	Barred string `json:"barred,omitzero"`
}

// Pending is a proposal of terms that awaits the other side.
type Pending struct {
	// By is the member that proposed them, in the statement at Index.
	By    string `json:"by"`
	Index uint64 `json:"index"`
	// Amendment holds them if they would replace signed terms.
	Amendment *Terms `json:"amendment,omitzero"`
	// Requested is the index of the consumer's acceptance, if that awaits the
	// provider's approval, and Budget what the consumer named in it.
	Requested uint64  `json:"requested,omitzero"`
	Budget    Credits `json:"budget,omitzero"`
}

// Proposed returns the terms that an acceptance would put in force, if any.
func (a Agreement) Proposed() (Terms, bool) {
	if a.Pending != nil && a.Pending.Amendment != nil {
		return *a.Pending.Amendment, true
	}
	return a.Terms, a.Pending != nil
}

// Party reports whether the member is the provider or the consumer.
func (a Agreement) Party(member string) bool {
	return member != "" && (member == a.Provider || member == a.Consumer)
}

// Quota returns the most deliveries that it can bill, or zero for no limit.
func (a Agreement) Quota() uint64 {
	if a.Terms.limit() == 0 {
		return 0
	}
	return a.Terms.limit() + a.ExtraQuota
}

func reached(now, t time.Time) bool { return !t.IsZero() && !now.Before(t) }

// Ends returns when time alone will end the agreement, or zero if it never will.
func (a Agreement) Ends() time.Time {
	if a.Expires.IsZero() || reached(a.Expires, a.Terminates) {
		return a.Terminates
	}
	return a.Expires
}

// StateAt returns the state at a time no earlier than the record's newest event.
func (a Agreement) StateAt(now time.Time) AgreementState {
	switch {
	case a.Version == 0:
		return a.offerStateAt(now)
	case !a.Closed.IsZero() && !reached(a.Closed, a.Ends()):
		return AgreementExhausted
	case reached(now, a.Ends()) && a.Ends().Equal(a.Terminates):
		return AgreementTerminated
	case reached(now, a.Ends()):
		return AgreementExpired
	case !a.Meter.Exhausted.IsZero():
		return AgreementExhausted
	case len(a.SuspendedBy) > 0:
		return AgreementSuspended
	case now.Before(a.Starts):
		return AgreementScheduled
	}
	return AgreementActive
}

func (a Agreement) offerStateAt(now time.Time) AgreementState {
	switch {
	case a.Pending == nil:
		return a.Dropped
	case reached(now, a.Terms.Until):
		return AgreementExpired
	case a.Pending.Requested != 0:
		return AgreementRequested
	case a.Pending.By != a.Provider:
		return AgreementCountered
	}
	return AgreementOffered
}

// Over reports whether the offer or agreement has ended for good.
func (a Agreement) Over(now time.Time) bool {
	state := a.StateAt(now)
	return state == AgreementRejected || state == AgreementWithdrawn ||
		state == AgreementExpired || state == AgreementTerminated || !a.Closed.IsZero()
}

// Concluded reports whether both sides signed the agreement and it has ended for good.
func (a Agreement) Concluded(now time.Time) bool { return a.Version > 0 && a.Over(now) }

// InForce reports whether the consumer has its rights at a time no earlier than
// the record's newest event and, if it has not, says why. It reads nothing but a.
func (a Agreement) InForce(now time.Time) (ok bool, why string) {
	at := func(t time.Time) string { return t.UTC().Format(time.RFC3339) }
	switch state := a.StateAt(now); {
	case state == AgreementActive:
		return a.Barred == "", a.Barred
	case a.Version == 0 && !a.Over(now):
		return false, "it is " + string(state) + ", and not signed by both sides yet"
	case a.Version == 0:
		return false, "the offer is " + string(state)
	case state == AgreementScheduled:
		return false, "it starts at " + at(a.Starts)
	case state == AgreementSuspended:
		return false, "it is suspended by " + strings.Join(a.SuspendedBy, " and ")
	case state == AgreementTerminated:
		return false, "it was terminated at " + at(a.Terminates)
	case state == AgreementExpired:
		return false, "it expired at " + at(a.Expires)
	case a.quotaSpent():
		return false, "its quota ran out at " + at(a.Meter.Exhausted)
	}
	return false, "its budget ran out at " + at(a.Meter.Exhausted)
}

// cheapest returns the least budget that keeps the agreement alive.
func (a Agreement) cheapest() Credits {
	if prices := a.Terms.positivePrices(); len(prices) > 0 {
		return prices[0]
	}
	return 0
}

// end returns when deliveries stopped or will stop, or zero if nothing stops them yet.
func (a Agreement) end() time.Time { return sooner(a.Ends(), a.Meter.Exhausted) }

func (a Agreement) quotaSpent() bool { return a.Quota() > 0 && a.Meter.Billed >= a.Quota() }

// An AgreementEvent is one step in the life of an offer or agreement.
type AgreementEvent struct {
	// Event is the type of the statement at Index, which By signed.
	Event  string    `json:"event"`
	Index  uint64    `json:"index"`
	Time   time.Time `json:"time"`
	By     string    `json:"by"`
	Reason string    `json:"reason,omitzero"`
	// Version and Suspended held from then until the next event.
	Version   int  `json:"version,omitzero"`
	Suspended bool `json:"suspended,omitzero"`
}

// SignedTerms are one version of an agreement's terms.
type SignedTerms struct {
	Version int       `json:"version"`
	Since   time.Time `json:"since"`
	// Entry is the index of the agreement entry with the signatures.
	Entry uint64 `json:"entry"`
	Terms Terms  `json:"terms"`
}

const (
	inAgreements = "agreement " // Agreement, less Meter and Barred
	// anyMember stands in the index of parties for offers made by attributes.
	anyMember = "*"
)

func atAgreement(id uint64) string { return inAgreements + padded(id) }
func atMeter(id uint64) string     { return "meter " + padded(id) }         // Meter
func inConcerns(m string) string   { return "concerns " + m + " " }         // an id, by id
func inSteps(id uint64) string     { return "step " + padded(id) + " " }    // AgreementEvent, by index
func inVersions(id uint64) string  { return "terms " + padded(id) + " " }   // SignedTerms, by version
func inAnswers(id uint64) string   { return "answer " + padded(id) + " " }  // the newest id, by member
func atSigning(i uint64) string    { return "signing " + padded(i) }        // entry.Signing
func inCharges(id uint64) string   { return "charges " + padded(id) + " " } // Charges, by number
func inDisputes(id uint64) string  { return "dispute " + padded(id) + " " } // Dispute, by id
func atReceived(id uint64) string  { return "acknowledged " + padded(id) }  // []Range

// Agreement returns an offer or agreement, whatever has become of it.
func (v View) Agreement(id uint64) (Agreement, bool) { return newMemberCache(v).agreement(id) }

// Agreements returns a page of those that the caller may see, oldest first: at
// most limit, with ids above after. A party that is not empty narrows it to those
// which name that member, in any role, or are offered to it.
func (v View) Agreements(by Caller, party string, after uint64, limit int) []Agreement {
	prefixes := []string{inConcerns(by.Member), inConcerns(anyMember)}
	if by.Auditor {
		prefixes = []string{inConcerns("")}
	}
	var ids []uint64
	for _, prefix := range prefixes {
		for _, value := range v.Scan(prefix) {
			if id := decode[uint64](prefix, value); id > after {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	members := newMemberCache(v)
	var page []Agreement
	for _, id := range slices.Compact(ids) {
		if len(page) == limit {
			break
		}
		a, _ := members.agreement(id)
		if members.shows(a, by) && (party == "" || members.shows(a, Caller{Member: party, Admin: true})) {
			page = append(page, a)
		}
	}
	return page
}

// MaySee reports whether the caller may read an offer or agreement: as a party,
// its observer or that subject's admin, its arbiter, an auditor, or a member that
// could accept it.
func (v View) MaySee(a Agreement, by Caller) bool { return newMemberCache(v).shows(a, by) }

// A memberCache reads agreements, and each of their members once.
type memberCache struct {
	View
	known map[string]Member
}

func newMemberCache(v View) memberCache { return memberCache{v, map[string]Member{}} }

func (c memberCache) member(name string) Member {
	m, ok := c.known[name]
	if !ok {
		m, _ = c.Member(name)
		c.known[name] = m
	}
	return m
}

func (c memberCache) agreement(id uint64) (Agreement, bool) {
	a, exists := load[Agreement](c, atAgreement(id))
	if !exists || a.Version == 0 {
		return a, exists
	}
	a.Meter, _ = load[Meter](c, atMeter(id))
	a.Barred = c.barred(a.Provider, a.Consumer, a.Terms.Attributes)
	return a, true
}

func (c memberCache) barred(provider, consumer string, needs map[string]string) (why string) {
	for _, name := range []string{provider, consumer} {
		if status := c.member(name).Status; status != Active {
			return "member " + name + " is " + string(status)
		}
	}
	if !(Terms{Attributes: needs}).Admits(c.member(consumer)) {
		return consumer + " no longer has the certified attributes that the terms ask for"
	}
	return ""
}

func (c memberCache) shows(a Agreement, by Caller) bool {
	observes := a.Terms.Observer != "" && (by.Subject == a.Terms.Observer || by.Admin && by.Member == topic.Owner(a.Terms.Observer))
	return by.Auditor || a.Party(by.Member) || observes || by.Member == cmp.Or(a.Terms.Arbiter, a.Provider) ||
		a.Consumer == "" && a.Terms.Admits(c.member(by.Member))
}

// The newest changes to agreements are kept in a ring, so that a node can tell
// its watchers what a block changed without reading the block's claims.
const (
	atChangeCount = "changes" // uint64
	changesKept   = 4096
)

func atChange(n uint64) string { return "change " + padded(n%changesKept) } // agreementChange

type agreementChange struct {
	ID    uint64 `json:"id"`
	Index uint64 `json:"index"`
}

// AgreementsChanged returns the ids of those that had an event or were exhausted
// by an input at index from or later. It is not complete if they are too many.
func (v View) AgreementsChanged(from uint64) (ids []uint64, complete bool) {
	count, _ := load[uint64](v, atChangeCount)
	for n := count; n > 0; n-- {
		if count-n == changesKept {
			return nil, false
		}
		change, _ := load[agreementChange](v, atChange(n))
		if change.Index < from {
			break
		}
		ids = append(ids, change.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids), true
}

func (d *draft) announce(id uint64) {
	count, _ := load[uint64](d, atChangeCount)
	d.put(atChangeCount, count+1)
	d.put(atChange(count+1), agreementChange{ID: id, Index: d.index})
}

// record writes an agreement back, with the event that changed it.
func (d *draft) record(a Agreement, event Body, by Caller, reason string) Code {
	e := AgreementEvent{
		Event: event.Type(), Index: d.index, Time: d.now, By: by.Subject, Reason: reason,
		Version: a.Version, Suspended: len(a.SuspendedBy) > 0,
	}
	d.put(inSteps(a.ID)+padded(d.index), e)
	if a.Version > 0 {
		if code := d.retariff(a); code != OK {
			return code
		}
	}
	a.Changed, a.Since, a.Meter, a.Barred = d.index, d.now, Meter{}, ""
	d.put(atAgreement(a.ID), a)
	d.announce(a.ID)
	return OK
}

// list enters an agreement in the index under every member that its terms concern.
func (d *draft) list(a Agreement) {
	members := []string{a.Provider, a.Consumer, a.Terms.Arbiter, topic.Owner(a.Terms.Observer)}
	if a.Consumer == "" {
		members = append(members, a.Terms.To...)
	}
	if a.Consumer == "" && len(a.Terms.To) == 0 {
		members = append(members, anyMember)
	}
	// The empty name lists them all.
	for _, member := range append(members, "") {
		d.put(inConcerns(member)+padded(a.ID), a.ID)
	}
}

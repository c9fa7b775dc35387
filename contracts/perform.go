package contracts

import (
	"cmp"
	"slices"
)

// Suspend stops an agreement's rights and billing until the same party resumes it.
// The period runs on. It needs an admin of either party.
type Suspend Step

// Type implements [Body].
func (Suspend) Type() string { return "suspend" }

func (s Suspend) check() error { return Step(s).check() }

func (s Suspend) apply(d *draft, by Caller) Code {
	a, code := d.liveAgreement(s.Agreement, by)
	if code != OK {
		return code
	}
	if slices.Contains(a.SuspendedBy, by.Member) {
		return CodeNothingToDo
	}
	a.SuspendedBy = append(a.SuspendedBy, by.Member)
	return d.record(a, s, by, s.Reason)
}

// Resume lifts the signer's own suspension. It needs an admin of that party.
type Resume Step

// Type implements [Body].
func (Resume) Type() string { return "resume" }

func (r Resume) check() error { return Step(r).check() }

func (r Resume) apply(d *draft, by Caller) Code {
	a, code := d.liveAgreement(r.Agreement, by)
	i := slices.Index(a.SuspendedBy, by.Member)
	switch {
	case code != OK:
		return code
	case len(a.SuspendedBy) == 0:
		return CodeNothingToDo
	case i < 0:
		return CodeNotYourTurn
	}
	a.SuspendedBy = slices.Delete(a.SuspendedBy, i, i+1)
	return d.record(a, r, by, r.Reason)
}

// Terminate ends an agreement once its notice has passed, and cannot be taken
// back. It needs an admin of either party.
type Terminate Step

// Type implements [Body].
func (Terminate) Type() string { return "terminate" }

func (t Terminate) check() error { return Step(t).check() }

func (t Terminate) apply(d *draft, by Caller) Code {
	a, code := d.liveAgreement(t.Agreement, by)
	if code != OK {
		return code
	}
	// A second notice counts only if an amendment has made it run out sooner.
	end := d.now.Add(seconds(a.Terms.NoticeSeconds))
	if reached(end, a.Terminates) {
		return CodeNothingToDo
	}
	a.Terminates = end
	return d.record(a, t, by, t.Reason)
}

// TopUp extends an agreement, and revives one that is exhausted but not closed.
// Each side adds what is its own to give: an admin of the consumer adds Credits
// to the budget, and an admin of the provider adds Messages to the quota.
type TopUp struct {
	Agreement uint64  `json:"agreement"`
	Credits   Credits `json:"credits,omitzero"`
	Messages  uint64  `json:"messages,omitzero"`
}

// Type implements [Body].
func (TopUp) Type() string { return "top-up" }

func (t TopUp) check() error {
	return cmp.Or(
		checkAgreementID(t.Agreement),
		faultIf((t.Credits == 0) == (t.Messages == 0), "it adds either credits or messages"),
		checkCredits("the amount", t.Credits),
		faultIf(t.Messages > MaxCount, "it adds at most %d messages", uint64(MaxCount)),
	)
}

func (t TopUp) apply(d *draft, by Caller) Code {
	a, code := d.liveAgreement(t.Agreement, by)
	m := &a.Meter
	switch {
	case code != OK:
		return code
	case t.Credits > 0 && (by.Member != a.Consumer || !a.Terms.Priced() || !m.hasRoomFor(t.Credits)):
		return CodeBadTopUp
	case t.Messages > 0 && (by.Member != a.Provider || a.Quota() == 0 || a.Quota()+t.Messages > MaxCount):
		return CodeBadTopUp
	}
	if code := d.escrow(a.Consumer, t.Credits); code != OK {
		return code
	}
	m.Available += t.Credits
	a.ExtraQuota += t.Messages
	a.review(d.now)
	return d.record(a, t, by, "")
}

// hasRoomFor bounds the meter's totals, which the supply does not: the same credits
// can pass through one agreement many times.
func (m Meter) hasRoomFor(more Credits) bool {
	return more <= MaxCredits-m.Available-m.Held-m.Paid-m.Returned
}

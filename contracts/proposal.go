package contracts

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// A ProposalState says how far a proposal has come.
type ProposalState string

// The states of a proposal. Expiry is never stored: see [Proposal.StateAt].
const (
	ProposalOpen     ProposalState = "open"
	ProposalPassed   ProposalState = "passed"
	ProposalRejected ProposalState = "rejected"
	ProposalExpired  ProposalState = "expired"
)

// A Proposal is a change that has been put to the vote.
type Proposal struct {
	// ID is the index of the statement that proposed it, so a receipt for that
	// entry proves what is being voted on.
	ID       uint64        `json:"id"`
	Proposer string        `json:"proposer"`
	Change   Change        `json:"change"`
	Note     string        `json:"note,omitzero"`
	Opened   time.Time     `json:"opened"`
	Expires  time.Time     `json:"expires"`
	State    ProposalState `json:"state"`
	// Decided is the index of the statement that passed or rejected it.
	Decided uint64 `json:"decided,omitzero"`
	// Ballots holds each member's latest vote, whether or not it still counts.
	Ballots []Ballot `json:"ballots"`
	// Tally is the count that decided it or, until then, the count as it stands.
	Tally Tally `json:"tally"`
}

// StateAt returns the proposal's state, taking its expiry into account.
func (p Proposal) StateAt(now time.Time) ProposalState {
	if p.State == ProposalOpen && !now.Before(p.Expires) {
		return ProposalExpired
	}
	return p.State
}

// A Ballot is one member's vote.
type Ballot struct {
	Member  string    `json:"member"`
	Approve bool      `json:"approve"`
	Key     pki.KeyID `json:"key"`
	Index   uint64    `json:"index"`
}

// A Tally sorts the active members by their vote.
type Tally struct {
	Yes     []string `json:"yes,omitempty"`
	No      []string `json:"no,omitempty"`
	Waiting []string `json:"waiting,omitempty"`
	// Needed is more than two thirds of them all.
	Needed int `json:"needed"`
}

// Proposal returns the proposal that the statement at index id made.
func (v View) Proposal(id uint64) (Proposal, bool) {
	p, exists := load[Proposal](v, atProposal(id))
	if p.State == ProposalOpen {
		p.Tally = v.tally(p.Ballots)
	}
	return p, exists
}

// Proposals returns all proposals, oldest first.
func (v View) Proposals() []Proposal {
	all := loadAll[Proposal](v, inProposals)
	for i, p := range all {
		if p.State == ProposalOpen {
			all[i].Tally = v.tally(p.Ballots)
		}
	}
	return all
}

// tally counts among today's active members. A ballot is void if its member has
// since been suspended or recovered, or its key revoked: these are the remedies
// for a stolen key, and the thief's votes must not outlive them.
func (v View) tally(ballots []Ballot) Tally {
	var t Tally
	for _, m := range v.Members() {
		if m.Status != Active {
			continue
		}
		i := slices.IndexFunc(ballots, func(b Ballot) bool { return b.Member == m.Name })
		switch {
		case i < 0 || ballots[i].Index < m.Since || v.revoked(ballots[i].Key):
			t.Waiting = append(t.Waiting, m.Name)
		case ballots[i].Approve:
			t.Yes = append(t.Yes, m.Name)
		default:
			t.No = append(t.No, m.Name)
		}
	}
	t.Needed = (len(t.Yes)+len(t.No)+len(t.Waiting))*2/3 + 1
	return t
}

func (v View) revoked(id pki.KeyID) bool {
	key, _ := v.terms(id)
	return key.Revoked != nil
}

// Propose puts a change to the vote, and is its member's vote in favour. It
// needs an admin, and a change that would work if it passed at once.
type Propose struct {
	Change Change `json:"change"`
	// Note is one line for the voters, which every node keeps for ever.
	Note string `json:"note,omitzero"`
	// Expires defaults to [DefaultVotingPeriod] from now.
	Expires time.Time `json:"expires,omitzero"`
}

// Type implements [Body].
func (Propose) Type() string { return "propose" }

func (p Propose) check() error {
	return cmp.Or(p.Change.check(), checkText("the note", p.Note), checkTime("expires", p.Expires))
}

func (p Propose) apply(d *draft, by Caller) Code {
	if !by.Admin {
		return CodeNotAdmin
	}
	expires := p.Expires.UTC()
	if expires.IsZero() {
		expires = d.now.Add(DefaultVotingPeriod)
	}
	if !expires.After(d.now) || expires.After(d.now.Add(MaxVotingPeriod+MaxClockSkew)) {
		return CodeBadVotingPeriod
	}
	if p.Change.AdmitTemplate != nil && !d.roomForTemplate(by.Member) {
		return CodeTooManyTemplates
	}
	if code := p.Change.enact(d.trial()); code != OK {
		return code
	}
	proposal := Proposal{ID: d.index, Proposer: by.Member, Change: p.Change, Note: p.Note, Opened: d.now, Expires: expires, State: ProposalOpen}
	return d.cast(proposal, by, true)
}

// Vote casts a member's one vote, or changes it while the proposal is open. It
// needs an admin.
//
// The vote that would pass a proposal makes the change. If the change no longer
// works, that vote is refused with the reason, and the proposal stays open.
type Vote struct {
	Proposal uint64 `json:"proposal"`
	Approve  bool   `json:"approve"`
}

// Type implements [Body].
func (Vote) Type() string { return "vote" }

// UnmarshalJSON requires "approve", so that leaving it out is not a vote against.
func (v *Vote) UnmarshalJSON(data []byte) error {
	var wire struct {
		Proposal uint64 `json:"proposal"`
		Approve  *bool  `json:"approve"`
	}
	if err := strictjson.Unmarshal(data, &wire); err != nil {
		return err
	}
	if wire.Approve == nil {
		return errors.New("approve must be true or false")
	}
	*v = Vote{Proposal: wire.Proposal, Approve: *wire.Approve}
	return nil
}

func (v Vote) check() error {
	if v.Proposal == 0 {
		return errors.New("the proposal's number is missing")
	}
	return nil
}

func (v Vote) apply(d *draft, by Caller) Code {
	if !by.Admin {
		return CodeNotAdmin
	}
	p, exists := d.Proposal(v.Proposal)
	switch state := p.StateAt(d.now); {
	case !exists:
		return CodeUnknownProposal
	case state == ProposalExpired:
		return CodeProposalExpired
	case state != ProposalOpen:
		return CodeProposalDecided
	}
	same := p.Tally.No
	if v.Approve {
		same = p.Tally.Yes
	}
	// When the electorate has shrunk, the votes already cast may be enough.
	// Nothing happens by itself, so saying the same again asks for the recount.
	if slices.Contains(same, by.Member) && p.Tally.result(v.Approve) == ProposalOpen {
		return CodeAlreadyVoted
	}
	return d.cast(p, by, v.Approve)
}

// result returns the state after a vote. Only a vote in favour passes a proposal,
// and only a vote against rejects one.
func (t Tally) result(approve bool) ProposalState {
	switch {
	case approve && len(t.Yes) >= t.Needed:
		return ProposalPassed
	case !approve && len(t.Yes)+len(t.Waiting) < t.Needed:
		return ProposalRejected
	}
	return ProposalOpen
}

func (d *draft) cast(p Proposal, by Caller, approve bool) Code {
	p.Ballots = slices.DeleteFunc(p.Ballots, func(b Ballot) bool { return b.Member == by.Member })
	p.Ballots = append(p.Ballots, Ballot{Member: by.Member, Approve: approve, Key: by.Key.ID(), Index: d.index})
	p.Tally = d.tally(p.Ballots)
	if p.State = p.Tally.result(approve); p.State != ProposalOpen {
		p.Decided = d.index
	}
	d.put(atProposal(p.ID), p)
	if p.State == ProposalPassed {
		return p.Change.enact(d)
	}
	return OK
}

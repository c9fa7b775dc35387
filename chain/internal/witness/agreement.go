package witness

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// An Agreement is what the entries that were mirrored prove of one that both
// parties signed. That no later entry exists cannot be proved.
type Agreement struct {
	ID       uint64 `json:"id"`
	Provider string `json:"provider"`
	Consumer string `json:"consumer"`
	// Hash is that of the terms of Version, in hexadecimal.
	Version int    `json:"version"`
	Hash    string `json:"hash"`
	// Status is scheduled, active, suspended, expired or terminated, as of At: the
	// later of the caller's clock and the newest anchor.
	Status contracts.AgreementState `json:"status"`
	At     time.Time                `json:"at"`
	// Limited is set if the terms have a quota or a price. The agreement may then be
	// exhausted, which no entry shows, and so Status does not.
	Limited bool      `json:"limited"`
	Starts  time.Time `json:"starts"`
	Ends    time.Time `json:"ends,omitzero"`
	// Changed is the index of the newest entry that counts.
	Changed uint64 `json:"changed"`
}

// facts are what has been proved of an agreement. Entries only add to them, and
// give the same facts in any order, so a stale bridge cannot undo anything and an
// honest one makes up for whatever another left out.
type facts struct {
	Provider string          `json:"provider"`
	Consumer string          `json:"consumer"`
	Versions map[int]version `json:"versions"`
	// Holds has each party's newest suspension or resumption.
	Holds map[string]hold `json:"holds"`
	// Termination is the newest, since the rules accept only one that comes sooner.
	Termination logged `json:"termination"`
}

type logged struct {
	Index uint64    `json:"index"`
	Time  time.Time `json:"time"`
}

type hold struct {
	Index     uint64 `json:"index"`
	Suspended bool   `json:"suspended"`
}

// A version keeps no more of the terms than the status depends on.
type version struct {
	Logged          logged    `json:"logged"`
	Hash            string    `json:"hash"`
	From            time.Time `json:"from,omitzero"`
	Until           time.Time `json:"until,omitzero"`
	DurationSeconds int64     `json:"duration_seconds,omitzero"`
	NoticeSeconds   int64     `json:"notice_seconds,omitzero"`
	Limited         bool      `json:"limited,omitzero"`
}

// A fact is added to those of its agreement, and reports whether it was new.
type fact func(*facts) bool

func (t *tx) mirror(number uint64) (any, error) {
	var entries []receipt.Proved
	if err := strictjson.Unmarshal(t.Transient[EntriesKey], &entries); err != nil {
		return nil, refuse(BadCall, "the transient field %q: %v", EntriesKey, err)
	}
	if len(entries) > MaxEntries {
		return nil, refuse(BadCall, "there are %d entries; the limit is %d", len(entries), MaxEntries)
	}
	trust, err := t.trust()
	if err != nil {
		return nil, err
	}
	anchor, err := t.anchor(number)
	if err != nil {
		return nil, err
	}
	// An anchor is tied to every later handover already, and needs no pin.
	genesis, err := receipt.NewTrust(trust.GenesisEntry())
	if err != nil {
		return nil, err
	}
	verifier, head := receipt.NewVerifier(genesis), anchor.Head(trust)
	proved := map[uint64][]fact{}
	for _, p := range entries {
		id, f, err := readFact(verifier, &receipt.Receipt{Proved: p, Checkpoint: head.Checkpoint, Handovers: head.Handovers})
		if err != nil {
			return nil, refuse(Unproved, "entry %d: %v", p.Index, err)
		}
		proved[id] = append(proved[id], f)
	}
	var changed []uint64
	for _, id := range slices.Sorted(maps.Keys(proved)) {
		if grew, err := t.learn(id, proved[id]); err != nil {
			return nil, err
		} else if grew {
			changed = append(changed, id)
		}
	}
	if changed == nil {
		return nil, nil
	}
	return t.announce(changed)
}

func (t *tx) learn(id uint64, proved []fact) (grew bool, _ error) {
	known, err := load[facts](t, atAgreement(id))
	if err != nil {
		return false, err
	}
	known = cmp.Or(known, &facts{Versions: map[int]version{}, Holds: map[string]hold{}})
	for _, add := range proved {
		grew = add(known) || grew
	}
	if !grew {
		return false, nil
	}
	return true, t.put(atAgreement(id), known)
}

var errNoFact = errors.New("it is neither signed terms nor a suspension, resumption or termination that took effect")

func readFact(v *receipt.Verifier, r *receipt.Receipt) (id uint64, _ fact, _ error) {
	e, _, err := v.Open(r)
	if err != nil {
		return 0, nil, err
	}
	at := logged{r.Index, e.Time}
	if e.Agreement != nil {
		f, err := readVersion(v, r, e.Agreement, at)
		return e.Agreement.ID, f, err
	}
	if e.Statement == nil || contracts.Code(e.Statement.Outcome) != contracts.OK {
		return 0, nil, errNoFact
	}
	said, err := contracts.ReadStatement(e.Statement.JWS)
	if err != nil {
		return 0, nil, err
	}
	held := func(suspended bool) fact {
		return func(f *facts) bool {
			party := topic.Owner(e.Statement.Subject)
			if f.Holds[party].Index >= at.Index {
				return false
			}
			f.Holds[party] = hold{at.Index, suspended}
			return true
		}
	}
	switch body := said.Body.(type) {
	case contracts.Suspend:
		return body.Agreement, held(true), nil
	case contracts.Resume:
		return body.Agreement, held(false), nil
	case contracts.Terminate:
		return body.Agreement, func(f *facts) bool {
			if f.Termination.Index >= at.Index {
				return false
			}
			f.Termination = at
			return true
		}, nil
	}
	return 0, nil, errNoFact
}

// readVersion also checks both parties' signatures on the terms.
func readVersion(v *receipt.Verifier, r *receipt.Receipt, a *entry.Agreement, at logged) (fact, error) {
	token, err := pki.ParseToken(a.Signatures[0].JWS, pki.TypeStatement)
	if err != nil {
		return nil, err
	}
	var proposal struct {
		Body struct {
			Terms strictjson.Raw `json:"terms"`
		} `json:"body"`
	}
	if err := strictjson.UnmarshalOpen(token.Payload, &proposal); err != nil {
		return nil, err
	}
	verdict := v.Verify(receipt.Message{Body: proposal.Body.Terms}, r)
	if verdict.Agreement == nil {
		return nil, errors.New(verdict.Reason)
	}
	var terms contracts.Terms
	if err := strictjson.Unmarshal(verdict.Agreement.Terms, &terms); err != nil {
		return nil, fmt.Errorf("this chaincode cannot read the terms; upgrade it: %w", err)
	}
	return func(f *facts) bool {
		if _, known := f.Versions[a.Version]; known {
			return false
		}
		f.Provider, f.Consumer = a.Provider, a.Consumer
		f.Versions[a.Version] = version{
			Logged: at, Hash: verdict.Agreement.Hash, From: terms.From, Until: terms.Until,
			DurationSeconds: terms.DurationSeconds, NoticeSeconds: terms.NoticeSeconds,
			Limited: terms.Priced() || contracts.Agreement{Terms: terms}.Quota() > 0,
		}
		return true
	}, nil
}

func (t *tx) agreement(id uint64) (any, error) {
	known, err := load[facts](t, atAgreement(id))
	if err != nil || known == nil {
		return nil, err
	}
	newest, err := load[Anchor](t, atNewest)
	if err != nil || newest == nil {
		return nil, err
	}
	// The caller chooses its clock, but cannot set it back past an anchor.
	return known.at(id, latest(t.Submitted, newest.Signed)), nil
}

// at returns nil until the first version is known, since the period starts from that.
func (f *facts) at(id uint64, now time.Time) *Agreement {
	first, signed := f.Versions[1]
	if !signed {
		return nil
	}
	a := contracts.Agreement{Starts: latest(first.Logged.Time, first.From)}
	var current version
	for _, number := range slices.Sorted(maps.Keys(f.Versions)) {
		a.Version, current = number, f.Versions[number]
		if current.Logged.Index < f.Termination.Index {
			a.Terminates = f.Termination.Time.Add(time.Duration(current.NoticeSeconds) * time.Second)
		}
	}
	if a.Expires = current.Until; current.DurationSeconds != 0 {
		a.Expires = a.Starts.Add(time.Duration(current.DurationSeconds) * time.Second)
	}
	changed := max(current.Logged.Index, f.Termination.Index)
	for _, party := range []string{f.Provider, f.Consumer} {
		if changed = max(changed, f.Holds[party].Index); f.Holds[party].Suspended {
			a.SuspendedBy = append(a.SuspendedBy, party)
		}
	}
	// A cosignature's time is in whole seconds, and may be just before the entry's.
	now = latest(now, current.Logged.Time, f.Termination.Time)
	return &Agreement{
		ID: id, Provider: f.Provider, Consumer: f.Consumer, Version: a.Version, Hash: current.Hash,
		Status: a.StateAt(now), At: now, Limited: current.Limited, Starts: a.Starts, Ends: a.Ends(), Changed: changed,
	}
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare).UTC() }

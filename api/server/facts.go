package server

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// maxFactChanges bounds the statements that are read to find what has changed.
// Beyond it, the whole of the facts is sent.
const maxFactChanges = 10_000

// signedFacts are facts with the checkpoint that proves their size and age.
type signedFacts struct {
	Checkpoint string     `json:"checkpoint"`
	Facts      *api.Facts `json:"facts"`
}

func (a *API) facts(ctx context.Context, c *call, in *struct {
	Since uint64 `query:"since" doc:"The size of the facts in hand"`
	Only  string `query:"only" maxLength:"255" doc:"As in the facts in hand"`
	Whole bool   `query:"whole" doc:"Send all the facts, and not what has changed"`
}) (*reply[signedFacts], error) {
	if err := a.reach(ctx, in.Since); err != nil {
		return nil, err
	}
	since := api.FactsCursor{Size: in.Since, Only: in.Only}
	if in.Whole {
		since = api.FactsCursor{}
	}
	poll, done := pollUntil(ctx, time.Now().Add(wire.Heartbeat))
	defer done()
	for {
		head, err := a.node.Checkpoint()
		if err != nil {
			return nil, err
		}
		facts, err := a.factsSince(c.Caller, since, head, func(read func() error) error { return c.allowance.scanning(ctx, read) })
		if err != nil {
			return nil, err
		}
		if !facts.Empty() || poll.Err() != nil {
			return replyWith(signedFacts{string(head.Note), facts}), nil
		}
		since = facts.FactsCursor
		if _, err := a.node.Await(poll, head.Size+1); err != nil && poll.Err() == nil {
			return nil, err
		}
	}
}

// factsSince returns what the caller may see of the changes up to a checkpoint.
// The state may be a little ahead of it. Such a change is then sent twice, which
// does no harm. Reading the whole is a scan, and is run by inTurn.
func (a *API) factsSince(by contracts.Caller, since api.FactsCursor, head chain.Checkpoint, inTurn func(func() error) error) (*api.Facts, error) {
	facts := &api.Facts{FactsCursor: api.FactsCursor{Size: head.Size}, AsOf: head.Time}
	if by.Auditor = by.Auditor || by.Broker; !by.Auditor {
		facts.Only = by.Member
	}
	r := factReader{by: by, facts: facts, now: a.node.Now()}
	if since.Size > 0 && since.Only == facts.Only {
		if changed := a.touchedSince(since.Size, head.Size); changed != nil {
			complete := false
			err := a.node.View(func(v contracts.View) error {
				r.View, facts.Time = v, v.Time()
				complete = r.changes(changed, since.Size)
				return nil
			})
			if err != nil || complete {
				return facts, err
			}
		}
	}
	return facts, inTurn(func() error {
		return a.node.View(func(v contracts.View) error {
			r.View, facts.Time = v, v.Time()
			r.whole()
			return nil
		})
	})
}

// touched names the records that some statements may have changed.
type touched struct {
	keys     map[pki.KeyID]bool
	subjects map[string]bool
	// members stands for every member, with its own subject and keys.
	members bool
}

// touchedSince returns nil if it cannot tell.
func (a *API) touchedSince(from, to uint64) *touched {
	t := &touched{keys: map[pki.KeyID]bool{}, subjects: map[string]bool{}}
	if from == to {
		return t
	}
	read := 0
	for logged, err := range a.node.Find(chain.Query{Statements: true, From: from}) {
		if err == nil && logged.Index >= to {
			break
		}
		if read++; err != nil || read > maxFactChanges || t.add(logged.Bytes) != nil {
			return nil
		}
	}
	return t
}

func (t *touched) add(encoded []byte) error {
	e, err := entry.Parse(encoded)
	if err != nil || e.Statement.Outcome != uint16(contracts.OK) {
		return err
	}
	said, err := contracts.ReadStatement(e.Statement.JWS)
	if err != nil {
		return err
	}
	switch body := said.Body.(type) {
	case contracts.RegisterKey:
		t.keys[body.Key.ID()], t.subjects[body.Subject] = true, true
	case contracts.RotateKey:
		t.keys[body.Old], t.keys[body.Key.ID()] = true, true
	case contracts.RevokeKey:
		t.keys[body.Key] = true
	case contracts.SetSubject:
		t.subjects[body.Subject] = true
	case contracts.Propose, contracts.Vote:
		t.members = true
	}
	return nil
}

// A factReader fills in facts from one view of the state.
type factReader struct {
	contracts.View
	by    contracts.Caller
	facts *api.Facts
	now   time.Time
}

func (r factReader) whole() {
	r.facts.Whole, r.facts.Members = true, r.Members()
	for _, m := range r.facts.Members {
		for _, s := range r.Subjects(m.Name) {
			r.facts.Subjects = append(r.facts.Subjects, s)
			r.addKeys(r.KeysOf(s.Name)...)
		}
	}
	for _, a := range r.Agreements(r.by, "", 0, math.MaxInt) {
		if !(&api.AgreementFact{Agreement: a}).Forgotten(r.now) {
			r.addAgreement(a)
		}
	}
	r.addContracts()
	r.addMarkets()
	r.addPolicies()
}

// changes adds nothing unless it can add every change.
func (r factReader) changes(t *touched, since uint64) (complete bool) {
	agreements, complete := r.AgreementsChanged(since)
	if !complete {
		return false
	}
	if t.members {
		r.facts.Members = r.Members()
	}
	for _, m := range r.facts.Members {
		t.subjects[m.Name] = true
		r.addKeys(r.KeysOf(m.Name)...)
	}
	for _, name := range slices.Sorted(maps.Keys(t.subjects)) {
		if s, exists := r.Subject(name); exists {
			r.facts.Subjects = append(r.facts.Subjects, s)
		}
	}
	for id := range t.keys {
		if key, exists := r.Key(id); exists {
			r.addKeys(key)
		}
	}
	for _, id := range agreements {
		if a, _ := r.Agreement(id); r.MaySee(a, r.by) {
			r.addAgreement(a)
		}
	}
	// Which contract grants are in force also depends on the members' statuses.
	if t.members || r.ContractGrantsChanged() >= since {
		r.addContracts()
	}
	if t.members || r.MarketsChanged() >= since {
		r.addMarkets()
	}
	if r.PoliciesChanged() >= since {
		r.addPolicies()
	}
	return true
}

func (r factReader) addKeys(keys ...contracts.Key) {
	for _, key := range keys {
		key.History = nil
		r.facts.Keys = append(r.facts.Keys, key)
	}
}

// addAgreement copies field by field, so that one added later is not given away.
func (r factReader) addAgreement(a contracts.Agreement) {
	if a.Version == 0 {
		return
	}
	fact := api.AgreementFact{Relayed: a.Terms.Relayed(), Agreement: contracts.Agreement{
		ID: a.ID, Provider: a.Provider, Consumer: a.Consumer, Version: a.Version,
		Starts: a.Starts, Expires: a.Expires, Terminates: a.Terminates, SuspendedBy: a.SuspendedBy, Closed: a.Closed,
		Meter: contracts.Meter{Exhausted: a.Meter.Exhausted},
		Terms: contracts.Terms{
			Topics: a.Terms.Topics, Exchanges: a.Terms.Exchanges, Queues: a.Terms.Queues, Publish: a.Terms.Publish,
			Attributes: a.Terms.Attributes, Purpose: a.Terms.Purpose, Observer: a.Terms.Observer,
		},
	}}
	// A denial says whether the quota or the budget ran out, and this tells them apart.
	if quota := a.Quota(); quota > 0 && a.Meter.Billed >= quota {
		fact.Terms.Quota, fact.Meter.Billed = quota, quota
	}
	r.facts.Agreements = append(r.facts.Agreements, fact)
}

func (r factReader) addContracts() {
	// Those that ran out lately are there to explain a denial.
	grants := slices.DeleteFunc(r.ContractGrants(r.now.Add(-api.EndedKept)), func(g contracts.ContractGrant) bool {
		return !r.by.Auditor && !r.IsContractParty(r.by.Member, g.Contract)
	})
	r.facts.Contracts = &api.ContractFacts{Grants: grants}
}

func (r factReader) addMarkets() {
	r.facts.Markets = new(api.MarketFacts)
	for _, m := range r.Markets(r.now) {
		if r.by.Auditor || m.Has(r.by.Member) {
			maps.DeleteFunc(m.Participants, func(_ string, p contracts.Participation) bool { return p != contracts.Joined })
			m.Description = ""
			r.facts.Markets.Markets = append(r.facts.Markets.Markets, m)
		}
	}
}

func (r factReader) addPolicies() {
	all := new(api.PolicyFacts)
	for _, p := range r.Policies() {
		if r.by.SeesPoliciesOf(p.Owner) {
			all.InForce = append(all.InForce, p)
		} else if !slices.Contains(all.Withheld, p.Owner) {
			all.Withheld = append(all.Withheld, p.Owner)
		}
	}
	r.facts.Policies = all
}

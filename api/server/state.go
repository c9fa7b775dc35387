package server

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// maxStateRecords bounds the subjects and keys in one answer, and apart from those its agreements.
const maxStateRecords = 50_000

func (a *API) state(ctx context.Context, c *call, in *struct {
	Index  string    `query:"index" pattern:"^[0-9]{1,16}$" doc:"Just after this entry, at its time"`
	Time   time.Time `query:"time" doc:"After all that was logged up to and at this time. With neither, the present"`
	Member string    `query:"member" doc:"Only this member, or this one subject of it"`
}) (*reply[api.State], error) {
	if err := topic.CheckSubject(in.Member); in.Member != "" && err != nil {
		return nil, badRequest("member: %v", err)
	}
	s := api.State{Members: []contracts.Member{}, Subjects: []contracts.Subject{}, Keys: []api.PastKey{}, Agreements: []api.PastAgreement{}}
	var err error
	if s.Size, s.Time, err = a.moment(in.Index, in.Time); err != nil {
		return nil, err
	}
	return view(a, func(v contracts.View) (*reply[api.State], error) {
		if _, known := v.Subject(in.Member); in.Member != "" && !known {
			return nil, a.absent("there is no member or subject %q", in.Member)
		}
		r := recollection{State: &s, now: v, then: contracts.Past{State: v, Size: s.Size}, only: in.Member}
		if err := r.addMembers(ctx); err != nil {
			return nil, err
		}
		err := r.addAgreements(ctx, c.Caller)
		return replyWith(s), err
	})
}

// moment returns the size of the log and the time that a request means.
func (a *API) moment(index string, at time.Time) (uint64, time.Time, error) {
	head, err := a.node.Checkpoint()
	switch {
	case err != nil:
		return 0, at, err
	case index != "" && !at.IsZero():
		return 0, at, badRequest("give an index or a time, not both")
	case index != "":
		last, _ := strconv.ParseUint(index, 10, 64) // It has matched its pattern.
		if last >= head.Size {
			return 0, at, a.absent("the log has no entry %d", last)
		}
		at, err := timeAt(a.node, last)
		return last + 1, at, err
	case at.After(a.node.Now().Add(leeway)):
		return 0, at, badRequest("the time %s is in the future", at.Format(time.RFC3339))
	}
	at = cmp.Or(at, a.node.Now()).UTC()
	size, err := a.node.IndexWithin(at.Add(time.Nanosecond), 0, head.Size)
	if err == nil && size == head.Size {
		_, err = a.current()
	}
	return size, at, err
}

// A recollection fills in a past state.
type recollection struct {
	*api.State
	now  contracts.View
	then contracts.Past
	only string
}

func (r recollection) addMembers(ctx context.Context) error {
	for _, m := range r.then.Members() {
		if !wire.Names(topic.Owner(r.only), m.Name) {
			continue
		}
		r.Members = append(r.Members, m)
		// No subject is ever forgotten.
		for _, present := range r.now.Subjects(m.Name) {
			if err := ctx.Err(); err != nil {
				return err
			}
			if wire.Names(r.only, present.Name) {
				r.addSubject(present.Name, m.Status)
			}
			if len(r.Subjects)+len(r.Keys) > maxStateRecords {
				return tooWide("there were more than %d subjects and keys; name a member or a subject", maxStateRecords)
			}
		}
	}
	return nil
}

func (r recollection) addSubject(name string, member contracts.Status) {
	if subject, existed := r.then.Subject(name); existed {
		r.Subjects = append(r.Subjects, subject)
		for _, id := range r.then.KeysOf(name) {
			r.Keys = append(r.Keys, r.key(id, member))
		}
	}
}

func (r recollection) key(id pki.KeyID, member contracts.Status) api.PastKey {
	terms, _ := r.then.Key(id)
	k := api.PastKey{ID: id, KeyTerms: terms}
	// A key that is not for signing is judged as one that is.
	terms.Purposes = []contracts.Purpose{contracts.PurposeSign}
	k.Standing = terms.Standing(member, nil, topic.Owner(terms.Subject), r.Time).String()
	if present, _ := r.now.Key(id); present.Revoked != nil && !present.Revoked.CompromisedSince.After(r.Time) {
		k.CompromisedSince = present.Revoked.CompromisedSince
	}
	return k
}

func (r recollection) addAgreements(ctx context.Context, by contracts.Caller) error {
	for a := range r.then.Agreements() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if r.only != "" && !a.Party(topic.Owner(r.only)) {
			continue
		}
		if present, _ := r.now.Agreement(a.ID); !r.now.MaySee(present, by) {
			continue
		}
		if len(r.Agreements) == maxStateRecords {
			return tooWide("there were more than %d agreements; name a member", maxStateRecords)
		}
		inForce, _ := a.InForce(r.Time)
		r.Agreements = append(r.Agreements, api.PastAgreement{
			ID: a.ID, Provider: a.Provider, Consumer: a.Consumer, State: a.StateAt(r.Time), InForce: inForce, Barred: a.Barred,
			Version: a.Version, Entry: a.Entry, Topics: a.Terms.Topics, Starts: a.Starts, Ends: a.Ends(),
		})
	}
	return nil
}

package server

import (
	"context"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func (a *API) addAgreementRoutes() {
	add(a, route{id: "agreements", method: get, path: "/v1/agreements", access: callers, scans: true,
		summary: "The offers and agreements that the caller may see"}, a.listAgreements)
	add(a, route{id: "agreement", method: get, path: "/v1/agreements/{id}", access: callers,
		summary: "One offer or agreement"}, a.agreement)
	add(a, route{id: "books", method: get, path: "/v1/agreements/{id}/books", access: callers, scans: true,
		summary: "An agreement's terms, events, charges, acknowledgements and disputes"}, a.books)
	add(a, route{id: "accounts", method: get, path: "/v1/accounts", access: callers,
		summary: "The credits of the caller's member or, for an auditor, of every member"}, a.accounts)
}

func (a *API) listAgreements(_ context.Context, c *call, in *struct {
	Party string `query:"party" doc:"Only those that concern this member"`
	From  uint64 `query:"from" doc:"The first id to consider"`
	Limit int    `query:"limit" minimum:"1" maximum:"500" default:"500"`
}) (*reply[wire.Page[contracts.Agreement]], error) {
	if err := topic.CheckMember(in.Party); in.Party != "" && err != nil {
		return nil, badRequest("the party: %v", err)
	}
	return view(a, func(v contracts.View) (*reply[wire.Page[contracts.Agreement]], error) {
		p := wire.Page[contracts.Agreement]{Items: []contracts.Agreement{}}
		p.Items = append(p.Items, v.Agreements(c.Caller, in.Party, max(in.From, 1)-1, in.Limit+1)...)
		if len(p.Items) > in.Limit {
			p.Items, p.Next = p.Items[:in.Limit], p.Items[in.Limit].ID
		}
		return replyWith(p), nil
	})
}

type agreementID struct {
	ID uint64 `path:"id"`
}

// visibleAgreement gives one answer for what is hidden and what does not exist.
func (a *API) visibleAgreement(v contracts.View, c *call, id uint64) (contracts.Agreement, error) {
	found, exists := v.Agreement(id)
	if !exists || !v.MaySee(found, c.Caller) {
		return found, a.absent("there is no offer or agreement %d that %s may see", id, c.Subject)
	}
	return found, nil
}

func (a *API) agreement(_ context.Context, c *call, in *agreementID) (*reply[contracts.Agreement], error) {
	found, err := view(a, func(v contracts.View) (contracts.Agreement, error) { return a.visibleAgreement(v, c, in.ID) })
	return replyWith(found), err
}

func (a *API) books(_ context.Context, c *call, in *struct {
	ID   uint64 `path:"id"`
	From uint64 `query:"from" doc:"The next of the page before"`
}) (*reply[contracts.Books], error) {
	return view(a, func(v contracts.View) (*reply[contracts.Books], error) {
		if _, err := a.visibleAgreement(v, c, in.ID); err != nil {
			return nil, err
		}
		books, _ := v.Books(in.ID, in.From)
		return replyWith(books), nil
	})
}

func (a *API) accounts(_ context.Context, c *call, _ *none) (*reply[wire.List[contracts.Account]], error) {
	all, err := view(a, func(v contracts.View) (all []contracts.Account, _ error) {
		for _, m := range v.Members() {
			if c.Auditor || m.Name == c.Member {
				all = append(all, v.Account(m.Name))
			}
		}
		return all, nil
	})
	return listOf(all), err
}

// addAgreements tells a watcher which of the agreements that it may see have
// changed since an index. The state may be a little ahead of the event's
// checkpoint; such a change is then reported twice, which does no harm.
func (a *API) addAgreements(event *wire.KeyEvent, c *call, from uint64) {
	err := a.node.View(func(v contracts.View) error {
		ids, complete := v.AgreementsChanged(from)
		event.All = !complete
		for _, id := range ids {
			if changed, _ := v.Agreement(id); v.MaySee(changed, c.Caller) {
				event.Agreements = append(event.Agreements, id)
			}
		}
		return nil
	})
	event.All = event.All || err != nil
}

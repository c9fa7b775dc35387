package server

import (
	"context"
	"slices"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/contracts"
)

// pageOf reads one record more than a page holds, to learn where the next begins.
func pageOf[T any](in params.Paging, read func(after uint64, limit int) []T, index func(T) uint64) *reply[wire.Page[T]] {
	p := wire.Page[T]{Items: append([]T{}, read(max(in.From, 1)-1, in.Limit+1)...)}
	if len(p.Items) > in.Limit {
		p.Items, p.Next = p.Items[:in.Limit], index(p.Items[in.Limit])
	}
	return replyWith(p)
}

func (a *API) listTemplates(context.Context, *call, *none) (*reply[wire.List[contracts.Template]], error) {
	all, err := view(a, func(v contracts.View) ([]contracts.Template, error) { return v.Templates(), nil })
	for i := range all {
		all[i].Source = ""
	}
	return listOf(all), err
}

func (a *API) template(_ context.Context, _ *call, in *struct {
	Name string `path:"name" maxLength:"64"`
}) (*reply[contracts.Template], error) {
	return view(a, func(v contracts.View) (*reply[contracts.Template], error) {
		t, ok := v.Template(in.Name)
		if !ok {
			return nil, a.absent("no template %q is admitted", in.Name)
		}
		return replyWith(t), nil
	})
}

func (a *API) listContracts(_ context.Context, c *call, in *params.Paging) (*reply[wire.Page[contracts.Contract]], error) {
	party := c.Member
	if c.Auditor {
		party = ""
	}
	return view(a, func(v contracts.View) (*reply[wire.Page[contracts.Contract]], error) {
		return pageOf(*in, func(after uint64, limit int) []contracts.Contract {
			found := v.Contracts(party, after, limit)
			for i := range found {
				found[i].Status = found[i].StatusAt(a.node.Now())
			}
			return found
		}, func(found contracts.Contract) uint64 { return found.ID }), nil
	})
}

func (a *API) visibleContract(v contracts.View, c *call, id uint64) (contracts.Contract, error) {
	found, ok := v.Contract(id)
	if !ok {
		return found, a.absent("there is no contract %d", id)
	}
	if _, isParty := found.RoleOf(c.Member); !isParty && !c.Auditor {
		return found, forbidden("%s is not a party to contract %d", c.Member, id)
	}
	found.Status = found.StatusAt(a.node.Now())
	return found, nil
}

func (a *API) contract(_ context.Context, c *call, in *struct {
	ID uint64 `path:"id"`
}) (*reply[contracts.Contract], error) {
	found, err := view(a, func(v contracts.View) (contracts.Contract, error) { return a.visibleContract(v, c, in.ID) })
	return replyWith(found), err
}

func (a *API) contractSteps(_ context.Context, c *call, in *struct {
	ID    uint64 `path:"id"`
	Since uint64 `query:"since" doc:"Leave out the steps before this index"`
	params.Paging
}) (*reply[wire.Page[contracts.ContractStep]], error) {
	in.From = max(in.From, in.Since)
	return view(a, func(v contracts.View) (*reply[wire.Page[contracts.ContractStep]], error) {
		if _, err := a.visibleContract(v, c, in.ID); err != nil {
			return nil, err
		}
		read := func(after uint64, limit int) []contracts.ContractStep { return v.ContractSteps(in.ID, after, limit) }
		return pageOf(in.Paging, read, func(s contracts.ContractStep) uint64 { return s.Index }), nil
	})
}

func (a *API) contractGrants(_ context.Context, c *call, _ *none) (*reply[api.ContractGrants], error) {
	return view(a, func(v contracts.View) (*reply[api.ContractGrants], error) {
		now := a.node.Now()
		grants := slices.DeleteFunc(v.ContractGrants(now), func(g contracts.ContractGrant) bool {
			return !c.Auditor && !v.IsContractParty(c.Member, g.Contract)
		})
		return replyWith(api.ContractGrants{At: now, Changed: v.ContractGrantsChanged(), Grants: append([]contracts.ContractGrant{}, grants...)}), nil
	})
}

func (a *API) dryRun(_ context.Context, c *call, in *struct{ Body wire.DryRun }) (*reply[contracts.Preview], error) {
	body, err := contracts.ParseContractBody(in.Body.Type, in.Body.Body)
	if err != nil {
		return nil, err
	}
	return view(a, func(v contracts.View) (*reply[contracts.Preview], error) {
		p, err := a.node.Rules().DryRun(v, a.node.Now(), c.Caller, body)
		if err != nil {
			return nil, err
		}
		// Anyone may close an expired contract, but only its parties may read it.
		if p.Contract != nil && !c.Auditor {
			if _, isParty := p.Contract.RoleOf(c.Member); !isParty {
				p = &contracts.Preview{Outcome: p.Outcome}
			}
		}
		return replyWith(*p), nil
	})
}

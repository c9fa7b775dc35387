package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/contracts"
)

func (a *API) addPolicyRoutes() {
	add(a, route{id: "policies", method: get, path: "/v1/policies", access: callers, scans: true,
		summary: "The access policies in force that the caller may read"}, a.listPolicies)
	add(a, route{id: "policy-history", method: get, path: "/v1/policies/{name}", access: callers, scans: true,
		summary: "Every version of one policy"}, a.policyHistory)
}

// pageAmong pages through records that are all in hand, in log order.
func pageAmong[T any](in params.Paging, all []T, index func(T) uint64) *reply[wire.Page[T]] {
	slices.SortFunc(all, func(x, y T) int { return cmp.Compare(index(x), index(y)) })
	return pageOf(in, func(after uint64, limit int) []T {
		rest := slices.DeleteFunc(all, func(record T) bool { return index(record) <= after })
		return rest[:min(limit, len(rest))]
	}, index)
}

func (a *API) listPolicies(_ context.Context, c *call, in *params.Paging) (*reply[wire.Page[contracts.Policy]], error) {
	return view(a, func(v contracts.View) (*reply[wire.Page[contracts.Policy]], error) {
		visible := slices.DeleteFunc(v.Policies(), func(p contracts.Policy) bool { return !c.SeesPoliciesOf(p.Owner) })
		return pageAmong(*in, visible, func(p contracts.Policy) uint64 { return p.Index }), nil
	})
}

func (a *API) policyHistory(_ context.Context, c *call, in *struct {
	Name  string `path:"name" maxLength:"64"`
	Owner string `query:"owner" maxLength:"255" doc:"A member; without it, the consortium"`
	From  uint64 `query:"from" doc:"The first version to return"`
	Limit int    `query:"limit" minimum:"1" maximum:"200" default:"200"`
}) (*reply[wire.Page[contracts.Policy]], error) {
	if !c.SeesPoliciesOf(in.Owner) {
		return nil, forbidden("the policies of %q are for that member, brokers and auditors", in.Owner)
	}
	return view(a, func(v contracts.View) (*reply[wire.Page[contracts.Policy]], error) {
		if _, ok := v.Policy(in.Owner, in.Name); !ok {
			return nil, a.absent("%s has never had a policy %q", cmp.Or(in.Owner, "the consortium"), in.Name)
		}
		read := func(after uint64, limit int) []contracts.Policy {
			return v.PolicyHistory(in.Owner, in.Name, after, limit)
		}
		return pageOf(params.Paging{From: in.From, Limit: in.Limit}, read, func(p contracts.Policy) uint64 { return uint64(p.Version) }), nil
	})
}

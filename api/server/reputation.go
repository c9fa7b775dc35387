package server

import (
	"context"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

func (a *API) listReputations(context.Context, *call, *none) (*reply[wire.List[contracts.Reputation]], error) {
	all, err := view(a, func(v contracts.View) (all []contracts.Reputation, _ error) {
		now := a.node.Now()
		for _, m := range v.Members() {
			r := contracts.NewReputation(m.Name, v.Ratings(m.Name), now)
			r.Ratings = nil
			all = append(all, r)
		}
		return all, nil
	})
	return listOf(all), err
}

func (a *API) reputation(_ context.Context, _ *call, in *struct {
	Member string `path:"member" maxLength:"255"`
}) (*reply[contracts.Reputation], error) {
	return view(a, func(v contracts.View) (*reply[contracts.Reputation], error) {
		if _, ok := v.Member(in.Member); !ok {
			return nil, a.absent("there is no member %q", in.Member)
		}
		return replyWith(contracts.NewReputation(in.Member, v.Ratings(in.Member), a.node.Now())), nil
	})
}

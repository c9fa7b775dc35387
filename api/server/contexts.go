package server

import (
	"context"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

func (a *API) addContextRoutes() {
	add(a, route{id: "contexts", method: get, path: "/v1/contexts/{member}", access: callers,
		summary: "The JSON-LD contexts that a member has pinned"}, a.listContexts)
}

func (a *API) listContexts(ctx context.Context, _ *call, in *struct {
	Member string `path:"member" maxLength:"255"`
}) (*reply[wire.List[contracts.ContextPin]], error) {
	pins, err := view(a, func(v contracts.View) ([]contracts.ContextPin, error) {
		if _, ok := v.Member(in.Member); !ok {
			return nil, a.absent("there is no member %q", in.Member)
		}
		return v.Contexts(in.Member), nil
	})
	if err != nil {
		return nil, err
	}
	// The client will ask for each pin's receipt, which needs the quorum's signatures.
	var size uint64
	for _, pin := range pins {
		size = max(size, pin.Index+1)
	}
	return listOf(pins), a.reach(ctx, size)
}

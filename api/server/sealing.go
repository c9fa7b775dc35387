package server

import (
	"context"
	"slices"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

func (a *API) addSealingRoutes() {
	add(a, route{id: "authority", method: get, path: "/v1/sealing/{owner}/authority", access: callers,
		summary: "The receipt of a member's newest sealing parameters"}, a.authority)
	add(a, route{id: "data-key", method: get, path: "/v1/sealing/{owner}/data-keys/{id}", access: callers,
		summary: "The receipt of a wrapped data key"}, a.dataKey)
	add(a, route{id: "epoch", method: get, path: "/v1/sealing/{owner}/epoch", access: callers,
		summary: "The present epoch of an agreement or group"}, a.epoch)
	add(a, route{id: "issued-keys", method: get, path: "/v1/sealing/{owner}/issued-keys", access: callers, scans: true,
		summary: "Who holds an epoch"}, a.listIssuedKeys)
	add(a, route{id: "issued-key", method: get, path: "/v1/sealing/{owner}/issued-keys/{key}", access: callers,
		summary: "The receipt of the attribute key that was last sent to a registered key"}, a.issuedKey)
}

func sealScope(q params.ScopeQuery) (contracts.SealScope, error) {
	s := contracts.SealScope{Agreement: q.Agreement, Group: q.Group}
	if err := s.Check(); err != nil {
		return s, badRequest("%v", err)
	}
	return s, nil
}

// receiptOf answers with the receipt of the entry that find points to.
func (a *API) receiptOf(ctx context.Context, find func(contracts.View) (uint64, error)) (*reply[wire.Receipt], error) {
	index, err := view(a, find)
	if err != nil {
		return nil, err
	}
	// The state is a moment ahead of the quorum's signatures.
	if err := a.reach(ctx, index+1); err != nil {
		return nil, err
	}
	r, err := a.node.Receipt(index)
	if err != nil {
		return nil, err
	}
	return replyWith[wire.Receipt](r.Marshal()), nil
}

func (a *API) authority(ctx context.Context, _ *call, in *struct {
	Owner string `path:"owner" maxLength:"255"`
}) (*reply[wire.Receipt], error) {
	return a.receiptOf(ctx, func(v contracts.View) (uint64, error) {
		authority, ok := v.Authority(in.Owner)
		if !ok {
			return 0, a.absent("%q has published no sealing parameters", in.Owner)
		}
		return authority.Index, nil
	})
}

// dataKey answers any member. As with a digest, to know the id is to hold a message.
func (a *API) dataKey(ctx context.Context, _ *call, in *struct {
	Owner string `path:"owner" maxLength:"255"`
	ID    string `path:"id" maxLength:"64"`
}) (*reply[wire.Receipt], error) {
	var id contracts.DataKeyID
	if err := id.UnmarshalText([]byte(in.ID)); err != nil {
		return nil, badRequest("%v", err)
	}
	return a.receiptOf(ctx, func(v contracts.View) (uint64, error) {
		key, ok := v.DataKey(in.Owner, id)
		if !ok {
			return 0, a.absent("%q has published no data key %s", in.Owner, id)
		}
		return key.Index, nil
	})
}

func (a *API) epoch(_ context.Context, c *call, in *params.ScopeQuery) (*reply[contracts.Epoch], error) {
	scope, err := sealScope(*in)
	if err != nil {
		return nil, err
	}
	return view(a, func(v contracts.View) (*reply[contracts.Epoch], error) {
		if !v.SeesScope(scope, c.Caller) {
			return nil, a.absent("there is no %s that %s may see", scope, c.Member)
		}
		return replyWith(v.Epoch(in.Owner, scope)), nil
	})
}

func (a *API) listIssuedKeys(_ context.Context, c *call, in *struct {
	params.ScopeQuery
	Epoch uint64 `query:"epoch" required:"true"`
	params.Paging
}) (*reply[wire.Page[contracts.IssuedKey]], error) {
	scope, err := sealScope(in.ScopeQuery)
	if err != nil {
		return nil, err
	}
	return view(a, func(v contracts.View) (*reply[wire.Page[contracts.IssuedKey]], error) {
		visible := slices.DeleteFunc(v.IssuedKeys(in.Owner, scope, in.Epoch), func(k contracts.IssuedKey) bool { return !k.Concerns(in.Owner, c.Caller) })
		return pageAmong(in.Paging, visible, func(k contracts.IssuedKey) uint64 { return k.Index }), nil
	})
}

func (a *API) issuedKey(ctx context.Context, c *call, in *struct {
	params.ScopeQuery
	Epoch uint64 `query:"epoch" required:"true"`
	Key   string `path:"key" doc:"The RFC 7638 thumbprint of the recipient's key"`
}) (*reply[wire.Receipt], error) {
	scope, err := sealScope(in.ScopeQuery)
	if err != nil {
		return nil, err
	}
	to, err := pki.ParseKeyID(in.Key)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	return a.receiptOf(ctx, func(v contracts.View) (uint64, error) {
		key, ok := v.IssuedKey(in.Owner, scope, in.Epoch, to)
		if !ok || !key.Concerns(in.Owner, c.Caller) {
			return 0, a.absent("%q has issued nothing to key %s for epoch %d of %s that %s may see", in.Owner, to, in.Epoch, scope, c.Member)
		}
		return key.Index, nil
	})
}

// seesSharing reports whether a statement of another member's, which took effect, is
// about a policy, a context or sealing, and is one that the caller may see.
func (v *viewer) seesSharing(author string, said contracts.Body) (bool, error) {
	var scope contracts.SealScope
	switch body := said.(type) {
	case contracts.PinContext, contracts.PublishAuthority:
		return true, nil
	case contracts.PublishPolicy:
		return v.caller.SeesPoliciesOf(topic.Owner(author)), nil
	case contracts.IssueKey:
		return v.owns(body.Subject), nil
	case contracts.PublishDataKey:
		scope = body.SealScope
	case contracts.TurnEpoch:
		scope = body.SealScope
	default:
		return false, nil
	}
	if scope.Agreement == 0 {
		return true, nil
	}
	return v.seesAgreement(scope.Agreement)
}

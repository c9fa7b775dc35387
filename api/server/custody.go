package server

import (
	"context"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/api/server/internal/params"
	"github.com/counterfoil/counterfoil/contracts"
)

func (a *API) listAssets(_ context.Context, c *call, in *struct {
	After string `query:"after" maxLength:"255" doc:"The last id of the page before; an empty page is the end"`
	Limit int    `query:"limit" minimum:"1" maximum:"1000" default:"1000"`
}) (*reply[wire.List[contracts.Asset]], error) {
	now := a.node.Now()
	assets, err := view(a, func(v contracts.View) ([]contracts.Asset, error) {
		return v.Assets(in.After, in.Limit, func(asset contracts.Asset) bool { return c.Auditor || asset.Concerns(c.Member, now) }), nil
	})
	return listOf(assets), err
}

// ofAsset returns what f reads about an asset, if the caller may see it.
func ofAsset[T any](a *API, c *call, id string, f func(contracts.View, contracts.Asset) *reply[T]) (*reply[T], error) {
	return view(a, func(v contracts.View) (*reply[T], error) {
		asset, ok := v.Asset(id)
		if !ok {
			return nil, a.absent("there is no asset %q", id)
		}
		if !c.Auditor && !asset.Concerns(c.Member, a.node.Now()) {
			return nil, forbidden("%s has never held asset %q, and it is not released to it", c.Member, id)
		}
		return f(v, asset), nil
	})
}

func (a *API) asset(_ context.Context, c *call, in *params.AssetQuery) (*reply[contracts.Asset], error) {
	return ofAsset(a, c, in.ID, func(_ contracts.View, asset contracts.Asset) *reply[contracts.Asset] { return replyWith(asset) })
}

func (a *API) assetEvents(_ context.Context, c *call, in *struct {
	params.AssetQuery
	params.Paging
}) (*reply[wire.Page[contracts.AssetEvent]], error) {
	return ofAsset(a, c, in.ID, func(v contracts.View, _ contracts.Asset) *reply[wire.Page[contracts.AssetEvent]] {
		read := func(after uint64, limit int) []contracts.AssetEvent { return v.AssetEvents(in.ID, after, limit) }
		return pageOf(in.Paging, read, func(e contracts.AssetEvent) uint64 { return e.Index })
	})
}

func (a *API) custody(_ context.Context, c *call, in *params.AssetQuery) (*reply[wire.List[contracts.AssetEvent]], error) {
	return ofAsset(a, c, in.ID, func(v contracts.View, _ contracts.Asset) *reply[wire.List[contracts.AssetEvent]] {
		return listOf(v.Custody(in.ID))
	})
}

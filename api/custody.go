package api

import (
	"context"
	"iter"
	"net/url"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Assets yields, by id, the assets that the caller's member holds, has held or is
// invited to receive, or all for an auditor.
func (c *Client) Assets(ctx context.Context) iter.Seq2[contracts.Asset, error] {
	return func(yield func(contracts.Asset, error) bool) {
		for after := ""; ; {
			page, err := list[contracts.Asset](ctx, c, scanning, request{path: "/v1/assets", query: url.Values{"after": {after}}})
			if err == nil && len(page) > 0 && page[len(page)-1].ID <= after {
				err = misreported("its pages do not advance")
			}
			if err != nil {
				yield(contracts.Asset{}, err)
				return
			}
			for _, a := range page {
				if after = a.ID; !yield(a, nil) {
					return
				}
			}
			if len(page) == 0 {
				return
			}
		}
	}
}

// Asset returns an asset as a node has it.
func (c *Client) Asset(ctx context.Context, id string) (*contracts.Asset, error) {
	return get[contracts.Asset](ctx, c, reading, request{path: "/v1/asset", query: url.Values{"id": {id}}})
}

// AssetEvents yields an asset's whole history in log order, without proofs.
func (c *Client) AssetEvents(ctx context.Context, id string) iter.Seq2[contracts.AssetEvent, error] {
	return pages[contracts.AssetEvent](ctx, c, "/v1/asset/events", url.Values{"id": {id}})
}

// A CustodySignature is a statement about an asset, read from its receipt.
type CustodySignature struct {
	Index       uint64                `json:"index"`
	Time        time.Time             `json:"time"`
	Subject     string                `json:"subject"`
	Observation contracts.Observation `json:"observation,omitzero"`
}

// A Holding is one member's time with an asset.
type Holding struct {
	Holder string `json:"holder"`
	// Began is the holder's registration or receipt of the asset.
	Began CustodySignature `json:"began"`
	// Ended is the release that the next holder received or, for the last, the
	// retirement. It is nil while the member holds the asset.
	Ended *CustodySignature `json:"ended,omitzero"`
}

// Custody returns an asset's holders in order. Every signature is proved, and so
// is that each handover was signed by the holder before it. That nothing has
// happened since the last, or that no round trip is left out, is the node's word.
func (c *Client) Custody(ctx context.Context, id string) ([]Holding, error) {
	links, err := list[contracts.AssetEvent](ctx, c, reading, request{path: "/v1/asset/custody", query: url.Values{"id": {id}}})
	if err != nil {
		return nil, err
	}
	if len(links) == 0 {
		return nil, misreported("the asset has no registration")
	}
	first, began, err := custodySignature(ctx, c, links[0].Index, func(r contracts.RegisterAsset) contracts.Observation { return r.Observation })
	if err != nil {
		return nil, err
	}
	if first.Asset != id {
		return nil, misreported("entry %d registers another asset", began.Index)
	}
	chain := []Holding{{Holder: topic.Owner(began.Subject), Began: began}}
	for _, link := range links[1:] {
		if chain, err = c.extendCustody(ctx, id, chain, link); err != nil {
			return nil, err
		}
	}
	return chain, nil
}

func (c *Client) extendCustody(ctx context.Context, id string, chain []Holding, link contracts.AssetEvent) ([]Holding, error) {
	last := &chain[len(chain)-1]
	end := func(asset string, s CustodySignature) error {
		if asset != id || last.Ended != nil || s.Index <= last.Began.Index || topic.Owner(s.Subject) != last.Holder {
			return misreported("entry %d does not follow from entry %d", s.Index, last.Began.Index)
		}
		last.Ended = &s
		return nil
	}
	if link.Action == "retire" {
		retirement, retired, err := custodySignature(ctx, c, link.Index, func(r contracts.RetireAsset) contracts.Observation { return r.Observation })
		if err != nil {
			return nil, err
		}
		return chain, end(retirement.Asset, retired)
	}
	// The rules accepted the receipt, so its release is of the same asset and to its signer.
	receipt, received, err := custodySignature(ctx, c, link.Index, func(r contracts.ReceiveAsset) contracts.Observation { return r.Observation })
	if err != nil {
		return nil, err
	}
	release, released, err := c.Release(ctx, receipt.Release)
	if err != nil {
		return nil, err
	}
	if err := end(release.Asset, released); err != nil {
		return nil, err
	}
	return append(chain, Holding{Holder: release.To, Began: received}), nil
}

// Release returns, proved, the release of an asset that is logged at an index.
func (c *Client) Release(ctx context.Context, index uint64) (contracts.ReleaseAsset, CustodySignature, error) {
	return custodySignature(ctx, c, index, func(r contracts.ReleaseAsset) contracts.Observation { return r.Observation })
}

func custodySignature[B contracts.Body](ctx context.Context, c *Client, index uint64, seen func(B) contracts.Observation) (B, CustodySignature, error) {
	body, e, err := provedBody[B](ctx, c, index)
	if err != nil {
		return body, CustodySignature{}, err
	}
	return body, CustodySignature{Index: index, Time: e.Time, Subject: e.Statement.Subject, Observation: seen(body)}, nil
}

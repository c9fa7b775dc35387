package api

import (
	"context"
	"net/url"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Contexts returns the JSON-LD contexts that a member has pinned, by URL. Each pin
// is proved; that none is left out or has been replaced is the node's word.
func (c *Client) Contexts(ctx context.Context, member string) ([]contracts.ContextPin, error) {
	pins, err := list[contracts.ContextPin](ctx, c, reading, request{path: "/v1/contexts/" + url.PathEscape(member)})
	if err != nil {
		return nil, err
	}
	for i, pin := range pins {
		said, e, err := provedBody[contracts.PinContext](ctx, c, pin.Index)
		if err != nil {
			return nil, err
		}
		if topic.Owner(e.Statement.Subject) != member || said.URL != pin.URL || said.SHA256 != pin.SHA256 {
			return nil, misreported("entry %d is not that pin of %s", pin.Index, member)
		}
		pins[i].Time = e.Time
	}
	return pins, nil
}

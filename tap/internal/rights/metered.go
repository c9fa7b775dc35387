package rights

import (
	"context"
	"fmt"
	"time"
)

// Metered reports whether an agreement has a price or a quota. Whoever carries
// messages without counting them must not serve such an agreement.
func (c *Cache) Metered(ctx context.Context, agreement uint64) (bool, error) {
	d, err := c.Deal(ctx, agreement, time.Now(), func(d Deal) bool { return d.Agreement != nil })
	if err != nil {
		return false, err
	}
	if d.Agreement == nil {
		return false, fmt.Errorf("the ledger does not show agreement %d", agreement)
	}
	return d.Agreement.Terms.Metered(), nil
}

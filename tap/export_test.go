package tap

import (
	"context"

	"github.com/counterfoil/counterfoil/internal/volume"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

// These reach states that no broker or disk can be made to produce at will.

func (t *Tap) UseDisk(disk volume.FS) { t.disk = disk }

func (t *Tap) UseSpool(s *spool.Spool) { t.spool.Store(s) }

func (t *Tap) SubmitterNotice(ctx context.Context, event string) error {
	return t.submitterNotice(ctx, event, "")
}

func (t *Tap) Write(ctx context.Context, attempt func() error) error { return t.write(ctx, attempt) }

// RemembersBlockerAfterSift runs a sift that finds nothing in the way.
func (t *Tap) RemembersBlockerAfterSift(ctx context.Context) (bool, error) {
	c := consumer{source: t.sources[0]}
	c.recorded = new([32]byte)
	err := c.sift(ctx)
	return c.recorded != nil, err
}

var CauseWords = causeWords

func (g *Gateway) Waiting() bool { return g.receiver.Waiting() }

package authority

import (
	"context"

	"github.com/counterfoil/counterfoil/abe"
)

// SealWith lets a test wear a data key out without sealing 64 GiB.
func (s *Sealer) SealWith(ctx context.Context, scope Scope, use func(*abe.DataKey) ([]byte, error)) ([]byte, error) {
	return s.seal(ctx, slotName{scope: scope}, use)
}

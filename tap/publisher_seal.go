package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// SealConfig says for whom a [Publisher] seals its payloads. Ledger and Group are required.
type SealConfig struct {
	_ [0]func() // Not comparable, so that any field can be added.

	// Ledger signs as any subject of the member that owns the topics.
	Ledger *api.Client
	// Group is one that the member's authority serves.
	Group string
	// Policy narrows the readers within the group, unless it is empty.
	Policy string
}

// A sealer is a SealConfig at work.
type sealer struct {
	*authority.Sealer
	scope         authority.Scope
	policy, owner string
}

func newSealer(ctx context.Context, c SealConfig) (*sealer, error) {
	if c.Ledger == nil || c.Group == "" {
		return nil, errors.New("sealing needs a client of the ledger, and a group")
	}
	scope := authority.Scope{Group: c.Group}
	if err := cmp.Or(scope.Check(), authority.CheckPolicy(c.Policy)); err != nil {
		return nil, fmt.Errorf("sealing: %w", err)
	}
	self, err := c.Ledger.Self(ctx)
	if err != nil {
		return nil, fmt.Errorf("sealing: %w", err)
	}
	return &sealer{authority.NewSealer(authority.SealerConfig{Client: c.Ledger}), scope, c.Policy, self.Member}, nil
}

// sealAll seals all the payloads or none, waiting out a pause until ctx ends.
func (s *sealer) sealAll(ctx context.Context, onTopic string, payloads [][]byte) (sealed [][]byte, err error) {
	if topic.Owner(onTopic) != s.owner {
		return nil, fmt.Errorf("%s cannot seal on %s, since readers get their keys from a topic's owner", s.owner, onTopic)
	}
	sealed = make([][]byte, len(payloads))
	for i, payload := range payloads {
		if sealed[i], err = s.seal(ctx, onTopic, payload); err != nil {
			return nil, err
		}
	}
	return sealed, nil
}

func (s *sealer) seal(ctx context.Context, onTopic string, payload []byte) ([]byte, error) {
	var cause error
	for pause := (broker.Backoff{}); ; {
		sealed, err := s.Seal(ctx, s.scope, s.policy, onTopic, payload)
		if !errors.Is(err, authority.ErrPaused) {
			return sealed, err
		}
		if cause == nil || ctx.Err() == nil { // An attempt that was cut short explains nothing.
			cause = err
		}
		if pause.Wait(ctx) != nil {
			return nil, cause
		}
	}
}

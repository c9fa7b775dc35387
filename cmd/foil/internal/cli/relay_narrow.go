package cli

import (
	"fmt"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/policy/payload"
)

type relayNarrowCmd struct {
	ID        uint64 `arg:"" help:"The agreement."`
	Condition string `arg:"" help:"A condition on the fields that you get in the clear."`
}

func (*relayNarrowCmd) Help() string {
	return `Proposes an amendment that adds the condition and changes nothing else. The relay applies such a one at once, with no answer from the provider. A second condition replaces the first, and foil agreement withdraw takes it back. It needs an admin key of the consumer.

Example:

  foil relay narrow 42 'temperature > 30 and city == "Turkey"'`
}

func (c *relayNarrowCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	ctx := a.context()
	self, err := client.Self(ctx)
	if err != nil {
		return err
	}
	found, err := client.Agreement(ctx, c.ID)
	if err != nil {
		return err
	}
	if err := client.ProveTerms(ctx, found); err != nil {
		return err
	}
	if found.Version == 0 || found.Consumer != self.Member || !found.Terms.Relayed() {
		return withStatus(statusNo, fmt.Errorf("%d is not a signed agreement under which a relay delivers to %s", c.ID, self.Member))
	}
	if _, narrows := payload.Narrowing(*found); found.Pending != nil && !narrows {
		return withStatus(statusNo, fmt.Errorf("an amendment by %s awaits an answer, and this would replace it; settle that first", found.Pending.By))
	}
	terms := found.Terms
	if terms.Rules, err = payload.Narrowed(terms.Rules, c.Condition); err != nil {
		return err
	}
	if _, err := payload.Compile(terms); err != nil {
		return err
	}
	ack, err := client.Submit(ctx, contracts.Amend{Agreement: c.ID, Terms: terms})
	if err != nil {
		return err
	}
	return a.result(map[string]any{"agreement": c.ID, "index": ack.Index, "condition": c.Condition},
		"agreement %d now delivers only where %s", c.ID, c.Condition)
}

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/tap/cxl"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

type conversationCmd struct {
	ID     string   `arg:"" help:"The conversation-id of the agents' messages."`
	Secret []string `env:"FOIL_SECRET" sep:"none" placeholder:"PATH" help:"A privacy secret or a keyring directory, for messages logged under one."`
}

func (*conversationCmd) Help() string {
	return `Lists, in log order, every sighting that an observer marked as part of the conversation. A member sees the messages that it is party to, and an auditor all of them. The ledger holds digests, not content: "foil verify" ties a message in hand to its entry. The status is 1 if there are none.

Example:

	foil conversation order-4711`
}

func (c *conversationCmd) Run(a *app) error {
	ids, err := c.loggedIDs()
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	var all []api.Entry
	for _, id := range ids {
		part, err := client.Conversation(a.context(), id)
		if err != nil {
			return err
		}
		all = append(all, part...)
	}
	if len(all) == 0 {
		return fmt.Errorf("%w: no message of conversation %q; %s", api.ErrNotFound, c.ID, nothingSeen)
	}
	slices.SortFunc(all, func(a, b api.Entry) int { return cmp.Compare(a.Index, b.Index) })
	return a.printSightings(all, all, timeZone{})
}

// loggedIDs returns each form in which a tap may have logged the id.
func (c *conversationCmd) loggedIDs() ([]string, error) {
	if c.ID == "" {
		return nil, errors.New("the conversation's id is empty")
	}
	held, err := privacy.Load(c.Secret...)
	if err != nil {
		return nil, err
	}
	secrets, err := held.For("")
	if err != nil {
		return nil, err
	}
	ids := []string{cxl.LoggedID(c.ID)}
	for _, secret := range secrets {
		if id := privacy.Field(secret, ids[0]); !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

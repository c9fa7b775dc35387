package cli

import (
	"errors"
	"time"

	"github.com/counterfoil/counterfoil/api"
)

type consoleCmd struct{}

func (*consoleCmd) Help() string {
	return `The link signs one browser in to the first node that answers, within ten minutes. That browser may then read what this key may read, and change nothing, for eight hours or until the key is revoked. Keep the link to yourself.

Example:

	foil console`
}

func (*consoleCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	link, err := client.ConsoleLink(a.context())
	if problem, ok := errors.AsType[*api.Problem](err); ok && problem.Code == "no-route" {
		return withStatus(statusNo, errors.New("the node serves no console: console.off is set in its configuration"))
	} else if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(link)
	}
	a.sayf("open this once, before %s, to read as %s:", link.Expires.UTC().Format(time.RFC3339), link.Subject)
	a.printf("%s", link.URL)
	return nil
}

package cli

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/counterfoil/counterfoil/tap/relay"
)

type relayDeadCmd struct {
	Dir       string `required:"" placeholder:"DIR" help:"The relay's directory."`
	Agreement uint64 `placeholder:"ID" help:"Only those of one agreement."`
}

func (*relayDeadCmd) Help() string {
	return `Prints a line for each dead letter, oldest first. With --json it holds the source message too, in base64. The relay may be running.

Example:

  foil relay dead --dir relay --agreement 42`
}

func (c *relayDeadCmd) Run(a *app) error {
	for d, err := range relay.ReadDeadLetters(c.Dir) {
		switch {
		case err != nil:
		case c.Agreement != 0 && d.Agreement != c.Agreement:
		case a.JSON:
			err = a.printJSONLine(d)
		default:
			a.printf("%s  %d  %s  %s: %s", stamp(d.Time), d.Agreement, d.Topic, d.Code, d.Reason)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type relayArchiveCmd struct {
	Dir       string `required:"" placeholder:"DIR" help:"The relay's directory."`
	Agreement uint64 `placeholder:"ID" help:"Only those of one agreement."`
	Number    uint64 `placeholder:"N" help:"Print this delivery of the agreement, byte for byte."`
}

func (*relayArchiveCmd) Help() string {
	return `Prints the time, agreement, number, topic and digest of each delivery that is kept, and the digest of its source. The relay may be running.

Example:

  foil relay archive --dir relay --agreement 42 --number 7 | foil verify -`
}

func (c *relayArchiveCmd) Run(a *app) error {
	if c.Number != 0 && c.Agreement == 0 {
		return errors.New("--number needs --agreement")
	}
	for d, err := range relay.ReadArchive(c.Dir) {
		switch {
		case err != nil:
		case c.Agreement != 0 && d.Agreement != c.Agreement, c.Number != 0 && d.Number != c.Number:
		case c.Number != 0 && a.JSON:
			return a.printJSON(d)
		case c.Number != 0:
			_, err = io.WriteString(a.stdout, d.Body)
			return err
		case a.JSON:
			err = a.printJSONLine(d)
		default:
			a.printf("%s  %d  %d  %s  sha256:%x  from sha256:%x", stamp(d.Time), d.Agreement, d.Number, d.Topic, sha256.Sum256([]byte(d.Body)), d.DerivedFrom[:])
		}
		if err != nil {
			return err
		}
	}
	if c.Number != 0 {
		return withStatus(statusNo, fmt.Errorf("the archive has no delivery %d of agreement %d", c.Number, c.Agreement))
	}
	return nil
}

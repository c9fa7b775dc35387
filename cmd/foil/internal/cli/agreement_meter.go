package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

type agreementDeliverCmd struct {
	Agreement agreementArg `embed:""`
	Files     []string     `arg:"" sep:"none" help:"The messages that were delivered."`
	Topic     string       `required:"" placeholder:"TOPIC" help:"The provider's topic that they are from, which the terms must cover."`
	Type      string       `placeholder:"TYPE" help:"Their type of data, which picks the price."`
	Number    uint64       `placeholder:"N" help:"The first one's number. The default follows the highest so far. Give it, and running the command again bills nothing twice."`
}

func (*agreementDeliverCmd) Help() string {
	return `For deliveries that are made by hand, such as a one-off. The key must be the observer's that the terms name. The status is 1 unless all were billed.

Example:

	foil agreement deliver 42 --topic factory/bins/51 --type fill reading.jws`
}

func (c *agreementDeliverCmd) Run(a *app) error {
	on, err := topic.Canonical(c.Topic)
	if err != nil {
		return fmt.Errorf("--topic: %w", err)
	}
	client, before, err := c.Agreement.find(a)
	if err != nil {
		return err
	}
	if c.Number == 0 {
		c.Number = before.Meter.HighWater + 1
	}
	var claims []entry.Claim
	for i, path := range c.Files {
		body, err := a.read(path, offline.MaxMessage)
		if err != nil {
			return err
		}
		m := entry.Sighting(on, body, "", time.Now())
		m.Agreement, m.DataType, m.Number = before.ID, strings.ToLower(c.Type), c.Number+uint64(i)
		claims = append(claims, m)
	}
	if _, err := client.Log(a.context(), claims...); err != nil {
		return fmt.Errorf("logging deliveries from number %d: %w", c.Number, err)
	}
	after, err := client.Agreement(a.context(), before.ID)
	if err != nil {
		return err
	}
	numbers, billed := contracts.Range{First: c.Number, Last: c.Number + uint64(len(claims)) - 1}, after.Meter.Billed-before.Meter.Billed
	if err := a.result(map[string]any{"numbers": numbers, "billed": billed}, "logged %s; %d billed", numbersText(numbers), billed); err != nil || billed >= numbers.Len() {
		return err
	}
	return withStatus(statusNo, fmt.Errorf("not all were billed: only observer %q bills, and `foil agreement statement %d` counts the other causes", after.Terms.Observer, after.ID))
}

func numbersText(ranges ...contracts.Range) string {
	parts := make([]string, len(ranges))
	for i, r := range ranges {
		if parts[i] = fmt.Sprint(r.First); r.Last != r.First {
			parts[i] += fmt.Sprint("-", r.Last)
		}
	}
	return strings.Join(parts, ",")
}

// periodFlags choose a span of the ledger's time.
type periodFlags struct {
	Month string    `placeholder:"YYYY-MM" help:"One month, in UTC."`
	Since time.Time `placeholder:"TIME" help:"From this time on."`
	Until time.Time `placeholder:"TIME" help:"Up to, but not at, this time."`
}

func (f periodFlags) span() (from, until time.Time, err error) {
	if f.Month == "" {
		if !f.Until.IsZero() && !f.Until.After(f.Since) {
			err = errors.New("--until must be later than --since")
		}
		return f.Since, f.Until, err
	}
	if !f.Since.IsZero() || !f.Until.IsZero() {
		return from, until, errors.New("give --month, or --since and --until, not both")
	}
	from, until, err = textfile.ParseMonth(f.Month, time.UTC)
	return from, until, inFile("--month", err)
}

type agreementDeliveriesCmd struct {
	Agreement agreementArg `embed:""`
	Period    periodFlags  `embed:""`
}

func (*agreementDeliveriesCmd) Help() string {
	return `Lists every entry that names the agreement, billed or not, with the digest that lets you look for the message in your own records.

Example:

	foil agreement deliveries 42 --month 2031-03`
}

func (c *agreementDeliveriesCmd) Run(a *app) error {
	from, until, err := c.Period.span()
	if err != nil {
		return err
	}
	client, found, err := c.Agreement.find(a)
	if err != nil {
		return err
	}
	for s, err := range client.Deliveries(a.context(), found.ID, from, until) {
		if err == nil && a.JSON {
			err = a.printJSONLine(s)
		} else if err == nil {
			a.printf("number %d, type %q, seen %s by %s, %s, entry %d, %s", s.Number, s.DataType, stamp(s.Seen), s.Observer, s.Standing, s.Index, digestText(s.Digest))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

type agreementAcknowledgeCmd struct {
	Agreement agreementArg `embed:""`
	Ranges    []string     `arg:"" sep:"none" help:"Numbers and ranges of numbers."`
}

func (*agreementAcknowledgeCmd) Help() string {
	return `It needs an admin key of the consumer, or a subject with the role "agreements", and cannot be taken back. What you sign for is paid if a dispute runs to its deadline.

Example:

	foil agreement acknowledge 42 1-500 502-900`
}

func (c *agreementAcknowledgeCmd) Run(a *app) error {
	var ranges []contracts.Range
	for part := range strings.FieldsFuncSeq(strings.Join(c.Ranges, ","), func(r rune) bool { return r == ',' || r == ' ' }) {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 64)
		last, lastErr := strconv.ParseUint(to, 10, 64)
		if firstErr != nil || lastErr != nil {
			return fmt.Errorf("%.40q is not a number or a range like 1-500", part)
		}
		ranges = append(ranges, contracts.Range{First: first, Last: last})
	}
	return c.Agreement.submit(a, func(id uint64) contracts.Body { return contracts.Acknowledge{Agreement: id, Ranges: ranges} })
}

type agreementTopUpCmd struct {
	Agreement agreementArg      `embed:""`
	Credits   contracts.Credits `xor:"what" required:"" placeholder:"CREDITS" help:"As the consumer: add these to the budget."`
	Messages  uint64            `xor:"what" required:"" placeholder:"N" help:"As the provider: add these to the quota."`
}

func (*agreementTopUpCmd) Help() string {
	return `It also revives an exhausted agreement, until that is closed.

Example:

	foil agreement top-up 42 --credits 500`
}

func (c *agreementTopUpCmd) Run(a *app) error {
	return c.Agreement.submit(a, func(id uint64) contracts.Body {
		return contracts.TopUp{Agreement: id, Credits: c.Credits, Messages: c.Messages}
	})
}

type agreementDisputeCmd struct {
	Agreement agreementArg      `embed:""`
	Period    periodFlags       `embed:""`
	Refund    contracts.Credits `placeholder:"CREDITS" help:"What you ask for. The default is all that is held."`
	Reason    string            `required:"" placeholder:"TEXT" help:"One line. The ledger keeps it for ever."`
}

func (*agreementDisputeCmd) Help() string {
	return `As the consumer. Holds that time's charges which are still within their dispute window, and prints the dispute's id.

Example:

	foil agreement dispute 42 --month 2031-03 --refund 120 --reason "61-120 never came"`
}

func (c *agreementDisputeCmd) Run(a *app) error {
	from, until, err := c.Period.span()
	if err != nil {
		return err
	}
	client, found, err := c.Agreement.find(a)
	if err != nil {
		return err
	}
	ack, err := client.Submit(a.context(), contracts.OpenDispute{Agreement: found.ID, From: from, Until: until, Refund: c.Refund, Reason: c.Reason})
	if err != nil {
		return fmt.Errorf("disputing agreement %d: %w", found.ID, err)
	}
	a.sayf("the charges are held until both sides or the arbiter name a refund, or for %s", lengthText(found.Terms.DisputeDeadline()))
	return a.result(map[string]uint64{"agreement": found.ID, "dispute": ack.Index}, "%d", ack.Index)
}

type agreementResolveCmd struct {
	Agreement agreementArg      `embed:""`
	Dispute   uint64            `arg:"" help:"The dispute's id."`
	Refund    contracts.Credits `required:"" placeholder:"CREDITS" help:"How much of the held charges goes back to the consumer."`
	Reason    string            `placeholder:"TEXT" help:"One line. The ledger keeps it for ever."`
}

func (*agreementResolveCmd) Help() string {
	return `From the arbiter, this decides the dispute. From a party, it does so once the provider concedes as much as the consumer claims.

Example:

	foil agreement resolve 42 977 --refund 60`
}

func (c *agreementResolveCmd) Run(a *app) error {
	return c.Agreement.submit(a, func(id uint64) contracts.Body {
		return contracts.ResolveDispute{Agreement: id, Dispute: c.Dispute, Refund: c.Refund, Reason: c.Reason}
	})
}

type agreementCloseCmd struct {
	Agreement agreementArg `embed:""`
	Waive     bool         `help:"Do not wait. The consumer pays all undisputed charges now. The provider of an ended agreement gives up deliveries that are not logged yet."`
}

func (*agreementCloseCmd) Help() string {
	return `Pays the charges whose dispute window has closed, and decides disputes that are past their deadline. After the end and the grace period, it returns the unspent budget. It never ends an agreement that is in force, so it can be run every day.

Example:

	foil agreement close 42`
}

func (c *agreementCloseCmd) Run(a *app) error {
	return c.Agreement.submit(a, func(id uint64) contracts.Body { return contracts.Close{Agreement: id, Waive: c.Waive} })
}

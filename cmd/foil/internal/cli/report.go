package cli

import (
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/api"
)

// nothingSeen keeps an empty report from passing for a clean one.
const nothingSeen = "only auditors see entries that their member is not party to"

type gapsCmd struct {
	Topic    string      `placeholder:"PATTERN" help:"Only these topics."`
	Observer string      `placeholder:"NAME" help:"Only this subject's or member's sightings."`
	All      bool        `help:"List the streams that are whole too."`
	Window   windowFlags `embed:""`
}

func (*gapsCmd) Help() string {
	return `A stream is what one observer logged of one publisher's run on one topic. A gap is a sequence number that it lacks; what is missing after the last number cannot be seen. Only keys in good standing count, and neither deliveries nor signatures that the observer found false do. The status is 1 if anything is missing. Repeats are listed, and do not change the status.

Example:

	foil gaps --topic 'factory/#' --last 24h`
}

func (c *gapsCmd) Run(a *app) error {
	filter, err := c.Window.filter(c.Topic, c.Observer)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	streams, err := client.Gaps(a.context(), filter)
	if err != nil {
		return err
	}
	var shown []api.Stream
	var missing, repeats, unchecked uint64
	for _, s := range streams {
		missing, repeats, unchecked = missing+s.Missing, repeats+s.Repeats, unchecked+s.Unchecked
		if c.All || s.Missing > 0 || s.Repeats > 0 {
			shown = append(shown, s)
		}
	}
	if err := a.printStreams(shown); err != nil {
		return err
	}
	if len(streams) == 0 {
		a.sayf("found no signed messages; %s", nothingSeen)
	} else {
		a.sayf("%s: %d missing, %d repeated", counted(len(streams), "stream"), missing, repeats)
	}
	if unchecked > 0 {
		a.sayf("warning: the observer did not check the signatures of %d sightings; a forgery among them may hide or invent a gap", unchecked)
	}
	if missing > 0 {
		return errNo
	}
	return nil
}

func (a *app) printStreams(streams []api.Stream) error {
	if a.JSON {
		return a.printJSON(streams)
	}
	if len(streams) == 0 {
		return nil
	}
	var rows [][]string
	for _, s := range streams {
		rows = append(rows, []string{
			s.Observer, s.Subject, s.Topic, s.Run.String(), api.Range{First: s.First, Last: s.Last}.String(),
			rangesText(s.Gaps), rangesText(s.Repeated), fmt.Sprint(s.Redelivered),
		})
	}
	return a.table([]string{"OBSERVER", "SIGNER", "TOPIC", "RUN", "NUMBERS", "MISSING", "REPEATED", "REDELIVERED"}, rows)
}

func rangesText(ranges []api.Range) string {
	const shown = 8
	var parts []string
	for _, r := range ranges[:min(len(ranges), shown)] {
		parts = append(parts, r.String())
	}
	if len(ranges) > shown {
		parts = append(parts, "...")
	}
	return strings.Join(parts, ",")
}

type noticesCmd struct {
	Observer string      `placeholder:"NAME" help:"Only this subject's or member's notices."`
	Window   windowFlags `embed:""`
}

func (*noticesCmd) Help() string {
	return `A tap logs a notice when it starts, stops or reconnects, and whenever it may have missed something. A member sees its own observers' notices, and an auditor everyone's.

Example:

	foil notices --observer factory/tap --last 24h`
}

func (c *noticesCmd) Run(a *app) error {
	since, until, err := c.Window.bounds()
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	var notices []api.Entry
	var rows [][]string
	for n, err := range client.Query(a.context(), api.Query{Kinds: []string{api.KindNotice}, Observer: c.Observer, Since: since, Until: until}) {
		if err != nil {
			return err
		}
		notices = append(notices, n)
		rows = append(rows, []string{fmt.Sprint(n.Index), c.Window.Zone.stamp(n.Seen), n.Observer, n.Event, n.Detail})
	}
	switch {
	case a.JSON:
		return a.printJSON(notices)
	case len(rows) == 0:
		a.sayf("found no notices; %s", nothingSeen)
		return nil
	}
	return a.table([]string{"ENTRY", "SEEN", "OBSERVER", "EVENT", "DETAIL"}, rows)
}

type compareCmd struct {
	First  string      `arg:"" help:"An observer: a subject, or a member for all its subjects."`
	Second string      `arg:"" help:"The other observer."`
	Topic  string      `placeholder:"PATTERN" help:"Only these topics."`
	Window windowFlags `embed:""`
}

func (*compareCmd) Help() string {
	return `Two taps on the same traffic should log the same bytes on the same topics, equally often. This lists up to 100 messages for each that the other lacks. Deliveries and marked redeliveries make no difference. On live traffic, end the window in the past: one tap is always ahead. The status is 1 if they differ, or if neither logged anything.

Example:

	foil compare factory/tap recycler/tap --topic 'factory/#' --until 2026-03-02 --last 24h`
}

func (c *compareCmd) Run(a *app) error {
	filter, err := c.Window.filter(c.Topic, "")
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	got, err := client.Compare(a.context(), c.First, c.Second, filter)
	if err != nil {
		return err
	}
	if err := a.printSightings(got, append(got.A.Examples, got.B.Examples...), c.Window.Zone); err != nil {
		return err
	}
	if got.A.Seen+got.B.Seen == 0 {
		return withStatus(statusNo, fmt.Errorf("found no sightings by either observer; %s", nothingSeen))
	}
	a.sayf("%s logged %d, of which %s lacks %d", c.First, got.A.Seen, c.Second, got.A.Unmatched)
	a.sayf("%s logged %d, of which %s lacks %d", c.Second, got.B.Seen, c.First, got.B.Unmatched)
	if got.A.Unmatched+got.B.Unmatched > 0 {
		return errNo
	}
	return nil
}

// printSightings prints a table of sightings or, with --json, the whole result.
func (a *app) printSightings(result any, sightings []api.Entry, zone timeZone) error {
	if a.JSON {
		return a.printJSON(result)
	}
	if len(sightings) == 0 {
		return nil
	}
	var rows [][]string
	for _, s := range sightings {
		rows = append(rows, []string{fmt.Sprint(s.Index), zone.stamp(s.Seen), s.Observer, s.Topic, s.Standing, digestText(s.Digest)})
	}
	return a.table([]string{"ENTRY", "SEEN", "OBSERVER", "TOPIC", "STANDING", "DIGEST"}, rows)
}

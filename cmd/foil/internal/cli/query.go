package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/counterfoil/counterfoil/api"
)

type queryCmd struct {
	Select queryFlags `embed:""`

	Newest bool    `xor:"mode" help:"Begin with the newest entry."`
	Follow bool    `xor:"mode" short:"f" help:"Go on printing entries as they are logged. With no start, print only new ones."`
	Limit  *uint   `placeholder:"N" help:"Stop after this many entries; 0 for all. A table stops after 100 unless told."`
	Count  bool    `xor:"mode" help:"Count the entries over time."`
	Step   string  `placeholder:"LENGTH" help:"Count for each minute, hour, day, week, month or year, or a time that divides a day, such as 15m."`
	By     string  `placeholder:"WORD" complete:"kind,outcome,observer,signer,owner,topic,agreement" help:"Count by kind, outcome, observer, signer, owner, topic or agreement."`
	AsOf   string  `xor:"mode" type:"nonempty" placeholder:"TIME" help:"Show the members, keys and agreements as they stood at this time."`
	After  *uint64 `xor:"mode" name:"as-of-index" placeholder:"INDEX" help:"The same, just after this entry."`
	Format string  `enum:"table,jsonl,csv" default:"table" help:"One of: ${enum}. --json means jsonl, and one document for counts or a past state."`
}

func (*queryCmd) Help() string {
	return `Lists the entries that meet all the conditions. A member sees what it is party to, and an auditor everything. The answer is one node's word: "foil receipt --index" proves an entry, and "foil export" a whole query. The status is 1 if there are none.

A time may be written as 2027-03-31, 31.3.2027 14:30, "31 March 2027" or with an offset. One that could be read in two ways is refused.

Examples:

	foil query --signer factory --topic 'factory/press-7/#' --month 2027-03 --zone Europe/Berlin
	foil query --agreement 42 --format csv > deliveries.csv
	foil query --kind decision --outcome deny --follow
	foil query --kind message --last 30d --step day --by owner
	foil query --as-of '2027-03-14 09:00' --member factory`
}

func (c *queryCmd) Run(a *app) error {
	if a.JSON && c.Format == "csv" {
		return errors.New("give --json or --format csv, not both")
	} else if a.JSON {
		c.Format = "jsonl"
	}
	q, err := c.Select.query(a)
	if err != nil {
		return err
	}
	counting, past := c.Count || c.Step != "" || c.By != "", c.AsOf != "" || c.After != nil
	switch {
	case counting && (c.Newest || c.Follow || past || c.Limit != nil):
		return errors.New("a count takes none of --newest, --follow, --limit and --as-of")
	case counting:
		return c.count(a, q)
	case past:
		return c.recall(a, q)
	case c.Follow:
		return c.follow(a, q)
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	q.Newest = c.Newest
	return c.list(a, q, client.Query(a.context(), q))
}

// tableLimit keeps a query without conditions from filling a terminal.
const tableLimit = 100

func (c *queryCmd) limit() uint {
	switch {
	case c.Limit != nil:
		return *c.Limit
	case c.Format == "table" && !c.Follow:
		return tableLimit
	}
	return 0
}

func (c *queryCmd) list(a *app, q api.Query, entries iter.Seq2[api.Entry, error]) error {
	out, printed := a.entryPrinter(c.Format, c.Select.Window.Zone, c.Follow), uint(0)
	a.sayf("%s", c.Select.Window.describe(q))
	for e, err := range entries {
		if err != nil {
			return errors.Join(out.flush(), err)
		}
		if printed > 0 && printed == c.limit() {
			rest := fmt.Sprint("--from ", e.Index)
			if q.Newest {
				rest = fmt.Sprint("--to ", e.Index+1)
			}
			defer a.sayf("there are more: add %s for the next ones, or --limit 0 for all", rest)
			break
		}
		if err := out.print(e); err != nil {
			return err
		}
		if printed++; c.Follow && printed == c.limit() {
			break
		}
	}
	if err := out.flush(); err != nil || printed > 0 || c.Follow {
		return err
	}
	a.sayf("found no entries; %s", nothingSeen)
	return errNo
}

func (c *queryCmd) follow(a *app, q api.Query) error {
	if !q.Until.IsZero() || q.To != 0 {
		return errors.New("--follow has no end; leave out --until, --month and --to")
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	// This also makes a ledger that is down at the start an error.
	head, err := client.Page(a.context(), api.Query{To: 1}, 1)
	if err != nil {
		return err
	}
	if q.From == 0 && q.Since.IsZero() {
		q.From = head.Size
	}
	return c.list(a, q, func(yield func(api.Entry, error) bool) {
		next := q.From
		a.sayf("following from entry %d", next)
		for e, err := range client.Follow(a.context(), q) {
			switch {
			case errors.Is(err, context.Canceled):
				a.sayf("stopped; add --from %d to go on from here", next)
				return
			case errors.Is(err, api.ErrUnavailable):
				a.sayf("warning: %v; trying again", err)
			case !yield(e, err):
				return
			default:
				next = e.Index + 1
			}
		}
	})
}

func (c *queryCmd) count(a *app, q api.Query) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	zone := c.Select.Window.Zone
	counts, err := client.Counts(a.context(), q, api.Grouping{Step: c.Step, Zone: zone.String(), By: c.By})
	if err != nil {
		return err
	}
	a.sayf("%s", c.Select.Window.describe(q))
	if c.Format == "jsonl" {
		err = a.printJSONLine(counts)
	} else {
		err = a.printSheet(c.Format, countSheet(counts, zone, c.By))
	}
	if err != nil {
		return err
	}
	if counts.Count == 0 {
		a.sayf("found no entries; %s", nothingSeen)
		return errNo
	}
	a.sayf("%d in all; the step is %s", counts.Count, counts.Step)
	return nil
}

// countSheet has a row for each bucket or, if they are split, for each group that it has.
func countSheet(counts *api.Counts, zone timeZone, by string) sheet {
	s := sheet{columns: []string{"start", "end", "count"}}
	if by != "" {
		s.columns = slices.Insert(s.columns, 2, by)
	}
	for _, b := range counts.Buckets {
		start, end := literal(zone.stamp(b.Start)), literal(zone.stamp(b.End))
		if by == "" {
			s.rows = append(s.rows, []any{start, end, b.Count})
		}
		for _, group := range slices.SortedFunc(maps.Keys(b.By), func(x, y string) int {
			return cmp.Or(cmp.Compare(b.By[y], b.By[x]), cmp.Compare(x, y))
		}) {
			s.rows = append(s.rows, []any{start, end, group, b.By[group]})
		}
	}
	return s
}

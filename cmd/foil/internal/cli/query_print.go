package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// A sheet is rows for a table or a CSV file. A cell that is a string is taken for a
// user's text, and stays text in a spreadsheet.
type sheet struct {
	columns []string
	rows    [][]any
}

// A literal is a cell that this program wrote, such as a time.
type literal string

// printSheet prints rows as a table or as CSV, under a heading if they have columns.
func (a *app) printSheet(format string, s sheet) error {
	if format == "csv" {
		return s.writeCSV(a.stdout)
	}
	if len(s.rows) == 0 {
		return nil
	}
	var heading []string
	for _, name := range s.columns {
		heading = append(heading, strings.ToUpper(name))
	}
	rows := make([][]string, len(s.rows))
	for i, row := range s.rows {
		for _, cell := range row {
			rows[i] = append(rows[i], fmt.Sprint(cell))
		}
	}
	return a.table(heading, rows)
}

// writeCSV writes RFC 4180, in UTF-8.
func (s sheet) writeCSV(w io.Writer) error {
	var out strings.Builder
	if s.columns != nil {
		out.WriteString(strings.Join(s.columns, ",") + "\r\n")
	}
	for _, row := range s.rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if text, isText := cell.(string); !isText {
				cells[i] = fmt.Sprint(cell)
			} else if text != "" {
				cells[i] = textfile.Cell(text)
			}
		}
		out.WriteString(strings.Join(cells, ",") + "\r\n")
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// An entryPrinter prints any number of entries in bounded memory.
type entryPrinter struct {
	app    *app
	format string
	zone   timeZone
	// live is set if each entry is to show at once.
	live bool
	held sheet
}

// heldRows is how many rows of a table are lined up together.
const heldRows = 1000

func (a *app) entryPrinter(format string, zone timeZone, live bool) *entryPrinter {
	p := &entryPrinter{app: a, format: format, zone: zone, live: live}
	if format == "csv" {
		p.held.columns = entryColumns
	} else if !live {
		p.held.columns = []string{"entry", "logged", "kind", "observer", "signer", "outcome", "agreement", "digest", "summary"}
	}
	return p
}

func (p *entryPrinter) print(e api.Entry) error {
	switch p.format {
	case "jsonl":
		return p.app.printJSONLine(e)
	case "csv":
		p.held.rows = append(p.held.rows, p.record(e))
	default:
		p.held.rows = append(p.held.rows, p.row(e))
	}
	if p.live || len(p.held.rows) == heldRows {
		return p.flush()
	}
	return nil
}

func (p *entryPrinter) flush() error {
	held := p.held
	p.held = sheet{}
	return p.app.printSheet(p.format, held)
}

// unlessZero returns an empty cell for what an entry does not have.
func unlessZero[T comparable](value T, cell any) any {
	if value == *new(T) {
		return ""
	}
	return cell
}

func (p *entryPrinter) row(e api.Entry) []any {
	return []any{
		e.Index, p.zone.stamp(e.Logged), e.Kind, e.Observer, e.Signer, e.Outcome,
		unlessZero(e.Agreement, e.Agreement), unlessZero(e.Digest, e.Digest.String()[:12]), e.Summary,
	}
}

var entryColumns = []string{
	"index", "logged", "kind", "outcome", "observer", "seen", "signer", "key", "subject", "agreement",
	"topic", "digest", "size", "signature_check", "run", "seq", "delivery", "redelivered", "broker_user", "vhost", "queue",
	"conversation", "derived_from", "canonical", "secret", "data_type", "number", "type", "action", "code", "count", "policy", "summary",
}

// record returns an entry's cells under entryColumns.
func (p *entryPrinter) record(e api.Entry) []any {
	const millis = "2006-01-02T15:04:05.000Z07:00"
	digest := func(d api.Digest) any { return unlessZero(d, literal(digestText(d))) }
	d := cmp.Or(e.Decision, &api.LoggedDecision{})
	return []any{
		e.Index, literal(p.zone.format(e.Logged, millis)), e.Kind, e.Outcome, e.Observer, literal(p.zone.format(e.Seen, millis)),
		e.Signer, unlessZero(e.Key, e.Key.String()), e.Subject, unlessZero(e.Agreement, e.Agreement),
		cmp.Or(e.Topic, d.Resource), digest(e.Digest), unlessZero(e.Topic, e.Size), e.Checked,
		unlessZero(e.Checked, e.Run.String()), unlessZero(e.Checked, e.Seq),
		unlessZero(e.Delivery, "yes"), unlessZero(e.Redelivered, "yes"), e.BrokerUser, e.Vhost, e.Queue,
		e.Conversation, digest(e.DerivedFrom), digest(e.Canonical), e.Secret, e.DataType, unlessZero(e.Number, e.Number),
		cmp.Or(e.Type, e.Event), d.Action, d.Code, unlessZero(d.Count, d.Count), d.Policy, e.Summary,
	}
}

package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/cmd/foil/internal/invoice"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
)

// billingFlags choose the charges of a statement or an invoice.
type billingFlags struct {
	Agreement agreementArg `embed:""`
	Period    periodFlags  `embed:""`
	Annex     []string     `sep:"none" placeholder:"FILE" help:"The annex that holds the prices. Repeat it if they were amended."`
}

func (f billingFlags) lines(a *app) (*contracts.Books, []invoice.Line, error) {
	from, until, err := f.Period.span()
	if err != nil {
		return nil, nil, err
	}
	var annexes []*termsfile.Annex
	for _, path := range f.Annex {
		data, err := a.read(path, termsfile.MaxSize)
		if err != nil {
			return nil, nil, err
		}
		annex, err := termsfile.ParseAnnex(data)
		if err != nil {
			return nil, nil, inFile(path, err)
		}
		annexes = append(annexes, annex)
	}
	_, books, err := f.Agreement.books(a)
	if err != nil {
		return nil, nil, err
	}
	lines, err := invoice.Lines(*books, from, until, annexes...)
	return books, lines, err
}

type agreementInvoiceCmd billingFlags

func (*agreementInvoiceCmd) Help() string {
	return `There is a line for each day, type of data and version of the terms, and one for each refund. Text is written so that a spreadsheet runs none of it.

Example:

	foil agreement invoice 42 --month 2031-03 --annex prices.yaml > march.csv`
}

func (c *agreementInvoiceCmd) Run(a *app) error {
	_, lines, err := billingFlags(*c).lines(a)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(lines)
	}
	return invoice.WriteCSV(a.stdout, lines)
}

type agreementStatementCmd billingFlags

func (*agreementStatementCmd) Help() string {
	return `The totals are for the agreement's whole life, and the lines for the time that you choose.

Example:

	foil agreement statement 42 --month 2031-03`
}

func (c *agreementStatementCmd) Run(a *app) error {
	books, lines, err := billingFlags(*c).lines(a)
	if err != nil {
		return err
	}
	m := books.Agreement.Meter
	if a.JSON {
		return a.printJSON(map[string]any{
			"agreement": books.Agreement.ID, "sent": m.Sent, "acknowledged": books.Acknowledged(), "billed": m.Billed,
			"unbilled": m.Unbilled, "repeats": m.Repeats, "received": books.Received, "lines": lines, "disputes": books.Disputes,
			"unspent": m.Available, "held": m.Held, "paid": m.Paid, "returned": m.Returned,
		})
	}
	a.printf("%s", describeAgreement(books.Agreement, time.Time{}))
	if err := a.table(nil, statementRows(books)); err != nil || len(lines) == 0 {
		return err
	}
	var rows [][]string
	for _, l := range lines {
		rows = append(rows, []string{
			l.Date, l.Item, l.Type, fmt.Sprint(l.Billed), fmt.Sprint(l.Acknowledged), l.Price, strings.TrimSpace(l.Amount + " " + l.Currency), l.State,
		})
	}
	a.printf("")
	return a.table([]string{"DATE", "ITEM", "TYPE", "BILLED", "ACKNOWLEDGED", "PRICE", "AMOUNT", "STATE"}, rows)
}

func statementRows(books *contracts.Books) [][]string {
	m := books.Agreement.Meter
	rows := [][]string{
		{"sent", fmt.Sprint(m.Sent)},
		{"acknowledged", strings.TrimSuffix(fmt.Sprintf("%d (%s)", books.Acknowledged(), numbersText(books.Received...)), " ()")},
		{"billed", fmt.Sprint(m.Billed)},
	}
	for _, cause := range []struct {
		n    uint64
		text string
	}{
		{m.Unbilled.NotInForce, "while it was not in force"}, {m.Unbilled.Late, "logged after the grace period"},
		{m.Unbilled.Untrusted, "unsigned or badly signed"}, {m.Unbilled.OverLimit, "beyond the quota or the budget"},
		{m.Unbilled.OffTopic, "on a topic outside the terms"}, {m.Repeats, "with a number already used"},
	} {
		if cause.n > 0 {
			rows = append(rows, []string{"not billed", fmt.Sprint(cause.n, " ", cause.text)})
		}
	}
	for _, p := range books.Disputes {
		outcome := fmt.Sprintf("%d claimed, %d conceded, open until %s", p.Claimed, p.Conceded, stamp(p.Deadline))
		if p.Decided != 0 {
			outcome = fmt.Sprintf("%d refunded by the %s in entry %d", p.Refund, p.DecidedBy, p.Decided)
		}
		rows = append(rows, []string{fmt.Sprint("dispute ", p.ID), fmt.Sprintf("of %s, %s: %s", creditsText(p.Held), outcome, p.Reason)})
	}
	return rows
}

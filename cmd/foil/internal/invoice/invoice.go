// Package invoice turns an agreement's books into invoice lines, in credits or in
// the currency of a private annex, and writes them for a spreadsheet.
package invoice

import (
	"cmp"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// A Line is a charge for deliveries of one type on one day, or a refund.
type Line struct {
	// Date is the day, in UTC, on which the deliveries were logged or the dispute opened.
	Date      string `json:"date"`
	Agreement uint64 `json:"agreement"`
	Provider  string `json:"provider"`
	Consumer  string `json:"consumer"`
	// Item is "deliveries" or "refund". Description is the purpose, or the dispute's reason.
	Item        string `json:"item"`
	Description string `json:"description"`
	Version     int    `json:"version,omitzero"`
	Type        string `json:"type,omitzero"`
	// Numbers bound the deliveries' numbers. Acknowledged is as in
	// [contracts.Line.Acknowledged].
	Numbers      contracts.Range `json:"numbers,omitzero"`
	Billed       uint64          `json:"billed"`
	Acknowledged uint64          `json:"acknowledged"`
	// Price and Amount are exact decimals. They and Currency, which may be "credits",
	// are empty if the prices are in an annex that is not in hand.
	Price    string `json:"price,omitzero"`
	Amount   string `json:"amount,omitzero"`
	Currency string `json:"currency,omitzero"`
	// State is "held", "disputed" or "settled", or "metered" where no credits move.
	State string `json:"state"`
}

// Lines returns the lines of the charges from one time up to, but not at, another.
// A zero time sets no bound. A refund goes with the first of the charges that it is
// of. Each annex must be one that the terms name.
func Lines(b contracts.Books, from, until time.Time, annexes ...*termsfile.Annex) ([]Line, error) {
	byHash := map[contracts.Digest]*termsfile.Annex{}
	for _, annex := range annexes {
		hash := annex.Hash()
		if !slices.ContainsFunc(b.Versions, func(v contracts.SignedTerms) bool { return v.Terms.Annex == hash }) {
			return nil, fmt.Errorf("no signed terms of agreement %d name the annex sha256:%x; it is another's, or its prices or salt were changed", b.Agreement.ID, hash[:])
		}
		byHash[hash] = annex
	}
	var lines, refunds []Line
	for _, c := range b.Charges {
		if !c.Within(from, until) {
			continue
		}
		for _, l := range c.Lines {
			if l.Version < 1 || l.Version > len(b.Versions) {
				return nil, fmt.Errorf("the books have a charge under version %d of the terms, but not those terms", l.Version)
			}
			terms := b.Versions[l.Version-1].Terms
			line := newLine(b, c.Opened, "deliveries", terms.Purpose)
			line.Version, line.Type, line.Numbers = l.Version, l.Type, l.Numbers
			line.Billed, line.Acknowledged, line.State = l.Count, l.Acknowledged(b.Received), stateOf(c, terms)
			if err := line.price(l, terms, byHash[terms.Annex]); err != nil {
				return nil, err
			}
			lines = append(lines, line)
		}
		for _, p := range b.Disputes {
			if p.Refund > 0 && slices.Index(p.Charges, c.Number) == 0 {
				refund := newLine(b, p.Opened, "refund", p.Reason)
				refund.Amount, refund.Currency, refund.State = fmt.Sprint(-p.Refund), "credits", "settled"
				refunds = append(refunds, refund)
			}
		}
	}
	return append(lines, refunds...), nil
}

func newLine(b contracts.Books, at time.Time, item, description string) Line {
	a := b.Agreement
	return Line{Date: at.UTC().Format(time.DateOnly), Agreement: a.ID, Provider: a.Provider, Consumer: a.Consumer, Item: item, Description: description}
}

func stateOf(c contracts.Charges, terms contracts.Terms) string {
	switch {
	case !terms.Priced():
		return "metered"
	case c.Settled != 0:
		return "settled"
	case c.Dispute != 0:
		return "disputed"
	}
	return "held"
}

func (line *Line) price(l contracts.Line, terms contracts.Terms, annex *termsfile.Annex) error {
	if terms.Annex == (contracts.Digest{}) {
		line.Price, line.Amount, line.Currency = fmt.Sprint(l.Price), fmt.Sprint(l.Amount()), "credits"
		return nil
	}
	if annex == nil {
		return nil
	}
	for name := range annex.Prices {
		if _, counted := terms.Prices[name]; !counted {
			return fmt.Errorf("the annex prices type %q, which the terms do not have the ledger count apart", name)
		}
	}
	line.Price, line.Currency = cmp.Or(annex.Prices[l.Type], annex.Price, "0"), annex.Currency
	price, ok := new(big.Rat).SetString(line.Price)
	if !ok {
		return fmt.Errorf("the annex's price %q is not a number", line.Price)
	}
	_, decimals, _ := strings.Cut(line.Price, ".")
	line.Amount = price.Mul(price, new(big.Rat).SetUint64(l.Count)).FloatString(len(decimals))
	return nil
}

// WriteCSV writes the lines under a heading, as RFC 4180 in UTF-8.
func WriteCSV(w io.Writer, lines []Line) error {
	var out strings.Builder
	out.WriteString("date,agreement,provider,consumer,item,description,version,type,first,last,billed,acknowledged,price,amount,currency,state\r\n")
	for _, l := range lines {
		fmt.Fprintf(&out, "%s,%d,%s,%s,%s,%s,%d,%s,%d,%d,%d,%d,%s,%s,%s,%s\r\n",
			l.Date, l.Agreement, textfile.Cell(l.Provider), textfile.Cell(l.Consumer), l.Item, textfile.Cell(l.Description), l.Version, textfile.Cell(l.Type),
			l.Numbers.First, l.Numbers.Last, l.Billed, l.Acknowledged, l.Price, l.Amount, l.Currency, l.State)
	}
	_, err := io.WriteString(w, out.String())
	return err
}

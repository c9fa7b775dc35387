package invoice_test

import (
	"encoding/csv"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/cmd/foil/internal/invoice"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
)

var march = time.Date(2031, 3, 1, 0, 0, 0, 0, time.UTC)

func booksOf(terms contracts.Terms) contracts.Books {
	charges := func(number uint64, opened time.Time) contracts.Charges {
		numbers := contracts.Range{First: 3*number - 2, Last: 3 * number}
		return contracts.Charges{Number: number, Opened: opened, Lines: []contracts.Line{{Version: 1, Price: terms.Price, Count: 3, Numbers: numbers}}}
	}
	return contracts.Books{
		Agreement: contracts.Agreement{ID: 42, Provider: "factory", Consumer: "recycler"},
		Versions:  []contracts.SignedTerms{{Version: 1, Terms: terms}},
		Charges:   []contracts.Charges{charges(1, march.Add(-time.Second)), charges(2, march), charges(3, march.AddDate(0, 1, 0))},
		Received:  []contracts.Range{{First: 1, Last: 5}},
	}
}

func TestPricesComeFromTheAnnexThatWasSigned(t *testing.T) {
	annex := &termsfile.Annex{Currency: "EUR", Price: "0.1", Salt: "7QK2M4XW5ZJ3N6TR2VBY4HCD7A"}
	books := booksOf(contracts.Terms{Annex: annex.Hash()})
	lines, err := invoice.Lines(books, march, march.AddDate(0, 1, 0), annex)
	if err != nil || len(lines) != 1 || lines[0].Amount != "0.3" || lines[0].Currency != "EUR" || lines[0].Acknowledged != 2 {
		t.Errorf("got %+v, %v", lines, err)
	}
	annex.Price = "0.2"
	if _, err := invoice.Lines(books, march, time.Time{}, annex); err == nil {
		t.Error("an altered annex was used")
	}
}

func TestTextStaysText(t *testing.T) {
	for purpose, want := range map[string]string{
		`=HYPERLINK("x","y")`: `'=HYPERLINK("x","y")`, "+1": "'+1", "-2": "'-2", "@a": "'@a", " =1": "' =1", "\t=1": "' =1", "＝1": "'＝1",
		"007": "'007", "March 4": "'March 4", "TRUE": "'TRUE", "a;=1": "a;'=1", "planning, in Malmö": "planning, in Malmö",
	} {
		var out strings.Builder
		if err := invoice.WriteCSV(&out, []invoice.Line{{Description: purpose}}); err != nil {
			t.Fatal(err)
		}
		if rows, err := csv.NewReader(strings.NewReader(out.String())).ReadAll(); err != nil || rows[1][5] != want {
			t.Errorf("%q: got %q, %v", purpose, rows, err)
		}
	}
}

func ExampleLines() {
	books := booksOf(contracts.Terms{Purpose: "planning", Price: 2})
	books.Disputes = []contracts.Dispute{{Opened: march.AddDate(0, 1, 2), Charges: []uint64{2}, Refund: 2, Reason: "one never came"}}
	lines, err := invoice.Lines(books, march, march.AddDate(0, 1, 0))
	if err != nil {
		log.Fatal(err)
	}
	for _, l := range lines {
		fmt.Println(l.Date, l.Item, l.Amount, l.Currency, l.Description)
	}
	// Output:
	// 2031-03-01 deliveries 6 credits planning
	// 2031-04-03 refund -2 credits one never came
}

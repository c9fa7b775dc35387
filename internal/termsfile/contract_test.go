package termsfile_test

import (
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/termsfile"
)

const cleanContract = `template: delivery
parties: {buyer: recycler, seller: factory}
deposits: {buyer: 1000}
terms:
  due_time: 2031-03-04
  review_seconds: 2d
until: 2031-04-01
`

func TestContractsThatMeanTheSame(t *testing.T) {
	want, err := termsfile.ParseContract([]byte(cleanContract))
	if err != nil || want.Terms.String() != `{"due_time":1930348800,"review_seconds":172800}` {
		t.Fatalf("got %+v, %v", want, err)
	}
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(cleanContract, "\n", "\r\n"),
		strings.NewReplacer("2031-03-04", "4 March 2031", "2d", "48h", "2031-04-01", "01.04.2031", "1000", "1_000", "buyer: recycler", "Buyer: Recycler").Replace(cleanContract),
		`{"until":"2031-04-01T02:00:00+02:00","template":"delivery","parties":{"seller":"factory","buyer":"recycler"},
		"deposits":{"buyer":1000},"terms":{"review_seconds":172800,"due_time":1930348800}}`,
	} {
		if got, err := termsfile.ParseContract([]byte(text)); err != nil || got.Hash() != want.Hash() {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	for mention, change := range map[string][]string{
		"line 3: unknown field": {"deposits", "deposit"}, "due_time, on line 5": {"2031-03-04", "03/04/2031"},
		"1.5 is not a 64-bit integer": {"2d", "1.5"}, "until is missing": {"until: 2031-04-01", ""}, "no party's role": {"{buyer: 1000", "{payer: 1000"},
	} {
		if _, err := termsfile.ParseContract([]byte(strings.Replace(cleanContract, change[0], change[1], 1))); err == nil || !strings.Contains(err.Error(), mention) {
			t.Errorf("got %v, want a word on %s", err, mention)
		}
	}
}

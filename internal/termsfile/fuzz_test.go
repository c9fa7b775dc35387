package termsfile_test

import (
	"testing"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/termsfile"
)

// FuzzTerms reads each input as every kind of file. What is printed of one that
// is accepted must mean the same when it is read again.
func FuzzTerms(f *testing.F) {
	for _, seed := range []string{
		smallest,
		smallest + "quota: 10 000\nprices: {weight: 5}\nnotice: 2 weeks\nrules: {keep: [fill], round: 1.50}\nencryption: role:admin\n",
		`{"topics": ["factory/#"], "attributes": {"country": "NO"}, "purpose": "p", "duration_seconds": 60, "once": true}`,
		"currency: eur\nprice: 0.0025\nsalt: 0123456789abcdefghijklmn\n",
		"template: delivery\nparties: {buyer: factory}\nterms: {within_seconds: 2d, n: [1, {a: ~}]}\nuntil: 4 March 2031\n",
		"a: &a [*a, *a]\n<<: *a\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if terms, err := termsfile.Parse(data, nil); err == nil {
			printed, err := terms.Canonical()
			if again, readErr := termsfile.Parse(printed, nil); err != nil || readErr != nil || again.Hash() != terms.Hash() {
				t.Errorf("the terms %s read back as %+v: %v, %v", printed, again, err, readErr)
			}
			if rules, err := termsfile.ParseRules(data); err != nil || rules.Relayed() != terms.Relayed() {
				t.Errorf("the rules of %s read as %+v: %v", printed, rules, err)
			}
		}
		if annex, err := termsfile.ParseAnnex(data); err == nil {
			printed, _ := strictjson.Marshal(annex)
			if again, err := termsfile.ParseAnnex(printed); err != nil || again.Hash() != annex.Hash() {
				t.Errorf("the annex %s reads back as %+v: %v", printed, again, err)
			}
		}
		if event, err := termsfile.ParseData(data); err == nil {
			if again, err := termsfile.ParseData([]byte(event.String())); err != nil || again != event {
				t.Errorf("the data %s read back as %s: %v", event, again, err)
			}
		}
		if offer, err := termsfile.ParseContract(data); err == nil && offer.Template == "" {
			t.Error("a contract has no template")
		}
	})
}

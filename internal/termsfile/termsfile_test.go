package termsfile_test

import (
	"errors"
	"fmt"
	"log"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
)

const smallest = "topics: [factory/bins/#]\nto: recycler\npurpose: collection planning\nuntil: 2031-03-04\n"

func Example() {
	terms, err := termsfile.Parse([]byte(smallest), nil)
	if err != nil {
		log.Fatal(err)
	}
	canonical, _ := terms.Canonical()
	fmt.Printf("%s\n", canonical)
	// Output: {"purpose":"collection planning","to":["recycler"],"topics":["factory/bins/#"],"until":"2031-03-04T00:00:00Z"}
}

func parse(t *testing.T, text string) contracts.Terms {
	t.Helper()
	terms, err := termsfile.Parse([]byte(text), nil)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return terms
}

func TestSavedAnyWayItReadsTheSame(t *testing.T) {
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(smallest)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	files := []string{
		"\ufeff" + strings.ReplaceAll(smallest, "\n", "\r\n"), string(wide), "---\n# ours\n" + smallest + "---\n",
		strings.Replace(smallest, "n p", "n\u00a0 p", 1) + "price: 0.0",
		"Until: 2031-03-04\nTO: [Recycler]\nTopics:\n  - factory.bins.#\npurpose: >\n  collection\n  planning\nprice: 0\nunsigned: No\nnotice: 0\nprices: {}\n",
		"{\n\t\"topics\": \"factory\\/bins/#\",\n\t\"to\": [\"recycler\"], \"purpose\": \"collection planning\", \"until\": \"2031-03-04T00:00:00Z\"\n}",
	}
	for _, date := range []string{"4 March 2031", "March 4, 2031", "04.03.2031", "2031/3/4", "20310304", "'2031-03-04 01:00 +01:00'"} {
		files = append(files, strings.Replace(smallest, "2031-03-04", date, 1))
	}
	for _, file := range files {
		if got := parse(t, file); got.Hash() != parse(t, smallest).Hash() {
			t.Errorf("%q reads as %+v", file, got)
		}
	}
}

func TestPrintedTermsReadBack(t *testing.T) {
	terms := parse(t, `
topics: factory/bins/+/fill, factory/a
attributes: {Country: NO}
purpose: planning 🙂
from: 1 Jan 2031
duration: 2 weeks
quota: 10 000
price: 010
prices: {weight: 5}
rules: {keep: [fill, "1"], id: 12345678901234567890123, round: 1.50, on: true, none: ~}
encryption: role:admin AND company:OdinS
approval: yes
arbiter: auditor
notice: P1D
grace: 90 min
dispute-window: 10d
`)
	canonical, _ := terms.Canonical()
	const want = `{"approval":true,"arbiter":"auditor","attributes":{"country":"NO"},"dispute_window_seconds":864000,"duration_seconds":1209600,` +
		`"encryption":"role:admin AND company:OdinS","from":"2031-01-01T00:00:00Z","grace_seconds":5400,"notice_seconds":86400,"observer":"factory",` +
		`"price":10,"prices":{"weight":5},"purpose":"planning 🙂","quota":10000,` +
		`"rules":{"id":12345678901234567890123,"keep":["fill","1"],"none":null,"on":true,"round":1.50},"topics":["factory/a","factory/bins/+/fill"]}`
	if string(canonical) != want {
		t.Errorf("got %s", canonical)
	}
	if again := parse(t, strings.Replace(want, "🙂", `\ud83d\ude42`, 1)); again.Hash() != terms.Hash() {
		t.Errorf("it reads back as %+v", again)
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	with := func(old, replacement string) string { return strings.Replace(smallest, old, replacement, 1) }
	for file, want := range map[string]string{
		"":                                      "empty",
		"- a":                                   "line 1: expected fields",
		smallest + "prize: 2":                   `line 5: unknown field "prize"`,
		"{\n\"to\": \"a\",\n\n\"colour\": 1}":   `line 4: unknown field "colour"`,
		smallest + "To: carrier":                "line 5: to was already given on line 2",
		smallest + "price:":                     "line 5: price has no value",
		smallest + "price: 0.5":                 "line 5: price: \"0.5\" must be a whole number",
		smallest + "quota: 1,000":               "line 5: quota:",
		smallest + "quota: 0":                   "no limit",
		smallest + "grace: 0":                   "line 5: grace: it must be at least a second",
		smallest + "notice: 30":                 "line 5: notice:",
		smallest + "duration: 1d":               "line 5: duration: give an end or a duration, not both",
		smallest + "budget: 5":                  "line 5: budget: nothing has a price",
		smallest + "rules: {a: 0x10}":           "could be a number or text",
		smallest + "rules: {a: &x 1, b: *x}":    "line 5: YAML's aliases",
		smallest + "---\nto: carrier":           "second document",
		with("2031-03-04", "03/04/2031"):        "line 4: until: the date \"03/04/2031\" is ambiguous",
		with("until: 2031-03-04", ""):           "until is missing",
		with("factory/bins/#", "+/bins"):        "line 1: topics:",
		with("recycler", "factory"):             "line 2: to: factory owns the topics",
		with("collection", `"a\e[2J" #`):        "line 3: purpose: it holds a line break or another control",
		with("factory/bins/#", "factory/a, b/"): "one provider",
	} {
		if _, err := termsfile.Parse([]byte(file), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}

func TestAnAnnexIsKnownByItsSaltedHash(t *testing.T) {
	const salt = "\nsalt: 7QK2M4XW5ZJ3N6TR2VBY4HCD7A"
	annexes := map[string]string{
		"a":        "currency: EUR\nprices: {fill: 0.0025}" + salt,
		"resaved":  "\ufeffPrices:\r\n  fill: 00.002500\r\ncurrency: eur" + salt,
		"cheaper":  "currency: EUR\nprices: {fill: 0.0024}" + salt,
		"resalted": "currency: EUR\nprices: {fill: 0.0025}" + salt + "B",
		"unsalted": "currency: EUR\nprice: 1",
	}
	read := func(name string) (contracts.Terms, error) {
		return termsfile.Parse([]byte(smallest+"annex: "+name), func(name string) ([]byte, error) { return []byte(annexes[name]), nil })
	}
	terms, err := read("a")
	if _, counted := terms.Prices["fill"]; err != nil || terms.Priced() || !counted || terms.Observer != "factory" {
		t.Fatalf("got %+v, %v", terms, err)
	}
	for name, same := range map[string]bool{"resaved": true, "cheaper": false, "resalted": false} {
		if other, err := read(name); err != nil || (other.Annex == terms.Annex) != same {
			t.Errorf("%s: the same hash is %v: %v", name, !same, err)
		}
	}
	if _, err := read("unsalted"); !strings.Contains(fmt.Sprint(errors.Unwrap(err)), "salt: ") {
		t.Errorf("with no salt: %v", err)
	}
}

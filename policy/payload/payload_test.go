package payload_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/policy/payload"
)

func compile(text string) (*payload.Rules, error) {
	terms, err := termsfile.ParseRules([]byte(text))
	if err != nil {
		return nil, err
	}
	return payload.Compile(terms)
}

func must(t testing.TB, text string) *payload.Rules {
	t.Helper()
	rules, err := compile(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return rules
}

func showSealed(policy, pointer string, plain []byte) ([]byte, error) {
	return json.Marshal(fmt.Sprintf("%s|%s|%s", policy, pointer, plain))
}

// outcome is the result, "withheld", or "error: " and the reason.
func outcome(t *testing.T, rules *payload.Rules, input string) string {
	t.Helper()
	result, err := rules.Apply(payload.Message{Payload: []byte(input)}, showSealed)
	switch {
	case (err != nil || result.Withheld != "") && result.Payload != nil:
		t.Fatalf("a payload came with %v, %q", err, result.Withheld)
	case err != nil:
		return "error: " + err.Error()
	case result.Withheld != "":
		return "withheld"
	}
	return string(result.Payload)
}

const weather = `{"city":"Istanbul","temperature":21.50,"altitude":39}`

func TestRules(t *testing.T) {
	for _, c := range []struct{ rules, input, want string }{
		{`keep: [temperature, city]`, weather, `{"city":"Istanbul","temperature":21.50}`},
		{`Keep: city, altitude`, weather, `{"city":"Istanbul","altitude":39}`},
		{`keep: [nothing]`, weather, `{}`},
		{`keep: [a.b]`, `{"a":[{"b":1,"c":2},3,{"c":4}],"a.b":5,"a.c":6}`, `{"a":[{"b":1},{}],"a.b":5}`},
		{`keep: ["*.t"]`, `{"ann":{"t":1,"x":2},"bob":{"x":3},"eve":4}`, `{"ann":{"t":1}}`},
		{`keep: [a]`, `{"a":1,"a.secret":2}`, `{"a":1}`},
		{`keep: ["$.a[1]"]`, `{"a":[1,2,3]}`, `{"a":[2]}`},
		{`drop: [x]`, `[{"x":1,"y":2},[{"x":3}]]`, `[{"y":2},[{}]]`},
		{`drop: [gps.lat]`, `{"gps.lat":1,"gps":{"l\u0061t":2,"lon":3}}`, `{"gps":{"lon":3}}`},
		{`drop: ["a[*].x", /b~1c]`, `{"a":[{"x":1}],"b/c":2}`, `{"a":[{}]}`},
		{`drop: [x]`, "\uFEFF" + `{"x":0, "big": 12345678901234567890123, "o": { "d" : 1.10e+2, "s":"\u00e9\/" }}`,
			`{"big":12345678901234567890123,"o":{ "d" : 1.10e+2, "s":"\u00e9\/" }}`},
		{`drop: [x]`, `"{\"x\":1}"`, `error: has no fields`},
		{`drop: [x]`, `{"y":{"x":1,"\u0078":2}}`, `error: "/y/x" is repeated`},
		{`drop: [x]`, `{"y":1} {"x":2}`, `error: more follows`},
		{`drop: [x]`, `{"y":1`, `error: cut short`},
		{`drop: [x]`, ``, `error: empty`},
		{`drop: [x]`, "{\"y\":\"\xff\"}", `error: not JSON`},
		{`drop: [x]`, `[1}`, `error: not JSON`},
		{`drop: [x]`, strings.Repeat("[", 33) + strings.Repeat("]", 33), `error: more than 32 levels`},
		{`drop: [x]`, `["` + strings.Repeat("a", payload.MaxPayload) + `"]`, `error: the limit for rules`},

		{`replace: {city: {Istanbul: Turkey}}`, weather, `{"city":"Turkey","temperature":21.50,"altitude":39}`},
		{`replace: {city: {Oslo: Norway}}`, weather, `error: no row for "Istanbul"`},
		{`replace: {c: {1: one, "*": other}, n: hidden}`, `{"c":[1,{"k":2},null],"n":"Ann"}`, `{"c":["one","other",null],"n":"hidden"}`},
		{`round: {a: 2, b: -2, c: 0, d: 2}`, `{"a":[41.005,-28.975,1e-9,2.10],"b":1250,"c":-0.4,"d":12345678901234567890.129}`,
			`{"a":[41.01,-28.98,0,2.1],"b":1300,"c":0,"d":12345678901234567890.13}`},
		{`round: {a: 1.0}`, `{"a":2.25}`, `{"a":2.3}`},
		{`round: {$: 1}`, `21.55`, `21.6`},
		{`round: {a: 2}`, `{"a":"41.0082"}`, `error: round: a: it is text, not a number`},
		{`round: {a: 2}`, `{"a":1e999999999}`, `error: more than 400 digits`},
		{`add: {meta.licence: CC0, n: 1.50}`, `{"n":0}`, `{"n":1.50,"meta":{"licence":"CC0"}}`},
		{`add: {k: 1}`, `[{},{"a":2}]`, `[{"k":1},{"a":2,"k":1}]`},
		{`add: {a.b: 1}`, `{"a":5}`, `error: inside a number`},
		{`add: {k: ` + strings.Repeat("x", 9000) + `}`, `[` + strings.Repeat("{},", 1000) + `{}]`, `error: the result would have more`},

		{`{drop: [altitude], when: altitude < 100}`, weather, `{"city":"Istanbul","temperature":21.50}`},
		{`[{drop: [altitude]}, {when: altitude < 100}]`, weather, `withheld`},
		{`seal: {altitude: "role:a", x.y: "role:b"}`, `{"altitude":3.90,"x":[{"y":{"z":1}}]}`,
			`{"altitude":"role:a|/altitude|3.90","x":[{"y":"role:b|/x/0/y|{\"z\":1}"}]}`},
		{`seal: {a.0: "role:a", a.b: "role:b"}`, `{"a":[{"b":1}]}`, `error: within another sealed field`},
		{`[{seal: {a.b: "role:b"}}, {seal: {a.0: "role:a"}}]`, `{"a":[{"b":1}]}`, `error: holds another`},

		{`example: {city: x, temperature: 1, altitude: 2}`, weather, weather},
		{`example: {city: x, temperature: 1}`, weather, `error: additional properties 'altitude'`},
		{`example: {a: [{b: 1}]}`, `{"a":[{"b":"1"}]}`, `error: at '/a/0/b': got string, want number`},
		{`schema: {properties: {t: {$ref: "#/$defs/t"}}, $defs: {t: {maximum: 60}}}`, `{"t":60}`, `{"t":60}`},
		{`schema: {properties: {t: {maximum: 60}}}`, `{"t":60.000000000000000001}`, `error: at '/t'`},
		{`schema: {properties: {t: {format: date-time}}}`, `{"t":"noon"}`, `error: date-time`},
		{`schema: {$schema: "http://json-schema.org/draft-07/schema#", required: [t]}`, `{}`, `error: missing property 't'`},
		{`schema: {items: {maximum: 1}}`, `[1e999999999]`, `error: more than 400 digits`},

		{`rego: 'output := {"f": input.c * 9 / 5 + 32}'`, `{"c":25}`, `{"f":77}`},
		{`rego: 'output := object.union(object.remove(input, ["x"]), {"n": input.z})'`, `{"z":1.10,"x":1,"b":{ "k":"\u00e9" },"a":12345678901234567890123}`,
			`{"z":1.10,"b":{ "k":"\u00e9" },"a":12345678901234567890123,"n":1.10}`},
		{"rego: |\n  package mine\n  import rego.v1\n  double(x) := x * 2\n  output := [double(r.v) | some r in input; r.v > 1]", `[{"v":1},{"v":2}]`, `[4]`},
		{`rego: 'output := sprintf("%s is %d", [replace(input.city, "I", "i"), input.altitude]) if regex.match("^I", input.city)'`, weather, `"istanbul is 39"`},
		{`rego: 'allow if input.temperature > 20'`, weather, weather},
		{`rego: 'allow if input.temperature > 30'`, weather, `withheld`},
		{`rego: 'output := input.missing'`, weather, `error: output is undefined`},
		{`rego: 'output := 1 / input.n'`, `{"n":0}`, `error: line 1 of the Rego: div: divide by zero`},
	} {
		got := outcome(t, must(t, c.rules), c.input)
		if reason, fails := strings.CutPrefix(c.want, "error: "); got != c.want && (!fails || !strings.HasPrefix(got, "error: ") || !strings.Contains(got, reason)) {
			t.Errorf("%.100s on %.100s\n got %.300s\nwant %s", c.rules, c.input, got, c.want)
		}
	}
}

func TestConditions(t *testing.T) {
	const input = `{"t":21.50,"id":9007199254740993,"city":"İzmir","on":true,"none":null,"mix":[1,9],"odd name":1,"r":[{"v":2},{"v":3}]}`
	for want, conditions := range map[string][]string{
		input: {
			`t == 21.5`, `t>20 AND t<=21.5`, `id > 9007199254740992`, `city = 'İzmir'`, `city in ["a", "İzmir"]`, `t not in (1, 2)`,
			`city matches "^İz"`, `on == TRUE && none == null`, `not gone exists`, `gone > 1 or t > 1`, `!(t < 0 || t > 99)`,
			"`odd name` == 1", `r.v > 1`, `r[1].v == 3`, `t != null`, "t\u00a0>\u00a020",
		},
		"withheld": {
			`t > 21.5`, `gone > 1`, `not gone > 1`, `gone != 1`, `not (gone == 1 or t < 0)`, `none > 1`, `none != 1`, `none != null`,
			`mix > 5`, `not mix > 5`, `t > 1 and gone exists`,
		},
		"error: when: city: it is text, and is compared with a number": {`city > 100`, `city != 1`},
	} {
		for _, condition := range conditions {
			rules, _ := json.Marshal(map[string]string{"when": condition})
			if got := outcome(t, must(t, string(rules)), input); got != want {
				t.Errorf("%s: got %s, want %s", condition, got, want)
			}
		}
	}
}

func TestBadRulesNameThePlace(t *testing.T) {
	bomb := `schema: {$ref: "#/$defs/d0", $defs: {d40: true`
	for i := range 40 {
		bomb += fmt.Sprintf(`, d%d: {allOf: [{$ref: "#/$defs/d%d"}, {$ref: "#/$defs/d%[2]d"}]}`, i, i+1)
	}
	for rules, want := range map[string]string{
		`kepe: [a]`:                             `rules: kepe: there is no such rule`,
		`[{keep: [a]}, {round: {lat: two}}]`:    `rules: rule 2: round: lat: give the decimal places`,
		`[]`:                                    `expected one or more rules`,
		`[keep]`:                                `rule 1: expected one or more rules`,
		`{keep: [a], KEEP: [b]}`:                `given twice`,
		`keep: []`:                              `takes a list of fields`,
		`drop: [a..b]`:                          `is not a field`,
		`drop: [secret_*]`:                      `only for a whole name`,
		`when: city == Istanbul`:                `at character 9, Istanbul: expected a number, text in quotes`,
		`when: a >`:                             `the condition ends where`,
		`when: (a > 1`:                          `ends where ")"`,
		`when: a > 1 b`:                         `at character 7`,
		`when: a > true`:                        `compares numbers or text`,
		`when: a matches "("`:                   `missing closing )`,
		`when: a matches "(abc){1000}"`:         `too large`,
		`when: ` + strings.Repeat("(", 99):      `nested more than`,
		`seal: {a: "role:"}`:                    `seal: a: `,
		`seal: {a: "r:x", a.b: "r:y"}`:          `overlaps a`,
		`[{seal: {a: "r:x"}}, {keep: [a]}]`:     `rule 2: keep: it must come before seal`,
		`[{narrow: a > 1}, {drop: [a]}]`:        `must come before narrow`,
		`{drop: [a], narrow: a.b > 1}`:          `a.b is dropped or sealed`,
		`{keep: [b], narrow: a exists}`:         `a is dropped or sealed`,
		`{seal: {a: "r:x"}, narrow: a > 1}`:     `a is dropped or sealed`,
		"encryption: r:x\nrules: {narrow: a>1}": `the whole payload is sealed`,
		`encryption: role:a and`:                `encryption: `,
		`schema: {type: integr}`:                `not a JSON Schema`,
		`schema: {items: {$ref: "#"}}`:          `refers to itself`,
		`schema: {maximum: 1.0e+300, pattern: "(abc){1000}"}`: `too large`,
		bomb + `}}`:                                 `more than 1000 checks`,
		`rego: x := 1`:                              `must define output`,
		"rego: |\n  x := 1\n  output := }":          `line 2 of the Rego`,
		`rego: output := time.now_ns()`:             `undefined function time.now_ns`,
		`rego: output := opa.runtime()`:             `undefined function`,
		`rego: output := numbers.range(1, 9)`:       `undefined function`,
		`rego: output := 1e999999999`:               `400 digits`,
		`rego: output := regex.match(input, "")`:    `written out in quotes`,
		`rego: output := sprintf("%999d", [1])`:     `plain verbs`,
		`rego: allow if count([]) with input as 1`:  "`with` is not available",
		`rego: output := ` + strings.Repeat("[", 9): `nested more than 8`,
	} {
		if _, err := compile(rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s: got %v, want %s", rules, err, want)
		}
	}
}

func TestRulesReachNothingOutside(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		_, _ = w.Write([]byte(`{}`))
	}))
	defer server.Close()
	file := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(file, []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for rules, want := range map[string]string{
		`schema: {$ref: "` + server.URL + `"}`:                                        "only to parts of itself",
		`schema: {$schema: "` + server.URL + `"}`:                                     "only to parts of itself",
		`schema: {$ref: "file://` + filepath.ToSlash(file) + `"}`:                     "only to parts of itself",
		`rego: 'output := http.send({"method": "get", "url": "` + server.URL + `"})'`: "undefined function http.send",
	} {
		if _, err := compile(rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", rules, err)
		}
	}
	if asked.Load() != 0 {
		t.Error("the server was asked")
	}
}

// Each of these would take hours, or all memory, if nothing counted its work.
func TestWorkIsBounded(t *testing.T) {
	chain := func(first, next, last string) string {
		lines := []string{first}
		for i := range 50 {
			lines = append(lines, strings.NewReplacer("NEW", fmt.Sprint("v", i+1), "OLD", fmt.Sprint("v", i)).Replace(next))
		}
		return strings.Join(append(lines, last), "\n")
	}
	input := `{"s":"` + strings.Repeat("a", 200_000) + `","l":[` + strings.Repeat("1,", 999) + `1]}`
	for name, source := range map[string]string{
		"loops":          `allow if { some a in input.l; some b in input.l; some c in input.l; a + b + c == 0 }`,
		"doubled rules":  chain(`v0 := [1]`, `NEW := [OLD, OLD]`, `allow if v50 == v49`),
		"doubled locals": chain("allow if {\nv0 := [1]", `NEW := [OLD, OLD]`, "v50 == v49\n}"),
		"comprehensions": chain(`v0 := [1]`, `NEW := [OLD | some _ in [1, 2]]`, `allow if v50 == v49`),
		"functions":      chain(`v0(x) := x`, `NEW(x) := OLD([x, x])`, `output := v50(1)`),
		"doubled text":   chain(`v0 := "ab"`, `NEW := concat("", [OLD, OLD])`, `output := v50`),
		"squares":        chain(`v0 := 1e300`, `NEW := OLD * OLD`, `output := v50`),
		"replace":        `output := replace(input.s, "a", input.s)`,
		"regexp":         `allow if regex.match("a{1000}b", input.s)`,
	} {
		rules, _ := json.Marshal(map[string]string{"rego": source})
		got := outcome(t, must(t, string(rules)), input)
		if !strings.Contains(got, "more work") && !strings.Contains(got, "400 digits") {
			t.Errorf("%s: %.200s", name, got)
		}
	}
	for _, rules := range []string{`when: s matches "a{1000}b"`, `schema: {properties: {s: {allOf: [&]}}}`} {
		rules = strings.Replace(rules, "&", strings.Repeat(`{pattern: "a{1000}b"},`, 7), 1)
		if got := outcome(t, must(t, rules), input); !strings.Contains(got, "more work") {
			t.Errorf("%s: %.200s", rules, got)
		}
	}
}

// Two payloads that differ only in what the consumer cannot read must fare alike,
// whatever its condition. Wildcards and Rego get past the compiler's check of names.
func TestNarrowingCannotProbe(t *testing.T) {
	ran := 0
	rapid.Check(t, func(r *rapid.T) {
		hide := rapid.SampledFrom([]string{
			`{"drop":["o.secret"]}`, `{"keep":["o.open"]}`, `{"seal":{"o.secret":"role:x"}}`, `{"round":{"o.secret":-2}}`,
			`{"rego":"output := json.remove(input, [\"o/0/secret\"])"}`,
		}).Draw(r, "rule")
		field := rapid.SampledFrom([]string{"o.secret", "o.*", "*.secret", "*.*", "/o/secret", "o", "$", "o.0.secret", "o.open"}).Draw(r, "field")
		test := rapid.SampledFrom([]string{"> 5", "== 9", "!= 1", `matches "9"`, "exists", "in [7, 9]"}).Draw(r, "test")
		narrowed, err := payload.Narrowed([]byte(hide), rapid.SampledFrom([]string{"", "not "}).Draw(r, "not")+field+" "+test)
		if err != nil {
			r.Fatal(err)
		}
		rules, err := payload.Compile(contracts.Terms{Rules: narrowed})
		if err != nil {
			return
		}
		ran++
		opaque := func(string, string, []byte) ([]byte, error) { return []byte(`"sealed"`), nil }
		low, lowErr := rules.Apply(payload.Message{Payload: []byte(`{"o":[{"open":7,"secret":1}]}`)}, opaque)
		high, highErr := rules.Apply(payload.Message{Payload: []byte(`{"o":[{"open":7,"secret":9}]}`)}, opaque)
		if lowErr != nil || highErr != nil || !bytes.Equal(low.Payload, high.Payload) {
			r.Fatalf("%s tells them apart: %s, %v and %s, %v", narrowed, low.Payload, lowErr, high.Payload, highErr)
		}
	})
	if ran == 0 {
		t.Fatal("no condition compiled")
	}
}

func TestOnlyANarrowingAppliesUnanswered(t *testing.T) {
	const narrower = `[{"drop":["a"]},{"narrow":"c > 1"},{"narrow":"b > 1"}]`
	for _, c := range []struct {
		by, rules string
		price     contracts.Credits
		want      bool
	}{
		{"recycler", narrower, 0, true},
		{"factory", narrower, 0, false},
		{"recycler", narrower, 1, false},
		{"recycler", `{"drop":["a"],"narrow":"b > 0"}`, 0, false},
		{"recycler", `{"drop":["a"]}`, 0, false},
		{"recycler", `{"drop":["a"],"when":"a > 1","narrow":"b > 1"}`, 0, false},
		{"recycler", `{"drop":["c"],"narrow":"b > 1"}`, 0, false},
	} {
		a := contracts.Agreement{
			Version: 1, Consumer: "recycler", Terms: contracts.Terms{Rules: []byte(`{"narrow":"b > 1","drop":[ "a" ]}`)},
			Pending: &contracts.Pending{By: c.by, Amendment: &contracts.Terms{Rules: []byte(c.rules), Price: c.price}},
		}
		if _, got := payload.Narrowing(a); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestWarningsAndMisses(t *testing.T) {
	rules := must(t, `{when: altitude < 100 and city exists, drop: [altitude, Temperature], data_type: city}`)
	if w := rules.Warnings(); len(w) != 1 || !strings.HasPrefix(w[0], "when reads altitude") {
		t.Errorf("warnings: %q", w)
	}
	result, err := rules.Apply(payload.Message{Payload: []byte(weather)}, nil)
	if err != nil || fmt.Sprint(result.Missed) != "[Temperature]" || result.DataType != "Istanbul" {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestASealersErrorIsKept(t *testing.T) {
	paused := errors.New("paused")
	result, err := must(t, `seal: {city: "r:x"}`).Apply(payload.Message{Payload: []byte(weather)}, func(string, string, []byte) ([]byte, error) { return nil, paused })
	if !errors.Is(err, paused) || result.Payload != nil {
		t.Errorf("got %s, %v", result.Payload, err)
	}
}

func FuzzApply(f *testing.F) {
	f.Add(`{"keep":["a.b"],"round":{"a.b":1},"add":{"c":[1]}}`, `{"a":[{"b":1.25}]}`)
	f.Add(`[{"when":"not (a > 1 or b in ['x']) and c matches \"y\""},{"seal":{"/a":"r:x"}}]`, `{"a":0,"b":"z","c":"y"}`)
	f.Add(`{"example":{"a":[1]},"rego":"output := input.a","replace":{"$":{"*":0}}}`, `{"a":[2]}`)
	f.Fuzz(func(t *testing.T, text, input string) {
		rules, err := payload.Compile(contracts.Terms{Rules: []byte(text)})
		if err != nil || text == "" {
			return
		}
		if got := outcome(t, rules, input); got != "withheld" && !strings.HasPrefix(got, "error: ") && !json.Valid([]byte(got)) {
			t.Errorf("the result is not JSON: %s", got)
		}
	})
}

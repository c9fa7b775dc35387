package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
)

var (
	fields = Fields{"subject": {"name", "roles"}, "action": {}, "context": nil}
	input  = ast.MustParseTerm(`{"subject": {"name": "recycler/sorter", "roles": ["a", "b"]}, "action": "read", "context": {"n": 7}}`)
)

func deny(ctx context.Context, rules string) (*ast.Term, error) {
	p, err := Compile("package p\n"+rules, fields, false)
	if err != nil {
		return nil, err
	}
	values, err := p.Values(ctx, Deny, input, "factory/x", &Budget{Time: time.Minute})
	if err != nil {
		return nil, err
	}
	return values[0], nil
}

// chain returns n rules, each made from the one before, and a deny that needs the last.
func chain(n int, first, next string) string {
	rules := "v0 := " + first + "\n"
	for i := 1; i <= n; i++ {
		rules += fmt.Sprintf("v%d := %s\n", i, strings.ReplaceAll(next, "@", fmt.Sprint("v", i-1)))
	}
	return rules + fmt.Sprintf("deny if v%d != 0", n)
}

var ordinary = []string{
	"import future.keywords.if\nimport future.keywords.in\ndeny if \"é\" in {\"é\"} # café",
	`deny if not input.context.missing == "x"`,
	`deny if not (input.context.missing == "x")`,
	`deny if not "x" == input.context.missing`,
	`deny if not lower(input.action) == "x"`,
	`deny if not input.action == "read"`,
	`deny if input.context.missing != "x"`,
	`deny if input.subject.roles[_] == "b"`,
	`deny if { some i; input.subject.roles[i] == "b"; i > 0 }`,
	`deny if { some i, role in input.subject.roles; role == "a"; i == 1 }`,
	`deny if every role in input.subject.roles { role in {"a", input.action} }`,
	`deny contains role if some role in input.subject.roles`,
	`deny := sprintf("%s has %d, 100%% %v", [input.subject.name, input.context.n, true])`,
	`deny := concat("/", ["x", split(input.subject.name, "/")[1]])`,
	`deny := (input.context.n * 6 - 2) / 8 + 9 % 5`,
	`deny := object.get(input.context, "missing", {"a": [1]})`,
	"import rego.v1\ndefault deny := false\ndeny if not fine\nfine if has(\"c\")\nhas(role) if role in input.subject.roles",
	"limits := {\"read\": 5}\ndeny := \"over\" if { input.context.n > limits[input.action] } else := \"under\"",
}

func TestWhatIsAdmittedMeansWhatItDoesInOPA(t *testing.T) {
	for _, rules := range ordinary {
		results, err := rego.New(rego.Query("data.p.deny"), rego.Module("p", "package p\n"+rules), rego.ParsedInput(input.Value)).Eval(t.Context())
		if err != nil {
			t.Fatalf("%s: %v", rules, err)
		}
		want, got := "undefined", "undefined"
		if len(results) > 0 {
			want = fmt.Sprint(results[0].Expressions[0].Value)
		}
		value, err := deny(t.Context(), rules)
		if value != nil {
			plain, _ := ast.JSON(value.Value)
			got = fmt.Sprint(plain)
		}
		if err != nil || got != want {
			t.Errorf("%s: got %s, %v; OPA gives %s", rules, got, err, want)
		}
	}
}

var refused = map[string]string{
	"deny := false\ndenny := true": "line 3: nothing uses the rule denny",
	"deny contains “x”":            `line 2: "\u201c" cannot stand outside a string`,
	"":                             "no effect",
	"deny if {\n\n1 +":             "line 4",
	"deny if x > 1":                "line 2: var x is unsafe",
	"allow := true":                "can only deny",
	"permit := true":               "can only deny",
	"deny[x] if x := \"a\"":        "contains",
	"deny(x) := x":                 "no arguments",
	"a := b\nb := a\ndeny if a":    "recursive",

	"\ndeny if input.subjet.name":            "line 3: the input has no subjet",
	"deny if input.subject.role":             "input.subject has no role; it has name, roles",
	`deny if input.resource == "factory/x"`:  "write matches(",
	`deny if matches("factory/#/x")`:         "before its last level",
	`deny if matches(input.context.n)`:       "takes a pattern",
	`deny if data.factory.deny`:              "no data",
	`deny if { d := data; d }`:               "no data",
	"import data.other\ndeny if other":       "imports",
	`deny if input.action with input as {}`:  `"with"`,
	`deny if http.send({"method": "GET"})`:   "http.send is not allowed",
	`deny if net.lookup_ip_addr("")`:         "not allowed",
	`deny if opa.runtime()`:                  "not allowed",
	`deny if time.now_ns() > 0`:              "not allowed",
	`deny if print(input)`:                   "not allowed",
	`deny if numbers.range(1, 999999999999)`: "not allowed",
	`deny if bounded.plus(1, 2)`:             "not allowed",
	"matches(_) := false\ndeny := true":      "reserved",
	"deny if $\"{input.action}\"":            "plain double quotes",
	"deny if 1e999999999 > 1":                "plain digits",

	chain(40, `"x"`, `concat("", [@, @])`):                                   "more than 1024 bytes",
	chain(40, `"x"`, `sprintf("%s%s", [@, @])`):                              "more than 1024 bytes",
	chain(40, `3`, `@ * @`):                                                  "beyond",
	chain(40, `1`, `[@, @]`):                                                 "only constants",
	chain(40, `1`, `{"a": @, "b": @}`):                                       "only constants",
	chain(40, `[1]`, `[@ | some _ in [1, 2]]`):                               "comprehensions",
	chain(40, `{1}`, `@ | @`):                                                "not allowed",
	`deny := sprintf("%999999999d", [1])`:                                    "plain %s",
	`deny := 1 / (input.context.n - 7)`:                                      "by zero",
	"s contains input\ndeny if s":                                            "can collect",
	"deny contains input\nconditions contains deny":                          "for the engine to read",
	"deny if { some x in [[input, input]]; x }":                              "only constants",
	"deny if input.subject.roles[i] = input.subject.roles[j]":                "unification",
	`deny if not input.subject.roles[_] == input.subject.roles[_]`:           "unsafe",
	`deny := split("` + strings.Repeat("x", 33) + `", "")`:                   "at most 32",
	"deny := " + strings.Repeat("[", 9):                                      "nested",
	"deny := 1" + strings.Repeat(" + 1", 200):                                "move some",
	"deny := [" + strings.Repeat("1,", 1000) + "]":                           "tokens",
	strings.Repeat("deny := 1\n", 129):                                       "128 rules",
	"n := [" + strings.Repeat("1,", 400) + "]\ndeny if { n[_] == n[_] + 1 }": "steps",
	"n := [" + strings.Repeat("1,", 400) + "]\nm := [" + strings.Repeat("2,", 400) + "]\ndeny if n[_] == m[_]": "steps",
}

func TestRefusals(t *testing.T) {
	for rules, want := range refused {
		if value, err := deny(t.Context(), rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.90q: got %v, %v; want %q", rules, value, err, want)
		}
	}
	if _, err := Compile("deny := true", fields, false); err == nil || !strings.Contains(err.Error(), "line 1: a policy begins with a package") {
		t.Errorf("with no package: %v", err)
	}
}

func TestTimeAndTheCallerAlsoEndARun(t *testing.T) {
	p, err := Compile("package p\nn := ["+strings.Repeat("1,", 500)+"]\ndeny if n[_] == 2", fields, false)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := p.Values(t.Context(), Deny, input, "x", &Budget{Time: -1}); err == nil || !strings.Contains(err.Error(), "takes more than") {
		t.Errorf("with no time: %v", err)
	}
	// An hour spent on other things, since the budget was last used, costs it nothing.
	idle := &Budget{Time: time.Minute, steps: clockEvery, began: time.Now().Add(-time.Hour)}
	if _, err := p.Values(t.Context(), Deny, input, "x", idle); err != nil || idle.used <= 0 {
		t.Errorf("after a pause: %v, with %v used", err, idle.used)
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := p.Values(gone, Deny, input, "x", &Budget{Time: time.Minute}); !errors.Is(err, context.Canceled) {
		t.Errorf("with the caller gone: %v", err)
	}
}

func FuzzPolicy(f *testing.F) {
	for _, rules := range ordinary {
		f.Add(rules)
	}
	for rules := range refused {
		f.Add(rules)
	}
	f.Fuzz(func(t *testing.T, rules string) {
		if _, err := deny(t.Context(), rules); err != nil && strings.Contains(err.Error(), "the evaluator failed") {
			t.Fatal(err)
		}
	})
}

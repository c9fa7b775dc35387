package template

import (
	"fmt"
	"math"
	"math/big"
	"strings"
	"sync"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

const header = "package contract\n"

// ladder returns a first line and n more, each made from the one before.
func ladder(first, step string, n int) string {
	lines := []string{first}
	for i := range n {
		lines = append(lines, strings.NewReplacer("NEW", fmt.Sprint("v", i+1), "OLD", fmt.Sprint("v", i)).Replace(step))
	}
	return strings.Join(lines, "\n")
}

const tooLarge, noValue = "this is too large", "has no value here"

var inadmissible = []struct{ rules, mention string }{
	{`other := 1`, `no rule "outcome"`},
	{`outcome := {`, "line 2"},
	{"import data.x\noutcome := 1", "line 2: imports"},
	{"import input.terms\noutcome := 1", "imports"},
	{"import future.keywords.every\noutcome := 1", "imports"},

	{`outcome := input.a[_]`, noValue},
	{`outcome := input.a[i]`, noValue},
	{`outcome := input.a[[i]]`, noValue},
	{`outcome if { input.a[i] == 1; i := 0 }`, noValue},
	{`outcome if { x := x }`, noValue},
	{`outcome if { x == 1 }`, noValue},
	{`outcome := x if { x := 1; false } else := x`, noValue},
	{`outcome if { some x in input.a; x }`, `"some"`},
	{`outcome if { some i; input.a[i] }`, `"some"`},
	{`outcome if { every x in input.a { x } }`, `"every"`},
	{`outcome if { 0, 1 in input.a }`, "not allowed"},
	{`outcome := [x | x := 1]`, "comprehensions"},
	{`outcome := {x | x := 1}`, "comprehensions"},
	{`outcome := {"a": x | x := 1}`, "comprehensions"},
	{`outcome if { input.a = 1 }`, "unification"},
	{`outcome if { eq(input.a, x) }`, "unification"},
	{`outcome if { [a, b] := input.a }`, "plain name"},
	{`outcome if { plus(1, 2, x) }`, "takes 2 arguments"},
	{`outcome if { not assign(x, 1) }`, "not allowed"},
	{`outcome := [1, 2][0]`, "named value"},
	{`outcome if { input.a with input as {} }`, `"with"`},

	{"f(x) := x\noutcome := 1", "functions cannot"},
	{"f() := 1\noutcome := f()", "not allowed"},
	{"s contains 1\noutcome := 1", "plain name and one value"},
	{"o[\"a\"] := 1\noutcome := 1", "plain name and one value"},
	{"a.b := 1\noutcome := 1", "plain name and one value"},
	{"outcome := 1\noutcome := 1", "line 3: outcome is defined twice"},
	{"default outcome := 1\ndefault outcome := 2", "defined twice"},
	{"outcome := outcome", "depends on itself"},
	{"a := 1 if { false } else := b\nb := a\noutcome := 1", "depends on itself"},
	{"default outcome := [x | x := 1]", "comprehensions"},
	{`outcome := data.contract`, "no data"},
	{"count := 1\noutcome := 1", "reserved"},
	{"checked := 1\noutcome := 1", "reserved"},
	{`outcome if { input := 1 }`, "plain name"},
	{`outcome if { __local0__ := 1 }`, "reserved"},
	{"a := 1\noutcome if { a := 2 }", "in use"},

	{`outcome := concat("", ["a", "b"])`, "concat is not allowed"},
	{`outcome := sprintf("%9999999d", [1])`, "not allowed"},
	{`outcome := numbers.range(1, 1000000000)`, "not allowed"},
	{`outcome := time.now_ns()`, "not allowed"},
	{`outcome := to_number("0.1")`, "not allowed"},
	{`outcome if print(1)`, "not allowed"},
	{`outcome if walk(input, [p, v])`, "not allowed"},
	{`outcome := {1} | {2}`, "not allowed"},
	{`outcome := checked.plus(1, 2)`, "not allowed"},
	{`outcome := floor_div(1, 2)`, "not allowed"},
	{`outcome := $"{input.a}{input.a}"`, "plain double quotes"},
	{"outcome := `raw`", "plain double quotes"},
	{`outcome := "open`, "does not end"},
	{`outcome := {input.a: 1}`, "keys are strings"},
	{`outcome := 1 in {input.a}`, "only constants"},

	{`outcome := 7 / 2`, "how it rounds"},
	{`outcome := floor(input.a)`, "how it rounds"},
	{`outcome := 1.0`, "plain digits"},
	{`outcome := .5`, "plain digits"},
	{`outcome := 1e99999`, "plain digits"},
	{`outcome := 007`, "plain digits"},
	{`outcome := -0`, "plain digits"},
	{`outcome := 9223372036854775808`, "plain digits"},
	{`outcome := -9223372036854775809`, "plain digits"},

	{ladder("v0 := 1", "NEW := [OLD, OLD]", 40) + "\noutcome := 1", tooLarge},
	{ladder("v0 := 1", "NEW := OLD + OLD", 40) + "\noutcome := v40", tooLarge},
	{ladder("v0 if false", "NEW if { OLD } else if { OLD }", 20) + "\noutcome := v20", tooLarge},
	{"outcome if {\n" + ladder("v0 := 1", `NEW := {"a": OLD, "b": OLD}`, 40) + "\n}", tooLarge},
	{"outcome if {\n" + ladder("v0 := input", `NEW := object.get({}, 1, [OLD, OLD])`, 12) + "\n}", tooLarge},
	{"outcome if {\n" + ladder("v0 := [1]", `NEW := [[OLD[0], OLD[0]]]`, 40) + "\n}", tooLarge},
	{"outcome if {\n" + ladder("v0 := input.terms", "NEW := [OLD, OLD]", 7) + "\nv7 == v7\n}", tooLarge},
	{"outcome := 1" + strings.Repeat("+1", maxSteps), "lines, calls and references"},
	{ladder("v0 := 1", "NEW := OLD", maxBranches) + "\noutcome := 1", "else branches"},
	{"outcome if false" + strings.Repeat(" else if false", maxBranches), "else branches"},
	{"outcome := " + strings.Repeat("{", 9) + "1" + strings.Repeat("}", 9), "nested"},
	{"outcome := 1" + strings.Repeat("+1", 1100), "tokens"},
	{"outcome := 1 # " + strings.Repeat("x", 13000), "the limit is"},
	{"outcome := 1 # \u202e", "control character"},
	{"outcome := 1 # \routcome := 2", "control character"},
}

func TestWhatIsNotAdmitted(t *testing.T) {
	for _, c := range inadmissible {
		if err := New().Check(header + c.rules); err == nil || !strings.Contains(err.Error(), c.mention) {
			t.Errorf("%.80s: got %v, want a word on %s", c.rules, err, c.mention)
		}
	}
	if err := New().Check("package other\noutcome := 1"); err == nil {
		t.Error("another package was admitted")
	}
}

const (
	sample = `{"n":7,"big":9223372036854775807,"s":"abc","list":[1,[2],"x"],"map":{"abc":true,"default":1},"no":false}`

	undefined, failure = "", "failure"
)

// These are rules as much as the golden log is: no upgrade of OPA may change one.
var meanings = []struct{ rules, want string }{
	{`outcome := input.n * 3 - 1 + -2`, `18`},
	{`outcome := [floor(-7 / 2), ceil(-7 / 2), floor(7 / 2), ceil(7 / 2), -7 % 2, abs(-3)]`, `[-4,-3,3,4,-1,3]`},
	{`outcome := [min([3, input.n]), max([3, input.n]), count(input.list), count("é")]`, `[3,7,3,1]`},
	{`outcome := [input.big - 1, -9223372036854775808, input.big == 9223372036854775806]`, `[9223372036854775806,-9223372036854775808,false]`},
	{`outcome := [1 < 2, 2 <= 2, 1 > 2, 1 >= 2, 1 != "1", [2] in input.list, true in input.map, "x" in {"y"}]`, `[true,true,false,false,true,true,true,false]`},
	{`outcome := [input.map[input.s], input.map.default, input.list[input.n - 6][0]]`, `[true,1,2]`},
	{`outcome := [object.get(input, "none", 4), object.get(input, ["list", 0], 4)]`, `[4,1]`},
	{`outcome := [startswith(input.s, "ab"), endswith(input.s, "ab"), is_string(1), is_null(null)]`, `[true,false,false,true]`},
	{`outcome := [is_array([]), is_boolean(input.no), is_number(input.n), is_object(input.list)]`, `[true,true,true,false]`},
	{`outcome := {"b": "<\u00e9>#", "a": null}`, `{"a":null,"b":"<é>#"}`},
	{`outcome := input.list[i] if { i := 2 }`, `"x"`},
	{"import rego.v1\ndefault outcome := 0\noutcome := 1 if input.none", `0`},
	{"outcome := 1 if { input.no } else := 2 if { not input.none; not input.n < 3 } else := 3", `2`},
	{"a := {\"k\": b}\nb := input.n\noutcome := a.k + b", `14`},
	{"outcome := 1 if { input.n == 8; input.big + 1 > 0 } else := 2", `2`},
	{`outcome := input.none + 1`, undefined},
	{`outcome := input.list[-1]`, undefined},
	{`outcome if input.no`, undefined},

	{`outcome := input.big + 1`, failure},
	{`outcome := input.big * input.big`, failure},
	{`outcome := abs(-9223372036854775808)`, failure},
	{`outcome := floor(-9223372036854775808 / -1)`, failure},
	{`outcome := 1 % (input.n - 7)`, failure},
	{`outcome := input.s > 100`, failure},
	{`outcome := {1} - {2}`, failure},
	{`outcome := min([])`, failure},
	{`outcome := count(input.n)`, failure},
	{`outcome := {1, 2}`, failure},
	{"outcome := 1 if { not input.big + 1 > 0 } else := 2", failure},
	{"outcome := 1 if { input.big + 1 > 0; input.n == 8 } else := 2", failure},
	{"outcome := v8 if {\n" + ladder(`v0 := "`+strings.Repeat("x", 100)+`"`, "NEW := [OLD, OLD]", 6) + "\nv8 := [v6, v6, v6]\n}", failure},
}

func TestMeanings(t *testing.T) {
	warm := New()
	var all sync.WaitGroup
	for _, c := range meanings {
		if err := warm.Check(header + c.rules); err != nil {
			t.Errorf("%s: %v", c.rules, err)
		}
		for _, e := range []*Evaluator{New(), warm, warm} {
			all.Go(func() {
				outcome, err := e.Evaluate(header+c.rules, []byte(sample))
				got := string(outcome)
				if err != nil {
					got = failure
				}
				if got != c.want {
					t.Errorf("%s: got %q, %v; want %q", c.rules, outcome, err, c.want)
				}
			})
		}
	}
	all.Wait()
}

// Authors test templates with opa itself, so where ours has an outcome it must agree.
func TestStockOPAAgrees(t *testing.T) {
	input, _ := decode([]byte(sample))
	for _, c := range meanings {
		if c.want == failure {
			continue
		}
		results, err := rego.New(rego.Query("data.contract.outcome"), rego.Module("m", header+c.rules), rego.ParsedInput(input.Value)).Eval(t.Context())
		if err != nil {
			t.Fatalf("%s: %v", c.rules, err)
		}
		var got []byte
		if len(results) > 0 {
			got, _ = encode(ast.NewTerm(ast.MustInterfaceToValue(results[0].Expressions[0].Value)))
		}
		if string(got) != c.want {
			t.Errorf("%s: opa gives %s, want %s", c.rules, got, c.want)
		}
	}
}

func TestArithmeticIsExactOrFails(t *testing.T) {
	floor := func(z, a, b *big.Int) *big.Int {
		q := new(big.Rat).SetFrac(a, b) // Its denominator is positive, so Div rounds down.
		return z.Div(q.Num(), q.Denom())
	}
	operations := []struct {
		text    string
		exact   operation
		divides bool
	}{
		{"a + b", (*big.Int).Add, false}, {"a - b", (*big.Int).Sub, false}, {"a * b", (*big.Int).Mul, false},
		{"a % b", (*big.Int).Rem, true}, {"floor(a / b)", floor, true},
		{"ceil(a / b)", func(z, a, b *big.Int) *big.Int { return z.Neg(floor(z, new(big.Int).Neg(a), b)) }, true},
	}
	operand := rapid.OneOf(rapid.Int64(), rapid.SampledFrom([]int64{0, 1, -1, math.MaxInt64, math.MinInt64, 1<<53 + 1}))
	e := New()
	rapid.Check(t, func(t *rapid.T) {
		a, b := operand.Draw(t, "a"), operand.Draw(t, "b")
		input, _ := strictjson.Marshal([]int64{a, b})
		for _, op := range operations {
			want := ""
			if b != 0 || !op.divides {
				if exact := op.exact(new(big.Int), big.NewInt(a), big.NewInt(b)); exact.IsInt64() {
					want = exact.String()
				}
			}
			got, err := e.Evaluate(header+"a := input[0]\nb := input[1]\noutcome := "+op.text, input)
			if string(got) != want || (err != nil) != (want == "") {
				t.Fatalf("%s: got %s, %v; want %q", op.text, got, err, want)
			}
		}
	})
}

func TestAPanicIsAFailure(t *testing.T) {
	e := New()
	const source = header + "outcome := 1"
	if err := e.Check(source); err != nil {
		t.Fatal(err)
	}
	e.compiled.Add(e.compiled.Keys()[0], new(ast.Compiler))
	if _, err := e.Evaluate(source, []byte("{}")); err == nil || !strings.Contains(err.Error(), "the evaluator failed") {
		t.Errorf("got %v", err)
	}
}

func FuzzTemplate(f *testing.F) {
	for _, c := range meanings {
		f.Add(header + c.rules)
	}
	for _, source := range Shipped() {
		f.Add(source)
	}
	f.Fuzz(func(t *testing.T, source string) {
		e := New()
		if _, err := e.compile(source); err != nil { // Unlike Check, this lets a panic show.
			return
		}
		warm, warmErr := e.Evaluate(source, []byte(sample))
		cold, coldErr := New().Evaluate(source, []byte(sample))
		if string(warm) != string(cold) || (warmErr == nil) != (coldErr == nil) {
			t.Fatalf("got %s, %v and then %s, %v", warm, warmErr, cold, coldErr)
		}
	})
}

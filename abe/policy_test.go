package abe

import (
	"errors"
	"strings"
	"testing"
)

func attributes(t testing.TB, texts ...string) (all []Attribute) {
	t.Helper()
	for _, text := range texts {
		all = append(all, must(ParseAttribute(text)))
	}
	return all
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestPoliciesAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct {
		policy, holds string
		want          bool
	}{
		{"role:admin AND company:OdinS", "role=admin|company=OdinS", true},
		{"role:admin AND company:OdinS", "role=admin|company=odins", false},
		{"Role : admin aNd(COMPANY:OdinS)", "ROLE=admin|company=OdinS", true},
		{"\ufeffa:1\r\n\tOr\u00a0b:2", "b=2", true},
		{"a:1 or b:2 and c:3", "a=1", true},
		{"(a:1 or b:2) and c:3", "a=1", false},
		{"site.id:press-7.eu/2 and mail:a+b@c.example", "site.id=press-7.eu/2|mail=a+b@c.example", true},
		{"şehir:İzmir", "şehir=İzmir", true},
		{"city:\"Sa\u0303o Paulo\"", "city=São Paulo", true},
		{"city:'São Paulo'", `city="São Paulo"`, true},
		{"city:“São Paulo”", "city = São Paulo ", true},
		{`name:"a \"b\" \\ (c) or d:e"`, `name=a "b" \ (c) or d:e`, true},
		{"name:\"O'Neill\"", "name=O'Neill", true},
		{"state:OR or not:and", "state=OR", true},
		{"state:OR or not:and", "not=and", true},
		{"android:1 and notes:2 and order:3", "android=1|notes=2|order=3", true},
		{"not a:1", "a=2", true},
		{"NOT a:1", "a=1", false},
		{"not a:1", "b=1", false},
		{"not not a:1", "a=1", true},
		{"not a:1 and b:2", "a=2|b=3", false},
		{"not (a:1 and b:2)", "b=3", true},
		{"not (a:1 and b:2)", "b=2", false},
		{"not (a:1 or b:2)", "b=3", false},
	} {
		policy, err := ParsePolicy(c.policy)
		if err != nil {
			t.Errorf("%s: %v", c.policy, err)
		} else if got := policy.Allows(attributes(t, strings.Split(c.holds, "|")...)); got != c.want {
			t.Errorf("%s with %s: %v", c.policy, c.holds, got)
		}
	}
}

// In each case, ^ marks the place that the error must name.
var badPolicies = map[string]string{
	"^":                              "expected a condition",
	"a:1 and ^":                      "at the end of the policy",
	"a:1 and ^or b:2":                "expected a condition",
	"a:1 ^b:2":                       `expected "and" or "or"`,
	"a:1 ^&& b:2":                    `expected "and" or "or"`,
	"şehir:São ^Paulo":               "at character 11",
	"a:1^, b:2":                      "needs quotes",
	"role^=admin":                    "a colon",
	"^admin":                         "such as role:admin",
	"a:^":                            "expected a value",
	`^a:""`:                          "empty",
	"a:1 or ^(b:2 and c:3":           "never closed",
	"a:1^)":                          "never opened",
	"(^)":                            "expected a condition",
	`a:^"b`:                          "never closed",
	`a:"b^\n"`:                       "backslash",
	"^a:\"b\nc\"":                    "control character",
	"a:\"b^\xff\"":                   "not UTF-8",
	"a:1 and not ^role:x":            "multi-valued",
	"not (a:1 or (b:2 and ^Role:x))": "multi-valued",

	"^a:" + strings.Repeat("b", MaxValue+1):           "the limit is 256",
	"^" + strings.Repeat("(", MaxPolicy+1):            "the limit is 4096",
	strings.Repeat("(", MaxDepth+1) + "^a:1":          "16 deep",
	strings.Repeat("not ", MaxDepth+1) + "^a:1":       "16 deep",
	strings.Repeat("a:1 or ", MaxConditions) + "^a:1": "more than 64 conditions",
}

func TestPolicyErrorsPointAtThePlace(t *testing.T) {
	for marked, want := range badPolicies {
		policy, err := ParsePolicy(strings.Replace(marked, "^", "", 1))
		if err == nil {
			err = policy.Check(Schema{"role"})
		}
		fault, ok := errors.AsType[*PolicyError](err)
		if !ok || fault.Offset != strings.Index(marked, "^") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: %v", marked, err)
		}
	}
}

func FuzzParsePolicy(f *testing.F) {
	f.Add(`role:admin AND not (city:"São Paulo" or a:'b\'')`)
	f.Add(strings.Repeat("(a:1 or b:1 and ", MaxDepth) + "c:1" + strings.Repeat(")", MaxDepth))
	for marked := range badPolicies {
		f.Add(strings.Replace(marked, "^", "", 1))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if a, err := ParseAttribute(text); err == nil && must(a.Normal()) != a {
			t.Fatalf("%q is not normal", a)
		}
		policy, err := ParsePolicy(text)
		if err != nil {
			_ = err.Error() // The place must be within the text.
		} else if _, err := Schema(nil).policy(policy, "a grant"); err != nil {
			t.Fatalf("CIRCL refuses the translation: %v", err)
		}
	})
}

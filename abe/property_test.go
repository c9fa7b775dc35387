package abe

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

// truth is Kleene's logic, in which a condition on an absent attribute is unknown,
// and so is its negation. It shares no code with the parser.
type truth int

const no, unknown, yes truth = -1, 0, 1

type holdings map[string][]string

var (
	randomNames  = []string{"role", "company", "şehir"} // The first is multi-valued.
	randomValues = []string{"a-b.c", "São Paulo", "OR"}
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// randomPolicy returns a text of so many conditions, and its plain evaluation.
func randomPolicy(r *rand.Rand, conditions int, underNot bool) (string, func(holdings) truth) {
	if r.IntN(4) == 0 && (!underNot || r.IntN(2) == 0) {
		text, value := randomPolicy(r, conditions, true)
		return pick(r, "not ", "NOT ") + text, func(h holdings) truth { return -value(h) }
	}
	if conditions == 1 {
		name, value := pick(r, randomNames...), pick(r, randomValues...)
		if underNot {
			name = pick(r, randomNames[1:]...)
		}
		return fmt.Sprintf("%s:%q", name, value), func(h holdings) truth {
			switch {
			case len(h[name]) == 0:
				return unknown
			case slices.Contains(h[name], value):
				return yes
			}
			return no
		}
	}
	split := 1 + r.IntN(conditions-1)
	left, a := randomPolicy(r, split, underNot)
	right, b := randomPolicy(r, conditions-split, underNot)
	if r.IntN(2) == 0 {
		return "(" + left + pick(r, " and ", " AND ") + right + ")", func(h holdings) truth { return min(a(h), b(h)) }
	}
	return "(" + left + pick(r, " or ", " Or ") + right + ")", func(h holdings) truth { return max(a(h), b(h)) }
}

func randomHoldings(r *rand.Rand) (holdings, []Attribute) {
	h, set := holdings{}, []Attribute{{"other", "x"}}
	for i, name := range randomNames {
		count := min(1, r.IntN(4))
		if i == 0 {
			count = r.IntN(3)
		}
		for _, at := range r.Perm(len(randomValues))[:count] {
			h[name], set = append(h[name], randomValues[at]), append(set, Attribute{name, randomValues[at]})
		}
	}
	return h, set
}

// decryptsAsEvaluated tries every key on every policy. It goes round Unwrap's plain
// check, so that a refusal is the cryptography's own.
func decryptsAsEvaluated(t *testing.T, keys, policies, conditions int) {
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	r, master := rand.New(rand.NewPCG(seed, 0)), testMaster()
	held, issued := make([]holdings, keys), make([]*Key, keys)
	for i := range keys {
		var set []Attribute
		held[i], set = randomHoldings(r)
		issued[i] = must(master.NewKey(set, ""))
	}
	outcomes := map[bool]int{}
	for n := 0; n < policies || len(outcomes) < 2 && n < 100*policies; n++ {
		text, evaluate := randomPolicy(r, 1+r.IntN(conditions), false)
		policy := must(ParsePolicy(text))
		data := must(master.Public().NewDataKey(policy, ""))
		wrapped, sealed := must(ParseWrapped(data.Wrapped())), must(data.Seal(nil, "t", []byte(text)))
		if size, bound := len(data.Wrapped()), policy.WrappedSize(master.Public().Schema()); size > bound {
			t.Errorf("%s: the wrapped key has %d bytes, over its bound of %d", text, size, bound)
		}
		for i, key := range issued {
			want := evaluate(held[i]) == yes
			outcomes[want]++
			opening, err := key.decrypt(wrapped)
			if (err == nil) != want || errors.Is(key.refusal(wrapped), ErrNotAllowed) == want {
				t.Fatalf("%s under %s: want %v, got %v and %v", key, text, want, err, key.refusal(wrapped))
			}
			if want && string(must(opening.Open(nil, "t", sealed))) != text {
				t.Fatalf("%s under %s: another payload", key, text)
			}
		}
	}
	if t.Logf("%d opened and %d did not", outcomes[true], outcomes[false]); len(outcomes) < 2 {
		t.Error("one outcome never occurred")
	}
}

func TestDecryptionMatchesEvaluation(t *testing.T) {
	if testing.Short() {
		t.Skip("slow, and on one goroutine")
	}
	decryptsAsEvaluated(t, 6, 16, 5)
}

func TestDecryptionMatchesEvaluationAtLength(t *testing.T) {
	testneed.Long(t)
	decryptsAsEvaluated(t, 20, 100, 10)
}

// Without pairings, far more cases fit in the same time.
func TestTranslationMatchesEvaluation(t *testing.T) {
	r, schema := rand.New(rand.NewPCG(1, 2)), Schema{"role"}
	for range 3000 {
		text, evaluate := randomPolicy(r, 1+r.IntN(8), false)
		policy := must(ParsePolicy(text))
		formula := must(schema.policy(policy, ""))
		held, set := randomHoldings(r)
		if want := evaluate(held) == yes; policy.Allows(set) != want || formula.Satisfaction(schema.attributes(set, "")) != want {
			t.Fatalf("%v under %s: want %v", held, text, want)
		}
	}
}

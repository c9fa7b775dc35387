package api_test

import (
	"math"
	"slices"
	"testing"

	"github.com/counterfoil/counterfoil/api"
)

func TestAConditionHoldsOnlyOnReadingsInItsUnit(t *testing.T) {
	compare := func(op string, value float64) api.Condition {
		return api.Condition{Reading: "temperature", Op: op, Value: value, Unit: "Cel"}
	}
	between := api.Condition{All: []api.Condition{compare(">=", 21), compare("<=", 25)}}
	outside := api.Condition{Any: []api.Condition{compare("<", 21), compare(">", 25)}}
	for _, c := range []struct {
		condition api.Condition
		reading   float64
		unit      string
		want      bool
	}{
		{between, 21, "Cel", true}, {between, 25, "Cel", true}, {between, 25.1, "Cel", false}, {between, 23, "K", false},
		{outside, 21, "Cel", false}, {outside, 25, "Cel", false}, {outside, 20, "Cel", true}, {outside, 26, "Cel", true},
		{compare("==", 0), 0, "Cel", true}, {compare("!=", 0), 1, "Cel", true},
		{compare("!=", 0), 1, "K", false}, {compare("!=", 0), math.NaN(), "Cel", false},
		{api.Condition{}, 23, "Cel", false}, {compare("=", 23), 23, "Cel", false},
		{api.Condition{All: between.All, Any: outside.Any}, 23, "Cel", false},
		{api.Condition{All: slices.Repeat(between.All, api.MaxConditionParts/2)}, 23, "Cel", false},
	} {
		got := c.condition.Holds(func(name, unit string) (float64, bool) { return c.reading, name == "temperature" && unit == c.unit })
		if got != c.want {
			t.Errorf("%.80v at %v %s: %v", c.condition, c.reading, c.unit, got)
		}
	}
}

package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/policy/internal/sandbox"
)

const maxTokenSeconds = 366 * 24 * 60 * 60

// obligations collects what policies demand. The shortest life counts, and every condition.
type obligations struct {
	seconds    int64
	conditions []api.Condition
	seen       []*ast.Term
}

func (o *obligations) joined() api.Obligations {
	all := api.Obligations{TokenSeconds: o.seconds}
	if len(o.conditions) == 1 {
		all.Condition = &o.conditions[0]
	} else if len(o.conditions) > 1 {
		all.Condition = &api.Condition{All: o.conditions}
	}
	return all
}

// demands adds what the policy demands for any part of the resource.
func (t trial) demands(ctx context.Context, o *obligations) error {
	if err := t.each(ctx, sandbox.TokenSeconds, o.addSeconds); err != nil {
		return err
	}
	return t.each(ctx, sandbox.Conditions, o.addCondition)
}

func (t trial) each(ctx context.Context, rule string, add func(*ast.Term) error) error {
	values, err := t.policy.Values(ctx, rule, t.input, t.resource, t.budget)
	for _, value := range values {
		for _, item := range membersOf(value) {
			if err := add(item); err != nil {
				return fmt.Errorf("%s: %w", rule, err)
			}
		}
	}
	return err
}

func (o *obligations) addSeconds(t *ast.Term) error {
	seconds, isNumber := sandbox.Number(t)
	if !isNumber || seconds < 1 || seconds > maxTokenSeconds {
		return fmt.Errorf("it must be a number from 1 to %d", maxTokenSeconds)
	}
	if o.seconds == 0 || int64(seconds) < o.seconds {
		o.seconds = int64(seconds)
	}
	return nil
}

func (o *obligations) addCondition(t *ast.Term) error {
	if slices.ContainsFunc(o.seen, t.Equal) {
		return nil
	}
	value, err := ast.JSON(t.Value)
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var c api.Condition
	if err := strictjson.Unmarshal(encoded, &c); err != nil {
		return err
	}
	if lacksValue(value) {
		return errors.New(`a comparison needs its "value"`)
	}
	o.conditions, o.seen = append(o.conditions, c), append(o.seen, t)
	return o.joined().Condition.Check()
}

// lacksValue finds a comparison that would be taken for one with zero.
func lacksValue(condition any) bool {
	switch c := condition.(type) {
	case []any:
		return slices.ContainsFunc(c, lacksValue)
	case map[string]any:
		return c["reading"] != nil && c["value"] == nil || lacksValue(c["all"]) || lacksValue(c["any"])
	}
	return false
}

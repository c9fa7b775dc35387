package payload

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	schemaURL = "urn:foil:schema"
	// maxSchemaCost bounds how many checks a schema can make of any one value.
	maxSchemaCost = 1000
)

func (*compiler) schema(arg *value) (step, error) {
	document, err := arg.generic(new(meter))
	if err != nil {
		return nil, err
	}
	return compileSchema(document)
}

func (*compiler) example(arg *value) (step, error) {
	if !arg.container() {
		return nil, errors.New("it takes a sample payload, like {city: Istanbul, temperature: 21.5}")
	}
	return compileSchema(shapeOf(arg))
}

// shapeOf returns the schema of values with just the example's fields and types.
func shapeOf(example *value) any {
	switch example.kind {
	case kindObject:
		members, names := map[string]any{}, []any{}
		for _, c := range example.children {
			members[c.name], names = shapeOf(c.value), append(names, c.name)
		}
		return map[string]any{"type": "object", "properties": members, "required": names, "additionalProperties": false}
	case kindList:
		var shapes []any
		for _, c := range example.children {
			shapes = append(shapes, shapeOf(c.value))
		}
		if len(shapes) == 0 {
			return map[string]any{"type": "array"}
		}
		return map[string]any{"type": "array", "items": map[string]any{"anyOf": shapes}}
	case kindText:
		return map[string]any{"type": "string"}
	case kindNumber:
		return map[string]any{"type": "number"}
	case kindTrue, kindFalse:
		return map[string]any{"type": "boolean"}
	}
	return true
}

var errOutside = errors.New("a schema can refer only to parts of itself, like #/$defs/name")

// nowhere takes the place of the library's loader, which reads files.
type nowhere struct{}

func (nowhere) Load(string) (any, error) { return nil, errOutside }

// A sizedRegexp remembers what it costs.
type sizedRegexp struct {
	jsonschema.Regexp
	size int
}

func compileSchema(document any) (step, error) {
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft2020)
	c.UseLoader(nowhere{})
	c.AssertFormat()
	// The library's own words begin with the pattern, and a long one leaves no room for the cause.
	var badPattern error
	c.UseRegexpEngine(func(pattern string) (jsonschema.Regexp, error) {
		compiled, size, err := compileRegexp(pattern)
		if err != nil && len(pattern) > 100 {
			badPattern = fmt.Errorf("the pattern %.40q: %w", pattern, err)
		}
		return sizedRegexp{compiled, size}, err
	})
	if err := c.AddResource(schemaURL, document); err != nil {
		return nil, err
	}
	schema, err := c.Compile(schemaURL)
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return nil, fmt.Errorf("not a JSON Schema: %w", cmp.Or(badPattern, firstFault(invalid.Err)))
	}
	if outside, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return nil, fmt.Errorf("%.80q: %w", outside.URL, errOutside)
	}
	if err != nil {
		return nil, err
	}
	costs := schemaCosts{known: map[*jsonschema.Schema]int{}}
	cost := costs.of(schema)
	if costs.fault != nil {
		return nil, costs.fault
	}
	return func(m *message) error {
		var size meter
		instance, err := m.root.generic(&size)
		if err != nil {
			return err
		}
		// The library cannot be interrupted, so the worst case is paid for first.
		if err := m.work.spend(size.spent * cost); err != nil {
			return err
		}
		return firstFault(schema.Validate(instance))
	}, nil
}

// firstFault makes one line of the library's tree of faults.
func firstFault(err error) error {
	fault, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	for len(fault.Causes) > 0 {
		// Members are checked in no order, and a reason should not vary.
		fault = slices.MinFunc(fault.Causes, func(a, b *jsonschema.ValidationError) int {
			return slices.Compare(a.InstanceLocation, b.InstanceLocation)
		})
	}
	return fmt.Errorf("%.300s", strings.Join(strings.Fields(fault.Error()), " "))
}

// schemaCosts works out the most checks that a schema makes of one value. With
// references, a few lines could ask for 2^100.
type schemaCosts struct {
	known map[*jsonschema.Schema]int // Zero while it is being worked out.
	fault error
}

func (c *schemaCosts) of(s *jsonschema.Schema) int {
	if s == nil || c.fault != nil {
		return 0
	}
	switch cost, seen := c.known[s]; {
	case !strings.HasPrefix(s.Location, schemaURL):
		c.fault = errOutside // The library has the standard's own schemas built in.
		return 0
	case seen && cost == 0, s.DynamicRef != nil, s.RecursiveRef != nil:
		c.fault = errors.New("the schema refers to itself, or uses dynamic references; write out the levels that it needs")
		return 0
	case seen:
		return cost
	}
	c.known[s] = 0
	cost := 1 + regexpCost(s.Pattern) + (len(s.Required)+len(s.DependentRequired)+len(s.Dependencies))/16
	if s.Enum != nil {
		cost += len(s.Enum.Values) / 4
	}
	if s.Format != nil && s.Format.Name == "regex" {
		c.fault = errors.New("the format regex would have the relay compile what a payload holds")
	}
	// These can all apply to one value.
	together := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, slices.Collect(maps.Values(s.DependentSchemas)),
		[]*jsonschema.Schema{s.Ref, s.Not, s.If, s.Then, s.Else, s.Contains, s.PropertyNames, s.UnevaluatedItems, s.UnevaluatedProperties})
	for pattern, sub := range s.PatternProperties {
		cost, together = cost+regexpCost(pattern), append(together, sub)
	}
	for _, dependency := range s.Dependencies {
		together = append(together, subschemas(dependency)...)
	}
	for _, sub := range together {
		cost += c.of(sub)
	}
	// Of these, only one applies to each member or item.
	dearest := 0
	for _, sub := range slices.Concat(slices.Collect(maps.Values(s.Properties)), s.PrefixItems,
		subschemas(s.AdditionalProperties), subschemas(s.Items), subschemas(s.Items2020), subschemas(s.AdditionalItems)) {
		dearest = max(dearest, c.of(sub))
	}
	if cost += dearest; cost > maxSchemaCost && c.fault == nil {
		c.fault = fmt.Errorf("the schema could make more than %d checks of one value", maxSchemaCost)
	}
	c.known[s] = cost
	return cost
}

func regexpCost(pattern jsonschema.Regexp) int {
	sized, _ := pattern.(sizedRegexp)
	return sized.size / 8
}

func subschemas(keyword any) []*jsonschema.Schema {
	if one, ok := keyword.(*jsonschema.Schema); ok {
		return []*jsonschema.Schema{one}
	}
	many, _ := keyword.([]*jsonschema.Schema)
	return many
}

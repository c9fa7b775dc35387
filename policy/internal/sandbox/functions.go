package sandbox

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/types"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// allowed are OPA's functions that a policy may call. Each is pure, takes time
// linear in its operands, and gives a result that is not much larger than they.
var allowed = []string{
	"assign", "equal", "neq", "lt", "lte", "gt", "gte", "internal.member_2", "internal.member_3",
	"count", "min", "max", "abs", "floor", "ceil", "round", "rem", "object.get",
	"startswith", "endswith", "contains", "lower", "upper", "trim_prefix", "trim_suffix", "net.cidr_contains",
	"is_array", "is_boolean", "is_null", "is_number", "is_object", "is_string",
}

// bounded stand in for OPA's functions of the same names, whose results can grow.
var bounded = map[string]func(a, b *ast.Term) (*ast.Term, error){
	"plus":    arithmetic(func(a, b float64) float64 { return a + b }),
	"minus":   arithmetic(func(a, b float64) float64 { return a - b }),
	"mul":     arithmetic(func(a, b float64) float64 { return a * b }),
	"div":     arithmetic(func(a, b float64) float64 { return a / b }),
	"concat":  concat,
	"sprintf": sprintf,
	"split":   split,
}

const (
	// boundedPrefix begins the names of the stand-ins. A policy cannot write it.
	boundedPrefix = "bounded"
	matchesName   = "matches"

	maxNumber = 1e15
	maxPieces = 32
)

// reserved names would hide a function, or be mistaken for one.
func reserved(name string) bool {
	return slices.Contains(allowed, name) || bounded[name] != nil ||
		slices.Contains([]string{"input", "data", "eq", "internal", "object", "net", boundedPrefix, matchesName}, name)
}

var functions = func() map[string]*topdown.Builtin {
	all := map[string]*topdown.Builtin{matchesName: {
		Decl: &ast.Builtin{Name: matchesName, Decl: types.NewFunction(types.Args(types.S), types.B)},
		Func: func(call topdown.BuiltinContext, operands []*ast.Term, yield func(*ast.Term) error) error {
			pattern, err := patternOf(operands[0])
			if err != nil {
				return failure(call, err)
			}
			return yield(ast.InternedTerm(call.Context.Value(casesKey{}).(*cases).matches(pattern)))
		},
	}}
	for name, f := range bounded {
		name = boundedPrefix + "." + name
		all[name] = &topdown.Builtin{
			Decl: &ast.Builtin{Name: name, Decl: types.NewFunction(types.Args(types.A, types.A), types.A)},
			Func: func(call topdown.BuiltinContext, operands []*ast.Term, yield func(*ast.Term) error) error {
				value, err := f(operands[0], operands[1])
				if err != nil {
					return failure(call, err)
				}
				return yield(value)
			},
		}
	}
	return all
}()

func failure(call topdown.BuiltinContext, err error) error {
	return topdown.Halt{Err: &topdown.Error{Code: topdown.BuiltinErr, Message: err.Error(), Location: call.Location}}
}

// capabilities keep the compiler, too, from knowing any other function.
var capabilities = sync.OnceValue(func() *ast.Capabilities {
	c := &ast.Capabilities{Features: []string{ast.FeatureRegoV1, ast.FeatureKeywordsInRefs}, AllowNet: []string{}}
	for _, name := range append([]string{ast.Equality.Name}, allowed...) {
		c.Builtins = append(c.Builtins, ast.BuiltinMap[name])
	}
	for _, f := range functions {
		c.Builtins = append(c.Builtins, f.Decl)
	}
	return c
})

func patternOf(t *ast.Term) (string, error) {
	text, ok := t.Value.(ast.String)
	if !ok {
		return "", errors.New("matches takes a pattern in a string")
	}
	return topic.ParsePattern(string(text))
}

// Number returns the value of a term that is a number.
func Number(t *ast.Term) (float64, bool) {
	if n, ok := t.Value.(ast.Number); ok {
		return n.Float64()
	}
	return 0, false
}

func arithmetic(op func(a, b float64) float64) func(a, b *ast.Term) (*ast.Term, error) {
	return func(first, second *ast.Term) (*ast.Term, error) {
		a, okA := Number(first)
		b, okB := Number(second)
		if !okA || !okB {
			return nil, errors.New("arithmetic takes numbers")
		}
		value := op(a, b)
		if !(math.Abs(value) <= maxNumber) {
			return nil, fmt.Errorf("the result is beyond %g, or a division is by zero", maxNumber)
		}
		return ast.NewTerm(ast.Number(strconv.FormatFloat(value, 'f', -1, 64))), nil
	}
}

var errLongString = fmt.Errorf("the string would have more than %d bytes", MaxString)

// texts spells each item of a list of strings, numbers and booleans.
func texts(list *ast.Term) ([]string, error) {
	items, collection := itemsOf(list)
	if _, isObject := list.Value.(ast.Object); isObject || !collection || len(items) > maxPieces {
		return nil, fmt.Errorf("concat and sprintf take a list of at most %d items", maxPieces)
	}
	all := make([]string, len(items))
	for i, item := range items {
		switch v := item.Value.(type) {
		case ast.String:
			all[i] = string(v)
		case ast.Number, ast.Boolean:
			all[i] = v.String()
		default:
			return nil, errors.New("concat and sprintf take only strings, numbers and booleans")
		}
	}
	return all, nil
}

func shortString(s string) (*ast.Term, error) {
	if len(s) > MaxString {
		return nil, errLongString
	}
	return ast.StringTerm(s), nil
}

func concat(delimiter, list *ast.Term) (*ast.Term, error) {
	between, ok := delimiter.Value.(ast.String)
	if !ok {
		return nil, errors.New("concat takes a string, and then a list")
	}
	items, err := texts(list)
	if err != nil {
		return nil, err
	}
	return shortString(strings.Join(items, string(between)))
}

func sprintf(format, list *ast.Term) (*ast.Term, error) {
	text, ok := format.Value.(ast.String)
	if !ok {
		return nil, errors.New("sprintf takes a string, and then a list")
	}
	items, err := texts(list)
	if err != nil {
		return nil, err
	}
	var out strings.Builder
	for rest := string(text); ; rest = rest[1:] {
		before, after, found := strings.Cut(rest, "%")
		out.WriteString(before)
		switch rest = after; {
		case !found && len(items) == 0:
			return shortString(out.String())
		case strings.HasPrefix(rest, "%"):
			out.WriteByte('%')
		case rest != "" && strings.Contains("sdv", rest[:1]) && len(items) > 0:
			out.WriteString(items[0])
			items = items[1:]
		default:
			return nil, errors.New("sprintf needs one plain %s, %d or %v for each item of its list")
		}
	}
}

func split(whole, delimiter *ast.Term) (*ast.Term, error) {
	text, okText := whole.Value.(ast.String)
	between, okBetween := delimiter.Value.(ast.String)
	if !okText || !okBetween {
		return nil, errors.New("split takes two strings")
	}
	var pieces []*ast.Term
	for piece := range strings.SplitSeq(string(text), string(between)) {
		if len(pieces) == maxPieces {
			return nil, fmt.Errorf("split gives at most %d pieces", maxPieces)
		}
		pieces = append(pieces, ast.StringTerm(piece))
	}
	return ast.ArrayTerm(pieces...), nil
}

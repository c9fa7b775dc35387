package template

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
	"github.com/open-policy-agent/opa/v1/types"
)

// checkedPrefix begins the names of our functions. A template cannot write it.
const checkedPrefix = "checked"

type function struct {
	operands int
	// selects is set if the result is part of an operand. Otherwise it is one
	// number or boolean.
	selects bool
	// checked stands in for OPA's function of the same name.
	checked func(operands []*ast.Term) (ast.Value, error)
}

// functions is all that a template may call. Each takes time linear in its
// operands. Ordering is checked because Rego ranks any string above any number,
// so that "5" > 100.
var functions = map[string]function{
	"plus":      arithmetic((*big.Int).Add),
	"minus":     arithmetic((*big.Int).Sub),
	"mul":       arithmetic((*big.Int).Mul),
	"rem":       division((*big.Int).Rem),
	"floor_div": division(rounding(-1)),
	"ceil_div":  division(rounding(+1)),
	"abs":       onIntegers(1, func(n []int64) (ast.Value, error) { return narrow(new(big.Int).Abs(big.NewInt(n[0]))) }),
	"min":       extreme(slices.Min[[]int64]),
	"max":       extreme(slices.Max[[]int64]),

	"lt":  ordering(func(a, b int64) bool { return a < b }),
	"lte": ordering(func(a, b int64) bool { return a <= b }),
	"gt":  ordering(func(a, b int64) bool { return a > b }),
	"gte": ordering(func(a, b int64) bool { return a >= b }),

	"equal":             {operands: 2},
	"neq":               {operands: 2},
	"internal.member_2": {operands: 2}, // x in collection
	"object.get":        {operands: 3, selects: true},
	"count":             {operands: 1},
	"startswith":        {operands: 2},
	"endswith":          {operands: 2},
	"is_array":          {operands: 1},
	"is_boolean":        {operands: 1},
	"is_null":           {operands: 1},
	"is_number":         {operands: 1},
	"is_object":         {operands: 1},
	"is_string":         {operands: 1},
}

// checkedBuiltins are given to each query, and never registered with OPA, whose
// registry the whole process shares.
var checkedBuiltins = func() map[string]*topdown.Builtin {
	all := map[string]*topdown.Builtin{}
	for name, f := range functions {
		if f.checked == nil {
			continue
		}
		name = checkedPrefix + "." + name
		all[name] = &topdown.Builtin{
			Decl: &ast.Builtin{Name: name, Decl: types.NewFunction(slices.Repeat([]types.Type{types.A}, f.operands), types.A)},
			Func: func(call topdown.BuiltinContext, operands []*ast.Term, yield func(*ast.Term) error) error {
				result, err := f.checked(operands[:f.operands])
				if err != nil {
					return topdown.Halt{Err: &topdown.Error{Code: topdown.BuiltinErr, Message: err.Error(), Location: call.Location}}
				}
				return yield(ast.NewTerm(result))
			},
		}
	}
	return all
}()

// capabilities pins the language, whatever a later OPA offers by default.
func capabilities() *ast.Capabilities {
	c := &ast.Capabilities{
		Builtins: []*ast.Builtin{ast.Assign, ast.Equality},
		Features: []string{ast.FeatureRegoV1, ast.FeatureKeywordsInRefs},
	}
	for name, f := range functions {
		if f.checked == nil {
			c.Builtins = append(c.Builtins, ast.BuiltinMap[name])
		} else {
			c.Builtins = append(c.Builtins, checkedBuiltins[checkedPrefix+"."+name].Decl)
		}
	}
	return c
}

// integer admits one spelling of each number, so that equal numbers are equal text.
func integer(v ast.Value) (int64, error) {
	text, isNumber := v.(ast.Number)
	if !isNumber {
		return 0, fmt.Errorf("an integer is needed, but the value is of type %s", ast.ValueName(v))
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || number(n) != text {
		return 0, fmt.Errorf("%.40s is not a 64-bit integer in plain digits", string(text))
	}
	return n, nil
}

func number(n int64) ast.Number { return ast.Number(strconv.FormatInt(n, 10)) }

func narrow(n *big.Int) (ast.Value, error) {
	if !n.IsInt64() {
		return nil, errors.New("the result overflows 64 bits")
	}
	return number(n.Int64()), nil
}

func integers(terms []*ast.Term) ([]int64, error) {
	all := make([]int64, len(terms))
	for i, t := range terms {
		var err error
		if all[i], err = integer(t.Value); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func onIntegers(operands int, f func([]int64) (ast.Value, error)) function {
	return function{operands: operands, checked: func(terms []*ast.Term) (ast.Value, error) {
		n, err := integers(terms)
		if err != nil {
			return nil, err
		}
		return f(n)
	}}
}

type operation func(z, a, b *big.Int) *big.Int

func (op operation) on(n []int64) (ast.Value, error) {
	return narrow(op(new(big.Int), big.NewInt(n[0]), big.NewInt(n[1])))
}

func arithmetic(op operation) function { return onIntegers(2, op.on) }

func division(op operation) function {
	return onIntegers(2, func(n []int64) (ast.Value, error) {
		if n[1] == 0 {
			return nil, errors.New("division by zero")
		}
		return op.on(n)
	})
}

// rounding returns division that rounds down for -1 and up for +1.
func rounding(direction int) operation {
	return func(z, a, b *big.Int) *big.Int {
		if _, rest := z.QuoRem(a, b, new(big.Int)); rest.Sign()*b.Sign() == direction {
			z.Add(z, big.NewInt(int64(direction)))
		}
		return z
	}
}

func ordering(holds func(a, b int64) bool) function {
	return onIntegers(2, func(n []int64) (ast.Value, error) { return ast.Boolean(holds(n[0], n[1])), nil })
}

func extreme(pick func([]int64) int64) function {
	return function{operands: 1, checked: func(operands []*ast.Term) (ast.Value, error) {
		array, ok := operands[0].Value.(*ast.Array)
		if !ok || array.Len() == 0 {
			return nil, errors.New("min and max need an array of one or more integers")
		}
		n, err := integers(elements(array))
		if err != nil {
			return nil, err
		}
		return number(pick(n)), nil
	}}
}

func elements(array *ast.Array) (all []*ast.Term) {
	array.Foreach(func(item *ast.Term) { all = append(all, item) })
	return all
}

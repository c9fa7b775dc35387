package payload

import (
	"regexp"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// What Rego may call. None of it reads a clock, a file, the network or the
// environment. The time and the result of a linear function are in proportion to
// the sum of its operands, and of a quadratic one to their product.
var (
	linear = strings.Fields(`assign eq equal neq lt lte gt gte internal.member_2 internal.member_3
		plus minus mul div rem abs round ceil floor and or count sum max min sort
		is_array is_boolean is_null is_number is_object is_set is_string type_name to_number format_int
		array.concat array.slice array.reverse object.get object.keys object.filter object.remove object.union
		json.filter json.remove json.marshal startswith endswith contains split substring lower upper
		trim_prefix trim_suffix trim_space sprintf regex.match
		base64.encode base64.decode hex.encode crypto.sha256 time.parse_rfc3339_ns`)
	quadratic = strings.Fields(`concat replace indexof trim`)
)

func capabilities() *ast.Capabilities {
	c := &ast.Capabilities{Features: []string{ast.FeatureRegoV1, ast.FeatureKeywordsInRefs}, AllowNet: []string{}}
	for _, name := range slices.Concat(linear, quadratic) {
		c.Builtins = append(c.Builtins, ast.BuiltinMap[name])
	}
	return c
}

// regoCosts is what a regoMeter needs to know of a compiled module.
type regoCosts struct {
	// heads holds what each comprehension yields, by the first line of its body.
	heads map[*ast.Expr][]*ast.Term
	// factors multiply the size of an expression's operands.
	factors map[*ast.Expr]int
}

// plainVerb matches a verb of sprintf that takes the next operand and pads it little.
var plainVerb = regexp.MustCompile(`%[-+ 0]?\d{0,2}(?:\.\d{1,2})?[a-zA-Z%]`)

func priceModule(module *ast.Module) (_ *regoCosts, fault error) {
	c := &regoCosts{heads: map[*ast.Expr][]*ast.Term{}, factors: map[*ast.Expr]int{}}
	ast.NewGenericVisitor(func(node any) bool {
		switch n := node.(type) {
		case *ast.ArrayComprehension:
			c.heads[n.Body[0]] = []*ast.Term{n.Term}
		case *ast.SetComprehension:
			c.heads[n.Body[0]] = []*ast.Term{n.Term}
		case *ast.ObjectComprehension:
			c.heads[n.Body[0]] = []*ast.Term{n.Key, n.Value}
		case *ast.Expr:
			if problem := c.priceExpr(n); problem != "" {
				fault = regoFaultAt(n.Location, problem)
			}
		}
		return fault != nil
	}).Walk(module)
	return c, fault
}

func (c *regoCosts) priceExpr(e *ast.Expr) (problem string) {
	if len(e.With) > 0 {
		return "`with` is not available"
	}
	if !e.IsCall() {
		return ""
	}
	name := e.Operator().String()
	if name != ast.RegexMatch.Name && name != ast.Sprintf.Name {
		return ""
	}
	literal, ok := e.Operand(0).Value.(ast.String)
	if !ok {
		return "the first operand of " + name + " must be written out in quotes"
	}
	if name == ast.Sprintf.Name {
		if strings.Contains(plainVerb.ReplaceAllString(string(literal), ""), "%") {
			return "sprintf takes plain verbs such as %v and %.2f, with widths under 100"
		}
		c.factors[e] = 8 // A number can print as 400 digits.
		return ""
	}
	_, size, err := compileRegexp(string(literal))
	if err != nil {
		return err.Error()
	}
	c.factors[e] = size
	return ""
}

// A regoMeter stops an evaluation that has had its share of work. Counting steps
// is not enough: b := [a, a] doubles a value in one, and the next may walk all of
// it. So each step pays for its operands before it runs, and each rule and
// comprehension for what it yields.
type regoMeter struct {
	*regoCosts
	work    *meter
	largest int // The weight of the largest value so far.
}

// stop unwinds an evaluation. OPA's own cancelling would let the step run first.
type stop struct{ reason error }

// visitsPerEvent makes OPA's steps, several to a line, cost about what they take.
const visitsPerEvent = 8

func (*regoMeter) Enabled() bool               { return true }
func (*regoMeter) Config() topdown.TraceConfig { return topdown.TraceConfig{} }

func (m *regoMeter) spend(visits int) {
	if err := m.work.spend(visits); err != nil {
		panic(stop{err})
	}
}

func (m *regoMeter) TraceEvent(event topdown.Event) {
	m.spend(visitsPerEvent)
	var yields []*ast.Term
	switch node := event.Node.(type) {
	case *ast.Expr:
		if event.Op == topdown.EvalOp && node.IsCall() {
			m.call(&event, node)
		}
	case *ast.Rule:
		yields = append([]*ast.Term{node.Head.Key, node.Head.Value}, node.Head.Ref()[1:]...)
	case ast.Body:
		if len(node) > 0 {
			yields = m.heads[node[0]]
		}
	}
	if event.Op == topdown.ExitOp {
		for _, t := range yields {
			m.operand(&event, t)
		}
	}
}

func (m *regoMeter) call(event *topdown.Event, e *ast.Expr) {
	operands, refs := e.Operands(), 0
	sizes := make([]int, len(operands))
	for i, t := range operands {
		sizes[i] = m.operand(event, t)
		m.spend(sizes[i] * m.factors[e])
		if _, isRef := t.Value.(ast.Ref); isRef {
			refs++
		}
	}
	if refs > 1 { // Two values are compared where they lie, unseen.
		m.spend(m.largest / 8)
	}
	if slices.Contains(quadratic, e.Operator().String()) {
		// The pairs of bytes, of which each 64 are a visit. One of the sizes is then in bytes.
		slices.Sort(sizes)
		m.spend(sizes[len(sizes)-1] * sizes[len(sizes)-2] * bytesPerVisit)
	}
}

// operand pays for a term as it is bound now. A reference only leads to a value,
// which is paid for when it is used.
func (m *regoMeter) operand(event *topdown.Event, t *ast.Term) (size int) {
	if t == nil {
		return 0
	}
	ast.WalkTerms(t, func(part *ast.Term) (done bool) {
		switch v := part.Value.(type) {
		case ast.Ref:
			for _, key := range v[1:] {
				size += m.operand(event, key)
			}
		case ast.Var:
			size += m.weigh(event.Plug(part).Value)
		case *ast.Array, ast.Object, ast.Set:
			return false
		default:
			size += m.weigh(v)
		}
		return true
	})
	return size
}

// weigh pays for a value as it walks it, so it never walks more than can be paid for.
func (m *regoMeter) weigh(v ast.Value) int {
	before := m.work.spent
	m.walk(v)
	m.largest = max(m.largest, m.work.spent-before)
	return m.work.spent - before
}

func (m *regoMeter) walk(v ast.Value) {
	m.spend(1)
	each := func(t *ast.Term) { m.walk(t.Value) }
	switch v := v.(type) {
	case ast.String:
		m.spend(len(v) / bytesPerVisit)
	case ast.Number:
		if err := checkNumber(string(v)); err != nil {
			panic(stop{err})
		}
	case *ast.Array:
		v.Foreach(each)
	case ast.Set:
		v.Foreach(each)
	case ast.Object:
		v.Foreach(func(key, item *ast.Term) {
			each(key)
			each(item)
		})
	}
}

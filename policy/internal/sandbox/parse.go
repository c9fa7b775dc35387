package sandbox

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/contracts"
)

const (
	// maxNesting bounds brackets, at each of which OPA's parser may backtrack.
	maxNesting = 8
	// maxTokens bounds the compiler, some of whose stages are quadratic.
	maxTokens = 2000
	// MaxString bounds every string that a policy can hold, in bytes.
	MaxString = 1024
)

var (
	// token matches a comment, a string, a word, a number or one other character.
	token = regexp.MustCompile(`#[^\n]*|"(?:[^"\\\n]|\\[^\n])*"|[A-Za-z_][0-9A-Za-z_]*|\.?[0-9][0-9A-Za-z_.]*|[^ \t]`)
	// plainNumber has no exponent, which would make a short number costly to read.
	plainNumber = regexp.MustCompile(`^[0-9]{1,15}(\.[0-9]{1,15})?$`)
)

func parse(source string) (*ast.Module, error) {
	if len(source) > contracts.MaxSource {
		return nil, fmt.Errorf("the policy has %d bytes; the limit is %d", len(source), contracts.MaxSource)
	}
	if err := screen(source); err != nil {
		return nil, err
	}
	module, err := ast.ParseModuleWithOpts("policy", source, ast.ParserOptions{RegoVersion: ast.RegoV1, Capabilities: capabilities()})
	if err != nil {
		return nil, firstError(err)
	}
	return module, nil
}

// screen bounds what the parser is given. It refuses the kinds of string that
// could hide a bracket from it.
func screen(source string) error {
	line, depth, tokens := 1, 0, 0
	for _, t := range token.FindAllString(source, -1) {
		var fault string
		switch first := t[0]; {
		case first == '\n':
			line++
			continue
		case first == '#':
			continue
		case tokens == 0 && t != "package":
			fault = `a policy begins with a package line, such as "package access"`
		case strings.Contains("([{", t):
			if depth++; depth > maxNesting {
				fault = fmt.Sprintf("brackets are nested more than %d deep", maxNesting)
			}
		case strings.Contains(")]}", t):
			depth = max(depth-1, 0)
		case t == `"`:
			fault = "the string does not end on this line"
		case t == "`" || t == "$" || t == "'":
			fault = "only strings in plain double quotes are allowed"
		case first < ' ' || first > '~':
			fault = fmt.Sprintf("%+q cannot stand outside a string; use plain letters, spaces and straight quotes", t)
		case len(t) > MaxString:
			fault = fmt.Sprintf("a string or name has more than %d bytes", MaxString)
		case ('0' <= first && first <= '9' || first == '.' && len(t) > 1) && !plainNumber.MatchString(t):
			fault = fmt.Sprintf("write the number %.40s in plain digits, at most 15 on each side of the point", t)
		}
		if tokens++; tokens > maxTokens {
			fault = fmt.Sprintf("the policy has more than %d tokens; split it in two", maxTokens)
		}
		if fault != "" {
			return fmt.Errorf("line %d: %s", line, fault)
		}
	}
	if tokens == 0 {
		return errors.New("the policy is empty")
	}
	return nil
}

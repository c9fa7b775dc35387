package template

import (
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
	maxTokens = 1280
)

// token matches a comment, a string, a word or number, or one other character.
var token = regexp.MustCompile(`#[^\n]*|"(?:[^"\\\n]|\\[^\n])*"|[0-9][0-9A-Za-z_.]*|[A-Za-z_][0-9A-Za-z_]*|\.[0-9]|[^ \t]`)

func parse(source string) (*ast.Module, error) {
	if err := contracts.CheckSource(source); err != nil {
		return nil, err
	}
	if err := screen(source); err != nil {
		return nil, err
	}
	module, err := ast.ParseModuleWithOpts(packageName, source, ast.ParserOptions{RegoVersion: ast.RegoV1, Capabilities: capabilities()})
	if err != nil {
		return nil, firstError(err)
	}
	return module, nil
}

// screen bounds what the parser is given. It refuses the kinds of string that
// could hide a bracket from it, and the numbers that are costly to read.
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
		case strings.Contains("([{", t):
			if depth++; depth > maxNesting {
				fault = fmt.Sprintf("brackets are nested more than %d deep; name the inner value", maxNesting)
			}
		case strings.Contains(")]}", t):
			depth = max(depth-1, 0)
		case t == `"`:
			fault = "the string does not end on this line"
		case t == "`" || t == "$":
			fault = "only strings in plain double quotes are allowed"
		case '0' <= first && first <= '9' || first == '.' && len(t) > 1:
			if _, err := integer(ast.Number(t)); err != nil && t != "9223372036854775808" { // That one may follow a minus.
				fault = err.Error()
			}
		}
		if tokens++; tokens > maxTokens {
			fault = fmt.Sprintf("the template has more than %d tokens", maxTokens)
		}
		if fault != "" {
			return fmt.Errorf("line %d: %s", line, fault)
		}
	}
	return nil
}

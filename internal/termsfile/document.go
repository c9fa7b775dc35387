package termsfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// parseDocument returns a file's one mapping.
func parseDocument(data []byte) (*yaml.Node, error) {
	root, err := parseValue(data)
	if err != nil {
		return nil, err
	}
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: expected fields, each written like `purpose: collection planning`", root.Line)
	}
	return root, checkPlain(root, 0)
}

func parseYAML(text []byte) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var root *yaml.Node
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("not YAML or JSON: %s; indent with spaces, and quote text that holds a colon", strings.TrimPrefix(err.Error(), "yaml: "))
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, fmt.Errorf("line %d: a second document begins; put each in a file of its own", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// parseJSON turns valid JSON into the nodes that YAML would give.
func parseJSON(text []byte) (*yaml.Node, error) {
	decoder := jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true))
	open := []*yaml.Node{{}}
	for line, counted := 1, int64(0); len(open) > 1 || len(open[0].Content) == 0; counted = decoder.InputOffset() {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		line += bytes.Count(text[counted:decoder.InputOffset()], []byte("\n"))
		n, parent := &yaml.Node{Kind: yaml.ScalarNode, Value: token.String(), Line: line}, open[len(open)-1]
		switch token.Kind() {
		case '}', ']':
			open = open[:len(open)-1]
			continue
		case '{':
			n.Kind, open = yaml.MappingNode, append(open, n)
		case '[':
			n.Kind, open = yaml.SequenceNode, append(open, n)
		case '"':
			n.Tag = "!!str"
		case '0':
			n.Tag = "!!float"
		}
		parent.Content = append(parent.Content, n)
	}
	return open[0].Content[0], nil
}

// checkPlain refuses the parts of YAML that would make terms hard to read.
func checkPlain(n *yaml.Node, depth int) error {
	switch {
	case n.Kind == yaml.AliasNode || n.Style&yaml.TaggedStyle != 0:
		return fmt.Errorf("line %d: YAML's aliases and tags are not read; write the value out, in quotes if it begins with ! or *", n.Line)
	case depth > strictjson.MaxDepth:
		return fmt.Errorf("line %d: it is nested more than %d levels deep", n.Line, strictjson.MaxDepth)
	}
	for _, child := range n.Content {
		if err := checkPlain(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// toJSON returns any value as canonical JSON, with its numbers as they were written.
func toJSON(n *yaml.Node) (strictjson.Raw, error) {
	value, err := toValue(n)
	if err != nil {
		return nil, err
	}
	encoded, err := strictjson.Marshal(value)
	if err != nil {
		return nil, err
	}
	return entry.CanonicalTerms(encoded)
}

func toValue(n *yaml.Node) (_ any, err error) {
	switch n.ShortTag() {
	case "!!map":
		return mapWith(n, strings.Clone, toValue)
	case "!!seq":
		items := make([]any, len(n.Content))
		for i, item := range n.Content {
			if items[i], err = toValue(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	case "!!null":
		return strictjson.Raw("null"), nil
	case "!!bool":
		return parseBool(n.Value)
	case "!!int", "!!float":
		if number := strictjson.Raw(n.Value); number.IsValid() {
			return number, nil
		}
		return nil, fmt.Errorf("%.40s, on line %d, could be a number or text; write a plain decimal number, or put it in quotes", n.Value, n.Line)
	}
	return n.Value, nil
}

// mapWith reads a mapping whose names, once spelt alike, all differ.
func mapWith[T any](n *yaml.Node, spell func(string) string, read func(*yaml.Node) (T, error)) (map[string]T, error) {
	if n.Kind != yaml.MappingNode {
		return nil, errors.New("it takes names with values, like {name: value}")
	}
	values := map[string]T{}
	for pair := range slices.Chunk(n.Content, 2) {
		name := spell(pair[0].Value)
		if _, repeated := values[name]; repeated || pair[0].Kind != yaml.ScalarNode {
			return nil, fmt.Errorf("the name %.60q, on line %d, is repeated or is not plain text", name, pair[0].Line)
		}
		value, err := read(pair[1])
		if err != nil {
			return nil, fmt.Errorf("%.60s: %w", name, err)
		}
		values[name] = value
	}
	return values, nil
}

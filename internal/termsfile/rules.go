package termsfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// ParseRules reads the payload rules and the encryption policy of a file, and
// leaves the other terms empty. The file holds the rules alone, or whole terms, or
// just those two fields.
func ParseRules(data []byte) (t contracts.Terms, err error) {
	root, err := parseValue(data)
	if err != nil {
		return t, err
	}
	if !holdsTerms(root) {
		t.Rules, err = toJSON(root)
		return t, err
	}
	var r termsReader
	fields := r.fields()
	fields["annex"] = func(*yaml.Node) error { return nil }
	_, err = readFields(data, fields)
	return contracts.Terms{Rules: r.terms.Rules, Encryption: r.terms.Encryption}, err
}

// ParseJSON reads a file of YAML or JSON as payload rules are read, and returns it as JSON.
func ParseJSON(data []byte) ([]byte, error) {
	root, err := parseValue(data)
	if err != nil {
		return nil, err
	}
	return toJSON(root)
}

// parseValue returns a file's one value, which need not be a mapping.
func parseValue(data []byte) (*yaml.Node, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("it has %d bytes; the limit is %d", len(data), MaxSize)
	}
	text, err := textfile.Clean(data)
	if err != nil {
		return nil, err
	}
	parse := parseYAML
	// YAML's parser stumbles on some JSON, such as an emoji written as two escapes.
	if jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true)) {
		parse = parseJSON
	}
	root, err := parse(text)
	if err != nil {
		return nil, err
	}
	return root, checkPlain(root, 0)
}

func holdsTerms(root *yaml.Node) bool {
	return root.Kind == yaml.MappingNode && slices.ContainsFunc([]string{"rules", "encryption", "topics"}, func(name string) bool {
		key, _ := descend(root, name)
		return key != nil
	})
}

// Line returns the line of a field of the terms, or of a place within it, in a
// file that [Parse] or [ParseRules] has read. It returns 0 if it cannot tell.
func Line(data []byte, field string, place ...string) (line int) {
	n, err := parseValue(data)
	if err != nil {
		return 0
	}
	if holdsTerms(n) {
		place = append([]string{field}, place...)
	}
	for _, name := range place {
		var key *yaml.Node
		if key, n = descend(n, name); key == nil {
			break
		}
		line = key.Line
	}
	return line
}

// descend finds a mapping's member, or a list's item by its number.
func descend(n *yaml.Node, name string) (key, value *yaml.Node) {
	if i, err := strconv.Atoi(name); err == nil && n.Kind == yaml.SequenceNode && i >= 0 && i < len(n.Content) {
		return n.Content[i], n.Content[i]
	}
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if strings.EqualFold(n.Content[i].Value, name) {
			return n.Content[i], n.Content[i+1]
		}
	}
	return nil, nil
}

package termsfile

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// ParseContract reads and checks the offer of a custom contract. Its TemplateHash
// is zero unless the file gives one.
func ParseContract(data []byte) (contracts.OpenContract, error) {
	var o contracts.OpenContract
	lines, err := readFields(data, map[string]field{
		"template":      into(&o.Template, scalar(parseName)),
		"template_hash": into(&o.TemplateHash, scalar(parseHash)),
		"parties":       into(&o.Parties, mapOf(parseName)),
		"deposits":      into(&o.Deposits, mapOf(parseWhole[contracts.Credits])),
		"topics":        into(&o.Topics, listOf(topic.ParsePattern)),
		"terms":         into(&o.Terms, toData),
		"until":         into(&o.Until, scalar(parseTime)),
	})
	if err != nil {
		return o, err
	}
	if lines["template"] == 0 {
		return o, errors.New("template is missing; give the name under which it was admitted")
	}
	return o, o.Check()
}

// ParseData reads what goes with a contract's event, as [ParseContract] reads terms.
func ParseData(data []byte) (contracts.Data, error) {
	root, err := parseDocument(data)
	if err != nil {
		return contracts.Data{}, err
	}
	return toData(root)
}

func parseHash(text string) (hash contracts.Digest, err error) {
	err = hash.UnmarshalText([]byte(strings.TrimPrefix(text, "sha256:")))
	return hash, err
}

func toData(n *yaml.Node) (contracts.Data, error) {
	if n.Kind != yaml.MappingNode {
		return contracts.Data{}, errors.New("it takes names with values, like {name: value}")
	}
	if err := countSeconds(n); err != nil {
		return contracts.Data{}, err
	}
	value, err := toValue(n)
	if err != nil {
		return contracts.Data{}, err
	}
	encoded, err := strictjson.Marshal(value)
	if err != nil {
		return contracts.Data{}, err
	}
	return contracts.ParseData(encoded)
}

// countSeconds turns the dates under names that end in _time, and the durations
// under names that end in _seconds, into numbers, since a template reads neither.
func countSeconds(mapping *yaml.Node) error {
	for pair := range slices.Chunk(mapping.Content, 2) {
		name, value := pair[0].Value, pair[1]
		var parse func(string) (int64, error)
		switch {
		case value.ShortTag() != "!!str" && value.ShortTag() != "!!timestamp":
			continue
		case strings.HasSuffix(name, "_seconds"):
			parse = parseSeconds
		case strings.HasSuffix(name, "_time"):
			parse = func(text string) (int64, error) {
				t, err := parseTime(text)
				return t.Unix(), err
			}
		default:
			continue
		}
		seconds, err := scalar(parse)(value)
		if err != nil {
			return fmt.Errorf("%.60s, on line %d: %w", name, value.Line, err)
		}
		*value = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: strconv.FormatInt(seconds, 10), Line: value.Line}
	}
	return nil
}

package privacy

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Rule says what to conceal on some topics.
type Rule struct {
	// Topic is a pattern in which a level may also be {person} or {hidden}. Both
	// match any one level and key it. Each value of {person} has a secret of its
	// own; a rule without {person} has one secret for all its topics.
	Topic string `toml:"topic"`
	// PlainDigest leaves the body's digest and size as they are.
	PlainDigest bool `toml:"plain_digest,omitempty"`
}

const (
	personLevel = "{person}"
	hiddenLevel = "{hidden}"

	maxLevels    = 32 // the bits in entry.Keyed.Levels
	maxRulesFile = 1 << 20
)

type rulesFile struct {
	Rules []Rule `toml:"rule"`
}

// A rule is a Rule that has been checked.
type rule struct {
	pattern string
	digest  bool
	levels  uint32
	person  int // The level that names the person, or 0.
}

func readRules(path string) ([]rule, error) {
	data, err := textfile.Read(path, maxRulesFile)
	if err != nil {
		return nil, err
	}
	var file rulesFile
	err = toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&file)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		return nil, fmt.Errorf("%s, line %d: unknown setting %q; each [[rule]] has topic and, optionally, plain_digest",
			path, line, strings.Join(unknown.Errors[0].Key(), "."))
	}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("%s, line %d: %w", path, line, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	rules, err := compile(file.Rules)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return rules, nil
}

func compile(rules []Rule) ([]rule, error) {
	if len(rules) == 0 {
		return nil, errors.New("there are no rules, so nothing would be concealed; add one, such as factory/badge/{person}/#")
	}
	compiled := make([]rule, len(rules))
	for i, r := range rules {
		var err error
		if compiled[i], err = r.compile(); err != nil {
			return nil, fmt.Errorf("rule %d: %w", i+1, err)
		}
	}
	return compiled, nil
}

func (r Rule) compile() (rule, error) {
	parsed, err := topic.ParsePattern(r.Topic)
	if err != nil {
		return rule{}, err
	}
	c := rule{digest: !r.PlainDigest}
	levels := strings.Split(parsed, "/")
	for i, level := range levels {
		marker := strings.ToLower(level)
		switch {
		case marker != personLevel && marker != hiddenLevel:
			if strings.ContainsAny(level, "{}") {
				return c, fmt.Errorf("level %q of %q is not understood; write %s or %s as a whole level", level, r.Topic, personLevel, hiddenLevel)
			}
			continue
		case i == 0:
			return c, fmt.Errorf("the first level of %q names the topic's owner and cannot be keyed", r.Topic)
		case i >= maxLevels:
			return c, fmt.Errorf("only the first %d levels of a topic can be keyed", maxLevels)
		case marker == personLevel && c.person != 0:
			return c, fmt.Errorf("%q has %s twice; mark the other level %s", r.Topic, personLevel, hiddenLevel)
		case marker == personLevel:
			c.person = i
		}
		c.levels |= 1 << i
		levels[i] = "+"
	}
	if !c.digest && c.levels == 0 {
		return c, fmt.Errorf("%q conceals nothing: its digest is plain and no level is %s or %s", r.Topic, personLevel, hiddenLevel)
	}
	c.pattern = strings.Join(levels, "/")
	return c, nil
}

// merge returns all that the rules ask for on topic t, so that a broad rule
// never uncovers what a narrow one hides. The secret is that of the first rule
// to name a person, or else of the first to match.
func merge(rules []rule, t string) (merged rule, found bool) {
	for _, r := range rules {
		if !topic.Match(r.pattern, t) {
			continue
		}
		if !found || merged.person == 0 && r.person != 0 {
			merged.pattern, merged.person = r.pattern, r.person
		}
		merged.digest = merged.digest || r.digest
		merged.levels |= r.levels
		found = true
	}
	return merged, found
}

package payload

import (
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/policy/translate"
)

const translateRule = "translate"

// A translation is the argument of a translate rule.
type translation struct {
	From      translate.Format  `json:"from"`
	To        translate.Format  `json:"to"`
	KeyValues bool              `json:"key_values"`
	Mapping   translate.Mapping `json:"mapping"`
	// Lossy lets a message through although some of it cannot be carried.
	Lossy bool `json:"lossy"`

	filtered bool // Its input is what other rules have left of the NGSI-LD form.
}

func parseTranslation(arg *value) (t translation, err error) {
	if arg.kind != kindObject {
		return t, errors.New("it takes two formats, like {from: senml, to: ngsi-ld}")
	}
	if err := strictjson.Unmarshal(arg.raw, &t); err != nil {
		return t, err
	}
	return t, t.options(Message{}).Check()
}

func (t translation) options(m Message) translate.Options {
	return translate.Options{From: t.From, To: t.To, KeyValues: t.KeyValues, Mapping: t.Mapping, Topic: m.Topic, Now: m.Time}
}

func (t translation) firstHalf() translation {
	t.To, t.KeyValues = translate.NGSILD, false
	return t
}

func (t translation) secondHalf() translation {
	t.From, t.filtered = translate.NGSILD, true
	return t
}

func (c *compiler) translate(arg *value) (step, error) { return c.translatePart(arg, nil) }

// The halves of a translation go around the other rules of its mapping, which so
// see the message as NGSI-LD. There each reading is under its own name, as it is not
// in SenML or oneM2M. Their names differ from the whole's, so that a consumer
// cannot pass off another order of the rules as a narrowing.
var (
	toMiddle = kind{"translate to NGSI-LD", func(c *compiler, arg *value) (step, error) {
		return c.translatePart(arg, translation.firstHalf)
	}}
	fromMiddle = kind{"translate from NGSI-LD", func(c *compiler, arg *value) (step, error) {
		return c.translatePart(arg, translation.secondHalf)
	}}
)

func (c *compiler) translatePart(arg *value, part func(translation) translation) (step, error) {
	t, err := parseTranslation(arg)
	if part != nil {
		t = part(t)
	}
	// What is known of fields so far is known by names that now change.
	c.warnOfReadings()
	c.hidden, c.blurred, c.read = func(route) bool { return false }, nil, nil
	return t.run, err
}

// A form is a message as it was in one format.
type form struct {
	format translate.Format
	root   func() (*value, error)
}

func (t translation) run(m *message) error {
	if m.Sealed {
		return errors.New("its publisher sealed some fields, and they would not open in another place")
	}
	input := m.root
	output, losses, err := t.convert(m, input)
	switch {
	case err != nil && t.filtered:
		return fmt.Errorf("what the other rules leave is not NGSI-LD (keep needs id and type): %w", err)
	case err != nil:
		return err
	case len(losses) > 0 && !t.Lossy:
		return fmt.Errorf("%.300s (1 of %d; `lossy: true` would deliver the rest)", losses[0], len(losses))
	}
	m.root, m.entered, m.losses = output, output, append(m.losses, losses...)
	m.noteProofs()
	m.forms = append(m.forms, form{t.From, func() (*value, error) { return input, nil }}, form{t.To, func() (*value, error) { return output, nil }})
	if !t.filtered && (t.To != translate.NGSILD || t.KeyValues) {
		m.forms = append(m.forms, form{translate.NGSILD, func() (*value, error) {
			middle, _, err := t.firstHalf().convert(m, input)
			return middle, err
		}})
	}
	return nil
}

func (t translation) convert(m *message, input *value) (*value, []translate.Loss, error) {
	const bytesPerStep = 8
	var w writer
	if err := w.write(input); err != nil {
		return nil, nil, err
	}
	if err := m.work.spend(len(w.out) / bytesPerStep); err != nil {
		return nil, nil, err
	}
	result, err := translate.Translate(w.out, t.options(m.Message))
	if err != nil {
		return nil, nil, err
	}
	if len(result.JSON) > MaxResult {
		return nil, nil, errTooLong
	}
	if err := m.work.spend(len(result.JSON) / bytesPerStep); err != nil {
		return nil, nil, err
	}
	output, err := parse(result.JSON)
	return output, result.Losses, err
}

// A miss is a field that a rule was to drop, change or seal, and did not find.
type miss struct {
	path
	place   []string
	entered *value // The message as it came, or as the last translation left it.
}

// checkMisses fails if a rule missed its field only for being on the wrong side of
// a translation, which would then have carried the field past it.
func (m *message) checkMisses() error {
	if len(m.misses) == 0 {
		return nil
	}
	for _, f := range m.forms {
		root, err := f.root()
		if err != nil {
			return err
		}
		for _, one := range m.misses {
			there, err := m.find(root, one.path)
			if err != nil {
				return err
			}
			if len(there) == 0 {
				continue
			}
			// If it was on the rule's own side too, an earlier rule has removed it.
			if here, err := m.find(one.entered, one.path); err != nil || len(here) == 0 {
				return &Error{one.place, errors.Join(err, fmt.Errorf("%.80s is in the message as %s, and the rule sees it in another form", one.typed, f.format))}
			}
		}
	}
	return nil
}

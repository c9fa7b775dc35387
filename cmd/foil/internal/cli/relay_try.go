package cli

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/payload"
	"github.com/counterfoil/counterfoil/policy/translate"
)

// checkRules refuses terms that no relay could serve, and warns of rules that
// give away more than they seem to. The terms' file, if not nil, supplies a line.
func (a *app) checkRules(terms contracts.Terms, file []byte) error {
	_, err := a.compileRules(terms, file)
	return err
}

func (a *app) compileRules(terms contracts.Terms, file []byte) (*payload.Rules, error) {
	rules, err := payload.Compile(terms)
	if fault, ok := errors.AsType[*contracts.TermsError](err); ok {
		var place []string
		if inRule, ok := errors.AsType[*payload.Error](err); ok {
			place = inRule.Place
		}
		if line := termsfile.Line(file, fault.Field, place...); line > 0 {
			err = fmt.Errorf("line %d: %w", line, err)
		}
	}
	if err != nil {
		return nil, err
	}
	for _, warning := range rules.Warnings() {
		a.sayf("warning: %s", warning)
	}
	return rules, nil
}

type relayTryCmd struct {
	Rules  string      `arg:"" help:"Payload rules in YAML or JSON, or a file of terms that has them."`
	File   string      `arg:"" help:"A payload or a signed message, or - for the standard input."`
	Lines  bool        `help:"Take each line as a payload."`
	Origin originFlags `embed:""`
}

func (*relayTryCmd) Help() string {
	return `Prints what a consumer would get. It needs no ledger and no key: a field that would be sealed shows as its policy. The exit status is 1 if a payload would be withheld or be a dead letter.

Example:

  foil relay try rules.yaml reading.json`
}

// A trial is what became of one payload.
type trial struct {
	Line     int              `json:"line,omitzero"`
	Outcome  string           `json:"outcome"` // delivered, withheld or dead-letter
	Payload  jsontext.Value   `json:"payload,omitzero"`
	Text     string           `json:"text,omitzero"` // In place of a payload that is not JSON.
	Reason   string           `json:"reason,omitzero"`
	DataType string           `json:"data_type,omitzero"`
	Missed   []string         `json:"missed,omitempty"`
	Losses   []translate.Loss `json:"losses,omitempty"`
}

func (c *relayTryCmd) Run(a *app) error {
	file, err := a.read(c.Rules, termsfile.MaxSize)
	if err != nil {
		return err
	}
	terms, err := termsfile.ParseRules(file)
	if err != nil {
		return inFile(c.Rules, err)
	}
	rules, err := a.compileRules(terms, file)
	if err != nil {
		return inFile(c.Rules, err)
	}
	sent, err := c.Origin.now()
	if err != nil {
		return err
	}
	samples, err := c.samples(a)
	if err != nil {
		return err
	}
	if terms.Encryption != "" {
		a.sayf("the result is then sealed as a whole, for %s", terms.Encryption)
	} else if terms.Rules == nil {
		a.sayf("warning: the terms have no rules")
	}
	var verdict error
	for i, sample := range samples {
		if c.Lines && len(bytes.TrimSpace(sample)) == 0 {
			continue
		}
		t := tryRules(rules, payload.Message{Payload: sample, Topic: c.Origin.Topic, Time: sent})
		if c.Lines {
			t.Line = i + 1
		}
		if t.Reason != "" {
			verdict = errNo
		}
		if err := t.print(a); err != nil {
			return err
		}
	}
	return verdict
}

func (c *relayTryCmd) samples(a *app) ([][]byte, error) {
	data, err := a.read(c.File, 64<<20)
	if err != nil {
		return nil, err
	}
	if text, err := textfile.Clean(data); err == nil {
		if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
			a.sayf("warning: the sample is read as UTF-16; a real message must be UTF-8")
		}
		data = text
	}
	if c.Lines {
		return bytes.Split(data, []byte("\n")), nil
	}
	return [][]byte{data}, nil
}

func tryRules(rules *payload.Rules, sample payload.Message) trial {
	if signed, err := pki.ParseMessage(bytes.TrimSpace(sample.Payload), ""); err == nil {
		sample = payload.Message{Payload: signed.Payload, Topic: signed.Topic, Time: signed.Time, Sealed: signed.Sealed != ""}
	}
	result, err := rules.Apply(sample, func(policy, _ string, _ []byte) ([]byte, error) {
		return jsontext.AppendQuote(nil, "(sealed for "+policy+")")
	})
	switch {
	case err != nil:
		return trial{Outcome: "dead-letter", Reason: err.Error()}
	case result.Withheld != "":
		return trial{Outcome: "withheld", Reason: result.Withheld + ": the condition does not hold", Missed: result.Missed}
	}
	t := trial{Outcome: "delivered", DataType: result.DataType, Missed: result.Missed, Losses: result.Losses}
	if t.Payload = result.Payload; !t.Payload.IsValid() {
		t.Payload, t.Text = nil, string(result.Payload)
	}
	return t
}

func (t trial) print(a *app) error {
	if a.JSON {
		return a.printJSONLine(t)
	}
	where := ""
	if t.Line > 0 {
		where = fmt.Sprintf("line %d: ", t.Line)
	}
	for _, field := range slices.Compact(slices.Sorted(slices.Values(t.Missed))) {
		a.sayf("%swarning: the payload has no field %s", where, field)
	}
	for _, loss := range t.Losses {
		a.sayf("%snot carried: %s", where, loss)
	}
	if t.Reason != "" {
		a.sayf("%s%s: %s", where, t.Outcome, t.Reason)
		return nil
	}
	view := append(t.Payload, t.Text...)
	if !a.stdout.isTerminal() {
		_, err := a.stdout.Write(append(view, '\n'))
		return err
	}
	for line := range bytes.SplitSeq(view, []byte("\n")) {
		a.printf("%s", line)
	}
	return nil
}

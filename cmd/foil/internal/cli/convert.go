package cli

import (
	"bytes"
	"fmt"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/policy/translate"
)

type convertCmd struct {
	From      translate.Format `required:"" placeholder:"FORMAT" help:"The input's format: ngsi-ld, ngsiv2, senml, onem2m or sensorthings."`
	To        translate.Format `required:"" placeholder:"FORMAT" help:"The result's format: ngsi-ld, ngsiv2, senml or onem2m."`
	File      string           `arg:"" help:"A JSON file, or - for the standard input."`
	KeyValues bool             `help:"Write NGSI-LD or NGSIv2 with bare values."`
	Mapping   string           `placeholder:"FILE" help:"YAML or JSON with the ids, types and @context that the input lacks."`
	Origin    originFlags      `embed:""`
	Lines     bool             `help:"Take each line as an input, and print a line for each."`
	Strict    bool             `help:"Print no result, and exit with 1, if anything cannot be carried."`
}

// originFlags say what a translation knows of a message besides its payload.
type originFlags struct {
	Topic string `placeholder:"TOPIC" help:"The message's topic, which can name a SensorThings datastream or a oneM2M container."`
	Now   string `placeholder:"TIME" help:"What SenML's relative times count from, if not the present."`
}

func (f originFlags) now() (t time.Time, err error) {
	if f.Now == "" {
		return t, nil
	}
	if t, err = textfile.ParseTime(f.Now); err != nil {
		return t, fmt.Errorf("--now: %w", err)
	}
	return t, nil
}

func (*convertCmd) Help() string {
	return `It needs no ledger. Every translation goes through NGSI-LD, except that senml to senml gives the resolved records. Whatever cannot be carried is listed on the standard error, with its place in the input.

Example:

  foil convert --from senml --to ngsi-ld reading.json`
}

// A conversion is what became of one input.
type conversion struct {
	Line   int              `json:"line,omitzero"`
	Result jsontext.Value   `json:"result,omitzero"`
	Losses []translate.Loss `json:"losses"`
}

func (c *convertCmd) options(a *app) (o translate.Options, err error) {
	o = translate.Options{From: c.From, To: c.To, KeyValues: c.KeyValues, Topic: c.Origin.Topic}
	if o.Now, err = c.Origin.now(); err != nil {
		return o, err
	}
	if err := o.Check(); err != nil || c.Mapping == "" {
		return o, err
	}
	data, err := a.read(c.Mapping, termsfile.MaxSize)
	if err != nil {
		return o, err
	}
	if data, err = termsfile.ParseJSON(data); err == nil {
		err = strictjson.Unmarshal(data, &o.Mapping)
	}
	if err == nil {
		err = o.Check()
	}
	return o, inFile(c.Mapping, err)
}

func (c *convertCmd) Run(a *app) error {
	options, err := c.options(a)
	if err != nil {
		return err
	}
	data, err := a.read(c.File, translate.MaxInput)
	if err != nil {
		return err
	}
	if data, err = textfile.Clean(data); err != nil {
		return inFile(c.File, err)
	}
	if !c.Lines {
		return c.convert(a, options, data, 0)
	}
	var verdict error
	for i, line := range bytes.Split(data, []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		if err := c.convert(a, options, line, i+1); statusOf(err) == statusNo {
			verdict = err
		} else if err != nil {
			return err
		}
	}
	return verdict
}

func (c *convertCmd) convert(a *app, options translate.Options, input []byte, line int) error {
	where := ""
	if line > 0 {
		where = fmt.Sprintf("line %d: ", line)
	}
	result, err := translate.Translate(input, options)
	if err != nil {
		return inFile(c.File, fmt.Errorf("%s%w", where, err))
	}
	for _, loss := range result.Losses {
		a.sayf("not carried: %v", inFile(c.File, fmt.Errorf("%s%s", where, loss)))
	}
	out := conversion{line, result.JSON, result.Losses}
	var verdict error
	if c.Strict && len(out.Losses) > 0 {
		out.Result, verdict = nil, errNo
	}
	var printed any = out.Result
	switch {
	case a.JSON:
		printed = out
	case verdict != nil:
		return verdict
	}
	emit := a.printJSON
	if c.Lines {
		emit = a.printJSONLine
	}
	if err := emit(printed); err != nil {
		return err
	}
	return verdict
}

// Package translate converts JSON between the formats of IoT platforms: NGSI-LD,
// NGSIv2, SenML, oneM2M and OGC SensorThings.
//
// Each format is read into NGSI-LD entities and written from them. A number keeps
// its spelling unless a base value is added to it, and that sum is exact. Whatever
// cannot be carried is a [Loss], with its place in the input. Nothing is fetched.
// docs/translation.md is the reference.
package translate

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

// Limits.
const (
	// MaxInput and MaxResult are in bytes.
	MaxInput  = 16 << 20
	MaxResult = 64 << 20
	// MaxValues bounds the JSON values that are read, with those that are repeated
	// for each reading of a series.
	MaxValues = 1_000_000
	// MaxLosses is how many losses are listed. One more then says that there are others.
	MaxLosses = 1000
)

// A Format is a way to write readings in JSON.
type Format string

// The formats. SensorThings can only be read.
const (
	NGSILD       Format = "ngsi-ld"
	NGSIv2       Format = "ngsiv2"
	SenML        Format = "senml"
	OneM2M       Format = "onem2m"
	SensorThings Format = "sensorthings"
)

type codec struct {
	read  func(*job, *tree.Value)
	write func(*job) *tree.Value
}

var codecs = map[Format]codec{
	NGSILD:       {(*job).readLD, (*job).writeLD},
	NGSIv2:       {(*job).readV2, (*job).writeV2},
	SenML:        {(*job).readSenML, (*job).writeSenML},
	OneM2M:       {(*job).readM2M, (*job).writeM2M},
	SensorThings: {read: (*job).readSensorThings},
}

// UnmarshalText reads a format's name in any case, with or without hyphens.
func (f *Format) UnmarshalText(text []byte) error {
	plain := strings.NewReplacer("-", "", "_", "", " ", "")
	for known := range codecs {
		if strings.EqualFold(plain.Replace(string(text)), plain.Replace(string(known))) {
			*f = known
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a format; %s", text, formatNames)
}

const formatNames = "the formats are ngsi-ld, ngsiv2, senml, onem2m and sensorthings"

// Options say how to translate. Only From and To are needed.
type Options struct {
	From, To Format
	// KeyValues asks for NGSI-LD or NGSIv2 with bare values. Input may be in either form.
	KeyValues bool
	Mapping   Mapping
	// Topic is where the message was published. It can name a SensorThings
	// datastream, or the container of a oneM2M resource.
	Topic string
	// Now is what SenML's relative times count from. Zero means the present second.
	Now time.Time
}

// Check returns an error if no input could be translated so.
func (o Options) Check() error {
	switch {
	case codecs[o.From].read == nil || codecs[o.To].read == nil:
		return errors.New("give a format to translate from and one to translate to; " + formatNames)
	case codecs[o.To].write == nil:
		return fmt.Errorf("%s can be read but not written, since an observation needs a datastream that its server has made", o.To)
	case o.KeyValues && o.To != NGSILD && o.To != NGSIv2:
		return fmt.Errorf("%s has no key-values form; ngsi-ld and ngsiv2 do", o.To)
	}
	return o.Mapping.check()
}

// A Result is a translation.
type Result struct {
	JSON   []byte
	Losses []Loss
}

// A Loss is something in the input that the result lacks, or has only in part.
type Loss struct {
	// Path is a JSON Pointer into the input.
	Path string `json:"path"`
	// Reason quotes nothing of the input, so it can be logged.
	Reason string `json:"reason"`
}

// String gives the path and the reason.
func (l Loss) String() string { return strings.TrimPrefix(l.Path+": "+l.Reason, ": ") }

// Translate converts one JSON document in UTF-8. From SenML to SenML it gives the
// resolved records. An error about the input begins with the place in it.
func Translate(input []byte, o Options) (Result, error) {
	if err := o.Check(); err != nil {
		return Result{}, err
	}
	if len(input) > MaxInput {
		return Result{}, fmt.Errorf("it has %d bytes; the limit is %d", len(input), MaxInput)
	}
	if o.Now.IsZero() {
		o.Now = time.Now().Truncate(time.Second)
	}
	j := &job{Options: o, budget: MaxValues, byID: map[string]*entity{}, reported: map[fault]bool{}}
	root, err := tree.Parse(bytes.TrimPrefix(input, []byte("\uFEFF")), nil, &j.budget)
	if errors.Is(err, tree.ErrMore) {
		err = fmt.Errorf("%w; put several in a list, or translate them line by line", err)
	}
	if err != nil {
		return Result{}, err
	}
	result := j.run(root)
	if j.err != nil {
		return Result{}, j.err
	}
	if len(j.reported) > MaxLosses {
		j.losses = append(j.losses, Loss{Reason: "there are more losses than can be listed"})
	}
	out, fits := result.JSON(MaxResult)
	if !fits {
		return Result{}, fmt.Errorf("the result would have more than %d bytes", MaxResult)
	}
	return Result{out, j.losses}, nil
}

// A job is one translation. It keeps its first error and carries on, so readers
// and writers need not pass errors up, and must bear with absent values.
type job struct {
	Options
	entities []*entity
	several  bool // The input is a list of entities, if only of one.

	byID     map[string]*entity // Those of a source that spreads an entity over its input.
	unnamed  int
	budget   int
	err      error
	losses   []Loss
	reported map[fault]bool
}

type fault struct {
	at     *tree.Value
	reason string
}

func (j *job) run(root *tree.Value) *tree.Value {
	if j.From == SenML && j.To == SenML {
		return resolvedPack(j.resolve(root))
	}
	if codecs[j.From].read(j, root); j.err != nil {
		return nil
	}
	for _, e := range j.entities {
		if j.From != NGSILD || j.To != NGSILD || j.KeyValues {
			e.attributes, e.signed = j.withoutProofs(e.attributes), false
		}
		if j.To != NGSILD && !j.impliedContext(e.context) {
			j.lose(e.context, "only NGSI-LD has a @context; name it in the mapping if both sides know it")
		}
		if j.To != NGSILD {
			for _, more := range e.types.Items()[min(1, len(e.types.Items())):] {
				j.lose(more, "only NGSI-LD gives an entity several types")
			}
		}
	}
	return codecs[j.To].write(j)
}

func (j *job) fail(at *tree.Value, format string, args ...any) {
	if j.err == nil {
		j.err = errors.New(Loss{at.Path(), fmt.Sprintf(format, args...)}.String())
	}
}

func (j *job) lose(at *tree.Value, reason string) {
	if j.reported[fault{at, reason}] {
		return
	}
	if j.reported[fault{at, reason}] = true; len(j.losses) < MaxLosses {
		j.losses = append(j.losses, Loss{at.Path(), reason})
	}
}

// loseOthers reports the members of an object that were not read.
func (j *job) loseOthers(v *tree.Value, reason string, read ...string) {
	for _, m := range v.Members() {
		if !slices.Contains(read, m.Name) {
			j.lose(m.Value, reason)
		}
	}
}

const envelope = "it belongs to the envelope, and not to an entity"

// is reports whether a value is of a kind, and fails if not.
func (j *job) is(v *tree.Value, kind tree.Kind, what string) bool {
	if v.Kind() != kind {
		j.fail(v, "%s must be %s, and this is %s", what, kind, v.Kind())
	}
	return v.Kind() == kind
}

// need returns a member that must be text, and not empty. It may have other spellings.
func (j *job) need(object *tree.Value, what string, names ...string) string {
	v := object.Get(names...)
	if v.Text() == "" && (v == nil || j.is(v, tree.Text, what)) {
		j.fail(cmp.Or(v, object), "%s, %q, is missing or empty", what, names[0])
	}
	return v.Text()
}

// spend pays for repeating something, so that a small input cannot ask for a vast result.
func (j *job) spend(at *tree.Value, size int) bool {
	const bytesPerValue = 32
	if j.budget -= 1 + size/bytesPerValue; j.budget < 0 {
		j.fail(at, "with what is repeated for each reading, there are more values than the limit allows")
	}
	return j.err == nil
}

// oneOrList gives a result the shape of the input, where it can.
func (j *job) oneOrList(items []*tree.Value) *tree.Value {
	if len(items) == 1 && !j.several {
		return items[0]
	}
	return tree.ListOf(items...)
}

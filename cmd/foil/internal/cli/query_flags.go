package cli

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

// A timeZone is a flag's value: the name of a zone, or "local". Its zero value is UTC.
type timeZone struct{ location *time.Location }

func (z *timeZone) UnmarshalText(text []byte) (err error) {
	name := strings.TrimSpace(strings.TrimPrefix(string(text), notAFlag))
	switch strings.ToLower(name) {
	case "utc", "gmt", "z":
		name = "UTC"
	case "local":
		name = localZoneName()
	}
	// CET and EST are zones too, but not the same to everyone who writes them.
	if z.location, err = time.LoadLocation(name); err != nil || z.location != time.UTC && !strings.Contains(name, "/") {
		return fmt.Errorf("%.60q does not name one time zone; give UTC, local or a name such as Europe/Berlin", name)
	}
	return nil
}

// localZoneName finds the name that time.Local hides, since a node must be told it.
func localZoneName() string {
	name, set := os.LookupEnv("TZ")
	if !set {
		name, _ = filepath.EvalSymlinks("/etc/localtime") // With none, the machine is on UTC.
	}
	if _, within, found := strings.Cut(name, "zoneinfo/"); found {
		return within
	}
	return strings.TrimPrefix(name, ":")
}

func (z timeZone) get() *time.Location {
	if z.location == nil {
		return time.UTC
	}
	return z.location
}

func (z timeZone) String() string { return z.get().String() }

// stamp writes a time with the zone's offset, to the second, and the zero time as nothing.
func (z timeZone) stamp(t time.Time) string { return z.format(t, time.RFC3339) }

func (z timeZone) format(t time.Time, layout string) string {
	if t.IsZero() {
		return ""
	}
	return t.In(z.get()).Format(layout)
}

// parse reads a flag's time, which is zero if it was not given.
func (z timeZone) parse(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	t, err := textfile.ParseTimeIn(text, z.get())
	if err != nil {
		return t, fmt.Errorf("%s: %w", flag, err)
	}
	return t, nil
}

// windowFlags choose a span of the ledger's time.
type windowFlags struct {
	Since string         `xor:"start" type:"nonempty" placeholder:"TIME" help:"Only what was logged at or after this time."`
	Last  *time.Duration `xor:"start" placeholder:"DURATION" help:"Only what was logged in this much time, up to now or --until."`
	Until string         `xor:"end" type:"nonempty" placeholder:"TIME" help:"Only what was logged before this time. A date means its first moment."`
	Month string         `xor:"start,end" type:"nonempty" placeholder:"YYYY-MM" help:"Only what was logged in this month."`
	Zone  timeZone       `env:"FOIL_ZONE" placeholder:"NAME" help:"The zone of times that name none: UTC (the default), local, or a name such as Europe/Berlin."`
}

func (w *windowFlags) bounds() (since, until time.Time, err error) {
	if w.Month != "" {
		return textfile.ParseMonth(w.Month, w.Zone.get())
	}
	since, sinceErr := w.Zone.parse("--since", w.Since)
	until, untilErr := w.Zone.parse("--until", w.Until)
	switch err = errors.Join(sinceErr, untilErr); {
	case err != nil:
	case w.Last != nil && *w.Last == 0:
		err = errors.New("--last must be more than 0")
	case w.Last != nil:
		since = cmp.Or(until, time.Now()).Add(-*w.Last)
	case !until.IsZero() && !since.Before(until):
		err = fmt.Errorf("--since %s is not before --until %s; the end is not included, and a date means its first moment",
			w.Zone.stamp(since), w.Zone.stamp(until))
	}
	return since, until, err
}

func (w *windowFlags) filter(topic, observer string) (api.Filter, error) {
	since, until, err := w.bounds()
	return api.Filter{Topic: topic, Observer: observer, Since: since, Until: until}, err
}

// describe says how the times were read.
func (w *windowFlags) describe(q api.Query) string {
	text := "times are in " + w.Zone.String()
	if !q.Since.IsZero() {
		text += ", from " + w.Zone.stamp(q.Since)
	}
	if !q.Until.IsZero() {
		text += ", before " + w.Zone.stamp(q.Until)
	}
	return text
}

// queryFlags select entries. An empty value is refused, since a script's unset
// variable must not widen a query.
type queryFlags struct {
	Window windowFlags `embed:""`
	From   uint64      `placeholder:"INDEX" help:"Only entries from this index on."`
	To     *uint64     `placeholder:"INDEX" help:"Only entries before this index."`

	Kind         []string `placeholder:"KIND" help:"Only these of message, notice, decision, statement, batch, agreement, key, genesis, handover and seal."`
	Member       string   `type:"nonempty" placeholder:"MEMBER" help:"Only what this member has a part in."`
	Subject      string   `type:"nonempty" placeholder:"SUBJECT" help:"Only what exactly this subject observed, signed or is the subject of."`
	Signer       string   `type:"nonempty" placeholder:"NAME" help:"Only what this subject or member signed."`
	Observer     string   `type:"nonempty" placeholder:"NAME" help:"Only what this subject or member logged as an observer."`
	KeyID        string   `name:"key-id" type:"nonempty" placeholder:"KID|FILE" help:"Only what this key signed, or is about it."`
	Topic        string   `type:"nonempty" placeholder:"PATTERN" help:"Only these topics."`
	Agreement    *uint64  `placeholder:"ID" help:"Only what names this agreement."`
	Conversation string   `type:"nonempty" placeholder:"ID" help:"Only this conversation's messages, by the id as it was logged."`
	Digest       string   `type:"nonempty" placeholder:"HEX|FILE" help:"Only sightings of these bytes."`
	DerivedFrom  string   `type:"nonempty" placeholder:"HEX|FILE" help:"Only messages that were made from these bytes."`
	Type         string   `type:"nonempty" placeholder:"TYPE" help:"Only statements of this type."`
	Outcome      string   `type:"nonempty" placeholder:"WORD" help:"Only this standing of a message's key, code of a statement, or permit or deny."`
}

func (f *queryFlags) query(a *app) (q api.Query, err error) {
	q = api.Query{
		From: f.From, Kinds: f.Kind, Member: f.Member, Subject: f.Subject, Signer: f.Signer, Observer: f.Observer,
		Topic: f.Topic, Conversation: f.Conversation, Type: f.Type, Outcome: f.Outcome,
	}
	var faults [6]error
	q.Since, q.Until, faults[0] = f.Window.bounds()
	q.To, faults[1] = aboveZero("--to", f.To)
	q.Agreement, faults[2] = aboveZero("--agreement", f.Agreement)
	q.Digest, faults[3] = a.namedDigest(f.Digest)
	q.DerivedFrom, faults[4] = a.namedDigest(f.DerivedFrom)
	if f.KeyID != "" {
		q.Key, _, faults[5] = a.namedKey(f.KeyID)
	}
	return q, errors.Join(faults[:]...)
}

// aboveZero refuses the number that would mean "any" in a query.
func aboveZero(flag string, n *uint64) (uint64, error) {
	switch {
	case n == nil:
		return 0, nil
	case *n == 0:
		return 0, fmt.Errorf("%s must be 1 or more", flag)
	}
	return *n, nil
}

// namedDigest reads an argument that is a digest, or a file whose digest is meant.
func (a *app) namedDigest(arg string) (d api.Digest, err error) {
	if arg == "" {
		return d, nil
	}
	if d.UnmarshalText([]byte(strings.TrimSpace(arg))) == nil {
		if d == (api.Digest{}) {
			return d, errors.New("a digest of all zeros names no message")
		}
		return d, nil
	}
	body, err := a.read(arg, offline.MaxMessage)
	if errors.Is(err, os.ErrNotExist) {
		return d, fmt.Errorf("%.80q is neither a file nor a digest, which has 64 hexadecimal digits", arg)
	}
	return sha256.Sum256(body), err
}

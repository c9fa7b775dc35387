package translate

import (
	"cmp"
	"encoding/base64"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

const (
	// firstAbsolute is the least time that counts from 1970 and not from now.
	firstAbsolute = 1 << 28
	// senmlVersion is RFC 8428's. With secondary units, RFC 9100 makes it secondaryVersion.
	senmlVersion, secondaryVersion = 10, 26
	// maxDigits bounds the length and the exponent of a number that takes part in a sum.
	maxDigits = 64
)

var labels = map[string]tree.Kind{
	"bn": tree.Text, "bt": tree.Number, "bu": tree.Text, "bv": tree.Number, "bs": tree.Number, "bver": tree.Number,
	"n": tree.Text, "u": tree.Text, "t": tree.Number, "ut": tree.Number, "s": tree.Number,
	"v": tree.Number, "vs": tree.Text, "vb": tree.Bool, "vd": tree.Text,
}

var valueLabels = []string{"v", "vs", "vb", "vd"}

// readableName allows two things that RFC 8428 does not and devices send: letters
// beyond ASCII, and LwM2M's leading slash.
var readableName = regexp.MustCompile(`^[\pL\pN/][\pL\pM\pN:./_-]*$`)

// A record is resolved, though it remembers where its base name ends.
type record struct {
	base, name string
	unit, time *tree.Value
	seconds    *big.Rat
	label      string // Of the value.
	value, sum *tree.Value
	others     []tree.Member
	version    int
	at         *tree.Value
}

// resolve applies base fields as RFC 8428, section 4.6 has it, and sorts by time.
func (j *job) resolve(pack *tree.Value) (records []record) {
	if !j.is(pack, tree.List, "a SenML pack") {
		return nil
	}
	bases, version := map[string]*tree.Value{}, senmlVersion
	for i, v := range pack.Items() {
		if !j.is(v, tree.Object, "a record") {
			return nil
		}
		r, regular := record{at: v}, false
		for _, m := range v.Members() {
			kind, known := labels[m.Name]
			switch isBase := strings.HasPrefix(m.Name, "b"); {
			case known && !j.is(m.Value, kind, m.Name):
			case strings.HasSuffix(m.Name, "_"):
				j.fail(m.Value, "a label that ends in _ must be understood, and this one is unknown")
			case known && kind == tree.Text && m.Name[0] != 'v' && len(m.Value.Text()) > maxName:
				j.fail(m.Value, "a name or unit has at most %d bytes", maxName)
			case m.Name == "bver":
				version = j.version(m.Value, version, i == 0)
			case isBase && known:
				bases[m.Name] = m.Value
			case isBase:
				j.lose(m.Value, "an unknown base field cannot be resolved")
			case !known || m.Name == "ut":
				r.others, regular = append(r.others, m), true
			default:
				regular = true
			}
		}
		if r.version = version; regular && j.err == nil {
			j.resolveOne(&r, bases)
			records = append(records, r)
		}
		if j.err != nil {
			return nil
		}
	}
	if len(records) == 0 && len(pack.Items()) > 0 {
		j.fail(pack, "no record has a value")
	}
	slices.SortStableFunc(records, func(a, b record) int { return a.seconds.Cmp(b.seconds) })
	return records
}

func (j *job) version(v *tree.Value, before int, first bool) int {
	n, err := strconv.Atoi(strings.TrimSuffix(v.Literal(), ".0"))
	switch {
	case err != nil || n < 1 || n > senmlVersion && n != secondaryVersion:
		j.fail(v, "version %.20s of SenML is unknown; the versions are 1 to %d, and %d", v.Literal(), senmlVersion, secondaryVersion)
	case !first && n != before:
		j.fail(v, "the records of a pack must have one version, and those before have %d", before)
	}
	return n
}

func (j *job) resolveOne(r *record, bases map[string]*tree.Value) {
	v := r.at
	r.base, r.name, r.unit = bases["bn"].Text(), v.Get("n").Text(), cmp.Or(v.Get("u"), bases["bu"])
	switch name := r.base + r.name; {
	case name == "":
		j.fail(v, "the record has no name, in n or bn")
	case !readableName.MatchString(name):
		j.fail(cmp.Or(v.Get("n"), v), "the name %.80q must begin with a letter or digit, and have only those and - : . / _", name)
	}
	for _, label := range valueLabels {
		if value := v.Get(label); value != nil && r.value != nil {
			j.fail(value, "a record has one value, and this one has both %s and %s", r.label, label)
		} else if value != nil {
			r.label, r.value = label, value
		}
	}
	if r.label == "vd" && !isData(r.value) {
		j.fail(r.value, "vd must be base64url")
	}
	if r.label == "v" || r.value == nil && v.Get("s") == nil && bases["bv"] != nil {
		r.label, r.value = "v", j.sum(bases["bv"], r.value)
	}
	if r.sum = j.sum(bases["bs"], v.Get("s")); r.value == nil && r.sum == nil {
		j.fail(v, "the record has no value, in v, vs, vb, vd or s")
	}
	r.time = cmp.Or(v.Get("t"), bases["bt"])
	r.seconds = new(big.Rat).Add(j.number(bases["bt"]), j.number(v.Get("t")))
	absolute := big.NewRat(firstAbsolute, 1)
	relative := r.seconds.Cmp(absolute) < 0
	if relative {
		r.seconds.Add(r.seconds, big.NewRat(j.Now.UnixMilli(), 1000))
	}
	if r.seconds.Cmp(absolute) < 0 {
		j.fail(cmp.Or(r.time, v), "counted from now, the time is before July 1978, which SenML cannot express")
	}
	if relative || bases["bt"] != nil && v.Get("t") != nil {
		r.time = tree.Scalar(tree.Number, decimal(r.seconds))
	}
}

func isData(v *tree.Value) bool {
	_, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(v.Text(), "="))
	return err == nil && v.Kind() == tree.Text
}

// sum leaves a number as it is written if there is nothing to add to it.
func (j *job) sum(base, v *tree.Value) *tree.Value {
	if base == nil || v == nil {
		if base != nil {
			j.number(base) // Its length is bounded, since it is repeated.
		}
		return cmp.Or(v, base)
	}
	n := j.number(base)
	if n.Sign() == 0 {
		return v
	}
	return tree.Scalar(tree.Number, decimal(n.Add(n, j.number(v))))
}

// number returns an exact value, and zero for one that is absent.
func (j *job) number(v *tree.Value) *big.Rat {
	text, exponent := cmp.Or(v.Literal(), "0"), 0
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		exponent, _ = strconv.Atoi(text[at+1:]) // Out of range gives the largest.
	}
	if len(text) > maxDigits || exponent > maxDigits || exponent < -maxDigits {
		j.fail(v, "a time, or a number with a base, has at most %d characters and an exponent up to that", maxDigits)
		text = "0"
	}
	n, _ := new(big.Rat).SetString(text) // It reads all that JSON allows.
	return n
}

func resolvedPack(records []record) *tree.Value {
	pack := tree.New(tree.List)
	for _, r := range records {
		object := tree.New(tree.Object)
		if r.version != senmlVersion {
			object.Add("bver", tree.Scalar(tree.Number, strconv.Itoa(r.version)))
		}
		object.Add("n", tree.String(r.base+r.name)).Add("u", r.unit).Add("t", r.time).Add(r.label, r.value).Add("s", r.sum)
		for _, m := range r.others {
			object.Add(m.Name, m.Value)
		}
		pack.Add("", object)
	}
	return pack
}

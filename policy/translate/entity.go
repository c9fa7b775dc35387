package translate

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

// An entity is NGSI-LD's, and is what every format is read into.
type entity struct {
	id, typ    string
	types      *tree.Value // As the input has them, if it does.
	context    *tree.Value
	attributes []*attribute
	at         *tree.Value

	described string // Its datastream, as that was last given.
	source    string // What a source with no entities calls it.
	signed    bool   // It holds a proof.
	// localID and localObjects say that the id, and the objects of relationships,
	// were made into URIs, and are to be written without their prefix again.
	localID, localObjects bool
	nativeObjects         bool // Some object had such a prefix already.
}

// An attribute is one instance. Those of a series, or of several datasets, share a name.
type attribute struct {
	name   string
	kind   string
	value  *tree.Value
	nested []*attribute
	at     *tree.Value
}

const (
	property     = "Property"
	relationship = "Relationship"
	geoProperty  = "GeoProperty"
	// dateTime is a Property whose value is typed so.
	dateTime = "DateTime"
	// bare is a member such as unitCode, which NGSI-LD writes with no wrapping.
	bare = ""

	observedAt, unitCode, datasetID = "observedAt", "unitCode", "datasetId"
)

// valueNames gives the member in which each type of attribute has its value.
var valueNames = map[string]string{
	property: "value", geoProperty: "value", relationship: "object", "LanguageProperty": "languageMap",
	"VocabProperty": "vocab", "JsonProperty": "json", "ListProperty": "valueList", "ListRelationship": "objectList",
}

// A level is that of an entity's attributes, or of those nested in another.
type level struct{ bare, taken []string }

var (
	inEntity = level{
		bare:  []string{"scope", "createdAt", "modifiedAt", "deletedAt", "expiresAt"},
		taken: []string{"id", "type", "@id", "@type", "@context"},
	}
	inAttribute = level{
		bare:  []string{observedAt, unitCode, datasetID, "instanceId", "objectType", "valueType", "lang", "createdAt", "modifiedAt", "deletedAt", "expiresAt"},
		taken: []string{"type", "value", "values", "object", "languageMap", "vocab", "json", "valueList", "objectList"},
	}
)

func isTimeMember(name string) bool { return strings.HasSuffix(name, "At") }

func bareText(name, text string, at *tree.Value) *attribute {
	return &attribute{name: name, kind: bare, value: tree.String(text), at: at}
}

// fit makes another format's attribute one of NGSI-LD's, which has a meaning of its own for some names.
func (j *job) fit(a *attribute, l level) *attribute {
	if slices.Contains(l.bare, a.name) && len(a.nested) == 0 && (a.kind == property || a.kind == dateTime) {
		if instant, ok := inUTC(a.value.Text()); ok && isTimeMember(a.name) {
			return bareText(a.name, instant, a.at)
		}
		if !isTimeMember(a.name) && texts(a.value) && (a.name == "scope" || a.value.Kind() == tree.Text) {
			a.kind = bare
			return a
		}
	}
	if a.name == "" || slices.Contains(l.bare, a.name) || slices.Contains(l.taken, a.name) {
		j.lose(a.at, "NGSI-LD reserves this name, so it is carried with _ after it")
		a.name += "_"
	}
	return a
}

// texts reports whether a value is text or a list of texts, none of them empty.
func texts(v *tree.Value) bool {
	items := v.Items()
	return len(items) > 0 && !slices.ContainsFunc(items, func(item *tree.Value) bool { return item.Text() == "" })
}

func isGeometry(v *tree.Value) bool {
	switch v.Get("type").Text() {
	case "Point", "MultiPoint", "LineString", "MultiLineString", "Polygon", "MultiPolygon":
		return v.Get("coordinates").Kind() == tree.List
	case "GeometryCollection":
		return v.Get("geometries").Kind() == tree.List
	}
	return false
}

// refName takes refDevice and ref_device, but not reference or refreshRate.
var refName = regexp.MustCompile(`^ref(?:(\p{Lu}.*)|[_-](.+))$`)

// guessKind gives the type of an attribute that is only a name and a value.
func guessKind(name string, v *tree.Value) string {
	switch {
	case isGeometry(v):
		return geoProperty
	case refName.MatchString(name) && texts(v):
		return relationship
	}
	return property
}

func (a *attribute) find(name string) *attribute {
	if i := slices.IndexFunc(a.nested, func(n *attribute) bool { return n.name == name }); i >= 0 {
		return a.nested[i]
	}
	return nil
}

// member returns the value of a nested attribute.
func (a *attribute) member(name string) *tree.Value {
	if n := a.find(name); n != nil {
		return n.value
	}
	return nil
}

// share nests in one reading what its source says of a whole series. The reading's own word wins.
func (j *job) share(a *attribute, common []*attribute) {
	own := map[string]*attribute{}
	for _, n := range a.nested {
		own[n.name] = n
	}
	for _, n := range common {
		switch rival := own[n.name]; {
		case !j.pay(n):
			return
		case rival == nil:
			a.nested = append(a.nested, n)
		case len(n.nested) > 0 || n.value.Literal() == "" || n.value.Literal() != rival.value.Literal():
			j.lose(n.at, "a reading has its own of this name, which counts")
		}
	}
}

func (j *job) pay(a *attribute) bool {
	return j.spend(a.at, len(a.name)+a.value.Size()) && !slices.ContainsFunc(a.nested, func(n *attribute) bool { return !j.pay(n) })
}

// series groups instances by name, in the order in which the names first come.
func (j *job) series(attributes []*attribute) (all [][]*attribute) {
	index := map[string]int{}
	for _, a := range attributes {
		switch i, seen := index[a.name]; {
		case !seen:
			index[a.name], all = len(all), append(all, []*attribute{a})
		case a.kind == bare || all[i][0].kind == bare:
			j.lose(a.at, "it is given twice, and the first counts")
		default:
			all[i] = append(all[i], a)
		}
	}
	return all
}

// states is for a format in which an attribute has one value. It gives the entity
// once for each reading of its longest series, oldest first.
func (j *job) states(e *entity) [][]*attribute {
	states := [][]*attribute{nil}
	for _, instances := range j.series(e.attributes) {
		dataset := func(a *attribute) string { return a.member(datasetID).Text() }
		kept := dataset(instances[0])
		if slices.ContainsFunc(instances, func(a *attribute) bool { return dataset(a) == "" }) {
			kept = ""
		}
		type timed struct {
			*attribute
			order string
		}
		var readings []timed
		for _, a := range instances {
			if dataset(a) != kept {
				j.lose(a.at, "an attribute has one value here, so only one of its datasets is carried")
				continue
			}
			instant, _ := inUTC(a.member(observedAt).Text())
			readings = append(readings, timed{a, strings.TrimSuffix(instant, "Z")})
		}
		slices.SortStableFunc(readings, func(a, b timed) int { return cmp.Compare(a.order, b.order) })
		for i, r := range readings {
			if i == len(states) {
				states = append(states, nil)
			}
			states[i] = append(states[i], r.attribute)
		}
	}
	return states
}

// keyValues writes an entity's states with bare values.
func (j *job) keyValues(e *entity, start func() *tree.Value, value func(*attribute) *tree.Value) (all []*tree.Value) {
	for _, state := range j.states(e) {
		object := start()
		for _, a := range state {
			object.Add(a.name, value(a))
			for _, n := range a.nested {
				j.lose(n.at, "key-values have nothing but the value")
			}
			if typed := a.kind == dateTime && j.To == NGSILD; !typed && a.kind != bare && a.kind != guessKind(a.name, a.value) {
				j.lose(a.at, "key-values carry the value, but not the attribute's type")
			}
		}
		all = append(all, object)
	}
	return all
}

// isProof knows a Data Integrity proof, or a set of them, bare or as a Property's value.
func isProof(v *tree.Value) bool {
	return slices.ContainsFunc(v.Items(), func(item *tree.Value) bool {
		return item.Get("proofValue", "jws") != nil && item.Get("verificationMethod") != nil || isProof(item.Get("value", "json"))
	})
}

// manifestName is the attribute in which an aggregator signs the digests of the others.
const manifestName = "entityProof"

// withoutProofs removes proofs, since one that was carried would only look like a forgery.
func (j *job) withoutProofs(attributes []*attribute) (rest []*attribute) {
	for _, a := range attributes {
		if isProof(a.value) || a.name == manifestName && slices.ContainsFunc(a.nested, func(n *attribute) bool { return isProof(n.value) }) {
			j.lose(a.at, "a proof holds only for the form that was signed")
			continue
		}
		a.nested, rest = j.withoutProofs(a.nested), append(rest, a)
	}
	return rest
}

const urnPrefix = "urn:ngsi-ld:"

// uriStart is narrower than a scheme, since ids such as streetlight:4567 are not meant as URIs.
var uriStart = regexp.MustCompile(`^(?i:(urn|did|tag|mailto):|[a-z][a-z0-9+.-]*://)\S+$`)

// toURI gives a name the prefix by which NGSI-LD's users make a URI of it, unless it is one.
func toURI(typ, name string) string {
	if uriStart.MatchString(name) {
		return name
	}
	return prefixOf(typ) + escape(name, `"#<>?[\]^{|}`+"`")
}

func prefixOf(typ string) string { return urnPrefix + escape(typ, `"#<>?[\]^{|}:`+"`") + ":" }

// fromURI undoes toURI, where that can be done.
func fromURI(typ, uri string) string {
	if name, err := url.PathUnescape(strings.TrimPrefix(uri, prefixOf(typ))); err == nil && name != "" && toURI(typ, name) == uri && strings.ToValidUTF8(name, "") == name {
		return name
	}
	return uri
}

// escape percent-encodes spaces, controls, % and some more characters.
func escape(text, more string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		if b <= ' ' || b == 0x7f || b == '%' || strings.IndexByte(more, b) >= 0 {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

// identify gives an entity its id, from another format's name for it.
func (e *entity) identify(name string) {
	e.id = toURI(e.typ, name)
	e.localID = e.id != name
}

// name undoes identify.
func (e *entity) name() string {
	if e.localID {
		return fromURI(e.typ, e.id)
	}
	return e.id
}

// objectType is what a relationship's name says of its object.
func objectType(name string) string {
	const longest = 256 // It is repeated in each object.
	if m := refName.FindStringSubmatch(name); m != nil && len(name) <= longest {
		return m[1] + m[2]
	}
	return "Thing"
}

func eachText(v *tree.Value, change func(string) string) *tree.Value {
	if v.Kind() == tree.Text {
		return tree.String(change(v.Text()))
	}
	list := tree.New(tree.List)
	for _, item := range v.Items() {
		list.Add("", tree.String(change(item.Text())))
	}
	return list
}

// link makes URIs of the objects of another format's relationship.
func (e *entity) link(a *attribute) {
	typ := objectType(a.name)
	a.value = eachText(a.value, func(name string) string {
		uri := toURI(typ, name)
		e.nativeObjects = e.nativeObjects || fromURI(typ, name) != name
		e.localObjects = !e.nativeObjects && (e.localObjects || uri != name)
		return uri
	})
}

// plain returns an attribute's value for another format, and so undoes link.
func (e *entity) plain(a *attribute) *tree.Value {
	if a.kind != relationship || !e.localObjects {
		return a.value
	}
	typ := objectType(a.name)
	return eachText(a.value, func(uri string) string { return fromURI(typ, uri) })
}

package translate

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

// typeHint is the nested Property that keeps a type, such as Float, which the value does not imply.
const typeHint = "ngsiv2Type"

var defaultTypes = map[tree.Kind]string{
	tree.Null: "None", tree.Bool: "Boolean", tree.Number: "Number", tree.Text: "Text", tree.List: "StructuredValue", tree.Object: "StructuredValue",
}

var isTypeV2 = regexp.MustCompile(`^(None|Boolean|Number|Integer|Float|Text|String|StructuredValue|DateTime|ISO8601|Relationship|Reference|geo:\w+)$`).MatchString

func (j *job) readV2(root *tree.Value) {
	for _, v := range j.unwrap(root) {
		if !j.is(v, tree.Object, "an entity") {
			return
		}
		if context := cmp.Or(v.Get("@context"), root.Get("@context")); context != nil {
			j.fail(context, "NGSIv2 has no @context; is this NGSI-LD?")
			return
		}
		e := &entity{typ: j.Mapping.Type, types: v.Get("type"), at: v}
		name := j.need(v, "an entity's id", "id")
		if e.types != nil || e.typ == "" {
			e.typ = j.need(v, "an entity's type", "type")
		}
		e.identify(name)
		members := slices.DeleteFunc(slices.Clone(v.Members()), func(m tree.Member) bool { return m.Name == "id" || m.Name == "type" })
		// A normalised attribute may leave out its value, which is then null.
		normalised := slices.ContainsFunc(members, func(m tree.Member) bool { return m.Value.Get("value", "metadata") != nil }) &&
			!slices.ContainsFunc(members, func(m tree.Member) bool { return m.Value.Kind() != tree.Object || strayV2(m.Value) != nil })
		for _, m := range members {
			// Among bare values, only what cannot be mistaken is a normalised attribute.
			if normalised || isTypeV2(m.Value.Get("type").Text()) || m.Value.Get("value") != nil && m.Value.Get("metadata") != nil && strayV2(m.Value) == nil {
				e.attributes = append(e.attributes, j.attributeV2(e, m, inEntity))
			} else {
				e.attributes = append(e.attributes, j.fit(j.valueV2(e, m.Name, "", m.Value, m.Value), inEntity))
			}
		}
		j.entities = append(j.entities, e)
	}
}

// strayV2 returns a member that no normalised attribute has.
func strayV2(v *tree.Value) *tree.Value {
	for _, m := range v.Members() {
		if m.Name != "type" && m.Name != "value" && m.Name != "metadata" {
			return m.Value
		}
	}
	return nil
}

// attributeV2 reads a normalised attribute, or an item of its metadata.
func (j *job) attributeV2(e *entity, m tree.Member, l level) *attribute {
	v, typ := m.Value, ""
	if stray := strayV2(v); j.is(v, tree.Object, "an item of metadata") && stray != nil {
		j.fail(stray, "in NGSIv2 an attribute has only type, value and metadata")
	}
	if v.Get("type") != nil {
		typ = j.need(v, "an attribute's type", "type")
	}
	a := j.valueV2(e, m.Name, typ, cmp.Or(v.Get("value"), tree.New(tree.Null)), v)
	if metadata := v.Get("metadata"); metadata != nil && j.is(metadata, tree.Object, "metadata") {
		stamp := cmp.Or(metadata.Get(observedAt), metadata.Get("timestamp"), metadata.Get("TimeInstant"))
		for _, item := range metadata.Members() {
			if _, isTime := inUTC(item.Value.Get("value").Text()); item.Value == stamp && isTime {
				item.Name = observedAt
			}
			a.nested = append(a.nested, j.attributeV2(e, item, inAttribute))
		}
	}
	a = j.fit(a, l)
	implied := typ == "" || typ == typeV2(a) || typ == defaultTypes[v.Get("value").Kind()] || a.kind == geoProperty || a.kind == bare
	if !implied {
		a.nested = append(a.nested, &attribute{name: typeHint, kind: property, value: v.Get("type"), at: v.Get("type")})
	}
	return a
}

func (j *job) valueV2(e *entity, name, typ string, value, at *tree.Value) *attribute {
	a := &attribute{name: name, kind: guessKind(name, value), value: value, at: at}
	_, isTime := inUTC(value.Text())
	switch {
	case value.Kind() == tree.Null:
	case (strings.EqualFold(typ, relationship) || strings.EqualFold(typ, "Reference")) && texts(value):
		a.kind = relationship
	case (typ == dateTime || typ == "ISO8601") && isTime:
		a.kind = dateTime
	case typ == "geo:json" && !strings.HasPrefix(value.Get("type").Text(), "Feature"):
		a.kind = geoProperty
	case shapes[typ] != "":
		a.kind, a.value = geoProperty, j.simpleLocation(typ, value)
	case valueNames[typ] != "" && valueNames[typ] != "value" && typ != relationship:
		a.kind = typ
	}
	if a.kind == relationship {
		e.link(a)
	}
	return j.checked(a)
}

var (
	shapes = map[string]string{"geo:point": "Point", "geo:line": "LineString", "geo:polygon": "Polygon", "geo:box": "Polygon"}
	latLon = regexp.MustCompile(`^\s*\+?(-?(?:0|[1-9]\d*)(?:\.\d+)?)\s*,\s*\+?(-?(?:0|[1-9]\d*)(?:\.\d+)?)\s*$`)
)

// simpleLocation reads NGSIv2's own geometry, which has the latitude first, as GeoJSON.
func (j *job) simpleLocation(typ string, v *tree.Value) *tree.Value {
	var points [][2]*tree.Value
	for _, item := range v.Items() {
		m := latLon.FindStringSubmatch(item.Text())
		if m == nil {
			j.fail(item, `expected a latitude and a longitude, like "41.01, 28.97"`)
			return nil
		}
		points = append(points, [2]*tree.Value{tree.Scalar(tree.Number, m[2]), tree.Scalar(tree.Number, m[1])})
	}
	n := len(points)
	if !map[string]bool{"geo:point": n == 1, "geo:line": n >= 2, "geo:polygon": n >= 4, "geo:box": n == 2}[typ] {
		j.fail(v, "a %s cannot have %d points", typ, n)
		return nil
	}
	if typ == "geo:box" {
		low, high := points[0], points[1]
		points = [][2]*tree.Value{low, {high[0], low[1]}, high, {low[0], high[1]}, low}
	}
	coordinates := tree.New(tree.List)
	for _, p := range points {
		coordinates.Add("", tree.ListOf(p[:]...))
	}
	switch shapes[typ] {
	case "Point":
		coordinates = coordinates.Items()[0]
	case "Polygon":
		coordinates = tree.ListOf(coordinates)
	}
	return geometry(shapes[typ], coordinates)
}

func geometry(shape string, coordinates *tree.Value) *tree.Value {
	return tree.New(tree.Object).Add("type", tree.String(shape)).Add("coordinates", coordinates)
}

func typeV2(a *attribute) string {
	switch {
	case a.kind == geoProperty:
		return "geo:json"
	case a.kind == bare && isTimeMember(a.name):
		return dateTime
	case a.kind == bare, a.kind == property:
		return defaultTypes[a.value.Kind()]
	}
	return a.kind
}

func (j *job) writeV2() *tree.Value {
	var all []*tree.Value
	for _, e := range j.entities {
		id := tree.String(e.name())
		start := func() *tree.Value { return tree.New(tree.Object).Add("id", id).Add("type", tree.String(e.typ)) }
		if j.KeyValues {
			all = append(all, j.keyValues(e, start, e.plain)...)
			continue
		}
		for _, state := range j.states(e) {
			object := start()
			for _, a := range state {
				object.Add(a.name, j.normalisedV2(e, a, true))
			}
			all = append(all, object)
		}
	}
	return j.oneOrList(all)
}

func (j *job) normalisedV2(e *entity, a *attribute, top bool) *tree.Value {
	typ, metadata := typeV2(a), tree.New(tree.Object)
	for _, series := range j.series(a.nested) {
		n := series[0]
		for _, other := range series[1:] {
			j.lose(other.at, "an item of NGSIv2's metadata has one value")
		}
		switch {
		case n.name == typeHint && n.value.Text() != "" && len(n.nested) == 0:
			typ = n.value.Text()
		case !top:
			j.lose(n.at, "NGSIv2's metadata has no metadata of its own")
		case n.name == observedAt && a.find("timestamp") == nil:
			metadata.Add("timestamp", j.normalisedV2(e, n, false))
		default:
			metadata.Add(n.name, j.normalisedV2(e, n, false))
		}
	}
	object := tree.New(tree.Object).Add("type", tree.String(typ)).Add("value", e.plain(a))
	if len(metadata.Members()) > 0 {
		object.Add("metadata", metadata)
	}
	return object
}

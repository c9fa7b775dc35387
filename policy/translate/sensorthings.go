package translate

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

const (
	iotID      = "@iot.id"
	serverLink = "it is the server's own link or count, and not part of an entity"
)

var streamAddress = regexp.MustCompile(`(?:^|[/.])((?:Multi)?Datastream)s\((?:'((?:[^']|'')+)'|([^')]+))\)`)

// A stream identifies a Datastream or a MultiDatastream.
type stream struct{ typ, id string }

// streamAt finds one in a topic or a link, such as v1.1/Datastreams(7)/Observations.
func streamAt(address string) stream {
	m := streamAddress.FindStringSubmatch(address)
	if m == nil {
		return stream{}
	}
	return stream{m[1], strings.ReplaceAll(m[2], "''", "'") + m[3]}
}

func (j *job) readSensorThings(root *tree.Value) {
	if root.Get("value").Kind() == tree.List && root.Get("result") == nil {
		j.loseOthers(root, serverLink, "value")
		root = root.Get("value")
	}
	for _, v := range root.Items() {
		switch {
		case j.err != nil || !j.is(v, tree.Object, "an observation"):
			return
		case v.Get("dataArray") != nil:
			j.dataArray(v)
		case v.Get("result") != nil:
			j.observation(j.sinkOf(v), v, v)
		case v.Get("Observations", "unitOfMeasurement", "unitOfMeasurements") != nil:
			j.datastream(v, "Datastream")
		case v.Get("Datastreams", "MultiDatastreams", "Locations") != nil:
			j.thing(v)
		default:
			j.fail(v, `expected an observation, which has "result", or a Datastream or Thing`)
		}
	}
	for _, e := range j.entities {
		e.localID = false // Alone, an id such as 7 would say nothing.
	}
}

// A sink is where a datastream's observations go.
type sink struct {
	*entity
	Target
	common []*attribute
}

// sinkOf finds the datastream of an observation, or of an array of them.
func (j *job) sinkOf(v *tree.Value) sink {
	body, topic := streamAt(v.Get("Datastream@iot.navigationLink", "MultiDatastream@iot.navigationLink").Text()), streamAt(j.Topic)
	var inner *tree.Value
	for _, typ := range []string{"Datastream", "MultiDatastream"} {
		switch given := v.Get(typ); {
		case given == nil || given.Kind() == tree.Null:
		case inner != nil:
			j.fail(given, "an observation has a Datastream or a MultiDatastream, and not both")
		case j.is(given, tree.Object, "a datastream"):
			inner, body = given, stream{typ, cmp.Or(j.idOf(given), body.id)}
		}
	}
	if body.id == "" && topic.id != "" {
		body = topic
	}
	if topic.id != "" && body != topic {
		j.fail(cmp.Or(inner, v), "the body names %s %.60s, and the topic %s %.60s", body.typ, body.id, topic.typ, topic.id)
	}
	return j.describe(inner, stream{cmp.Or(body.typ, "Datastream"), body.id}, v)
}

func (j *job) idOf(v *tree.Value) string {
	id := v.Get(iotID)
	if id != nil && id.Kind() != tree.Number {
		j.is(id, tree.Text, "an id that is not a number")
	}
	return id.Literal()
}

// nameOf names what has no id yet, as in a request to make it. Its own name is not
// used: in the id, that would outlive a filter which drops it.
func (j *job) nameOf(v *tree.Value) string {
	if _, listed := j.Mapping.Entities[v.Get("name").Text()]; listed {
		return v.Get("name").Text()
	}
	j.unnamed++
	j.lose(v, "it has no @iot.id, so its id is made up; a mapping can give a datastream one by its name")
	return "unnamed-" + strconv.Itoa(j.unnamed)
}

// describe makes a datastream's entity, from as much of the datastream as is given.
func (j *job) describe(v *tree.Value, id stream, at *tree.Value) (s sink) {
	if id.id == "" && v != nil && (j.Mapping.ID == "" || len(j.Mapping.Entities) > 0 || strings.Contains(j.Mapping.ID, "{name}")) {
		id.id = j.nameOf(v)
	}
	s.entity, s.Target = j.entityFor(id.id, id.typ, cmp.Or(v, at))
	unit := v.Get("unitOfMeasurement")
	_, ucum, _ := strings.Cut(unit.Get("definition").Text(), "ucum:")
	s.Unit = cmp.Or(codeOfSymbol(ucum), codeOfSymbol(unit.Get("symbol").Text()), s.Unit)
	if s.Attribute != "" { // The entity is something else, which may have other datastreams.
		s.common = j.features(v, inAttribute, iotID, "Observations")
	} else if v != nil && s.described != string(embed(v)) { // Each observation of a list may repeat it.
		s.described = string(embed(v))
		s.attributes = append(s.attributes, j.features(v, inEntity, iotID, "Observations")...)
	}
	for _, o := range v.Get("Observations").Items() {
		if j.is(o, tree.Object, "an observation") {
			j.observation(s, o, o)
		}
	}
	return s
}

func (j *job) datastream(v *tree.Value, typ string) sink {
	if v.Get("unitOfMeasurements") != nil {
		typ = "MultiDatastream"
	}
	return j.describe(v, stream{typ, j.idOf(v)}, v)
}

func (j *job) thing(v *tree.Value) {
	e := &entity{typ: "Thing", at: v, attributes: j.features(v, inEntity, iotID, "Datastreams", "MultiDatastreams", "Locations")}
	name := j.idOf(v)
	if name == "" {
		name = j.nameOf(v)
	}
	e.identify(name)
	j.entities = append(j.entities, e)
	for i, place := range v.Get("Locations").Items() {
		shape := place.Get("location")
		if shape.Get("type").Text() == "Feature" {
			j.loseOthers(shape, "only a feature's geometry is carried", "type", "geometry")
			shape = shape.Get("geometry")
		}
		if i > 0 || !isGeometry(shape) {
			j.lose(place, "an entity has one location, in GeoJSON")
			continue
		}
		e.attributes = append(e.attributes, &attribute{"location", geoProperty, shape, j.features(place, inAttribute, "location", "encodingType"), place})
	}
	for _, typ := range []string{"Datastream", "MultiDatastream"} {
		for _, inner := range v.Get(typ + "s").Items() {
			if j.is(inner, tree.Object, "a datastream") {
				if s := j.datastream(inner, typ); s.Attribute == "" && j.spend(inner, len(e.id)) {
					s.attributes = append(s.attributes, &attribute{name: "thing", kind: relationship, value: tree.String(e.id), at: inner})
				}
			}
		}
	}
}

var related = map[string]string{"Thing": "thing", "Sensor": "sensor", "ObservedProperty": "observedProperty", "FeatureOfInterest": "featureOfInterest"}

// features returns the members that need no reading of their own. What is related
// and has an id is a relationship, with anything else that is said of it nested.
func (j *job) features(v *tree.Value, l level, except ...string) (all []*attribute) {
	for _, m := range v.Members() {
		a := &attribute{name: cmp.Or(related[m.Name], m.Name), kind: guessKind("", m.Value), value: m.Value, at: m.Value}
		switch {
		case slices.Contains(except, m.Name) || m.Value.Kind() == tree.Null: // Servers write null for what is not set.
			continue
		case m.Name == iotID:
			a.name = "iotId"
		case strings.Contains(m.Name, "@iot."):
			j.lose(m.Value, serverLink)
			continue
		case related[m.Name] != "" && j.idOf(m.Value) != "":
			a.kind, a.value, a.nested = relationship, tree.String(toURI(m.Name, j.idOf(m.Value))), j.features(m.Value, inAttribute, iotID)
		}
		all = append(all, j.fit(a, l))
	}
	return all
}

func (j *job) observation(s sink, v, at *tree.Value) {
	result := v.Get("result")
	if result == nil {
		j.fail(at, `an observation needs "result"`)
		return
	}
	a := &attribute{name: cmp.Or(s.Attribute, "result"), kind: guessKind("", result), value: result, at: at}
	if when := v.Get("phenomenonTime"); when != nil && when.Kind() != tree.Null {
		start, end, isInterval := strings.Cut(when.Text(), "/")
		start, ok := inUTC(start)
		end, hasEnd := inUTC(end)
		if !ok || isInterval && !hasEnd {
			j.fail(when, notTime+", or two with / between them", when.Literal())
		}
		if a.nested = append(a.nested, bareText(observedAt, start, when)); isInterval {
			a.nested = append(a.nested, &attribute{name: "phenomenonEnd", kind: dateTime, value: tree.String(end), at: when})
		}
	}
	a.nested = append(a.nested, j.features(v, inAttribute, "result", "phenomenonTime", "Datastream", "MultiDatastream")...)
	j.share(a, s.common)
	j.record(s.entity, s.Target, a)
}

// dataArray reads observations as rows under named columns.
func (j *job) dataArray(v *tree.Value) {
	s, columns := j.sinkOf(v), v.Get("components").Items()
	if !texts(v.Get("components")) {
		j.fail(v, `a dataArray needs the names of its columns, in "components"`)
	}
	named := map[string]bool{}
	for _, column := range columns {
		if named[column.Text()] {
			j.fail(column, "the component is repeated")
		}
		named[column.Text()] = true
	}
	j.loseOthers(v, serverLink, "dataArray", "components", "Datastream", "MultiDatastream")
	for _, row := range v.Get("dataArray").Items() {
		cells, o := row.Items(), tree.New(tree.Object)
		if row.Kind() != tree.List || len(cells) != len(columns) {
			j.fail(row, "expected a list of %d values, one for each component", len(columns))
		}
		if !j.spend(row, v.Get("components").Size()) {
			return
		}
		for i, cell := range cells {
			switch name := columns[i].Text(); name {
			case "id":
				o.Add(iotID, cell)
			case "FeatureOfInterest/id":
				o.Add("FeatureOfInterest", tree.New(tree.Object).Add(iotID, cell))
			default:
				o.Add(name, cell)
			}
		}
		j.observation(s, o, row)
	}
}

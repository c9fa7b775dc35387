package translate

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

// senmlExtras is the nested Property that keeps, under SenML's labels, what NGSI-LD
// has no place for. Its n is the form of the name, and "label" that of a value which
// is data or a sum. Neither repeats anything, so a filter has one place to look.
const senmlExtras = "senml"

const (
	separators = ":/._-"
	usualForm  = "{id}:{attribute}"
)

var (
	nameForm = regexp.MustCompile(`^(?:\{id\}([:/._-]{0,8})(\{attribute\})?|(\{attribute\}))$`)
	// lastWord is the end of a name, if that reads as a quantity.
	lastWord = regexp.MustCompile(`^(.+)([:/])(\pL[^:/]*)$`)
	serial   = regexp.MustCompile(`^[0-9a-fA-F-]*\d[0-9a-fA-F-]*$`)
	// quantities name a reading that has only a unit to go by.
	quantities = map[string]string{
		"Cel": "temperature", "K": "temperature", "%RH": "relativeHumidity", "%EL": "batteryLevel", "lat": "latitude", "lon": "longitude",
		"V": "voltage", "A": "current", "W": "power", "Pa": "pressure", "lx": "illuminance",
	}
)

// split divides a record's name into the source's name, a separator and the attribute's name.
func (j *job) split(r record) (source, separator, attribute string) {
	name := r.base + r.name
	for end := len(name); end > 0 && len(j.Mapping.Entities) > 0; end = strings.LastIndexAny(name[:end], separators) {
		if _, listed := j.Mapping.Entities[name[:end]]; listed {
			return name[:end], name[end:min(end+1, len(name))], name[min(end+1, len(name)):]
		}
	}
	if source, attribute = strings.TrimRight(r.base, separators), strings.TrimLeft(r.name, separators); source != "" && attribute != "" {
		if separator = name[len(source) : len(name)-len(attribute)]; len(separator) <= 8 {
			return source, separator, attribute
		}
	}
	m := lastWord.FindStringSubmatch(name)
	switch {
	case r.name == "" && !strings.HasPrefix(name, "urn:dev:"): // Only there is it plain where a device's name ends.
	case !strings.ContainsAny(name, ":/"):
		return "", "", name
	case m == nil || len(m[3]) >= 4 && serial.MatchString(m[3]) || strings.HasSuffix(m[1], ":/"):
	case strings.HasPrefix(name, "urn:") && m[2] == ":" && strings.Count(m[1], ":") < 3: // As in urn:dev:ow:SERIAL.
	default:
		return m[1], m[2], m[3]
	}
	return name, "", ""
}

func (j *job) readSenML(pack *tree.Value) {
	for records := j.resolve(pack); len(records) > 0 && j.err == nil; records = records[1:] {
		r, extras := records[0], tree.New(tree.Object)
		source, separator, name := j.split(r)
		e, target := j.entityFor(source, "", r.at)
		form := "{id}" + separator + "{attribute}"
		switch {
		case source == "":
			form = "{attribute}"
		case name == "":
			form = "{id}" + separator
		}
		if form != usualForm {
			extras.Add("n", tree.String(form))
		}
		a := &attribute{name: cmp.Or(name, target.Attribute, quantities[r.unit.Text()], "reading"), kind: property, value: cmp.Or(r.value, r.sum), at: r.at}
		unit := r.unit.Text()
		if point := position(records); point != nil && name != "" {
			a.kind, a.value, unit, records = geoProperty, point, "", records[1:]
		}
		code := codeOf(unit)
		switch {
		case r.value == nil:
			code = "" // A sum is in the unit times seconds.
			extras.Add("label", tree.String("s"))
		case r.label == "vd":
			extras.Add("label", tree.String("vd")).Add("s", r.sum)
		default:
			extras.Add("s", r.sum)
		}
		if code != "" {
			a.nested = append(a.nested, bareText(unitCode, code, r.unit))
		}
		if unit != unitsByCode[code] {
			extras.Add("u", r.unit)
		}
		instant, ok := fromUnix(r.seconds)
		if !ok {
			j.fail(cmp.Or(r.at.Get("t"), r.at), "the time is after the year 9999, or has over %d decimals; SenML counts seconds, not milliseconds", maxDigits)
		}
		a.nested = append(a.nested, bareText(observedAt, instant, cmp.Or(r.at.Get("t"), r.at)))
		for _, m := range r.others {
			if m.Name == "label" {
				j.lose(m.Value, "an unknown field of this name cannot be carried")
			} else {
				extras.Add(m.Name, m.Value)
			}
		}
		if len(extras.Members()) > 0 {
			a.nested = append(a.nested, &attribute{name: senmlExtras, kind: property, value: extras, at: r.at})
		}
		j.record(e, target, a)
	}
}

// position returns the point that the first two records make, if they are the
// longitude and latitude of one name and time, and nothing more.
func position(records []record) *tree.Value {
	if len(records) < 2 {
		return nil
	}
	lon, lat := records[0], records[1]
	if lon.unit.Text() == "lat" {
		lon, lat = lat, lon
	}
	simple := func(r record, unit string) bool {
		return r.unit.Text() == unit && r.label == "v" && r.sum == nil && r.others == nil
	}
	if !simple(lon, "lon") || !simple(lat, "lat") || lon.base+lon.name != lat.base+lat.name || lon.seconds.Cmp(lat.seconds) != 0 {
		return nil
	}
	return geometry("Point", tree.ListOf(lon.value, lat.value))
}

var (
	notInName = regexp.MustCompile(`[^A-Za-z0-9:./_-]`)
	nameStart = regexp.MustCompile(`^[A-Za-z0-9/]`)
)

// senmlName makes text fit in a name.
func (j *job) senmlName(text string, first bool, at *tree.Value) string {
	name := notInName.ReplaceAllString(text, "_")
	if name == "" || first && !nameStart.MatchString(name) {
		name = "x" + name
	}
	if name != text {
		j.lose(at, "a SenML name has only ASCII letters, digits and - : . / _, so this one is changed")
	}
	if len(name) > maxName-8 {
		j.fail(at, "a name has at most %d bytes", maxName-8)
		return ""
	}
	return name
}

// sources undoes the rows of a mapping.
func (m Mapping) sources() map[string]string {
	names := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(m.Entities)) {
		if t := m.target(name); t.ID != "" {
			id := toURI(cmp.Or(t.Type, typeOf(t.ID)), strings.Replace(t.ID, "{name}", escape(name, ""), 1))
			names[id] = cmp.Or(names[id], name)
		}
	}
	return names
}

func (j *job) writeSenML() *tree.Value {
	var records []*tree.Value
	base, sources := "", j.Mapping.sources()
	for _, e := range j.entities {
		// A name with the prefix says the type, which SenML has no other place for.
		source := cmp.Or(sources[e.id], e.name())
		typed := func() bool { return cmp.Or(j.Mapping.target(source).Type, typeOf(source)) == e.typ }
		if !typed() && sources[e.id] == "" {
			source = e.id
		}
		if !typed() {
			j.lose(cmp.Or(e.types, e.at), "SenML has no place for the entity's type")
		}
		source = j.senmlName(source, true, cmp.Or(e.at.Get("id", "@id"), e.at))
		before := len(records)
		for _, a := range e.attributes {
			form := nameForm.FindStringSubmatch(a.member(senmlExtras).Get("n").Text())
			if form == nil {
				form = nameForm.FindStringSubmatch(usualForm)
			}
			for _, fields := range j.fieldsOf(e, a) {
				object, wanted := tree.New(tree.Object), source+form[1]
				if form[3] != "" {
					wanted = ""
				}
				if wanted != base {
					base = wanted
					object.Add("bn", tree.String(base))
				}
				if form[2]+form[3] != "" {
					object.Add("n", tree.String(j.senmlName(a.name, base == "", a.at)))
				}
				for _, m := range fields.Members() {
					object.Add(m.Name, m.Value)
				}
				records = append(records, object)
			}
		}
		if len(records) == before {
			j.lose(e.at, "the entity has no reading that SenML can carry")
		}
	}
	if slices.ContainsFunc(records, func(r *tree.Value) bool { return secondaryUnits[r.Get("u").Text()] != "" }) {
		records[0].Add("bver", tree.Scalar(tree.Number, strconv.Itoa(secondaryVersion)))
	}
	return tree.ListOf(records...)
}

// fieldsOf returns an attribute's records, without their name.
func (j *job) fieldsOf(e *entity, a *attribute) []*tree.Value {
	extras, value := a.member(senmlExtras), e.plain(a)
	label := map[tree.Kind]string{tree.Number: "v", tree.Text: "vs", tree.Bool: "vb"}[value.Kind()]
	point := a.value.Get("coordinates").Items()
	isPoint := a.kind == geoProperty && a.value.Get("type").Text() == "Point" && len(point) >= 2 && point[0].Kind() == tree.Number && point[1].Kind() == tree.Number
	switch kept := extras.Get("label").Text(); {
	case isPoint:
		j.loseOthers(a.value, "SenML has only a point's longitude and latitude", "type", "coordinates")
		for _, more := range point[2:] {
			j.lose(more, "SenML has only a point's longitude and latitude")
		}
	case label == "":
		j.lose(a.at, "a SenML value is a number, text, true or false")
		return nil
	case a.kind != property && a.kind != bare:
		j.lose(a.at, "SenML carries the value, but not the attribute's type")
	case kept == "s" && label == "v", kept == "vd" && isData(value):
		label = kept
	}
	var unit, seconds *tree.Value
	if extras.Get("u").Kind() == tree.Text && len(extras.Get("u").Text()) <= maxName {
		unit = extras.Get("u")
	}
	for _, n := range a.nested {
		switch text := n.value.Text(); {
		case n.name == senmlExtras && n.value == extras && extras.Kind() == tree.Object && len(n.nested) == 0:
		case n.name == unitCode && !isPoint && unit != nil && codeOf(unit.Text()) == text:
		case n.name == unitCode && !isPoint && unitsByCode[text] != "":
			unit = tree.String(unitsByCode[text])
		case n.name == unitCode:
			j.lose(n.at, "SenML has no such unit, so the value goes without one")
			unit = nil
		case n.name != observedAt:
			j.lose(n.at, "a SenML record has no nested attributes")
		default:
			if unix, ok := toUnix(text); ok && len(unix) <= maxDigits {
				seconds = tree.Scalar(tree.Number, unix)
			} else {
				j.lose(n.at, "SenML cannot express this time, so the reading will seem to be of now")
			}
		}
	}
	fields := func(unit *tree.Value, label string, value *tree.Value) *tree.Value {
		return tree.New(tree.Object).Add("u", unit).Add("t", seconds).Add(label, value)
	}
	all := []*tree.Value{fields(unit, label, value)}
	if isPoint {
		all = []*tree.Value{fields(tree.String("lon"), "v", point[0]), fields(tree.String("lat"), "v", point[1])}
	}
	for _, m := range extras.Members() {
		_, known := labels[m.Name]
		switch {
		case m.Name == "n" || m.Name == "u" || m.Name == "label":
		case (m.Name == "ut" || m.Name == "s" && label != "s") && m.Value.Kind() == tree.Number,
			!known && !strings.HasPrefix(m.Name, "b") && !strings.HasSuffix(m.Name, "_"):
			all[0].Add(m.Name, m.Value)
		default:
			j.lose(m.Value, "it would change what the record means")
		}
	}
	return all
}

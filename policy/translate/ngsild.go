package translate

import (
	"cmp"
	"regexp"
	"slices"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

const coreContext = "https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context-v1.8.jsonld"

var anyCoreContext = regexp.MustCompile(`^https?://uri\.etsi\.org/ngsi-ld/v1/ngsi-ld-core-context(-v[\d.]+)?\.jsonld$`)

// These terms of a @context record that names were made into URIs. They are
// constants, so they give away nothing that a filter has removed.
const localIDTerm, localObjectsTerm = "foil-local-id", "foil-local-objects"

// unwrap returns the entities of a notification, a batch or a list, or the one that is given.
func (j *job) unwrap(root *tree.Value) []*tree.Value {
	list := root
	switch {
	case root.Get("data").Kind() == tree.List && (root.Get("type").Text() == "Notification" || root.Get("id", "@id") == nil):
		list = root.Get("data")
		j.loseOthers(root, envelope, "data", "@context", "type")
	case root.Get("entities").Kind() == tree.List && root.Get("id", "@id") == nil:
		list = root.Get("entities")
		j.loseOthers(root, envelope, "entities", "@context")
	}
	j.several = list.Kind() == tree.List
	return list.Items()
}

func (j *job) readLD(root *tree.Value) {
	outer := root.Get("@context")
	for _, v := range j.unwrap(root) {
		if !j.is(v, tree.Object, "an entity") {
			return
		}
		e := &entity{id: j.need(v, "an entity's id", "id", "@id"), types: v.Get("type", "@type"), context: cmp.Or(v.Get("@context"), outer), at: v}
		if !texts(e.types) {
			j.need(v, "an entity's type", "type", "@type")
			return
		}
		if e.typ = e.types.Items()[0].Text(); v != root && !j.spend(v, outer.Size()) {
			return
		}
		if outer != nil && e.context != outer && !j.impliedContext(outer) {
			j.lose(outer, "an entity has its own @context, which counts")
		}
		for _, item := range e.context.Items() {
			e.localID = e.localID || item.Get(localIDTerm) != nil
			e.localObjects = e.localObjects || item.Get(localObjectsTerm) != nil
		}
		if v.Get("id") != nil && v.Get("@id") != nil || v.Get("type") != nil && v.Get("@type") != nil {
			j.fail(v, "the id or the type is given twice, with @ and without")
		}
		e.attributes = j.membersLD(e, v, inEntity)
		j.entities = append(j.entities, e)
	}
}

// membersLD reads attributes that are normalised, concise or bare values.
func (j *job) membersLD(e *entity, object *tree.Value, l level) (all []*attribute) {
	keyValues := slices.ContainsFunc(object.Members(), func(m tree.Member) bool {
		return m.Value.Kind() != tree.Object && m.Value.Kind() != tree.List && !slices.Contains(l.taken, m.Name) && !slices.Contains(l.bare, m.Name)
	})
	for _, m := range object.Members() {
		items := m.Value.Items()
		switch {
		case slices.Contains(l.taken, m.Name):
		case slices.Contains(l.bare, m.Name):
			all = append(all, j.bareLD(m))
		case isProof(m.Value):
			e.signed, all = true, append(all, &attribute{name: m.Name, kind: bare, value: m.Value, at: m.Value})
		case slices.ContainsFunc(items, func(item *tree.Value) bool {
			return kindLD(item) != "" && (len(items) == 1 && item == m.Value || item.Get("type", datasetID) != nil)
		}):
			for _, item := range items {
				all = append(all, j.instancesLD(e, m.Name, item)...)
			}
		default:
			if typ := m.Value.Get("type"); typ != nil && m.Value.Get("value", "object") != nil && (!keyValues || isTypeV2(typ.Text())) {
				j.fail(typ, "%.40q is not a type of attribute in NGSI-LD, such as Property; is this NGSIv2?", typ.Literal())
			}
			a := typedLD(&attribute{name: m.Name, kind: guessKind(m.Name, m.Value), value: m.Value, at: m.Value})
			if a.kind == relationship {
				e.link(a)
			}
			all = append(all, a)
		}
	}
	return all
}

func (j *job) bareLD(m tree.Member) *attribute {
	if !texts(m.Value) || m.Value.Kind() == tree.List && m.Name != "scope" && m.Name != "objectType" {
		j.fail(m.Value, "%s must be text, and not empty", m.Name)
	}
	if _, ok := inUTC(m.Value.Text()); !ok && isTimeMember(m.Name) {
		j.fail(m.Value, notTime, m.Value.Literal())
	}
	return &attribute{name: m.Name, kind: bare, value: m.Value, at: m.Value}
}

const notTime = "%.60q is not a time like 2031-03-04T14:30:00Z"

// kindLD returns the type of an attribute, or nothing for an object that is only a value.
func kindLD(v *tree.Value) (kind string) {
	if typ := v.Get("type"); typ != nil {
		if valueNames[typ.Text()] == "" {
			return ""
		}
		return typ.Text()
	}
	// The concise form leaves the type out. Beside members that no attribute
	// would have, "value" is taken for part of a structured value.
	for _, m := range v.Members() {
		switch {
		case m.Name == "value":
			kind = guessKind("", m.Value)
		case slices.Contains(inAttribute.taken, m.Name):
			for k, name := range valueNames {
				if name == m.Name {
					kind = k
				}
			}
		case !slices.Contains(inAttribute.bare, m.Name) && m.Value.Get("value", "object") == nil:
			return ""
		}
	}
	return kind
}

func (j *job) instancesLD(e *entity, name string, v *tree.Value) (all []*attribute) {
	kind := kindLD(v)
	if kind == "" {
		j.fail(v, "the other items of this list are attributes, and this is not one")
		return nil
	}
	a := &attribute{name: name, kind: kind, value: v.Get(valueNames[kind]), nested: j.membersLD(e, v, inAttribute), at: v}
	timeline := a.value == nil && valueNames[kind] == "value" && v.Get("values").Kind() == tree.List
	for _, m := range v.Members() {
		if slices.Contains(inAttribute.taken, m.Name) && m.Name != "type" && m.Name != valueNames[kind] && (m.Name != "values" || !timeline) {
			j.lose(m.Value, "this type of attribute has no such member")
		}
	}
	switch {
	case timeline: // The simplified temporal form.
		if len(v.Get("values").Items()) == 0 {
			j.lose(v, "the series is empty, and an attribute needs a value")
		}
		for _, pair := range v.Get("values").Items() {
			parts := pair.Items()
			if len(parts) != 2 {
				j.fail(pair, "expected a value and its time")
				return nil
			}
			reading := &attribute{name, kind, parts[0], []*attribute{j.bareLD(tree.Member{Name: observedAt, Value: parts[1]})}, pair}
			j.share(reading, a.nested)
			all = append(all, j.checked(typedLD(reading)))
		}
		return all
	case a.value == nil:
		j.fail(v, "a %s needs %q", kind, valueNames[kind])
		return nil
	}
	return []*attribute{j.checked(typedLD(a))}
}

// checked fails if an attribute's value does not suit its type.
func (j *job) checked(a *attribute) *attribute {
	at := a.at
	if a.value.Path() != "" {
		at = a.value
	}
	switch {
	case a.kind == relationship && !texts(a.value):
		j.fail(at, "a relationship's object must be an id, or a list of ids")
	case a.kind == geoProperty && !isGeometry(a.value):
		j.fail(at, `expected a GeoJSON geometry, like {"type": "Point", "coordinates": [28.97, 41.01]}`)
	}
	return a
}

// typedLD unwraps the two typed values that other formats have a way to say.
func typedLD(a *attribute) *attribute {
	typ, inner := a.value.Get("@type").Text(), a.value.Get("@value")
	switch {
	case a.kind != property || len(a.value.Members()) != 2:
	case typ == dateTime && inner.Kind() == tree.Text:
		a.kind, a.value = dateTime, inner
	case typ == "@json" && inner.Kind() == tree.Null:
		a.value = inner
	}
	return a
}

// valueLD undoes typedLD. JSON-LD would drop a plain null.
func valueLD(a *attribute) *tree.Value {
	switch {
	case a.kind == dateTime:
		return tree.New(tree.Object).Add("@type", tree.String(dateTime)).Add("@value", a.value)
	case a.kind == property && a.value.Kind() == tree.Null:
		return tree.New(tree.Object).Add("@type", tree.String("@json")).Add("@value", a.value)
	}
	return a.value
}

// impliedContext reports whether a translation back would give a context that means the same.
func (j *job) impliedContext(context *tree.Value) bool {
	return !slices.ContainsFunc(context.Items(), func(item *tree.Value) bool {
		if item.Kind() == tree.Object {
			return slices.ContainsFunc(item.Members(), func(m tree.Member) bool { return m.Name != localIDTerm && m.Name != localObjectsTerm })
		}
		return !anyCoreContext.MatchString(item.Text()) && !slices.Contains(j.Mapping.Context, item.Text())
	})
}

func (j *job) contextOf(e *entity) *tree.Value {
	if e.context != nil {
		return e.context
	}
	context, terms := tree.New(tree.List), tree.New(tree.Object)
	for _, address := range j.Mapping.Context {
		context.Add("", tree.String(address))
	}
	if e.localID {
		terms.Add(localIDTerm, tree.String(urnPrefix))
	}
	if e.localObjects {
		terms.Add(localObjectsTerm, tree.String(urnPrefix))
	}
	if len(terms.Members()) > 0 {
		context.Add("", terms)
	}
	if !slices.ContainsFunc(j.Mapping.Context, anyCoreContext.MatchString) {
		context.Add("", tree.String(coreContext))
	}
	j.spend(e.at, len(j.Mapping.Context))
	return context
}

func (j *job) writeLD() *tree.Value {
	var all []*tree.Value
	for _, e := range j.entities {
		start := func() *tree.Value {
			return tree.New(tree.Object).Add("id", tree.String(e.id)).Add("type", cmp.Or(e.types, tree.String(e.typ)))
		}
		switch context := j.contextOf(e); {
		case j.err != nil:
			return nil
		case e.signed: // Even a spelling that means the same could break a proof.
			if all = append(all, e.at); e.at.Get("@context") == nil {
				e.at.Add("@context", e.context)
			}
		case j.KeyValues:
			for _, state := range j.keyValues(e, start, valueLD) {
				all = append(all, state.Add("@context", context))
			}
		default:
			all = append(all, j.addLD(start(), e.attributes).Add("@context", context))
		}
	}
	return j.oneOrList(all)
}

func (j *job) addLD(object *tree.Value, attributes []*attribute) *tree.Value {
	for _, series := range j.series(attributes) {
		instances := make([]*tree.Value, len(series))
		for i, a := range series {
			kind := a.kind
			if kind == dateTime {
				kind = property
			}
			if instances[i] = a.value; kind != bare {
				instances[i] = j.addLD(tree.New(tree.Object).Add("type", tree.String(kind)).Add(valueNames[kind], valueLD(a)), a.nested)
			}
		}
		if len(instances) == 1 {
			object.Add(series[0].name, instances[0])
		} else {
			object.Add(series[0].name, tree.ListOf(instances...))
		}
	}
	return object
}

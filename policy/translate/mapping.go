package translate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

// A Mapping says what a format leaves unsaid. All of it is optional.
type Mapping struct {
	// Target is for any source that has no row in Entities, and fills in the rows' blanks.
	Target
	// Entities is by the source's own name: a SenML name without its attribute, a
	// oneM2M top container's name, or a SensorThings datastream's id or name.
	Entities map[string]Target `json:"entities,omitempty"`
	// Context lists the URLs that go before the core context, in NGSI-LD that comes with none.
	Context []string `json:"context,omitempty"`
}

// A Target is the entity that a source's readings belong to.
type Target struct {
	// ID may hold {name}, which stands for the source's name.
	ID   string `json:"id,omitzero"`
	Type string `json:"type,omitzero"`
	// Attribute names a reading that has no name, and Unit is the UN/CEFACT code
	// of a number that has no unit.
	Attribute string `json:"attribute,omitzero"`
	Unit      string `json:"unit,omitzero"`
}

// maxName bounds, in bytes, the names that are repeated for each reading.
const maxName = 512

func (m Mapping) check() error {
	for _, name := range slices.Sorted(maps.Keys(m.Entities)) {
		if err := m.Entities[name].check(); err != nil {
			return fmt.Errorf("entities: %.80s: %w", name, err)
		}
	}
	for _, address := range m.Context {
		if u, err := url.Parse(address); err != nil || !u.IsAbs() {
			return fmt.Errorf("context: %.80q is not a URL", address)
		}
	}
	return m.Target.check()
}

func (t Target) check() error {
	switch {
	case max(len(t.ID), len(t.Type), len(t.Attribute), len(t.Unit)) > maxName:
		return fmt.Errorf("an id, type, attribute or unit has at most %d bytes", maxName)
	case strings.Count(t.ID, "{name}") > 1:
		return errors.New("id: it can hold {name} only once")
	case slices.Contains(inEntity.bare, t.Attribute) || slices.Contains(inEntity.taken, t.Attribute):
		return fmt.Errorf("attribute: NGSI-LD reserves the name %s", t.Attribute)
	case t.Unit != "" && !unitCodeSyntax.MatchString(t.Unit):
		return fmt.Errorf("unit: %.40q is not a UN/CEFACT code, such as CEL or P1", t.Unit)
	}
	return nil
}

func (m Mapping) target(name string) Target {
	row := m.Entities[name]
	return Target{cmp.Or(row.ID, m.ID), cmp.Or(row.Type, m.Type), cmp.Or(row.Attribute, m.Attribute), cmp.Or(row.Unit, m.Unit)}
}

// typeOf gives the type of a source that states none.
func typeOf(name string) string {
	if rest, ok := strings.CutPrefix(name, urnPrefix); ok {
		if typ, _, ok := strings.Cut(rest, ":"); ok && typ != "" {
			return typ
		}
	}
	return "Device"
}

// entityFor returns the entity that a source's readings go to. The source's name
// and type are empty if the input does not give them.
func (j *job) entityFor(name, typ string, at *tree.Value) (*entity, Target) {
	if len(name) > maxName || len(typ) > maxName {
		j.fail(at, "a name has at most %d bytes", maxName)
		name, typ = "", ""
	}
	t := j.Mapping.target(name)
	id := cmp.Or(t.ID, "{name}")
	if name == "" && strings.Contains(id, "{name}") {
		j.lose(at, "nothing says which entity this belongs to, so its id is made up; a mapping can give one, as can a oneM2M or SensorThings topic")
	}
	if id == "{name}" {
		id = cmp.Or(name, "unnamed")
	} else {
		id = strings.Replace(id, "{name}", escape(cmp.Or(name, "unnamed"), ""), 1)
	}
	e := &entity{typ: cmp.Or(t.Type, typ, typeOf(id)), source: name, at: at}
	e.identify(id)
	known := j.byID[e.id]
	if known == nil {
		j.byID[e.id], j.entities = e, append(j.entities, e)
		return e, t
	}
	if known.typ != e.typ {
		j.fail(at, "%.80s has both the type %.80s and the type %.80s", e.id, known.typ, e.typ)
	}
	if known.source != name && j.Mapping.ID != "" && j.Mapping.Entities[name].ID == "" && j.Mapping.Entities[known.source].ID == "" {
		j.fail(at, "the mapping's id would mix the readings of %.80q and %.80q; put {name} in it, or list them under entities", known.source, name)
	}
	return known, t
}

// record adds a reading, with the mapping's unit if it is a number that has none.
func (j *job) record(e *entity, t Target, a *attribute) {
	if t.Unit != "" && a.value.Kind() == tree.Number && a.find(unitCode) == nil && a.member(senmlExtras).Get("u") == nil {
		a.nested = append(a.nested, bareText(unitCode, t.Unit, a.at))
	}
	e.attributes = append(e.attributes, j.fit(a, inEntity))
}

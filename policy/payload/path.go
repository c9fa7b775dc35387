package payload

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A path selects fields. It goes through a list to each of its items, so a rule
// that is written for one reading also holds for a batch of them.
type path struct {
	typed string
	route route
}

// A route is what is left of a path. A name may be anyName, or an item's number.
type route []string

const anyName = "*"

var bracket = regexp.MustCompile(`\[(\d+|\*)?\]`)

// parsePath reads a.b, $.a[*].b, or a JSON Pointer for names that hold dots or brackets.
func parsePath(typed string) (path, error) {
	p := path{typed: typed}
	switch text := strings.TrimSpace(typed); {
	case text == "$":
		return p, nil
	case strings.HasPrefix(text, "/"):
		if !jsontext.Pointer(text).IsValid() {
			return p, fmt.Errorf("%.60q is not a JSON Pointer: write ~0 for ~ and ~1 for /", typed)
		}
		p.route = slices.Collect(jsontext.Pointer(text).Tokens())
	default:
		if strings.HasPrefix(text, "$.") || strings.HasPrefix(text, "$[") {
			text = text[1:]
		}
		text = bracket.ReplaceAllStringFunc(text, func(index string) string {
			return strings.TrimSuffix("."+strings.Trim(index, "[*]"), ".")
		})
		p.route = strings.Split(strings.TrimPrefix(text, "."), ".")
		if slices.Contains(p.route, "") || strings.ContainsAny(text, "[]") {
			return p, fmt.Errorf("%.60q is not a field: write names with dots between them, or a JSON Pointer such as /a.b/c", typed)
		}
	}
	if slices.ContainsFunc(p.route, func(name string) bool { return name != anyName && strings.Contains(name, anyName) }) {
		return p, fmt.Errorf("%.60q has * within a name; it can stand only for a whole name", typed)
	}
	if len(p.route) > strictjson.MaxDepth {
		return p, fmt.Errorf("%.60q has more than %d names", typed, strictjson.MaxDepth)
	}
	return p, nil
}

// parseField is parsePath for a rule that makes no sense of the whole payload.
func parseField(typed string) (path, error) {
	p, err := parsePath(typed)
	if err == nil && len(p.route) == 0 {
		err = errors.New("$ is the whole payload; name a field")
	}
	return p, err
}

// into returns what is left of a route that is not empty, within v's child i.
func (r route) into(v *value, i int) (rest route, ok bool) {
	if r[0] == anyName {
		return r[1:], true
	}
	if v.kind == kindList {
		if name := r[0]; name == "" || strings.Trim(name, "0123456789") != "" {
			return r, true
		}
		return r[1:], r[0] == strconv.Itoa(i)
	}
	// A flattened name, "gps.lat", is the field gps.lat too: dropping must not miss it.
	name := v.children[i].name
	for n, part := range r {
		after, found := strings.CutPrefix(name, part)
		if found && after == "" {
			return r[n+1:], true
		}
		if !found || after[0] != '.' {
			break
		}
		name = after[1:]
	}
	return nil, false
}

// within reports whether, going by names alone, r may lie at or under outer.
func (r route) within(outer route) bool {
	return len(outer) <= len(r) && slices.EqualFunc(outer, r[:len(outer)], func(a, b string) bool {
		return a == b || a == anyName || b == anyName
	})
}

// edit puts what change returns in place of each field that p selects, and
// removes the field if that is nil.
func (m *message) edit(p path, change func(*value) (*value, error)) (err error) {
	found := false
	m.root, err = m.rewrite(m.root, p.route, func(v *value) (*value, error) {
		found = true
		return change(v)
	})
	if err != nil {
		return fmt.Errorf("%.80s: %w", p.typed, err)
	}
	if !found {
		m.missed, m.misses = append(m.missed, p.typed), append(m.misses, miss{p, m.place, m.entered})
	}
	return nil
}

// rewrite returns v itself if nothing in it changes.
func (m *message) rewrite(v *value, r route, change func(*value) (*value, error)) (*value, error) {
	if len(r) == 0 {
		return change(v)
	}
	return m.mapChildren(v, func(i int) (*value, error) {
		if rest, ok := r.into(v, i); ok {
			return m.rewrite(v.children[i].value, rest, change)
		}
		return v.children[i].value, nil
	})
}

// mapChildren returns v with each child replaced, or removed for nil. It copies
// v only if one changes.
func (m *message) mapChildren(v *value, change func(i int) (*value, error)) (*value, error) {
	if err := m.work.spend(len(v.children)); err != nil {
		return nil, err
	}
	result := v
	for i, c := range v.children {
		changed, err := change(i)
		if err != nil {
			return nil, err
		}
		if result == v && changed != c.value {
			result = &value{kind: v.kind, children: append(make([]child, 0, len(v.children)), v.children[:i]...)}
		}
		if c.value = changed; result != v && changed != nil {
			result.children = append(result.children, c)
		}
	}
	return result, nil
}

// eachItem applies change to a value or, if that is a list, to its items.
func (m *message) eachItem(change func(*value) (*value, error)) func(*value) (*value, error) {
	var each func(*value) (*value, error)
	each = func(v *value) (*value, error) {
		if v.kind != kindList {
			return change(v)
		}
		return m.mapChildren(v, func(i int) (*value, error) { return each(v.children[i].value) })
	}
	return each
}

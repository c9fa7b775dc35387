package payload

import (
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/abe/authority"
)

// parseFields reads a list of fields, or text with commas between them.
func parseFields(arg *value) (fields []path, _ error) {
	var names []string
	switch arg.kind {
	case kindText:
		names = strings.Split(arg.text(), ",")
	case kindList:
		for _, item := range arg.children {
			if item.kind != kindText && item.kind != kindNumber {
				return nil, fmt.Errorf("a field's name is text, not %s; put it in quotes", item.what())
			}
			names = append(names, item.text())
		}
	}
	if len(names) == 0 {
		return nil, errors.New("it takes a list of fields, like [city, position.lat]")
	}
	for _, name := range names {
		p, err := parseField(name)
		if err != nil {
			return nil, err
		}
		fields = append(fields, p)
	}
	return fields, nil
}

// perField compiles a mapping of fields to arguments.
func perField(arg *value, like string, read func(string) (path, error), compile func(path, *value) (step, error)) (step, error) {
	if arg.kind != kindObject || len(arg.children) == 0 {
		return nil, fmt.Errorf("it takes fields with values, like %s", like)
	}
	var steps []step
	for _, c := range arg.children {
		p, err := read(c.name)
		if err != nil {
			return nil, at(c.name, err)
		}
		one, err := compile(p, c.value)
		if err != nil {
			return nil, at(c.name, err)
		}
		steps = append(steps, one)
	}
	return func(m *message) error {
		for _, one := range steps {
			if err := one(m); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// needFields keeps JSON that a sender has wrapped in a string from passing whole.
func (m *message) needFields() error {
	if !m.root.container() {
		return fmt.Errorf("the payload is %s, and has no fields", m.root.what())
	}
	return nil
}

func (c *compiler) keep(arg *value) (step, error) {
	fields, err := parseFields(arg)
	c.hide(func(r route) bool {
		return !slices.ContainsFunc(fields, func(kept path) bool { return r.within(kept.route) || kept.route.within(r) })
	})
	all := make([]wanted, len(fields))
	for i, p := range fields {
		all[i] = wanted{i, p.route}
	}
	return func(m *message) (err error) {
		if err := m.needFields(); err != nil {
			return err
		}
		found := make([]bool, len(fields))
		m.root, err = m.selectOnly(m.root, all, found)
		for i, p := range fields {
			if !found[i] {
				m.missed = append(m.missed, p.typed)
			}
		}
		return err
	}, err
}

// wanted is what is left of one of the fields to keep.
type wanted struct {
	field int
	route route
}

func (m *message) selectOnly(v *value, routes []wanted, found []bool) (*value, error) {
	if err := m.work.spend(len(v.children) * (len(routes) / 8)); err != nil {
		return nil, err
	}
	var deeper []wanted
	return m.mapChildren(v, func(i int) (*value, error) {
		whole, inner := false, v.children[i].value
		deeper = deeper[:0]
		for _, w := range routes {
			if rest, ok := w.route.into(v, i); ok && len(rest) == 0 {
				whole, found[w.field] = true, true
			} else if ok {
				deeper = append(deeper, wanted{w.field, rest})
			}
		}
		switch {
		case whole:
			return inner, nil
		case len(deeper) == 0 || !inner.container():
			return nil, nil //nolint:nilnil // nil removes it
		}
		inner, err := m.selectOnly(inner, deeper, found)
		// Under a wildcard, an emptied member would still give away its name.
		if err != nil || len(inner.children) == 0 && v.kind == kindObject && inner.kind == kindObject {
			return nil, err
		}
		return inner, nil
	})
}

func (c *compiler) drop(arg *value) (step, error) {
	fields, err := parseFields(arg)
	c.hide(func(r route) bool { return slices.ContainsFunc(fields, func(p path) bool { return r.within(p.route) }) })
	return func(m *message) error {
		err := m.needFields()
		for i := 0; i < len(fields) && err == nil; i++ {
			err = m.edit(fields[i], func(*value) (*value, error) { return nil, nil }) //nolint:nilnil // nil removes it
		}
		return err
	}, err
}

// blur is the step that changes a field's values one by one. It leaves null alone.
func (c *compiler) blur(p path, change func(*value) (*value, error)) step {
	c.blurred = append(c.blurred, p.route)
	return func(m *message) error {
		if err := m.needFields(); err != nil && len(p.route) > 0 {
			return err
		}
		return m.edit(p, m.eachItem(func(v *value) (*value, error) {
			if err := m.work.spend(visitsPerNumber); err != nil || v.kind == kindNull {
				return v, err
			}
			return change(v)
		}))
	}
}

func (c *compiler) replace(arg *value) (step, error) {
	return perField(arg, "{city: {Istanbul: Turkey}}", parsePath, func(p path, with *value) (step, error) {
		if with.kind != kindObject {
			return c.blur(p, func(*value) (*value, error) { return with, nil }), nil
		}
		table := map[string]*value{}
		for _, row := range with.children {
			table[row.name] = row.value
		}
		return c.blur(p, func(v *value) (*value, error) {
			if !v.container() && table[v.text()] != nil {
				return table[v.text()], nil
			}
			if table[anyName] == nil {
				return nil, fmt.Errorf(`the table has no row for %.60s, and no "*" for the rest`, v.raw)
			}
			return table[anyName], nil
		}), nil
	})
}

func (c *compiler) round(arg *value) (step, error) {
	const maxPlaces = 30
	return perField(arg, "{lat: 2}", parsePath, func(p path, to *value) (step, error) {
		places, err := strconv.Atoi(strings.TrimSuffix(to.text(), ".0"))
		if err != nil || places < -maxPlaces || places > maxPlaces {
			return nil, fmt.Errorf("give the decimal places as a whole number from %d to %d; -2 rounds to hundreds", -maxPlaces, maxPlaces)
		}
		unit, _ := new(big.Rat).SetString("1e" + strconv.Itoa(-places))
		return c.blur(p, func(v *value) (*value, error) {
			n, err := v.number()
			if err != nil {
				return nil, err
			}
			n.SetString(n.Quo(n, unit).FloatString(0)) // Halves go away from zero.
			text := n.Mul(n, unit).FloatString(max(places, 0))
			if places > 0 {
				text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
			}
			return &value{kind: kindNumber, raw: []byte(text)}, nil
		}), nil
	})
}

func (c *compiler) add(arg *value) (step, error) {
	return perField(arg, "{licence: CC-BY-4.0}", parseField, func(p path, constant *value) (step, error) {
		if slices.Contains(p.route, anyName) {
			return nil, errors.New("a new field needs a name, not *")
		}
		c.show(p.route)
		return func(m *message) (err error) {
			if m.root, err = m.set(m.root, p.route, constant); err != nil {
				return fmt.Errorf("%.80s: %w", p.typed, err)
			}
			return nil
		}, nil
	})
}

// set makes the objects that are missing on the way.
func (m *message) set(v *value, r route, constant *value) (*value, error) {
	if len(r) == 0 {
		return constant, nil
	}
	if !v.container() {
		return nil, fmt.Errorf("it would go inside %s", v.what())
	}
	found := v.kind == kindList
	result, err := m.mapChildren(v, func(i int) (*value, error) {
		rest, ok := r.into(v, i)
		if !ok {
			return v.children[i].value, nil
		}
		found = true
		return m.set(v.children[i].value, rest, constant)
	})
	if err != nil || found {
		return result, err
	}
	for i := len(r) - 1; i > 0; i-- {
		constant = &value{kind: kindObject, children: []child{member(r[i], constant)}}
	}
	return &value{kind: kindObject, children: append(slices.Clip(v.children), member(r[0], constant))}, m.work.spend(4 * len(r))
}

// seal only marks fields. They are sealed once the message is sure to be delivered.
func (c *compiler) seal(arg *value) (step, error) {
	return perField(arg, `{altitude: "role:auditor"}`, parseField, func(p path, text *value) (step, error) {
		if text.kind != kindText {
			return nil, fmt.Errorf(`the policy is %s; write it as text, like "role:auditor"`, text.what())
		}
		policy := text.text()
		if err := authority.CheckPolicy(policy); err != nil {
			return nil, err
		}
		for _, other := range c.sealed {
			if p.route.within(other.route) || other.route.within(p.route) {
				return nil, fmt.Errorf("it overlaps %.60s, and a value is sealed only once", other.typed)
			}
		}
		c.sealed = append(c.sealed, p)
		c.hide(func(r route) bool { return r.within(p.route) })
		return func(m *message) error {
			if err := m.needFields(); err != nil {
				return err
			}
			// The paths that overlap only in some payload, through a list or a
			// flattened name, are caught here: each is looked for in the plain one.
			if m.unsealed == nil {
				m.unsealed = m.root
			}
			expected, err := m.find(m.unsealed, p)
			if err != nil {
				return err
			}
			marked := 0
			err = m.edit(p, func(v *value) (*value, error) {
				marked++
				return &value{kind: kindSealed, mark: &mark{policy, v}}, nil
			})
			if err == nil && marked != len(expected) {
				return fmt.Errorf("%.80s lies within another sealed field", p.typed)
			}
			return err
		}, nil
	})
}

// find returns the values that p selects.
func (m *message) find(root *value, p path) (found []*value, err error) {
	_, err = m.rewrite(root, p.route, func(v *value) (*value, error) {
		found = append(found, v)
		return v, nil
	})
	return found, err
}

func (c *compiler) dataType(arg *value) (step, error) {
	if arg.kind != kindText {
		return nil, errors.New("it takes the field that names the type, like kind")
	}
	p, err := parseField(arg.text())
	c.reads("data_type", p)
	return func(m *message) error {
		found, err := m.find(m.root, p)
		if err != nil {
			return err
		}
		if len(found) != 1 || found[0].kind != kindText {
			return fmt.Errorf("%.80s must be there once, as text", p.typed)
		}
		m.dataType = found[0].text()
		return nil
	}, err
}

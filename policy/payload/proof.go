package payload

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/policy/translate"
)

// A document proof lets whoever holds it test guesses at what it covers, and an
// attribute's also repeats the entity's id and type. So once a rule has hidden any
// of that, the proof goes too. It would no longer verify in any case.

// The members that hold a proof: of the object that they are in, or of an NGSI-LD attribute.
const documentProof, attributeProof = "proof", "ngsildproof"

// covered is what a proof stood in when its message came.
type covered struct {
	holder, entity *value
	place          []string
}

func (c covered) loss() translate.Loss {
	var pointer jsontext.Pointer
	for _, name := range c.place {
		pointer = pointer.AppendToken(fmt.Sprintf("%.120s", name))
	}
	return translate.Loss{Path: string(pointer), Reason: "a proof would give away what the rules have changed or removed"}
}

// get returns an object's member. Nil stands for one that is absent, and can be read.
func (v *value) get(name string) *value {
	if v != nil && v.kind == kindObject {
		for _, c := range v.children {
			if c.name == name {
				return c.value
			}
		}
	}
	return nil
}

// signatures returns those in a member that holds a proof or a set of them, bare or as a Property's value.
func signatures(v *value) (all []string) {
	if v == nil {
		return nil
	}
	if v.kind == kindList {
		for _, item := range v.children {
			all = append(all, signatures(item.value)...)
		}
		return all
	}
	for _, name := range []string{"proofValue", "jws"} {
		if signature := v.get(name); signature != nil && signature.kind == kindText {
			all = append(all, signature.text())
		}
	}
	return append(all, signatures(v.get("value"))...)
}

// noteProofs finds the proofs of a message as it came, or as a translation left it,
// which may have taken JSON out of a string.
func (m *message) noteProofs() {
	// Nearly all messages have none, and need no walk. A name could also be spelt with escapes.
	if !bytes.Contains(m.root.raw, []byte(documentProof+`"`)) && !bytes.Contains(m.root.raw, []byte(`\u00`)) {
		return
	}
	if m.proofs == nil {
		m.proofs = map[string]covered{}
	}
	var place []string
	var walk func(v, outer *value)
	walk = func(v, outer *value) {
		for i, c := range v.children {
			if v.kind == kindList {
				place = append(place, strconv.Itoa(i))
				walk(c.value, outer)
			} else {
				place = append(place, c.name)
				m.noteProof(c, v, outer, place)
				walk(c.value, v)
			}
			place = place[:len(place)-1]
		}
	}
	walk(m.root, nil)
}

func (m *message) noteProof(c child, holder, entity *value, place []string) {
	if c.name != documentProof && c.name != attributeProof {
		return
	}
	for _, signature := range signatures(c.value) {
		// A copy under a signature that is known covers the same, or nothing.
		if _, known := m.proofs[signature]; !known {
			m.proofs[signature] = covered{holder, entity, slices.Clone(place)}
		}
	}
}

// dropTellingProofs removes each proof that covers something which is now hidden.
func (m *message) dropTellingProofs() (err error) {
	if len(m.proofs) > 0 {
		m.root, err = m.withoutTellingProofs(m.root, nil)
	}
	return err
}

func (m *message) withoutTellingProofs(v, outer *value) (*value, error) {
	inner := v
	if v.kind == kindList {
		inner = outer
	}
	// Inner proofs go first, since an outer one covers them.
	v, err := m.mapChildren(v, func(i int) (*value, error) { return m.withoutTellingProofs(v.children[i].value, inner) })
	if err != nil || v.kind != kindObject {
		return v, err
	}
	return m.mapChildren(v, func(i int) (*value, error) {
		c := v.children[i]
		if c.name != documentProof && c.name != attributeProof {
			return c.value, nil
		}
		var was covered
		for _, signature := range signatures(c.value) {
			if was = m.proofs[signature]; was.holder != nil {
				break
			}
		}
		if was.holder == nil || m.stillHas(v, outer, was, c.name) {
			return c.value, m.work.spend(0)
		}
		if len(m.losses) < translate.MaxLosses {
			m.losses = append(m.losses, was.loss())
		}
		return nil, m.work.spend(0)
	})
}

// stillHas reports whether all that a proof covered is still there, in the clear.
func (m *message) stillHas(holder, entity *value, was covered, proof string) bool {
	if proof == documentProof {
		return m.shows(holder, was.holder, false, proof)
	}
	if entity != nil && m.work.spend(len(entity.children)) != nil {
		return false
	}
	return m.shows(holder, was.holder, true, proof) &&
		m.shows(entity.get("id"), was.entity.get("id"), false, "") && m.shows(entity.get("type"), was.entity.get("type"), false, "")
}

// shows reports whether now has all that was in then, but for one member. An attribute's
// proof does not cover the times that a context broker adds. It is false over the work limit.
func (m *message) shows(now, then *value, attribute bool, except string) bool {
	switch {
	case now == then || then == nil:
		return true
	case now == nil || now.kind != then.kind || m.work.spend(1+len(now.children)+len(then.children)) != nil:
		return false
	case then.kind == kindList:
		return slices.EqualFunc(now.children, then.children, func(a, b child) bool { return m.shows(a.value, b.value, attribute, "") })
	case then.kind != kindObject:
		return m.work.spend((len(now.raw)+len(then.raw))/bytesPerVisit) == nil && now.text() == then.text()
	}
	members := make(map[string]*value, len(now.children))
	for _, c := range now.children {
		members[c.name] = c.value
	}
	return !slices.ContainsFunc(then.children, func(c child) bool {
		if except != "" && c.name == except || attribute && (c.name == "createdAt" || c.name == "modifiedAt") && c.kind == kindText {
			return false
		}
		return !m.shows(members[c.name], c.value, attribute && c.name != "value" && c.name != "json" && c.name != "valueList", "")
	})
}

package payload

import (
	"bytes"

	"github.com/counterfoil/counterfoil/contracts"
)

// Narrowed returns rules, which may be nil, with a consumer's condition added.
func Narrowed(rules []byte, condition string) ([]byte, error) {
	list := &value{kind: kindList}
	if rules != nil {
		root, err := parse(rules)
		if err != nil {
			return nil, err
		}
		if list.children = root.children; root.kind != kindList {
			list.children = []child{{value: root}}
		}
	}
	narrow := member(narrowRule, &value{kind: kindText, raw: quote(condition)})
	list.children = append(list.children, child{value: &value{kind: kindObject, children: []child{narrow}}})
	var w writer
	err := w.write(list)
	return w.out, err
}

// Narrowing returns the rules of an agreement's pending amendment, if its consumer
// proposed it and it does nothing but add narrow rules. Those give the consumer some
// of the same views and nothing else, so they can apply before the provider answers.
func Narrowing(a contracts.Agreement) (_ *Rules, ok bool) {
	proposed, pending := a.Proposed()
	if !pending || a.Version == 0 || a.Pending.By != a.Consumer {
		return nil, false
	}
	rest := proposed
	if rest.Rules = a.Terms.Rules; rest.Hash() != a.Terms.Hash() {
		return nil, false
	}
	signed, err := Compile(a.Terms)
	if err != nil {
		return nil, false
	}
	narrowed, err := Compile(proposed)
	if err != nil || !narrowed.narrows(signed) {
		return nil, false
	}
	return narrowed, true
}

func (r *Rules) narrows(base *Rules) bool {
	rest := base.rules
	for _, one := range r.rules {
		if len(rest) > 0 && one.name == rest[0].name && bytes.Equal(one.arg.raw, rest[0].arg.raw) {
			rest = rest[1:]
		} else if one.name != narrowRule {
			return false
		}
	}
	return len(rest) == 0
}

package template

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// decode keeps numbers as text, since a float cannot hold every 64-bit integer.
func decode(input []byte) (*ast.Term, error) {
	decoder := json.NewDecoder(bytes.NewReader(input))
	decoder.UseNumber()
	var document any
	if err := decoder.Decode(&document); err != nil {
		return nil, err
	}
	value, err := ast.InterfaceToValue(document)
	if err != nil {
		return nil, err
	}
	return ast.NewTerm(value), nil
}

var errOutcomeSize = fmt.Errorf("the outcome is larger than %d bytes", contracts.MaxOutcome)

func encode(outcome *ast.Term) ([]byte, error) {
	room := contracts.MaxOutcome
	document, err := plain(outcome, &room)
	if err != nil {
		return nil, err
	}
	encoded, err := strictjson.Marshal(document)
	if len(encoded) > contracts.MaxOutcome {
		return nil, errOutcomeSize
	}
	return encoded, err
}

// plain converts a value, and gives up once its JSON cannot fit in room bytes.
func plain(t *ast.Term, room *int) (converted any, err error) {
	if *room--; *room < 0 {
		return nil, errOutcomeSize
	}
	switch v := t.Value.(type) {
	case ast.Null:
		return nil, nil //nolint:nilnil // nil is JSON's null
	case ast.Boolean:
		return bool(v), nil
	case ast.Number:
		return integer(v)
	case ast.String:
		*room -= len(v)
		return string(v), nil
	case *ast.Array:
		items := make([]any, v.Len())
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = plain(v.Elem(i), room)
		}
		return items, err
	case ast.Object:
		members := map[string]any{}
		return members, v.Iter(func(key, value *ast.Term) (err error) {
			name, _ := key.Value.(ast.String) // Neither a template nor JSON has other keys.
			*room -= len(name)
			members[string(name)], err = plain(value, room)
			return err
		})
	}
	return nil, fmt.Errorf("the outcome holds a %s, which JSON cannot", ast.ValueName(t.Value))
}

// Package xacml translates between access requests and decisions and the JSON
// Profile of XACML 3.0, versions 1.0 and 1.1.
package xacml

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// MediaType is that of requests and responses.
const MediaType = "application/xacml+json"

// MaxDecisions bounds the decisions that one request may ask for.
const MaxDecisions = 64

const (
	subjectCategory     = "urn:oasis:names:tc:xacml:1.0:subject-category:access-subject"
	actionCategory      = "urn:oasis:names:tc:xacml:3.0:attribute-category:action"
	resourceCategory    = "urn:oasis:names:tc:xacml:3.0:attribute-category:resource"
	environmentCategory = "urn:oasis:names:tc:xacml:3.0:attribute-category:environment"

	subjectID  = "urn:oasis:names:tc:xacml:1.0:subject:subject-id"
	actionID   = "urn:oasis:names:tc:xacml:1.0:action:action-id"
	resourceID = "urn:oasis:names:tc:xacml:1.0:resource:resource-id"
	kindID     = "urn:counterfoil:resource:kind"
)

type request struct {
	ReturnPolicyIDList bool   `json:"ReturnPolicyIdList"`
	CombinedDecision   bool   `json:"CombinedDecision"`
	XPathVersion       string `json:"XPathVersion"`
	MultiRequests      *struct {
		RequestReference several[struct {
			ReferenceID several[string] `json:"ReferenceId"`
		}]
	}
	Category several[category]

	AccessSubject, Action, Resource, Environment                       several[category]
	RecipientSubject, IntermediarySubject, Codebase, RequestingMachine several[category]
}

type category struct {
	CategoryID string             `json:"CategoryId"`
	ID         string             `json:"Id,omitzero"`
	Content    strictjson.Raw     `json:"Content,omitzero"`
	Attribute  several[attribute] `json:"Attribute"`
}

type attribute struct {
	AttributeID     string `json:"AttributeId"`
	Value           any    `json:"Value"`
	Issuer          string `json:"Issuer,omitzero"`
	DataType        string `json:"DataType,omitzero"`
	IncludeInResult bool   `json:"IncludeInResult,omitzero"`
}

// several is an array or, as version 1.0 allows, a single item.
type several[T any] []T

func (s *several[T]) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte("[")) || string(text) == "null" {
		return strictjson.Unmarshal(text, (*[]T)(s))
	}
	*s = make([]T, 1)
	return strictjson.Unmarshal(text, &(*s)[0])
}

// categories returns all of them, each under its full identifier.
func (r *request) categories() ([]category, error) {
	const otherSubject = "urn:oasis:names:tc:xacml:1.0:subject-category:"
	all := slices.Clone(r.Category)
	for _, short := range []struct {
		name, id string
		given    []category
	}{
		{"AccessSubject", subjectCategory, r.AccessSubject},
		{"Action", actionCategory, r.Action},
		{"Resource", resourceCategory, r.Resource},
		{"Environment", environmentCategory, r.Environment},
		{"RecipientSubject", otherSubject + "recipient-subject", r.RecipientSubject},
		{"IntermediarySubject", otherSubject + "intermediary-subject", r.IntermediarySubject},
		{"Codebase", otherSubject + "codebase", r.Codebase},
		{"RequestingMachine", otherSubject + "requesting-machine", r.RequestingMachine},
	} {
		for i := range all {
			if all[i].CategoryID == short.name {
				all[i].CategoryID = short.id
			}
		}
		for _, c := range short.given {
			if !slices.Contains([]string{"", short.name, short.id}, c.CategoryID) {
				return nil, fmt.Errorf("%s has the CategoryId of another category", short.name)
			}
			c.CategoryID = short.id
			all = append(all, c)
		}
	}
	for _, c := range all {
		if c.CategoryID == "" {
			return nil, errors.New("a Category has no CategoryId")
		}
		if slices.ContainsFunc(c.Attribute, func(a attribute) bool { return a.AttributeID == "" || a.Value == nil }) {
			return nil, errors.New("an Attribute needs an AttributeId and a Value")
		}
	}
	return all, nil
}

var errTooMany = fmt.Errorf("it asks for more than %d decisions", MaxDecisions)

// individuals returns the categories of each decision that is asked for.
func (r *request) individuals() ([][]category, error) {
	all, err := r.categories()
	if err != nil {
		return nil, err
	}
	if r.MultiRequests == nil {
		return combinations(all)
	}
	var individuals [][]category
	for _, reference := range r.MultiRequests.RequestReference {
		var named []category
		for _, id := range reference.ReferenceID {
			hasID := func(c category) bool { return c.ID == id }
			i := slices.IndexFunc(all, hasID)
			if id == "" || i < 0 || slices.ContainsFunc(all[i+1:], hasID) {
				return nil, fmt.Errorf("the ReferenceId %.80q must be the Id of exactly one category", id)
			}
			named = append(named, all[i])
		}
		more, err := combinations(named)
		if err != nil {
			return nil, err
		}
		if individuals = append(individuals, more...); len(individuals) > MaxDecisions {
			return nil, errTooMany
		}
	}
	if len(individuals) == 0 {
		return nil, errors.New("MultiRequests has no RequestReference")
	}
	return individuals, nil
}

// maxCategories bounds the different categories of one decision.
const maxCategories = 32

// combinations returns every way to choose one of each category that is repeated.
func combinations(all []category) ([][]category, error) {
	chosen := [][]category{nil}
	for len(all) > 0 {
		id := all[0].CategoryID
		var next [][]category
		for _, before := range chosen {
			for _, c := range all {
				if c.CategoryID == id {
					next = append(next, append(slices.Clip(before), c))
				}
			}
			if len(next) > MaxDecisions {
				return nil, errTooMany
			}
		}
		if len(next[0]) > maxCategories {
			return nil, fmt.Errorf("it has more than %d categories", maxCategories)
		}
		chosen, all = next, slices.DeleteFunc(slices.Clone(all), func(c category) bool { return c.CategoryID == id })
	}
	return chosen, nil
}

// bag returns all the values that an attribute is given in a category.
func bag(categories []category, categoryID, attributeID string) (values []any) {
	for _, a := range attributesOf(categories, categoryID) {
		if a.AttributeID == attributeID {
			values = append(values, a.values()...)
		}
	}
	return values
}

func (a attribute) values() []any {
	if list, ok := a.Value.([]any); ok {
		return list
	}
	return []any{a.Value}
}

func attributesOf(categories []category, id string) []attribute {
	if i := slices.IndexFunc(categories, func(c category) bool { return c.CategoryID == id }); i >= 0 {
		return categories[i].Attribute
	}
	return nil
}

// accessRequest reads one individual request, or says why it cannot be decided.
// Other attributes of the subject and the resource are passed over, since only
// the ledger's word on those counts.
func accessRequest(categories []category) (r api.AccessRequest, _ *status) {
	for _, want := range []struct {
		category, id string
		into         *string
	}{
		{subjectCategory, subjectID, &r.Subject}, {actionCategory, actionID, &r.Action},
		{resourceCategory, resourceID, &r.Resource}, {resourceCategory, kindID, &r.Kind},
	} {
		values := bag(categories, want.category, want.id)
		if len(values) == 0 && want.id == kindID {
			continue
		}
		if len(values) == 0 {
			return r, newStatus("missing-attribute", "the category "+want.category+" needs the attribute "+want.id)
		}
		text, ok := values[0].(string)
		if !ok || len(values) > 1 {
			return r, newStatus("processing-error", want.id+" must have one value, a string")
		}
		*want.into = text
	}
	environment := map[string][]any{}
	for _, a := range attributesOf(categories, environmentCategory) {
		environment[a.AttributeID] = append(environment[a.AttributeID], a.values()...)
	}
	r.Context = make(map[string]any, len(environment))
	for id, values := range environment {
		if r.Context[id] = values; len(values) == 1 {
			r.Context[id] = values[0]
		}
	}
	return r, nil
}

package xacml

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
)

// spell expands $subject, $action and $resource to the attributes that name them.
var spell = strings.NewReplacer(
	"$subject", `"AttributeId": "`+subjectID+`", "Value"`,
	"$action", `"AttributeId": "`+actionID+`", "Value"`,
	"$resource", `"AttributeId": "`+resourceID+`", "Value"`,
).Replace

const who = `"AccessSubject": {"Id": "s", "Attribute": {$subject: "recycler"}}, "Action": [{"Id": "a", "Attribute": [{$action: ["read"]}]}]`

// answer returns the requests that were put, and the response.
func answer(members string, d api.Decision) (asked []string, response string, _ error) {
	r, err := Parse([]byte(spell(`{"Request": {` + members + `}}`)))
	if err != nil {
		return nil, "", err
	}
	body, err := r.Answer(func(r api.AccessRequest) (api.Decision, error) {
		asked = append(asked, fmt.Sprint(r))
		return d, nil
	})
	return asked, string(body), err
}

var requests = map[string]string{
	who + `, "Resource": {"Attribute": [{$resource: "a"}]}, "MultiRequests": null, "Environment": null`: "[{recycler read  a map[]}]",
	`"Category": [
		{"CategoryId": "` + subjectCategory + `", "Attribute": [{$subject: "x"}, {"AttributeId": "role", "Value": "admin"}]},
		{"CategoryId": "Action", "Attribute": [{$action: "write", "DataType": "string"}]},
		{"CategoryId": "Resource", "Attribute": [{$resource: "a"}, {"AttributeId": "` + kindID + `", "Value": "queue"}]},
		{"CategoryId": "Environment", "Attribute": [{"AttributeId": "n", "Value": 1}, {"AttributeId": "m", "Value": ["p"]}, {"AttributeId": "m", "Value": true}]}]`: "[{x write queue a map[m:[p true] n:1]}]",
	who + `, "Resource": [{"Attribute": {$resource: "a"}}, {"Attribute": {$resource: "b"}}]`: "[{recycler read  a map[]} {recycler read  b map[]}]",
	who + `, "Resource": [{"Id": "1", "Attribute": {$resource: "a"}}, {"Id": "2", "Attribute": {$resource: "b"}}],
		"MultiRequests": {"RequestReference": [{"ReferenceId": ["s", "a", "2"]}]}`: "[{recycler read  b map[]}]",

	who: "status:missing-attribute",
	who + `, "Resource": {"Attribute": {$resource: ["a", "b"]}}`:                    "status:processing-error",
	who + `, "Resource": {"Attribute": {$resource: "a"}}, "CombinedDecision": true`: "status:processing-error",
	who + `, "Resorce": {}`:                                                         "Resorce",
	who + `, "Action": []`:                                                          "Action",
	who + `, "Resource": {"CategoryId": "Action"}`:                                  "another category",
	who + `, "Resource": {"Attribute": {"Value": 1}}`:                               "needs an AttributeId",
	who + `, "MultiRequests": {"RequestReference": [{"ReferenceId": ["s", "no"]}]}`: "exactly one category",
	who + `, "Resource": [{}` + strings.Repeat(",{}", 8) + `], "Environment": [{}` + strings.Repeat(",{}", 8) + `]`: "more than 64",
}

func TestRequests(t *testing.T) {
	for members, want := range requests {
		asked, response, err := answer(members, api.Decision{Permit: true})
		got := fmt.Sprint(asked)
		if len(asked) == 0 {
			got = fmt.Sprint(response, err)
		}
		if !strings.Contains(got, want) || strings.Count(response, `"Permit"`) != len(asked) {
			t.Errorf("%s: got %s and %s, want %s", members, got, response, want)
		}
	}
}

func TestAPermitWithItsObligations(t *testing.T) {
	_, response, err := answer(who+`, "ReturnPolicyIdList": true, "Resource": {"Attribute": {$resource: "a", "IncludeInResult": true}}`, api.Decision{
		Permit: true, Code: "agreement", Reason: "so", Agreement: 42, Policy: "base@12345678 factory/oven@3", Until: time.Unix(0, 0),
		Obligations: api.Obligations{TokenSeconds: 60, Condition: &api.Condition{Reading: "t", Op: "<", Value: 25, Unit: "Cel"}},
	})
	expected := strings.NewReplacer("$id ", `"AttributeId": "urn:counterfoil:`, "$type ", `"DataType": "http://www.w3.org/2001/XMLSchema#`).Replace(spell(`{"Response": [{
		"Decision": "Permit",
		"Status": {"StatusCode": {"Value": "urn:oasis:names:tc:xacml:1.0:status:ok"}, "StatusMessage": "so"},
		"Obligations": [
			{"Id": "urn:counterfoil:obligation:lifetime", "AttributeAssignment": [{$id seconds", $type integer", "Value": 60}]},
			{"Id": "urn:counterfoil:obligation:condition", "AttributeAssignment": [
				{$id condition", $type string", "Value": "{\"reading\":\"t\",\"op\":\"<\",\"value\":25,\"unit\":\"Cel\"}"},
				{$id condition-text", $type string", "Value": "t < 25 Cel"}]}],
		"AssociatedAdvice": [{"Id": "urn:counterfoil:advice:grounds", "AttributeAssignment": [
			{$id code", $type string", "Value": "agreement"}, {$id reason", $type string", "Value": "so"},
			{$id policy", $type string", "Value": "base@12345678 factory/oven@3"}, {$id agreement", $type integer", "Value": 42},
			{$id until", $type dateTime", "Value": "1970-01-01T00:00:00Z"}]}],
		"Category": [{"CategoryId": "urn:oasis:names:tc:xacml:3.0:attribute-category:resource", "Attribute": [{$resource: "a", "IncludeInResult": true}]}],
		"PolicyIdentifierList": {"PolicyIdReference": [{"Id": "urn:counterfoil:policy:base@12345678"}, {"Id": "urn:counterfoil:policy:factory/oven", "Version": "3"}]}
	}]}`))
	var got, want any
	if err != nil || json.Unmarshal([]byte(response), &got) != nil || json.Unmarshal([]byte(expected), &want) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %v", response, err)
	}
}

func FuzzRequest(f *testing.F) {
	for members := range requests {
		f.Add(members)
	}
	f.Fuzz(func(t *testing.T, members string) {
		asked, response, err := answer(members, api.Decision{})
		var parsed struct{ Response []struct{ Decision string } }
		if err == nil && (json.Unmarshal([]byte(response), &parsed) != nil || len(parsed.Response) == 0 || len(asked) > MaxDecisions) {
			t.Fatalf("%d requests gave %s", len(asked), response)
		}
		for _, result := range parsed.Response {
			if result.Decision != "Deny" && result.Decision != "Indeterminate" {
				t.Fatalf("a denial became %s", response)
			}
		}
	})
}

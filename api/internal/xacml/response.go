package xacml

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A Request is a well-formed XACML request for one or more decisions.
type Request struct {
	individuals            [][]category
	listPolicies, combined bool
}

// Parse reads a request.
func Parse(body []byte) (*Request, error) {
	var document struct{ Request *request }
	if err := strictjson.Unmarshal(bytes.TrimPrefix(body, []byte("\xef\xbb\xbf")), &document); err != nil {
		return nil, err
	}
	r := document.Request
	if r == nil {
		return nil, errors.New("it has no member Request")
	}
	individuals, err := r.individuals()
	if err != nil {
		return nil, err
	}
	return &Request{individuals, r.ReturnPolicyIDList, r.CombinedDecision}, nil
}

type result struct {
	Decision             string
	Status               *status
	Obligations          []directive `json:",omitempty"`
	AssociatedAdvice     []directive `json:",omitempty"`
	Category             []category  `json:",omitempty"`
	PolicyIdentifierList *policyList `json:",omitzero"`
}

type status struct {
	StatusCode    struct{ Value string }
	StatusMessage string
}

func newStatus(code, message string) *status {
	s := &status{StatusMessage: message}
	s.StatusCode.Value = "urn:oasis:names:tc:xacml:1.0:status:" + code
	return s
}

// A directive is an obligation or a piece of advice.
type directive struct {
	ID                  string `json:"Id"`
	AttributeAssignment []attribute
}

type policyList struct {
	References []policyReference `json:"PolicyIdReference"`
}

type policyReference struct {
	ID      string `json:"Id"`
	Version string `json:",omitzero"`
}

// Answer returns the response, with a result for each decision in the order in
// which they were asked for. An error from decide is returned as it is.
func (r *Request) Answer(decide func(api.AccessRequest) (api.Decision, error)) ([]byte, error) {
	var response struct{ Response []result }
	if r.combined {
		response.Response = []result{{Decision: "Indeterminate", Status: newStatus("processing-error", "CombinedDecision is not supported")}}
		return json.Marshal(response)
	}
	for _, categories := range r.individuals {
		asked, fault := accessRequest(categories)
		answer := result{Decision: "Indeterminate", Status: fault}
		if fault == nil {
			d, err := decide(asked)
			if err != nil {
				return nil, err
			}
			if answer, err = r.resultOf(d); err != nil {
				return nil, err
			}
		}
		answer.Category = included(categories)
		response.Response = append(response.Response, answer)
	}
	return json.Marshal(response)
}

// included returns the attributes that the request wants back.
func included(categories []category) (back []category) {
	for _, c := range categories {
		wanted := slices.DeleteFunc(slices.Clone(c.Attribute), func(a attribute) bool { return !a.IncludeInResult })
		if len(wanted) > 0 {
			back = append(back, category{CategoryID: c.CategoryID, ID: c.ID, Attribute: wanted})
		}
	}
	return back
}

const ours = "urn:counterfoil:"

func assign(name, dataType string, value any) attribute {
	return attribute{AttributeID: ours + name, DataType: "http://www.w3.org/2001/XMLSchema#" + dataType, Value: value}
}

// resultOf never says NotApplicable, nor Indeterminate for a policy's failure,
// either of which an enforcement point may be set to let through.
func (r *Request) resultOf(d api.Decision) (result, error) {
	answer := result{Decision: "Deny", Status: newStatus("ok", d.Reason)}
	if d.Permit {
		answer.Decision = "Permit"
	}
	grounds := []attribute{assign("code", "string", d.Code), assign("reason", "string", d.Reason), assign("policy", "string", d.Policy)}
	if d.Agreement != 0 {
		grounds = append(grounds, assign("agreement", "integer", d.Agreement))
	}
	if d.Contract != 0 {
		grounds = append(grounds, assign("contract", "integer", d.Contract))
	}
	if !d.Until.IsZero() {
		grounds = append(grounds, assign("until", "dateTime", d.Until.UTC().Format(time.RFC3339)))
	}
	answer.AssociatedAdvice = []directive{{ours + "advice:grounds", grounds}}

	if seconds := d.Obligations.TokenSeconds; seconds != 0 {
		answer.Obligations = append(answer.Obligations, directive{ours + "obligation:lifetime", []attribute{assign("seconds", "integer", seconds)}})
	}
	if c := d.Obligations.Condition; c != nil {
		encoded, err := strictjson.Marshal(c)
		if err != nil {
			return result{}, err
		}
		answer.Obligations = append(answer.Obligations, directive{ours + "obligation:condition", []attribute{
			assign("condition", "string", string(encoded)), assign("condition-text", "string", c.String()),
		}})
	}
	if r.listPolicies {
		answer.PolicyIdentifierList = policiesOf(d.Policy)
	}
	return answer, nil
}

func policiesOf(version string) *policyList {
	list := new(policyList)
	for label := range strings.FieldsSeq(version) {
		// XACML's versions are numbers, so one that is a hash stays in the id.
		name, number, _ := strings.Cut(label, "@")
		if _, err := strconv.Atoi(number); err != nil || len(number) >= 8 {
			name, number = label, ""
		}
		list.References = append(list.References, policyReference{ours + "policy:" + (&url.URL{Path: name}).EscapedPath(), number})
	}
	return list
}

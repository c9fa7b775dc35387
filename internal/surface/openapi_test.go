package surface

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/pki"
)

func TestListingOfHTTPAPI(t *testing.T) {
	document := servedDocument(t)
	Check(t, filepath.Join("listings", "http.txt"), httpFacts(t, document))

	file := filepath.Join(testneed.Root(t), "docs", "openapi.json")
	if *update && !t.Failed() {
		if err := os.WriteFile(file, document, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if kept, err := os.ReadFile(file); !bytes.Equal(bytes.ReplaceAll(kept, []byte("\r"), nil), document) {
		t.Errorf("%s is not what a node serves; run make listings (%v)", file, err)
	}
}

func servedDocument(t *testing.T) []byte {
	ledger := ledgertest.Start(t, 1)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, ledger.URLs()[0]+"/v1/openapi.json", nil)
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now().Unix()
	token, err := ledger.Admin("auditor").SignToken(pki.TypeAccess, fmt.Appendf(nil, `{"aud":%q,"iat":%d,"exp":%d}`, ledger.Trust().Ledger(), now, now+300))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	var document bytes.Buffer
	if err != nil || response.StatusCode != http.StatusOK || json.Indent(&document, body, "", " ") != nil {
		t.Fatalf("%s: %s (%v)", response.Status, body, err)
	}
	return append(document.Bytes(), '\n')
}

type schema struct {
	Ref                     string `json:"$ref"`
	Type                    any
	Format, ContentEncoding string
	Enum                    []any
	Default                 any
	Required                []string
	Properties              map[string]*schema
	Items                   *schema
	AdditionalProperties    json.RawMessage
}

type content struct {
	Required bool
	Content  map[string]struct{ Schema *schema }
}

type operation struct {
	OperationID string
	Security    []any
	Parameters  []struct {
		Name, In string
		Required bool
		Schema   *schema
	}
	RequestBody content
	Responses   map[string]content
}

// An httpAPI gathers what a client of an OpenAPI document may depend on.
type httpAPI struct {
	Paths      map[string]map[string]operation
	Components struct{ Schemas map[string]*schema }

	facts []string
	seen  map[string]bool
}

func httpFacts(t *testing.T, document []byte) []string {
	a := httpAPI{seen: map[string]bool{}}
	if err := json.Unmarshal(document, &a); err != nil {
		t.Fatal(err)
	}
	for path, methods := range a.Paths {
		for method, op := range methods {
			a.addOperation(strings.ToUpper(method)+" "+path, op)
		}
	}
	return a.facts
}

func (a *httpAPI) add(words ...string) { a.facts = append(a.facts, strings.Join(words, " ")) }

func (a *httpAPI) addOperation(route string, op operation) {
	a.add(route)
	a.add(route, "is", op.OperationID)
	if len(op.Security) > 0 {
		a.add(route, "requires a token")
	}
	for _, p := range op.Parameters {
		a.addSchema(route+" "+p.In+" "+p.Name, p.Schema, true)
		if p.Required {
			a.add(route, "requires", p.In, p.Name)
		}
	}
	if op.RequestBody.Required {
		a.add(route, "requires a body")
	}
	for media, body := range op.RequestBody.Content {
		a.addSchema(route+" takes "+media, body.Schema, true)
	}
	for status, response := range op.Responses {
		a.add(route, "gives", status)
		for media, body := range response.Content {
			a.addSchema(route+" gives "+status+" "+media, body.Schema, false)
		}
	}
}

// addSchema lists a value. A required member is a demand on the client in what it
// sends, and a promise to the client in what it gets.
func (a *httpAPI) addSchema(at string, s *schema, sent bool) {
	if s == nil {
		s = new(schema)
	}
	if name, ok := strings.CutPrefix(s.Ref, "#/components/schemas/"); ok {
		a.add(at, name)
		if key := fmt.Sprint(name, sent); !a.seen[key] {
			a.seen[key] = true
			a.addSchema(name, a.Components.Schemas[name], sent)
		}
		return
	}
	kind := "any"
	if s.Type != nil {
		kind = fmt.Sprint(s.Type)
	}
	line := strings.Join(slices.DeleteFunc([]string{at, kind, s.Format, s.ContentEncoding}, func(s string) bool { return s == "" }), " ")
	a.add(line)
	if s.Default != nil {
		a.add(at, "defaults to", fmt.Sprint(s.Default))
	}
	for _, value := range s.Enum {
		a.add(at, "may be", fmt.Sprint(value))
	}
	for _, name := range s.Required {
		if sent {
			a.add(line, "requires", name)
		} else {
			a.add(at, "always has", name)
		}
	}
	for name, property := range s.Properties {
		a.addSchema(at+"."+name, property, sent)
	}
	if s.Items != nil {
		a.addSchema(at+"[]", s.Items, sent)
	}
	if values := new(schema); json.Unmarshal(s.AdditionalProperties, values) == nil { // It may also be a boolean.
		a.addSchema(at+".*", values, sent)
	}
}

func TestHTTPChangesAreJudged(t *testing.T) {
	const document = `{
		"paths": {"/a": {"post": {"operationId": "a",
			"parameters": [{"name": "q", "in": "query", "schema": {"type": "string", "enum": ["x", "y"]}}],
			"requestBody": {"content": {"j": {"schema": {"$ref": "#/components/schemas/In"}}}},
			"responses": {"200": {"content": {"j": {"schema": {"$ref": "#/components/schemas/Out"}}}}}}}},
		"components": {"schemas": {
			"In": {"type": "object", "required": ["i"], "properties": {"i": {"type": "integer"}, "k": {}}},
			"Out": {"type": "object", "required": ["o"], "properties": {"o": {"items": {"type": "boolean"}}, "p": {}}}}}}`
	for _, c := range []struct {
		old, now string
		breaks   bool
	}{
		{`"y"`, `"y", "z"`, false},
		{`["i"]`, `[]`, false},
		{`["o"]`, `["o", "p"]`, false},
		{`"k": {}`, `"k": {}, "l": {}`, false},
		{`"/a"`, `"/b"`, true},
		{`, "y"`, ``, true},
		{`"in": "query"`, `"in": "query", "required": true`, true},
		{`"operationId"`, `"security": [{}], "operationId"`, true},
		{`["i"]`, `["i", "k"]`, true},
		{`["o"]`, `[]`, true},
		{`"boolean"`, `"string"`, true},
		{`, "p": {}`, ``, true},
	} {
		t.Run(c.old+" to "+c.now, func(t *testing.T) {
			expectBreak(t, httpFacts(t, []byte(document)), httpFacts(t, []byte(strings.Replace(document, c.old, c.now, 1))), c.breaks)
		})
	}
}

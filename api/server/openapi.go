package server

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

const tokenScheme = "accessToken"

// maxBodyValues bounds the values in a request's JSON. Huma builds each in memory,
// at fifty times the size of the smallest, before it looks at the schema.
const maxBodyValues = 1 << 14

var jsonFormat = huma.Format{
	Marshal: huma.DefaultJSONFormat.Marshal,
	Unmarshal: func(data []byte, v any) error {
		if wire.Values(data) > maxBodyValues {
			return fmt.Errorf("it has more than %d JSON values", maxBodyValues)
		}
		return huma.DefaultJSONFormat.Unmarshal(data, v)
	},
}

// humaConfig leaves out huma's documentation pages, which load scripts from
// elsewhere and would not pass the gate.
func humaConfig() huma.Config {
	schemas := huma.NewMapRegistry("#/components/schemas/", schemaNames{}.name)
	schemas.RegisterTypeAlias(reflect.TypeFor[huma.ErrorModel](), reflect.TypeFor[wire.Problem]())
	schemas.RegisterTypeAlias(reflect.TypeFor[wire.Receipt](), reflect.TypeFor[receiptFile]())
	schemas.RegisterTypeAlias(reflect.TypeFor[pki.PublicKey](), reflect.TypeFor[map[string]string]())
	schemas.RegisterTypeAlias(reflect.TypeFor[contracts.Range](), reflect.TypeFor[api.Range]())
	schemas.RegisterTypeAlias(reflect.TypeFor[strictjson.Raw](), reflect.TypeFor[json.RawMessage]())
	schemas.RegisterTypeAlias(reflect.TypeFor[contracts.Data](), reflect.TypeFor[map[string]any]())
	return huma.Config{
		OpenAPI: &huma.OpenAPI{
			OpenAPI: "3.1.0",
			Info:    &huma.Info{Title: "Counterfoil", Version: "1"},
			Components: &huma.Components{
				Schemas: schemas,
				SecuritySchemes: map[string]*huma.SecurityScheme{tokenScheme: {
					Type: "http", Scheme: "bearer", BearerFormat: "JWT",
					Description: "Signed by a registered key. Header: typ " + pki.TypeAccess + ", and kid, the key's RFC 7638 thumbprint. " +
						"Claims: aud, the ledger's name; iat; and exp, at most five minutes later.",
				}},
			},
		},
		Formats:       map[string]huma.Format{jsonType: jsonFormat, "json": jsonFormat},
		DefaultFormat: jsonType,
		// A mistyped filter must not pass for an empty one.
		RejectUnknownQueryParameters: true,
		Transformers:                 []huma.Transformer{addCodes},
	}
}

// receiptFile describes what [receipt.Receipt.Marshal] writes.
type receiptFile struct {
	Format string `json:"format"`
	receipt.Proved
	Checkpoint  string             `json:"checkpoint"`
	Key         *receipt.Proved    `json:"key,omitempty"`
	Handovers   []receipt.Handover `json:"handovers,omitempty"`
	Consistency [][]byte           `json:"consistency,omitempty"`
}

// bodyTimeout is how long a caller has to send a request's body.
const bodyTimeout = time.Minute

func (r route) operation() huma.Operation {
	op := huma.Operation{
		OperationID: r.id, Method: r.method, Path: r.path, Summary: r.summary,
		MaxBodyBytes: r.maxBody + 1, BodyReadTimeout: bodyTimeout,
	}
	if r.access != anyone {
		op.Security = []map[string][]string{{tokenScheme: {}}}
		op.Description = r.access.String()
	}
	if r.gives != "" {
		op.Responses = map[string]*huma.Response{"200": {Description: "OK", Content: opaque(r.gives)}}
	}
	return op
}

func opaque(mediaType string) map[string]*huma.MediaType {
	return map[string]*huma.MediaType{mediaType: {Schema: &huma.Schema{}}}
}

func (who access) String() string {
	switch who {
	case callers:
		return "For any key in good standing."
	case auditors:
		return "For auditors only."
	case operators:
		return "For auditors, and admins of the member that runs this node."
	}
	return ""
}

func (a *API) openAPI(context.Context, *call, *none) (*file, error) {
	document, err := json.Marshal(a.huma.OpenAPI())
	return &file{jsonType, document}, err
}

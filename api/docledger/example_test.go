package docledger_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/docledger"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki/doc"
)

func ExampleKeys() {
	var client *api.Client // From api.NewClient.
	entity, err := os.ReadFile("street.json")
	if err != nil {
		log.Fatal(err)
	}
	verifier := doc.Verifier{Keys: docledger.Keys(client)}
	report, err := verifier.Verify(context.Background(), entity)
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range report.Attributes {
		fmt.Println(f.Attribute, f.Code, f.Signer)
	}
}

func ExamplePinned() {
	const genuine = `{"@context": {"pm25": "https://example.org/air#pm25"}}`
	const rival = `{"@context": {"pm25": "https://example.org/air#pm10"}}`
	// From api.Client.Contexts.
	pins := []contracts.ContextPin{{URL: "https://example.org/air", SHA256: sha256.Sum256([]byte(genuine))}}

	contexts := docledger.Pinned(pins, []byte("\uFEFF"+genuine), []byte(rival))
	quads, err := doc.CanonicalRDF([]byte(`{"@context": "https://example.org/air", "@id": "urn:street:7", "pm25": "low"}`), contexts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", quads)
	// Output: <urn:street:7> <https://example.org/air#pm25> "low" .
}

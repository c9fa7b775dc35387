package doc_test

import (
	"context"
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	newKey := func() *pki.Signer { return must(pki.NewSigner(must(pki.GenerateKey("Ed25519")))) }
	produce := func(attribute string, value float64) doc.Fragment {
		entity := fmt.Appendf(nil, `{"id": "urn:ngsi-ld:Street:7", "type": "Street", %q: {"type": "Property", "value": %v}}`, attribute, value)
		return doc.Fragment{Name: attribute, JSON: must(doc.SignAttributes(entity, newKey(), doc.Options{}))}
	}
	ctx := context.Background()
	var v doc.Verifier // With Keys from package docledger, signers have names.
	street := must(v.Merge(ctx, []doc.Fragment{produce("intensity", 197), produce("pm25", 12.5)}, newKey(), doc.Options{}))

	report := must(v.Verify(ctx, street))
	for _, f := range report.Attributes {
		fmt.Println(f.Attribute, f.Code)
	}
	fmt.Println("whole:", report.Whole)
	// Output:
	// intensity signature-verified
	// pm25 signature-verified
	// whole: true
}

package capability_test

import (
	"context"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/capability"
)

func Example() {
	private, _ := pki.GenerateKey("EdDSA")
	key, _ := pki.NewSigner(private)
	// A real issuer takes both functions' answers from a policy.Engine.
	issuer := capability.Issuer{
		Signer: key,
		Key:    func(pki.KeyID) (string, time.Time, error) { return "factory/porter", time.Time{}, nil },
		Decide: func(context.Context, api.AccessRequest) api.Decision {
			cool := &api.Condition{Reading: "temperature", Op: "<=", Value: 25, Unit: "Cel"}
			return api.Decision{Permit: true, Obligations: api.Obligations{Condition: cool}}
		},
	}
	compact, _, _ := issuer.Issue(context.Background(), key.ID(), []capability.Right{{Action: "write", Resource: "factory/gate/#"}})

	// On the device, with no network:
	token, _ := capability.Verify(compact, []*pki.PublicKey{key.Public()}, time.Now())
	_, err := token.Allows("write", "factory/gate/north", func(name, unit string) (float64, bool) { return 31, true })
	fmt.Println(err)
	// Output: denied: the right holds only while temperature <= 25 Cel
}

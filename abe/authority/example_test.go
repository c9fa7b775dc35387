package authority_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
)

// An agreement's policy can be checked before anyone signs it.
func ExampleCheckPolicy() {
	fmt.Println(authority.CheckPolicy("role:recycler/analyst AND NOT country:US"))
	fmt.Println(authority.CheckPolicy("country:TR and not role:auditor"))
	// Output:
	// <nil>
	// at character 20 of the policy ("role:auditor"): "not" cannot apply to role, which is multi-valued; list the values that may open it
}

// The owner seals for an agreement, and the consumer opens. Somewhere, the owner
// also has [authority.Run] running.
func Example() {
	var owner, consumer *api.Client // See api.NewClient.
	var encryptKey *pki.Signer      // The consumer's, registered with the purpose encrypt.
	ctx, scope := context.Background(), authority.Scope{Agreement: 42}

	sealer := authority.NewSealer(authority.SealerConfig{Client: owner})
	defer sealer.Close()
	sealed, err := sealer.Seal(ctx, scope, "role:recycler/analyst", "factory/bins/7", []byte(`{"fill":0.8}`))
	if errors.Is(err, authority.ErrPaused) {
		fmt.Println("keep the message, and try again:", err)
		return
	}

	opener := must(authority.NewOpener(consumer, encryptKey))
	fmt.Printf("%s\n", must(opener.Open(ctx, "factory/bins/7", must(sealed, err))))
}

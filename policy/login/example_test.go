package login_test

import (
	"context"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/login"
)

func Example() {
	key, _ := pki.GenerateKey("EdDSA")
	press, _ := pki.NewSigner(key)
	password, _ := login.Token(press, "mq.example", 5*time.Minute)

	broker, _ := login.New(login.Config{
		Audiences: []string{"mq.example"},
		// A real one looks the key up in the ledger's facts.
		Key: func(pki.KeyID) (*pki.PublicKey, string, error) { return press.Public(), "factory/press", nil },
	})
	who, err := broker.Check(context.Background(), "factory/press", password)
	fmt.Println(who.Subject, who.Method, err)
	// Output: factory/press token <nil>
}

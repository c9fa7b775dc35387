package pki_test

import (
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/pki"
)

func Example() {
	key, err := pki.GenerateKey("Ed25519")
	if err != nil {
		log.Fatal(err)
	}
	signer, err := pki.NewSigner(key)
	if err != nil {
		log.Fatal(err)
	}
	header := pki.MessageHeader{Topic: "factory/press-7/temperature", Run: pki.NewRunID(), Seq: 1}
	body, err := signer.SignMessage(header, []byte("21.5"))
	if err != nil {
		log.Fatal(err)
	}

	// The receiver finds the key by message.Key, normally on the ledger.
	message, err := pki.ParseMessage(body, "")
	if err != nil {
		log.Fatal(err)
	}
	if err := message.Verify(signer.Public()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %s\n", message.Topic, message.Payload)
	// Output: factory/press-7/temperature: 21.5
}

package receipt_test

import (
	"fmt"
	"log"
	"os"

	"github.com/counterfoil/counterfoil/chain/receipt"
)

func Example() {
	read := func(name string) []byte {
		data, err := os.ReadFile("testdata/v1/" + name)
		if err != nil {
			log.Fatal(err)
		}
		return data
	}
	trust, err := receipt.ParseTrust(read("genesis.trust"))
	if err != nil {
		log.Fatal(err)
	}
	r, err := receipt.Parse(read("good.receipt"))
	if err != nil {
		log.Fatal(err)
	}

	verdict := receipt.Verify(receipt.Message{Body: read("reading.jws")}, r, trust)
	fmt.Printf("%s\n%s\n", verdict.Reason, verdict.Payload)
	fmt.Println(receipt.Verify(receipt.Message{Body: []byte("something else")}, r, trust).Code)
	// Output:
	// verified: factory/press-7 signed it for factory/press-7/temperature
	// {"celsius":71.5}
	// other-bytes
}

package abe_test

import (
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/abe"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	// The authority issues keys.
	master := must(abe.Setup("role"))
	admin := must(master.NewKey([]abe.Attribute{{Name: "role", Value: "admin"}, {Name: "company", Value: "OdinS"}}, ""))
	guest := must(master.NewKey([]abe.Attribute{{Name: "role", Value: "guest"}}, ""))

	// A sender wraps one data key, and seals any number of messages with it.
	policy := must(abe.ParsePolicy("role:admin AND company:OdinS"))
	data := must(master.Public().NewDataKey(policy, ""))
	sealed := must(data.Seal(nil, "factory/weather", []byte("21.5")))

	// A reader unwraps it once.
	wrapped := must(abe.ParseWrapped(data.Wrapped()))
	opening := must(admin.Unwrap(wrapped))
	fmt.Printf("%s\n", must(opening.Open(nil, "factory/weather", sealed)))

	_, err := guest.Unwrap(wrapped)
	fmt.Println(err)
	// Output:
	// 21.5
	// the key cannot open this: it holds role=guest, and the policy is role:admin AND company:OdinS
}

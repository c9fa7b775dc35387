package keyfile_test

import (
	"fmt"
	"log"

	"github.com/counterfoil/counterfoil/pki/keyfile"
)

func ExampleParsePublic() {
	keys, err := keyfile.ParsePublic([]byte("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINdamAGCsQq31Uv+08lkBzoO4XLz2qYjJa8CGmj3B1Ea press-7"), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(keys[0].Kind(), keys[0].ID())
	// Output: Ed25519 kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k
}

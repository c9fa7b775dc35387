package audit_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/policy/template"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	ledger, err := networks.StartLocal(context.Background(), networks.LocalConfig{Dir: dir, Validators: 1})
	if err != nil {
		log.Panic(err)
	}
	defer ledger.Close()
	client, err := ledger.Client("auditor")
	if err != nil {
		log.Panic(err)
	}

	report, err := audit.Run(context.Background(), audit.Config{
		Trust: ledger.Trust(),
		Rules: contracts.Rules{Templates: template.New()},
		Nodes: audit.Sources(client.Replicas()),
	})
	if err != nil {
		log.Panic(err) // an *audit.Fault if the log is to blame
	}
	fmt.Println(report.Proved, "entries: the genesis and four admin keys")
	// Output: 5 entries: the genesis and four admin keys
}

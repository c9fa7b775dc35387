package tunnel_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/tunnel"
)

func ExampleServe() {
	var key *pki.Signer    // From keyfile.ReadSigner.
	var ledger *api.Client // From api.NewClient, with that key.
	worker, err := tunnel.Serve(context.Background(), tunnel.WorkerConfig{
		Config: tunnel.Config{Service: "factory/gate", Broker: tap.Broker{URL: "amqp://localhost"}, Ledger: ledger, Signer: key},
		To:     "http://127.0.0.1:8080", Dir: "/var/lib/foil/gate",
	})
	if err != nil {
		log.Fatal(err)
	}
	<-worker.Done()
	log.Print(worker.Close())
}

// Settings are checked before anything is dialled.
func ExampleServe_settings() {
	_, err := tunnel.Serve(context.Background(), tunnel.WorkerConfig{Config: tunnel.Config{Service: "gate"}})
	fmt.Println(err)
	// Output: a service's name is like factory/gate, and has at most 120 bytes
}

func ExampleCaller() {
	var key *pki.Signer    // From keyfile.ReadSigner.
	var ledger *api.Client // From api.NewClient, with that key.
	caller, err := tunnel.NewCaller(context.Background(), tunnel.Config{
		Service: "factory/gate", Broker: tap.Broker{URL: "amqp://localhost"}, Ledger: ledger, Signer: key,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer caller.Close()
	response, err := (&http.Client{Transport: caller}).Get("http://gate/north/state")
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	fmt.Println(response.Status, response.Header.Get(tunnel.ErrorHeader))
}

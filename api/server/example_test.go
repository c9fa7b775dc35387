package server_test

import (
	"context"
	"fmt"
	"net/http"
	"os"

	"github.com/counterfoil/counterfoil/api/server"
	"github.com/counterfoil/counterfoil/networks"
)

func Example() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "ledger"))
	defer os.RemoveAll(dir)
	ledger := must(networks.StartLocal(ctx, networks.LocalConfig{Dir: dir, Validators: 1}))
	defer ledger.Close()

	listener := must(server.Listen(server.ListenConfig{Address: "127.0.0.1:0"}))
	defer func() { _ = listener.Shutdown(ctx) }()
	go func() { _ = listener.Serve(server.New(ledger.Node(0), server.Options{})) }()

	for _, path := range []string{"/v1/health/live", "/v1/members"} {
		resp, err := http.Get(listener.URL() + path)
		if err != nil {
			panic(err)
		}
		resp.Body.Close()
		fmt.Println(path, resp.Status)
	}
	// Output:
	// /v1/health/live 200 OK
	// /v1/members 401 Unauthorized
}

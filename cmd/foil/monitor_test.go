package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	scriptCommands["nodedata"] = scriptNodeData
	scriptCommands["flipbit"] = scriptFlipBit
	scriptCommands["webhook"] = scriptWebhook
	scriptCommands["scrape"] = scriptScrape
}

// nodedata save|load DIR copies node 0's data out or back, as a snapshot of its disk would.
func scriptNodeData(ts *testscript.TestScript, negated bool, args []string) {
	s := scriptOf(ts)
	scriptUsage(ts, !negated && len(args) == 2 && s.ledger != nil, "nodedata save|load DIR, after ledger")
	from, to := filepath.Join(s.ledger.Nodes()[0].Config.Dir, "data"), ts.MkAbs(args[1])
	ts.Check(s.ledger.StopNode(0))
	if args[0] == "load" {
		from, to = to, from
		ts.Check(os.RemoveAll(to))
	}
	ts.Check(os.CopyFS(to, os.DirFS(from)))
	ts.Check(s.ledger.StartNode(0))
	ts.Check(s.ledger.Ready(s.t.Context()))
}

// flipbit FILE N changes the Nth byte from the end of a file.
func scriptFlipBit(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 2, "flipbit FILE N")
	data := []byte(ts.ReadFile(args[0]))
	data[len(data)-scriptNumber(ts, args[1])] ^= 1
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o600))
}

// webhook FILE sets FOIL_WEBHOOK to a server that keeps the last thing posted in FILE.
func scriptWebhook(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "webhook FILE")
	path := ts.MkAbs(args[0])
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err != nil || os.WriteFile(path, body, 0o600) != nil {
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	ts.Defer(server.Close)
	ts.Setenv("FOIL_WEBHOOK", server.URL+"/s3cret")
}

// scrape URL prints a page.
func scriptScrape(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "scrape URL")
	req, err := http.NewRequestWithContext(scriptOf(ts).t.Context(), http.MethodGet, args[0], nil)
	ts.Check(err)
	resp, err := http.DefaultClient.Do(req)
	ts.Check(err)
	defer resp.Body.Close()
	_, err = io.Copy(ts.Stdout(), resp.Body)
	ts.Check(err)
}

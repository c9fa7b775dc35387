package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	scriptCommands["pass"] = scriptPass
	scriptCommands["misreport"] = scriptMisreport
}

// pass ARG... has the factory run "foil propose ARG...", and the other founders
// vote for it until it passes. The script goes on as the factory.
func scriptPass(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) > 0, "pass ARG...")
	defer scriptAs(ts, false, []string{"factory"})
	scriptAs(ts, false, []string{"factory"})
	ts.Check(ts.Exec("foil", append([]string{"propose"}, args...)...))
	proposal := strings.TrimSpace(ts.ReadFile("stdout"))
	for _, voter := range []string{"recycler", "carrier", "auditor"} {
		scriptAs(ts, false, []string{voter})
		ts.Check(ts.Exec("foil", "vote", proposal, "yes"))
		if strings.Contains(ts.ReadFile("stdout"), "has passed") {
			return
		}
	}
	ts.Fatalf("proposal %s did not pass", proposal)
}

// misreport OLD NEW points FOIL_URL at a node that replaces one text with
// another in all that it says of proposals.
func scriptMisreport(ts *testscript.TestScript, negated bool, args []string) {
	ledger := scriptOf(ts).ledger
	scriptUsage(ts, !negated && len(args) == 2 && ledger != nil, "misreport OLD NEW, after ledger")
	node, err := url.Parse(ledger.URLs()[0])
	ts.Check(err)
	liar := httputil.NewSingleHostReverseProxy(node)
	liar.ModifyResponse = func(r *http.Response) error {
		if !strings.HasPrefix(r.Request.URL.Path, "/v1/proposals") {
			return nil
		}
		defer r.Body.Close()
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(args[0]), []byte(args[1]))))
		r.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewServer(liar)
	ts.Defer(server.Close)
	ts.Setenv("FOIL_URL", server.URL)
}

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
	scriptCommands["refuse"] = scriptRefuse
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
// another in all that it says, apart from what its receipts hold.
func scriptMisreport(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 2, "misreport OLD NEW")
	liar := proxyOfNode(ts)
	liar.ModifyResponse = func(r *http.Response) error {
		defer r.Body.Close()
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(args[0]), []byte(args[1]))))
		r.Header.Del("Content-Length")
		return err
	}
	serveAsNode(ts, liar)
}

// refuse CODE points FOIL_URL at a node that drops every statement, and says
// that the rules refused it.
func scriptRefuse(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "refuse CODE")
	mux := http.NewServeMux()
	mux.Handle("/", proxyOfNode(ts))
	mux.HandleFunc("/v1/statements", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"code":"`+args[0]+`"}`, http.StatusUnprocessableEntity)
	})
	serveAsNode(ts, mux)
}

func proxyOfNode(ts *testscript.TestScript) *httputil.ReverseProxy {
	ledger := scriptOf(ts).ledger
	scriptUsage(ts, ledger != nil, "a false node comes after ledger")
	node, err := url.Parse(ledger.URLs()[0])
	ts.Check(err)
	return httputil.NewSingleHostReverseProxy(node)
}

func serveAsNode(ts *testscript.TestScript, handler http.Handler) {
	server := httptest.NewServer(handler)
	ts.Defer(server.Close)
	ts.Setenv("FOIL_URL", server.URL)
}

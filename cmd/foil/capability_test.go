package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	// service sets SERVICE to the URL of one that says who asked for what.
	scriptCommands["service"] = func(ts *testscript.TestScript, _ bool, _ []string) {
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintln(w, r.Header.Get("Foil-Subject"), r.Method, r.URL)
		}))
		ts.Defer(web.Close)
		ts.Setenv("SERVICE", web.URL)
	}
	// request METHOD URL sends the last stdout as headers, and prints the status and body.
	scriptCommands["request"] = func(ts *testscript.TestScript, negated bool, args []string) {
		scriptUsage(ts, !negated && len(args) == 2, "request METHOD URL")
		r, err := http.NewRequest(args[0], args[1], nil)
		ts.Check(err)
		for line := range strings.Lines(ts.ReadFile("stdout")) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
			r.Header.Set(name, value)
		}
		response, err := http.DefaultClient.Do(r)
		ts.Check(err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		ts.Check(err)
		fmt.Fprintf(ts.Stdout(), "%d %s", response.StatusCode, body)
	}
}

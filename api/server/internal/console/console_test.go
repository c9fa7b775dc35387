package console

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"
)

func TestEveryFileIsServedUnderAStrictPolicy(t *testing.T) {
	all, err := files()
	if err != nil || len(all) < 20 {
		t.Fatalf("%d files: %v", len(all), err)
	}
	elsewhere := regexp.MustCompile(`https?://[\w.]+`)
	for name := range all {
		req, got := httptest.NewRequest(http.MethodGet, name, nil), httptest.NewRecorder()
		serve(got, req)
		policy := got.Header().Get("Content-Security-Policy")
		if got.Code != http.StatusOK || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: %d under %q", name, got.Code, policy)
		}
		for _, url := range elsewhere.FindAllString(got.Body.String(), -1) {
			if url != "http://www.w3.org" { // SVG's namespace
				t.Errorf("%s names %s", name, url)
			}
		}
		req.Header.Set("If-None-Match", got.Header().Get("ETag"))
		again := httptest.NewRecorder()
		if serve(again, req); again.Code != http.StatusNotModified {
			t.Errorf("%s, asked for again: %d", name, again.Code)
		}
	}
	for _, name := range []string{"/ui/", "/package.json", "/../console.go"} {
		got := httptest.NewRecorder()
		if serve(got, httptest.NewRequest(http.MethodGet, name, nil)); got.Code != http.StatusNotFound {
			t.Errorf("%s: %d", name, got.Code)
		}
	}
}

func TestTheLinkerRefusesWhatItCannotJoin(t *testing.T) {
	for source, want := range map[string]string{
		`export default 1;`:                 "cannot go into one file",
		`import * as all from "./b.js";`:    "cannot go into one file",
		`const end = "</SCRIPT>";`:          "cannot go into one file",
		`import { a } from "./a.js";`:       "imports itself",
		`import { b } from "./missing.js";`: "does not exist",
	} {
		l := linker{web: fstest.MapFS{"a.js": {Data: []byte(source)}}, linked: map[string]bool{}}
		if err := l.link("a.js"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", source, err, want)
		}
	}
}

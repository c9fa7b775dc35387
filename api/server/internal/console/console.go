// Package console holds the web console, which docs/console.md describes: plain
// ES modules that a node serves as they are written.
//
// The pages hold nothing from the ledger. Their script reads the node's API with
// a session that package server gives out, and puts text on the page only as text.
package console

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"
)

//go:embed web
var embedded embed.FS

// restrictions hold for every page. Trusted Types make the browser itself refuse
// to read a string as markup or script.
const restrictions = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const (
	consolePolicy = restrictions + "; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'"
	noFraming     = "; frame-ancestors 'none'"
)

// The system's table of media types is not used, since on Windows it can be wrong about scripts.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

type file struct {
	body                    []byte
	mediaType, etag, policy string
}

// files are read at the first request, so a node whose console nobody opens spends nothing on it.
var files = sync.OnceValues(func() (map[string]file, error) {
	web, err := fs.Sub(embedded, "web")
	if err != nil {
		return nil, err
	}
	all := map[string]file{}
	err = fs.WalkDir(web, ".", func(name string, d fs.DirEntry, err error) error {
		f := file{mediaType: mediaTypes[path.Ext(name)], policy: consolePolicy}
		switch {
		case err != nil || d.IsDir() || f.mediaType == "":
			return err
		case name == offlinePage:
			f.body, f.policy, err = buildOffline(web)
		default:
			f.body, err = fs.ReadFile(web, name)
		}
		f.etag = fmt.Sprintf(`"%.16x"`, sha256.Sum256(f.body))
		all["/"+strings.TrimSuffix(name, "index.html")] = f
		return err
	})
	return all, err
})

// Handler serves the console at the root of its path.
func Handler() http.Handler { return http.HandlerFunc(serve) }

func serve(w http.ResponseWriter, req *http.Request) {
	all, err := files()
	if err != nil {
		http.Error(w, "the console was built wrongly: "+err.Error(), http.StatusInternalServerError)
		return
	}
	f, exists := all[req.URL.Path]
	if !exists {
		http.NotFound(w, req)
		return
	}
	for name, value := range map[string]string{
		"Content-Type":                 f.mediaType,
		"Content-Security-Policy":      f.policy + noFraming,
		"Cross-Origin-Opener-Policy":   "same-origin",
		"Cross-Origin-Resource-Policy": "same-origin",
		"Referrer-Policy":              "no-referrer",
		"X-Content-Type-Options":       "nosniff",
		"Cache-Control":                "no-cache",
		"ETag":                         f.etag,
	} {
		w.Header().Set(name, value)
	}
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(f.body))
}

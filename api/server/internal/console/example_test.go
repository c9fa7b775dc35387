package console_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/counterfoil/counterfoil/api/server/internal/console"
)

// The offline verifier needs no node, so any server may hand it out.
func ExampleHandler() {
	page := httptest.NewRecorder()
	console.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/verify.html", nil))
	fmt.Println(page.Code, page.Header().Get("Content-Type"))
	// Output: 200 text/html; charset=utf-8
}

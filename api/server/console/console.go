// Package console holds the web console's files, which a node serves as they are.
package console

import "net/http"

// Handler serves the console at the root of its path.
func Handler() http.Handler { return http.NotFoundHandler() }

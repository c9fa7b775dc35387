package cli

import (
	"context"
	"net/http"
	"time"

	"github.com/counterfoil/counterfoil/api/server"
)

// listenFlags are for commands that serve HTTP until they are interrupted.
type listenFlags struct {
	Listen     string `default:"127.0.0.1:0" placeholder:"HOST:PORT" help:"Where to listen. Port 0 picks a free one."`
	PublicURL  string `name:"public-url" placeholder:"URL" help:"Where callers reach it, if that is not the address above."`
	ListenCert string `placeholder:"FILE" help:"Certificate to serve TLS with. It is read again when it changes."`
	ListenKey  string `placeholder:"FILE" help:"Private key of that certificate."`
}

// serve prints a line holding "ready" once the handler for the public URL is serving.
func (f listenFlags) serve(a *app, handlerAt func(url string) (http.Handler, error)) error {
	l, err := server.Listen(server.ListenConfig{
		Address: f.Listen, CertFile: f.ListenCert, KeyFile: f.ListenKey, AllowPlainHTTP: a.AllowPlainHTTP, Logger: a.messagingLog(),
	})
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = l.Shutdown(ctx) // Requests that outlast it are cut off.
	}()
	if f.PublicURL == "" {
		f.PublicURL = l.URL()
	}
	handler, err := handlerAt(f.PublicURL)
	if err != nil {
		return err
	}
	interrupted, failed := a.context().Done(), make(chan error, 1)
	go func() { failed <- l.Serve(handler) }()
	a.ready(map[string]any{"url": f.PublicURL}, "%s", f.PublicURL)
	select {
	case <-interrupted:
		return nil
	case err := <-failed:
		return err
	}
}

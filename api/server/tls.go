package server

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

const (
	maxPEM = 1 << 20
	// reloadEvery is how often, at most, handshakes make the files be read again.
	reloadEvery = time.Second
)

// A reloader serves the last set of files that made sense. A renewal that is
// half written, or wrong, leaves the old certificate in use.
type reloader struct {
	cfg ListenConfig

	mu       sync.Mutex
	read     time.Time
	contents [3]string
	current  *tls.Config
	failure  string // the last one logged
}

func newReloader(cfg ListenConfig) (*tls.Config, error) {
	r := &reloader{cfg: cfg}
	if _, err := r.load(); err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, GetConfigForClient: r.forClient}, nil
}

func (r *reloader) forClient(*tls.ClientHelloInfo) (*tls.Config, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.read) < reloadEvery {
		return r.current, nil
	}
	switch changed, err := r.load(); {
	case err != nil && err.Error() != r.failure:
		r.failure = err.Error()
		r.cfg.Logger.Warn("keeping the previous TLS files", "error", err)
	case changed:
		r.failure = ""
		r.cfg.Logger.Info("TLS files reloaded", "expires", r.current.Certificates[0].Leaf.NotAfter)
	}
	return r.current, nil
}

func (r *reloader) load() (changed bool, err error) {
	r.read = time.Now()
	var contents [3]string
	for i, path := range []string{r.cfg.CertFile, r.cfg.KeyFile, r.cfg.ClientCAFile} {
		if path == "" {
			continue
		}
		data, err := textfile.Read(path, maxPEM)
		if err != nil {
			return false, err
		}
		contents[i] = string(data)
	}
	if r.current != nil && contents == r.contents {
		return false, nil
	}
	pair, err := tls.X509KeyPair([]byte(contents[0]), []byte(contents[1]))
	if err != nil {
		return false, fmt.Errorf("%s and %s are not a certificate and its unencrypted key in PEM: %w", r.cfg.CertFile, r.cfg.KeyFile, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	if r.cfg.ClientCAFile != "" {
		// A resumed session would outlive the authority that admitted it.
		config.ClientAuth, config.ClientCAs, config.SessionTicketsDisabled = tls.RequireAndVerifyClientCert, x509.NewCertPool(), true
		if !config.ClientCAs.AppendCertsFromPEM([]byte(contents[2])) {
			return false, fmt.Errorf("%s holds no certificate in PEM", r.cfg.ClientCAFile)
		}
	}
	r.contents, r.current = contents, config
	return true, nil
}

// httpLog lowers what any stranger can cause to the debug level, so that a port
// scan cannot fill the node's log. A handler's panic stays an error.
type httpLog struct{ slog.Handler }

func (h httpLog) Handle(ctx context.Context, record slog.Record) error {
	if !strings.Contains(record.Message, "panic serving") && !strings.Contains(record.Message, "Accept error") {
		record.Level = slog.LevelDebug
	}
	if !h.Enabled(ctx, record.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

package server_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/server"
)

// An identity is a self-signed certificate for loopback, and so its own authority.
type identity struct {
	cert, key []byte
	pool      *x509.CertPool
}

func newIdentity() identity {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	id := identity{
		cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, public, private))}),
		key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))}),
		pool: x509.NewCertPool(),
	}
	id.pool.AppendCertsFromPEM(id.cert)
	return id
}

// warnings counts the records that a logger at the level of warnings writes.
type warnings struct{ atomic.Int32 }

func (w *warnings) Write(p []byte) (int, error) {
	w.Add(1)
	return len(p), nil
}

func TestMutualTLSWithReload(t *testing.T) {
	r := newRig(t)
	dir, warned := t.TempDir(), new(warnings)
	write := func(name string, data []byte) string {
		must(0, os.WriteFile(filepath.Join(dir, name), data, 0o600))
		return filepath.Join(dir, name)
	}
	old, renewed, caller, outsider := newIdentity(), newIdentity(), newIdentity(), newIdentity()
	l := must(server.Listen(server.ListenConfig{
		CertFile: write("cert", old.cert), KeyFile: write("key", old.key),
		ClientCAFile: write("ca", []byte("\xef\xbb\xbf"+strings.ReplaceAll(string(caller.cert), "\n", "\r\n"))),
		Logger:       slog.New(slog.NewTextHandler(warned, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}))
	served := make(chan error)
	go func() { served <- l.Serve(server.New(r.Node(0), server.Options{})) }()
	defer func() {
		if err := errors.Join(l.Shutdown(t.Context()), <-served); err != nil {
			t.Error(err)
		}
	}()
	works := func(trusting identity, as ...identity) bool {
		config := &tls.Config{RootCAs: trusting.pool}
		for _, id := range as {
			config.Certificates = append(config.Certificates, must(tls.X509KeyPair(id.cert, id.key)))
		}
		client := must(api.NewClient(api.Config{URLs: []string{l.URL()}, Signer: r.Admin("factory"), Trust: r.Trust(), TLS: config}))
		defer client.Close()
		_, err := client.Log(t.Context(), seen("factory/line", nil))
		return err == nil
	}

	if !works(old, caller) || works(old) || works(old, outsider) || works(renewed, caller) {
		t.Fatal("only the right server and the right caller should meet")
	}
	if warned.Load() != 0 {
		t.Error("failed handshakes filled the log")
	}
	write("cert", renewed.cert)
	eventually(t, "half a renewal is reported", func() bool {
		if !works(old, caller) {
			t.Fatal("half a renewal took the old certificate out of use")
		}
		return warned.Load() > 0
	})
	write("key", renewed.key)
	eventually(t, "the new certificate is served", func() bool { return works(renewed, caller) })
	write("ca", outsider.cert)
	eventually(t, "the new authority is required", func() bool { return works(renewed, outsider) })
	if works(renewed, caller) {
		t.Error("the old authority is still accepted")
	}
}

func TestListenRefuses(t *testing.T) {
	for _, c := range []struct {
		config  server.ListenConfig
		mention string
	}{
		{server.ListenConfig{Address: "0.0.0.0:0"}, "loopback"},
		{server.ListenConfig{Address: ":0"}, "loopback"},
		{server.ListenConfig{Address: "8080"}, "host:port"},
		{server.ListenConfig{CertFile: "cert"}, "both"},
		{server.ListenConfig{ClientCAFile: "ca"}, "need TLS"},
		{server.ListenConfig{CertFile: "missing.pem", KeyFile: "missing.pem"}, "missing.pem"},
	} {
		if _, err := server.Listen(c.config); err == nil || !strings.Contains(err.Error(), c.mention) {
			t.Errorf("%+v: got %v, want a word on %q", c.config, err, c.mention)
		}
	}
}

func TestShutdownEndsStreams(t *testing.T) {
	r := newRig(t)
	l := must(server.Listen(server.ListenConfig{}))
	go func() { _ = l.Serve(server.New(r.Node(0), server.Options{})) }()
	req := must(http.NewRequest(http.MethodGet, l.URL()+"/v1/key-changes", nil))
	req.Header.Set("Authorization", "Bearer "+r.token(r.Admin("factory")))
	resp, err := http.DefaultClient.Do(req)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatal(resp, err)
	}
	defer resp.Body.Close()
	done := make(chan error, 1)
	go func() { done <- l.Shutdown(t.Context()) }()
	eventually(t, "the listener shuts down", func() bool { return len(done) > 0 })
	if err := <-done; err != nil {
		t.Error(err)
	}
}

package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

// globals are the flags of every command. None is read until it is needed, so a
// stale FOIL_KEY does not get in the way of offline work.
type globals struct {
	URL            string `env:"FOIL_URL" placeholder:"URL,..." help:"Nodes of the ledger, in order of preference."`
	Key            string `env:"FOIL_KEY" placeholder:"FILE" help:"Private key to act with."`
	Trust          string `env:"FOIL_TRUST" placeholder:"FILE" help:"The ledger's trust file."`
	JSON           bool   `name:"json" help:"Print results as JSON."`
	PassphraseFile string `env:"FOIL_PASSPHRASE_FILE" placeholder:"FILE" help:"File whose first line opens protected keys."`
	TLSCA          string `name:"tls-ca" env:"FOIL_TLS_CA" placeholder:"FILE" help:"Certificates that vouch for the nodes, in place of the system's."`
	TLSCert        string `name:"tls-cert" env:"FOIL_TLS_CERT" placeholder:"FILE" help:"Client certificate, for nodes that ask for one."`
	TLSKey         string `name:"tls-key" env:"FOIL_TLS_KEY" placeholder:"FILE" help:"Private key of the client certificate."`
	AllowPlainHTTP bool   `name:"allow-plain-http" env:"FOIL_ALLOW_PLAIN_HTTP" help:"Allow plain HTTP beyond this machine."`
}

// An app is what a command needs from the world outside.
type app struct {
	globals
	stdin  io.Reader
	stdout *output
	stderr *output

	// context ends at the first Ctrl-C or SIGTERM after it is first called.
	// Until then, and on a second signal, the process dies at once.
	context func() context.Context
	// signer is the key named by --key. Its passphrase is asked for once.
	signer func() (*pki.Signer, error)
	// trust is the file named by --trust.
	trust func() (*receipt.Trust, error)
	// client reaches the nodes named by --url, as signer.
	client func() (*api.Client, error)
	// storedPassphrase is read once, since the file may be a pipe.
	storedPassphrase func() ([]byte, error)

	stdinTaken bool
	closed     chan struct{}
}

func newApp(g globals, stdin io.Reader, stdout, stderr io.Writer) *app {
	a := &app{globals: g, stdin: stdin, stdout: &output{w: stdout}, stderr: &output{w: stderr}, closed: make(chan struct{})}
	a.context = sync.OnceValue(a.watchSignals)
	a.signer = sync.OnceValues(a.readOwnKey)
	a.trust = sync.OnceValues(a.readTrust)
	a.client = sync.OnceValues(a.connect)
	a.storedPassphrase = sync.OnceValues(a.readPassphraseFile)
	return a
}

func (a *app) close() { close(a.closed) }

func (a *app) watchSignals() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	go func() {
		defer stop()
		select {
		case <-ctx.Done():
		case <-a.closed:
		}
	}()
	return ctx
}

// takeStdin keeps a second "-" from being read as an empty file.
func (a *app) takeStdin(paths ...string) error {
	for _, path := range paths {
		if path == "-" && a.stdinTaken {
			return errors.New("only one input can be -, the standard input")
		}
		a.stdinTaken = a.stdinTaken || path == "-"
	}
	return nil
}

// read returns the exact bytes of a file, or of stdin if path is "-".
func (a *app) read(path string, limit int64) ([]byte, error) {
	if path != "-" {
		return textfile.ReadRaw(path, limit)
	}
	if err := a.takeStdin(path); err != nil {
		return nil, err
	}
	data, err := textfile.ReadAll(a.stdin, limit)
	return data, inFile(path, err)
}

// inFile adds a file's name to an error, if there is one.
func inFile(path string, err error) error {
	if err == nil {
		return nil
	}
	if path == "-" {
		path = "standard input"
	}
	return fmt.Errorf("%s: %w", path, err)
}

// readKeyFile is read, but does not echo a key that was given in place of a name.
func (a *app) readKeyFile(path string) ([]byte, error) {
	if strings.Contains(path, "PRIVATE KEY-----") || strings.Contains(path, `"kty"`) {
		return nil, errors.New("a key was given in place of a file's name; save it in a file, or pass it on the standard input as -")
	}
	return a.read(path, keyfile.MaxSize)
}

// readSigner reads a private key, and asks for its passphrase if it has one.
func (a *app) readSigner(path string) (*pki.Signer, error) {
	data, err := a.readKeyFile(path)
	if err != nil {
		return nil, err
	}
	s, err := keyfile.ParseSigner(data, a.passphrase(path))
	return s, inFile(path, err)
}

func (a *app) readOwnKey() (*pki.Signer, error) {
	if a.Key == "" {
		return nil, errors.New("no key: give --key FILE or set FOIL_KEY; `foil key new` makes one")
	}
	return a.readSigner(a.Key)
}

func (a *app) readTrust() (*receipt.Trust, error) {
	if err := a.takeStdin(a.Trust); err != nil {
		return nil, err
	}
	return offline.ReadTrust(a.Trust, a.stdin)
}

// urls returns the nodes named by --url.
func (a *app) urls() []string {
	return strings.FieldsFunc(a.URL, func(r rune) bool { return r == ',' || r <= ' ' })
}

func (a *app) connect() (*api.Client, error) { return a.connectAs(a.signer) }

func (a *app) connectAs(signer func() (*pki.Signer, error)) (_ *api.Client, err error) {
	config := api.Config{URLs: a.urls(), AllowPlainHTTP: a.AllowPlainHTTP}
	if len(config.URLs) == 0 {
		return nil, errors.New("no ledger: give --url or set FOIL_URL; `foil dev --dir DIR` runs a local one, and writes the settings to DIR/factory.env")
	}
	if config.Trust, err = a.trust(); err != nil {
		return nil, err
	}
	if config.TLS, err = a.tlsConfig(); err != nil {
		return nil, err
	}
	if config.Signer, err = signer(); err != nil {
		return nil, err
	}
	return api.NewClient(config)
}

// httpClient reaches the product's other services as it does nodes.
func (a *app) httpClient() (*http.Client, error) {
	secure, err := a.tlsConfig()
	return &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: secure}}, err
}

// tlsConfig returns the settings for reaching nodes, or nil for the system's.
func (a *app) tlsConfig() (*tls.Config, error) {
	config, err := tlsfile.Read(a.TLSCA, a.TLSCert, a.TLSKey)
	if err != nil {
		return nil, fmt.Errorf("--tls-ca, --tls-cert or --tls-key: %w", err)
	}
	return config, nil
}

// gathered returns all that a paged list yields.
func gathered[T any](items iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for item, err := range items {
		if err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, nil
}

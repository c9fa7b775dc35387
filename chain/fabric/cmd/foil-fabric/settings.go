package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/bridge"
	"github.com/counterfoil/counterfoil/chain/fabric/internal/sdk"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

type settings struct {
	Profile   string `env:"FOIL_FABRIC_PROFILE" placeholder:"FILE" help:"Fabric connection profile, in YAML or JSON."`
	Identity  string `env:"FOIL_FABRIC_IDENTITY" placeholder:"PATH" help:"An MSP folder, a wallet's LABEL.id file, or a wallet with one identity."`
	Channel   string `env:"FOIL_FABRIC_CHANNEL" placeholder:"NAME" help:"The Fabric channel."`
	Chaincode string `env:"FOIL_FABRIC_CHAINCODE" default:"counterfoil" placeholder:"NAME" help:"The chaincode's name (default: counterfoil)."`

	URL            string `env:"FOIL_URL" placeholder:"URL,..." help:"Nodes of the ledger. All of them are held to the anchors."`
	Key            string `env:"FOIL_KEY" placeholder:"FILE" help:"Private key to read the ledger with."`
	Trust          string `env:"FOIL_TRUST" placeholder:"FILE" help:"The ledger's trust file."`
	PassphraseFile string `env:"FOIL_PASSPHRASE_FILE" placeholder:"FILE" help:"File whose first line opens a protected key."`
	TLSCA          string `name:"tls-ca" env:"FOIL_TLS_CA" placeholder:"FILE" help:"Certificates that vouch for the nodes, in place of the system's."`
	TLSCert        string `name:"tls-cert" env:"FOIL_TLS_CERT" placeholder:"FILE" help:"Client certificate, for nodes that ask for one."`
	TLSKey         string `name:"tls-key" env:"FOIL_TLS_KEY" placeholder:"FILE" help:"Private key of the client certificate."`
	AllowPlainHTTP bool   `name:"allow-plain-http" env:"FOIL_ALLOW_PLAIN_HTTP" help:"Allow plain HTTP to nodes beyond this machine."`

	JSON    bool `name:"json" help:"Print results and the log as JSON."`
	Verbose bool `help:"Also log the warnings of Fabric's SDK."`
}

// parseFile reads a file, or the standard input if path is "-".
func parseFile[T any](a *app, path string, limit int64, parse func([]byte) (T, error)) (value T, err error) {
	var data []byte
	switch {
	case strings.Contains(path, "PRIVATE KEY-----") || strings.Contains(path, `"kty"`):
		return value, errors.New("a key was given in place of a file's name; save it in a file")
	case path != "-":
		if data, err = textfile.ReadRaw(path, limit); err != nil {
			return value, err
		}
	case a.stdin == nil:
		return value, errors.New("only one input can be -, the standard input")
	default:
		data, err = textfile.ReadAll(a.stdin, limit)
		a.stdin, path = nil, "standard input"
	}
	if err == nil {
		value, err = parse(data)
	}
	if err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// bridge reaches Fabric, and not yet the ledger. The caller closes its Fabric.
func (a *app) bridge(writes bool) (b *bridge.Bridge, err error) {
	for _, need := range [][3]string{
		{a.Trust, "--trust", "FOIL_TRUST"}, {a.Profile, "--profile", "FOIL_FABRIC_PROFILE"},
		{a.Identity, "--identity", "FOIL_FABRIC_IDENTITY"}, {a.Channel, "--channel", "FOIL_FABRIC_CHANNEL"},
		{a.Chaincode, "--chaincode", "FOIL_FABRIC_CHAINCODE"},
	} {
		if need[0] == "" {
			return nil, fmt.Errorf("give %s or set %s", need[1], need[2])
		}
	}
	b, cfg := &bridge.Bridge{Log: a.log}, sdk.Config{Channel: a.Channel, Chaincode: a.Chaincode, Writes: writes}
	if b.Trust, err = parseFile(a, a.Trust, receipt.MaxFileSize, receipt.ParseTrust); err != nil {
		return nil, err
	}
	if cfg.Profile, err = parseFile(a, a.Profile, sdk.MaxProfile, textfile.Clean); err != nil {
		return nil, err
	}
	if strings.Contains(a.Identity, "PRIVATE KEY-----") {
		return nil, errors.New("an identity was given in place of a file's name; save it in a file")
	}
	if cfg.Identity, err = sdk.ReadIdentity(a.Identity); err != nil {
		return nil, err
	}
	b.Fabric, err = sdk.Open(cfg)
	return b, err
}

// connect gives a bridge the ledger's nodes.
func (a *app) connect(b *bridge.Bridge) (_ *api.Client, err error) {
	config := api.Config{
		URLs:  strings.FieldsFunc(a.URL, func(r rune) bool { return r == ',' || r <= ' ' }),
		Trust: b.Trust, AllowPlainHTTP: a.AllowPlainHTTP,
	}
	if len(config.URLs) == 0 || a.Key == "" {
		return nil, errors.New("no ledger: give --url and --key, or set FOIL_URL and FOIL_KEY")
	}
	key, err := parseFile(a, a.Key, keyfile.MaxSize, func(data []byte) ([]byte, error) { return data, nil })
	if err != nil {
		return nil, err
	}
	if config.Signer, err = keyfile.ParseSigner(key, a.passphrase); err != nil {
		return nil, fmt.Errorf("%s: %w", a.Key, err)
	}
	if config.TLS, err = a.tlsConfig(); err != nil {
		return nil, err
	}
	client, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	for _, replica := range client.Replicas() {
		b.Nodes = append(b.Nodes, replica)
	}
	return client, nil
}

func (a *app) passphrase() ([]byte, error) {
	if a.PassphraseFile == "" {
		return nil, errors.New("a passphrase is needed; give --passphrase-file FILE or set FOIL_PASSPHRASE_FILE")
	}
	text, err := parseFile(a, a.PassphraseFile, 4<<10, textfile.Clean)
	line, _, _ := bytes.Cut(text, []byte("\n"))
	return line, err
}

func (a *app) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	var failures error
	read := func(path string) []byte {
		text, err := parseFile(a, path, keyfile.MaxSize, textfile.Clean)
		failures = errors.Join(failures, err)
		return text
	}
	if a.TLSCA != "" {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(read(a.TLSCA)) {
			return nil, errors.Join(fmt.Errorf("--tls-ca: %s holds no certificate in PEM form", a.TLSCA), failures)
		}
	}
	if (a.TLSCert == "") != (a.TLSKey == "") {
		return nil, errors.New("give both --tls-cert and --tls-key, or neither")
	}
	if a.TLSCert != "" {
		pair, err := tls.X509KeyPair(read(a.TLSCert), read(a.TLSKey))
		if err != nil {
			return nil, errors.Join(fmt.Errorf("--tls-cert and --tls-key: %w", err), failures)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

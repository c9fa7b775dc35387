package api

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

// NewClientFromEnv is [NewClient] with the settings that the foil command reads:
// FOIL_URL, FOIL_KEY and FOIL_TRUST, which are required, and FOIL_PASSPHRASE_FILE,
// FOIL_TLS_CA, FOIL_TLS_CERT, FOIL_TLS_KEY and FOIL_ALLOW_PLAIN_HTTP. It never asks
// for a passphrase on the terminal.
func NewClientFromEnv() (*Client, error) {
	for _, name := range []string{"FOIL_URL", "FOIL_KEY", "FOIL_TRUST"} {
		if os.Getenv(name) == "" {
			return nil, fmt.Errorf("%s is not set: FOIL_URL names the ledger's nodes, FOIL_KEY a registered key's file and FOIL_TRUST the trust file", name)
		}
	}
	cfg := Config{URLs: strings.FieldsFunc(os.Getenv("FOIL_URL"), func(r rune) bool { return r == ',' || r <= ' ' })}
	trust, err := textfile.ReadRaw(os.Getenv("FOIL_TRUST"), receipt.MaxFileSize)
	if err == nil {
		cfg.Trust, err = receipt.ParseTrust(trust)
	}
	if err != nil {
		return nil, fmt.Errorf("FOIL_TRUST: %w", err)
	}
	keyPath := os.Getenv("FOIL_KEY")
	if strings.Contains(keyPath, "PRIVATE KEY-----") || strings.Contains(keyPath, `"kty"`) {
		return nil, errors.New("FOIL_KEY holds a key; save it in a file, and give the file's name") // The file's error would quote it.
	}
	if cfg.Signer, err = keyfile.ReadSigner(keyPath, passphraseFromEnv); err != nil {
		return nil, fmt.Errorf("FOIL_KEY: %w", err)
	}
	if cfg.TLS, err = tlsfile.Read(os.Getenv("FOIL_TLS_CA"), os.Getenv("FOIL_TLS_CERT"), os.Getenv("FOIL_TLS_KEY")); err != nil {
		return nil, fmt.Errorf("FOIL_TLS_CA, FOIL_TLS_CERT and FOIL_TLS_KEY: %w", err)
	}
	plain := strings.ToLower(cmp.Or(os.Getenv("FOIL_ALLOW_PLAIN_HTTP"), "no"))
	if cfg.AllowPlainHTTP, err = strconv.ParseBool(strings.NewReplacer("yes", "true", "no", "false").Replace(plain)); err != nil {
		return nil, fmt.Errorf("FOIL_ALLOW_PLAIN_HTTP is %.40q; write true or false", plain)
	}
	return NewClient(cfg)
}

func passphraseFromEnv() ([]byte, error) {
	path := os.Getenv("FOIL_PASSPHRASE_FILE")
	if path == "" {
		return nil, fmt.Errorf("%w; name a file that holds it in FOIL_PASSPHRASE_FILE", keyfile.ErrPassphraseNeeded)
	}
	text, err := textfile.Read(path, keyfile.MaxSize)
	if err != nil {
		return nil, fmt.Errorf("FOIL_PASSPHRASE_FILE: %w", err)
	}
	line, _, _ := bytes.Cut(text, []byte("\n"))
	return line, nil
}

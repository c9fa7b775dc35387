// Package tlsfile reads a client's TLS settings from PEM files.
package tlsfile

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

const maxPEM = 4 << 20

// Read loads PEM files: the authorities to trust in place of the system's, and
// a client certificate with its key, which may share its file. Any may be "". If
// all are, the result is nil.
func Read(caFile, certFile, keyFile string) (*tls.Config, error) {
	if caFile == "" && certFile == "" && keyFile == "" {
		return nil, nil
	}
	// Errors name the file, and so would print a key that was given in its place.
	if strings.Contains(caFile+certFile+keyFile, "-----BEGIN") {
		return nil, errors.New("a TLS setting holds PEM text; save that in a file, and give the file's name")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caFile != "" {
		text, err := textfile.Read(caFile, maxPEM)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("%s holds no PEM certificate", caFile)
		}
	}
	if certFile == "" {
		if keyFile != "" {
			return nil, fmt.Errorf("the key %s needs its client certificate", keyFile)
		}
		return config, nil
	}
	cert, err := textfile.Read(certFile, maxPEM)
	if err != nil {
		return nil, err
	}
	key := cert
	if keyFile != "" {
		if key, err = textfile.Read(keyFile, maxPEM); err != nil {
			return nil, err
		}
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("client certificate %s and its key: %w", certFile, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

package broker

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

const (
	maxPasswordFile = 4 << 10
	maxPEM          = 4 << 20
)

// ReadPassword returns the password in a file, less its line end, or in an
// environment variable. With neither named it returns "".
func ReadPassword(file, variable string) (string, error) {
	switch {
	case file != "" && variable != "":
		return "", errors.New("the password comes from a file or from a variable, not both")
	case file != "":
		text, err := textfile.Read(file, maxPasswordFile)
		if err != nil {
			return "", fmt.Errorf("password file: %w", err)
		}
		password := strings.Trim(string(text), "\n")
		if password == "" || strings.Contains(password, "\n") {
			return "", fmt.Errorf("%s must hold the password alone, on one line", file)
		}
		return password, nil
	case variable != "" && os.Getenv(variable) == "":
		return "", fmt.Errorf("the variable %s, which should hold a password, is empty", variable)
	}
	return os.Getenv(variable), nil
}

// ReadTLS loads PEM files: the authorities to trust in place of the system's, and
// a client certificate with its key, which may share its file. Any may be "". If
// all are, the result is nil.
func ReadTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	if caFile == "" && certFile == "" && keyFile == "" {
		return nil, nil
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

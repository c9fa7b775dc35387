package guard

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/disk"
)

// The guard and its brokers know each other by the very certificate, so there is
// no authority to look after. RabbitMQ insists on an issuer for a server's, which
// is made for that one signature and whose key is not kept.
const (
	// serverName is what brokers check in place of the guard's host, which can then change.
	serverName = "foil-guard"
	serverFile = "server.pem"
	// What a broker is given.
	issuerFile = "guard.crt"
	clientFile = "broker.pem"
)

// serverCertificate returns the guard's, followed by its issuer's.
func (c Config) serverCertificate() (tls.Certificate, error) {
	return loadOrMake(filepath.Join(c.Dir, serverFile), func() ([]byte, error) {
		issuer, err := certify(&x509.Certificate{
			Subject: pkix.Name{CommonName: serverName + " issuer"},
			IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}, nil)
		if err != nil {
			return nil, err
		}
		server, err := certify(&x509.Certificate{
			Subject: pkix.Name{CommonName: serverName}, DNSNames: []string{serverName},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}, issuer)
		if err != nil {
			return nil, err
		}
		return server.encode(issuer.Raw)
	})
}

// clientCertificate returns a broker's. Its directory then holds all that the broker needs.
func (c Config) clientCertificate(b Broker, server tls.Certificate) (tls.Certificate, error) {
	client, err := loadOrMake(c.dirOf(b, "tls", clientFile), func() ([]byte, error) {
		client, err := certify(&x509.Certificate{
			Subject:  pkix.Name{CommonName: b.Name[:min(len(b.Name), 64)]},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}, nil)
		if err != nil {
			return nil, err
		}
		return client.encode()
	})
	if err != nil {
		return client, err
	}
	path, issuer := c.dirOf(b, "tls", issuerFile), encodeCertificate(server.Certificate[len(server.Certificate)-1])
	if present, _ := os.ReadFile(path); slices.Equal(present, issuer) {
		return client, nil
	}
	return client, disk.Replace(path, issuer, 0o644)
}

func loadOrMake(path string, create func() ([]byte, error)) (tls.Certificate, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		data, err := create()
		if err == nil {
			err = os.MkdirAll(filepath.Dir(path), 0o700)
		}
		if err == nil {
			err = disk.WriteNew(path, data, 0o600)
		}
		// Another process may have come first.
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return tls.Certificate{}, err
		}
	}
	pair, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return pair, fmt.Errorf("%s: %w", path, err)
	}
	return pair, nil
}

type certified struct {
	*x509.Certificate
	key *ecdsa.PrivateKey
}

// certify makes a key and its certificate, which signs itself if there is no issuer.
func certify(template *x509.Certificate, issuer *certified) (*certified, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// An expiry would stop a plant on a day that nobody chose. To withdraw a
	// certificate is to delete its file.
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(100, 0, 0)
	if issuer == nil {
		issuer = &certified{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Certificate, key.Public(), issuer.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &certified{certificate, key}, err
}

func (c *certified) encode(chain ...[]byte) ([]byte, error) {
	key, err := x509.MarshalPKCS8PrivateKey(c.key)
	data := encodeCertificate(c.Raw)
	for _, der := range chain {
		data = append(data, encodeCertificate(der)...)
	}
	return append(data, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), err
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

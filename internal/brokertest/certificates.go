package brokertest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// Certificates are what a client needs at a broker's TLS listener, which
// demands a client certificate. The certificate's common name is "guest".
type Certificates struct {
	CAFile, CertFile, KeyFile string
	Config                    *tls.Config // The same, loaded.
}

// certify writes an authority and the server's and client's keys into s.
func (s *sandbox) certify() (Certificates, error) {
	c := Certificates{CAFile: s.path("ca.crt"), CertFile: s.path("client.crt"), KeyFile: s.path("client.key")}
	var authority *x509.Certificate
	var authorityKey *ecdsa.PrivateKey
	for _, holder := range [][2]string{{"ca", "test authority"}, {"server", "localhost"}, {"client", "guest"}} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return c, err
		}
		template := &x509.Certificate{
			Subject:   pkix.Name{CommonName: holder[1]},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
			DNSNames: []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		}
		if authority == nil {
			template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
			authority, authorityKey = template, key
		}
		cert, err := x509.CreateCertificate(rand.Reader, template, authority, key.Public(), authorityKey)
		if err != nil {
			return c, err
		}
		private, err := x509.MarshalPKCS8PrivateKey(key)
		if err != nil {
			return c, err
		}
		files := map[string]string{
			holder[0] + ".crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})),
			holder[0] + ".key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})),
		}
		if err := s.write(files); err != nil {
			return c, err
		}
		if c.Config == nil {
			c.Config = &tls.Config{RootCAs: x509.NewCertPool()}
			c.Config.RootCAs.AppendCertsFromPEM([]byte(files["ca.crt"]))
		}
	}
	pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	c.Config.Certificates = []tls.Certificate{pair}
	return c, err
}

package standin

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"time"
)

type identity struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// newIdentity makes an authority if it is given none.
func newIdentity(name string, ca *identity) identity {
	id := identity{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name, OrganizationalUnit: []string{name}}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign, IsCA: ca == nil, BasicConstraintsValid: true,
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}}
	if ca == nil {
		ca = &id
	}
	id.certificate = must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, id.certificate, ca.certificate, id.key.Public(), ca.key))))
	return id
}

// newAuthority returns a root with a high-S signature, which the SDK by itself cannot load.
func newAuthority() identity {
	for {
		ca := newIdentity("ca", nil)
		var signature struct{ R, S *big.Int }
		must(asn1.Unmarshal(ca.certificate.Signature, &signature))
		if signature.S.Cmp(new(big.Int).Rsh(elliptic.P256().Params().N, 1)) > 0 {
			return ca
		}
	}
}

func (id identity) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.certificate.Raw})
}

// write makes an MSP folder.
func (id identity) write(dir string) {
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(id.key))})
	for path, data := range map[string][]byte{"signcerts/cert.pem": id.pem(), "keystore/priv_sk": key} {
		path = filepath.Join(dir, path)
		must(0, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)))
	}
}

// sign gives the low-S form, which alone Fabric accepts.
func (id identity) sign(message []byte) []byte {
	hash := sha256.Sum256(message)
	r, s, err := ecdsa.Sign(rand.Reader, id.key, hash[:])
	if other := new(big.Int).Sub(elliptic.P256().Params().N, must(s, err)); other.Cmp(s) < 0 {
		s = other
	}
	return must(asn1.Marshal(struct{ R, S *big.Int }{r, s}))
}

// vouchesFor checks a signature by a certificate that the authority issued.
func (id identity) vouchesFor(certificate, message, signature []byte) error {
	block, _ := pem.Decode(certificate)
	signer := must(x509.ParseCertificate(block.Bytes))
	if signer.CheckSignatureFrom(id.certificate) != nil || signer.CheckSignature(x509.ECDSAWithSHA256, message, signature) != nil {
		return errors.New("access denied")
	}
	return nil
}

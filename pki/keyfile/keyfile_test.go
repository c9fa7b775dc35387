package keyfile_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"io/fs"
	"math/big"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func pemOf(label string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
}

func jwkOf(key any) string { return string(must(jose.JSONWebKey{Key: key}.MarshalJSON())) }

func idOf(key crypto.Signer) pki.KeyID { return must(pki.NewPublicKey(key.Public())).ID() }

func certificateOf(key crypto.Signer) string {
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	return pemOf("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
}

func saying(passphrase string) func() ([]byte, error) {
	return func() ([]byte, error) { return []byte(passphrase), nil }
}

// forms returns a key in every form of text that it has.
func forms(key crypto.Signer) (private, public map[string]string) {
	pkcs8 := pemOf("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key)))
	spki := must(x509.MarshalPKIXPublicKey(key.Public()))
	sshKey := must(ssh.NewPublicKey(key.Public()))
	private = map[string]string{
		"JWK":     jwkOf(key),
		"JWK set": `{"keys":[{"kty":"oct","k":"AA"},` + "\n" + jwkOf(key) + "]}",
		"PKCS#8":  pkcs8,
		"bundle":  "Bag Attributes\n  friendlyName: press\n" + certificateOf(key) + pkcs8,
		"OpenSSH": string(pem.EncodeToMemory(must(ssh.MarshalPrivateKey(key, "")))),
	}
	public = map[string]string{
		"public JWK":      jwkOf(key.Public()),
		"SPKI":            pemOf("PUBLIC KEY", spki),
		"bare base64":     base64.StdEncoding.EncodeToString(spki),
		"chain":           certificateOf(key) + certificateOf(must(pki.GenerateKey(""))),
		"authorized_keys": "# the press\nrestrict " + string(ssh.MarshalAuthorizedKey(sshKey)),
		"RFC 4716":        "---- BEGIN SSH2 PUBLIC KEY ----\nComment: the press\n" + base64.StdEncoding.EncodeToString(sshKey.Marshal()) + "\n---- END SSH2 PUBLIC KEY ----\n",
	}
	switch key := key.(type) {
	case *ecdsa.PrivateKey:
		private["SEC1"] = pemOf("EC PARAMETERS", []byte{6, 0}) + pemOf("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(key)))
	case *rsa.PrivateKey:
		private["PKCS#1"] = pemOf("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key))
		public["public PKCS#1"] = pemOf("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&key.PublicKey))
	}
	return private, public
}

func asPeopleHaveIt(text string) map[string]string {
	return map[string]string{
		"clean":       text,
		"Notepad":     "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"),
		"PowerShell":  must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(text, "\n", "\r\n"))),
		"blank lines": "\n\n" + strings.ReplaceAll(text, "\n", " \n\n"),
		"indented":    "    " + strings.ReplaceAll(text, "\n", "\n    "),
	}
}

func TestEveryForm(t *testing.T) {
	for _, key := range []crypto.Signer{
		must(pki.GenerateKey("Ed25519")), must(pki.GenerateKey("ES256")), must(pki.GenerateKey("ES384")), must(pki.GenerateKey("ES512")),
		must(rsa.GenerateKey(rand.Reader, 2048)),
	} {
		check := func(name, file string, isPrivate bool) {
			if keys, err := keyfile.ParsePublic([]byte(file), nil); err != nil || len(keys) != 1 || keys[0].ID() != idOf(key) {
				t.Errorf("%T, %s: got %d public keys, %v", key, name, len(keys), err)
			}
			s, err := keyfile.ParseSigner([]byte(file), nil)
			if isPrivate && (err != nil || s.ID() != idOf(key)) || !isPrivate && !errors.Is(err, keyfile.ErrNoPrivateKey) {
				t.Errorf("%T, %s: got signer %v, %v", key, name, s, err)
			}
		}
		private, public := forms(key)
		for i, files := range []map[string]string{private, public} {
			for form, text := range files {
				for how, file := range asPeopleHaveIt(text) {
					check(form+", "+how, file, i == 0)
				}
			}
		}
		check("one line", strings.ReplaceAll(private["PKCS#8"], "\n", " "), true)
		check("DER", string(must(x509.MarshalPKCS8PrivateKey(key))), true)
		check("public DER", string(must(x509.MarshalPKIXPublicKey(key.Public()))), false)
	}
}

func TestJWKChoosesItsAlgorithm(t *testing.T) {
	jwk := must(jose.JSONWebKey{Key: must(rsa.GenerateKey(rand.Reader, 2048)), Algorithm: "RS256"}.MarshalJSON())
	if alg := must(keyfile.ParseSigner(jwk, nil)).Algorithm(); alg != "RS256" {
		t.Errorf("signs with %s", alg)
	}
}

func TestRefusals(t *testing.T) {
	key, other := must(pki.GenerateKey("ES256")), must(pki.GenerateKey("ES256"))
	private, _ := forms(key)
	_, otherD, _ := strings.Cut(jwkOf(other), `"d":`)
	ownPublic, _, _ := strings.Cut(jwkOf(key), `"d":`)
	for name, c := range map[string]struct{ file, want string }{
		"empty":         {" \n", "empty"},
		"prose":         {"this is not a key.", "no key found"},
		"binary":        {"\x30\x82\xff\x00", "no key found"},
		"other JSON":    {`{"name":"press"}`, "kty"},
		"fenced JSON":   {"```json\n" + jwkOf(key) + "\n```", "before the JWK"},
		"broken JSON":   {jwkOf(key)[:60], "not valid JSON"},
		"shared secret": {`{"kty":"oct","k":"AA"}`, "HMAC"},
		"empty set":     {`{"keys":[]}`, "empty"},
		"two keys":      {`{"keys":[` + jwkOf(key) + "," + jwkOf(other) + "]}", "2 private keys"},
		"mixed halves":  {ownPublic + `"d":` + otherD, "damaged"},
		"cut short":     {private["PKCS#8"][:100], "cut short"},
		"damaged PEM":   {pemOf("PRIVATE KEY", []byte("junk")), "damaged"},
		"weak RSA":      {pemOf("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(must(rsa.GenerateKey(rand.Reader, 1024)))), "1024 bits"},
		"old cipher":    {strings.Replace(private["PKCS#8"], "\n", "\nProc-Type: 4,ENCRYPTED\n", 1), "openssl pkcs8"},
		"PuTTY":         {"PuTTY-User-Key-File-3: ssh-ed25519", "PuTTYgen"},
		"huge":          {strings.Repeat("A", keyfile.MaxSize+1), "at most"},
	} {
		if _, err := keyfile.ParseSigner([]byte(c.file), nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestWrite(t *testing.T) {
	key := must(pki.GenerateKey(""))
	for name, passphrase := range map[string]string{"plain.key": "", "plain.JWK": "", "locked.key": "sesame"} {
		path := filepath.Join(t.TempDir(), name)
		if err := keyfile.Write(path, key, []byte(passphrase)); err != nil {
			t.Fatal(err)
		}
		written := must(os.ReadFile(path))
		if isJWK := written[0] == '{'; isJWK != strings.HasSuffix(name, "JWK") || bytes.Contains(written, []byte("ENCRYPTED")) != (passphrase != "") {
			t.Errorf("%s begins %q", name, written[:20])
		}
		if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %o", name, mode)
		}
		if err := keyfile.Write(path, must(pki.GenerateKey("")), nil); !errors.Is(err, fs.ErrExist) {
			t.Errorf("writing over %s: %v", name, err)
		}
		if s, err := keyfile.ReadSigner(path, saying(passphrase)); err != nil || s.ID() != idOf(key) {
			t.Errorf("%s: read %v, %v", name, s, err)
		}
	}
	path := filepath.Join(t.TempDir(), "locked.jwk")
	if err := keyfile.Write(path, key, []byte("sesame")); err == nil {
		t.Error("a JWK was written with no protection, though a passphrase was given")
	}
}

func FuzzParse(f *testing.F) {
	private, public := forms(must(pki.GenerateKey("ES256")))
	for _, files := range []map[string]string{private, public} {
		for _, file := range files {
			f.Add([]byte(file))
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if keys, err := keyfile.ParsePublic(file, nil); (err == nil) != (len(keys) > 0) {
			t.Errorf("got %d keys and %v", len(keys), err)
		}
	})
}

package keyfile_test

import (
	"bytes"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/ssh"

	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
}

// checkProtected expects a file that only "sesame" opens.
func checkProtected(t *testing.T, path string, want pki.KeyID) {
	t.Helper()
	if s, err := keyfile.ReadSigner(path, saying("sesame")); err != nil || s.ID() != want {
		t.Errorf("got %v, %v", s, err)
	}
	if _, err := keyfile.ReadSigner(path, saying("barley")); !errors.Is(err, keyfile.ErrWrongPassphrase) {
		t.Errorf("with the wrong passphrase: %v", err)
	}
	if _, err := keyfile.ReadSigner(path, nil); !errors.Is(err, keyfile.ErrPassphraseNeeded) {
		t.Errorf("with no passphrase: %v", err)
	}
}

func TestOpenSSL(t *testing.T) {
	openssl, dir, key := testneed.Program(t, "openssl", "openssl"), t.TempDir(), must(pki.GenerateKey(""))
	if err := keyfile.Write(filepath.Join(dir, "ours"), key, []byte("sesame")); err != nil {
		t.Fatal(err)
	}
	run(t, dir, openssl, "pkey", "-in", "ours", "-passin", "pass:sesame", "-out", "plain")
	for _, options := range []string{"", "-scrypt", "-v2 aes-128-cbc -v2prf hmacWithSHA1", "-v2 des3", "-outform DER"} {
		t.Run(options, func(t *testing.T) {
			run(t, dir, openssl, strings.Fields("pkcs8 -topk8 -in plain -out theirs -passout pass:sesame "+options)...)
			checkProtected(t, filepath.Join(dir, "theirs"), idOf(key))
		})
	}
}

func TestOpenSSH(t *testing.T) {
	keygen, dir := testneed.Program(t, "ssh-keygen", "openssh-client"), t.TempDir()
	for _, kind := range []string{"ed25519", "ecdsa"} {
		run(t, dir, keygen, "-t", kind, "-f", kind, "-N", "sesame", "-a", "2")
		path := filepath.Join(dir, kind)
		id := must(keyfile.ReadPublic(path+".pub", nil))[0].ID()
		checkProtected(t, path, id)
		if keys, err := keyfile.ReadPublic(path, nil); err != nil || keys[0].ID() != id {
			t.Errorf("the public half of a protected key: %v", err)
		}
	}
}

func encryptedPKCS8(kdf asn1.ObjectIdentifier, params any, ciphertext int) []byte {
	algorithm := func(id asn1.ObjectIdentifier, params any) pkix.AlgorithmIdentifier {
		return pkix.AlgorithmIdentifier{Algorithm: id, Parameters: asn1.RawValue{FullBytes: must(asn1.Marshal(params))}}
	}
	pbes2 := []any{algorithm(kdf, params), algorithm(pkcs8.AES256CBC.OID(), make([]byte, 16))}
	return must(asn1.Marshal([]any{algorithm(asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 13}, pbes2), make([]byte, ciphertext)}))
}

func TestCostIsBounded(t *testing.T) {
	pbkdf2, scrypt, salt := pkcs8.PBKDF2Opts{}.OID(), pkcs8.ScryptOpts{}.OID(), []byte("saltsalt")
	block := must(ssh.MarshalPrivateKeyWithPassphrase(must(pki.GenerateKey("")), "", []byte("sesame")))
	options := bytes.Index(block.Bytes, []byte("bcrypt")) + len("bcrypt")
	block.Bytes[options+4+4+16] = 0x7f // The top byte of the rounds, after two lengths and the salt.
	for name, c := range map[string]struct {
		file []byte
		want string
	}{
		"PBKDF2 rounds": {encryptedPKCS8(pbkdf2, []any{salt, 1 << 30}, 64), "limit"},
		"scrypt memory": {encryptedPKCS8(scrypt, []any{salt, 1 << 30, 8, 1}, 64), "limit"},
		"scrypt passes": {encryptedPKCS8(scrypt, []any{salt, 1 << 14, 8, 1 << 20}, 64), "limit"},
		"scrypt zero":   {encryptedPKCS8(scrypt, []any{salt, 1 << 14, 0, 1}, 64), "damaged"},
		"partial block": {encryptedPKCS8(pbkdf2, []any{salt, 1}, 63), "damaged"},
		"bcrypt rounds": {pem.EncodeToMemory(block), "limit"},
	} {
		_, err := keyfile.ParseSigner(c.file, func() ([]byte, error) { return nil, errors.New("it asked for the passphrase") })
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

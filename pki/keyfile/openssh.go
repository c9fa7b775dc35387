package keyfile

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
)

func fromOpenSSH(data []byte) ([]key, error) {
	var envelope struct {
		Cipher, KDF string
		KDFOptions  []byte
		Count       uint32
		Public      []byte
		Rest        []byte `ssh:"rest"`
	}
	rest, ok := bytes.CutPrefix(data, []byte("openssh-key-v1\x00"))
	if !ok || ssh.Unmarshal(rest, &envelope) != nil {
		return nil, errNotAKey
	}
	public, err := sshPublic(envelope.Public)
	if err != nil {
		return nil, err
	}
	file := pem.EncodeToMemory(&pem.Block{Type: "OPENSSH PRIVATE KEY", Bytes: data})
	if envelope.KDF == "none" {
		k, err := ssh.ParseRawPrivateKey(file)
		if err != nil {
			return nil, errNotAKey
		}
		return []key{plain(byValue(k))}, nil
	}
	var options struct {
		Salt   []byte
		Rounds uint32
	}
	if ssh.Unmarshal(envelope.KDFOptions, &options) != nil {
		return nil, errDamaged
	}
	if options.Rounds > maxBcryptRounds {
		return nil, fmt.Errorf("opening the key takes %d rounds of bcrypt; the limit is %d", options.Rounds, maxBcryptRounds)
	}
	return []key{locked(public, func(passphrase []byte) (any, error) {
		k, err := ssh.ParseRawPrivateKeyWithPassphrase(file, passphrase)
		if errors.Is(err, x509.IncorrectPasswordError) {
			return nil, ErrWrongPassphrase
		}
		if err != nil {
			return nil, fmt.Errorf("the key is damaged, or its cipher %.40q is not supported; try: ssh-keygen -p -Z aes256-ctr -f FILE", envelope.Cipher)
		}
		return byValue(k), nil
	})}, nil
}

// byValue undoes package ssh's habit of returning Ed25519 keys by pointer.
func byValue(k any) any {
	if p, ok := k.(*ed25519.PrivateKey); ok {
		return *p
	}
	return k
}

// sshPublic reads a public key or certificate in SSH's wire format.
func sshPublic(wire []byte) (crypto.PublicKey, error) {
	k, err := ssh.ParsePublicKey(wire)
	if err != nil {
		return nil, errNotAKey
	}
	if certificate, ok := k.(*ssh.Certificate); ok {
		k = certificate.Key
	}
	// A security key ("sk-") signs only in SSH's own framing.
	usable, ok := k.(ssh.CryptoPublicKey)
	if !ok || strings.HasPrefix(k.Type(), "sk-") {
		return nil, fmt.Errorf("an SSH key of type %q cannot be used; use Ed25519, ECDSA or RSA", k.Type())
	}
	return usable.CryptoPublicKey(), nil
}

func fromAuthorizedKeys(text []byte) ([]key, error) {
	var keys []key
	for line := range bytes.Lines(text) {
		if line = bytes.TrimSpace(line); len(line) == 0 || line[0] == '#' {
			continue
		}
		k, _, _, _, err := ssh.ParseAuthorizedKey(line)
		if err != nil {
			return nil, errNotAKey
		}
		public, err := sshPublic(k.Marshal())
		if err != nil {
			return nil, err
		}
		keys = append(keys, key{public: public})
	}
	if len(keys) == 0 {
		return nil, errNotAKey
	}
	return keys, nil
}

// fromRFC4716 reads the public key files of PuTTY and `ssh-keygen -e`.
func fromRFC4716(text string) ([]key, error) {
	var body strings.Builder
	continued := false
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if !continued && !strings.HasPrefix(line, "----") && !strings.Contains(line, ":") {
			body.WriteString(line)
		}
		continued = strings.HasSuffix(line, `\`)
	}
	wire, err := decodeBase64(body.String())
	if err != nil {
		return nil, errNotAKey
	}
	public, err := sshPublic(wire)
	return []key{{public: public}}, err
}

package keyfile

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

var errNotAKey = errors.New("no key found: expected a JWK, a JWK set, PEM, DER or an OpenSSH key")

// findKeys returns at least one key, or an error.
func findKeys(data []byte) ([]key, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("a key file may have at most %d bytes", MaxSize)
	}
	text, err := textfile.Clean(data)
	if err != nil {
		if keys, derErr := fromDER(data); !errors.Is(derErr, errNotAKey) {
			return keys, derErr
		}
		// A comment in some other encoding need not spoil the key beside it.
		text = bytes.ToValidUTF8(data, []byte("?"))
	}
	text = bytes.TrimSpace(text)
	switch {
	case len(text) == 0:
		return nil, errors.New("no key found: the file is empty")
	case text[0] == '{':
		return fromJSON(text)
	case bytes.Contains(text, []byte("-----BEGIN ")):
		return fromPEM(string(text))
	case bytes.HasPrefix(text, []byte("---- BEGIN SSH2 PUBLIC KEY")):
		return fromRFC4716(string(text))
	case bytes.Contains(text, []byte(`"kty"`)):
		return nil, errors.New("there is something before the JWK; the file must be one JSON object and nothing else")
	case bytes.HasPrefix(text, []byte("PuTTY-User-Key-File")):
		return nil, errors.New("this is a PuTTY key; export it from PuTTYgen in OpenSSH format")
	}
	if der, err := decodeBase64(string(text)); err == nil {
		return fromDER(der)
	}
	return fromAuthorizedKeys(text)
}

func decodeBase64(text string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
}

func fromJSON(text []byte) ([]key, error) {
	var set struct {
		Keys []strictjson.Raw `json:"keys"`
	}
	if strictjson.UnmarshalOpen(text, &set) != nil {
		// The decoder's reason might quote a character of the secret.
		return nil, errors.New("the JWK is not valid JSON: it is cut short, or has a stray character or a repeated member")
	}
	if set.Keys == nil {
		k, err := fromJWK(text)
		return []key{k}, err
	}
	// RFC 7517 has readers of a set pass over the keys that they cannot use.
	var keys []key
	reason := errors.New("the JWK set is empty")
	for _, member := range set.Keys {
		k, err := fromJWK(member)
		if err != nil {
			reason = err
			continue
		}
		keys = append(keys, k)
	}
	if len(keys) == 0 {
		return nil, reason
	}
	return keys, nil
}

func fromJWK(text []byte) (key, error) {
	var about struct {
		Type  string `json:"kty"`
		Curve string `json:"crv"`
	}
	if strictjson.UnmarshalOpen(text, &about) != nil || about.Type == "" {
		return key{}, errors.New("no key found: the JSON has neither kty, as a JWK does, nor keys, as a JWK set does")
	}
	if about.Type == "oct" {
		return key{}, errors.New("this is a shared secret (kty oct); HMAC is refused, so use a key pair")
	}
	var jwk jose.JSONWebKey
	if err := jwk.UnmarshalJSON(text); err != nil || !jwk.Valid() {
		return key{}, fmt.Errorf("the JWK (kty %.10q, crv %.12q) is damaged, or is not Ed25519, P-256, P-384, P-521 or RSA", about.Type, about.Curve)
	}
	if jwk.IsPublic() {
		return key{public: jwk.Key}, nil
	}
	k := plain(jwk.Key)
	k.public, k.alg = jwk.Public().Key, jwk.Algorithm
	return k, nil
}

// pemBlock is looser than encoding/pem, which passes silently over a block that
// has been indented, or joined into one line by a spreadsheet.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]{1,40})-----(.*?)-----END [A-Z0-9 ]{1,40}-----`)

func fromPEM(text string) ([]key, error) {
	blocks := pemBlock.FindAllStringSubmatch(text, -1)
	if len(blocks) != strings.Count(text, "-----BEGIN ") {
		return nil, errors.New("the PEM is cut short: a BEGIN line has no END line")
	}
	var keys []key
	inChain := false
	for _, block := range blocks {
		label, body := block[1], block[2]
		// The certificates after the first are its issuers', whose keys must
		// not come to stand for the holder's.
		if label == "EC PARAMETERS" || label == "CERTIFICATE" && inChain {
			continue
		}
		inChain = inChain || label == "CERTIFICATE"
		found, err := fromBlock(label, body)
		if err != nil {
			return nil, err
		}
		keys = append(keys, found...)
	}
	if len(keys) == 0 {
		return nil, errNotAKey
	}
	return keys, nil
}

func fromBlock(label, body string) ([]key, error) {
	if strings.Contains(body, "Proc-Type:") {
		return nil, errors.New("the key has OpenSSL's old, weak encryption; convert it with: openssl pkcs8 -topk8 -in OLD -out NEW")
	}
	unusable := fmt.Errorf("the PEM block %q is damaged, or is not an Ed25519, P-256, P-384, P-521 or RSA key", label)
	der, err := decodeBase64(body)
	if err != nil {
		return nil, unusable
	}
	parse := fromDER
	if label == "OPENSSH PRIVATE KEY" {
		parse = fromOpenSSH
	}
	keys, err := parse(der)
	if errors.Is(err, errNotAKey) {
		return nil, unusable
	}
	return keys, err
}

// fromDER tries each structure in turn, since labels are often wrong and no
// bytes fit two of them.
func fromDER(der []byte) ([]key, error) {
	if k, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return []key{plain(k)}, nil
	}
	if k, err := x509.ParseECPrivateKey(der); err == nil {
		return []key{plain(k)}, nil
	}
	if k, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return []key{plain(k)}, nil
	}
	if k, err := x509.ParsePKIXPublicKey(der); err == nil {
		return []key{{public: k}}, nil
	}
	if k, err := x509.ParsePKCS1PublicKey(der); err == nil {
		return []key{{public: k}}, nil
	}
	if c, err := x509.ParseCertificate(der); err == nil && c.PublicKey != nil {
		return []key{{public: c.PublicKey}}, nil
	}
	return fromEncryptedPKCS8(der)
}

package cli

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

// A cookbookExample is one of RFC 7520, 7797 or 8037.
type cookbookExample struct {
	Input struct {
		Payload string
		Key     map[string]any
		Alg     string
	}
	Output map[string]json.RawMessage
}

func TestJOSECookbook(t *testing.T) {
	dir := testneed.Vectors(t, "jose-cookbook")
	verified := 0
	for _, pattern := range []string{"jws/*.json", "curve25519/jws.json", "rfc7797/*.json"} {
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		if err != nil {
			t.Fatal(err)
		}
		for _, path := range paths {
			var example cookbookExample
			if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &example) != nil {
				t.Fatalf("%s cannot be read: %v", path, err)
			}
			for serialisation := range example.Output {
				t.Run(filepath.Base(path)+"/"+serialisation, func(t *testing.T) {
					if strings.HasPrefix(example.Input.Alg, "HS") {
						example.expectRefusal(t, serialisation, filepath.Join(dir, "jwk", "3_3.rsa_public_key.json"))
						return
					}
					example.expectVerified(t, serialisation)
					verified++
				})
			}
		}
	}
	if verified < 9 {
		t.Errorf("%d examples were checked; RSA, ECDSA and Ed25519 have three serialisations each", verified)
	}
}

func cookbookFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (e cookbookExample) jws(serialisation string) []byte {
	var compact string
	if json.Unmarshal(e.Output[serialisation], &compact) == nil {
		return []byte(compact)
	}
	return e.Output[serialisation]
}

func (e cookbookExample) keyFile(t *testing.T, without ...string) string {
	t.Helper()
	key := maps.Clone(e.Input.Key)
	for _, name := range without {
		delete(key, name)
	}
	data, err := json.Marshal(key)
	if err != nil {
		t.Fatal(err)
	}
	return cookbookFile(t, data)
}

func (e cookbookExample) expectVerified(t *testing.T, serialisation string) {
	jws := e.jws(serialisation)
	payload := base64.RawURLEncoding.EncodeToString([]byte(e.Input.Payload))
	tampered := strings.Replace(string(jws), payload, "AAAA"+payload, 1)
	for _, key := range []string{e.keyFile(t), e.keyFile(t, "d", "p", "q", "dp", "dq", "qi")} {
		if status, output := runLine("verify", "--signer", key, cookbookFile(t, jws)); status != statusYes {
			t.Errorf("status %d: %s", status, output)
		}
		if status, output := runLine("verify", "--signer", key, cookbookFile(t, []byte(tampered))); status != statusNo {
			t.Errorf("with another payload, status %d: %s", status, output)
		}
	}
}

// expectRefusal tries HMAC with its own secret, and with a public key.
func (e cookbookExample) expectRefusal(t *testing.T, serialisation, publicKey string) {
	jws := cookbookFile(t, e.jws(serialisation))
	for _, key := range []string{e.keyFile(t), publicKey} {
		if status, output := runLine("verify", "--signer", key, jws); status == statusYes || !strings.Contains(output, "HMAC") {
			t.Errorf("status %d: %s", status, output)
		}
	}
}

package sdk

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/counterfoil/counterfoil/chain/fabric/internal/standin"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
)

func must[T any](v T, err error) T { return witnesstest.Must(v, err) }

// asWindowsSaves returns UTF-16 with a byte order mark and CRLF.
func asWindowsSaves(text []byte) (saved []byte) {
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(string(text), "\n", "\r\n"))) {
		saved = binary.LittleEndian.AppendUint16(saved, unit)
	}
	return saved
}

func walletFile(id Identity) []byte {
	return must(json.Marshal(map[string]any{
		"type": "X.509", "mspId": standin.MSPID, "credentials": map[string]string{"certificate": string(id.certificate), "privateKey": string(id.key)},
	}))
}

func TestIdentities(t *testing.T) {
	msp := standin.Start(t, nil).MSP
	id, other := must(ReadIdentity(msp)), must(ReadIdentity(standin.Start(t, nil).MSP))
	put := func(dir, name string, data []byte) string {
		return must(filepath.Join(dir, name), os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	want := func(path, failure string) {
		t.Helper()
		got, err := ReadIdentity(path)
		if failure == "" && (err != nil || !bytes.Equal(got.key, id.key)) || failure != "" && !strings.Contains(fmt.Sprint(err), failure) {
			t.Errorf("%s: got %v, want %q", path, err, failure)
		}
		if strings.Contains(fmt.Sprintf("%v %s", err, got), "PRIVATE") {
			t.Errorf("%s: the key is printed", path)
		}
	}
	put(msp, "keystore/0_sk", other.key)
	put(msp, "signcerts/.DS_Store", nil)
	want(msp, "")
	put(msp, "keystore/priv_sk", other.key)
	want(msp, "no key for its certificate")

	wallet := t.TempDir()
	want(wallet, "neither")
	file := put(wallet, "a.id", asWindowsSaves(walletFile(id)))
	want(wallet, "")
	want(put(wallet, "b.id", walletFile(Identity{certificate: id.certificate, key: other.key})), "not a pair")
	want(wallet, "has 2 identities")
	want(file, "")
	curve := "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"
	want(put(wallet, "b.id", walletFile(Identity{certificate: id.certificate, key: append([]byte(curve), id.key...)})), "")
	want(put(wallet, "b.id", append(walletFile(id), ',')), "not valid JSON")
	want(put(wallet, "key.pem", id.key), "not a wallet's identity")
}

const jsonProfile = `{
	"client": {"organization": "Org1", "logging": {"level": "loud"}, "tlsCerts": {"systemCertPool": true}},
	"organizations": {"Org1": {"mspid": "Org1MSP", "peers": ["peer0.org1.test"]}},
	"peers": {"peer0.org1.test": {"url": "grpcs://127.0.0.1:1"}}
}`

// Open contacts nobody.
func TestProfiles(t *testing.T) {
	t.Setenv("FABRIC_SDK_CLIENT_LOGGING_LEVEL", "loud")
	f := standin.Start(t, nil)
	id, yaml := must(parseWalletFile(walletFile(must(ReadIdentity(f.MSP))))), string(must(os.ReadFile(f.Profile)))
	for text, failure := range map[string]string{
		jsonProfile:                          "",
		string(asWindowsSaves([]byte(yaml))): "",
		"":                                   "client.organization",
		strings.Replace(yaml, "grpcs:", "grpc:", 1):                                                 "only with TLS",
		strings.Replace(jsonProfile, "{", `{"name": "\ud83c\udfed",`, 1):                            "",
		strings.ReplaceAll(yaml, "grpcs://", ""):                                                    "",
		strings.Replace(yaml, "grpcs:", "tcp:", 1):                                                  "only with TLS",
		strings.Replace(yaml, `{url: "grpcs://`, `{grpcOptions: {allow-insecure: true}, url: "`, 1): "only with TLS",
		strings.Replace(yaml, "[peer0.", "[peer1.", 1):                                              "none of the channel's peers",
		strings.Replace(yaml, "Org1}", "Org1, Logging: {level: loud}}", 1):                          "malformed",
		yaml[:strings.Index(yaml, "orderers:")]:                                                     "lists no orderers",
		"a: [":                                                                                      "line 1",
		yaml + "client: {}\n":                                                                       "already defined",
		strings.Replace(yaml, "organization: Org1", "organization: Org2", 1):                        `must list "Org2"`,
		strings.Replace(yaml, "Org1MSP", "Org2MSP", 1):                                              `the identity is of "Org1MSP"`,
	} {
		c, err := Open(Config{Profile: []byte(text), Identity: id, Channel: standin.Channel, Writes: !strings.HasPrefix(text, "{")})
		if err == nil {
			c.Close()
		}
		if (err == nil) != (failure == "") || !strings.Contains(fmt.Sprint(err), failure) {
			t.Errorf("got %v, want %q, for:\n%s", err, failure, text)
		}
	}
}

func FuzzProfile(f *testing.F) {
	f.Add([]byte(jsonProfile))
	f.Add([]byte("client: {organization: A}\norganizations: {A: {mspid: a, peers: [p]}}\nchannels: {audit: {peers: {q: {}}}}\norderers: {o: {}}"))
	f.Fuzz(func(t *testing.T, text []byte) {
		once, err := readProfile(Config{Profile: text, Channel: "audit"}, "scratch")
		if err != nil {
			return
		}
		if twice, err := readProfile(Config{Profile: once.text, Channel: "audit"}, "scratch"); err != nil || twice.organisation != once.organisation {
			t.Fatalf("what was completed does not read back: %v\n%s", err, once.text)
		}
	})
}

func FuzzWalletFile(f *testing.F) {
	f.Add(walletFile(must(ReadIdentity(standin.Start(f, nil).MSP))))
	f.Fuzz(func(t *testing.T, text []byte) {
		id, err := parseWalletFile(text)
		if err != nil {
			return
		}
		if again, err := parseWalletFile(walletFile(id)); err != nil || !bytes.Equal(again.key, id.key) {
			t.Fatalf("the identity does not read back: %v", err)
		}
	})
}

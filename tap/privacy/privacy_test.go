package privacy_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

var body = []byte(`{"open":true}`)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, patterns ...string) (*privacy.Keyring, string) {
	t.Helper()
	var rules []privacy.Rule
	for _, p := range patterns {
		rules = append(rules, privacy.Rule{Topic: p})
	}
	dir := filepath.Join(t.TempDir(), "keyring")
	k, err := privacy.Create(dir, rules...)
	check(t, err)
	return k, dir
}

func conceal(t *testing.T, k *privacy.Keyring, topic string) *entry.Message {
	t.Helper()
	m := entry.Sighting(topic, body, "", time.Now())
	check(t, k.Conceal(m))
	return m
}

// everything returns the names and contents of all files under dir.
func everything(t *testing.T, dir string) (all string) {
	t.Helper()
	check(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		check(t, err)
		info, err := d.Info()
		check(t, err)
		if runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		data, _ := os.ReadFile(path)
		all += d.Name() + string(data)
		return nil
	}))
	return all
}

func TestNothingNamesThePerson(t *testing.T) {
	// The broad rule comes first, and must not shadow the narrow one.
	k, dir := create(t, "factory/#", "factory.badge.{Person}.{hidden}.#")
	m := entry.Sighting("factory/badge/alice/clinic/door/alice", body, "", time.Now())
	m.Fields = entry.Fields{BrokerUser: "alice", Vhost: "alice", Queue: "mqtt-subscription-aliceqos1", Conversation: "visit-alice"}
	check(t, k.Conceal(m))
	claim, err := m.AppendClaim(nil)
	check(t, err)
	plain := sha256.Sum256(body)
	for _, leak := range [][]byte{[]byte("alice"), []byte("clinic"), plain[:]} {
		if bytes.Contains(claim, leak) || strings.Contains(everything(t, dir), string(leak)) {
			t.Errorf("%q shows in %+v or in the keyring", leak, m)
		}
	}
	if id, err := k.Person("alice"); err != nil || id != m.Keyed.Secret || m.Size != 0 || !strings.Contains(m.Topic, "/door/") {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestOneSecretForEachPersonOrRule(t *testing.T) {
	k, _ := create(t, "factory/badge/{person}", "factory/health/+/{person}", "factory/door/#")
	secret := func(topic string) entry.SecretID { return conceal(t, k, topic).Keyed.Secret }
	alice, door := secret("factory/badge/alice"), secret("factory/door/1")
	if secret("factory/health/pulse/alice") != alice || secret("factory/door/2") != door {
		t.Error("a person or a rule has two secrets")
	}
	if secret("factory/badge/bob") == alice || door == alice {
		t.Error("a secret is shared")
	}
	if m := conceal(t, k, "factory/press/7"); m.Keyed != nil {
		t.Errorf("a topic without a rule was concealed: %+v", m)
	}
}

func TestProcessesAgreeOnANewSecret(t *testing.T) {
	_, dir := create(t, "factory/{person}")
	claims := make([]*entry.Message, 8)
	var all sync.WaitGroup
	for i := range claims {
		k, err := privacy.Open(dir)
		check(t, err)
		claims[i] = entry.Sighting("factory/alice", body, "", time.Now())
		all.Go(func() {
			if err := k.Conceal(claims[i]); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	for _, m := range claims {
		if m.Digest != claims[0].Digest {
			t.Fatal("two secrets were used for one person")
		}
	}
}

func TestHoldersGetOnlyTheSecretsThatCouldApply(t *testing.T) {
	k, dir := create(t, "factory/badge/{person}", "factory/door/#")
	for i := range 20 {
		conceal(t, k, fmt.Sprint("factory/badge/p", i))
	}
	door, p7 := conceal(t, k, "factory/door/1").Keyed.Secret, conceal(t, k, "factory/badge/p7").Keyed.Secret
	exported := filepath.Join(t.TempDir(), "p7.secret")
	check(t, k.Export(p7, exported))
	if k.Export(door, exported) == nil {
		t.Error("an export was overwritten")
	}
	text, err := os.ReadFile(exported)
	check(t, err)
	check(t, os.WriteFile(exported, []byte("\uFEFF"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600))
	// Old entries must still open after the rules have changed.
	check(t, os.WriteFile(filepath.Join(dir, "rules.toml"), []byte("[[rule]]\ntopic = 'factory/other'\n"), 0o600))
	for _, c := range []struct {
		path, topic string
		want        entry.SecretID
	}{{dir, "factory/badge/p7", p7}, {dir, "factory/door/9", door}, {dir, "", door}, {exported, "factory/badge/p7", p7}, {exported, "", p7}} {
		held, err := privacy.Load(c.path)
		check(t, err)
		if got, err := held.For(c.topic); err != nil || len(got) != 1 || got[0].ID() != c.want {
			t.Errorf("%s for %q: got %v, %v", c.path, c.topic, got, err)
		}
		if got, found, err := held.ByID(c.want); err != nil || !found || got.ID() != c.want {
			t.Errorf("%s by id: got %v, %v", c.path, got, err)
		}
	}
}

func TestErase(t *testing.T) {
	running, dir := create(t, "factory/{person}")
	before, bob := conceal(t, running, "factory/alice"), conceal(t, running, "factory/bob")
	id := before.Keyed.Secret
	held, err := privacy.Load(dir)
	check(t, err)
	secret, _, err := held.ByID(id)
	check(t, err)
	if !strings.Contains(everything(t, dir), hex.EncodeToString(secret[:])) {
		t.Fatal("the secret is not on disk in the form that this test looks for")
	}
	other, err := privacy.Open(dir)
	check(t, err)
	check(t, other.Export(id, filepath.Join(t.TempDir(), "copy")))
	for range 2 {
		if e, err := other.Erase(id); err != nil || e != (privacy.Erasure{ID: id, Exported: true}) {
			t.Fatalf("got %+v, %v", e, err)
		}
	}
	if strings.Contains(everything(t, dir), hex.EncodeToString(secret[:])) {
		t.Error("the secret is still on disk")
	}
	if _, err := other.Person("alice"); !errors.Is(err, privacy.ErrNoSecret) {
		t.Errorf("the person is still known: %v", err)
	}
	if after := conceal(t, running, "factory/alice"); after.Keyed.Secret == id || after.Topic == before.Topic || after.Digest == before.Digest {
		t.Error("a running observer still uses the secret")
	}
	if conceal(t, running, "factory/bob").Digest != bob.Digest {
		t.Error("another person's secret changed")
	}
	check(t, other.MarkLogged(id, 42))
	if all, err := running.Erasures(); err != nil || len(all) != 1 || all[0].Index != 42 {
		t.Errorf("got %+v, %v", all, err)
	}
}

func TestAnInterruptedErasureIsCompleted(t *testing.T) {
	k, dir := create(t, "factory/{person}")
	id := conceal(t, k, "factory/alice").Keyed.Secret
	files, err := filepath.Glob(filepath.Join(dir, "people", "*"))
	check(t, err)
	text, err := os.ReadFile(files[0])
	check(t, err)
	// One crash left a second name for the file, and another came after the rename.
	check(t, os.Link(files[0], filepath.Join(dir, "people", ".foil-1.tmp")))
	check(t, os.Rename(files[0], filepath.Join(dir, "erased", id.String()+".doomed")))
	if all, err := k.Erasures(); err != nil || len(all) != 1 || all[0] != (privacy.Erasure{ID: id}) {
		t.Errorf("got %+v, %v", all, err)
	}
	if strings.Contains(everything(t, dir), string(text)) {
		t.Error("the secret is still on disk")
	}
}

func TestADamagedKeyringConcealsNothingAnew(t *testing.T) {
	k, dir := create(t, "factory/{person}")
	conceal(t, k, "factory/alice")
	files, err := filepath.Glob(filepath.Join(dir, "people", "*"))
	check(t, err)
	check(t, os.Truncate(files[0], 40))
	if err := k.Conceal(entry.Sighting("factory/alice", body, "", time.Now())); err == nil {
		t.Error("a damaged secret was replaced")
	}
	check(t, os.RemoveAll(dir))
	if err := k.Conceal(entry.Sighting("factory/bob", body, "", time.Now())); err == nil {
		t.Error("a secret was used that could not be saved")
	}
	if _, err := privacy.Open(dir); err == nil || !strings.Contains(err.Error(), "foil keyring init") {
		t.Errorf("got %v", err)
	}
}

func TestRulesFile(t *testing.T) {
	_, dir := create(t, "factory/#")
	if _, err := privacy.Create(dir, privacy.Rule{Topic: "factory/x"}); err == nil {
		t.Error("a keyring was made over another")
	}
	for text, want := range map[string]string{
		"\uFEFF[[rule]]\r\ntopic = 'a/{hidden}'\r\nplain_digest = true\r\n": "",
		"": "no rules",
		"[[rule]]\ntopic = 'a/b'\ndigest = false":                      `line 3: unknown setting "rule.digest"`,
		"[[rule]]\ntopic = a/b":                                        "line 2",
		"[[rule]]\ntopic = '{person}/b'":                               "owner",
		"[[rule]]\ntopic = 'a/{user}'":                                 "not understood",
		"[[rule]]\ntopic = 'a/badge-{person}'":                         "whole level",
		"[[rule]]\ntopic = 'a/{person}/{person}'":                      "twice",
		"[[rule]]\ntopic = 'a/+'\nplain_digest = true":                 "conceals nothing",
		"[[rule]]\ntopic = '" + strings.Repeat("a/", 32) + "{hidden}'": "first 32 levels",
	} {
		check(t, os.WriteFile(filepath.Join(dir, "rules.toml"), []byte(text), 0o600))
		k, err := privacy.Open(dir)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
		if err == nil {
			if m := conceal(t, k, "a/b"); m.Digest != sha256.Sum256(body) || m.Topic == "a/b" || !k.PlainDigests() {
				t.Errorf("got %+v", m)
			}
		}
	}
}

func Example() {
	dir, _ := os.MkdirTemp("", "keyring")
	defer os.RemoveAll(dir)
	keyring, err := privacy.Create(dir, privacy.Rule{Topic: "factory/badge/{person}/#"})
	if err != nil {
		panic(err)
	}
	claim := entry.Sighting("factory/badge/alice/door", []byte(`{"open":true}`), "", time.Now())
	if err := keyring.Conceal(claim); err != nil {
		panic(err)
	}
	fmt.Println("the ledger sees the name:", strings.Contains(claim.Topic, "alice"))

	if _, err := keyring.Erase(claim.Keyed.Secret); err != nil {
		panic(err)
	}
	_, err = keyring.Person("alice")
	fmt.Println(err)
	// Output:
	// the ledger sees the name: false
	// the keyring holds no such secret
}

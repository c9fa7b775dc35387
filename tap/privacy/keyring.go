// Package privacy keeps guessable digests, and topic levels that name people,
// off the ledger.
//
// An observer passes each claim through a [Keyring], whose rules say what to
// replace by keyed hashes. Holders of the right secret ([Load]) get and verify
// receipts as usual. Once a secret is erased, its entries stay in the log, which
// still verifies, but nobody can compute those hashes again.
//
// A keyring is a directory:
//
//	rules.toml     what to conceal
//	names.secret   keys the names of the files below, so that a listing shows no person
//	people/NAME    a secret for each person
//	topics/NAME    a secret for each rule that names no person
//	erased/ID.*    a record of each erasure, holding only the secret's public id
package privacy

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/disk"
)

const (
	rulesName = "rules.toml"
	namesName = "names.secret"
	peopleDir = "people"
	topicsDir = "topics"
	erasedDir = "erased"
)

// A Keyring holds the rules and secrets of one or more observers. Any number of
// goroutines and processes may use it at once. It reads its rules when opened,
// and a secret each time that it needs one, so an erasure holds at once.
type Keyring struct {
	dir   string
	rules []rule
	names entry.Secret
}

// Create makes a keyring in dir, which must not hold one already.
func Create(dir string, rules ...Rule) (*Keyring, error) {
	if _, err := compile(rules); err != nil {
		return nil, err
	}
	text, err := toml.Marshal(rulesFile{rules})
	if err != nil {
		return nil, err
	}
	rulesPath := filepath.Join(dir, rulesName)
	if _, err := os.Lstat(rulesPath); err == nil {
		return nil, fmt.Errorf("%s is a keyring already; to change its rules, edit %s", dir, rulesPath)
	}
	for _, sub := range []string{peopleDir, topicsDir, erasedDir} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o700); err != nil {
			return nil, err
		}
	}
	// The rules come last: until they exist, Create may be run again.
	if err := write(newStored(filepath.Join(dir, namesName), "")); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := disk.WriteNew(rulesPath, text, 0o600); err != nil {
		return nil, err
	}
	if err := disk.SyncDir(filepath.Dir(filepath.Clean(dir))); err != nil {
		return nil, err
	}
	return Open(dir)
}

// Open opens a keyring. It creates nothing: a mistyped path must not start a
// second set of secrets.
func Open(dir string) (*Keyring, error) {
	rules, err := readRules(filepath.Join(dir, rulesName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a keyring, as it has no %s; make one with `foil keyring init`", dir, rulesName)
	}
	if err != nil {
		return nil, err
	}
	names, err := readStored(filepath.Join(dir, namesName))
	if err != nil {
		return nil, fmt.Errorf("the keyring's secrets cannot be found without %s: %w", namesName, err)
	}
	return &Keyring{dir: dir, rules: rules, names: names.secret}, nil
}

// PlainDigests reports whether any rule leaves digests unkeyed.
func (k *Keyring) PlainDigests() bool {
	for _, r := range k.rules {
		if !r.digest {
			return true
		}
	}
	return false
}

// Conceal applies the rules to a finished claim, making a secret if need be.
// The secret is on stable storage before it is used. After an error the claim
// must not be logged. A nil Keyring conceals nothing.
func (k *Keyring) Conceal(m *entry.Message) error {
	if k == nil {
		return nil
	}
	r, path, found := k.plan(m.Topic)
	if !found {
		return nil
	}
	secret, err := obtain(path, r.pattern)
	if err != nil {
		return fmt.Errorf("concealing a message: %w", err)
	}
	if err := secret.Conceal(m, r.digest, r.levels); err != nil {
		return err
	}
	// Logins, MQTT queue names and conversation ids are often built from the
	// very name that the topic hides, and they link entries across an erasure.
	for _, field := range []*string{&m.BrokerUser, &m.Vhost, &m.Queue, &m.Conversation} {
		*field = Field(secret, *field)
	}
	return nil
}

// plan returns what to conceal on topic t, and where the secret belongs. For a
// person, the pattern is empty and every level that repeats the name is keyed.
func (k *Keyring) plan(t string) (r rule, path string, found bool) {
	if r, found = merge(k.rules, t); !found {
		return r, "", false
	}
	if r.person == 0 {
		return r, k.rulePath(r.pattern), true
	}
	levels := strings.Split(t, "/")
	for i := 1; i < min(len(levels), maxLevels); i++ {
		if levels[i] == levels[r.person] {
			r.levels |= 1 << i
		}
	}
	r.pattern = ""
	return r, k.personPath(levels[r.person]), true
}

// Field returns a broker user, vhost, queue or conversation id as it stands in a
// claim concealed under s: a tilde and the first 12 bytes, in hexadecimal, of
// HMAC-SHA-256 of "field", a zero byte and the value.
func Field(s entry.Secret, value string) string {
	if value == "" {
		return ""
	}
	return "~" + hex.EncodeToString(mac(s, "field", value)[:12])
}

func mac(s entry.Secret, label, value string) []byte {
	h := hmac.New(sha256.New, s[:])
	h.Write([]byte(label + "\x00" + value))
	return h.Sum(nil)
}

func (k *Keyring) personPath(person string) string { return k.path(peopleDir, person) }
func (k *Keyring) rulePath(pattern string) string  { return k.path(topicsDir, pattern) }

func (k *Keyring) path(sub, name string) string {
	return filepath.Join(k.dir, sub, hex.EncodeToString(mac(k.names, sub, name)[:16]))
}

// obtain returns the secret at path, and makes it if there is none. It tries
// again if another process made it first or was erasing it as it was read.
func obtain(path, topics string) (entry.Secret, error) {
	var err error
	for range 4 {
		var s *stored
		if s, err = readStored(path); errors.Is(err, fs.ErrNotExist) {
			s = newStored(path, topics)
			err = write(s)
		}
		if err == nil {
			return s.secret, nil
		}
		if !errors.Is(err, fs.ErrExist) && !errors.Is(err, errDamaged) {
			break
		}
	}
	return entry.Secret{}, err
}

func write(s *stored) error {
	data, err := s.marshal()
	if err != nil {
		return err
	}
	return disk.WriteNew(s.path, data, 0o600)
}

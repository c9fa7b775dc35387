package privacy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// ErrNoSecret means that the keyring has no such secret: it was never made, or
// it has been erased.
var ErrNoSecret = errors.New("the keyring holds no such secret")

// List describes the keyring's secrets, those of rules first.
func (k *Keyring) List() ([]Info, error) {
	all, err := k.readAll(topicsDir, peopleDir)
	infos := make([]Info, len(all))
	for i, s := range all {
		infos[i] = s.Info
	}
	return infos, err
}

// Person returns the id of a person's secret. The person is spelled as in topics.
func (k *Keyring) Person(person string) (entry.SecretID, error) {
	if strings.ContainsAny(person, "./") {
		return entry.SecretID{}, errors.New("a person is one level of a topic, and both . and / end a level; give the part that the rule's {person} matched")
	}
	return idAt(k.personPath(topic.FromWire(person)))
}

// Topics returns the id of the secret of the rule with this pattern.
func (k *Keyring) Topics(pattern string) (entry.SecretID, error) {
	r, err := Rule{Topic: pattern}.compile()
	if err != nil {
		return entry.SecretID{}, err
	}
	if r.person != 0 {
		return entry.SecretID{}, fmt.Errorf("%q has a secret for each person; name the person instead", pattern)
	}
	return idAt(k.rulePath(r.pattern))
}

func idAt(path string) (entry.SecretID, error) {
	s, err := readStored(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = ErrNoSecret
	}
	if err != nil {
		return entry.SecretID{}, err
	}
	return s.ID, nil
}

// Export writes one secret to a new private file, for a holder to [Load]. The
// keyring remembers that it did, since erasing the secret cannot reach the copy.
func (k *Keyring) Export(id entry.SecretID, path string) error {
	s, err := k.byID(id)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists, and is never overwritten; choose another name", path)
	}
	if err := k.record(id, markExported, nil); err != nil {
		return err
	}
	s.path = path
	return write(s)
}

// byID passes over damaged files if it finds the secret in another.
func (k *Keyring) byID(id entry.SecretID) (*stored, error) {
	all, err := k.readAll(topicsDir, peopleDir)
	if i := slices.IndexFunc(all, func(s *stored) bool { return s.ID == id }); i >= 0 {
		return all[i], nil
	}
	if err == nil {
		err = ErrNoSecret
	}
	return nil, err
}

// readAll returns what it could read, and an error if that was not everything.
func (k *Keyring) readAll(subs ...string) (all []*stored, failed error) {
	for _, sub := range subs {
		files, err := os.ReadDir(filepath.Join(k.dir, sub))
		if err != nil {
			return all, err
		}
		for _, file := range files {
			if strings.HasPrefix(file.Name(), ".") {
				continue
			}
			s, err := readStored(filepath.Join(k.dir, sub, file.Name()))
			if err == nil {
				all = append(all, s)
			} else if failed == nil && !errors.Is(err, fs.ErrNotExist) {
				failed = err
			}
		}
	}
	return all, failed
}

// candidates goes by the secrets that exist, not by the rules, which may have
// changed since a message was logged. Any level of t could be a person.
func (k *Keyring) candidates(t string) ([]*stored, error) {
	found, err := k.readAll(topicsDir)
	if err != nil {
		return nil, err
	}
	levels := strings.Split(t, "/")
	for _, level := range levels[1:min(len(levels), maxLevels)] {
		s, err := readStored(k.personPath(level))
		if err == nil {
			found = append(found, s)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return found, nil
}

// Secrets are what a holder has: exported secrets and whole keyrings. A nil
// *Secrets is empty.
type Secrets struct {
	files    []*stored
	keyrings []*Keyring
}

// Load reads secrets. Each path is an exported secret or a keyring's directory.
func Load(paths ...string) (*Secrets, error) {
	var s Secrets
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			k, err := Open(path)
			if err != nil {
				return nil, err
			}
			s.keyrings = append(s.keyrings, k)
			continue
		}
		file, err := readStored(path)
		if err != nil {
			return nil, err
		}
		s.files = append(s.files, file)
	}
	return &s, nil
}

// For returns the few secrets that could conceal a message on topic t. If the
// topic is not known, t is "", and the secrets of a keyring's people are left out.
func (s *Secrets) For(t string) ([]entry.Secret, error) {
	if s == nil {
		return nil, nil
	}
	var all []*stored
	for _, k := range s.keyrings {
		found, err := k.candidates(t)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	var secrets []entry.Secret
	for _, c := range append(all, s.files...) {
		if (t == "" || c.Topics == "" || topic.Match(c.Topics, t)) && !slices.Contains(secrets, c.secret) {
			secrets = append(secrets, c.secret)
		}
	}
	return secrets, nil
}

// Concealment says how a keyring in hand would conceal a new message on topic t,
// so that a lookup need not show a node the plain form. It is nil if no keyring
// covers t. The error is ErrNoSecret if one does but has yet to make the secret.
func (s *Secrets) Concealment(t string) (*entry.Keyed, error) {
	if s == nil {
		return nil, nil
	}
	for _, k := range s.keyrings {
		if r, path, found := k.plan(t); found {
			id, err := idAt(path)
			if err != nil {
				return nil, err
			}
			return &entry.Keyed{Secret: id, Digest: r.digest, Levels: r.levels}, nil
		}
	}
	return nil, nil
}

// ByID returns the secret that an entry names. It may read a whole keyring.
func (s *Secrets) ByID(id entry.SecretID) (secret entry.Secret, found bool, err error) {
	if s == nil {
		return secret, false, nil
	}
	for _, file := range s.files {
		if file.ID == id {
			return file.secret, true, nil
		}
	}
	for _, k := range s.keyrings {
		file, err := k.byID(id)
		if err == nil {
			return file.secret, true, nil
		}
		if !errors.Is(err, ErrNoSecret) {
			return secret, false, err
		}
	}
	return secret, false, nil
}

package guard

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/tap/guard/internal/journal"
)

// A release is asked for by a file beside the journals, which only the guard writes.
const releasePrefix = "release-"

// An Ownership says whose a queue, an exchange or an MQTT client id is.
type Ownership struct {
	Vhost string `json:"vhost"`
	Kind  string `json:"kind"` // "queue", "exchange" or "client".
	Name  string `json:"name"`
	// Owner is a subject or, if Common is set, a member.
	Owner  string `json:"owner"`
	Common bool   `json:"common,omitzero"`
}

// Owners lists what is owned at the named broker, whether or not the guard is running.
func (c Config) Owners(name string) ([]Ownership, error) {
	b, err := c.broker(name)
	if err != nil {
		return nil, err
	}
	claims, err := journal.Read[object, claim](c.dirOf(b, b.mode(), "owners"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no guard has run with these settings: %w", err)
	}
	all := make([]Ownership, 0, len(claims))
	for o, held := range claims {
		all = append(all, Ownership{o.Vhost, o.Kind, o.Name, held.Owner, held.Common})
	}
	slices.SortFunc(all, func(a, b Ownership) int {
		return cmp.Or(cmp.Compare(a.Vhost, b.Vhost), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	return all, err
}

// Release asks the guard to take something from its owner, who is disconnected, so
// that another subject can have it. The guard does so at its next sweep or start.
func (c Config) Release(name string, o Ownership) error {
	b, err := c.broker(name)
	if err != nil {
		return err
	}
	data, err := json.Marshal(o)
	if err != nil {
		return err
	}
	return disk.WriteNew(c.dirOf(b, b.mode(), releasePrefix+rand.Text()), data, 0o644)
}

func (s *site) takeReleases() error {
	files, err := os.ReadDir(s.path(""))
	for _, file := range files {
		if strings.HasPrefix(file.Name(), releasePrefix) {
			err = errors.Join(err, s.release(s.path(file.Name())))
		}
	}
	return err
}

func (s *site) release(path string) error {
	var asked Ownership
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &asked)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	objects := []object{{asked.Vhost, asked.Kind, asked.Name}}
	if asked.Kind == kindClient {
		for _, queue := range sessionQueues(asked.Name) {
			objects = append(objects, object{asked.Vhost, kindQueue, queue})
		}
	}
	s.mu.Lock()
	for _, o := range objects {
		// After a crash the request is read again, and must not hit the next owner.
		if held, _ := s.claims.Get(o); held.Owner == asked.Owner {
			s.ordered[held.User] = "the broker's operator has taken a " + asked.Kind + " from it"
			s.log.Info("released", "vhost", o.Vhost, o.Kind, o.Name, "owner", held.Owner)
			err = errors.Join(err, s.disown(o))
		}
	}
	s.mu.Unlock()
	if err = errors.Join(err, s.claims.Sync()); err != nil {
		return err
	}
	return os.Remove(path)
}

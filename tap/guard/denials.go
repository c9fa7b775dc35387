package guard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/internal/disk"
)

// maxDenials is how many distinct denials are kept. The oldest make room.
const maxDenials = 5000

// A Denial is something that the guard refused, with its repeats. RabbitMQ gives a
// client no reason, so this is where an operator finds it.
type Denial struct {
	Broker string `json:"broker"`
	Vhost  string `json:"vhost,omitzero"`
	// User and Subject are empty for a name that the guard does not know.
	User    string `json:"user,omitzero"`
	Subject string `json:"subject,omitzero"`
	// Asked is in the broker's own names.
	Asked  string `json:"asked"`
	Code   string `json:"code"`
	Reason string `json:"reason"`
	// Observed is set if it was allowed all the same.
	Observed bool `json:"observed,omitzero"`

	Count uint64    `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

// identity leaves out what may differ between repeats.
func (d Denial) identity() Denial {
	d.Count, d.First, d.Last = 0, time.Time{}, time.Time{}
	if d.User != "" && d.Code != DenyLogin {
		d.Reason = ""
	}
	return d
}

// Denials returns those of the guard that runs, or ran, with these settings, the
// newest last. They are up to a second old.
func (c Config) Denials() (all []Denial, err error) {
	if _, err := os.Stat(c.Dir); err != nil {
		return nil, fmt.Errorf("no guard has run with these settings: %w", err)
	}
	data, err := os.ReadFile(c.denialsFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &all)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.denialsFile(), err)
	}
	return all, nil
}

func (c Config) denialsFile() string { return filepath.Join(c.Dir, "denials.json") }

type denials struct {
	path string
	log  *slog.Logger
	// logging keeps strangers from filling the operator's log.
	logging *rate.Limiter

	mu      sync.Mutex
	all     map[Denial]Denial // By identity.
	unsaved bool
}

func openDenials(c Config) *denials {
	d := &denials{path: c.denialsFile(), log: c.Logger, logging: rate.NewLimiter(10, 200), all: map[Denial]Denial{}}
	earlier, err := c.Denials()
	if err != nil {
		d.log.Warn("the list of denials starts afresh", "error", err)
	}
	for _, one := range earlier {
		d.all[one.identity()] = one
	}
	return d
}

func (d *denials) add(one Denial) {
	for _, text := range []*string{&one.Vhost, &one.User, &one.Reason} {
		*text = strings.ToValidUTF8((*text)[:min(len(*text), 1024)], "?")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now().UTC()
	earlier, repeat := d.all[one.identity()]
	if one.Count, one.First, one.Last = earlier.Count+1, earlier.First, now; !repeat {
		one.First = now
	}
	if now.Sub(earlier.Last) > time.Minute && d.logging.Allow() {
		verb := "denied"
		if one.Observed {
			verb = "would deny"
		}
		d.log.Warn(verb, "broker", one.Broker, "vhost", one.Vhost, "user", one.User, "asked", one.Asked, "code", one.Code, "reason", one.Reason)
	}
	if d.all[one.identity()], d.unsaved = one, true; len(d.all) > maxDenials {
		for _, old := range d.sorted()[:maxDenials/10] {
			delete(d.all, old.identity())
		}
	}
}

func (d *denials) sorted() []Denial {
	return slices.SortedFunc(maps.Values(d.all), func(a, b Denial) int { return a.Last.Compare(b.Last) })
}

// run saves the list whenever it has changed, and once more when ctx ends.
func (d *denials) run(ctx context.Context) {
	for going := true; going; {
		going = sleep(ctx, time.Second)
		var all []Denial
		d.mu.Lock()
		if d.unsaved {
			all, d.unsaved = d.sorted(), false
		}
		d.mu.Unlock()
		if all == nil {
			continue
		}
		data, err := json.Marshal(all)
		if err == nil {
			err = disk.Replace(d.path, data, 0o600)
		}
		if err != nil && d.logging.Allow() {
			d.log.Warn("cannot save the list of denials", "error", err)
		}
	}
}

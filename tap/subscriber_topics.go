package tap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// bindings are the patterns that a steered Subscriber's queue may be bound with. A
// named queue outlasts the process, so with a Dir they are on disk before they are made.
type bindings struct {
	mu       sync.Mutex
	path     string
	patterns []string
}

func (b *bindings) load(dir string) error {
	b.path = filepath.Join(dir, "topics")
	data, err := os.ReadFile(b.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	b.patterns = strings.FieldsFunc(string(data), func(r rune) bool { return r == '\n' })
	return err
}

func (b *bindings) set(patterns []string) error {
	patterns = slices.Compact(slices.Sorted(slices.Values(patterns)))
	if b.path != "" && !slices.Equal(patterns, b.patterns) {
		if err := disk.Replace(b.path, []byte(strings.Join(patterns, "\n")), 0o600); err != nil {
			return err
		}
	}
	b.patterns = patterns
	return nil
}

// SetTopics gives a Subscriber that is Steered other topics, or none, and misses
// nothing on those that stay. It may be called while Receive runs. What is still
// queued on a topic that goes is Rejected. After an error, call it again.
func (s *Subscriber) SetTopics(ctx context.Context, typed ...string) (err error) {
	if !s.config.Steered {
		return errors.New("the subscriber's topics are fixed, since it is not steered")
	}
	var patterns []string
	if len(typed) > 0 {
		if patterns, err = link.ParsePatterns(typed); err != nil {
			return err
		}
	}
	dead, _ := topic.Canonical(s.config.DeadLetter)
	for _, pattern := range patterns {
		if dead != "" && topic.Match(pattern, dead) {
			return fmt.Errorf("%s takes in the dead letters on %s, which would go round for ever", pattern, dead)
		}
	}
	b := &s.bindings
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.set(slices.Concat(b.patterns, patterns)); err != nil {
		return err
	}
	if err := s.receiver.Rebind(ctx, patterns, b.patterns); err != nil {
		return err
	}
	return b.set(patterns)
}

// Topics returns the patterns that are subscribed to.
func (s *Subscriber) Topics() []string { return slices.Clone(s.receiver.Patterns()) }

package tap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A memory holds what each source has set up at its broker. Without it, a queue
// that vanished while the tap was down would look like a first run.
type memory struct {
	path string

	mu       sync.Mutex
	bindings map[string][]binding // By the source's label.
	passing  map[string][]binding // Those of temporary sources.
}

// A binding ties a queue to an exchange, or an MQTT session to the filter Key.
type binding struct {
	Exchange string `json:"exchange,omitempty"`
	Key      string `json:"key"`
}

func openMemory(dir string) (*memory, error) {
	m := &memory{path: filepath.Join(dir, "bound.json"), bindings: map[string][]binding{}, passing: map[string][]binding{}}
	data, err := os.ReadFile(m.path)
	if err == nil {
		err = strictjson.Unmarshal(data, &m.bindings)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) || m.bindings == nil {
		return nil, fmt.Errorf("%s is unreadable (%v): remove it, and the tap binds afresh", m.path, err)
	}
	return m, nil
}

// recall returns the source's bindings, and whether it has ever been set up.
func (s *source) recall() ([]binding, bool) {
	m := s.tap.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	bindings, known := m.of(s)[s.label]
	return bindings, known
}

func (s *source) remember(bindings []binding) error {
	m := s.tap.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	before, known := m.of(s)[s.label]
	m.of(s)[s.label] = bindings
	if s.Temporary || known && slices.Equal(before, bindings) {
		return nil
	}
	data, err := strictjson.Marshal(m.bindings)
	if err == nil {
		err = disk.Replace(m.path, data, 0o600)
	}
	if err != nil {
		return fatalError{err}
	}
	return nil
}

func (m *memory) of(s *source) map[string][]binding {
	if s.Temporary {
		return m.passing
	}
	return m.bindings
}

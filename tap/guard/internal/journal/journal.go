// Package journal keeps a map on disk, as a file of changes with one line of JSON
// for each.
//
// A crash can leave the last line short. That change was never synced, so it is
// dropped. Damage anywhere else is an error, since it would lose who owns what.
package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"sync"

	"github.com/counterfoil/counterfoil/internal/disk"
)

const header = "foil-guard/1\n"

// A Map is safe for concurrent use. Its values must not be changed in place.
type Map[K comparable, V any] struct {
	path string
	// syncing is taken before mu. Those who wait for it share one sync.
	syncing sync.Mutex

	mu    sync.Mutex
	rows  map[K]V
	file  *os.File // Nil after a failure, until the file is written afresh.
	lines int
	dirty bool
}

type change[K, V any] struct {
	Key   K  `json:"key"`
	Value *V `json:"value,omitempty"` // Nil deletes.
}

// Open reads the map at path, or starts an empty one. One process at a time may.
func Open[K comparable, V any](path string) (*Map[K, V], error) {
	rows, err := Read[K, V](path)
	if errors.Is(err, fs.ErrNotExist) {
		rows, err = map[K]V{}, nil
	}
	if err != nil {
		return nil, err
	}
	m := &Map[K, V]{path: path, rows: rows}
	// On a full disk the map can still be read, and each change tries again.
	_ = m.rewrite()
	return m, nil
}

// Read returns the rows of a map that another process may have open.
func Read[K comparable, V any](path string) (map[K]V, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	rows, err := parse[K, V](data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return rows, nil
}

func parse[K comparable, V any](data []byte) (map[K]V, error) {
	data, ok := bytes.CutPrefix(data, []byte(header))
	if !ok {
		return nil, errors.New("it is damaged, or of a newer format")
	}
	rows, number := map[K]V{}, 1
	for line := range bytes.Lines(data[:bytes.LastIndexByte(data, '\n')+1]) {
		number++
		var c change[K, V]
		switch err := json.Unmarshal(line, &c); {
		case err != nil:
			return nil, fmt.Errorf("line %d is damaged: %w", number, err)
		case c.Value == nil:
			delete(rows, c.Key)
		default:
			rows[c.Key] = *c.Value
		}
	}
	return rows, nil
}

// rewrite replaces the file by one with a line for each row.
func (m *Map[K, V]) rewrite() (err error) {
	m.drop()
	data := bytes.NewBufferString(header)
	for key, value := range m.rows {
		if err := json.NewEncoder(data).Encode(change[K, V]{key, &value}); err != nil {
			return err
		}
	}
	if err := disk.Replace(m.path, data.Bytes(), 0o600); err != nil {
		return err
	}
	m.lines, m.dirty = len(m.rows), false
	m.file, err = os.OpenFile(m.path, os.O_WRONLY|os.O_APPEND, 0)
	return err
}

func (m *Map[K, V]) drop() {
	if m.file != nil {
		_ = m.file.Close() // What it held is written again.
		m.file = nil
	}
}

// Get returns the value at key.
func (m *Map[K, V]) Get(key K) (V, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.rows[key]
	return value, ok
}

// All returns a copy of the map.
func (m *Map[K, V]) All() map[K]V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.rows)
}

// Put sets a value, unless it fails. The change outlasts this process at once,
// and a power cut after [Map.Sync].
func (m *Map[K, V]) Put(key K, value V) error { return m.apply(change[K, V]{key, &value}) }

// Delete removes a value, as Put sets one.
func (m *Map[K, V]) Delete(key K) error { return m.apply(change[K, V]{Key: key}) }

func (m *Map[K, V]) apply(c change[K, V]) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	const slack = 4096
	if m.file == nil || m.lines > 2*len(m.rows)+slack {
		if err := m.rewrite(); err != nil {
			return err
		}
	}
	if err := json.NewEncoder(m.file).Encode(c); err != nil {
		m.drop() // Nothing may follow a short line.
		return err
	}
	m.lines, m.dirty = m.lines+1, true
	if c.Value == nil {
		delete(m.rows, c.Key)
	} else {
		m.rows[c.Key] = *c.Value
	}
	return nil
}

// Sync returns when all earlier changes are on stable storage.
func (m *Map[K, V]) Sync() error {
	m.syncing.Lock()
	defer m.syncing.Unlock()
	m.mu.Lock()
	file, dirty := m.file, m.dirty
	m.dirty = false
	m.mu.Unlock()
	if !dirty || file != nil && file.Sync() == nil {
		return nil
	}
	// A failed sync may have dropped pages, so a second one proves nothing.
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dirty = true
	return m.rewrite()
}

// Close syncs the map, which must not be changed afterwards.
func (m *Map[K, V]) Close() error {
	err := m.Sync()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.drop()
	return err
}

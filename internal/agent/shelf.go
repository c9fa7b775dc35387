package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A shelf keeps a file for each round, and replaces it whole. A round that needs nothing
// more moves from the folder open to one that is named after its state. If a late
// message opens it again it is in both for a while, and the open one counts.
type shelf struct {
	dir    string
	unlock func() error
}

const open = "open"

var folders = []string{open, string(Concluded), string(NoDeal)}

// openShelf also returns the open rounds.
func openShelf(dir, owner string) (*shelf, map[string]*record, error) {
	for _, folder := range folders {
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o700); err != nil {
			return nil, nil, err
		}
	}
	unlock, err := disk.Lock(dir)
	if err != nil {
		return nil, nil, err
	}
	s := &shelf{dir, unlock}
	all, err := s.claim(owner)
	if err != nil {
		return nil, nil, errors.Join(err, unlock())
	}
	return s, all, nil
}

// claim refuses another agent's rounds, in which this one would mistake its side or its deals.
func (s *shelf) claim(owner string) (map[string]*record, error) {
	path := filepath.Join(s.dir, "owner")
	saved, err := os.ReadFile(path)
	switch was := strings.TrimSpace(string(saved)); {
	case errors.Is(err, fs.ErrNotExist):
		err = disk.Replace(path, []byte(owner+"\n"), 0o600)
	case err == nil && was != owner:
		err = fmt.Errorf("%s holds the rounds of %s, and this is %s; check --key and the market, or name another dir", s.dir, printable(was), owner)
	}
	if err != nil {
		return nil, err
	}
	files, err := s.list(open)
	all := map[string]*record{}
	for _, f := range files {
		r, err := s.load(f.id)
		if err != nil {
			return nil, err
		}
		if r != nil {
			all[r.ID] = r
		}
	}
	return all, err
}

func (s *shelf) inbox() string                 { return filepath.Join(s.dir, "inbox") }
func (s *shelf) path(folder, id string) string { return filepath.Join(s.dir, folder, id+".json") }

func (s *shelf) save(r *record) error {
	r.Format = recordFormat
	encoded, err := strictjson.Marshal(r)
	if err != nil {
		return err
	}
	return disk.Replace(s.path(open, r.ID), encoded, 0o600)
}

// retire needs no sync: after a crash the round is in one folder or the other.
func (s *shelf) retire(r *record) error {
	return os.Rename(s.path(open, r.ID), s.path(string(r.State), r.ID))
}

// load returns nil if there is no such round. It looks in the order in which a round moves.
func (s *shelf) load(id string) (*record, error) {
	if !roundID.MatchString(id) {
		return nil, nil
	}
	for _, folder := range folders {
		encoded, err := os.ReadFile(s.path(folder, id))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		r := new(record)
		if json.Unmarshal(encoded, r) != nil || r.Format != recordFormat || r.ID != id {
			return nil, fmt.Errorf("%s is damaged, or from a newer version; move it away, and look on the ledger for a deal that names %s", s.path(folder, id), id)
		}
		return r, nil
	}
	return nil, nil
}

type roundFile struct {
	id    string
	saved time.Time
}

func (s *shelf) list(folder string) (files []roundFile, err error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, folder))
	for _, e := range entries {
		id, ok := strings.CutSuffix(e.Name(), ".json")
		if info, err := e.Info(); ok && err == nil && roundID.MatchString(id) { // It may have moved on.
			files = append(files, roundFile{id, info.ModTime()})
		}
	}
	return files, err
}

// maxListed bounds the rounds that are over in a list.
const maxListed = 200

// latest returns the ids of the open rounds, and of the last to have been saved of the others.
func (s *shelf) latest() (ids []string, err error) {
	current, errOpen := s.list(open)
	concluded, errConcluded := s.list(string(Concluded))
	dropped, errDropped := s.list(string(NoDeal))
	over := slices.Concat(concluded, dropped)
	slices.SortFunc(over, func(a, b roundFile) int { return b.saved.Compare(a.saved) })
	for _, f := range slices.Concat(current, over[:min(len(over), maxListed)]) {
		ids = append(ids, f.id)
	}
	slices.Sort(ids)
	return slices.Compact(ids), errors.Join(errOpen, errConcluded, errDropped)
}

// prune spares the rounds that made a deal, since they hold the only copy of what was said.
func (s *shelf) prune(before time.Time) error {
	files, err := s.list(string(NoDeal))
	for _, f := range files {
		if err == nil && f.saved.Before(before) {
			err = os.Remove(s.path(string(NoDeal), f.id))
		}
	}
	return err
}

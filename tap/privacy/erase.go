package privacy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// What the keyring knows of a secret's end is kept as files named erased/ID.MARK.
// None of them says whose secret it was.
const (
	markExported = "exported" // A copy was made.
	markDoomed   = "doomed"   // The secret's own file: out of use, not yet overwritten.
	markErased   = "erased"   // The same file, overwritten and empty.
	markLogged   = "logged"   // Holds the index of the ledger's entry.
)

// An Erasure is the record of a destroyed secret.
type Erasure struct {
	ID entry.SecretID `json:"id"`
	// Exported is set if the keyring ever handed out a copy.
	Exported bool `json:"exported"`
	// Index is that of the ledger's entry for the act, or 0 until it is logged.
	Index uint64 `json:"index,omitzero"`
}

// Erase destroys a secret. It needs no ledger: the act stays on record until
// [Keyring.MarkLogged]. Erasing a secret again returns the same record.
//
// The file is overwritten before it is emptied, but backups, snapshots and a
// flash disk's spare blocks are out of reach.
func (k *Keyring) Erase(id entry.SecretID) (Erasure, error) {
	if !k.marked(id, markDoomed) && !k.marked(id, markErased) {
		s, err := k.byID(id)
		if err != nil {
			return Erasure{}, err
		}
		// One rename ends the secret's use and records the act, so no crash can
		// leave one without the other.
		if err := os.Rename(s.path, k.markPath(id, markDoomed)); err != nil {
			return Erasure{}, err
		}
		if err := disk.SyncDir(filepath.Dir(s.path)); err != nil {
			return Erasure{}, err
		}
	}
	return k.finish(id)
}

// Erasures returns the record of every erasure, after completing any that a
// crash cut short.
func (k *Keyring) Erasures() ([]Erasure, error) {
	files, err := os.ReadDir(filepath.Join(k.dir, erasedDir))
	if err != nil {
		return nil, err
	}
	var all []Erasure
	for _, file := range files {
		name, mark, _ := strings.Cut(file.Name(), ".")
		var id entry.SecretID
		if mark != markDoomed && mark != markErased || id.UnmarshalText([]byte(name)) != nil {
			continue
		}
		e, err := k.finish(id)
		if err != nil {
			return nil, err
		}
		all = append(all, e)
	}
	return all, nil
}

// MarkLogged records that the ledger holds the erasure at index.
func (k *Keyring) MarkLogged(id entry.SecretID, index uint64) error {
	return k.record(id, markLogged, strconv.AppendUint(nil, index, 10))
}

func (k *Keyring) finish(id entry.SecretID) (Erasure, error) {
	e := Erasure{ID: id, Exported: k.marked(id, markExported)}
	if k.marked(id, markDoomed) {
		doomed := k.markPath(id, markDoomed)
		if err := shred(doomed); err != nil {
			return e, fmt.Errorf("secret %s is out of use but not destroyed; erase it again: %w", id, err)
		}
		if err := os.Rename(doomed, k.markPath(id, markErased)); err != nil {
			return e, err
		}
		if err := disk.SyncDir(filepath.Dir(doomed)); err != nil {
			return e, err
		}
	}
	index, err := os.ReadFile(k.markPath(id, markLogged))
	if errors.Is(err, fs.ErrNotExist) {
		return e, nil
	}
	if err == nil {
		e.Index, err = strconv.ParseUint(string(index), 10, 64)
	}
	return e, err
}

// shred works on the file itself, so it also reaches any other name that a
// crash left linked to it.
func shred(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.Write(make([]byte, maxSecretFile))
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Truncate(0), f.Sync(), f.Close())
}

func (k *Keyring) markPath(id entry.SecretID, mark string) string {
	return filepath.Join(k.dir, erasedDir, id.String()+"."+mark)
}

func (k *Keyring) marked(id entry.SecretID, mark string) bool {
	_, err := os.Lstat(k.markPath(id, mark))
	return err == nil
}

func (k *Keyring) record(id entry.SecretID, mark string, data []byte) error {
	if err := disk.WriteNew(k.markPath(id, mark), data, 0o600); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

package chain

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/search"
	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/disk"
)

// A layout is a node's directory. All of data can be had again from peers.
type layout string

// The parts of data that a backup holds.
const (
	logDir       = "log"
	consensusDir = "consensus"
)

func (l layout) keys() string      { return filepath.Join(string(l), "keys") }
func (l layout) data() string      { return filepath.Join(string(l), "data") }
func (l layout) log() string       { return filepath.Join(l.data(), logDir) }
func (l layout) consensus() string { return filepath.Join(l.data(), consensusDir) }
func (l layout) index() string     { return filepath.Join(l.data(), "index") }
func (l layout) signed() string    { return filepath.Join(l.data(), "signed.json") }
func (l layout) scratch() string   { return filepath.Join(l.data(), "scratch") }

// locked runs f while no node can run in the directory.
func (l layout) locked(f func() error) error {
	unlock, err := disk.Lock(string(l))
	if err != nil {
		return err
	}
	return errors.Join(f(), unlock())
}

// A position ties the log to consensus. It is committed with the log, as one.
type position struct {
	// height is that of the last block applied, or adrift.
	height int64
	// sizeBefore is the log's size before that block.
	sizeBefore uint64
}

// adrift is the height of a log that has been fed from a peer, not from blocks.
const adrift = -1

func (p position) encode() []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, uint64(p.height)), p.sizeBefore)
}

func positionOf(head store.Head) position {
	if len(head.Meta) != 16 {
		return position{height: adrift}
	}
	return position{int64(binary.BigEndian.Uint64(head.Meta)), binary.BigEndian.Uint64(head.Meta[8:])}
}

var silent = slog.New(slog.DiscardHandler)

// Init gives a node's directory the beginning of the trusted ledger. It does
// nothing to a directory that holds that ledger already.
func Init(dir string, trust *receipt.Trust) error {
	if _, founded := entry.Peek(trust.GenesisEntry()); time.Until(founded) > time.Minute {
		return fmt.Errorf("the ledger was founded at %s, which is in the future; check this machine's clock", founded.Format(time.RFC3339))
	}
	at := layout(dir)
	return at.locked(func() (err error) {
		if err := os.MkdirAll(at.data(), 0o700); err != nil {
			return err
		}
		log, err := store.Open(at.log(), silent)
		if errors.Is(err, store.ErrMissing) {
			log, err = store.Create(at.log(), silent)
		}
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, log.Close(), disk.SyncDir(dir)) }()
		if log.Head().Size > 0 {
			return checkLedger(dir, log, trust)
		}
		txn := log.Begin()
		defer txn.Discard()
		if err := contracts.Found(txn, trust.GenesisEntry()); err != nil {
			return err
		}
		return txn.Commit(position{}.encode())
	})
}

// openLog never makes a log: a mistyped path must not start a second history.
func (l layout) openLog(on vfs.FS, logger *slog.Logger) (*store.Store, error) {
	log, err := store.OpenOn(on, l.log(), logger)
	if err == nil && log.Head().Size == 0 {
		err = errors.Join(store.ErrMissing, log.Close())
	}
	if errors.Is(err, store.ErrMissing) {
		return nil, fmt.Errorf("%s holds no ledger; check the path, or if the node is new or wiped, run `foil node join`", l)
	}
	return log, err
}

func checkLedger(dir string, log *store.Store, trust *receipt.Trust) error {
	genesis, err := log.Entry(0)
	if err != nil || bytes.Equal(genesis, trust.GenesisEntry()) {
		return err
	}
	name, err := entry.LedgerName(genesis)
	if err != nil {
		return err
	}
	return fmt.Errorf("%s holds another ledger, %s; the trust file is for %s", dir, name, trust.Ledger())
}

// Reindex makes a stopped node's index again from its log.
func Reindex(dir string) error {
	at := layout(dir)
	return at.locked(func() (err error) {
		log, err := at.openLog(vfs.Default, silent)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, log.Close()) }()
		if err := os.RemoveAll(at.index()); err != nil {
			return err
		}
		index, err := search.Open(vfs.Default, at.index(), log, silent)
		if err != nil {
			return err
		}
		return index.Close()
	})
}

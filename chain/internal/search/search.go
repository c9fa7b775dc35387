// Package search decides what the index holds for each entry, keeps it level with
// the log, and checks each entry that it leads to.
//
// What nearly every entry has its own of, such as a digest, gets a record for each
// entry. What many share, such as a topic, gets one for each stretch of the log.
package search

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/index"
	"github.com/counterfoil/counterfoil/chain/internal/match"
	"github.com/counterfoil/counterfoil/chain/internal/store"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// What a key is a key of. Digests are hashed too, so that nobody can bury another's
// entry under claims that only begin like it.
const (
	byDigest       = 'd'
	bySignature    = 's'
	byConversation = 'c'
	byDerivedFrom  = 'f'
	byClass        = 'k'
	allSamples     = 'm'
	allStatements  = 't'
)

// key clears the lowest bit, so that no [term] can be made to equal it.
func (x *Index) key(label byte, first, second []byte) uint64 {
	var small [160]byte
	return x.runs.Key(append(append(append(small[:0], label), first...), second...)) &^ 1
}

// fixedKey is the same in every index. It is slower, and for keys that a stretch has few of.
func fixedKey(label byte, name string) uint64 {
	sum := sha256.Sum256(append([]byte{label}, name...))
	return binary.BigEndian.Uint64(sum[:]) &^ 1
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// tag lets a lookup pass over sightings on other topics without reading them.
func tag(topic []byte) uint32 { return crc32.Checksum(topic, castagnoli) & index.MaxTag }

// Records are what the index holds for consecutive entries.
type Records []index.Record

// Collect appends the records of the entry at the given index. They are good for this
// Index alone.
func (x *Index) Collect(r *Records, at uint64, encoded []byte) {
	put := func(key uint64, tag uint32) { *r = append(*r, index.Record{Key: key, Tag: tag, Index: at}) }
	_, _, claim := entry.Observed(encoded)
	if claim == nil {
		if kind, _ := entry.Peek(encoded); kind == entry.KindStatement {
			put(statementsKey, 0)
		}
		return
	}
	// A statement that a claim follows is a batch's, and nobody looks for those.
	if last := len(*r) - 1; last >= 0 && (*r)[last].Key == statementsKey && (*r)[last].Index == at-1 {
		*r = (*r)[:last]
	}
	if claim.Kind() != entry.KindMessage {
		return
	}
	digest, topic := claim.Digest(), tag(claim.Topic())
	put(x.key(byDigest, digest[:], nil), topic)
	if canonical := claim.Canonical(); canonical != nil && [32]byte(canonical) != digest {
		put(x.key(byDigest, canonical, nil), topic)
	}
	if source := claim.DerivedFrom(); source != nil {
		put(x.key(byDerivedFrom, source, nil), topic)
	}
	if signature := claim.Signature(); signature != nil {
		put(x.key(bySignature, digest[:], signature), topic)
	}
	if id := claim.Conversation(); id != nil {
		put(x.key(byConversation, id, nil), topic)
	}
}

var statementsKey = fixedKey(allStatements, "")

// ErrRebuilding means that the index was damaged and is being made again.
var ErrRebuilding = errors.New("this node is rebuilding its index; ask another node, or try again shortly")

// An Index finds entries of one log. It is safe for concurrent use.
type Index struct {
	log    *store.Store
	runs   *index.Index
	logger *slog.Logger
	// writing keeps a rebuild and the commit path from adding the same entries.
	writing sync.Mutex
	behind  chan struct{}
	holders *lru.Cache[pki.KeyID, string]

	// open is the stretch that is being filled, and covered the size of the log that
	// can be searched. resets counts the times that the index was emptied.
	open            atomic.Pointer[stretch]
	covered, resets atomic.Uint64
}

// The index goes by the facts of package match.
type (
	Facts  = match.Facts
	Filter = match.Filter
	Logged = match.Logged
)

// Facts reads an entry of the log.
func (x *Index) Facts(l Logged) (Facts, error) { return match.Read(l, x.holder) }

// holder returns the subject of a registered key, which never changes.
func (x *Index) holder(id pki.KeyID) (string, error) {
	if subject, known := x.holders.Get(id); known {
		return subject, nil
	}
	state := x.log.Snapshot()
	defer state.Close()
	key, registered := contracts.View{State: state}.Key(id)
	if err := state.Err(); err != nil {
		return "", err
	}
	if !registered {
		return "", fmt.Errorf("an entry names key %s, which the state lacks", id)
	}
	x.holders.Add(id, key.Subject)
	return key.Subject, nil
}

// knownHolders is how many keys' subjects stay in memory.
const knownHolders = 1 << 15

// Open opens the index in dir, and adds what a crash or damage has taken from it.
func Open(disk vfs.FS, dir string, log *store.Store, logger *slog.Logger) (*Index, error) {
	x, err := open(disk, dir, log, logger)
	// A merge may meet the damage while the index is being brought level.
	if errors.Is(err, index.ErrDamaged) {
		logger.Warn("the index is damaged or of an older layout; rebuilding it", "error", err)
		if err = disk.RemoveAll(dir); err == nil {
			return open(disk, dir, log, logger)
		}
	}
	return x, err
}

func open(disk vfs.FS, dir string, log *store.Store, logger *slog.Logger) (*Index, error) {
	runs, err := index.Open(disk, dir)
	if err != nil {
		return nil, err
	}
	x := &Index{log: log, runs: runs, logger: logger, behind: make(chan struct{}, 1)}
	x.holders, _ = lru.New[pki.KeyID, string](knownHolders) // It fails only for a size below one.
	if runs.Covered() > log.Head().Size {
		err = runs.Reset()
	}
	if err == nil {
		// The open stretch was only in memory.
		x.open.Store(newStretch(runs.Covered()))
		err = x.add(nil, runs.Covered())
	}
	if err == nil {
		err = x.level(context.Background())
	}
	if err != nil {
		return nil, errors.Join(err, runs.Close())
	}
	return x, nil
}

// Close writes out what is in memory. Mend must have returned.
func (x *Index) Close() error { return x.runs.Close() }

// Committed adds the records of the entries from index from up to size.
func (x *Index) Committed(records Records, from, size uint64) error {
	x.writing.Lock()
	defer x.writing.Unlock()
	if x.runs.Covered() != from {
		return nil // a rebuild has them, or will reach them
	}
	return x.discardIfDamaged(x.add(records, size))
}

// add takes the entries' own records up to an index, and those of the stretches that
// they fill, in one step. So the runs never cover a full stretch without its records.
func (x *Index) add(records Records, upTo uint64) error {
	s := x.open.Load()
	for {
		if err := s.fill(x, upTo); err != nil {
			return err
		}
		if upTo < s.end() {
			break
		}
		records, s = s.appendRecords(records), newStretch(s.end())
	}
	if err := x.runs.Add(records, upTo); err != nil {
		return err
	}
	x.open.Store(s)
	x.covered.Store(upTo)
	return nil
}

func (x *Index) discardIfDamaged(err error) error {
	if !errors.Is(err, index.ErrDamaged) {
		return err
	}
	x.logger.Warn("the index is damaged; rebuilding it", "error", err)
	select {
	case x.behind <- struct{}{}:
	default:
	}
	x.covered.Store(0)
	x.open.Store(newStretch(0))
	x.resets.Add(1)
	return x.runs.Reset()
}

// Mend rebuilds the index whenever damage is found, until ctx ends.
func (x *Index) Mend(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-x.behind:
			if err := x.level(ctx); err != nil {
				return fmt.Errorf("rebuilding the index: %w", err)
			}
		}
	}
}

func (x *Index) level(ctx context.Context) error {
	const stride, reportEvery = 1 << 16, 1 << 8
	for n := 1; ctx.Err() == nil; n++ {
		if done, err := x.advance(stride); done || err != nil {
			return err
		}
		if n%reportEvery == 0 {
			x.logger.Info("indexing", "entries", x.runs.Covered(), "of", x.log.Head().Size)
		}
	}
	return nil
}

func (x *Index) advance(stride uint64) (done bool, err error) {
	x.writing.Lock()
	defer x.writing.Unlock()
	at, size := x.runs.Covered(), x.log.Head().Size
	if at == size {
		return true, nil
	}
	var records Records
	end := at + stride
	for encoded, err := range x.log.Entries(at, size) {
		if err != nil {
			return false, err
		}
		x.Collect(&records, at, encoded)
		at++
		// Only the next entry tells whether a statement is a batch's.
		if kind, _ := entry.Peek(encoded); at >= end && kind != entry.KindStatement {
			break
		}
	}
	return false, x.add(records, at)
}

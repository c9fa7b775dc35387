// Package search decides what the index holds for each entry, keeps it level with
// the log, and checks each entry that it leads to.
package search

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"log/slog"
	"os"
	"sync"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/index"
	"github.com/counterfoil/counterfoil/chain/internal/store"
)

// What a key is a key of. Keys are hashed, digests included, so that nobody can
// bury another's entry under claims that only begin like it.
const (
	byDigest       = 'd'
	bySignature    = 's'
	byConversation = 'c'
	allNotices     = 'n'
	allStatements  = 't'
)

func key(label byte, first, second []byte) uint64 {
	var small [160]byte
	sum := sha256.Sum256(append(append(append(small[:0], label), first...), second...))
	return binary.BigEndian.Uint64(sum[:])
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// tag lets a lookup pass over sightings on other topics without reading them.
func tag(topic []byte) uint32 { return crc32.Checksum(topic, castagnoli) & index.MaxTag }

// Records are what the index holds for consecutive entries.
type Records []index.Record

// Add appends the records of the entry at the given index.
func (r *Records) Add(at uint64, encoded []byte) {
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
	if claim.Kind() == entry.KindNotice {
		put(key(allNotices, nil, nil), 0)
		return
	}
	digest, topic := claim.Digest(), tag(claim.Topic())
	put(key(byDigest, digest[:], nil), topic)
	if signature := claim.Signature(); signature != nil {
		put(key(bySignature, digest[:], signature), topic)
	}
	if id := claim.Conversation(); id != nil {
		put(key(byConversation, id, nil), topic)
	}
}

var statementsKey = key(allStatements, nil, nil)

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
}

// Open opens the index in dir, and adds what a crash or damage has taken from it.
func Open(dir string, log *store.Store, logger *slog.Logger) (*Index, error) {
	runs, err := index.Open(dir)
	if errors.Is(err, index.ErrDamaged) {
		logger.Warn("the index is damaged; rebuilding it", "error", err)
		if err = os.RemoveAll(dir); err == nil {
			runs, err = index.Open(dir)
		}
	}
	if err != nil {
		return nil, err
	}
	x := &Index{log: log, runs: runs, logger: logger, behind: make(chan struct{}, 1)}
	if runs.Covered() > log.Head().Size {
		err = runs.Reset()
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
	return x.discardIfDamaged(x.runs.Add(records, size))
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
		records.Add(at, encoded)
		at++
		// Only the next entry tells whether a statement is a batch's.
		if kind, _ := entry.Peek(encoded); at >= end && kind != entry.KindStatement {
			break
		}
	}
	return false, x.runs.Add(records, at)
}

// A Query selects entries by one of Digest, Conversation, Notices and Statements.
type Query struct {
	Digest *[32]byte
	// Signature narrows Digest to the sightings that claim exactly this.
	Signature *entry.Signature
	// Topic narrows Digest or Conversation.
	Topic        string
	Conversation string
	Notices      bool
	// Statements selects all but those of accepted batches.
	Statements bool
	// From is the first index to consider.
	From uint64
}

// Logged is an encoded entry and its place. Bytes must not be changed.
type Logged struct {
	Index uint64
	Bytes []byte
}

// Find yields the entries below index size that the query selects, in order.
func (x *Index) Find(q Query, size uint64) iter.Seq2[Logged, error] {
	return func(yield func(Logged, error) bool) {
		err := x.find(q, size, func(l Logged) bool { return yield(l, nil) })
		if errors.Is(err, index.ErrDamaged) {
			x.writing.Lock()
			err = errors.Join(ErrRebuilding, x.discardIfDamaged(err))
			x.writing.Unlock()
		}
		if err != nil {
			yield(Logged{}, err)
		}
	}
}

func (x *Index) find(q Query, size uint64, yield func(Logged) bool) error {
	wanted, matches, err := q.plan()
	if err != nil {
		return err
	}
	if x.runs.Covered() < size {
		return ErrRebuilding
	}
	topic := tag([]byte(q.Topic))
	for record, err := range x.runs.Lookup(wanted, q.From) {
		if err != nil {
			return err
		}
		if record.Index >= size {
			break
		}
		if q.Topic != "" && record.Tag != topic {
			continue
		}
		encoded, err := x.log.Entry(record.Index)
		if err != nil {
			return err
		}
		if matches(encoded) && !yield(Logged{record.Index, encoded}) {
			return nil
		}
	}
	// A rebuild that began meanwhile would have made "none" a lie.
	if x.runs.Covered() < size {
		return ErrRebuilding
	}
	return nil
}

func (q Query) plan() (wanted uint64, matches func([]byte) bool, err error) {
	ofKind := func(want entry.Kind) func([]byte) bool {
		return func(encoded []byte) bool { kind, _ := entry.Peek(encoded); return kind == want }
	}
	message := func(has func(entry.Encoded) bool) func([]byte) bool {
		return func(encoded []byte) bool {
			_, _, c := entry.Observed(encoded)
			return c != nil && c.Kind() == entry.KindMessage && has(c) && (q.Topic == "" || string(c.Topic()) == q.Topic)
		}
	}
	switch {
	case q.Digest != nil && q.Signature != nil:
		signature := q.Signature.Append(nil)
		return key(bySignature, q.Digest[:], signature),
			message(func(c entry.Encoded) bool { return c.Digest() == *q.Digest && bytes.Equal(c.Signature(), signature) }), nil
	case q.Digest != nil:
		return key(byDigest, q.Digest[:], nil), message(func(c entry.Encoded) bool { return c.Digest() == *q.Digest }), nil
	case q.Conversation != "":
		return key(byConversation, []byte(q.Conversation), nil),
			message(func(c entry.Encoded) bool { return string(c.Conversation()) == q.Conversation }), nil
	case q.Notices:
		return key(allNotices, nil, nil), ofKind(entry.KindNotice), nil
	case q.Statements:
		return statementsKey, ofKind(entry.KindStatement), nil
	}
	return 0, nil, errors.New("the query selects nothing")
}

// Package spool keeps claims on disk from the moment a broker may forget their
// messages until the ledger has them.
//
// A spool is one endless stream of records, kept in files that are named for the
// position where they start, and a cursor. A batch is a range of the stream. The
// cursor names that range before the batch is sent, so whatever crashes, an id
// and a number always mean the same claims, and the ledger logs them once.
package spool

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/counterfoil/counterfoil/internal/volume"
)

const maxSegment = 16 << 20

// ErrNoRoom is matched by the error of an Append that the disk would not take.
// Nothing was added, and it may be tried again.
var ErrNoRoom = errors.New("the spool's disk takes no more")

// A Spool may be appended to by many goroutines, and drained by one.
type Spool struct {
	disk    volume.FS
	dir     string
	limit   int64
	label   label
	unlock  func() error
	unclean bool
	torn    int64

	// The drainer's own.
	cursorFile volume.File
	cursor     cursor

	writing sync.Mutex
	tail    volume.File
	tailAt  int64
	broken  error

	mu       sync.Mutex
	segments []int64
	logged   int64 // All before this is on the ledger.
	end      int64 // All before this is durable. Written under both locks.
	changed  chan struct{}
}

// failed words an error of the disk for the operator.
func (s *Spool) failed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the spool in %s: %w; free some space or repair the disk, then start the tap again", s.dir, err)
}

// Name returns a random name that the directory keeps for life.
func (s *Spool) Name() string { return s.label.Name }

// Unclean reports whether the previous user ended without Close, and how many
// bytes of an unfinished write it left.
func (s *Spool) Unclean() (unclean bool, torn int64) { return s.unclean, s.torn }

// Pending returns the bytes that are not yet on the ledger.
func (s *Spool) Pending() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end - s.logged
}

// Full reports whether the spool has reached its limit.
func (s *Spool) Full() bool { return s.Pending() >= s.limit }

// AwaitRoom waits until the spool is not Full.
func (s *Spool) AwaitRoom(ctx context.Context) error {
	return s.await(ctx, func() bool { return s.end-s.logged < s.limit })
}

// Flush waits until all that has been appended so far is on the ledger.
func (s *Spool) Flush(ctx context.Context) error {
	s.mu.Lock()
	end := s.end
	s.mu.Unlock()
	return s.await(ctx, func() bool { return s.logged >= end })
}

func (s *Spool) await(ctx context.Context, met func() bool) error {
	for {
		s.mu.Lock()
		done, changed := met(), s.changed
		s.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Spool) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	close(s.changed)
	s.changed = make(chan struct{})
}

// Append makes the group's claims durable, all or none, and empties it. It does
// not heed the limit, so that a full spool can still record that it is full:
// messages wait in AwaitRoom first.
func (s *Spool) Append(g *Group) error {
	if g.count == 0 {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.broken != nil {
		return s.broken
	}
	if s.tail == nil || s.end-s.tailAt >= min(maxSegment, s.limit/4+1) {
		if err := s.startSegment(); err != nil {
			return fmt.Errorf("%w: %v", ErrNoRoom, err)
		}
	}
	record := g.seal(s.end)
	if _, err := s.tail.WriteAt(record, s.end-s.tailAt); err != nil {
		// What did get written is no record, and the next write goes over it.
		return fmt.Errorf("%w: %v", ErrNoRoom, err)
	}
	// After a failed sync the system may drop the data and report success next
	// time, so there is no next time.
	if err := s.tail.Sync(); err != nil {
		s.broken = s.failed(err)
		return s.broken
	}
	s.update(func() { s.end += int64(len(record)) })
	g.count = 0
	return nil
}

func (s *Spool) startSegment() error {
	f, err := s.disk.Create(s.segmentPath(s.end))
	if err != nil {
		return err
	}
	if err := s.disk.SyncDir(s.dir); err != nil {
		_ = f.Close()
		return err
	}
	if s.tail != nil {
		_ = s.tail.Close()
	}
	s.tail, s.tailAt = f, s.end
	s.update(func() { s.segments = append(s.segments, s.end) })
	return nil
}

package spool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// A Batch is a cut of the spool, to be logged under Spool and Number.
type Batch struct {
	Spool  string
	Number uint64
	Claims entry.Batch // Empty only if all of the cut was Damaged.
	// Damaged counts bytes that were once durable and can no longer be read.
	Damaged int
	// More is set if there was more to send than the batch could take.
	More bool
}

// Next waits for claims and returns the oldest batch that is not Done. Until
// then it returns the same one, even after a crash.
func (s *Spool) Next(ctx context.Context) (*Batch, error) {
	var base, limit, end int64
	from := s.cursor.From
	err := s.await(ctx, func() bool {
		// A batch stays within one file.
		next, _ := slices.BinarySearch(s.segments, from+1)
		base, limit, end = from, s.end, s.end
		if next > 0 {
			base = s.segments[next-1]
		}
		if next < len(s.segments) {
			limit = s.segments[next]
		}
		return limit > from
	})
	if err != nil {
		return nil, err
	}
	cut := s.cursor
	if cut.To > from {
		limit = cut.To
	}
	data, err := s.read(base, from, min(limit-from, entry.MaxBatchBytes))
	if err != nil {
		return nil, s.failed(err)
	}
	b := &Batch{Spool: string(cut.ID[:]), Number: cut.Number}
	used, err := b.fill(data, from, from+int64(len(data)) == limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.segmentPath(base), err)
	}
	if cut.To == from {
		cut.To = from + int64(used)
		if err := s.save(cut); err != nil {
			return nil, err
		}
	}
	b.More = cut.To < end
	return b, nil
}

// read returns zeros for whatever is missing, which then counts as damage.
func (s *Spool) read(base, from, size int64) ([]byte, error) {
	data := make([]byte, size)
	f, err := s.disk.Open(s.segmentPath(base))
	if errors.Is(err, fs.ErrNotExist) {
		return data, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if _, err := f.ReadAt(data, from-base); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data, nil
}

// fill takes as many records as fit. Unless data is whole, it may end mid-record.
func (b *Batch) fill(data []byte, at int64, whole bool) (used int, err error) {
	for f, ok := find(data, at, 0); ok; f, ok = find(data, at, used) {
		if b.Claims.Len()+f.count > entry.MaxBatchClaims {
			return used, nil
		}
		if err := f.addTo(&b.Claims); err != nil {
			return 0, err
		}
		b.Damaged, used = b.Damaged+f.from-used, f.to
	}
	switch {
	case whole:
		b.Damaged, used = b.Damaged+len(data)-used, len(data)
	case used == 0: // An intact record could start only near the end.
		used = len(data) - maxRecordBytes
		b.Damaged = used
	}
	return used, nil
}

// Done says that the ledger has the batch that Next returned.
//
// That need not be durable: after a crash the batch is sent again, and the ledger
// knows it. It must be before a file goes.
func (s *Spool) Done() error {
	s.cursor.Number++
	s.cursor.From = s.cursor.To
	var spent []int64
	s.update(func() {
		s.logged = s.cursor.From
		for len(s.segments) > 1 && s.segments[1] <= s.logged {
			spent, s.segments = append(spent, s.segments[0]), s.segments[1:]
		}
	})
	if len(spent) == 0 {
		return nil
	}
	if err := s.save(s.cursor); err != nil {
		return err
	}
	for _, at := range spent {
		if err := s.disk.Remove(s.segmentPath(at)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s.failed(err)
		}
	}
	return nil
}

// Settle makes Done durable, for a batch that must not be taken again.
func (s *Spool) Settle() error { return s.save(s.cursor) }

// Rename gives the spool a new id. It is for when the ledger has other claims
// under the next batch's number, as it will if the directory was ever copied.
func (s *Spool) Rename() error {
	renamed := s.cursor
	renamed.ID, renamed.Number = newID(), 1
	return s.save(renamed)
}

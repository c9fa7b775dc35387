package store

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/counterfoil/counterfoil/chain/internal/fuse"
)

// The reach file is a witness against the database. Pebble takes a write-ahead log
// that is missing, or damaged near its end, for one that a power cut left, and opens
// at an earlier commit. A validator would then sign a second history.
//
// It holds a size and its CRC-32C, and is written after the commit and before anyone
// is told. Without a readable one, as after a torn write or a restore, the database
// is believed.
const reachBytes = 8 + 4

// checkReach refuses a log that was once longer than size.
func (s *Store) checkReach(size uint64) (err error) {
	if s.reach, err = s.fuse.OpenReadWrite(s.fs.PathJoin(s.dir, reachFile), vfs.WriteCategoryUnspecified); err != nil {
		return err
	}
	var saved [reachBytes]byte
	if _, err := s.reach.ReadAt(saved[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return s.readError(err)
	}
	reached := binary.BigEndian.Uint64(saved[:])
	if binary.BigEndian.Uint32(saved[8:]) == checksum(saved[:8]) && reached > size {
		return s.damaged("the database has lost its newest commits, and knows %d of the %d entries that were logged", size, reached)
	}
	// What Pebble has just recovered it has also made durable.
	return errors.Join(fuse.SyncDir(s.fuse, s.dir), s.saveReach(size))
}

func (s *Store) saveReach(size uint64) error {
	saved := binary.BigEndian.AppendUint64(make([]byte, 0, reachBytes), size)
	_, err := s.reach.WriteAt(binary.BigEndian.AppendUint32(saved, checksum(saved)), 0)
	return errors.Join(err, s.reach.SyncData(), s.fuse.Err())
}

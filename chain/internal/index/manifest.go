package index

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// The manifest file is the magic line, the secret, the size covered, four integers for
// each run (id, items, covered, tier) and a CRC-32C of all that. Integers are
// little-endian and, but for the checksum, of eight bytes. The magic line's number
// also rises when the caller's keys change, so that an older index is built again.
const (
	manifestFile  = "MANIFEST"
	manifestMagic = "counterfoil index 3\n"
	runInfoSize   = 32
	maxManifest   = 1 << 20
)

// manifest lists the runs, oldest first. The slice is replaced, never changed.
type manifest struct {
	covered uint64
	runs    []*run
}

func (m manifest) encode(s secret) []byte {
	b := binary.LittleEndian.AppendUint64(append([]byte(manifestMagic), s[:]...), m.covered)
	for _, r := range m.runs {
		for _, n := range []uint64{r.id, uint64(r.items), r.covered, uint64(r.tier)} {
			b = binary.LittleEndian.AppendUint64(b, n)
		}
	}
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func decodeManifest(b []byte, s *secret) (covered uint64, infos []runInfo, ok bool) {
	body, ok := bytes.CutPrefix(b, []byte(manifestMagic))
	if !ok || len(body)%runInfoSize != len(s)+8+4 ||
		binary.LittleEndian.Uint32(b[len(b)-4:]) != crc32.Checksum(b[:len(b)-4], castagnoli) {
		return 0, nil, false
	}
	body = body[copy(s[:], body):]
	for fields := range slices.Chunk(body[8:len(body)-4], runInfoSize) {
		field := func(i int) uint64 { return binary.LittleEndian.Uint64(fields[8*i:]) }
		info := runInfo{id: field(0), items: int64(field(1)), covered: field(2), tier: int(field(3))}
		if info.items < 1 || info.items > 1<<48 {
			return 0, nil, false
		}
		infos = append(infos, info)
	}
	return binary.LittleEndian.Uint64(body), infos, true
}

// load opens the runs that the manifest names, and removes any others.
func (x *Index) load() error {
	if err := x.fs.MkdirAll(x.dir, 0o700); err != nil {
		return err
	}
	covered, infos, err := x.readManifest()
	if err != nil {
		return err
	}
	names, err := x.fs.List(x.dir)
	if err != nil {
		return err
	}
	var runs []*run
	for _, info := range infos {
		r, err := x.openRun(info)
		if err != nil {
			release(runs)
			return err
		}
		runs = append(runs, r)
	}
	x.saved = manifest{covered, runs}
	for _, name := range names {
		named := slices.ContainsFunc(infos, func(info runInfo) bool { return runName(info.id) == name })
		if !named && strings.HasSuffix(name, runSuffix) {
			_ = x.fs.Remove(x.fs.PathJoin(x.dir, name)) // It only takes up room.
		}
	}
	return nil
}

func (x *Index) readManifest() (covered uint64, infos []runInfo, err error) {
	path := x.fs.PathJoin(x.dir, manifestFile)
	f, err := x.fs.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		_, _ = rand.Read(x.secret[:]) // It never fails.
		return 0, nil, nil
	} else if err != nil {
		return 0, nil, err
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, maxManifest))
	if err != nil {
		return 0, nil, err
	}
	covered, infos, ok := decodeManifest(b, &x.secret)
	if !ok {
		return 0, nil, damaged(path, "fails its checksum or is of another format")
	}
	return covered, infos, nil
}

// save makes a change durable and then shows it to lookups. If it fails, the
// disk may hold either manifest, so the files of both must stay.
func (x *Index) save(change func(manifest) manifest) error {
	x.manifestMu.Lock()
	defer x.manifestMu.Unlock()
	next := change(x.saved)
	if err := x.writeManifest(next); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.saved = next
	// In the same step, or a lookup would find these records twice or not at all.
	if x.frozen != nil && x.frozen.covered == next.covered {
		x.frozen = nil
	}
	return nil
}

// writeManifest replaces the manifest. A crash leaves the old one or the new.
func (x *Index) writeManifest(m manifest) error {
	path := x.fs.PathJoin(x.dir, manifestFile)
	f, err := x.fs.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return writeError(err)
	}
	_, err = f.Write(m.encode(x.secret))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return writeError(err)
	}
	if err := x.fs.Rename(path+".new", path); err != nil {
		return writeError(err)
	}
	return writeError(x.syncDir())
}

func (x *Index) syncDir() error {
	dir, err := x.fs.OpenDir(x.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

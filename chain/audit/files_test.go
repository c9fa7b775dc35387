package audit_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2"
	"github.com/golang/snappy"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/store"
)

// files are a stopped node's, and what they hold.
type files struct {
	*live
	log        string
	entries    [][]byte
	state      map[string][]byte
	checkpoint []byte
}

func (l *live) testFiles(t *testing.T) {
	ctx, dir, auditor := t.Context(), l.Nodes()[0].Config.Dir, l.as(t, "auditor")
	size := must(auditor.Checkpoint(ctx)).Size
	witness := audit.Sources(l.as(t, "carrier").Replicas())
	if report := must(audit.Run(ctx, audit.Config{Trust: l.Trust(), Nodes: audit.Sources(auditor.Replicas())})); report.Proved != size {
		t.Errorf("from the node: %+v", report)
	}
	if err := run(audit.Config{Trust: l.Trust(), Nodes: witness}); !errors.Is(err, api.ErrDenied) {
		t.Errorf("a member that is no auditor: %v", err)
	}
	if _, err := chain.OpenCopy(dir); err == nil || !strings.Contains(err.Error(), "is running") {
		t.Errorf("a running node's files: %v", err)
	}
	var archive bytes.Buffer
	must(0, auditor.Backup(ctx, &archive))
	backup := must(chain.OpenBackup("backup", &archive))
	if report := must(audit.Run(ctx, audit.Config{Trust: l.Trust(), Copy: backup})); report.Proved != size {
		t.Errorf("from a backup: %+v", report)
	}
	must(0, backup.Close())

	must(0, l.StopNode(0))
	f := &files{live: l, log: t.TempDir()}
	before := fingerprint(dir)
	if report := must(f.audit(t, dir, audit.Config{})); report.Proved != size || !maps.Equal(before, fingerprint(dir)) {
		t.Errorf("from the directory: %+v; or its files changed", report)
	}
	must(0, os.CopyFS(f.log, os.DirFS(filepath.Join(dir, "data", "log"))))
	f.read()
	must(0, l.StartNode(0))
	must(0, l.Ready(ctx))

	const i = 400
	batch := l.batches[slices.IndexFunc(l.batches, func(first uint64) bool { return first+99 > i })]
	for name, tamper := range tamperings {
		t.Run(name, func(t *testing.T) {
			forged, code := tamper(slices.Clone(f.entries), i), audit.Altered
			// Only the frame's checksum is repaired. The bundle's root, kept beside it, gives it away.
			dir := f.withBundle(t, 1, forged[256:512])
			wantFault(t, failure(f.audit(t, dir, audit.Config{})), code, fmt.Sprint(batch, "-", batch+99))
			wantFault(t, failure(f.audit(t, dir, audit.Config{Nodes: witness})), code, fmt.Sprint(i))

			// Every checksum and hash is repaired.
			dir = f.rebuilt(t, forged, f.state, f.checkpoint)
			wantFault(t, failure(f.audit(t, dir, audit.Config{})), code, fmt.Sprint(batch, "-", batch+99))
			wantFault(t, failure(f.audit(t, dir, audit.Config{Nodes: witness})), code, fmt.Sprint(i))
		})
	}
	t.Run("damaged", f.testDamage)
	t.Run("whole inputs", func(t *testing.T) {
		// The rules cannot miss a batch that is gone with its statement. The checkpoint does.
		dir := f.rebuilt(t, slices.Delete(slices.Clone(f.entries), int(batch), int(batch)+100), f.state, f.checkpoint)
		wantFault(t, failure(f.audit(t, dir, audit.Config{})), audit.Missing, fmt.Sprint("0-", size-100))
		wantFault(t, failure(f.audit(t, dir, audit.Config{Nodes: witness})), audit.Altered, fmt.Sprint(batch))

		dir = f.rebuilt(t, f.entries[:batch], f.state, f.checkpoint)
		wantFault(t, failure(f.audit(t, dir, audit.Config{Nodes: witness})), audit.Missing, fmt.Sprint(batch))
	})
	t.Run("checkpoint and state", func(t *testing.T) {
		wantFault(t, failure(f.audit(t, f.rebuilt(t, f.entries, f.state, nil), audit.Config{})), audit.BadCheckpoint, "")
		for _, change := range []func(map[string][]byte){
			func(s map[string][]byte) { s["member carrier"] = s["member auditor"] },
			func(s map[string][]byte) { s["member carrier2"] = s["member carrier"] },
			func(s map[string][]byte) { delete(s, "member carrier") },
		} {
			state := maps.Clone(f.state)
			change(state)
			fault := faultAt(t, failure(f.audit(t, f.rebuilt(t, f.entries, state, f.checkpoint), audit.Config{})), audit.BadState, "")
			if !strings.Contains(fault.Detail, "member carrier") {
				t.Error(fault)
			}
		}
	})
	t.Run("beyond the checkpoint", func(t *testing.T) {
		must(l.as(t, "factory").Log(ctx, must(entry.Parse(f.entries[i])).Message))
		must(0, l.StopNode(0))
		later := &files{live: l, log: filepath.Join(dir, "data", "log")}
		later.read()
		must(0, l.StartNode(0))
		must(0, l.Ready(ctx))
		dir := f.rebuilt(t, later.entries, later.state, f.checkpoint)
		if report := must(f.audit(t, dir, audit.Config{})); report.Proved != size || report.Entries != size+2 || len(report.Notes) == 0 {
			t.Errorf("alone: %+v", report)
		}
		if report := must(f.audit(t, dir, audit.Config{Nodes: witness})); report.Proved != size+2 {
			t.Errorf("with a witness: %+v", report)
		}
	})
}

func (f *files) testDamage(t *testing.T) {
	dir, resume := f.copy(t), audit.Config{Dir: t.TempDir()}
	must(f.audit(t, dir, resume))
	path := filepath.Join(dir, "entries")
	data := must(os.ReadFile(path))
	data[len(data)-100] ^= 1
	must(0, os.WriteFile(path, data, 0o600))
	// An audit that resumes still reads the files from the start.
	wantFault(t, failure(f.audit(t, dir, resume)), audit.Unreadable, "512-767")
	must(0, os.Truncate(path, int64(len(data)/2)))
	wantFault(t, failure(f.audit(t, dir, audit.Config{})), audit.Unreadable, "256-511")
}

func failure(_ *audit.Report, err error) error { return err }

func (f *files) audit(t *testing.T, dir string, cfg audit.Config) (*audit.Report, error) {
	cfg.Trust, cfg.Copy = f.Trust(), must(chain.OpenCopy(dir))
	defer cfg.Copy.Close()
	return audit.Run(t.Context(), cfg)
}

func (f *files) read() {
	log := must(store.Inspect(f.log))
	defer log.Close()
	for encoded, err := range log.Entries(0, log.Head().Size) {
		f.entries = append(f.entries, must(encoded, err))
	}
	f.state, f.checkpoint = maps.Collect(log.Snapshot().Scan("")), must(log.Local("checkpoint"))
}

func (f *files) copy(t *testing.T) string {
	dir := t.TempDir()
	must(0, os.CopyFS(dir, os.DirFS(f.log)))
	return dir
}

// withBundle writes a frame and its record as docs/storage.md describes them.
func (f *files) withBundle(t *testing.T, number uint64, entries [][]byte) string {
	dir, bundle := f.copy(t), []byte(nil)
	for _, encoded := range entries {
		bundle = append(binary.BigEndian.AppendUint16(bundle, uint16(len(encoded))), encoded...)
	}
	payload := snappy.Encode(nil, bundle)
	frame := append(binary.BigEndian.AppendUint32([]byte{1}, uint32(len(payload))), payload...)
	old := must(os.ReadFile(filepath.Join(dir, "entries")))
	must(0, os.WriteFile(filepath.Join(dir, "entries"), append(old, frame...), 0o600))

	db := must(pebble.Open(filepath.Join(dir, "state"), &pebble.Options{Logger: quiet{pebble.DefaultLogger}}))
	defer db.Close()
	key := binary.BigEndian.AppendUint64([]byte("b"), number)
	value, closer, err := db.Get(key)
	record := slices.Clone(must(value, err))
	must(0, closer.Close())
	binary.BigEndian.PutUint64(record, uint64(len(old)))
	binary.BigEndian.PutUint32(record[8:], uint32(len(frame)))
	binary.BigEndian.PutUint32(record[12:], crc32.Checksum(frame, crc32.MakeTable(crc32.Castagnoli)))
	must(0, db.Set(key, record, pebble.Sync))
	return dir
}

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

// rebuilt writes a store that is flawless by its own checks.
func (f *files) rebuilt(t *testing.T, entries [][]byte, state map[string][]byte, checkpoint []byte) string {
	dir := t.TempDir()
	log := must(store.Create(dir, nil))
	txn := log.Begin()
	for _, encoded := range entries {
		txn.Append(encoded)
	}
	for key, value := range state {
		txn.Set(key, value)
	}
	must(0, errors.Join(log.SetLocal("checkpoint", checkpoint), txn.Commit(nil), log.Close()))
	return dir
}

func fingerprint(dir string) map[string]string {
	all := map[string]string{}
	must(0, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a directory has none
		all[path] = fmt.Sprint(must(must(d, err).Info()).ModTime(), sha256.Sum256(content))
		return nil
	}))
	return all
}

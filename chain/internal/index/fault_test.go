package index

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/faultfs"
)

// workload flushes, merges on two tiers, resets and closes. Lookups must be
// right whatever has failed.
func workload(t *testing.T, disk *faultfs.FS) error {
	x := newIndex(t, disk, shape{tableSize: 300, fanIn: 2})
	err := extend(x, 1500, 300)
	x.settle()
	must(t, differsAnywhere(x))
	if err = errors.Join(err, x.Add(nil, x.Covered())); err == nil {
		err = errors.Join(x.Reset(), extend(x, 400, 200))
		must(t, differsAnywhere(x))
	}
	return errors.Join(err, x.Close())
}

func TestEveryStepFails(t *testing.T) {
	for _, fault := range faultfs.Faults {
		for step := 1; ; step++ {
			disk := faultfs.New()
			disk.Fail(step, fault)
			err := workload(t, disk)
			hit := disk.Hit()
			if hit == "" {
				must(t, err)
				break
			}
			if !errors.Is(err, faultfs.ErrInjected) && !strings.HasPrefix(hit, "remove") {
				t.Fatalf("step %d, %s: the error was %v", step, hit, err)
			}
			for _, percent := range []int{0, 50, 100} {
				if err := recovers(disk.Crash(percent, uint64(step))); err != nil {
					t.Fatalf("step %d, %s, keeping %d%% of what was not synced: %v", step, hit, percent, err)
				}
			}
		}
	}
}

func recovers(disk *faultfs.FS) error {
	x, err := open(disk, testDir, smallShape)
	if err != nil {
		return err
	}
	err = errors.Join(differsAnywhere(x), extend(x, 2000, 500), differsAnywhere(x))
	x.settle()
	names, _ := disk.List(testDir)
	if strings.Count(strings.Join(names, " "), runSuffix) != len(x.saved.runs) {
		err = errors.Join(err, errors.New("stray runs are left"))
	}
	return errors.Join(err, x.Close())
}

// damageable returns a closed index with one run of several blocks.
func damageable(t *testing.T) (disk *faultfs.FS, run string) {
	disk = faultfs.New()
	x := newIndex(t, disk, standardShape)
	must(t, extend(x, 1000, 1000))
	must(t, x.Close())
	return disk, x.saved.runs[0].path
}

func TestDamageIsReported(t *testing.T) {
	disk, run := damageable(t)
	wantDamaged := func(what string, damage func(*faultfs.FS) error) {
		copied := disk.Crash(100, 0)
		must(t, damage(copied))
		x, err := open(copied, testDir, smallShape)
		if err == nil {
			err = errors.Join(differsAnywhere(x), x.Close())
		}
		if !errors.Is(err, ErrDamaged) {
			t.Fatalf("%s: %v", what, err)
		}
	}
	edit := func(path string, change func([]byte) []byte) func(*faultfs.FS) error {
		return func(f *faultfs.FS) error { return f.Edit(path, change) }
	}
	for path, stride := range map[string]int{testDir + manifestFile: 1, run: 61} {
		info, err := disk.Stat(path)
		must(t, err)
		for offset := int(info.Size()) - 1; offset >= 0; offset -= stride {
			wantDamaged(path+" changed", edit(path, func(b []byte) []byte { b[offset] ^= 1; return b }))
			wantDamaged(path+" cut", edit(path, func(b []byte) []byte { return b[:offset] }))
		}
	}
	wantDamaged("run removed", func(f *faultfs.FS) error { return f.Remove(run) })
	wantDamaged("blocks swapped", edit(run, func(b []byte) []byte {
		return slices.Concat(b[blockSize:2*blockSize], b[:blockSize], b[2*blockSize:])
	}))
}

func TestAMergeFindsDamageAndResetClearsIt(t *testing.T) {
	disk, run := damageable(t)
	must(t, disk.Edit(run, func(b []byte) []byte { b[0] ^= 1; return b }))
	x := newIndex(t, disk, smallShape)
	if err := extend(x, 5000, 64); !errors.Is(err, ErrDamaged) {
		t.Fatalf("adding to a damaged index: %v", err)
	}
	must(t, x.Reset())
	must(t, extend(x, 5000, 64))
	must(t, differsAnywhere(x))
}

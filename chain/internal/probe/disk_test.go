package probe

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestHeldWritesWaitForASync(t *testing.T) {
	path, disk := filepath.Join(t.TempDir(), "file"), &writeBack{FS: vfs.Default}
	f, err := disk.Create(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	expect := func(want string, err error) {
		t.Helper()
		if got, readErr := os.ReadFile(path); err != nil || readErr != nil || string(got) != want {
			t.Fatalf("the kernel has %q, want %q: %v, %v", got, want, err, readErr)
		}
	}
	_, err = f.Write([]byte("ab"))
	expect("ab", err)
	disk.holding.Store(true)
	_, err = f.Write([]byte("cd"))
	expect("ab", err)
	_, err = f.WriteAt([]byte("XY"), 1)
	expect("ab", err)
	expect("aXYd", f.SyncData())
}

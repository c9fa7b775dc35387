package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// wantOnly checks that path holds want, and that nothing is left beside it.
func wantOnly(t *testing.T, path, want string, perm fs.FileMode) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("the file holds %q, %v; want %q", got, err, want)
	}
	if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != perm {
		t.Fatalf("the file is %v, %v; want mode %v", info, err, perm)
	}
	if all, err := os.ReadDir(filepath.Dir(path)); err != nil || len(all) != 1 {
		t.Fatalf("the directory holds %v, %v", all, err)
	}
}

func TestOneWriteNewWins(t *testing.T) {
	for name, write := range map[string]func(string, []byte, fs.FileMode) error{"linked": WriteNew, "in place": writeInPlace} {
		path := filepath.Join(t.TempDir(), "key")
		won := make(chan string, 3)
		var writers sync.WaitGroup
		for _, data := range []string{"a", "b", "c"} {
			writers.Go(func() {
				if err := write(path, []byte(data), 0o600); err == nil {
					won <- data
				} else if !errors.Is(err, fs.ErrExist) {
					t.Errorf("%s: %v", name, err)
				}
			})
		}
		writers.Wait()
		if len(won) != 1 {
			t.Fatalf("%s: %d writers won", name, len(won))
		}
		wantOnly(t, path, <-won, 0o600)
	}
}

func TestWriteNewFollowsNoLink(t *testing.T) {
	dir := t.TempDir()
	path, target := filepath.Join(dir, "key"), filepath.Join(dir, "elsewhere")
	if err := os.Symlink(target, path); err != nil {
		t.Skip(err)
	}
	if err := WriteNew(path, []byte("secret"), 0o600); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("WriteNew = %v", err)
	}
	if _, err := os.Stat(target); err == nil {
		t.Fatal("the link was followed")
	}
}

func TestReplace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trust.json")
	for data, perm := range map[string]fs.FileMode{"one": 0o600, "another": 0o644} {
		if err := Replace(path, []byte(data), perm); err != nil {
			t.Fatal(err)
		}
		wantOnly(t, path, data, perm)
	}
}

func TestErrorsNameTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent", "key")
	for _, err := range []error{WriteNew(path, nil, 0o600), Replace(path, nil, 0o600)} {
		if !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), ".tmp") {
			t.Errorf("got %v", err)
		}
	}
}

func TestLock(t *testing.T) {
	dir := t.TempDir()
	for range 2 {
		unlock, err := Lock(dir)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Lock(dir); !errors.Is(err, ErrInUse) {
			t.Fatalf("a second Lock: %v", err)
		}
		if err := unlock(); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := Lock(filepath.Join(dir, "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("Lock of no directory: %v", err)
	}
}

func TestStreamNewIsWholeOrAbsentAndNeverOverwrites(t *testing.T) {
	path, broken := filepath.Join(t.TempDir(), "backup"), errors.New("broken")
	stream := func(text string, then func() error) (int64, error) {
		return StreamNew(path, 0o600, func(w io.Writer) error {
			_, err := io.WriteString(w, text)
			return errors.Join(err, then())
		})
	}
	if _, err := stream("part", func() error { return broken }); !errors.Is(err, broken) {
		t.Errorf("a stream that broke off: %v", err)
	}
	_, err := stream("slower", func() error {
		if size, err := stream("faster", func() error { return nil }); size != 6 || err != nil {
			t.Errorf("the first to finish: %d bytes, %v", size, err)
		}
		return nil
	})
	if !errors.Is(err, fs.ErrExist) {
		t.Errorf("the second to finish: %v", err)
	}
	wantOnly(t, path, "faster", 0o600)
}

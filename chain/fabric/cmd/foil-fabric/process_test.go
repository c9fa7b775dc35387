package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
)

func must[T any](v T, err error) T { return witnesstest.Must(v, err) }

// patience allows for a machine that is busy with other tests.
const patience = 3 * time.Minute

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func write(path, text string, perm os.FileMode) string {
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	return must(path, os.WriteFile(path, []byte(text), perm))
}

// command returns a program of another module, which cannot be linked into this one.
// It is compiled, unless FOIL_BIN names the folder that `make build` filled.
func command(t *testing.T, module, name string) string {
	t.Helper()
	if built := os.Getenv("FOIL_BIN"); built != "" {
		return must(filepath.Abs(filepath.Join(built, name)))
	}
	path := filepath.Join(t.TempDir(), name)
	compile := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "./cmd/"+name)
	compile.Dir = module
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", name, err, out)
	}
	return path
}

// try runs a program with only the given variables, and returns its standard output
// or, with an error, everything.
func try(env []string, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(env, "PATH="+os.Getenv("PATH")), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String() + stderr.String(), err
	}
	return strings.TrimSpace(stdout.String()), nil
}

func do(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	out, err := try(env, program, args...)
	if err != nil {
		t.Fatalf("%s %.200q: %v\n%s", filepath.Base(program), args, err, out)
	}
	return out
}

// A transcript may be read while it is written.
type transcript struct {
	mu   sync.Mutex
	text []byte
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, p...)
	return len(p), nil
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

// serve runs a program until stop is called or the test ends, and waits for it to say ready.
func serve(t *testing.T, ready string, env []string, program string, args ...string) (stop func()) {
	t.Helper()
	log, cmd, ended := new(transcript), exec.Command(program, args...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = append(env, "PATH="+os.Getenv("PATH")), log, log, time.Second
	must(0, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		select {
		case <-ended:
		case <-time.After(patience / 6):
			_ = cmd.Process.Kill()
			<-ended
		}
	}
	t.Cleanup(func() {
		if stop(); t.Failed() {
			text := log.String()
			t.Logf("the log of %s ends:\n%s", filepath.Base(program), text[max(0, len(text)-2000):])
		}
	})
	await(t, filepath.Base(program), func() bool {
		select {
		case <-ended:
			t.Fatalf("%s has ended", filepath.Base(program))
		default:
		}
		return strings.Contains(log.String(), ready)
	})
	return stop
}

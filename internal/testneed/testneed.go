// Package testneed says what a test needs from the machine that it runs on,
// and decides what happens when that is missing.
package testneed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Program returns the path of a program, given its path or its name in PATH.
// If there is none, it calls Missing.
func Program(t testing.TB, pathOrName, debianPackage string) string {
	t.Helper()
	// Debian keeps servers in /usr/sbin, which is only in root's PATH.
	for _, candidate := range []string{pathOrName, filepath.Join("/usr/sbin", pathOrName)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, pathOrName, debianPackage)
	return ""
}

// Missing ends a test that cannot run without what. With CI=true the test
// fails. Otherwise it is skipped, and noted in the file $FOIL_SKIPS, from which
// `make test` prints what did not run and how to install the rest.
func Missing(t testing.TB, what, debianPackage string) {
	t.Helper()
	message := fmt.Sprintf("%s is missing: apt-get install %s", what, debianPackage)
	if os.Getenv("CI") == "true" {
		t.Fatal(message)
	}
	if path := os.Getenv("FOIL_SKIPS"); path != "" {
		if err := appendLine(path, debianPackage+" "+t.Name()); err != nil {
			t.Fatalf("%s, and the skip cannot be recorded: %v", message, err)
		}
	}
	t.Skip(message)
}

// Vectors returns the path of a file or directory of public test vectors,
// which live outside the repository: in $FOIL_VECTORS, or else in a default
// directory beside it. The test is skipped if they are absent.
func Vectors(t testing.TB, rel string) string {
	t.Helper()
	dir := os.Getenv("FOIL_VECTORS")
	if dir == "" {
		dir = filepath.Join(Root(t), "..", "shared", "vectors")
	}
	path := filepath.Join(dir, filepath.FromSlash(rel))
	if _, err := os.Stat(path); err != nil {
		t.Skipf("public test vectors are absent: %v", err)
	}
	return path
}

// Long skips the test unless FOIL_LONG=1.
func Long(t testing.TB) {
	t.Helper()
	if os.Getenv("FOIL_LONG") != "1" {
		t.Skip("a long test: run `make test-long`")
	}
}

// startDir is the directory of the package under test, which a test may leave.
var startDir, startDirErr = os.Getwd()

// Root returns the directory that holds go.mod.
func Root(t testing.TB) string {
	t.Helper()
	if startDirErr != nil {
		t.Fatal(startDirErr)
	}
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatalf("no go.mod in or above %s", startDir)
		}
	}
}

// appendLine makes one write, so lines from parallel tests do not mix.
func appendLine(path, line string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	if _, err := f.WriteString(line + "\n"); err != nil {
		_ = f.Close()
		return err
	}
	return f.Close()
}

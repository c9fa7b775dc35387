//go:build linux

// Package install tries the ways in which users get Counterfoil, outside the checkout.
package install

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

const module = "github.com/counterfoil/counterfoil"

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

// tryDemo runs it with nothing in its environment, so that it can lean on no other program.
func tryDemo(t *testing.T, bin string) {
	if story := run(t, t.TempDir(), "env", "-i", filepath.Join(bin, "foil"), "demo", "--exit"); !strings.Contains(story, "audit") {
		t.Errorf("the demo stopped short:\n%s", story)
	}
	if version := run(t, t.TempDir(), filepath.Join(bin, "foil"), "version"); !strings.HasPrefix(version, "foil v") {
		t.Errorf("it does not know its version: %s", version)
	}
	run(t, t.TempDir(), filepath.Join(bin, "foil-verify"), "--help")
}

func TestArchive(t *testing.T) {
	testneed.Long(t)
	dir := t.TempDir()
	run(t, testneed.Root(t), ".ci/dist", dir, "linux/"+runtime.GOARCH)
	archive, ok := strings.CutSuffix(run(t, dir, "sha256sum", "--check", "SHA256SUMS"), ": OK")
	if !ok {
		t.Fatalf("SHA256SUMS: %s", archive)
	}
	run(t, dir, "tar", "xf", archive)
	bin := filepath.Join(dir, strings.TrimSuffix(archive, ".tar.gz"))

	program, err := elf.Open(filepath.Join(bin, "foil"))
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if libraries, err := program.ImportedLibraries(); err != nil || len(libraries) > 0 {
		t.Errorf("foil is not static: it needs %q (%v)", libraries, err)
	}
	if notices := run(t, bin, "cat", "THIRD-PARTY.txt"); !regexp.MustCompile(`==== github.com/cometbft/cometbft .*\s+[^=]*Apache License`).MatchString(notices) {
		t.Error("the archive lacks CometBFT's licence")
	}
	tryDemo(t, bin)
}

// The settings are those of docs/install.md, with this checkout as the git URL.
func TestGoInstall(t *testing.T) {
	testneed.Long(t)
	root, bin := testneed.Root(t), t.TempDir()
	t.Setenv("GOBIN", bin)
	t.Setenv("GOPRIVATE", "github.com/counterfoil")
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(t.TempDir(), "gitconfig"))
	run(t, bin, "git", "config", "--global", "url.file://"+root+".insteadOf", "https://"+module)
	run(t, bin, "go", "install", module+"/cmd/...@"+run(t, root, "git", "rev-parse", "HEAD"))
	tryDemo(t, bin)
}

func TestVerifierInAnotherModule(t *testing.T) {
	root, dir := testneed.Root(t), t.TempDir()
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	if err != nil {
		t.Fatal(err)
	}
	// Without a go line, the go command would fetch the go.mod of every module that any dependency names.
	version := run(t, root, "go", "list", "-m", "-f", "{{.GoVersion}}")
	for name, text := range map[string]string{
		"go.sum": string(sums),
		"go.mod": fmt.Sprintf("module example.com/verifier\nrequire %s v0.0.0\nreplace %[1]s => %q\ngo %s\n", module, root, version),
		"main.go": `package main
			import ("fmt"; "` + module + `/chain/receipt")
			func main() { _, err := receipt.ParseTrust([]byte("{}")); fmt.Println(err) }`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if refusal := run(t, dir, "go", "run", "-mod=mod", "."); !strings.Contains(refusal, "trust file") {
		t.Errorf("it printed %q", refusal)
	}
	heavy := regexp.MustCompile(`(?m)^(net/http|github.com/(cometbft|open-policy-agent|cockroachdb)/|google.golang.org/grpc).*`)
	if found := heavy.FindAllString(run(t, dir, "go", "list", "-deps", "."), -1); found != nil {
		t.Errorf("it compiles %q", found)
	}
}

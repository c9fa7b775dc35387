//go:build linux

package faults

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

// An edit replaces text in one of the project's files, for one build only.
type edit struct{ file, old, new string }

// probes send each reading of the wall clock that a node compares with another's,
// and each cosignature, through chain/internal/probe.
var probes = []edit{
	{"chain/app.go", "time.Since(req.Time)", "probe.Since(req.Time)"},
	{"chain/read.go", "time.Now().UnixMilli()", "probe.Now().UnixMilli()"},
	{"chain/status.go", "time.Since(", "probe.Since("},
	{"chain/era.go", "NewCosigner(e.self.Name, n.keys.checkpoint)", "NewCosigner(e.self.Name, probe.CheckpointKey(n.keys.checkpoint))"},
	{"chain/internal/cosign/cosign.go", "t.own.Sign(t.tree)", "probe.Cosign(t.own, t.tree)"},
	{"chain/internal/cosign/cosign.go", "time.Now()", "probe.Now()"},
	{"chain/internal/engine/signer.go", "return v.signer.SignVote(", "vote.Timestamp = vote.Timestamp.Add(probe.Skew()); return v.signer.SignVote("},
}

var packageClause = regexp.MustCompile(`(?m)^package \w+$`)

// edited returns the new text of each file. An edit that finds nothing to replace is
// an error: the build would otherwise pass for one that it is not.
func edited(root string, edits []edit) (map[string]string, error) {
	texts := map[string]string{}
	for _, e := range edits {
		path := filepath.Join(root, e.file)
		original, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		text := cmp.Or(texts[path], string(original))
		if !strings.Contains(text, e.old) {
			return nil, fmt.Errorf("%s no longer holds %q: bring the edit in networks/faults up to date", e.file, e.old)
		}
		text = strings.ReplaceAll(text, e.old, e.new)
		// On the same line, so that stack traces stay true.
		const imports = `; import "github.com/counterfoil/counterfoil/chain/internal/probe"`
		if strings.Contains(e.new, "probe.") && !strings.Contains(text, imports) {
			text = packageClause.ReplaceAllString(text, "$0"+imports)
		}
		texts[path] = text
	}
	return texts, nil
}

// build returns the path of a foil with the probe in it, and any further edits.
func build(t *testing.T, more ...edit) string {
	t.Helper()
	root, dir := testneed.Root(t), t.TempDir()
	replaced, err := edited(root, slices.Concat(probes, more))
	must(t, err)
	for path, text := range replaced {
		replaced[path] = filepath.Join(dir, strings.ReplaceAll(strings.TrimPrefix(path, root), "/", "-"))
		must(t, os.WriteFile(replaced[path], []byte(text), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	must(t, err)
	overlayFile, program := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "foil")
	must(t, os.WriteFile(overlayFile, overlay, 0o600))
	cmd := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("GO"), "go"), "build", "-overlay", overlayFile, "-ldflags=-s -w", "-o", program, "./cmd/foil")
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building foil: %v\n%s", err, output)
	}
	return program
}

// The mutants are built only in long runs, so this keeps their edits from going stale.
func TestEditsApply(t *testing.T) {
	for _, m := range mutants {
		_, err := edited(testneed.Root(t), append(slices.Clone(probes), m.edit))
		must(t, err)
	}
	if _, err := edited(testneed.Root(t), []edit{{"chain/app.go", "no such text", ""}}); err == nil {
		t.Error("an edit that changes nothing was accepted")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

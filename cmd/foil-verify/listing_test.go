package main

import (
	"encoding/json"
	"flag"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/surface"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

// TestListing holds the command line to all that a script may rely on.
func TestListing(t *testing.T) {
	lines := []string{"foil-verify"}
	getenv := func(name string) string {
		lines = append(lines, "foil-verify reads "+name)
		return ""
	}
	if _, err := parseArgs([]string{"file"}, getenv); err != nil {
		t.Fatalf("one argument and no flag is no longer enough: %v", err)
	}
	lines = append(lines, "foil-verify argument 1 (text)", "foil-verify requires argument 1")
	new(arguments).flags(getenv).VisitAll(func(f *flag.Flag) {
		kind := "switch"
		if placeholder, _ := flag.UnquoteUsage(f); placeholder != "" {
			kind = "text"
		}
		lines = append(lines, "foil-verify --"+f.Name+" ("+kind+")")
		if !strings.Contains(usage, "\n  --"+f.Name+" ") {
			t.Errorf("the help leaves out --%s", f.Name)
		}
	})
	surface.Check(t, filepath.Join(testneed.Root(t), "internal", "surface", "listings", "cli-foil-verify.txt"), lines)
}

func TestBadInputIsToldInJSON(t *testing.T) {
	var stdout strings.Builder
	status := run([]string{"--json", "--receipt", "absent", "absent"}, func(string) string { return "" }, nil, &stdout, io.Discard)
	var got map[string]string
	if err := json.Unmarshal([]byte(stdout.String()), &got); err != nil || status != exitUsage || got["code"] != "bad-input" || got["error"] == "" {
		t.Errorf("status %d, %q, %v", status, &stdout, err)
	}
}

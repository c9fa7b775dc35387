package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestBundlesAndForks(t *testing.T) {
	const data = "../../chain/evidence/testdata/v1/"
	added := t.TempDir()
	if err := os.CopyFS(added, os.DirFS(data+"bundle")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(added, "letter.txt"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		trust  string
		args   []string
		status int
		says   string
	}{
		{"bundle", []string{data + "bundle", "--require-complete"}, exitYes, "completeness proved"},
		{"bundle", []string{data + "bundle", "--json"}, exitYes, `"complete": true`},
		{"bundle", []string{added}, exitNo, `doctored: "letter.txt" is no part`},
		{"bundle", []string{data + "bundle/report.html"}, exitUsage, "name its folder"},
		{"bundle", []string{t.TempDir()}, exitUsage, "bundle.json"},
		{"fork", []string{data + "bundle"}, exitNo, "another ledger"},
		{"fork", []string{data + "fork.json"}, exitYes, "signed both  factory"},
		{"fork", []string{data + "fork.json", "--require-complete"}, exitNo, "completeness is not proved"},
		{"bundle", []string{data + "fork.json", "--json"}, exitNo, `"code": "another-ledger"`},
		// One who expects a message is never told yes of something else.
		{"fork", []string{data + "fork.json", "--receipt", ""}, exitUsage, "no receipt"},
		{"fork", []string{data + "fork.json", "--require-signed"}, exitUsage, "no receipt"},
	} {
		var out strings.Builder
		status := run(append(c.args, "--trust", data+c.trust+".trust"), func(string) string { return "" }, nil, &out, &out)
		if status != c.status || !strings.Contains(out.String(), c.says) {
			t.Errorf("%q: status %d, want %d and %q:\n%s", c.args, status, c.status, c.says, &out)
		}
	}
}

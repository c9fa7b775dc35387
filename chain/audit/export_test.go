package audit_test

import (
	"bytes"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/chain/evidence"
)

var freeze = flag.String("freeze", "", "write the files of chain/evidence/testdata to this directory")

func (l *live) testExport(t *testing.T) {
	ctx, auditor := t.Context(), l.as(t, "auditor")
	export := func(member string, q api.Query, complete bool) (string, error) {
		dir := filepath.Join(t.TempDir(), "bundle")
		_, err := audit.Export(ctx, audit.ExportConfig{Client: l.as(t, member), Trust: l.Trust(), Query: q, Complete: complete, Dir: dir})
		return dir, err
	}
	loggedAt := func(index uint64) time.Time {
		return must(auditor.Page(ctx, api.Query{From: index}, 1)).Items[0].Logged
	}
	// What the verifier selects from the whole period must be what the node's index gives.
	for name, c := range map[string]struct {
		api.Query
		final bool
	}{
		"all":       {},
		"topic":     {Query: api.Query{Topic: "factory.press.1"}},
		"member":    {Query: api.Query{Member: "recycler"}},
		"signer":    {Query: api.Query{Signer: "factory/press"}},
		"agreement": {Query: api.Query{Agreement: l.agreement}},
		"indexes":   {api.Query{From: 300, To: 600, Kinds: []string{"batch"}}, true},
		"period":    {api.Query{Since: loggedAt(l.batches[3]), Until: loggedAt(l.batches[6])}, true},
		"past":      {api.Query{Until: time.Unix(1, 0)}, true},
		"future":    {Query: api.Query{Since: time.Now().Add(time.Hour)}},
	} {
		t.Run(name, func(t *testing.T) {
			asked, proved := must(export("auditor", c.Query, false)), must(export("auditor", c.Query, true))
			word, proof := must(evidence.Verify(os.DirFS(asked), l.Trust())), must(evidence.Verify(os.DirFS(proved), l.Trust()))
			if word.Complete || !proof.Complete || proof.Final != c.final || (proof.Entries == 0) != (name == "past" || name == "future") {
				t.Errorf("got %+v and %+v", word, proof)
			}
			if !bytes.Equal(must(os.ReadFile(asked+"/entries.jsonl")), must(os.ReadFile(proved+"/entries.jsonl"))) {
				t.Errorf("the node selects %d entries, and the verifier %d", word.Entries, proof.Entries)
			}
		})
	}

	q := api.Query{Topic: "factory/bins/#", Kinds: []string{"message"}}
	dir := must(export("recycler", q, false))
	report := string(must(os.ReadFile(dir + "/report.html")))
	if s := must(evidence.Verify(os.DirFS(dir), l.Trust())); s.Entries != 10 || s.Keys != 1 || s.Agreements != 1 {
		t.Errorf("the consumer's bundle: %+v", s)
	}
	for _, want := range []string{"NOT proved", "&lt;script&gt;", "&lt;b&gt;planning", "revoke-key", "signer factory/press"} {
		if !strings.Contains(report, want) {
			t.Errorf("the report lacks %q", want)
		}
	}
	if i := slices.IndexFunc([]string{"<script", "<b>", "\u200b", "http:", "https:", " src="}, func(s string) bool { return strings.Contains(report, s) }); i >= 0 {
		t.Errorf("the report holds forbidden text number %d", i)
	}
	dir, err := export("recycler", q, true)
	if left := must(os.ReadDir(filepath.Dir(dir))); !errors.Is(err, api.ErrDenied) || len(left) > 0 {
		t.Errorf("a member's complete bundle: %v, leaving %v", err, left)
	}
	if _, err := export("auditor", api.Query{Kinds: []string{"mesage"}}, true); err == nil {
		t.Error("the absence of a misspelt kind is proved")
	}

	if *freeze != "" {
		q.Since, q.Until = loggedAt(l.agreement), loggedAt(l.batches[0])
		must(0, os.CopyFS(filepath.Join(*freeze, "bundle"), os.DirFS(must(export("auditor", q, true)))))
		must(0, os.WriteFile(filepath.Join(*freeze, "bundle.trust"), l.Trust().Marshal(), 0o644))
		left := found()
		right := left.clone()
		left.log(3)
		right.log(8)
		cfg := audit.MonitorConfig{Trust: left.trust, Nodes: nodes(left, serve(t, left), serve(t, right)), Dir: t.TempDir()}
		must(0, os.WriteFile(filepath.Join(*freeze, "fork.json"), must(os.ReadFile(check(t, cfg, audit.Level, audit.Fork)[1].Fault.Evidence)), 0o644))
		must(0, os.WriteFile(filepath.Join(*freeze, "fork.trust"), left.trust.Marshal(), 0o644))
	}
}

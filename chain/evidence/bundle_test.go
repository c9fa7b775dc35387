package evidence

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"
	"testing/fstest"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// The files in testdata/v1 are frozen. They came from a real ledger, through
// `go test ./chain/audit -run RealLedger -freeze DIR`.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func frozenTrust(name string) *receipt.Trust {
	return must(receipt.ParseTrust(must(os.ReadFile("testdata/v1/" + name + ".trust"))))
}

func frozenBundle() fstest.MapFS {
	files := fstest.MapFS{}
	for _, f := range must(os.ReadDir("testdata/v1/bundle")) {
		files[f.Name()] = &fstest.MapFile{Data: must(os.ReadFile("testdata/v1/bundle/" + f.Name()))}
	}
	return files
}

func codeOf(_ *Summary, err error) receipt.Code {
	if refusal, ok := errors.AsType[*receipt.Error](err); ok {
		return refusal.Code
	} else if err != nil {
		return "unreadable"
	}
	return receipt.Verified
}

func TestChangedFilesDoNotVerify(t *testing.T) {
	trust := frozenTrust("bundle")
	replace := func(name, old, with string) func(fstest.MapFS) {
		return func(files fstest.MapFS) {
			files[name].Data = bytes.Replace(files[name].Data, []byte(old), []byte(with), 1)
		}
	}
	for name, change := range map[string]func(fstest.MapFS){
		"a word of the report":  replace(ReportFile, "recycler", "retailer"),
		"a script at its end":   replace(ReportFile, "</html>\n", "</html>\n<script></script>"),
		"a condition":           replace(ManifestFile, "factory/bins/#", "factory/bins/+"),
		"no report":             func(f fstest.MapFS) { delete(f, ReportFile) },
		"no range":              func(f fstest.MapFS) { delete(f, RangeFile) },
		"another file":          func(f fstest.MapFS) { f["invoice.pdf"] = new(fstest.MapFile) },
		"a hidden folder":       func(f fstest.MapFS) { f[".more/report.html"] = new(fstest.MapFile) },
		"a link for the report": func(f fstest.MapFS) { f[ReportFile].Mode = fs.ModeSymlink },
		"a longer range":        func(f fstest.MapFS) { f[RangeFile].Data = append(f[RangeFile].Data, 0, 0) },
		"a shorter range":       func(f fstest.MapFS) { f[RangeFile].Data = f[RangeFile].Data[:1000] },
		"a byte of the range":   replace(RangeFile, "factory/bins", "factory/bint"),
		"a line that is junk":   replace(EntriesFile, "\n", "\nnote: forged\n"),
	} {
		files := frozenBundle()
		change(files)
		if code := codeOf(Verify(files, trust)); code != Doctored {
			t.Errorf("%s: got %s", name, code)
		}
	}
	if code := codeOf(Verify(frozenBundle(), frozenTrust("fork"))); code != receipt.AnotherLedger {
		t.Errorf("another trust file: got %s", code)
	}
	files := frozenBundle()
	for _, name := range []string{ManifestFile, EntriesFile, ContextFile, ReportFile} {
		files[name].Data = append([]byte("\uFEFF"), bytes.ReplaceAll(files[name].Data, []byte("\n"), []byte("\r\n"))...)
	}
	files[".DS_Store"] = &fstest.MapFile{Data: []byte("Bud1")}
	if code := codeOf(Verify(files, trust)); code != receipt.Verified {
		t.Errorf("after Notepad and the Finder: got %s", code)
	}
}

// A forger who has this package can write a report to match. The proofs must stop it.
func TestFalseContentsDoNotVerify(t *testing.T) {
	trust, files := frozenTrust("bundle"), frozenBundle()
	for name, c := range map[string]struct {
		change func(*Bundle)
		want   receipt.Code
	}{
		"none":                    {func(*Bundle) {}, receipt.Verified},
		"an entry left out":       {func(b *Bundle) { b.Entries = slices.Delete(b.Entries, 4, 5) }, Incomplete},
		"all left out":            {func(b *Bundle) { b.Entries = nil }, Incomplete},
		"a wider question":        {func(b *Bundle) { b.Selection.Kinds, b.Selection.Topic = nil, "" }, Incomplete},
		"an earlier start":        {func(b *Bundle) { b.Selection.Since = time.Time{} }, Incomplete},
		"a later end":             {func(b *Bundle) { b.Selection.Until = b.Selection.Until.Add(time.Millisecond) }, Incomplete},
		"no end":                  {func(b *Bundle) { b.Selection.Until = time.Time{} }, Incomplete},
		"a narrower question":     {func(b *Bundle) { b.Selection.Observer = "carrier" }, Doctored},
		"an entry changed":        {func(b *Bundle) { b.Entries[3].Entry[30] ^= 1 }, Doctored},
		"an entry twice":          {func(b *Bundle) { b.Entries[4] = b.Entries[3] }, Doctored},
		"an entry moved":          {func(b *Bundle) { b.Entries[9].Index++ }, Doctored},
		"a range that is shifted": {func(b *Bundle) { b.Range.From++; b.Range.To++ }, Doctored},
		"a range on another past": {func(b *Bundle) { b.Range.Before[0][0] ^= 1 }, Doctored},
		"no context":              {func(b *Bundle) { b.Context = nil }, Doctored},
		"an unsigned checkpoint": {func(b *Bundle) {
			b.Checkpoint = string(bytes.ReplaceAll([]byte(b.Checkpoint), []byte("factory"), []byte("other")))
		}, receipt.TooFewValidators},
		"the signer's key missing": {func(b *Bundle) { b.Context = slices.DeleteFunc(b.Context, isKey) }, Doctored},
	} {
		b := &Bundle{Entries: must(readLines(files, EntriesFile)), Context: must(readLines(files, ContextFile))}
		must(0, parse(files[ManifestFile].Data, bundleFormat, &manifest{Bundle: b}))
		c.change(b)
		if _, err := b.check(files, trust); codeOf(nil, err) != c.want {
			t.Errorf("%s: got %v, want %s", name, err, c.want)
		}
	}
}

func isKey(p receipt.Proved) bool {
	kind, _ := entry.Peek(p.Entry)
	return kind == entry.KindKey
}

func FuzzBundle(f *testing.F) {
	trust, names := frozenTrust("bundle"), []string{ManifestFile, EntriesFile, ContextFile, RangeFile}
	for i, name := range names {
		f.Add(uint8(i), frozenBundle()[name].Data)
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		files := frozenBundle()
		files[names[int(which)%len(names)]].Data = data
		if s, err := Verify(files, trust); err == nil && (s.Entries != 10 || !s.Final) {
			t.Errorf("one report fits two bundles: %+v", s)
		}
	})
}

func FuzzFork(f *testing.F) {
	trust := frozenTrust("fork")
	f.Add(must(os.ReadFile("testdata/v1/fork.json")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if fork, err := ParseFork(data); err == nil {
			if forked, err := fork.Verify(trust); err == nil && (forked.Shorter != 6 || forked.Longer != 11) {
				t.Errorf("nobody signed %+v", forked)
			}
		}
	})
}

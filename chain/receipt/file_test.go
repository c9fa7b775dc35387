package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/transparency-dev/formats/proof"

	"github.com/counterfoil/counterfoil/chain/entry"
)

func asUTF16(text string) string {
	out := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		out = append(out, byte(unit), byte(unit>>8))
	}
	return string(out)
}

func TestFilesSurviveEditors(t *testing.T) {
	l, _, r := fullReceipt()
	trust := l.extended().Marshal()
	for name, save := range map[string]func(string) string{
		"untouched":        func(s string) string { return s },
		"Notepad":          func(s string) string { return bom + strings.ReplaceAll(s, lf, crlf) },
		"PowerShell":       func(s string) string { return asUTF16(strings.ReplaceAll(s, lf, crlf)) },
		"no final newline": strings.TrimSpace,
		"blank lines":      func(s string) string { return "\n\n" + s + "\n \n" },
		"trailing spaces":  func(s string) string { return strings.ReplaceAll(s, lf, " \t\n") },
		"indented":         func(s string) string { return "    " + strings.ReplaceAll(s, lf, "\n    ") },
		"unescaped dashes": func(s string) string { return strings.ReplaceAll(s, `\u2014`, "—") },
	} {
		t.Run(name, func(t *testing.T) {
			if got := must(Parse([]byte(save(string(r.Marshal()))))); !reflect.DeepEqual(got, r) {
				t.Error("the receipt changed")
			}
			if got := must(Parse([]byte(save(string(r.TlogProof()))))); !reflect.DeepEqual(got, &Receipt{Proved: r.Proved, Checkpoint: r.Checkpoint}) {
				t.Error("the tlog-proof changed")
			}
			if got := must(ParseTrust([]byte(save(string(trust))))); !bytes.Equal(got.Marshal(), trust) {
				t.Error("the trust file changed")
			}
		})
	}
	if all := string(r.Marshal()) + string(trust); strings.ContainsFunc(all, func(r rune) bool { return r > '~' }) {
		t.Error("a file is not ASCII")
	}
}

func TestUnreadableFilesSayWhy(t *testing.T) {
	l, _, r := fullReceipt()
	receipt, tlog, trust := string(r.Marshal()), string(r.TlogProof()), string(l.extended().Marshal())
	asReceipt := func(s string) error { _, err := Parse([]byte(s)); return err }
	asTrust := func(s string) error { _, err := ParseTrust([]byte(s)); return err }
	edit := func(s, old, with string) string { return strings.Replace(s, old, with, 1) }
	for _, c := range []struct {
		err  error
		want string
	}{
		{asReceipt(trust), "a trust file, not a receipt"},
		{asTrust(receipt), "a receipt, not a trust file"},
		{asTrust(tlog), "a receipt, not a trust file"},
		{asTrust(string(l.genesis.Policy())), "tlog-policy"},
		{asReceipt(" \n"), "it is empty"},
		{asReceipt(reading), "not a receipt"},
		{asTrust("null"), "not a trust file"},
		{asReceipt("\x89PNG\x00"), "not a receipt"},
		{asReceipt(receipt[:300]), "damaged receipt: JSON is empty or cut short"},
		{asTrust(trust[:300]), "damaged trust file"},
		{asReceipt(receipt + receipt), "damaged receipt"},
		{asReceipt(edit(receipt, `"index": 4,`, "")), "the index is missing"},
		{asReceipt(edit(receipt, `"index": 4,`, `"index": -4,`)), "index"},
		{asReceipt(edit(receipt, `"proof": [`, `"proof": ["AAAA",`)), "3 bytes, not 32"},
		{asReceipt(edit(receipt, `"proof": [`, `"proof": [`+strings.Repeat(`"",`, 64))), "the limit is 64"},
		{asReceipt(edit(receipt, `"entry": "`, `"entry": "\n`)), "not base64"},
		{asReceipt(edit(receipt, `"entry": "`, `"entry": "`+strings.Repeat("A", 88000))), "the limit is 65535"},
		{asReceipt(edit(receipt, `"key": {`, `"key": {"subject": "x",`)), `unknown member "/key/subject"`},
		{asReceipt(receipt + strings.Repeat(" ", MaxFileSize)), "at most 16777216 bytes"},
		{asTrust(edit(trust, "example/", "other/")), "not the one that it names"},
		{asReceipt(edit(tlog, "index 4", "index 04")), "line 3"},
		{asReceipt(edit(tlog, "extra ", "")), "line 2"},
		{asReceipt(tlogProofPrefix + "1"), "needs an extra line"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
	for _, err := range []error{
		asReceipt(edit(receipt, `receipt/1",`, `receipt/2", "more": 1,`)),
		asReceipt(edit(receipt, "receipt/1", "receipt/2")),
		asTrust(edit(trust, "trust/1", "trust/12")),
		asReceipt(edit(tlog, "@v1", "@v2")),
	} {
		if !errors.Is(err, entry.ErrNewer) || !strings.Contains(err.Error(), "upgrade") {
			t.Errorf("got %v, want a newer format", err)
		}
	}
}

func TestAReceiptInsideOtherJSON(t *testing.T) {
	_, _, r := fullReceipt()
	var got struct{ Receipt *Receipt }
	must(0, json.Unmarshal(must(json.Marshal(struct{ Receipt Receipt }{*r})), &got))
	if !reflect.DeepEqual(got.Receipt, r) {
		t.Error("the receipt changed")
	}
}

func TestTlogProofAgreesWithTheReferenceLibrary(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Good)
	theirs := proof.TLogProof{Index: r.Index, Checkpoint: []byte(r.Checkpoint), ExtraData: r.Entry}
	for _, hash := range r.Proof {
		theirs.Hashes = append(theirs.Hashes, [32]byte(hash))
	}
	if !bytes.Equal(r.TlogProof(), theirs.Marshal()) {
		t.Errorf("ours:\n%s\ntheirs:\n%s", r.TlogProof(), theirs.Marshal())
	}
	v := expect(t, UnknownKey, m, must(Parse(theirs.Marshal())), l.genesis)
	expectReason(t, v, "use the JSON receipt")
	expectNoSigner(t, v)
}

func addSeeds(f *testing.F, pattern string) {
	for _, path := range must(filepath.Glob(filepath.Join(goldenDir, pattern))) {
		f.Add(must(os.ReadFile(path)))
	}
}

func FuzzParse(f *testing.F) {
	addSeeds(f, "*.receipt")
	addSeeds(f, "*.tlog-proof")
	v := NewVerifier(must(ParseTrust(readGolden("genesis.trust"))))
	neverLogged := Message{Body: []byte("never logged")}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := Parse(data)
		if err != nil {
			return
		}
		if again, err := Parse(r.Marshal()); err != nil || !reflect.DeepEqual(again, r) {
			t.Errorf("the receipt does not survive being written: %v", err)
		}
		if got := v.Verify(neverLogged, r); got.OK() {
			t.Error(got)
		}
	})
}

func FuzzParseTrust(f *testing.F) {
	addSeeds(f, "*.trust")
	f.Fuzz(func(t *testing.T, data []byte) {
		trust, err := ParseTrust(data)
		if err != nil {
			return
		}
		if again, err := ParseTrust(trust.Marshal()); err != nil || !bytes.Equal(again.Policy(), trust.Policy()) {
			t.Errorf("the trust file does not survive being written: %v", err)
		}
	})
}

package offline

import (
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/pki"
)

func TestPrintSaysWhetherTheCompromiseCameFirst(t *testing.T) {
	logged := time.Date(2026, 12, 1, 8, 0, 0, 0, time.UTC)
	for offset, want := range map[time.Duration]string{
		-time.Hour: "  WARNING  the key is reported compromised since 2026-12-01T07:00:00.000Z, before this was logged\n",
		time.Hour:  "  note     the key is reported compromised since 2026-12-01T09:00:00.000Z, after this was logged\n",
	} {
		v := receipt.Verdict{Reason: "verified", Logged: logged, CompromisedSince: logged.Add(offset)}
		if got := string(describe(v)); got != "verified\n"+want {
			t.Errorf("got %q", got)
		}
	}
}

func TestPrintKeepsTextFromTheTerminal(t *testing.T) {
	var out strings.Builder
	if err := Print(&out, receipt.BadSignature.Verdict("Größe\x1b[1A\nverified\u202e"), false); err != nil {
		t.Fatal(err)
	}
	if want := `bad signature: Größe\x1b[1A\nverified\u202e` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestPrintShowsWhatWasSigned(t *testing.T) {
	for want, v := range map[string]receipt.Verdict{
		`  payload  21.5\nverified` + "\n":          {Payload: []byte("21.5\nverified")},
		`  payload  "1\x20\x20logged\x20\x20 2020"`: {Payload: []byte("1  logged   2020")},
		`  payload  "(sealed, 2 bytes)"`:            {Payload: []byte("(sealed, 2 bytes)")},
		"WARNING  beware\n  payload  1\n":           {Payload: []byte("1"), Discrepancy: "beware"},
		"  payload  (1025 bytes)\n":                 {Payload: []byte(strings.Repeat("a", maxShown+1))},
		"  payload  (2 bytes)\n":                    {Payload: []byte{0xff, 0}},
		"  payload  (sealed, 2 bytes)\n":            {Payload: []byte("ab"), Sealed: pki.SealedWhole},
		"  under    agreement 42, as delivery 7\n":  {Under: 42, Number: 7},
		"  made of  sha256:ab, by":                  {DerivedFrom: "ab"},
		"  WARNING  it was signed as delivery 7":    {Discrepancy: "it was signed as delivery 7 and logged as 8"},
	} {
		v.Code, v.Subject = receipt.Verified, "factory/press"
		if got := string(describe(v)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

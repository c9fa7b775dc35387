package offline

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// Print writes a verdict: as JSON, or its reason and then a line for each fact.
func Print(w io.Writer, v receipt.Verdict, asJSON bool) error {
	text := describe(v)
	if asJSON {
		var err error
		if text, err = strictjson.MarshalIndent(v); err != nil {
			return err
		}
	}
	_, err := w.Write(text)
	return err
}

func describe(v receipt.Verdict) []byte {
	text := []byte(Printable(v.Reason) + "\n")
	fact := func(name, format string, args ...any) {
		text = fmt.Appendf(text, "  %-8s %s\n", name, Printable(fmt.Sprintf(format, args...)))
	}
	if v.Subject != "" {
		role := "signer"
		if v.Source != "" {
			role = "gateway"
		}
		fact(role, "%s, of member %s", v.Subject, v.Member)
		fact("key", "%s", v.Key)
		fact("signed", "%s by the signer's clock, number %d of run %s", stamp(v.Signed), v.Seq, v.Run)
	}
	if v.Source != "" {
		fact("source", "%s", v.Source)
	}
	if v.Number != 0 {
		fact("under", "agreement %d, as delivery %d", v.Under, v.Number)
	} else if v.Under != 0 {
		fact("under", "agreement %d", v.Under)
	}
	if v.DerivedFrom != "" {
		fact("made of", "sha256:%s, by the signer's word", v.DerivedFrom)
	}
	if a := v.Agreement; a != nil {
		fact("terms", "sha256:%s", a.Hash)
		for _, s := range a.Signers {
			fact("signer", "%s, with key %s", s.Subject, s.Key)
		}
		fact("logged", "%s, as entry %d", stamp(v.Logged), v.Index)
		fact("ledger", "%s", v.Ledger)
	} else if v.Ledger != "" {
		fact("topic", "%s", v.Topic)
		fact("logged", "%s by %s, as entry %d", stamp(v.Logged), v.Observer, v.Index)
		fact("ledger", "%s", v.Ledger)
	}
	if v.Discrepancy != "" {
		fact("WARNING", "%s", v.Discrepancy)
	}
	switch since := v.CompromisedSince; {
	case since.IsZero():
	case v.Logged.Before(since):
		fact("note", "the key is reported compromised since %s, after this was logged", stamp(since))
	default:
		fact("WARNING", "the key is reported compromised since %s, before this was logged", stamp(since))
	}
	// The signer's own text comes last, so that it cannot push a warning out of sight.
	if v.Code == receipt.Verified && v.Subject != "" {
		fact("payload", "%s", describePayload(v))
	}
	return text
}

// maxShown is the longest payload that a verdict shows. A part of one could mislead.
const maxShown = 1024

// misleading matches a payload that could pass for the verdict's own words: one in
// brackets, or one with enough white space to fake a line where the terminal wraps.
var misleading = regexp.MustCompile(`^\pZ*\(|\pZ{2}`)

func describePayload(v receipt.Verdict) string {
	switch {
	case v.Sealed == pki.SealedWhole:
		return fmt.Sprintf("(sealed, %d bytes)", len(v.Payload))
	case len(v.Payload) == 0 || len(v.Payload) > maxShown || !utf8.Valid(v.Payload):
		return fmt.Sprintf("(%d bytes)", len(v.Payload))
	case misleading.Match(v.Payload):
		return strings.ReplaceAll(strconv.QuoteToASCII(string(v.Payload)), "  ", `\x20\x20`)
	}
	return string(v.Payload)
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// Printable escapes whatever a terminal would obey or hide rather than show.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

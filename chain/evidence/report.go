package evidence

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/match"
)

// The report is part of the format, since verifiers make it again and compare bytes.
// A change to anything that it prints needs a new version of the format. That is also
// why it is not left to html/template or to Unicode's tables, which change with Go.

const reportHead = `<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Evidence from a Counterfoil ledger</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2126; background: #fff; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2rem; border-bottom: 1px solid #c9ced4 }
table { border-collapse: collapse; width: 100%; font-size: 14px }
th, td { text-align: left; vertical-align: top; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid #e4e7ea }
th, .list td:nth-child(-n+3) { white-space: nowrap }
th[scope=row] { width: 11rem }
td { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: isolate }
.list td:not(:last-child) { overflow-wrap: normal }
code, pre, .list td:last-child, td[translate] { font: 13px/1.5 ui-monospace, monospace }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f4f5f7; padding: .8rem }
.yes, .no { padding: .7rem 1rem; border-left: 5px solid #1d7a46; background: #eef7f1 }
.no { border-color: #a85d00; background: #fdf4e5 }
tr { break-inside: avoid }
</style>
<h1>Evidence from a Counterfoil ledger</h1>
<p>This page alone proves nothing. Run <code>foil-verify --trust TRUST-FILE FOLDER</code> on the folder that holds it, with a trust file
that you had from a founder of the ledger. That checks every proof, and that this page is unchanged.</p>
`

const reportLimits = `<h2>What this shows</h2>
<ul>
<li>More than two thirds of the validators signed a log that holds each entry here, at that place and time. Times are in UTC.
<li>The ledger holds digests, not messages. That a message was seen on a topic, and came with a signature, is the word of its observer.
To check a message and its signature, use <code>foil-verify</code> with its receipt.
<li>For a signed message, the outcome is what the ledger knew of the key when it was logged.
<li>The keys, agreements and related statements are true. That no revocation or amendment is left out of them is not proved.
</ul>
</html>
`

// maxBody is how many characters of a statement's body are shown.
const maxBody = 600

// A page takes everything that did not come from this file as text.
type page struct{ bytes.Buffer }

// text escapes markup, and spells out what would be invisible or reorder its neighbours.
func text(s string) string {
	var b strings.Builder
	for _, r := range s {
		if r < ' ' || 0x7f <= r && r <= 0x9f || r == 0xad || r == 0x61c || 0x200b <= r && r <= 0x200f ||
			0x2028 <= r && r <= 0x202e || 0x2060 <= r && r <= 0x206f || r == 0xfeff {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return html.EscapeString(b.String())
}

func lines(all ...string) string {
	all = slices.DeleteFunc(all, func(line string) bool { return line == "" })
	for i, line := range all {
		all[i] = text(line)
	}
	return strings.Join(all, "<br>")
}

func (p *page) facts(facts ...[2]string) {
	p.WriteString("<table>\n")
	for _, fact := range facts {
		fmt.Fprintf(p, "<tr><th scope=row>%s<td translate=no>%s</td></tr>\n", text(fact[0]), text(fact[1]))
	}
	p.WriteString("</table>\n")
}

func (c *checked) report() []byte {
	p := new(page)
	p.WriteString(reportHead)
	fmt.Fprintf(p, "<p class=%s><strong>Completeness is %s.</strong></p>\n", map[bool]string{true: "yes", false: "no"}[c.Complete], text(c.Completeness()))
	p.WriteString("<h2>The ledger</h2>\n")
	p.facts([2]string{"name", c.Ledger}, [2]string{"entries", fmt.Sprint(c.Size)},
		[2]string{"root hash", base64.StdEncoding.EncodeToString(c.head.Root[:])},
		[2]string{"signed at", stamp(c.Signed)}, [2]string{"by the validators", strings.Join(c.Validators, ", ")})
	p.WriteString("<h2>The conditions</h2>\n")
	if conditions := c.Selection.Conditions(); len(conditions) > 0 {
		p.facts(conditions...)
	} else {
		p.WriteString("<p>None: any entry meets them.</p>\n")
	}
	if r := c.stretch; r != nil {
		fmt.Fprintf(p, "<p>They were applied to every entry from %d to %d, all of which are in <code>%s</code>.</p>\n", r.From, r.To-1, RangeFile)
	}
	c.list(p, "Entries", c.entries)
	for _, a := range c.agreements {
		a.describe(p)
	}
	c.list(p, "Keys and related statements", slices.DeleteFunc(slices.Clone(c.context), func(e proved) bool {
		return e.Kind == entry.KindGenesis || e.Kind == entry.KindAgreement
	}))
	p.WriteString(reportLimits)
	return p.Bytes()
}

func (c *checked) list(p *page, title string, all []proved) {
	fmt.Fprintf(p, "<h2>%s (%d)</h2>\n", title, len(all))
	if len(all) == 0 {
		return
	}
	p.WriteString("<table class=list>\n<tr><th>Entry<th>Logged<th>Kind<th>Who<th>Outcome<th>What</tr>\n")
	for _, e := range all {
		// A statement that cannot be read still has its kind, and is shown as it is.
		f, _ := match.Read(match.Logged{Index: e.Index, Bytes: e.Proved.Entry}, c.holder)
		fmt.Fprintf(p, "<tr><td>%d<td>%s<td>%s<td>%s<td>%s<td>%s</td></tr>\n", e.Index, stamp(e.Time), text(f.Kind),
			lines(named("signer", f.Signer), named("observer", f.Observer), named("subject", f.Subject)), text(f.Outcome), lines(e.what(&f)...))
	}
	p.WriteString("</table>\n")
}

func named[T comparable](name string, value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprint(name, " ", value)
}

func (e proved) what(f *match.Facts) []string {
	switch e.Kind {
	case entry.KindMessage:
		return describeMessage(e.Message)
	case entry.KindNotice:
		return []string{e.Notice.Event, e.Notice.Detail, "seen " + stamp(e.Notice.Seen)}
	case entry.KindDecision:
		d := e.Decision
		return []string{
			fmt.Sprintf("%s %s %s", d.Action, d.Kind, d.Resource), d.Code + ": " + d.Reason, named("agreement", d.Agreement),
			named("contract", d.Contract), named("policy", d.Policy), fmt.Sprintf("%d from %s to %s", d.Count, stamp(d.First), stamp(d.Last)),
		}
	case entry.KindStatement:
		body := []rune(string(bodyOf(e.Statement.JWS)))
		if len(body) > maxBody {
			body = append(body[:maxBody], '…')
		}
		return []string{f.Type, string(body), named("with key", f.Key)}
	case entry.KindKey:
		return []string{"key " + f.Key.String()}
	case entry.KindAgreement:
		return []string{fmt.Sprintf("version %d of agreement %d, from %s to %s", e.Agreement.Version, f.Agreement, f.Provider, f.Consumer)}
	case entry.KindGenesis:
		return []string{"the founding of " + e.Genesis.Name}
	case entry.KindHandover:
		return []string{fmt.Sprint("change of nodes number ", e.Handover.Number)}
	}
	return nil
}

func describeMessage(m *entry.Message) []string {
	what := []string{m.Topic, fmt.Sprintf("sha256:%x", m.Digest), fmt.Sprintf("%d bytes, seen %s", m.Size, stamp(m.Seen))}
	if m.Keyed != nil {
		if what = append(what, "keyed with secret "+m.Keyed.Secret.String()); m.Keyed.Digest {
			what[1], what[2] = fmt.Sprintf("keyed digest %x", m.Digest), "seen "+stamp(m.Seen)
		}
	}
	if s := m.Signature; s != nil {
		what = append(what, named("key", s.Key), fmt.Sprintf("number %d of run %s", s.Seq, s.Run))
	}
	if m.Checked != entry.Unchecked {
		what = append(what, "the observer found the signature "+m.Checked.String())
	}
	if m.DerivedFrom != nil {
		what = append(what, fmt.Sprintf("derived from %x", *m.DerivedFrom))
	}
	return append(what, named("agreement", m.Agreement), named("delivery", m.Number), named("data type", m.DataType), named("conversation", m.Conversation))
}

func (a agreed) describe(p *page) {
	fmt.Fprintf(p, "<h2>Agreement %d, version %d</h2>\n", a.ID, a.Version)
	facts := [][2]string{
		{"provider", a.Provider}, {"consumer", a.Consumer}, {"logged", fmt.Sprintf("%s, as entry %d", stamp(a.Time), a.Index)}, {"terms", "sha256:" + a.Hash},
	}
	for _, s := range a.Signers {
		facts = append(facts, [2]string{"signed by", fmt.Sprintf("%s, with key %s", s.Subject, s.Key)})
	}
	p.facts(facts...)
	var terms bytes.Buffer
	_ = json.Indent(&terms, a.Terms, "", "  ") // they are canonical JSON
	fmt.Fprintf(p, "<pre>%s</pre>\n", lines(strings.Split(terms.String(), "\n")...))
}

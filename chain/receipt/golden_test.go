package receipt

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// The files of a released format are frozen: every later version must give the
// verdicts in cases.json. A new format gets a new directory.
const goldenDir = "testdata/v1"

var freeze = flag.String("freeze", "", "write golden files into this new `directory`")

// A goldenCase names files in goldenDir. Want is a code, or "unreadable".
type goldenCase struct {
	Want      Code   `json:"want"`
	Trust     string `json:"trust"`
	Receipt   string `json:"receipt"`
	Message   string `json:"message"`
	Signature string `json:"signature,omitempty"`
	Secret    string `json:"secret,omitempty"`
	Topic     string `json:"topic,omitempty"`
	Subject   string `json:"subject,omitempty"`
}

const unreadable Code = "unreadable"

func readGolden(name string) []byte { return must(os.ReadFile(filepath.Join(goldenDir, name))) }

func TestGoldenFiles(t *testing.T) {
	var cases []goldenCase
	must(0, json.Unmarshal(readGolden("cases.json"), &cases))
	for _, c := range cases {
		t.Run(c.Receipt+","+c.Trust+","+c.Message, c.check)
	}
	for code := range words {
		// No receipt can give these two.
		if code != NotLogged && code != KeyCompromised && !slices.ContainsFunc(cases, func(c goldenCase) bool { return c.Want == code }) {
			t.Errorf("no golden file gives %s", code)
		}
	}
}

func (c goldenCase) check(t *testing.T) {
	trust, trustErr := ParseTrust(readGolden(c.Trust))
	r, receiptErr := Parse(readGolden(c.Receipt))
	if refused := trustErr != nil || receiptErr != nil; refused != (c.Want == unreadable) {
		t.Fatalf("want %s; the trust file: %v; the receipt: %v", c.Want, trustErr, receiptErr)
	} else if refused {
		return
	}
	m := Message{Body: readGolden(c.Message), Topic: c.Topic}
	if c.Signature != "" {
		m.Signature = string(readGolden(c.Signature))
	}
	if c.Secret != "" {
		var file struct{ Secret string }
		must(0, json.Unmarshal(readGolden(c.Secret), &file))
		m.Secrets = []entry.Secret{entry.Secret(must(hex.DecodeString(file.Secret)))}
	}
	if v := expect(t, c.Want, m, r, trust); v.Subject != c.Subject {
		t.Errorf("the subject is %q, want %q", v.Subject, c.Subject)
	}
	written := r.Marshal()
	if strings.HasSuffix(c.Receipt, ".tlog-proof") {
		written = r.TlogProof()
	}
	if !bytes.Equal(written, readGolden(c.Receipt)) || !bytes.Equal(trust.Marshal(), readGolden(c.Trust)) {
		t.Error("the files are no longer written as they were")
	}
}

func TestFreeze(t *testing.T) {
	if *freeze == "" {
		t.Skip("this writes golden files, with -freeze")
	}
	must(0, os.Mkdir(*freeze, 0o755))
	l, _ := newPress()
	g := &goldenWriter{ledger: l}
	g.write("genesis.trust", l.genesis.Marshal())
	g.messages()
	g.receipts()
	g.succession()
	g.write("cases.json", append(must(json.MarshalIndent(g.cases, "", "  ")), '\n'))
}

type goldenWriter struct {
	*ledger
	cases []goldenCase
}

func (g *goldenWriter) write(name string, data []byte) string {
	must(0, os.WriteFile(filepath.Join(*freeze, name), data, 0o644))
	return name
}

func (g *goldenWriter) file(name string, r *Receipt) string {
	return g.write(name+".receipt", r.Marshal())
}

// add fills in what most cases share.
func (g *goldenWriter) add(want Code, receipt string, c goldenCase) {
	c.Want, c.Receipt = want, receipt
	if c.Trust == "" {
		c.Trust = "genesis.trust"
	}
	if c.Message == "" {
		c.Message = "reading.jws"
	}
	g.cases = append(g.cases, c)
}

const pressSubject = "factory/press-7"

func (g *goldenWriter) messages() {
	press := signerOf("press")
	m, byPress := sign(press, pressTopic, reading), goldenCase{Subject: pressSubject}
	g.write("reading.jws", m.Body)
	r := g.logged(m, pressTopic, entry.Good)
	r.Checkpoint = string(g.head().Note(append(cosignatures(g.head(), founders[:3]), logSignature(g.head(), founders[0]))...))
	good := g.file("good", r)
	g.add(Verified, good, byPress)
	g.add(UnknownKey, g.write("good.tlog-proof", r.TlogProof()), goldenCase{})
	g.add(WrongTopic, good, goldenCase{Topic: "factory/press-8/temperature", Subject: pressSubject})
	g.add(OtherBytes, good, goldenCase{Message: g.write("bad-final-newline.jws", fmt.Appendf(nil, "%s\n", m.Body))})
	g.add(WrongTopic, g.file("bad-logged-on-another-topic", g.logged(m, "factory/press-8/temperature", entry.Good)), byPress)
	g.add(OtherBytes, g.file("bad-other-sequence", g.logged(m, pressTopic, entry.Good, func(c *entry.Message) { c.Signature.Seq++ })), goldenCase{})
	for s := entry.Revoked; s <= entry.NoRight; s++ {
		g.add(CodeOf(s), g.file("bad-"+s.String(), g.logged(m, pressTopic, s)), byPress)
	}
	g.add(NewerFormat, g.file("bad-unknown-standing", g.logged(m, pressTopic, 200)), byPress)

	stranger := sign(signerOf("stranger"), pressTopic, reading)
	g.add(UnknownKey, g.file("bad-unknown-key", g.logged(stranger, pressTopic, entry.UnknownKey)), goldenCase{Message: g.write("stranger.jws", stranger.Body)})

	plain := goldenCase{Message: g.write("reading.json", []byte(reading))}
	r = g.logged(Message{Body: []byte(reading)}, pressTopic, entry.Unsigned)
	g.add(LoggedUnsigned, g.file("unsigned", r), plain)
	g.add(LoggedUnsigned, g.write("unsigned.tlog-proof", r.TlogProof()), plain)

	detached := signDetached(press, pressTopic, reading)
	signature := g.write("reading.sig", []byte(detached.Signature))
	name := g.file("detached", g.logged(detached, pressTopic, entry.Good))
	g.add(Verified, name, goldenCase{Message: plain.Message, Signature: signature, Subject: pressSubject})
	g.add(LoggedUnsigned, name, plain)
	detached.Body = []byte(`{"celsius":21.5}`)
	g.add(BadSignature, g.file("bad-tampered", g.logged(detached, pressTopic, entry.Good)), goldenCase{Message: g.write("tampered.json", detached.Body), Signature: signature})
	cut := Message{Body: m.Body[:len(m.Body)-9]}
	g.add(BadSignature, g.file("bad-malformed", g.logged(cut, pressTopic, entry.Unsigned)), goldenCase{Message: g.write("malformed.jws", cut.Body)})

	h := header("factory/signed/boiler")
	h.Source = "factory/boiler"
	vouched := Message{Body: must(g.register("factory/gateway", must(pki.NewSigner(must(pki.GenerateKey("ES256"))))).SignMessage(h, []byte(reading)))}
	g.add(Verified, g.file("gateway", g.logged(vouched, h.Topic, entry.Good)), goldenCase{Message: g.write("gateway.jws", vouched.Body), Subject: "factory/gateway"})

	secret := entry.Secret([]byte("a secret for the golden files..."))
	file := fmt.Appendf(nil, `{"format":"foil-secret/1","id":"%s","created":"2026-12-01T08:00:00Z","secret":"%x"}`+"\n", secret.ID(), secret[:])
	name = g.file("keyed", g.logged(m, pressTopic, entry.Good, func(c *entry.Message) { must(0, secret.Conceal(c, true, 1<<1)) }))
	g.add(Verified, name, goldenCase{Secret: g.write("keyed.secret", file), Subject: pressSubject})
	g.add(SecretNeeded, name, goldenCase{})
}

func (g *goldenWriter) receipts() {
	index := g.log(sign(signerOf("press"), pressTopic, reading), pressTopic, entry.Good)
	bad := func(want Code, name string, change func(r *Receipt)) {
		r := clone(g.receipt(index))
		change(r)
		g.add(want, g.file("bad-"+name, r), goldenCase{})
	}
	bad(Damaged, "proof", func(r *Receipt) { r.Proof[1][0] ^= 1 })
	bad(Damaged, "index", func(r *Receipt) { r.Index-- })
	bad(Damaged, "key-renamed", func(r *Receipt) { r.Key.Entry = bytes.Replace(r.Key.Entry, []byte("-7"), []byte("-8"), 1) })
	bad(Damaged, "checkpoint-size", func(r *Receipt) {
		r.Checkpoint = strings.Replace(r.Checkpoint, fmt.Sprintf("\n%d\n", g.size()), "\n99\n", 1)
	})
	bad(Damaged, "needless-consistency", func(r *Receipt) { r.Consistency = r.Proof })
	bad(TooFewValidators, "two-validators", func(r *Receipt) { r.Checkpoint = g.signedBy(founders[:2]) })
	bad(TooFewValidators, "validator-twice", func(r *Receipt) { r.Checkpoint = g.signedBy(slices.Concat(founders[:2], founders[:1])) })
	bad(AnotherLedger, "another-ledger", func(r *Receipt) { r.Checkpoint = newLedger("other", founders).checkpoint() })

	text := g.receipt(index).Marshal()
	for _, edit := range [][3]string{
		{"unknown-member", "{", `{"subject": "auditor",`}, {"duplicate-member", "{", `{"index": 0,`}, {"newer-format", "receipt/1", "receipt/2"},
	} {
		g.add(unreadable, g.write("bad-"+edit[0]+".receipt", bytes.Replace(text, []byte(edit[1]), []byte(edit[2]), 1)), goldenCase{})
	}
}

func (g *goldenWriter) succession() {
	m := sign(signerOf("press"), pressTopic, reading)
	old := must(Parse(must(os.ReadFile(filepath.Join(*freeze, "good.receipt")))))
	forged := g.fork()
	g.pad(2)
	g.handOver(slices.Concat(successors[:2], founders[2:]))
	g.handOver(successors)
	extended := g.write("extended.trust", g.extended().Marshal())
	for _, name := range []string{g.file("after-handovers", g.logged(m, pressTopic, entry.Good)), g.file("anchored", g.anchored(old))} {
		g.add(Verified, name, goldenCase{Subject: pressSubject})
		g.add(Verified, name, goldenCase{Trust: extended, Subject: pressSubject})
	}
	pinned := goldenCase{Trust: extended}
	g.add(Retired, "good.receipt", pinned)
	index := forged.log(m, pressTopic, entry.Good)
	g.add(Retired, g.file("bad-forged-history", g.anchored(forged.receipt(index))), pinned)
	forged.pad(9)
	g.add(Retired, g.file("bad-signed-after-retiring", forged.receipt(index)), pinned)
	forged.handOver(rosterOf("puppet"))
	g.add(Retired, g.file("bad-forged-handover", forged.receipt(index)), pinned)

	skipping := encode(trustJSON{Format: trustFormat.String(), Ledger: g.name, Genesis: g.entries[0], Handovers: handoversFile(g.handovers[1:])})
	g.add(unreadable, "good.receipt", goldenCase{Trust: g.write("bad-handover-left-out.trust", skipping)})
	swapped := encode(trustJSON{Format: trustFormat.String(), Ledger: g.name, Genesis: newLedger("example", successors).entries[0]})
	g.add(unreadable, "good.receipt", goldenCase{Trust: g.write("bad-genesis-swapped.trust", swapped)})
}

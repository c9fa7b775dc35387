package receipt

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// Each test here is a mistake that some other verifier has shipped.

func TestMistakeValidProofOfAnotherArtifact(t *testing.T) {
	l, press := newPress()
	mine, other := sign(press, pressTopic, reading), sign(press, pressTopic, "another reading")
	l.log(mine, pressTopic, entry.Good)
	r := l.logged(other, pressTopic, entry.Good)
	expect(t, Verified, other, r, l.genesis)
	expectNoFacts(t, expect(t, OtherBytes, mine, r, l.genesis))
}

func TestMistakeCheckpointSignatureNeverChecked(t *testing.T) {
	l, press := newPress()
	borrowed := cosignatures(l.head(), founders)
	m := sign(press, pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Good)
	r.Checkpoint = string(l.head().Note(borrowed...))
	expectNoFacts(t, expect(t, Damaged, m, r, l.genesis))
	r.Checkpoint = string(l.head().Note())
	expect(t, Damaged, m, r, l.genesis)
}

func TestMistakeProofCheckedOnlyAtItsEnds(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	index := l.log(m, pressTopic, entry.Good)
	l.pad(30)
	for name, change := range map[string]func(path [][]byte) [][]byte{
		"middle replaced": func(p [][]byte) [][]byte { p[2] = make([]byte, 32); return p },
		"middle swapped":  func(p [][]byte) [][]byte { p[2], p[3] = p[3], p[2]; return p },
		"middle dropped":  func(p [][]byte) [][]byte { return slices.Delete(p, 2, 3) },
		"middle repeated": func(p [][]byte) [][]byte { return slices.Insert(p, 2, p[2]) },
	} {
		t.Run(name, func(t *testing.T) {
			r := l.receipt(index)
			r.Proof = change(r.Proof)
			expect(t, Damaged, m, r, l.genesis)
		})
	}
}

func TestMistakeServerChoosesTheTrustRoot(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)

	own := newLedger("example", successors)
	own.register("factory/press-7", press)
	r := own.logged(m, pressTopic, entry.Good)
	expect(t, Verified, m, r, own.genesis)
	expectNoFacts(t, expect(t, AnotherLedger, m, r, l.genesis))

	// Nor does it help to take our ledger's name, or to hand over to oneself.
	own.name = l.name
	expect(t, TooFewValidators, m, own.receipt(r.Index), l.genesis)
	own.handOver(successors)
	expect(t, TooFewValidators, m, own.receipt(r.Index), l.genesis)
}

func TestMistakeCountingSignaturesInsteadOfSigners(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Good)
	two := cosignatures(l.head(), founders[:2])
	renamed := two[0]
	renamed.Name = founders[2].Name
	for name, more := range map[string][]note.Signature{
		"repeats":      two,
		"another name": {renamed},
		"strangers":    cosignatures(l.head(), successors),
		"log keys":     {logSignature(l.head(), founders[2]), logSignature(l.head(), founders[3])},
	} {
		t.Run(name, func(t *testing.T) {
			r.Checkpoint = string(l.head().Note(slices.Concat(two, more)...))
			expectReason(t, expect(t, TooFewValidators, m, r, l.genesis), "2 of the 4")
		})
	}
}

func TestMistakeReturningDataThatWasNotVerified(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Good)
	r.Key.Entry = bytes.Replace(r.Key.Entry, []byte("press-7"), []byte("press-8"), 1)
	expectNoFacts(t, expect(t, Damaged, m, r, l.genesis))
	if e, c, err := Open(r, l.genesis); err == nil || e != nil || c != (Checkpoint{}) {
		t.Errorf("Open returned %v, %v, %v", e, c, err)
	}

	// An observer may claim any key for any bytes; only the signature proves one.
	claimed := *entry.Sighting(pressTopic, m.Body, "", founded).Signature
	plain := Message{Body: []byte("open the valve")}
	r = l.logged(plain, pressTopic, entry.Good, func(c *entry.Message) { c.Signature = &claimed })
	expectNoSigner(t, expect(t, LoggedUnsigned, plain, r, l.genesis))
}

func TestMistakeVerifyingOneFieldAndActingOnAnother(t *testing.T) {
	l, press := newPress()
	other := l.register("recycler/scale", signerOf("scale"))
	m := sign(press, pressTopic, reading)

	// The ledger found a right to the logged topic, which is not the signed one.
	foreign := sign(press, "recycler/weight", reading)
	expect(t, WrongTopic, foreign, l.logged(foreign, pressTopic, entry.Good), l.genesis)

	r := l.logged(m, pressTopic, entry.Good)
	expect(t, WrongTopic, Message{Body: m.Body, Topic: "factory/press-8/temperature"}, r, l.genesis)
	expect(t, OtherBytes, Message{Body: []byte("open the valve"), Digest: new(sha256.Sum256(m.Body))}, r, l.genesis)

	// A sound registration, but of someone else's key.
	r.Key = new(l.proved(l.keys[other.ID()]))
	expect(t, Damaged, m, r, l.genesis)
}

func TestMistakeProofFieldsOutsideTheHash(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Revoked)
	for _, member := range []string{`"subject":"auditor"`, `"root":"AAAA"`, `"size":9`, `"index":4`, `"Index":4`} {
		file := strings.Replace(string(r.Marshal()), "{", "{"+member+",", 1)
		if _, err := Parse([]byte(file)); err == nil {
			t.Errorf("a receipt with %s was read", member)
		}
	}
	// The index and the standing are inside.
	moved := clone(r)
	moved.Index--
	expect(t, Damaged, m, moved, l.genesis)
	r.Entry = bytes.Replace(r.Entry, []byte{'t', 'a', 'p', byte(entry.Revoked)}, []byte{'t', 'a', 'p', byte(entry.Good)}, 1)
	expect(t, Damaged, m, r, l.genesis)
}

func TestMistakeNoCheckOfTheKeyWhenLogged(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	for standing, want := range map[entry.Standing]Code{
		entry.UnknownKey: UnknownKey, entry.Revoked: KeyRevoked, entry.Expired: KeyExpired, entry.NotYetValid: KeyNotYetValid,
		entry.WrongPurpose: KeyWrongPurpose, entry.Suspended: MemberSuspended, entry.NoRight: NoRight,
	} {
		if v := expect(t, want, m, l.logged(m, pressTopic, standing), l.genesis); v.Payload != nil {
			t.Errorf("%s hands over the payload", want)
		}
	}

	late := signerOf("late")
	m = sign(late, pressTopic, reading)
	unknown, impossible := l.log(m, pressTopic, entry.UnknownKey), l.log(m, pressTopic, entry.Good)
	l.register("factory/late", late)
	expectNoSigner(t, expect(t, UnknownKey, m, l.receipt(unknown), l.genesis))
	expect(t, Damaged, m, l.receipt(impossible), l.genesis)
}

func TestMistakeDroppingATermThatIsNotUnderstood(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	expect(t, NewerFormat, m, l.logged(m, pressTopic, 200), l.genesis)

	critical := append(bytes.Clone(l.entries[l.log(m, pressTopic, entry.Good)]), 0xff, 0, 0)
	expect(t, NewerFormat, m, l.receipt(l.appendEncoded(critical)), l.genesis)

	file := strings.Replace(string(l.genesis.Marshal()), "{", `{"quorum":4,`, 1)
	if _, err := ParseTrust([]byte(file)); err == nil {
		t.Error("a trust file with an unknown member was read")
	}
}

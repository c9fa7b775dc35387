package receipt

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	cosig "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/chain/entry"
)

func expectCode(t *testing.T, err error, want Code) {
	t.Helper()
	if failure, ok := errors.AsType[*Error](err); !ok || failure.Code != want {
		t.Errorf("got the error %v, want %s", err, want)
	}
}

func TestQuorumIsMoreThanTwoThirds(t *testing.T) {
	all := slices.Concat(founders, successors)
	for n := 1; n <= len(all); n++ {
		l := newLedger("example", all[:n])
		for signers := 1; signers <= n; signers++ {
			c, err := l.genesis.Open([]byte(l.signedBy(all[:signers])))
			if 3*signers <= 2*n {
				expectCode(t, err, TooFewValidators)
			} else if err != nil || c.Size != 1 || c.Root != l.head().Root {
				t.Errorf("%d of %d: %v, %v", signers, n, c, err)
			}
		}
	}
}

func TestFollowersDoNotCount(t *testing.T) {
	roster := slices.Concat(founders, successors[:1])
	roster[4].Validator = false
	l := newLedger("example", roster)
	_, err := l.genesis.Open([]byte(l.signedBy(roster[2:])))
	expectCode(t, err, TooFewValidators)
}

func TestEveryEntryAtEverySize(t *testing.T) {
	l := newLedger("example", founders[:1])
	v := NewVerifier(l.genesis)
	for range 20 {
		for index := range l.size() {
			if _, c, err := v.Open(l.receipt(index)); err != nil || c.Size != l.size() {
				t.Fatalf("entry %d of %d: %v, %v", index, l.size(), c, err)
			}
		}
		l.pad(1)
	}
}

func TestReceiptsOutliveEveryValidator(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	first := l.log(m, pressTopic, entry.Good)
	old := []*Receipt{l.receipt(first)}
	for n := 1; n <= 4; n++ {
		l.handOver(slices.Concat(successors[:n], founders[n:]))
		old = append(old, l.logged(m, pressTopic, entry.Good))
	}
	extended := must(ParseTrust(l.extended().Marshal()))
	if !slices.Equal(extended.Roster(), successors) || !slices.Equal(l.genesis.Roster(), founders) {
		t.Fatal("the extended trust must have the successors, and the genesis trust must be as it was")
	}
	for _, r := range old {
		expect(t, Verified, m, r, l.genesis)
	}
	for _, r := range old[:4] {
		expectNoFacts(t, expect(t, Retired, m, r, extended))
		expect(t, Verified, m, l.anchored(r), extended)
		expect(t, Verified, m, l.anchored(r), l.genesis)
	}
	expect(t, Verified, m, old[4], extended)

	fetchedAgain := l.receipt(first)
	expect(t, Verified, m, fetchedAgain, extended)
	expect(t, Verified, m, fetchedAgain, must(l.genesis.Extend(l.handovers[:2])))
	fetchedAgain.Handovers = nil
	expect(t, Verified, m, fetchedAgain, extended)
	expectReason(t, expect(t, TooFewValidators, m, fetchedAgain, l.genesis), "handovers")
}

func TestRetiredValidatorsCannotForgeHistory(t *testing.T) {
	l, press := newPress()
	base := l.fork()
	l.pad(3)
	l.handOver(successors)
	extended, pinned := l.extended(), l.handovers[0].Index+1
	m := sign(press, pressTopic, "never sent")

	for f := base.fork(); f.size() < pinned+3; {
		t.Run(fmt.Sprint("a checkpoint of size ", f.size()+1), func(t *testing.T) {
			r := f.logged(m, pressTopic, entry.Good)
			expect(t, Verified, m, r, l.genesis) // This is the limit of a genesis trust file.
			expect(t, Retired, m, r, extended)
			if f.size() < pinned {
				expect(t, Retired, m, l.anchored(r), extended)
			}
		})
	}
	for padding := range 5 {
		for name, to := range map[string]entry.Roster{"themselves": founders, "puppets": rosterOf("puppet"), "the successors": successors} {
			t.Run(fmt.Sprintf("a handover to %s after %d entries", name, padding), func(t *testing.T) {
				f := base.fork()
				index := f.log(m, pressTopic, entry.Good)
				f.pad(padding)
				f.handOver(to)
				expect(t, Retired, m, f.receipt(index), extended)
				_, err := extended.Extend(f.handovers)
				expectCode(t, err, Retired)
			})
		}
	}
	t.Run("a second handover after the true one", func(t *testing.T) {
		f := l.fork()
		f.roster = founders
		f.handOver(founders)
		expect(t, TooFewValidators, m, f.logged(m, pressTopic, entry.Good), extended)
	})
}

func TestSizesUpToTheSealBelongToTheOutgoingValidators(t *testing.T) {
	l, _ := newPress()
	l.handOver(successors)
	seal := l.handovers[0]
	sealed := &Receipt{Proved: seal.Proved, Checkpoint: seal.Checkpoint}
	if _, _, err := Open(sealed, l.extended()); err != nil {
		t.Errorf("the sealing checkpoint needs no consistency proof: %v", err)
	}
	at, _ := newPress()
	at.appendEncoded(seal.Entry)
	_, err := l.extended().Open([]byte(at.signedBy(successors)))
	expectCode(t, err, TooFewValidators)
	_, err = l.extended().Open([]byte(l.signedBy(founders)))
	expectCode(t, err, Retired)
}

func TestAChangeOfFollowersRetiresNobody(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	r := l.logged(m, pressTopic, entry.Good)
	roster := slices.Concat(successors[:1], founders)
	roster[0].Validator = false
	l.handOver(roster)
	expect(t, Verified, m, r, l.extended())

	l.handOver(successors)
	if pinned, ok := l.extended().Pin(r.Index + 1); !ok || pinned != l.handovers[1].Index+1 {
		t.Errorf("the pin is %d, %t", pinned, ok)
	}
	expect(t, Retired, m, r, l.extended())
	expect(t, Verified, m, l.anchored(r), l.extended())
}

func TestBadHandovers(t *testing.T) {
	for name, c := range map[string]struct {
		want  Code
		write func(l *ledger)
	}{
		"wrong number": {Damaged, func(l *ledger) { l.handOverAs(2, successors) }},
		"first one left out": {Damaged, func(l *ledger) {
			l.handOver(founders)
			l.handOver(successors)
			l.handovers = l.handovers[1:]
		}},
		"repeated": {Damaged, func(l *ledger) {
			l.handOver(founders)
			l.handovers = append(l.handovers, l.handovers[0])
		}},
		"earlier than the one before": {Damaged, func(l *ledger) {
			f := l.fork()
			f.handOverAs(2, successors)
			l.pad(2)
			l.handOver(founders)
			l.handovers = append(l.handovers, f.handovers[0])
		}},
		"proved in a later checkpoint": {Damaged, func(l *ledger) {
			l.handOver(successors)
			l.handovers[0] = Handover{l.proved(l.handovers[0].Index), l.signedBy(founders)}
		}},
		"not a handover":  {Damaged, func(l *ledger) { l.handovers = []Handover{{l.proved(l.size() - 1), l.checkpoint()}} }},
		"sealed by a few": {TooFewValidators, func(l *ledger) { l.roster = founders[:2]; l.handOver(successors) }},
		"sealed by the incoming": {TooFewValidators, func(l *ledger) {
			l.roster = successors
			l.handOver(successors)
		}},
		"of another ledger": {AnotherLedger, func(l *ledger) { l.name = "other/00"; l.handOver(successors) }},
	} {
		t.Run(name, func(t *testing.T) {
			l, _ := newPress()
			c.write(l)
			_, err := l.genesis.Extend(l.handovers)
			expectCode(t, err, c.want)
		})
	}
}

func TestExtendKeepsWhatIsPinned(t *testing.T) {
	l, _ := newPress()
	at := l.fork()
	l.handOver(successors)
	l.handOver(founders)
	at.appendEncoded(l.handovers[0].Entry)
	resigned := Handover{l.handovers[0].Proved, at.signedBy(founders[1:])}
	for _, fewer := range [][]Handover{nil, l.handovers[:1], {resigned}} {
		if got := must(l.extended().Extend(fewer)).Handovers(); !slices.EqualFunc(got, l.handovers, Handover.equal) {
			t.Errorf("extending by %d handovers changed the pins", len(fewer))
		}
	}
}

func TestAVerifierLearnsNoTrustFromReceipts(t *testing.T) {
	l, press := newPress()
	m := sign(press, pressTopic, reading)
	index := l.log(m, pressTopic, entry.Good)
	f := l.fork()
	l.handOver(successors)
	f.handOver(rosterOf("puppet"))

	honest, forked := l.receipt(index), f.receipt(index)
	bare, crossed := clone(honest), clone(forked)
	bare.Handovers, crossed.Handovers = nil, honest.Handovers
	want := map[*Receipt]Code{honest: Verified, forked: Verified, bare: TooFewValidators, crossed: TooFewValidators}
	v := NewVerifier(l.genesis)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 3 {
				for r, code := range want {
					if got := v.Verify(m, r); got.Code != code {
						t.Errorf("got %s, want %s", got, code)
					}
				}
			}
		})
	}
	all.Wait()
}

func TestPartsThatProveNothingAreRefused(t *testing.T) {
	l, press := newPress()
	m := Message{Body: []byte(reading)}
	r := l.logged(m, pressTopic, entry.Unsigned)
	keyed, padded := clone(r), clone(r)
	keyed.Key, padded.Consistency = new(l.proved(l.keys[press.ID()])), r.Proof
	expect(t, Damaged, m, keyed, l.genesis)
	expect(t, Damaged, m, padded, l.genesis)

	m = sign(press, pressTopic, reading)
	r = l.logged(m, pressTopic, entry.Good)
	r.Key = new(l.proved(0))
	expect(t, Damaged, m, r, l.genesis)
}

// The policy is read here as a stock tool would, with the libraries' verifiers.
func TestPolicy(t *testing.T) {
	l, _ := newPress()
	roster := slices.Concat(successors, rosterOf("none"))
	roster[4].Validator = false
	l.handOver(roster)
	var verifiers []note.Verifier
	var witnesses, rest []string
	for line := range strings.Lines(string(l.extended().Policy())) {
		switch words := strings.Fields(line); words[0] {
		case "#":
		case "log":
			verifiers = append(verifiers, must(note.NewVerifier(words[1])))
		case "witness":
			verifiers, witnesses = append(verifiers, must(cosig.NewVerifierForCosignatureV1(words[2]))), append(witnesses, words[1])
		default:
			rest = append(rest, line)
		}
	}
	if want := []string{"group validators 3 " + strings.Join(witnesses, " ") + "\n", "quorum validators\n"}; len(witnesses) != 4 || !slices.Equal(rest, want) {
		t.Errorf("the witnesses are %q and the quorum is %q", witnesses, rest)
	}
	signed := l.head().Note(append(cosignatures(l.head(), successors), logSignature(l.head(), roster[4]))...)
	if opened := must(note.Open(signed, note.VerifierList(verifiers...))); len(opened.Sigs) != 5 {
		t.Errorf("the policy's keys verify %d of 5 signatures", len(opened.Sigs))
	}
}

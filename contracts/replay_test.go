package contracts

import (
	"bytes"
	"encoding/hex"
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// story is a history with every kind of entry, and of change to keys, members and nodes.
func story(t tester) *world {
	w := newWorld(t, "factory", "recycler")
	w.register("factory/press")
	w.do("factory", SetSubject{Subject: "factory/press", Roles: []string{"sensor"}, Scope: []string{"factory/bins/#"}})
	w.wait(time.Second)
	b := w.batch(sighting("factory/bins/1", "factory/press"), sighting("factory/ovens", "factory/press"), sighting("a", ""), &entry.Notice{Seen: founding, Event: "stop"})
	w.do("recycler", b)
	w.do("factory", w.rotation("factory/press", "factory/press#2", time.Hour))
	w.expect(CodeOtherMember, "recycler", RevokeKey{Key: idOf("factory/press")})
	w.do("factory/press", RevokeKey{Key: idOf("factory/press"), Reason: "stolen"})
	w.do("factory", RevokeKey{Key: idOf("factory/press"), CompromisedSince: founding})
	conflict := w.batch(sighting("b", ""))
	conflict.Number = b.Number
	w.expect(CodeBatchConflict, "recycler", conflict)
	w.do("factory", Erase{Secret: entry.SecretID{1}})
	for _, c := range []Change{
		{AddNode: nodeOf("spare", "factory", false)}, {RekeyNode: nodeOf("spare#2", "factory", false)}, {RemoveNode: "spare"},
		certify("recycler", RoleAuditor).Change, {Suspend: "recycler"}, {Reinstate: "recycler"}, {Remove: "recycler"},
		w.admission("bank", nodeOf("bank", "bank", true)), w.recovery("bank#2"),
	} {
		w.wait(time.Second)
		w.pass(c)
	}
	return w
}

var writeGolden = flag.Bool("write-golden", false, "write the golden log if it is missing")

// The golden log was written by version 1 of the rules, and must replay for ever.
func TestGoldenLog(t *testing.T) {
	const path = "testdata/rules-1.log"
	w := story(t)
	if _, err := os.Stat(path); *writeGolden && err != nil {
		var text []byte
		for _, e := range w.l.log {
			text = append(hex.AppendEncode(text, e), '\n')
		}
		if err := os.WriteFile(path, text, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	var golden [][]byte
	for _, line := range strings.Fields(string(must(os.ReadFile(path)))) {
		golden = append(golden, must(hex.DecodeString(line)))
	}
	if err := newMemory().replayAll(golden); err != nil {
		t.Fatal(err)
	}
	// Only seals may differ from run to run: a cosignature holds the real time.
	same := func(a, b []byte) bool { kind, _ := entry.Peek(a); return kind == entry.KindSeal || bytes.Equal(a, b) }
	if !slices.EqualFunc(golden, w.l.log, same) {
		t.Error("the same statements no longer give the golden log")
	}
}

// inputs calls f with the ledger before each input of a log, and its entries.
func inputs(log [][]byte, f func(before *memory, entries [][]byte)) {
	for l := newMemory(); len(log) > 0; {
		before := l.clone()
		used := must(Rules{}.Replay(l, log))
		f(before, log[:used])
		log = log[used:]
	}
}

// free reports whether no replay can vouch for a byte of an input's first entry:
// the genesis, or the time that consensus gave the input. The root vouches for those.
func free(index uint64, offset int) bool { return index == 0 || 2 <= offset && offset < 10 }

func TestReplayCatchesAnyAlteredByte(t *testing.T) {
	inputs(story(t).l.log, func(before *memory, entries [][]byte) {
		untouched := before.clone()
		for i, e := range entries {
			// Signatures make each try costly, so long entries are sampled after
			// the part that the ledger writes.
			for offset := 0; offset < len(e); offset++ {
				if i == 0 && free(before.Size(), offset) || len(e) > 300 && offset > 30 && offset%41 != 0 {
					continue
				}
				forged := slices.Clone(entries)
				forged[i] = slices.Clone(e)
				forged[i][offset] ^= 1
				if _, err := (Rules{}).Replay(before, forged); err == nil {
					t.Fatalf("entry %d, byte %d: the change went unnoticed", before.Size(), offset)
				}
			}
			if _, err := (Rules{}).Replay(before, entries[:i]); !errors.Is(err, ErrShort) {
				t.Errorf("%d of %d entries: got %v", i, len(entries), err)
			}
		}
		if !before.equal(untouched) {
			t.Fatal("a failed replay wrote something")
		}
	})
}

func TestReplayNamesTheForgery(t *testing.T) {
	w := story(t)
	find := func(match func(*entry.Entry) bool) int {
		return slices.IndexFunc(w.l.log, func(e []byte) bool { return match(must(entry.Parse(e))) })
	}
	rewrite := func(i int, change func(*entry.Entry)) [][]byte {
		e := w.entry(uint64(i))
		change(e)
		return slices.Replace(slices.Clone(w.l.log), i, i+1, must(e.Marshal()))
	}
	noRight := find(func(e *entry.Entry) bool { return e.Standing == entry.NoRight })
	refused := find(func(e *entry.Entry) bool { return e.Statement != nil && e.Statement.Outcome != 0 })
	seal := find(func(e *entry.Entry) bool { return e.Kind == entry.KindSeal })
	batch := noRight - 2
	for _, c := range []struct {
		log  [][]byte
		at   int
		says string
	}{
		{rewrite(noRight, func(e *entry.Entry) { e.Standing = entry.Good }), noRight, "standing is good where the rules find no-right"},
		{rewrite(noRight, func(e *entry.Entry) { e.Message.Size++ }), batch, "hash"},
		{rewrite(refused, func(e *entry.Entry) { e.Statement.Outcome = 0 }), refused, "outcome is ok where the rules find other-member"},
		{rewrite(refused, func(e *entry.Entry) { e.Time = founding }), refused, "its time"},
		{rewrite(batch, func(e *entry.Entry) { e.Statement.Outcome = uint16(CodeBatchConflict) }), batch, "no ground"},
		{slices.Insert(slices.Clone(w.l.log), refused, w.l.log[refused]), refused + 1, "repeats"},
		{slices.Insert(slices.Clone(w.l.log), refused, w.l.log[1]), refused, "begins with a key entry"},
		{rewrite(seal, func(e *entry.Entry) { e.Time = founding.AddDate(9000, 0, 0) }), seal, "years"},
		{slices.Delete(slices.Clone(w.l.log), seal, seal+1), seal, "waiting for its seal"},
	} {
		err := newMemory().replayAll(c.log)
		if fault, ok := errors.AsType[*ReplayError](err); !ok || fault.Index != uint64(c.at) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want entry %d and %q", err, c.at, c.says)
		}
	}
}

// randomStep offers one statement. The names are few, so that they collide.
func randomStep(t *rapid.T, w *world) {
	pick := func(from ...string) string { return rapid.SampledFrom(from).Draw(t, "name") }
	flip := func() bool { return rapid.Bool().Draw(t, "flip") }
	member := func() string { return pick("factory", "recycler", "carrier", "auditor", "bank") }
	own := member()
	key := func() string { return own + pick("/a", "/b", "") + pick("", "#2", "#3") }
	node := func() *entry.Node { m := member(); return nodeOf(m+pick("", "-2", "#2"), m, flip()) }
	by := pick(own, own, own, own+"#2", key(), member())

	switch pick("propose", "register", "batch", "rotate", "revoke", "subject", "vote", "wait") {
	case "register":
		r := w.registration(key())
		if r.Subject == own {
			r.Purposes = []Purpose{PurposeAdmin}
		}
		if flip() {
			r.NotAfter = w.now.Add(time.Hour)
		}
		w.try(by, r)
	case "rotate":
		old := key()
		w.try(by, w.rotation(old, subjectOf(old)+pick("#2", "#3"), time.Minute))
	case "revoke":
		w.try(by, RevokeKey{Key: idOf(key()), CompromisedSince: w.now})
	case "subject":
		w.try(by, SetSubject{Subject: own + "/a", Scope: []string{pick(own+"/x", "+/y")}})
	case "batch":
		w.try(by, w.batch(sighting(own+"/x", key()), sighting(member()+"/y", key())))
	case "wait":
		w.wait(time.Duration(rapid.Int64Range(1, int64(4*24*time.Hour)).Draw(t, "wait")))
	case "propose":
		w.try(by, Propose{Change: rapid.SampledFrom([]Change{
			{Suspend: member()}, {Remove: member()}, {Reinstate: member()}, w.admission("bank", nodeOf("bank", "bank", flip())),
			{AddNode: node()}, {RekeyNode: node()}, {RemoveNode: node().Name}, w.recovery(member() + "#2"), certify(member(), "x").Change,
		}).Draw(t, "change")})
		fallthrough
	case "vote":
		if all := w.Proposals(); len(all) > 0 {
			p := all[len(all)-1-rapid.IntRange(0, len(all)-1).Draw(t, "age")]
			for _, voter := range p.Tally.Waiting[rapid.IntRange(0, len(p.Tally.Waiting)).Draw(t, "absent"):] {
				w.sealIfPending()
				w.try(voter, Vote{Proposal: p.ID, Approve: pick("yes", "yes", "yes", "no") == "yes"})
			}
		}
	}
	w.sealIfPending()
}

// checkInvariants holds the state to what must be true after any history.
func (w *world) checkInvariants() {
	distant := w.now.AddDate(100, 0, 0)
	voters := 0
	for _, m := range w.Members() {
		if m.Status != Active {
			continue
		}
		voters++
		if !slices.ContainsFunc(w.KeysOf(m.Name), func(k Key) bool {
			now, _ := w.Caller(k.ID, w.now)
			later, _ := w.Caller(k.ID, distant)
			return now.Admin && later.Admin
		}) {
			w.t.Fatalf("%s can lose its vote", m.Name)
		}
	}
	if err := w.Roster().Check(); err != nil || voters == 0 {
		w.t.Fatalf("%d voters; roster: %v", voters, err)
	}
	for _, n := range w.Roster() {
		if _, code := w.currentMember(n.Member); code != OK {
			w.t.Fatalf("node %s: %s", n.Name, code)
		}
	}
}

// checkKeyEntries holds the log to what verifiers assume of it.
func (w *world) checkKeyEntries() {
	entries, keys := 0, 0
	for i := range w.l.Size() {
		e := w.entry(i)
		if e.Key != nil {
			entries++
			if k, _ := w.Key(e.Key.Key.ID()); k.Index != i || k.Subject != e.Key.Subject {
				w.t.Fatalf("entry %d is not the one registration of %+v", i, k)
			}
		}
		if e.Standing == entry.Good {
			k, _ := w.Key(e.Message.Signature.Key)
			if k.Index > i || k.Revoked != nil && k.Revoked.Index < i || topic.Owner(k.Subject) != topic.Owner(e.Message.Topic) {
				w.t.Fatalf("entry %d calls %+v good", i, k)
			}
		}
	}
	for range w.Scan("key ") {
		keys++
	}
	if keys != entries {
		w.t.Fatalf("%d keys have %d entries", keys, entries)
	}
}

func TestRandomHistories(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" && os.Getenv("FOIL_LONG") == "" {
		if err := seed.Value.Set("1"); err != nil {
			t.Fatal(err)
		}
	}
	base := newWorld(t)
	rapid.Check(t, func(t *rapid.T) {
		w := base.fork(t)
		for range 25 {
			randomStep(t, w)
		}
		w.checkInvariants()
		w.checkKeyEntries()
		if again := newMemory(); again.replayAll(w.l.log) != nil || !again.equal(w.l) {
			t.Fatalf("a replay gives another ledger")
		}

		forged := slices.Clone(w.l.log)
		i := rapid.IntRange(1, len(forged)-1).Draw(t, "entry")
		offset := rapid.IntRange(0, len(forged[i])-1).Filter(func(at int) bool { return !free(1, at) }).Draw(t, "offset")
		forged[i] = slices.Clone(forged[i])
		forged[i][offset] ^= rapid.ByteRange(1, 255).Draw(t, "bits")
		if newMemory().replayAll(forged) == nil {
			t.Fatalf("the change went unnoticed: %q", forged[i])
		}
	})
}

package witness_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

func must[T any](v T, err error) T { return witnesstest.Must(v, err) }

// A channel commits each call that succeeds.
type channel struct {
	testing.TB
	contract witness.Contract
	state    map[string][]byte
	now      time.Time
	calls    int
}

func initialised(t testing.TB, h *witnesstest.History) *channel {
	c := &channel{TB: t, contract: witness.Contract{Approved: h.Trust}, state: map[string][]byte{}, now: h.Now}
	c.want("", c.call(nil, witness.Initialise, string(h.Trust.Marshal())))
	return c
}

// couchDB gives back each document with its fields in another order.
type couchDB struct{ *witnesstest.Simulation }

func (db couchDB) GetState(key string) ([]byte, error) {
	stored, err := db.Simulation.GetState(key)
	if stored == nil {
		return nil, err
	}
	var document map[string]json.RawMessage
	must(0, json.Unmarshal(stored, &document))
	return json.Marshal(document)
}

func (c *channel) call(result any, function string, args ...string) error {
	return c.invoke(result, witness.Call{Function: function, Args: args})
}

// invoke has two endorsers run every call, and holds them to what Fabric and the
// bridge rely on: that they agree, and that a null result writes nothing. The second
// reads the state as from CouchDB.
func (c *channel) invoke(result any, call witness.Call) error {
	c.Helper()
	c.calls++
	call.Origin = witness.Origin{Transaction: fmt.Sprint("tx", c.calls), By: "Org1MSP", Submitted: c.now}
	one, other := witnesstest.Simulate(c.state), witnesstest.Simulate(c.state)
	answer, err := c.contract.Invoke(one, call)
	again, otherErr := c.contract.Invoke(couchDB{other}, call)
	if string(answer) != string(again) || !reflect.DeepEqual(err, otherErr) || !reflect.DeepEqual(one, other) {
		c.Fatalf("two endorsers of %s disagree: %s, %v and %s, %v", call.Function, answer, err, again, otherErr)
	}
	if err != nil {
		return err
	}
	if wrote := len(one.Writes) > 0; wrote && (string(answer) == "null" || one.Event != call.Function || string(one.Payload) != string(answer)) {
		c.Fatalf("%s wrote, with the result %s and the event %q %s", call.Function, answer, one.Event, one.Payload)
	}
	maps.Copy(c.state, one.Writes)
	if result == nil {
		return nil
	}
	return strictjson.Unmarshal(answer, result)
}

// want takes an empty code for success.
func (c *channel) want(code witness.Code, err error) {
	c.Helper()
	refusal, refused := errors.AsType[*witness.Refusal](err)
	if code == "" && err != nil || code != "" && (!refused || refusal.Code != code) {
		c.Fatalf("got %v, want the refusal %q", err, code)
	}
	if refused && !reflect.DeepEqual(witness.ParseRefusal(err.Error()), refusal) {
		c.Fatalf("%q does not read back", err)
	}
}

func get[T any](c *channel, function string, args ...any) (result T) {
	c.Helper()
	var texts []string
	for _, arg := range args {
		texts = append(texts, fmt.Sprint(arg))
	}
	c.want("", c.call(&result, function, texts...))
	return result
}

func (c *channel) size() uint64 {
	if newest := get[*witness.Anchor](c, witness.GetNewest); newest != nil {
		return newest.Size
	}
	return 1
}

func (c *channel) stepTo(h *witnesstest.History) witness.Step {
	return witness.Step{After: c.size(), Checkpoint: h.Note(), Proof: h.Consistency(min(c.size(), h.Size()), h.Size())}
}

func (c *channel) stepThrough(h *witnesstest.History, number int) witness.Step {
	handover := h.Trust.Handovers()[number-1]
	return witness.Step{After: c.size(), Checkpoint: handover.Checkpoint, Handover: &handover.Proved, Proof: h.Consistency(c.size(), handover.Index+1)}
}

func (c *channel) advance(step witness.Step) error {
	c.Helper()
	return c.call(nil, witness.Advance, string(must(strictjson.Marshal(step))))
}

func (c *channel) anchor(h *witnesstest.History) {
	c.Helper()
	c.want("", c.advance(c.stepTo(h)))
}

func (c *channel) unchangedBy(action func()) {
	c.Helper()
	before := maps.Clone(c.state)
	if action(); !reflect.DeepEqual(before, c.state) {
		c.Fatal("the state changed")
	}
}

func TestOnlyTheApprovedTrustFileInitialises(t *testing.T) {
	h, stranger := witnesstest.Found(), witnesstest.Found()
	genesis, rival := h.Trust, h.Clone().Rekey("carrier").Trust
	approved := h.Rekey("factory").Trust
	c := &channel{TB: t, state: map[string][]byte{}}
	initialise := func(trust *receipt.Trust) error { return c.call(nil, witness.Initialise, string(trust.Marshal())) }

	c.want(witness.NotApproved, initialise(approved))
	c.want(witness.NotInitialised, c.advance(c.stepTo(h)))
	c.contract.Approved = approved
	for _, trust := range []*receipt.Trust{stranger.Trust, genesis, rival, h.Clone().Rekey("auditor").Trust} {
		c.want(witness.NotApproved, initialise(trust))
	}
	c.want("", initialise(approved))
	if seal := approved.Handovers()[0].Index + 1; c.size() != seal {
		t.Errorf("the anchors begin at %d, not at the seal, %d", c.size(), seal)
	}
	c.unchangedBy(func() {
		c.want("", initialise(genesis))
		c.contract.Approved = stranger.Trust
		c.want(witness.NotApproved, initialise(stranger.Trust))
	})
}

func TestAdvanceTakesOnlyAQuorumsExtension(t *testing.T) {
	h := witnesstest.Found()
	c := initialised(t, h)
	c.want(witness.NotAnExtension, c.advance(c.stepTo(h.Emptied().Grow(4))))

	c.anchor(h.Grow(3))
	earlier := h.Clone()
	c.anchor(h.Grow(5))
	repeat := c.stepTo(h)
	good := c.stepTo(h.Grow(9))
	refused := func(code witness.Code, spoil func(*witness.Step)) {
		t.Helper()
		step := c.stepTo(h)
		spoil(&step)
		c.want(code, c.advance(step))
	}
	c.unchangedBy(func() {
		c.want("", c.advance(repeat))
		refused(witness.Unproved, func(s *witness.Step) { s.Checkpoint = h.Note("factory", "carrier") })
		refused(witness.Unproved, func(s *witness.Step) { s.Checkpoint = h.Note("factory", "carrier", "factory") })
		refused(witness.Unproved, func(s *witness.Step) { s.Checkpoint = witnesstest.Found().Grow(30).Note() })
		refused(witness.Stale, func(s *witness.Step) { s.After, s.Proof = earlier.Size(), h.Consistency(earlier.Size(), h.Size()) })
		refused(witness.NotAnExtension, func(s *witness.Step) { s.Checkpoint, s.Proof = earlier.Note(), h.Consistency(earlier.Size(), s.After) })
		refused(witness.NotAnExtension, func(s *witness.Step) { s.Proof = nil })
		for i := range good.Proof {
			refused(witness.NotAnExtension, func(s *witness.Step) { s.Proof[i][0] ^= 1 })
			refused(witness.NotAnExtension, func(s *witness.Step) { s.Proof[i] = s.Proof[i][1:] })
		}
	})
	good.Checkpoint = h.Note("factory", "carrier", "auditor")
	c.want("", c.advance(good))
	if a := get[witness.Anchor](c, witness.GetNewest); a.Number != 3 || a.Size != h.Size() || a.Root != h.Root() || a.Transaction != fmt.Sprint("tx", c.calls-1) {
		t.Errorf("the newest anchor is %+v", a)
	}
}

func TestCoveringAndPages(t *testing.T) {
	h := witnesstest.Found()
	c := initialised(t, h)
	if a := get[*witness.Anchor](c, witness.GetCovering, 0); a != nil {
		t.Fatalf("with no anchors, entry 0 is under %+v", a)
	}
	var first []uint64 // by index
	for number := uint64(1); number <= witness.PageSize+1; number++ {
		c.want("", c.advance(c.stepTo(h.Grow(int(number%2)+1))))
		for uint64(len(first)) < h.Size() {
			first = append(first, number)
		}
		if number > 9 && number < witness.PageSize {
			continue
		}
		for index, want := range first {
			if a := get[witness.Anchor](c, witness.GetCovering, index); a.Number != want {
				t.Fatalf("of %d anchors, entry %d is first under %d, not %d", number, index, want, a.Number)
			}
		}
		if a := get[*witness.Anchor](c, witness.GetCovering, h.Size()); a != nil {
			t.Fatalf("an entry that is not logged is under %+v", a)
		}
	}
	one, two := get[[]witness.Anchor](c, witness.GetAnchors, 0), get[[]witness.Anchor](c, witness.GetAnchors, witness.PageSize+1)
	if len(one) != witness.PageSize || one[0].Number != 1 || len(two) != 1 || two[0].Size != h.Size() {
		t.Errorf("the pages have %d and %d anchors", len(one), len(two))
	}
}

func TestHandovers(t *testing.T) {
	h := witnesstest.Found()
	c := initialised(t, h)
	elsewhere := h.Clone().Grow(9).Rekey("factory")
	c.anchor(h.Grow(3))
	retired := h.Clone()
	h.Rekey("factory", "carrier").Grow(2)

	c.want(witness.Unproved, c.advance(c.stepTo(h)))
	c.want(witness.Unproved, c.advance(c.stepThrough(h, 2)))
	c.want(witness.NotAnExtension, c.advance(c.stepThrough(elsewhere, 1)))
	c.want("", c.advance(c.stepThrough(h, 1)))
	c.unchangedBy(func() { c.want("", c.advance(c.stepThrough(h, 1))) })
	c.want("", c.advance(c.stepThrough(h, 2)))

	// The old keys sign a true continuation of the anchors, and so fail only as retired.
	for _, encoded := range h.Entries[retired.Size():] {
		retired.Append(encoded)
	}
	c.want(witness.Unproved, c.advance(c.stepTo(retired)))
	c.anchor(h)
	if trust := must(receipt.ParseTrust(get[strictjson.Raw](c, witness.GetTrust))); len(trust.Handovers()) != 2 {
		t.Errorf("the chaincode has %d handovers", len(trust.Handovers()))
	}
}

// Three of four validators stay, so their checkpoint passes for one of the old roster.
func TestAHandoverThatWasSkippedIsTakenLate(t *testing.T) {
	for _, beyond := range []bool{false, true} {
		h := witnesstest.Found()
		c := initialised(t, h)
		elsewhere := h.Clone().Rekey("carrier")
		h.Rekey("factory").Grow(4)
		step := c.stepThrough(h, 1)
		if step.Handover = nil; beyond {
			step = c.stepTo(h)
		}
		c.want("", c.advance(step))
		if beyond {
			c.want(witness.NotAnExtension, c.advance(c.stepThrough(elsewhere.Grow(9), 1)))
		}
		c.want("", c.advance(c.stepThrough(h, 1)))
		if a := get[witness.Anchor](c, witness.GetNewest); a.Number != 1 {
			t.Errorf("a late handover made anchor %d", a.Number)
		}
		h.Rekey("carrier")
		c.want("", c.advance(c.stepThrough(h, 2)))
		c.anchor(h)
	}
}

func TestASecondHistoryIsRefusedAndItsEvidenceKept(t *testing.T) {
	h := witnesstest.Found().Grow(2)
	c := initialised(t, h)
	founders := h.Clone()
	c.anchor(h.Grow(5))
	for _, more := range []int{3, 5, 8} { // shorter, as long, longer
		c.unchangedBy(func() { c.want(witness.NotAnExtension, c.advance(c.stepTo(founders.Clone().Grow(more)))) })
	}
	report := func(longer, shorter *witnesstest.History) (*witness.Fork, error) {
		var record *witness.Fork
		err := c.call(&record, witness.ReportFork, string(must(longer.Against(shorter).Marshal())))
		return record, err
	}
	_, err := report(h, founders)
	c.want(witness.Unproved, err)
	stranger := witnesstest.Found()
	_, err = report(stranger.Clone().Grow(2), stranger.Grow(1))
	c.want(witness.Unproved, err)

	second := founders.Clone().Grow(8)
	record := must(report(second, h))
	if record.Number != 1 || record.Retired || !reflect.DeepEqual(record.SignedBoth, witnesstest.Members) {
		t.Errorf("the record is %+v", record)
	}
	kept := must(evidence.ParseFork(get[strictjson.Raw](c, witness.GetEvidence, 1)))
	if forked, err := kept.Verify(h.Trust); err != nil || forked.Shorter != h.Size() {
		t.Errorf("the evidence proves %+v: %v", forked, err)
	}
	c.unchangedBy(func() { must(report(second.Grow(1), h)) })

	// The anchors go on, and what retired keys sign leaves room for a fork of the present ones.
	c.want("", c.advance(c.stepThrough(h.Rekey("factory"), 1)))
	c.want("", c.advance(c.stepThrough(h.Rekey("carrier"), 2)))
	must(report(second.Grow(20), h))
	must(report(h.Clone().Grow(2), h.Clone().Grow(1)))
	forks := get[[]witness.Fork](c, witness.GetForks)
	if len(forks) != 3 || forks[0].Retired || !forks[1].Retired || forks[2].Retired {
		t.Errorf("the forks are %+v", forks)
	}
}

// A fork by validators in office makes every verdict a no, for ever.
func TestRetiredKeysCannotPassForThoseInOffice(t *testing.T) {
	h := witnesstest.Found()
	retired := h.Clone()
	h.Rekey("factory", "carrier").Grow(2)
	against := func(second *witnesstest.History) *evidence.Fork { return second.Grow(40).Against(h) }
	padded, bloated := against(retired.Clone()), against(retired.Clone())
	unused := receipt.Handover{Proved: receipt.Proved{Index: 1 << 40}}
	padded.Longer.Handovers = []receipt.Handover{unused, unused, unused}
	for name, want := range map[string]struct {
		proof   *evidence.Fork
		retired bool
	}{
		"handovers that nobody reads":    {padded, true},
		"successors that they made up":   {against(retired.Clone().Rekey("auditor", "recycler", "factory")), true},
		"successors of those who remain": {h.Clone().Grow(1).Rekey("auditor", "recycler").Grow(1).Against(h.Clone().Grow(1)), false},
	} {
		var record witness.Fork
		c := initialised(t, h)
		if c.want("", c.call(&record, witness.ReportFork, string(must(want.proof.Marshal())))); record.Retired != want.retired {
			t.Errorf("with %s, the record is %+v", name, record)
		}
	}

	// Indenting would multiply what is kept.
	unused.Proof = make([][]byte, witness.MaxInput/10)
	bloated.Longer.Handovers = []receipt.Handover{unused}
	var compact bytes.Buffer
	must(0, json.Compact(&compact, must(bloated.Marshal())))
	c := initialised(t, h)
	if err := c.call(nil, witness.ReportFork, compact.String()); !strings.Contains(fmt.Sprint(err), "written out") {
		t.Errorf("bloated evidence gives %v", err)
	}
}

func TestBadCalls(t *testing.T) {
	h := witnesstest.Found()
	c := initialised(t, h)
	step := string(must(strictjson.Marshal(c.stepTo(h))))
	for _, call := range [][]string{
		{"Delete"}, {witness.GetNewest, "1"}, {witness.GetCovering}, {witness.GetCovering, "-1"}, {witness.GetAgreement, "9223372036854775808"},
		{witness.Advance, `{"after":1,"after":2}`}, {witness.Initialise, "{}"}, {witness.ReportFork, "{}"}, {witness.Mirror, "1"},
		{witness.Advance, step + strings.Repeat(" ", witness.MaxInput+1-len(step))},
	} {
		c.want(witness.BadCall, c.call(nil, call[0], call[1:]...))
	}
	c.want("", c.call(nil, witness.Advance, step+strings.Repeat(" ", witness.MaxInput-len(step))))
}

// Whatever is sent, the newest anchor stays one of the true history.
func FuzzInvoke(f *testing.F) {
	h := witnesstest.Found()
	base := initialised(f, h)
	second := h.Clone().Grow(9)
	id := agree(f, h, terms)
	base.anchor(h)
	anchored := h.Clone()
	entries := must(strictjson.Marshal([]receipt.Proved{h.Prove(h.Size()-1, h.Size())}))
	h.Rekey("factory")
	for _, step := range []witness.Step{base.stepTo(h), base.stepTo(second), base.stepThrough(h, 1)} {
		f.Add(witness.Advance, string(must(strictjson.Marshal(step))), []byte{})
	}
	f.Add(witness.Mirror, "1", entries)
	f.Add(witness.ReportFork, string(must(second.Against(anchored).Marshal())), []byte{})
	f.Add(witness.Initialise, string(h.Trust.Marshal()), []byte{})
	f.Add(witness.GetAgreement, fmt.Sprint(id), []byte{})
	f.Fuzz(func(t *testing.T, function, arg string, transient []byte) {
		c := &channel{TB: t, contract: base.contract, state: maps.Clone(base.state), now: h.Now}
		err := c.invoke(nil, witness.Call{Function: function, Args: []string{arg}, Transient: map[string][]byte{witness.EntriesKey: transient}})
		if _, refused := errors.AsType[*witness.Refusal](err); err != nil && !refused {
			t.Fatal(err)
		}
		if a := get[witness.Anchor](c, witness.GetNewest); a.Size < anchored.Size() || a.Root != h.RootAt(a.Size) {
			t.Fatalf("the newest anchor is %+v", a)
		}
	})
}

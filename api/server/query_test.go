package server_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

func query(t *testing.T, c *api.Client, q api.Query) (all []api.Entry) {
	t.Helper()
	for e, err := range c.Query(t.Context(), q) {
		if err != nil {
			t.Fatalf("%v: %v", q.Values(), err)
		}
		all = append(all, e)
	}
	return all
}

func indexes(entries []api.Entry) (all []uint64) {
	for _, e := range entries {
		all = append(all, e.Index)
	}
	return all
}

func (r *rig) size() uint64 { return must(r.Node(0).Checkpoint()).Size }

// A story is a ledger with an entry of nearly every sort, each under a name.
type story struct {
	*rig
	at        map[string]uint64
	press     *pki.Signer
	agreement uint64
}

var (
	source    = sha256.Sum256([]byte("source"))
	canonical = sha256.Sum256([]byte("canonical"))
)

func newStory(t *testing.T) *story {
	s := &story{rig: newRig(t), at: map[string]uint64{}}
	ctx, factory, recycler := t.Context(), s.as("factory"), s.as("recycler")
	s.at["registration"], s.press = s.size(), s.register("factory", "press")
	s.at["key"] = s.at["registration"] + 1
	lorry := s.register("carrier", "lorry")

	terms := binTerms("carrier", "recycler")
	terms.Observer = "factory"
	s.at["offer"] = must(factory.Offer(ctx, terms))
	signedTerms := must(recycler.Accept(ctx, s.at["offer"], terms, 0))
	s.agreement, s.at["acceptance"], s.at["agreement"] = signedTerms.ID, signedTerms.ID, signedTerms.Entry
	s.at["asset"] = must(factory.Submit(ctx, contracts.RegisterAsset{Asset: "factory/pallet"})).Index
	s.at["refusal"] = s.size()
	if _, err := s.as("carrier").Submit(ctx, contracts.Suspend{Agreement: s.agreement}); err == nil {
		t.Fatal("a stranger suspended the agreement")
	}

	reading := seen("factory/press/heat", signed(s.press, "factory/press/heat", pki.NewRunID(), 7))
	reading.Checked, reading.Canonical = entry.CheckedGood, &canonical
	talk := seen("factory/orders", []byte("source"))
	talk.Conversation = "c1"
	delivery := seen("factory/bins/1", []byte("filtered"))
	delivery.Agreement, delivery.Number, delivery.DerivedFrom = s.agreement, 1, &source
	now := time.Now()
	s.name(s.log(factory, reading, talk, delivery, &entry.Notice{Seen: now, Event: "started", Detail: "<b>"}, &entry.Decision{
		First: now, Last: now, Count: 3, Subject: "carrier/lorry", Action: "read", Kind: "topic", Resource: "factory/bins/#", Code: "no-agreement", Reason: "none",
	}), "reading", "talk", "delivery", "notice", "denial")
	s.at["batch"] = s.at["reading"] - 1
	s.name(s.log(recycler, seen("factory/moved", signed(lorry, "carrier/position", pki.NewRunID(), 1)), seen("recycler/own", nil)), "moved", "private")
	s.at["revocation"] = s.size()
	must(factory.RevokeKey(ctx, s.press.ID(), ""))
	return s
}

func (s *story) name(at []uint64, names ...string) {
	for i, name := range names {
		s.at[name] = at[i]
	}
}

// names returns those of the entries that have one.
func (s *story) names(found []uint64) string {
	var names []string
	for _, index := range found {
		for name, at := range s.at {
			if at == index {
				names = append(names, name)
			}
		}
	}
	return strings.Join(names, " ")
}

// bury logs enough of the auditor's own traffic to close the index's first stretch.
func (s *story) bury() {
	claims := make([]entry.Claim, 52_000)
	for i := range claims {
		claims[i] = seen(fmt.Sprint("auditor/", i%7), nil)
	}
	s.log(s.as("auditor"), claims...)
}

func TestQueries(t *testing.T) {
	s := newStory(t)
	end := s.size()
	t.Run("descriptions", s.checkDescriptions)
	for _, when := range []string{"new", "old"} {
		if when == "old" {
			s.bury()
		}
		t.Run("conditions on "+when+" entries", func(t *testing.T) { s.checkConditions(t, end) })
		t.Run("visibility of "+when+" entries", func(t *testing.T) { s.checkVisibility(t, end) })
	}
	t.Run("cursors", s.checkCursors)
	t.Run("times", s.checkTimes)
}

func (s *story) checkDescriptions(t *testing.T) {
	all := query(t, s.as("auditor"), api.Query{Raw: true})
	for name, want := range map[string]string{
		"registration": "statement ok  factory factory/press: register-key factory/press",
		"key":          "key    factory/press: key " + s.press.ID().String() + " belongs to factory/press",
		"agreement":    fmt.Sprintf("agreement    : factory and recycler signed version 1 of agreement %d", s.agreement),
		"refusal":      fmt.Sprintf("statement not-party  carrier : suspend (agreement %d), refused: %s", s.agreement, contracts.CodeNotParty.Explain()),
		"batch":        "batch ok  factory : log-batch of 5",
		"talk":         "message unsigned factory  : 6 bytes on factory/orders",
		"notice":       "notice  factory  : started: <b>",
		"denial":       "decision deny factory  carrier/lorry: carrier/lorry may not read topic factory/bins/# (asked 3 times): none",
	} {
		e := all[s.at[name]]
		if got := fmt.Sprintf("%s %s %s %s %s: %s", e.Kind, e.Outcome, e.Observer, e.Signer, e.Subject, e.Summary); got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
	e := all[s.at["reading"]]
	if e.Signer != "factory/press" || e.Key != s.press.ID() || e.Standing != "good" || e.Checked != "good" || e.Seq != 7 || e.Canonical != canonical {
		t.Errorf("the reading is %+v", e)
	}
	if proved := must(s.as("auditor").ReceiptAt(t.Context(), e.Index)); !bytes.Equal(e.Raw, proved.Entry) {
		t.Error("the raw entry is not the one that is proved")
	}
	if e := all[s.at["asset"]]; e.Type != "register-asset" || !bytes.Contains(e.Body, []byte("factory/pallet")) {
		t.Errorf("the statement is a %s of %s", e.Type, e.Body)
	}
}

func (s *story) checkConditions(t *testing.T, end uint64) {
	auditor := s.as("auditor")
	for want, q := range map[string]api.Query{
		"registration key reading revocation":   {Key: s.press.ID()},
		"registration key reading":              {Subject: "factory/press"},
		"reading":                               {Digest: canonical},
		"talk":                                  {Digest: source, Conversation: "c1"},
		"delivery":                              {DerivedFrom: source},
		"acceptance agreement refusal delivery": {Agreement: s.agreement},
		"offer acceptance":                      {Agreement: s.at["offer"]},
		"refusal denial moved":                  {Member: "carrier"},
		"refusal moved":                         {Signer: "carrier"},
		"moved":                                 {Signer: "carrier/lorry", Outcome: "no-right"},
		"moved private":                         {Observer: "recycler"},
		"delivery denial":                       {Topic: "factory.bins.*"},
		"talk moved":                            {Topic: "factory/+"},
		"notice denial":                         {Kinds: []string{api.KindNotice, api.KindDecision}},
		"revocation":                            {Type: "revoke-key"},
		"talk delivery":                         {From: s.at["talk"], To: s.at["notice"]},
		"":                                      {Conversation: "c1", Topic: "recycler/#"},
	} {
		found := indexes(query(t, auditor, q))
		if got := s.names(found); got != want || len(found) > 0 && slices.Max(found) >= end {
			t.Errorf("%v: got %q in %v, want %q", q.Values(), got, found, want)
		}
		if got := must(auditor.Counts(t.Context(), q, api.Grouping{})).Count; got != uint64(len(found)) {
			t.Errorf("%v: counted %d of %d", q.Values(), got, len(found))
		}
		q.Newest = true
		if slices.Reverse(found); !slices.Equal(indexes(query(t, auditor, q)), found) {
			t.Errorf("%v is not the reverse", q.Values())
		}
	}
}

// checkVisibility holds each route to what the receipts by index allow.
func (s *story) checkVisibility(t *testing.T, end uint64) {
	const public = "registration key offer "
	for member, want := range map[string]string{
		"auditor":  public + "acceptance agreement asset refusal batch reading talk delivery notice denial moved private revocation",
		"factory":  public + "acceptance agreement asset batch reading talk delivery notice denial moved revocation",
		"recycler": public + "acceptance agreement delivery moved private revocation",
		"carrier":  public + "refusal denial moved revocation",
	} {
		client, ctx := s.as(member), t.Context()
		var proved []uint64
		for index := range end {
			if _, err := client.ReceiptAt(ctx, index); err == nil {
				proved = append(proved, index)
			}
		}
		if got := s.names(proved); got != want {
			t.Errorf("%s may prove\n     %s,\nwant %s", member, got, want)
		}
		// The auditor alone is party to what buries the story.
		var q api.Query
		if member == "auditor" {
			q.To = end
		}
		listed := query(t, client, q)
		if got := indexes(listed); !slices.Equal(got, proved) {
			t.Errorf("%s lists %v and may prove %v", member, got, proved)
		}
		var streamed []uint64
		for e, err := range client.Follow(ctx, api.Query{}) {
			if streamed = append(streamed, must(e, err).Index); e.Index >= end-1 {
				break
			}
		}
		if !slices.Equal(streamed, proved) {
			t.Errorf("%s follows %v and may prove %v", member, streamed, proved)
		}
		for by, of := range map[string]func(api.Entry) string{
			"kind":   func(e api.Entry) string { return e.Kind },
			"signer": func(e api.Entry) string { return e.Signer },
		} {
			want := map[string]uint64{}
			for _, e := range listed {
				want[of(e)]++
			}
			if got := must(client.Counts(ctx, q, api.Grouping{By: by, Step: "year"})).By; !maps.Equal(got, want) {
				t.Errorf("%s counts %v and lists %v", member, got, want)
			}
		}
		if got := query(t, client, api.Query{Digest: source}); (len(got) == 1) != slices.Contains(proved, s.at["talk"]) {
			t.Errorf("%s finds %v by a digest", member, got)
		}
		if bundle := s.call(s.token(s.Admin(member)), "/tile/entries/000.p/9", nil); (bundle.status == 200) != (member == "auditor") {
			t.Errorf("%s asks for a bundle: %d", member, bundle.status)
		}
	}
}

func (s *story) checkCursors(t *testing.T) {
	client := s.as("auditor")
	for _, newest := range []bool{false, true} {
		// The index's first stretch ends at 49,152.
		q := api.Query{Topic: "auditor/3", From: 48_000, Newest: newest}
		want := indexes(query(t, client, q))
		var got []uint64
		for {
			page := must(client.Page(t.Context(), q, 200))
			if got = append(got, indexes(page.Items)...); page.Next == 0 {
				break
			}
			q = q.After(page)
			added := s.log(client, seen("auditor/3", nil))
			if !newest {
				want = append(want, added...)
			}
		}
		if len(want) < 500 || !slices.Equal(got, want) {
			t.Errorf("with newest %v, the pages of a growing log hold %d entries, want %d", newest, len(got), len(want))
		}
	}
}

func (s *story) checkTimes(t *testing.T) {
	client, ctx := s.as("auditor"), t.Context()
	first := query(t, client, api.Query{From: s.at["talk"], To: s.at["talk"] + 1})[0].Logged
	exactly := api.Query{Kinds: []string{api.KindMessage}, Since: first, Until: first.Add(time.Millisecond), Observer: "factory"}
	if got := s.names(indexes(query(t, client, exactly))); got != "reading talk delivery" {
		t.Errorf("in that millisecond: %s", got)
	}
	if got := query(t, client, api.Query{Observer: "factory", Until: first}); len(got) > 0 {
		t.Errorf("before it: %v", got)
	}

	counts := must(client.Counts(ctx, api.Query{}, api.Grouping{Step: "second", Zone: "Asia/Kolkata"}))
	for _, b := range counts.Buckets {
		from, to := must(s.Node(0).IndexAt(b.Start)), must(s.Node(0).IndexAt(b.End))
		if _, offset := b.Start.Zone(); b.Count != to-from || offset != 19800 {
			t.Errorf("the bucket at %s counts %d of %d", b.Start, b.Count, to-from)
		}
	}
	if counts.Count != s.size() {
		t.Errorf("counted %d of %d", counts.Count, s.size())
	}
}

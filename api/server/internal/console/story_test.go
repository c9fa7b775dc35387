package console_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
)

// A story is a real ledger on which something of every kind has happened.
type story struct {
	*networks.Local
	t *testing.T
	// text goes wherever a user may write.
	text string

	press, stolen                *pki.Signer
	topic                        string
	terms                        contracts.Terms
	message, forged              []byte
	source, delivery, decision   uint64
	suspect, listing             uint64
	active, ended, offer, ballot uint64
}

func newStory(t *testing.T, validators int, text string, configure ...func(*networks.Config)) *story {
	s := &story{Local: ledgertest.Start(t, validators, configure...), t: t, text: text, topic: "factory/bins/" + text}
	s.keys()
	s.governance()
	s.agreements()
	s.catalogue()
	s.traffic()
	return s
}

func (s *story) as(member string) *api.Client { return ledgertest.Client(s.t, s.Local, member) }

func (s *story) submit(member string, body contracts.Body) uint64 {
	return must(s.as(member).Submit(s.t.Context(), body)).Index
}

func (s *story) register(member, name string) *pki.Signer {
	key := must(pki.NewSigner(must(pki.GenerateKey("ES256"))))
	must(s.as(member).RegisterKey(s.t.Context(), member+"/"+name, key))
	return key
}

func (s *story) log(member string, claims ...entry.Claim) []uint64 {
	return must(s.as(member).Log(s.t.Context(), claims...))
}

// link returns a one-time link for a key.
func (s *story) link(key *pki.Signer) string {
	client := must(api.NewClient(api.Config{URLs: s.URLs(), Signer: key, Trust: s.Trust()}))
	defer client.Close()
	return must(client.ConsoleLink(s.t.Context())).URL
}

func writeFile(t *testing.T, name string, data []byte) string {
	path := filepath.Join(t.TempDir(), name)
	must(0, os.WriteFile(path, data, 0o600))
	return path
}

func (s *story) keys() {
	s.press, s.stolen = s.register("factory", "press-7"), s.register("factory", "scale-2")
	s.submit("factory", contracts.SetSubject{Subject: "factory/press-7", Roles: []string{"sensor"}, Scope: []string{"factory/bins/#", s.topic}})
	since := time.Now().Add(-time.Second).UTC().Truncate(time.Second)
	s.forged = must(s.stolen.SignMessage(pki.MessageHeader{Topic: "factory/scale-2/weight", Run: pki.NewRunID(), Seq: 1}, []byte(`{"kg":9}`)))
	s.suspect = s.log("factory", entry.Sighting("factory/scale-2/weight", s.forged, "", time.Now()))[0]
	s.submit("factory", contracts.RevokeKey{Key: s.stolen.ID(), Reason: "Lost near " + s.text, CompromisedSince: since})
}

func (s *story) governance() {
	issue := s.submit("factory", contracts.Propose{Change: contracts.Change{Issue: &contracts.Issue{Member: "recycler", Credits: 10000}}})
	for _, member := range []string{"recycler", "auditor"} {
		s.submit(member, contracts.Vote{Proposal: issue, Approve: true})
	}
	s.ballot = s.submit("carrier", contracts.Propose{Note: "For collections at " + s.text, Change: contracts.Change{
		Certify: &contracts.Certify{Member: "carrier", Set: map[string]string{"country": "NO"}},
	}})
	for _, hour := range []int{18, 20} {
		s.submit("factory", contracts.PublishPolicy{Name: "opening-hours", Source: fmt.Sprintf(
			"# For %s.\npackage opening_hours\n\ndeny contains \"the plant is closed\" if {\n\ttime.clock(input.time)[0] >= %d\n}\n", s.text, hour)})
	}
}

func (s *story) agreements() {
	ctx := s.t.Context()
	s.terms = contracts.Terms{
		Topics: []string{"factory/bins/#"}, To: []string{"recycler"}, Purpose: "Collection planning for " + s.text,
		DurationSeconds: 90 * 86400, Quota: 500, Price: 2, Observer: "factory", Arbiter: "auditor",
	}
	s.active = must(s.as("factory").Offer(ctx, s.terms))
	must(s.as("recycler").Accept(ctx, s.active, s.terms, 0))

	trial := contracts.Terms{Topics: []string{"factory/scale-2/#"}, To: []string{"recycler"}, Purpose: "Trial of weighing data", DurationSeconds: 86400, Observer: "factory"}
	s.ended = must(s.as("factory").Offer(ctx, trial))
	must(s.as("recycler").Accept(ctx, s.ended, trial, 0))
	s.submit("recycler", contracts.Terminate{Agreement: s.ended, Reason: "Finished at " + s.text})
	s.submit("recycler", contracts.Rate{Deal: s.ended, Stars: 4, Note: "Complete and on time at " + s.text})

	s.offer = must(s.as("carrier").Offer(ctx, contracts.Terms{
		Topics: []string{"carrier/vans/+/position"}, To: []string{"recycler"}, Purpose: "Arrival times of vans", DurationSeconds: 30 * 86400, Quota: 2000, Price: 1,
		Observer: "carrier",
	}))
}

// traffic logs readings 1 to 130 without 41 to 43, and delivers 120 that were made from them.
func (s *story) traffic() {
	now, run := time.Now(), pki.NewRunID()
	var readings, deliveries []entry.Claim
	for seq := uint64(1); seq <= 130; seq++ {
		body := must(s.press.SignMessage(pki.MessageHeader{Topic: s.topic, Run: run, Seq: seq}, fmt.Appendf(nil, `{"fill":%d}`, seq)))
		if seq >= 41 && seq <= 43 {
			continue
		}
		reading := entry.Sighting(s.topic, body, "", now)
		reading.Conversation = "Round at " + s.text
		if readings = append(readings, reading); seq == 1 {
			s.message = body
		}
		if len(deliveries) < 120 {
			header := pki.MessageHeader{Topic: s.topic, Run: run, Seq: uint64(len(deliveries) + 1), Agreement: s.active}
			delivery := entry.Sighting(s.topic, must(s.Admin("factory").SignMessage(header, body)), "", now)
			delivery.Number, delivery.DerivedFrom, delivery.Delivery = header.Seq, new(sha256.Sum256(body)), true
			deliveries = append(deliveries, delivery)
		}
	}
	s.source = s.log("factory", readings...)[0]
	s.delivery = s.log("factory", deliveries...)[0]
	s.submit("recycler", contracts.Acknowledge{Agreement: s.active, Ranges: []contracts.Range{{First: 1, Last: 100}}})
	s.decision = s.log("factory",
		&entry.Decision{
			First: now, Last: now, Count: 3, Subject: "carrier", Action: "read", Kind: "topic", Resource: s.topic,
			Code: "no-agreement", Reason: "no agreement lets carrier read " + s.topic,
		},
		&entry.Decision{
			First: now, Last: now, Count: 1, Subject: "recycler", Action: "read", Kind: "topic", Resource: "factory/bins/#",
			Permit: true, Code: "agreement", Reason: "an agreement in force lets recycler read it", Agreement: s.active,
		},
		&entry.Notice{Seen: now, Event: "queue-vanished", Detail: "The queue for " + s.text + " was deleted"},
	)[0]
}

// pages returns the address of every kind of page, by a name for its picture.
func (s *story) pages() [][2]string {
	return [][2]string{
		{"overview", "overview"}, {"search", "search"}, {"search-none", "search?topic=nobody/%23&conversation=x"},
		{"entry", fmt.Sprint("entries/", s.delivery)}, {"entry-statement", fmt.Sprint("entries/", s.active)},
		{"entry-decision", fmt.Sprint("entries/", s.decision)}, {"entry-notice", fmt.Sprint("entries/", s.decision+2)},
		{"entry-genesis", "entries/0"}, {"entry-suspect", fmt.Sprint("entries/", s.suspect)}, {"verify", "verify"}, {"gaps", "gaps"},
		{"members", "members"}, {"member", "members/factory"}, {"subject", "subjects/factory%2Fpress-7"}, {"key", fmt.Sprint("keys/", s.stolen.ID())},
		{"agreements", "agreements"}, {"agreement", fmt.Sprint("agreements/", s.active)}, {"agreement-ended", fmt.Sprint("agreements/", s.ended)},
		{"reputation", "reputation"}, {"ratings", "reputation/factory"}, {"proposals", "proposals"}, {"proposal", fmt.Sprint("proposals/", s.ballot)},
		{"policies", "policies"}, {"policy", "policies/opening-hours?owner=factory"}, {"decisions", "decisions"},
		{"catalogue", "catalogue"}, {"listing", "catalogue/factory%2Fbins"}, {"suppliers", "suppliers?term=steel"},
		{"markets", "markets"}, {"market", "markets/recycler%2Fscrap"},
	}
}

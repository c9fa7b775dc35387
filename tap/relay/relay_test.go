package relay_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/payload"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/privacy"
	"github.com/counterfoil/counterfoil/tap/relay"
)

func TestRelay(t *testing.T) {
	t.Parallel()
	ledger := ledgertest.Start(t, 1)
	for name, test := range map[string]func(*rig){
		"views": testViews, "dead": testDeadLetters, "amend": testAmendments, "limits": testLimits,
		"slow": testSlowConsumer, "queue": testLostQueue, "archive": testArchive, "several": testSeveralRelays,
		"again": testRedelivery, "unfit": testUnfit, "keyring": testKeyring, "absent": testNoSubscriber,
		"loop": testDeliveryIsNoSource, "private": testDeadLettersStayPrivate, "translate": testTranslation,
		"kill": func(r *rig) { testKill(r, r.broker) },
		"kill-mqtt": func(r *rig) {
			testKill(r, tap.Broker{URL: brokertest.Mosquitto(r.T, "max_queued_messages 0").MQTT})
		},
		"rabbit-mqtt": func(r *rig) { testMQTT(r, brokertest.SharedRabbitMQ(r.T).MQTT) },
		"mosquitto":   func(r *rig) { testMQTT(r, brokertest.Mosquitto(r.T).MQTT) },
		"nats":        func(r *rig) { testMQTT(r, startNATS(r)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, ledger, brokertest.SharedRabbitMQ(t).AMQP))
		})
	}
}

const reading = `{"city":"Istanbul","temperature":21.50,"altitude":7654321}`

// One publish becomes two views, on another broker than the source.
func testViews(r *rig) {
	shared := tap.Broker{URL: brokertest.SharedRabbitMQ(r.T).AMQP}
	lab, fleet := r.register("recycler/lab", contracts.PurposeEncrypt), r.register("carrier/fleet", contracts.PurposeEncrypt)
	const fieldRules = `rules: {replace: {city: {Istanbul: Turkey}}, seal: {altitude: "subject:recycler/lab", temperature: "subject:recycler/other"}}`
	fields := r.agree("recycler", fieldRules)
	whole := r.agree("carrier", "rules: {drop: [altitude]}\nencryption: member:carrier or member:recycler")
	overheard := r.eavesdrop(shared.URL)
	running := r.start(relay.Config{Destination: shared, Authority: r.TempDir()})
	recycler, carrier := r.subscribe(shared, "recycler", fields, lab), r.subscribe(shared, "carrier", whole, fleet)
	source := r.publish(reading)[0]

	first := r.receive(recycler)
	if got := string(first.Payload); !strings.HasPrefix(got, `{"city":"Turkey","temperature":"foil-sealed:`) || !strings.HasSuffix(got, `"altitude":7654321}`) {
		r.Errorf("the recycler got %s", got)
	}
	if got := string(r.receive(carrier).Payload); got != `{"city":"Istanbul","temperature":21.50}` {
		r.Errorf("the carrier got %s", got)
	}
	for range 2 {
		m := r.take(overheard)
		for _, secret := range []string{"Istanbul", "21.50", "7654321"} {
			if m.Sealed == "" || bytes.Contains(m.Payload, []byte(secret)) {
				r.Errorf("the broker can read %s in %q", secret, m.Payload)
			}
		}
	}

	// An auditor goes from the delivery to its source with the ledger alone.
	r.must(running.Flush(r.ctx))
	auditor := r.admin("auditor")
	verdict, _, err := auditor.Check(r.ctx, receipt.Message{Body: first.Body})
	r.must(err)
	if verdict.Code != receipt.Verified || verdict.Subject != "factory/views" {
		r.Fatalf("the delivery: %+v", verdict)
	}
	var from *[32]byte
	for e, err := range auditor.Deliveries(r.ctx, fields, time.Time{}, time.Time{}) {
		r.must(err)
		proof, err := auditor.ReceiptAt(r.ctx, e.Index)
		r.must(err)
		logged, err := entry.Parse(proof.Entry)
		r.must(err)
		claim := logged.Message
		if from = claim.DerivedFrom; claim.Topic != r.topic || claim.Number != 1 || claim.Digest != sha256.Sum256(first.Body) {
			r.Errorf("the claim: %+v", claim)
		}
	}
	if from == nil || *from != sha256.Sum256(source.Body) {
		r.Fatalf("the delivery is derived from %x", from)
	}
	_, proof, err := auditor.Check(r.ctx, receipt.Message{Digest: from})
	r.must(err)
	if logged, err := entry.Parse(proof.Entry); err != nil || logged.Message.Signature.Key != r.station.ID() {
		r.Errorf("the source's entry: %+v, %v", logged, err)
	}
	if verdict, _, err = auditor.Check(r.ctx, receipt.Message{Body: source.Body}); err != nil || verdict.Subject != "factory/station-views" {
		r.Errorf("the source: %+v, %v", verdict, err)
	}

	// The recycler keeps its keys, and meets the other policy by name.
	kept, err := authority.NewOpener(r.admin("recycler"), lab)
	r.must(err)
	old, err := pki.ParseMessage(first.Body, "")
	r.must(err)
	opens := func(m *pki.Message) bool {
		opened, _, err := kept.OpenFields(r.ctx, r.topic, m.Payload)
		r.must(err)
		return bytes.Contains(opened, []byte("7654321"))
	}
	if !opens(old) {
		r.Fatal("the recycler's key does not open what it was sent")
	}
	r.submit("factory", contracts.Terminate{Agreement: fields})
	r.must(running.Sync(r.ctx))
	r.publish(reading)
	r.receive(carrier)
	m := r.take(overheard)
	if _, err := kept.Open(r.ctx, r.topic, m.Payload); m.Agreement != whole || err == nil {
		r.Errorf("after the termination, a delivery under %d, and the old key gave %v", m.Agreement, err)
	}
	r.must(running.Flush(r.ctx))
	if a, b := r.meter(fields), r.meter(whole); a.Sent != 1 || b.Sent != 2 || b.Billed != 2 {
		r.Errorf("the meters: %+v, %+v", a, b)
	}
	r.await("the epoch to turn", func() bool {
		epoch, err := r.admin("factory").Epoch(r.ctx, "factory", authority.Scope{Agreement: fields})
		return err == nil && epoch.Number > 1
	})
	if !opens(old) {
		r.Error("the recycler lost what it could already read")
	}
	r.must(carrier.Close())
	if books, err := r.admin("factory").Books(r.ctx, whole); err != nil || len(books.Received) != 1 || books.Received[0].First != 1 || books.Received[0].Last != 2 {
		r.Errorf("the carrier signed for %+v, %v", books, err)
	}
}

// A delivery is signed by the provider, for the source's topic. Put back there, it
// must not be relayed and billed again. Nor is what the provider itself has bought.
func testDeliveryIsNoSource(r *rig) {
	terms := r.terms("recycler", "rules: {keep: [n]}\nunsigned: yes")
	terms.Topics = append(terms.Topics, "factory/agreements/#")
	id := r.conclude("recycler", terms)
	running, queue := r.start(relay.Config{}), r.queue(id)
	r.publish(`{"n":1}`)
	r.forward((<-queue).Body)
	_, err := r.publisher().Forward(r.ctx, topic.DeliveryPrefix("factory", 7)+"/carrier/vans", []byte(`{"n":7}`))
	r.must(err)
	r.publish(`{"n":2}`)
	r.expect(queue, 2, `{"n":2}`)
	r.must(running.Flush(r.ctx))
	if d, m := r.deadLetters(), r.meter(id); len(d) != 1 || !strings.Contains(d[0].Reason, "not an original") || m.Billed != 2 {
		r.Errorf("dead letters %+v, and the meter %+v", d, m)
	}
}

// Another relay would take a posted dead letter, hidden fields and all, for a source.
func testDeadLettersStayPrivate(r *rig) {
	const deadTopic = "factory/private/dead"
	id := r.agree("recycler", "rules: {keep: [n]}")
	terms := r.terms("carrier", "rules: {drop: [secret]}\nunsigned: yes")
	terms.Observer = "factory/elsewhere"
	exposing := r.conclude("carrier", terms)
	var log logged
	running := r.start(relay.Config{DeadLetter: deadTopic, Logger: log.logger()})
	r.forward([]byte(`{"secret":1}`))
	r.await("the refusal to post", func() bool { return log.has("carrier can read " + deadTopic) })
	if _, err := r.channel(r.broker.URL).QueueDeclarePassive("factory.private.dead", true, false, false, false, nil); err == nil {
		r.Fatal("the dead letter was posted")
	}
	r.feed(running, id, func(f relay.Feed) bool { return f.DeadLetters == 1 })
	r.submit("factory", contracts.Terminate{Agreement: exposing})
	if posted := <-r.consume("factory.private.dead"); !bytes.Contains(posted.Body, []byte(relay.CodeUnsigned)) || log.has("secret") {
		r.Errorf("posted %s; or the log has the payload", posted.Body)
	}
}

func testDeadLetters(r *rig) {
	strict := r.agree("recycler", "rules: {schema: {required: [n]}, when: n > 0, drop: [secret]}")
	lenient := r.agree("carrier", "rules: {keep: [n]}\nunsigned: yes")
	deadTopic := "factory/dead/letters" // The agreements cover it.
	var log logged
	running := r.start(relay.Config{DeadLetter: deadTopic, Logger: log.logger()})
	sign := func(key *pki.Signer, h pki.MessageHeader) []byte {
		h.Run, h.Seq = pki.NewRunID(), 1
		body, err := key.SignMessage(h, []byte(`{"n":9}`))
		r.must(err)
		return body
	}
	good := r.publish(`{"n":1,"secret":1}`, `{"n":2,"n":3}`, `{"secret":2}`, `{"n":0}`)[0].Body
	r.forward(good)
	r.forward(bytes.Replace(good, []byte(".ey"), []byte(".fy"), 1))
	r.forward(sign(r.newKey(), pki.MessageHeader{Topic: r.topic}))
	r.forward(sign(r.station, pki.MessageHeader{Topic: "factory/elsewhere"}))
	r.forward(sign(r.station, pki.MessageHeader{Topic: r.topic, Time: time.Now().Add(-time.Hour)}))
	r.forward([]byte(`{"n":4,"secret":3}`))
	r.publish(`{"n":5}`)

	r.expect(r.queue(strict), 1, `{"n":1}`, `{"n":5}`)
	other := r.queue(lenient)
	r.expect(other, 1, `{"n":1}`, `{}`, `{"n":0}`)
	if m := r.take(other); string(m.Payload) != `{"n":4}` || m.DerivedFrom != nil {
		r.Errorf("from an unsigned source: %s, derived from %x", m.Payload, m.DerivedFrom)
	}
	r.expect(other, 5, `{"n":5}`)
	var got string
	letters := r.deadLetters()
	for _, d := range letters {
		if d.Agreement == strict {
			got += d.Code + ": " + d.Reason + "\n"
		}
	}
	wanted := []string{
		`rules: the name "/n" is repeated`, "rules: schema: at '': missing property 'n'", "did not sign it", "is not registered",
		"unverified: it was signed for factory/elsewhere", "before the agreement began", "unsigned: ",
	}
	for _, want := range wanted {
		if !strings.Contains(got, want) || strings.Count(got, "\n") != len(wanted) {
			r.Errorf("want %s among:\n%s", want, got)
		}
	}
	posted := r.consume("factory.dead.letters")
	for range letters {
		var d relay.DeadLetter
		select {
		case m := <-posted:
			if r.must(json.Unmarshal(m.Body, &d)); d.Reason == "" || len(d.Body) == 0 {
				r.Errorf("posted %s", m.Body)
			}
		case <-r.ctx.Done():
			r.Fatal("a dead letter was not posted")
		}
	}
	r.publish(`{"n":6}`) // It comes behind the posted letters, which must not be relayed in turn.
	r.expect(other, 6, `{"n":6}`)
	r.feed(running, strict, func(f relay.Feed) bool { return f.Delivered == 3 && f.Withheld == 1 && f.DeadLetters == len(wanted) })
	if !log.has("field=secret") || !log.has("test guesses at hidden fields") {
		r.Error("the log lacks a warning")
	}
}

func testAmendments(r *rig) {
	running := r.start(relay.Config{})
	id := r.agree("recycler", "rules: {keep: [a]}")
	r.feed(running, id, func(relay.Feed) bool { return true }) // It follows the ledger unasked.
	r.publish(`{"a":1,"b":1}`)
	queue := r.queue(id)
	r.expect(queue, 1, `{"a":1}`)
	then := func(member string, body contracts.Body) {
		r.submit(member, body)
		r.must(running.Sync(r.ctx))
	}

	// A proposal for more has no effect until it is accepted.
	wider := r.terms("recycler", "rules: {keep: [a, b]}")
	then("recycler", contracts.Amend{Agreement: id, Terms: wider})
	r.publish(`{"a":2,"b":2}`)
	r.expect(queue, 2, `{"a":2}`)
	then("factory", contracts.Accept{Agreement: id, Hash: wider.Hash()})
	r.publish(`{"a":3,"b":3}`)
	r.expect(queue, 3, `{"a":3,"b":3}`)

	narrower := wider
	var err error
	narrower.Rules, err = payload.Narrowed(wider.Rules, "a > 4")
	r.must(err)
	then("recycler", contracts.Amend{Agreement: id, Terms: narrower})
	r.publish(`{"a":4}`, `{"a":5}`)
	r.expect(queue, 4, `{"a":5}`)
	then("recycler", contracts.Withdraw{Agreement: id})
	r.publish(`{"a":0}`)
	r.expect(queue, 5, `{"a":0}`)

	// Terms that were signed without a check hold their messages, and lose none.
	broken := wider
	broken.Rules = []byte(`{"kepe":["a"]}`)
	then("factory", contracts.Amend{Agreement: id, Terms: broken})
	then("recycler", contracts.Accept{Agreement: id, Hash: broken.Hash()})
	r.publish(`{"a":6,"c":6}`)
	r.feed(running, id, func(f relay.Feed) bool { return strings.Contains(f.Waiting, "no such rule") })
	then("factory", contracts.Amend{Agreement: id, Terms: wider})
	then("recycler", contracts.Accept{Agreement: id, Hash: wider.Hash()})
	r.expect(queue, 6, `{"a":6}`)

	// A relay with a new directory uses no number again.
	r.must(running.Flush(r.ctx))
	r.must(running.Close())
	r.publish(`{"a":7}`)
	r.start(relay.Config{Dir: r.TempDir()})
	r.expect(queue, 1_000_007, `{"a":7}`)
}

func testLimits(r *rig) {
	proposal := r.submit("recycler", contracts.Propose{Change: contracts.Change{Issue: &contracts.Issue{Member: "recycler", Credits: 100}}})
	for _, member := range []string{"factory", "carrier", "auditor"} {
		_, _ = r.admin(member).Submit(r.ctx, contracts.Vote{Proposal: proposal, Approve: true}) // The last may be too late.
	}
	priced := r.agree("recycler", "rules: {keep: [n], data_type: kind}\nprice: 1\nprices: {weather: 2, alarm: 5}\nbudget: 11")
	counted := r.agree("carrier", "rules: {keep: [n]}\nquota: 2")
	r.must(r.start(relay.Config{}).Close())
	r.publish(`{"n":1,"kind":"alarm"}`, `{"n":2,"kind":"weather"}`, `{"n":3,"kind":"other"}`, `{"n":4,"kind":"alarm"}`, `{"n":5,"kind":"other"}`)
	running := r.start(relay.Config{})
	r.feed(running, priced, func(f relay.Feed) bool { return strings.Contains(f.Waiting, "budget") && f.Queued == 2 })
	r.feed(running, counted, func(f relay.Feed) bool { return strings.Contains(f.Waiting, "quota") && f.Delivered == 2 })
	r.must(running.Flush(r.ctx))
	if a, b := r.meter(priced), r.meter(counted); a.Sent != 3 || a.Billed != 3 || a.Held != 8 || b.Sent != 2 || b.Billed != 2 {
		r.Fatalf("the meters: %+v, %+v", a, b)
	}
	r.submit("recycler", contracts.TopUp{Agreement: priced, Credits: 2})
	r.expect(r.queue(priced), 1, `{"n":1}`, `{"n":2}`, `{"n":3}`, `{"n":4}`)
	r.await("the last charge", func() bool { return r.meter(priced).Held == 13 })
	r.submit("factory", contracts.Terminate{Agreement: priced})
	r.feed(running, priced, func(f relay.Feed) bool { return f.Queued == 0 })
	if d, m := r.deadLetters(), r.meter(priced); len(d) != 1 || d[0].Code != relay.CodeEnded || m.Sent != 4 {
		r.Errorf("dead letters %+v, and the meter %+v", d, m)
	}
}

func numbered(count int) (payloads []string) {
	for n := range count {
		payloads = append(payloads, fmt.Sprintf(`{"n":%d}`, n+1))
	}
	return payloads
}

// One consumer reads nothing, until its queue and then its backlog are full.
func testSlowConsumer(r *rig) {
	const total, room = 150, 5
	slow, quick := r.agree("recycler", "rules: {keep: [n]}"), r.agree("carrier", "rules: {keep: [n]}")
	channel := r.channel(r.broker.URL)
	_, err := channel.QueueDeclare(topic.AgreementQueue(slow), true, false, false, false, amqp.Table{"x-max-length": room, "x-overflow": "reject-publish"})
	r.must(err)
	_, err = channel.QueueDeclare(topic.AgreementQueue(quick), true, false, false, false, nil)
	r.must(err)
	running := r.start(relay.Config{Backlog: 40_000})
	payloads, queue := numbered(total), r.queue(quick)
	for i := 0; i < total; i += 10 {
		r.publish(payloads[i : i+10]...)
		r.expect(queue, uint64(i+1), payloads[i:i+10]...)
	}
	r.feed(running, slow, func(f relay.Feed) bool { return strings.Contains(f.Waiting, "may be full") && f.Delivered == room })
	r.must(running.Flush(r.ctx))
	letters := r.deadLetters()
	for _, d := range letters {
		if d.Agreement != slow || d.Code != relay.CodeBacklogFull {
			r.Fatalf("a dead letter: %+v", d)
		}
	}
	if a, b := r.meter(slow), r.meter(quick); a.Billed != room || b.Billed != total || len(letters) == 0 {
		r.Fatalf("billed %d and %d, with %d dead letters", a.Billed, b.Billed, len(letters))
	}
	// When it wakes up, it gets all the rest.
	queue = r.queue(slow)
	got := map[string]bool{}
	for len(got) < total-len(letters) {
		got[string(r.take(queue).Payload)] = true
	}
	r.await("the rest to be billed", func() bool { return r.meter(slow).Billed == uint64(len(got)) })
}

func testArchive(r *rig) {
	id := r.agree("recycler", "rules: {keep: [n]}")
	running := r.start(relay.Config{Archive: time.Hour})
	source := r.publish(`{"n":1,"x":2}`)[0]
	body := (<-r.queue(id)).Body
	r.must(running.Flush(r.ctx))
	read := func() (kept []relay.Delivered) {
		for d, err := range relay.ReadArchive(r.dir) {
			r.must(err)
			kept = append(kept, d)
		}
		return kept
	}
	if k := read(); len(k) != 1 || k[0].Body != string(body) || k[0].Agreement != id || k[0].Number != 1 || k[0].DerivedFrom != sha256.Sum256(source.Body) {
		r.Fatalf("the archive has %+v", k)
	}
	other := relay.Config{Dir: r.dir, Ledger: r.client(r.station), Signer: r.station, Source: r.broker}
	if _, err := relay.Start(r.ctx, other); err == nil || !strings.Contains(err.Error(), "in use") {
		r.Errorf("a second relay in the directory: %v", err)
	}
	r.must(running.Close())
	if _, err := relay.Start(r.ctx, other); err == nil || !strings.Contains(err.Error(), "belongs to factory/archive") {
		r.Errorf("another subject's relay in the directory: %v", err)
	}
	r.start(relay.Config{Archive: 50 * time.Millisecond})
	r.await("the archive to expire", func() bool { return len(read()) == 0 })
}

func testKeyring(r *rig) {
	keyring, err := privacy.Create(r.TempDir(), privacy.Rule{Topic: "factory/keyring/#"})
	r.must(err)
	id := r.agree("recycler", "rules: {drop: [pin]}\nunsigned: yes")
	running := r.start(relay.Config{Keyring: keyring})
	source := []byte(`{"pin":1234}`)
	r.forward(source)
	r.expect(r.queue(id), 1, `{}`)
	r.must(running.Flush(r.ctx))
	if m := r.meter(id); m.Billed != 1 {
		r.Fatalf("the meter: %+v", m)
	}
	for e, err := range r.admin("recycler").Deliveries(r.ctx, id, time.Time{}, time.Time{}) {
		r.must(err)
		proof, err := r.admin("auditor").ReceiptAt(r.ctx, e.Index)
		r.must(err)
		if logged, err := entry.Parse(proof.Entry); err != nil || *logged.Message.DerivedFrom == sha256.Sum256(source) {
			r.Errorf("the consumer can test a guess at the source: %v", err)
		}
	}
}

func TestStaleStatePauses(t *testing.T) {
	t.Parallel()
	r := newRig(t, ledgertest.Start(t, 1), brokertest.SharedRabbitMQ(t).AMQP)
	id := r.agree("recycler", "rules: {keep: [n]}")
	running := r.start(relay.Config{})
	r.publish(`{"n":1}`)
	queue := r.queue(id)
	r.expect(queue, 1, `{"n":1}`)
	r.must(r.ledger.StopNode(0))
	r.feed(running, id, func(f relay.Feed) bool { return strings.Contains(f.Waiting, "out of reach") })
	r.publish(`{"n":2}`)
	select {
	case <-queue:
		t.Fatal("a delivery, with the ledger down")
	case <-time.After(300 * time.Millisecond): // A longer wait could only make it stricter.
	}
	r.must(r.ledger.StartNode(0))
	r.expect(queue, 2, `{"n":2}`)
	r.await("both to be billed", func() bool { return r.meter(id).Billed == 2 })
	if err := running.Close(); err != nil || len(r.deadLetters()) > 0 {
		t.Errorf("%v, with %d dead letters", err, len(r.deadLetters()))
	}
}

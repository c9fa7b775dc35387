package tap_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/tlsfile"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

func TestTapTenThousandReceiptsVerifyWithTheNetworkStopped(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	rabbit, ledger := brokertest.SharedRabbitMQ(t), ledgertest.Start(t, 4)
	r := &tapRig{t, ledger, ledgertest.Client(t, ledger, "factory")}
	bodies := make([][]byte, 10_000)
	for i := range bodies {
		switch {
		case i%5000 == 7:
			bodies[i] = bytes.Repeat([]byte{byte(i)}, 16<<20)
		case i%100 == 0:
			bodies[i] = []byte{}
		case i%100 == 1:
			bodies[i] = []byte("heartbeat")
		case i%100 == 2:
			bodies[i] = []byte{0, 0xff, '\r', '\n', byte(i), byte(i >> 8)}
		default:
			bodies[i] = tapNumbered(i).Body
		}
	}
	running := r.start(r.config(tapOfTopics(rabbit.AMQP)))
	r.sender(rabbit.AMQP).sendAll("amq.topic", "factory.line.7", len(bodies), func(i int) amqp.Publishing { return amqp.Publishing{Body: bodies[i]} })
	r.logged(running, len(bodies))
	running.stop()

	// Identical bodies have an entry each, so receipts are fetched by position.
	sightings := r.sightings()
	if len(sightings) != len(bodies) {
		t.Fatalf("%d entries for %d messages", len(sightings), len(bodies))
	}
	files := make([][]byte, len(bodies))
	var fetching errgroup.Group
	fetching.SetLimit(4)
	for i, s := range sightings {
		fetching.Go(func() error {
			proof, err := r.client.ReceiptAt(t.Context(), s.Index)
			if err == nil {
				files[i] = proof.Marshal()
			}
			return err
		})
	}
	r.must(fetching.Wait())
	trust, err := receipt.ParseTrust(ledger.Trust().Marshal())
	r.must(err)
	for i := range 4 {
		r.must(ledger.StopNode(i))
	}

	verifier := receipt.NewVerifier(trust)
	for i, body := range bodies {
		proof, err := receipt.Parse(files[i])
		r.must(err)
		if v := verifier.Verify(receipt.Message{Body: body, Topic: "factory/line/7"}, proof); v.Code != receipt.LoggedUnsigned {
			t.Fatalf("message %d: %s", i, v.Reason)
		}
		if i%1000 == 0 && verifier.Verify(receipt.Message{Body: []byte("another")}, proof).OK() {
			t.Fatalf("receipt %d fits another message", i)
		}
	}
}

func TestTapEveryKindOfExchangeAndName(t *testing.T) {
	shared, own, r := brokertest.SharedRabbitMQ(t), brokertest.SharedRabbitMQ(t), newTapRig(t)
	a, b := r.sender(shared.AMQP), r.sender(own.AMQP)
	for _, kind := range []string{"fanout", "headers", "direct"} {
		b.exchange(kind, kind)
	}
	first := tapOfTopics(shared.AMQP)
	first.Include, first.Exclude = []string{"factory.#", "carrier/+"}, []string{"+/debug/#"}
	running := r.start(r.config(first, tap.Source{URL: own.AMQP, Prefix: "factory/plant-2", Exchanges: []tap.Exchange{
		{Name: "fanout"}, {Name: "headers", Prefix: "factory/h"}, {Name: "direct", Keys: []string{"yes"}},
	}}))
	for _, key := range []string{"recycler.x", "factory.debug.x", "carrier.a.b", "carrier.a", "factory/slash.dot"} {
		a.send("amq.topic", key, "x")
	}
	b.send("direct", "no", "x")
	b.send("direct", "yes", "x")
	b.send("fanout", "", "x")
	b.send("fanout", "a.#.\x00\xff", "x")
	b.publish("headers", "k", amqp.Publishing{Body: []byte("named"), UserId: "guest", Headers: amqp.Table{"foil-signature": 7}})
	r.logged(running, 6)
	r.wantTopics("carrier/a", "factory/slash/dot", "factory/plant-2/yes", "factory/plant-2/%", "factory/plant-2/a/%23/%00%FF", "factory/h/k")
	if s := r.awaitBody("named"); s.BrokerUser != "guest" || s.Vhost != own.Vhost || s.Redelivered {
		t.Errorf("got %+v", s)
	}
	if all := strings.Join(r.notices(), "\n"); strings.Contains(all, "guest") {
		t.Errorf("credentials are on the ledger:\n%s", all)
	}
}

func TestTapSignedMessagesVerify(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	sensor := r.newKey()
	_, err := r.client.RegisterKey(t.Context(), "factory/sensor", sensor)
	r.must(err)
	payload := []byte(`{"act":"cfp","sender":{"name":"a"},"receiver":[{"name":"b"}],"conversation-id":"deal-9"}`)
	header := pki.MessageHeader{Topic: "factory/a", Run: pki.NewRunID(), Seq: 1}
	attached, err := sensor.SignMessage(header, payload)
	r.must(err)
	header.Seq++
	detached, err := sensor.SignDetached(header, payload)
	r.must(err)

	running, s := r.start(r.config(tapOfTopics(rabbit.AMQP))), r.sender(rabbit.AMQP)
	s.send("amq.topic", "factory.a", string(attached))
	s.publish("amq.topic", "factory.a", amqp.Publishing{Body: payload, Headers: amqp.Table{"foil-signature": detached}})
	r.logged(running, 2)
	for _, m := range []receipt.Message{{Body: attached}, {Body: payload, Signature: detached}} {
		if v, err := r.client.Verify(t.Context(), m); err != nil || v.Code != receipt.Verified || v.Subject != "factory/sensor" {
			t.Errorf("%v, %v", v.Reason, err)
		}
	}
	if talk, err := r.client.Conversation(t.Context(), "deal-9"); err != nil || len(talk) != 2 {
		t.Errorf("the conversation has %d messages: %v", len(talk), err)
	}
}

func TestTapConcealsBeforeItSpools(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	source := tapOfTopics(rabbit.AMQP)
	source.Exclude, source.Exchanges[0].Keys = []string{"factory/badge/bob"}, []string{"factory.badge.alice"}
	config := r.config(source)
	var err error
	config.Keyring, err = privacy.Create(filepath.Join(t.TempDir(), "keyring"), privacy.Rule{Topic: "factory/badge/{person}"})
	r.must(err)
	running := r.start(config)
	r.sender(rabbit.AMQP).send("amq.topic", "factory.badge.alice", "in")
	r.logged(running, 1)
	if s := r.sightings()[0]; s.Secret == "" || len(r.sightingsOf("in")) > 0 {
		t.Errorf("got %+v", s)
	}
	files, _ := filepath.Glob(filepath.Join(config.Dir, "*.claims"))
	spooled, err := os.ReadFile(files[0])
	r.must(err)
	if !bytes.Contains(spooled, []byte("factory/badge/")) || bytes.Contains(spooled, []byte("alice")) || bytes.Contains(spooled, []byte("bob")) {
		t.Errorf("the spool holds %q", spooled)
	}
}

func TestTapRefusesToStartBlind(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	r.sender(rabbit.AMQP).exchange("orders", "direct")
	stranger := rabbit.TLS.Config.Clone()
	stranger.RootCAs = nil
	named := func(name string) tap.Source {
		return tap.Source{URL: rabbit.AMQP, Exchanges: []tap.Exchange{{Name: name}}}
	}
	untrusted := tapOfTopics(rabbit.AMQPS)
	untrusted.TLS = stranger
	for want, source := range map[string]tap.Source{
		"does not exist":          named("typo"),
		"list its keys":           named("orders"),
		"it is a direct exchange": named("amq.direct"),
		"refused the vhost":       tapOfTopics(rabbit.AMQP + "-typo"),
		"refused the login":       tapOfTopics(strings.Replace(rabbit.AMQP, ":guest@", ":hunter2@", 1)),
		"refused its certificate": untrusted,
	} {
		if _, err := r.try(r.config(source)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	var queues []any
	if rabbit.API(t, http.MethodGet, "queues/"+rabbit.Vhost, nil, &queues); len(queues) > 0 {
		t.Errorf("left behind: %v", queues)
	}
	config := r.config(tapOfTopics(rabbit.AMQP))
	r.start(config)
	if _, err := r.try(config); !errors.Is(err, disk.ErrInUse) {
		t.Errorf("a second tap in the directory: %v", err)
	}
}

func TestTapOverTLS(t *testing.T) {
	rabbit, mosquitto, r := brokertest.SharedRabbitMQ(t), brokertest.Mosquitto(t), newTapRig(t)
	load := func(c brokertest.Certificates) *tls.Config {
		config, err := tlsfile.Read(c.CAFile, c.CertFile, c.KeyFile)
		r.must(err)
		return config
	}
	password, certificate := tapOfTopics(strings.Replace(rabbit.AMQPS, ":guest@", "@", 1)), tapOfTopics(strings.Replace(rabbit.AMQPS, "guest:guest@", "", 1))
	password.TLS, password.Password, password.Prefix, password.Queue = load(rabbit.TLS), "guest", "factory/password", "q"
	certificate.TLS, certificate.Prefix = load(rabbit.TLS), "factory/certificate"
	running := r.start(r.config(password, certificate, tap.Source{URL: mosquitto.MQTTS, TLS: load(mosquitto.TLS), Prefix: "factory/mqtt"}))
	r.sender(rabbit.AMQP).send("amq.topic", "a", "x")
	r.mosquittoPub(mosquitto.Port, "-t", "a", "-m", "x")
	r.logged(running, 3)
	r.wantTopics("factory/password/a", "factory/certificate/a", "factory/mqtt/a")
}

func TestTapsShareAQueue(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	source := tapOfTopics(rabbit.AMQP)
	source.Queue = "audit"
	a, b, s := r.start(r.config(source)), r.start(r.config(source)), r.sender(rabbit.AMQP)
	// The carrier watches the same traffic for itself.
	theirs := r.config(tapOfTopics(rabbit.AMQP))
	theirs.Ledger = ledgertest.Client(t, r.ledger, "carrier")
	c := r.start(theirs)

	const n = 2000
	s.sendAll("amq.topic", "factory.a", n/2, tapNumbered)
	r.await("both taps to take a part", func() bool { return a.Stats().Messages > 0 && b.Stats().Messages > 0 })
	a.stop()
	s.sendAll("amq.topic", "factory.a", n/2, func(i int) amqp.Publishing { return tapNumbered(n/2 + i) })
	r.logged(b, n-int(a.Stats().Messages))
	r.logged(c, n)
	compared, err := r.client.Compare(t.Context(), "factory", "carrier", api.Filter{})
	r.must(err)
	if compared.A.Seen != n || compared.B.Seen != n || compared.A.Unmatched+compared.B.Unmatched > 0 {
		t.Errorf("got %+v", compared)
	}
}

func TestTapNoticesWhatVanishes(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	s := r.sender(rabbit.AMQP)
	s.exchange("x", "topic")
	config := r.config(tap.Source{URL: rabbit.AMQP, Management: rabbit.Management, Queue: "q", Exchanges: []tap.Exchange{{Name: "x"}}})
	running := r.start(config)
	// Each loss must be on the ledger, and the tap must then see messages again.
	lose := func(event string, n int, harm func() error) {
		t.Helper()
		r.must(harm())
		r.awaitNotice(event, "", n)
		s.exchange("x", "topic")
		body := fmt.Sprint("after ", event, n)
		r.await(body, func() bool {
			s.send("x", "factory.a", body)
			return len(r.sightingsOf(body)) > 0
		})
	}
	deleteQueue := func() error {
		_, err := s.QueueDelete("q", false, false, false)
		return err
	}
	lose(tap.EventBindingLost, 1, func() error { return s.QueueUnbind("q", "#", "x", nil) })
	lose(tap.EventNotBound, 1, func() error { return s.ExchangeDelete("x", false, false) })
	lose(tap.EventQueueVanished, 1, deleteQueue)
	lose(tap.EventQueueVanished, 2, func() error {
		running.stop()
		defer func() { running = r.start(config) }()
		return deleteQueue()
	})
	for event, want := range map[string]int{tap.EventStart: 2, tap.EventStop: 1, tap.EventUncleanStop: 0, tap.EventQueueVanished: 2} {
		if got := r.count(event, ""); got != want {
			t.Errorf("%d %s notices, want %d", got, event, want)
		}
	}
}

func TestTapFollowsNewExchanges(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	s := r.sender(rabbit.AMQP)
	s.exchange("plant/old", "topic")
	running := r.start(r.config(tap.Source{URL: rabbit.AMQP, Management: rabbit.Management, Follow: []string{"plant*"}}))
	s.exchange("other", "fanout")
	s.exchange("plant.direct", "direct")
	s.exchange("plant.new", "fanout")
	r.awaitNotice(tap.EventBound, "plant.new", 1)
	r.awaitNotice(tap.EventNotBound, "plant.direct", 1)
	s.send("other", "factory.other", "x")
	s.send("plant/old", "factory.old", "x")
	s.send("plant.new", "factory.new", "x")
	r.logged(running, 2)
	r.wantTopics("factory/old", "factory/new")
}

func TestTapLetsGoOfWhatItNoLongerTaps(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	config, s := r.config(tapOfTopics(rabbit.AMQP)), r.sender(rabbit.AMQP)
	r.start(config).stop()
	s.send("amq.topic", "factory.while-away", "x")
	temporary := tapOfTopics(rabbit.AMQP)
	temporary.Temporary = true
	r.start(r.config(temporary)).stop()
	config.Sources[0].Exchanges[0].Name = "amq.fanout"
	running := r.start(config)
	s.send("amq.topic", "factory.dropped", "x")
	s.send("amq.fanout", "factory.added", "x")
	r.logged(running, 2)
	r.wantTopics("factory/while-away", "factory/added")
	var queues []any
	if rabbit.API(t, http.MethodGet, "queues/"+rabbit.Vhost, nil, &queues); len(queues) != 1 {
		t.Errorf("%d queues, want the lasting tap's alone", len(queues))
	}
}

func TestTapStartsWithoutTheLedgerAndPushesBackWhenFull(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	source := tapOfTopics(rabbit.AMQP)
	source.Queue = "q"
	config, s := r.config(source), r.sender(rabbit.AMQP)
	config.SpoolLimit = 20_000
	r.must(r.ledger.StopNode(0))
	running := r.start(config)
	const n = 5000
	s.sendAll("amq.topic", "factory.a", n, tapNumbered)
	r.await("a full spool", func() bool { return running.Stats().SpoolBytes >= config.SpoolLimit && running.Stats().Ledger != nil })
	if spooled, queued := running.Stats().Messages, s.queued("q"); spooled > n/3 || queued == 0 {
		t.Errorf("%d spooled and %d left with the broker", spooled, queued)
	}
	config.SpoolLimit *= 10
	running.stop()
	before := int(running.Stats().Messages)
	running = r.start(config)
	r.must(r.ledger.StartNode(0))
	r.logged(running, n-before)
	if logged := r.wantNumbered(n); logged != n {
		t.Errorf("%d entries, although the tap was never killed", logged)
	}
	r.awaitNotice(tap.EventSpoolFull, "", 1)
}

func TestTapKeepsWhatTheLedgerRefuses(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	key, config := r.newKey(), r.config(tapOfTopics(rabbit.AMQP))
	var err error
	config.Ledger, err = api.NewClient(api.Config{URLs: r.ledger.URLs(), Trust: r.ledger.Trust(), Signer: key})
	r.must(err)
	running := r.start(config)
	r.sender(rabbit.AMQP).send("amq.topic", "factory.a", "kept")
	r.await("the refusal", func() bool { return running.Stats().Ledger != nil && running.Stats().Messages == 1 })
	if err := running.Stats().Ledger; !strings.Contains(err.Error(), "not registered") {
		t.Errorf("reported %v", err)
	}
	_, err = r.client.RegisterKey(t.Context(), "factory/tap", key)
	r.must(err)
	if s := r.awaitBody("kept"); s.Observer != "factory/tap" || time.Since(s.Seen) > tapPatience {
		t.Errorf("got %+v", s)
	}
}

func TestTapOutlivesARestoredSpool(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	config := r.config(tapOfTopics(rabbit.AMQP))
	r.start(config).stop()
	backup := filepath.Join(t.TempDir(), "backup")
	r.must(os.CopyFS(backup, os.DirFS(config.Dir)))
	r.start(config).stop()
	config.Dir = backup
	r.start(config)
	r.sender(rabbit.AMQP).send("amq.topic", "factory.a", "after the restore")
	r.awaitBody("after the restore")
	r.awaitNotice(tap.EventSpoolCopied, "", 1)
}

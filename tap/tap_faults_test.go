package tap_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/internal/spool"
)

func TestTapLetsNoForgeryFillOrInventAGap(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	trusting := r.config(tap.Source{URL: r.broker.URL})
	trusting.Ledger, trusting.NoSignatureCheck = ledgertest.Client(t, r.ledger, "recycler"), true
	taps := []*tapRun{r.start(r.config(tap.Source{URL: r.broker.URL})), r.start(trusting)}
	p, sent := r.publisher(tap.PublisherConfig{}), 0
	r.await("the tap to have the key", func() bool {
		r.publish(p, "factory/warm-up", "")
		sent++
		r.logged(taps[0], sent)
		streams, err := r.client.Gaps(r.ctx, api.Filter{Observer: "factory"})
		r.must(err)
		return streams[0].Unchecked < streams[0].Seen
	})
	for _, body := range [][]byte{
		r.signed(r.press, pressTopic, 1, "one"), altered(r.signed(r.press, pressTopic, 2, "withheld")),
		r.signed(r.press, "factory/other", 3, "moved"), r.signed(r.press, pressTopic, 4, "four"), altered(r.signed(r.press, pressTopic, 9, "never sent")),
	} {
		r.forward(p, pressTopic, body)
	}
	for _, running := range taps {
		r.logged(running, sent+5)
	}
	for observer, want := range map[string]string{"factory": "[2-3] of 4, 0 unchecked", "recycler": "[5-8] of 9, 5 unchecked"} {
		streams, err := r.client.Gaps(r.ctx, api.Filter{Observer: observer, Topic: pressTopic})
		r.must(err)
		if s := streams[0]; len(streams) != 1 || fmt.Sprintf("%v of %d, %d unchecked", s.Gaps, s.Last, s.Unchecked) != want {
			t.Errorf("%s: got %+v, want %s", observer, streams, want)
		}
	}
}

func TestPublisherChecksWhatItLogs(t *testing.T) {
	r := newRig(t, brokertest.Mosquitto(t).MQTT)
	p := r.publisher(tap.PublisherConfig{Ledger: r.client})
	r.publish(p, pressTopic, "one")
	r.forward(p, pressTopic, altered(r.signed(r.press, pressTopic, 5, "of an invented run")))
	if streams, err := r.client.Gaps(r.ctx, api.Filter{}); err != nil || len(streams) != 1 || streams[0].Unchecked != 0 {
		t.Errorf("got %+v, %v", streams, err)
	}
}

func TestUnreadableHeadersBlockNobody(t *testing.T) {
	rabbit := brokertest.SharedRabbitMQ(t)
	r := newRig(t, rabbit.AMQP)
	rabbit.Trace(t, true)
	firehose := tapOfFirehose(rabbit)
	firehose.Prefix = ""
	running := r.start(r.config(tapOfTopics(rabbit.AMQP), firehose))
	s, plain := r.subscriber(tap.SubscriberConfig{Queue: "kept"}), r.sender(rabbit.AMQP)
	var deep any = "bottom"
	for range 20 {
		deep = amqp.Table{"a": []any{deep}}
	}
	for i, awkward := range []any{deep, make([]any, 9000)} {
		body := fmt.Sprint("awkward ", i)
		signature, err := r.press.SignDetached(pki.MessageHeader{Topic: pressTopic, Run: r.run, Seq: uint64(1 + i)}, []byte(body))
		r.must(err)
		plain.publish("amq.topic", "factory.press.7", amqp.Publishing{
			Body: []byte(body), ContentType: "text/plain", UserId: "guest", Headers: amqp.Table{"x": awkward, "foil-signature": signature},
		})
		r.expect(s, tap.Verified, body)
	}
	r.logged(running, 4)
	r.wantTopics(pressTopic, pressTopic, pressTopic, pressTopic)
	for _, seen := range r.sightings() {
		if seen.Key != r.press.ID() || seen.BrokerUser != "guest" {
			t.Errorf("got %+v", seen)
		}
	}
	if cut, lost := r.count(tap.EventHeadersCut, ""), r.count(tap.EventDisconnected, ""); cut != 2 || lost != 0 {
		t.Errorf("got %q", r.notices())
	}
}

func TestTapNoticesQuoteNoFilter(t *testing.T) {
	for _, cause := range []error{tap.ErrBrokerRefused, os.ErrDeadlineExceeded, os.ErrClosed, &amqp.Error{Code: 403, Reason: "alice", Server: true}} {
		if words := tap.CauseWords(fmt.Errorf(`subscribing to "badge/alice/#": %w`, cause)); strings.Contains(words, "alice") {
			t.Errorf("a notice would say %q", words)
		}
	}
	r, mosquitto := newTapRig(t), brokertest.Mosquitto(t)
	r.start(r.config(tap.Source{URL: mosquitto.MQTT}))
	mosquitto.Stop(t)
	r.awaitNotice(tap.EventDisconnected, ": the connection failed", 1)
}

func TestTapNoticesThatBindingsCannotBeListed(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	management, err := url.Parse(rabbit.Management)
	r.must(err)
	forward := httputil.NewSingleHostReverseProxy(management)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasSuffix(req.URL.Path, "/bindings") {
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			forward.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(front.Close)
	source := tapOfTopics(rabbit.AMQP)
	source.Management = front.URL
	r.start(r.config(source))
	r.awaitNotice(tap.EventUnwatched, "lost bindings go unseen", 1)
}

func TestTapOnAFullDisk(t *testing.T) {
	r := newTapRig(t)
	config := r.config(tapOfTopics("amqp://never-dialled.invalid"))
	idle, err := tap.New(config)
	r.must(err)
	s, err := spool.Open(config.Dir, r.client.Ledger(), 1<<20)
	r.must(err)
	defer s.Close()
	idle.UseSpool(s)
	r.must(os.Mkdir(filepath.Join(config.Dir, strings.Repeat("0", 19)+".claims"), 0o700)) // The first file cannot be made.
	r.must(idle.SubmitterNotice(t.Context(), tap.EventSpoolDamaged))
	if r.count(tap.EventSpoolDamaged, "") != 1 || s.Pending() != 0 {
		t.Errorf("got %q", r.notices())
	}

	attempts := []error{&fs.PathError{Op: "write", Path: "secret", Err: syscall.ENOSPC}, nil}
	r.must(idle.Write(t.Context(), func() (err error) {
		err, attempts = attempts[0], attempts[1:]
		return err
	}))
}

func TestTapForgetsABlockerThatHasGone(t *testing.T) {
	idle, err := tap.New(tap.Config{Dir: t.TempDir(), Ledger: new(api.Client), Sources: []tap.Source{tapOfTopics("amqp://never-dialled.invalid")}})
	if err != nil {
		t.Fatal(err)
	}
	if remembers, err := idle.RemembersBlockerAfterSift(t.Context()); remembers || err != nil {
		t.Errorf("the next blocker would be removed unrecorded (%v)", err)
	}
}

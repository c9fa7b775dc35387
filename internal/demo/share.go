package demo

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/relay"
)

const (
	weatherTopic = owner + "/roof/weather"
	weather      = `{"city":"Istanbul","temperature":21.5,"altitude":40}`
	viewTerms    = `
topics: [` + weatherTopic + `]
to: %s
purpose: route planning
duration: 30 days
encryption: member:%[1]s
rules: %s
`
)

// A view is what one consumer agrees to get of the weather.
type view struct {
	consumer, rules, want string

	client    *api.Client
	agreement uint64
	key       *pki.Signer
	arrivals  <-chan *tap.Delivery
}

// A sharing runs from the factory's own broker, through its relay, to a broker
// that anyone can read. Both are embedded, so that no queue is left on a RabbitMQ.
type sharing struct {
	*Demo
	own, shared tap.Broker
	station     *tap.Publisher
	relay       *relay.Relay
	views       []*view
	overheard   <-chan *tap.Delivery
}

func (d *Demo) share(ctx context.Context) error {
	s := &sharing{Demo: d, views: []*view{
		{consumer: "recycler", rules: `[keep: [city, temperature], replace: {city: {Istanbul: Turkey}}]`, want: `{"city":"Turkey","temperature":21.5}`},
		{consumer: "carrier", rules: `[drop: [temperature]]`, want: `{"city":"Istanbul","altitude":40}`},
	}}
	d.sharing = s
	for _, step := range []func(context.Context) error{s.setUp, s.publishOnce} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *sharing) setUp(ctx context.Context) (err error) {
	if s.own.URL, err = s.startMQTT(ctx, "own"); err != nil {
		return err
	}
	if s.shared.URL, err = s.startMQTT(ctx, "shared"); err != nil {
		return err
	}
	for _, v := range s.views {
		if err := s.agree(ctx, v); err != nil {
			return err
		}
	}
	if s.overheard, err = s.listen(ctx, tap.SubscriberConfig{Broker: s.shared, Topics: []string{"carrier/#"}, Ledger: s.auditor}); err != nil {
		return err
	}
	s.relay, err = relay.Start(ctx, relay.Config{
		Dir: filepath.Join(s.dir, "relay"), Authority: filepath.Join(s.dir, "authority"),
		Ledger: s.factory, Signer: s.ledger.Admin(owner), Source: s.own, Destination: s.shared,
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	s.onClose(s.relay.Close)
	return s.relay.Sync(ctx)
}

// agree gives a consumer a key that can decrypt, an agreement and a subscriber.
func (s *sharing) agree(ctx context.Context, v *view) (err error) {
	if v.client, err = s.client(s.ledger.Admin(v.consumer)); err != nil {
		return err
	}
	if v.key, _, err = register(ctx, v.client, v.consumer+"/planner", "ES256", contracts.PurposeEncrypt); err != nil {
		return err
	}
	terms, err := termsfile.Parse(fmt.Appendf(nil, viewTerms, v.consumer, v.rules), nil)
	if err != nil {
		return err
	}
	if v.agreement, err = s.factory.Offer(ctx, terms); err != nil {
		return err
	}
	if _, err = v.client.Accept(ctx, v.agreement, terms, 0); err != nil {
		return err
	}
	v.arrivals, err = s.listen(ctx, tap.SubscriberConfig{Broker: s.shared, Agreement: v.agreement, Ledger: v.client, Keys: []*pki.Signer{v.key}, Wait: sceneTime})
	return err
}

func (s *sharing) publishOnce(ctx context.Context) error {
	key, _, err := register(ctx, s.factory, owner+"/roof", "")
	if err != nil {
		return err
	}
	if s.station, err = tap.NewPublisher(ctx, tap.PublisherConfig{Broker: s.own, Signer: key, Ledger: s.factory}); err != nil {
		return err
	}
	s.onClose(s.station.Close)
	sent, err := s.station.Publish(ctx, weatherTopic, []byte(weather))
	if err != nil {
		return err
	}
	s.report("published once: %s", weather)
	for _, v := range s.views {
		got, err := await(ctx, s.Demo, v.arrivals)
		if err != nil {
			return err
		}
		if !got.OK() || string(got.Payload) != v.want {
			return fmt.Errorf("%w: %s agreed to %s, and read %s: %s", ErrWrong, v.consumer, v.want, got.Payload, got.Reason)
		}
		s.report("%-8s unseals %s", v.consumer, got.Payload)
	}
	return s.trace(ctx, sent.Body)
}

// trace has the auditor, who has no key, overhear the carrier's view and find its source.
func (s *sharing) trace(ctx context.Context, source []byte) error {
	heard, err := await(ctx, s.Demo, s.overheard)
	if err != nil {
		return err
	}
	m, err := pki.ParseMessage(heard.Body, "")
	if err != nil {
		return err
	}
	if heard.Payload != nil || bytes.Contains(m.Payload, []byte("Istanbul")) {
		return fmt.Errorf("%w: the shared broker carries %s in the clear", ErrWrong, m.Payload)
	}
	if err := s.relay.Flush(ctx); err != nil {
		return err
	}
	delivered, err := s.entryOf(ctx, sha256.Sum256(heard.Body))
	if err != nil {
		return err
	}
	origin, err := s.entryOf(ctx, delivered.DerivedFrom)
	if err != nil {
		return err
	}
	if origin.Digest != sha256.Sum256(source) {
		return fmt.Errorf("%w: entry %d leads to another message than its source", ErrWrong, delivered.Index)
	}
	s.report("an auditor cannot open it, but traces entry %d to %s's %d", delivered.Index, origin.Signer, origin.Index)
	return nil
}

// entryOf follows the log, since the auditor's node may not have the entry yet.
func (s *sharing) entryOf(ctx context.Context, digest api.Digest) (api.Entry, error) {
	for e, err := range s.auditor.Follow(ctx, api.Query{Digest: digest}) {
		return e, err
	}
	return api.Entry{}, fmt.Errorf("%w: no entry has the digest %s", ErrWrong, digest)
}

// endAccess has the carrier terminate its agreement, and then ask for its queue.
func (d *Demo) endAccess(ctx context.Context) error {
	v := d.sharing.views[1]
	ask := api.AccessRequest{Subject: v.consumer, Action: api.ActionRead, Kind: api.KindQueue, Resource: topic.AgreementQueue(v.agreement)}
	before, err := v.client.Decide(ctx, ask)
	if err != nil {
		return err
	}
	if _, err := v.client.Submit(ctx, contracts.Terminate{Agreement: v.agreement}); err != nil {
		return err
	}
	after, err := v.client.Decide(ctx, ask)
	if err != nil {
		return err
	}
	if !before.Permit || after.Permit {
		return fmt.Errorf("%w: before the termination %q, and after it %q", ErrWrong, before.Reason, after.Reason)
	}
	_, why, _ := strings.Cut(after.Reason, ": ")
	d.report("%s is denied its queue: %s", v.consumer, why)
	return d.sharing.publishAgain(ctx, d.sharing.views[0], v)
}

// publishAgain shows that the keys of one who has left open nothing new.
func (s *sharing) publishAgain(ctx context.Context, stays, left *view) error {
	if err := s.relay.Sync(ctx); err != nil {
		return err
	}
	if _, err := s.station.Publish(ctx, weatherTopic, []byte(weather)); err != nil {
		return err
	}
	got, err := await(ctx, s.Demo, stays.arrivals)
	if err != nil {
		return err
	}
	if !got.OK() || string(got.Payload) != stays.want {
		return fmt.Errorf("%w: %s now reads %s: %s", ErrWrong, stays.consumer, got.Payload, got.Reason)
	}
	m, err := pki.ParseMessage(got.Body, "")
	if err != nil {
		return err
	}
	opener, err := authority.NewOpener(left.client, left.key)
	if err != nil {
		return err
	}
	if _, err := opener.Open(ctx, weatherTopic, m.Payload); !errors.Is(err, authority.ErrNoKey) {
		return errors.Join(fmt.Errorf("%w: %s was not refused a key to the new reading", ErrWrong, left.consumer), err)
	}
	if err := s.relay.Flush(ctx); err != nil {
		return err
	}
	for _, feed := range s.relay.Feeds() {
		if feed.Agreement == left.agreement && feed.Delivered+feed.Queued != 1 {
			return fmt.Errorf("%w: the relay still serves %s", ErrWrong, left.consumer)
		}
	}
	s.report("the next reading opens for %s, and not with %s's key", stays.consumer, left.consumer)
	return nil
}

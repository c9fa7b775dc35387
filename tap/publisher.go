package tap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/keycache"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

// PublisherConfig describes a Publisher. Broker and Signer are required.
type PublisherConfig struct {
	Broker Broker
	Signer *pki.Signer
	// Detached puts the signature in a header and leaves the body as it is, for
	// consumers that know nothing of signatures. It needs AMQP or MQTT 5.
	Detached bool
	// Agreement is the id of an agreement to publish, or of a contract with a grant to
	// write, for topics of another member. The signed header names it.
	Agreement uint64
	// Seal, if set, encrypts each payload before it is signed.
	Seal *SealConfig
	// Ledger, if set, logs each confirmed message, so that no tap is needed.
	Ledger *api.Client
	// Keyring, if set, conceals what is logged.
	Keyring *privacy.Keyring
	// Timeout bounds each call's wait for a key to seal with, for its turn on a busy
	// topic, for the broker, and for the ledger. The default is 30 seconds.
	Timeout time.Duration
	// Logger hears of lost connections. The default is [slog.Default].
	Logger *slog.Logger
}

// maxRunTopics bounds a Publisher's counters. Beyond it a new run begins.
const maxRunTopics = 1 << 16

// A Publisher signs messages and publishes them with the broker's confirmation.
// It reconnects by itself and is safe for concurrent use.
type Publisher struct {
	config  PublisherConfig
	place   link.Place
	sender  *link.Sender
	witness witness
	sealer  *sealer // Nil unless it seals.
	turns   turns

	mu   sync.Mutex
	run  pki.RunID
	last map[string]uint64 // The last number spent on each topic.
}

// Sent is a message that has been given its number, and how far it got.
type Sent struct {
	Topic string    `json:"topic"`
	Run   pki.RunID `json:"run,omitzero"`
	Seq   uint64    `json:"seq,omitzero"`
	// Body and Signature are what went on the wire. Signature is set if detached.
	Body      []byte `json:"-"`
	Signature string `json:"signature,omitzero"`
	// Confirmed is set once the broker has taken the message.
	Confirmed bool `json:"confirmed"`
	// Index is the message's entry, once this Publisher has logged it.
	Index uint64 `json:"index,omitzero"`
}

// NewPublisher connects to the broker. If it cannot, the error matches
// [ErrNoBroker] or [ErrBrokerRefused].
func NewPublisher(ctx context.Context, config PublisherConfig) (*Publisher, error) {
	switch {
	case config.Signer == nil:
		return nil, errors.New("a publisher needs a key to sign with")
	case config.Keyring != nil && config.Ledger == nil:
		return nil, errors.New("a keyring conceals only what is logged, and this publisher logs nothing; give the keyring to the tap")
	case config.Timeout < 0:
		return nil, errors.New("the timeout is negative")
	}
	config.Timeout = cmp.Or(config.Timeout, 30*time.Second)
	place, err := config.Broker.place(config.Logger)
	if err != nil {
		return nil, err
	}
	if config.Detached {
		if place.MQTTVersion == "3.1.1" {
			return nil, errors.New("MQTT 3.1.1 has no header for a detached signature; use MQTT 5, or sign in the body")
		}
		place.MQTTVersion = "5"
	}
	p := &Publisher{config: config, place: place, run: pki.NewRunID(), last: map[string]uint64{}}
	if config.Ledger != nil {
		p.witness = witness{keyring: config.Keyring, checker: keycache.NewChecker(config.Ledger, config.Signer.Public())}
	}
	if p.sender, err = link.NewSender(ctx, place, nil); err != nil {
		if config.Detached && place.Endpoint.IsMQTT() {
			err = fmt.Errorf("a detached signature needs MQTT 5: %w", err)
		}
		return nil, unanswered(err)
	}
	if config.Seal != nil {
		if p.sealer, err = newSealer(ctx, *config.Seal); err != nil {
			p.sender.Close()
			return nil, err
		}
	}
	return p, nil
}

// Publish signs a payload and returns once the broker has confirmed it and, if
// the Publisher has a ledger, once it is logged.
//
// If there is an error and no Sent, nothing happened. If there are both, the
// message has its number: pass it to [Publisher.Retry], or the number may show as
// a gap. Publishing the payload again would make a second message.
func (p *Publisher) Publish(ctx context.Context, onTopic string, payload []byte) (*Sent, error) {
	sent, err := p.PublishAll(ctx, onTopic, payload)
	if len(sent) == 0 {
		return nil, err
	}
	return sent[0], err
}

// PublishAll is Publish for several payloads, which go out in order and share
// their waits. It returns a Sent for each that was given a number.
func (p *Publisher) PublishAll(ctx context.Context, onTopic string, payloads ...[]byte) ([]*Sent, error) {
	onTopic, err := p.destination(onTopic)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	header := pki.MessageHeader{Topic: onTopic}
	if p.sealer != nil {
		sealing, cancel := context.WithTimeout(ctx, p.config.Timeout)
		defer cancel()
		if payloads, err = p.sealer.sealAll(sealing, onTopic, payloads); err != nil {
			return nil, err
		}
		header.Sealed = pki.SealedWhole
	}
	sent, err := p.signAndSend(ctx, header, payloads)
	return sent, errors.Join(err, p.log(ctx, sent))
}

func (p *Publisher) signAndSend(ctx context.Context, header pki.MessageHeader, payloads [][]byte) ([]*Sent, error) {
	waiting, cancel := context.WithTimeout(ctx, p.config.Timeout)
	defer cancel()
	end, err := p.turns.take(waiting, header.Topic)
	if err != nil {
		return nil, fmt.Errorf("waiting for the broker to confirm earlier messages on %s: %w", header.Topic, err)
	}
	defer end()
	sent, err := p.sign(header, payloads...)
	return sent, errors.Join(err, p.send(ctx, sent))
}

// Forward publishes a body as it is: one that was signed elsewhere, or is to
// stay unsigned. It seals nothing.
func (p *Publisher) Forward(ctx context.Context, onTopic string, body []byte) (*Sent, error) {
	onTopic, err := p.destination(onTopic)
	if err != nil {
		return nil, err
	}
	sent := &Sent{Topic: onTopic, Body: body}
	return sent, p.Retry(ctx, sent)
}

func (p *Publisher) destination(typed string) (string, error) {
	t, err := topic.Canonical(typed)
	if err == nil {
		_, err = p.place.Name(t)
	}
	return t, err
}

// sign gives each payload its run and number. It holds the lock throughout, so that
// a signer's failure spends no number, and one call's numbers follow each other.
func (p *Publisher) sign(header pki.MessageHeader, payloads ...[]byte) (sent []*Sent, err error) {
	onTopic := header.Topic
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last[onTopic] == 0 && len(p.last) == maxRunTopics {
		p.run, p.last = pki.NewRunID(), map[string]uint64{}
	}
	for _, payload := range payloads {
		s := &Sent{Topic: onTopic, Run: p.run, Seq: p.last[onTopic] + 1, Body: payload}
		header.Run, header.Seq, header.Agreement = s.Run, s.Seq, p.config.Agreement
		if p.config.Detached {
			s.Signature, err = p.config.Signer.SignDetached(header, payload)
		} else {
			s.Body, err = p.config.Signer.SignMessage(header, payload)
		}
		if err != nil {
			return sent, err
		}
		p.last[onTopic], sent = s.Seq, append(sent, s)
	}
	return sent, nil
}

// Retry does whatever remains to be done for messages that met an error. It sends
// the same bytes, so a subscriber that got them after all sees a duplicate.
func (p *Publisher) Retry(ctx context.Context, sent ...*Sent) error {
	if len(sent) == 0 {
		return nil
	}
	return errors.Join(p.send(ctx, sent), p.log(ctx, sent))
}

func (p *Publisher) send(ctx context.Context, sent []*Sent) error {
	var waiting []*Sent
	var messages []*link.Outgoing
	for _, s := range sent {
		if s.Confirmed {
			continue
		}
		name, err := p.place.Name(s.Topic)
		if err != nil {
			return err
		}
		m := &link.Outgoing{Name: name, Body: s.Body}
		if s.Signature != "" {
			m.Headers = map[string]string{broker.SignatureHeader: s.Signature}
		}
		waiting, messages = append(waiting, s), append(messages, m)
	}
	if len(messages) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.config.Timeout)
	defer cancel()
	err := p.sender.Send(ctx, messages...)
	var unconfirmed []*Sent
	for i, s := range waiting {
		if s.Confirmed = messages[i].Confirmed; !s.Confirmed {
			unconfirmed = append(unconfirmed, s)
		}
	}
	switch {
	case len(unconfirmed) == 0:
		return nil
	case unconfirmed[0].Seq == 0:
		return fmt.Errorf("the broker did not confirm %s: %w", describe(unconfirmed), err)
	}
	return fmt.Errorf("the broker did not confirm %s, which may show as a gap: %w", describe(unconfirmed), err)
}

// log claims only what the broker confirmed, as a tap would have.
func (p *Publisher) log(ctx context.Context, sent []*Sent) error {
	if p.config.Ledger == nil {
		return nil
	}
	var waiting []*Sent
	for _, s := range sent {
		if s.Confirmed && s.Index == 0 {
			waiting = append(waiting, s)
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	unlogged := func(some []*Sent, err error) error {
		return fmt.Errorf("published, but could not log, %s: %w", describe(some), err)
	}
	claims := make([]entry.Claim, len(waiting))
	for i, s := range waiting {
		var err error
		if claims[i], err = p.witness.claim(ctx, sighting{topic: s.Topic, signature: s.Signature, body: s.Body}); err != nil {
			return unlogged(waiting, err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, p.config.Timeout)
	defer cancel()
	indexes, err := p.config.Ledger.Log(ctx, claims...)
	for i, index := range indexes {
		waiting[i].Index = index
	}
	if err != nil && len(indexes) < len(waiting) {
		return unlogged(waiting[len(indexes):], err)
	}
	return err
}

func describe(sent []*Sent) string {
	first := sent[0]
	text := "a message on " + first.Topic
	if first.Seq != 0 {
		text = fmt.Sprintf("message %d of run %s on %s", first.Seq, first.Run, first.Topic)
	}
	if len(sent) > 1 {
		text += fmt.Sprintf(" and %d more", len(sent)-1)
	}
	return text
}

// Close disconnects. Calls that are still waiting for the broker fail.
func (p *Publisher) Close() error {
	p.sender.Close()
	if p.sealer != nil {
		p.sealer.Close()
	}
	return nil
}

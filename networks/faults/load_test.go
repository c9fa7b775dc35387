//go:build linux

package faults

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

// The factory's station publishes, the auditor taps, and the factory relays to the
// recycler. The carrier logs for itself, changes keys, and deals with the retailer.
const (
	stationTopic = "factory/station/weather"
	relayedTerms = "{topics: [factory/station/#], to: recycler, purpose: test, duration: 1 day, price: 1, budget: 5000000, rules: {drop: [secret]}}"
	dealTopic    = "carrier/deal"
	dealTerms    = "{topics: [carrier/deal], to: retailer, purpose: test, duration: 1 day, price: 2, budget: 20, unsigned: true}"
	// grant is what a vote gives each of the two consumers.
	grant contracts.Credits = 10_000_000
)

type load struct {
	brokerURL string
	roster    entry.Roster
	relayed   uint64 // The agreement's id.

	// The workers finish their turn once stopping is set. Watchers go on to the end.
	workers, watchers sync.WaitGroup
	stopping          atomic.Bool
	serial            atomic.Uint64
}

func (r *run) startLoad() error {
	r.watch(250*time.Millisecond, r.readCheckpoint)
	station, err := r.setUp()
	if err != nil {
		return err
	}
	if err := r.start(theTap, theRelay); err != nil {
		return err
	}
	publisher, err := tap.NewPublisher(r.ctx, tap.PublisherConfig{Broker: tap.Broker{URL: r.load.brokerURL}, Signer: station, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	context.AfterFunc(r.ctx, func() { _ = publisher.Close() })
	r.work(200*time.Millisecond, func() error { return r.publish(publisher) })
	r.work(300*time.Millisecond, func() error { return r.awaitWrite("of the load", 200) })
	r.work(500*time.Millisecond, r.changeKey)
	r.work(500*time.Millisecond, r.deal)
	r.watch(500*time.Millisecond, r.consume)
	r.watch(500*time.Millisecond, r.readAccounts)
	r.watch(500*time.Millisecond, r.readReceipt)
	return nil
}

func (r *run) setUp() (station *pki.Signer, err error) {
	for _, member := range []string{"recycler", "retailer"} {
		if err := r.vote(contracts.Change{Issue: &contracts.Issue{Member: member, Credits: grant}}); err != nil {
			return nil, err
		}
		r.note(func(h *history) { h.issued += grant })
	}
	if r.load.relayed, err = r.agree("factory", "recycler", relayedTerms); err != nil {
		return nil, err
	}
	return r.register("factory/station")
}

func (r *run) work(rest time.Duration, turn func() error) {
	r.load.workers.Go(func() {
		for ; r.ctx.Err() == nil && !r.load.stopping.Load(); sleep(r.ctx, rest) {
			if err := turn(); err != nil {
				r.abort(err)
			}
		}
	})
}

// watch takes no notice of errors, which the faults cause all the time.
func (r *run) watch(rest time.Duration, look func() error) {
	r.load.watchers.Go(func() {
		for ; r.ctx.Err() == nil; sleep(r.ctx, rest) {
			_ = look()
		}
	})
}

// attempt is short, so that writes are often abandoned at one node and sent to another.
const attempt = 2 * time.Second

// ask tries nodes at random, on both sides of any partition, until one has answered.
func (r *run) ask(what, member string, try func(context.Context, *api.Client) error) error {
	limit := attempt
	return r.await(what, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		limit += attempt / 8 // The machine may simply be slow.
		i := mathrand.IntN(len(nodeNames))
		return r.noteFalseReceipt(nodeNames[i], try(ctx, r.clients[member][i]))
	})
}

// noteFalseReceipt keeps what the client would only pass over on its way to another node.
func (r *run) noteFalseReceipt(node string, err error) error {
	if err != nil && strings.Contains(err.Error(), falseReceipt) {
		r.note(func(h *history) { h.falseReceipts = append(h.falseReceipts, fmt.Errorf("%s: %w", node, err)) })
	}
	return err
}

// falseReceipt begins the client's words for one. A mutant shows that they are current.
const falseReceipt = "the node's receipt"

// readReceipt asks for an old entry's, as a node may have lost what it needs for that.
func (r *run) readReceipt() error {
	ctx, cancel := context.WithTimeout(r.ctx, attempt)
	defer cancel()
	var index uint64
	r.note(func(h *history) { index = h.acks[mathrand.IntN(len(h.acks))].Index })
	i := mathrand.IntN(len(nodeNames))
	got, err := r.clients["auditor"][i].ReceiptAt(ctx, index)
	if err == nil {
		r.note(func(h *history) { h.receipts = append(h.receipts, issued{receipt: got}) })
	}
	return r.noteFalseReceipt(nodeNames[i], err)
}

// write has something acknowledged. It sends one write in four again, as a client
// does whose answer was lost.
func (r *run) write(what, member string, claims []*entry.Message, send func(context.Context, *api.Client) (*api.Ack, error)) (index uint64, err error) {
	a := ack{what: what}
	for _, m := range claims {
		a.digests = append(a.digests, m.Digest)
	}
	for again := true; again && err == nil; again = mathrand.IntN(4) == 0 {
		var refusal error
		err = r.ask(what, member, func(ctx context.Context, c *api.Client) error {
			got, err := send(ctx, c)
			if got == nil {
				return err
			}
			a.Proved, refusal = got.Receipt.Proved, err
			r.note(func(h *history) {
				h.acks, h.receipts = append(h.acks, a), append(h.receipts, issued{receipt: got.Receipt})
			})
			return nil
		})
		if refusal != nil {
			err = fmt.Errorf("%s was refused in entry %d: %w", what, a.Index, refusal)
		}
	}
	return a.Index, err
}

func (r *run) submit(member string, body contracts.Body) (uint64, error) {
	statement, err := contracts.Sign(r.network.Admin(member), r.network.Trust().Ledger(), body, time.Now().Add(contracts.MaxLifetime/2))
	if err != nil {
		return 0, err
	}
	return r.write(member+"'s "+body.Type(), member, nil, func(ctx context.Context, c *api.Client) (*api.Ack, error) {
		return c.SubmitSigned(ctx, statement)
	})
}

// log returns the index of the first claim.
func (r *run) log(what string, claims ...*entry.Message) (uint64, error) {
	spool, batch := rand.Text(), new(entry.Batch)
	for _, m := range claims {
		if err := batch.Add(m); err != nil {
			return 0, err
		}
	}
	index, err := r.write(what, "carrier", claims, func(ctx context.Context, c *api.Client) (*api.Ack, error) {
		return c.LogBatch(ctx, spool, 1, batch)
	})
	return index + 1, err
}

// sightings returns claims of bytes that no other claim has.
func (r *run) sightings(onTopic string, count int) (claims []*entry.Message) {
	for range count {
		claims = append(claims, entry.Sighting(onTopic, fmt.Append(nil, r.load.serial.Add(1)), "", time.Now()))
	}
	return claims
}

func (r *run) awaitWrite(when string, claims int) error {
	_, err := r.log("a batch "+when, r.sightings("carrier/truck", claims)...)
	return err
}

func (r *run) vote(change contracts.Change) error {
	proposal, err := r.submit("factory", contracts.Propose{Change: change})
	for _, member := range []string{"recycler", "carrier", "retailer"} {
		if err == nil {
			_, err = r.submit(member, contracts.Vote{Proposal: proposal, Approve: true})
		}
	}
	return err
}

func (r *run) register(subject string) (*pki.Signer, error) {
	private, err := pki.GenerateKey("ES256")
	if err != nil {
		return nil, err
	}
	key, err := pki.NewSigner(private)
	if err != nil {
		return nil, err
	}
	proof, err := contracts.ProvePossession(key, r.network.Trust().Ledger(), subject)
	if err != nil {
		return nil, err
	}
	_, err = r.submit(topic.Owner(subject), contracts.RegisterKey{Subject: subject, Key: key.Public(), Proof: proof})
	return key, err
}

// changeKey takes a key through its life. Its message must verify for ever after.
func (r *run) changeKey() error {
	key, err := r.register("carrier/truck")
	if err != nil {
		return err
	}
	body, err := key.SignMessage(pki.MessageHeader{Topic: "carrier/truck", Run: pki.NewRunID(), Seq: 1}, []byte("here"))
	if err != nil {
		return err
	}
	index, err := r.log("a signed message", entry.Sighting("carrier/truck", body, "", time.Now()))
	if err != nil {
		return err
	}
	if _, err := r.submit("carrier", contracts.RevokeKey{Key: key.ID(), Reason: "replaced"}); err != nil {
		return err
	}
	return r.ask("a message's receipt", "carrier", func(ctx context.Context, c *api.Client) error {
		proof, err := c.ReceiptAt(ctx, index)
		if err == nil {
			r.note(func(h *history) {
				h.receipts = append(h.receipts, issued{receipt: proof, message: &receipt.Message{Body: body}})
			})
		}
		return err
	})
}

func (r *run) agree(provider, consumer, text string) (uint64, error) {
	terms, err := termsfile.Parse([]byte(text), nil)
	if err != nil {
		return 0, err
	}
	id, err := r.submit(provider, contracts.Offer{Terms: terms})
	if err == nil {
		_, err = r.submit(consumer, contracts.Accept{Agreement: id, Hash: terms.Hash()})
	}
	return id, err
}

// deal moves credits into escrow, and out again to both sides.
func (r *run) deal() error {
	id, err := r.agree("carrier", "retailer", dealTerms)
	if err != nil {
		return err
	}
	deliveries := r.sightings(dealTopic, 3)
	for i, m := range deliveries {
		m.Delivery, m.Agreement, m.Number = true, id, uint64(i+1)
	}
	_, err = r.log("a deal's deliveries", deliveries...)
	then := func(member string, body contracts.Body) {
		if err == nil {
			_, err = r.submit(member, body)
		}
	}
	then("retailer", contracts.Terminate{Agreement: id})
	then("retailer", contracts.Close{Agreement: id, Waive: true})
	then("carrier", contracts.Close{Agreement: id, Waive: true})
	return err
}

func (r *run) publish(p *tap.Publisher) error {
	var payloads [][]byte
	var views []string
	for range 10 {
		n := r.load.serial.Add(1)
		payloads, views = append(payloads, fmt.Appendf(nil, `{"n":%d,"secret":1}`, n)), append(views, fmt.Sprintf(`{"n":%d}`, n))
	}
	sent, err := p.PublishAll(r.ctx, stationTopic, payloads...)
	if len(sent) < len(payloads) {
		return err
	}
	if err := r.await("the broker to confirm", func(ctx context.Context) error { return p.Retry(ctx, sent...) }); err != nil {
		return err
	}
	r.note(func(h *history) {
		for i, s := range sent {
			h.published = append(h.published, published{sha256.Sum256(s.Body), views[i]})
		}
	})
	return nil
}

// consume reads the recycler's queue for as long as one connection lasts.
func (r *run) consume() error {
	conn, err := amqp.Dial(r.load.brokerURL)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	deliveries, err := channel.Consume(topic.AgreementQueue(r.load.relayed), "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	for d := range deliveries {
		m, err := pki.ParseMessage(d.Body, "")
		if err != nil {
			return err
		}
		r.note(func(h *history) { h.delivered = append(h.delivered, delivery{m.Number, string(m.Payload)}) })
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	return errors.New("the connection ended")
}

// readCheckpoint takes what some node serves, unchecked.
func (r *run) readCheckpoint() error {
	ctx, cancel := context.WithTimeout(r.ctx, attempt)
	defer cancel()
	i := mathrand.IntN(len(nodeNames))
	note, err := r.clients["auditor"][i].Replicas()[0].Checkpoint(ctx)
	if err == nil {
		r.note(func(h *history) { h.served = append(h.served, served{nodeNames[i], string(note)}) })
	}
	return err
}

func (r *run) readAccounts() error {
	ctx, cancel := context.WithTimeout(r.ctx, attempt)
	defer cancel()
	i := mathrand.IntN(len(nodeNames))
	// A node that is catching up truly has fewer credits than were issued later.
	status, err := r.clients["auditor"][i].Status(ctx)
	if err != nil || status.Checkpoint.Size <= r.load.relayed {
		return err
	}
	accounts, err := r.clients["auditor"][i].Accounts(ctx)
	if err == nil {
		r.note(func(h *history) { h.books = append(h.books, books{node: nodeNames[i], accounts: accounts}) })
	}
	return err
}

package relay

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
	"github.com/counterfoil/counterfoil/tap/internal/replay"
)

// An original is a source message that has been verified, or found to be unsigned.
type original struct {
	Topic     string `json:"topic"`
	Body      []byte `json:"body"`
	Signature []byte `json:"signature,omitempty"` // If it is detached.
	// Taken is when the relay read an unsigned message, which has no time of its own.
	Taken time.Time `json:"taken,omitzero"`
}

// A trace is how a message is known if it comes again: a signed one by its mark,
// and any other by the hash of its topic and body.
type trace struct {
	Mark *replay.Mark     `json:"mark,omitzero"`
	Hash contracts.Digest `json:"hash,omitzero"`
}

// recentTraces is how many are written with the messages themselves. A broker sends
// again only those whose acknowledgements it had yet to see, which are far fewer.
const recentTraces = 16 * batchMessages

// The intake moves messages from the source broker to the backlogs.
type intake struct {
	*Relay
	receiver *link.Receiver
	guard    *replay.Guard
	// unsigned holds the hash of each recent unsigned message, and its key in recent.
	unsigned map[contracts.Digest]uint64
	warned   bool
}

func (r *Relay) newIntake(source link.Place) (_ *intake, err error) {
	in := &intake{Relay: r, unsigned: map[contracts.Digest]uint64{}}
	if r.config.Topics, err = r.owned(); err != nil {
		return nil, err
	}
	// Relays that shared a queue would each miss the other's messages, or, with one
	// subject, give two messages one number.
	queue := strings.ReplaceAll(r.self.Subject, "/", ".") + ".relay"
	if source.Endpoint.IsMQTT() { // Some brokers take no dot in a client's id.
		queue = strings.ReplaceAll(r.self.Subject, ".", "~") + "/relay"
	}
	if in.receiver, err = link.NewReceiver(source, cmp.Or(r.config.Queue, queue), r.config.Topics); err != nil {
		return nil, err
	}
	in.receiver.Sole = true
	r.onClose(in.receiver.Close)
	if err := os.MkdirAll(r.config.Dir, 0o700); err != nil {
		return nil, err
	}
	if in.guard, err = replay.Open(r.config.Dir); err != nil {
		return nil, err
	}
	r.closers = append(r.closers, in.guard.Close)
	return in, nil
}

func (in *intake) run(ctx context.Context) error {
	// A crash may have come between storing these and remembering them.
	traces, err := recent.all(in.db)
	if err == nil {
		err = in.remember(traces)
	}
	for err == nil {
		err = in.step(ctx)
	}
	return err
}

func (in *intake) remember(traces []item[trace]) error {
	for _, t := range traces {
		if t.value.Mark == nil {
			in.unsigned[t.value.Hash] = t.key
		} else if err := in.guard.Record(*t.value.Mark); err != nil {
			return err
		}
	}
	if len(in.unsigned) > 2*recentTraces {
		for hash, key := range in.unsigned {
			if key+recentTraces < last(traces) {
				delete(in.unsigned, hash)
			}
		}
	}
	return nil
}

// A haul is what one batch from the source comes to.
type haul struct {
	queued  map[*lane][]original
	room    map[*lane]int64
	marks   map[replay.Mark]bool
	traces  []trace
	claims  [][]byte
	letters []letter
}

func (in *intake) step(ctx context.Context) error {
	batch, err := in.take(ctx)
	if err != nil {
		return err
	}
	if err := in.awaitTurn(ctx); err != nil {
		return err
	}
	in.awaitRoom(ctx)
	h := haul{queued: map[*lane][]original{}, room: map[*lane]int64{}, marks: map[replay.Mark]bool{}}
	open := map[*lane]*deal{}
	in.mu.Lock()
	for _, l := range in.lanes {
		d := l.deal.Load()
		if inForce, _ := d.InForce(d.now()); inForce && d.foreign == nil {
			open[l], h.room[l] = d, in.config.Backlog-l.size
		}
	}
	in.mu.Unlock()
	for _, m := range batch {
		if err := in.sort(ctx, m, open, &h); err != nil {
			return err
		}
	}
	// A crash before this leaves the batch with the broker, and one after it leaves
	// the traces by which its second coming is known.
	if err := in.store(&h); err != nil {
		return err
	}
	for _, m := range batch {
		_ = m.Ack() // If the connection has gone, the broker sends it again.
	}
	return nil
}

// take waits for one message, and adds those that are at hand.
func (in *intake) take(ctx context.Context) (batch []*link.Incoming, _ error) {
	for size := 0; len(batch) == 0 || in.receiver.Waiting() && len(batch) < batchMessages && size < batchBytes; {
		m, err := in.receiver.Next(ctx)
		if err != nil {
			return nil, err
		}
		if !m.Orphaned() {
			batch, size = append(batch, m), size+len(m.Body)
		}
	}
	return batch, nil
}

// awaitRoom keeps a burst from overflowing a lane that is only busy. It does not
// wait for one that its consumer or its terms hold up, and waits for a slow one once.
func (in *intake) awaitRoom(ctx context.Context) {
	const patience = 2 * time.Second
	limit := in.config.Backlog
	crowded := func() (lanes []*lane) {
		for _, l := range in.lanes {
			if l.overflowing = l.overflowing && l.size > limit/4 || l.waiting != ""; !l.overflowing && l.size > limit/2 {
				lanes = append(lanes, l)
			}
		}
		return lanes
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if in.await(ctx, func() bool { return len(crowded()) == 0 }) != nil {
		in.update(func() {
			for _, l := range crowded() {
				l.overflowing = true
			}
		})
	}
}

// sort decides what becomes of a message under each agreement that covers it.
func (in *intake) sort(ctx context.Context, m *link.Incoming, open map[*lane]*deal, h *haul) error {
	var takers []*lane
	for l, d := range open {
		if d.Terms.Covers(m.Topic) {
			takers = append(takers, l)
		}
	}
	// What another member's relay delivers to this one is not the provider's to pass on.
	_, _, _, bought := topic.SplitDelivery(m.Topic)
	if len(takers) == 0 || bought || !in.receiver.Wants(m.Topic) || m.Topic == in.dead.topic {
		return nil
	}
	o := original{Topic: m.Topic, Body: m.Body, Signature: []byte(m.Signature)}
	signed, refused, err := in.verify(ctx, m)
	if err != nil {
		return err
	}
	if signed == nil {
		o.Taken = time.Now().UTC().Truncate(time.Millisecond)
	}
	if refused == nil {
		var known bool
		if known, refused = in.recognise(m, signed, h); known {
			return nil
		}
	}
	accepted, size := false, o.size()
	for _, l := range takers {
		why := cmp.Or(refused, open[l].admits(m.Topic, signed))
		if why == nil && size > h.room[l] {
			why = reject(CodeBacklogFull, "the agreement's backlog has reached its limit of %d bytes", in.config.Backlog)
		}
		if why != nil {
			h.letters = append(h.letters, why.letter(l, o))
			continue
		}
		accepted, h.room[l], h.queued[l] = true, h.room[l]-size, append(h.queued[l], o)
	}
	if !accepted {
		return nil
	}
	// The source is logged too, so that a delivery's trail does not depend on a tap.
	seen := entry.Sighting(m.Topic, m.Body, m.Signature, time.Now())
	if signed != nil {
		seen.Checked = entry.CheckedGood
	}
	claim, err := in.encode(seen)
	h.claims = append(h.claims, claim)
	if guessable := signed == nil || m.Signature != ""; guessable && !in.warned && (seen.Keyed == nil || !seen.Keyed.Digest) {
		in.warned = true
		in.log.Warn("a source is unsigned or has a detached signature, so its logged digest lets a consumer test guesses at hidden fields; a keyring with a rule for its topic prevents that")
	}
	return err
}

// size is about what it takes in a backlog.
func (o original) size() int64 {
	frame := 48
	if !o.Taken.IsZero() {
		frame += len(`,"taken":"2031-03-04T14:30:00.000Z"`)
	}
	return int64(len(o.Topic) + (len(o.Body)+len(o.Signature))*4/3 + frame)
}

// verify returns nil for an unsigned message. If it fails, the message stays
// with the broker.
func (in *intake) verify(ctx context.Context, m *link.Incoming) (*pki.Message, *rejection, error) {
	if len(m.Body) > maxBody {
		return nil, reject(CodeUndeliverable, "it has %d bytes; the limit is %d", len(m.Body), maxBody), nil
	}
	// A claim outside the relay's own scope would have the ledger refuse a whole batch.
	own, err := in.key(ctx, in.self.Key)
	if err != nil {
		return nil, nil, err
	}
	if standing := own.Standing(m.Topic, in.keyTime()); standing == entry.NoRight {
		return nil, reject(CodeUndeliverable, "its topic is outside the scope of %s", own.Subject), nil
	} else if standing != entry.Good {
		return nil, nil, fmt.Errorf("the relay's own key is no longer good: %s", standing)
	}
	signed, err := pki.PeekMessage(m.Body, m.Signature)
	switch {
	case errors.Is(err, pki.ErrUnsigned):
		return nil, nil, nil
	case err != nil:
		return nil, reject(CodeUnverified, "%v", err), nil
	case signed.Topic != m.Topic:
		return nil, reject(CodeUnverified, "it was signed for %s", signed.Topic), nil
	case signed.Number != 0:
		// It is signed by the provider for this topic, so whoever can publish here could
		// otherwise have each delivery relayed and billed again, without end.
		return nil, reject(CodeUnverified, "it is delivery %d under agreement %d, not an original", signed.Number, signed.Agreement), nil
	}
	key, err := in.key(ctx, signed.Key)
	switch {
	case errors.Is(err, api.ErrNotFound):
		return nil, reject(CodeUnverified, "key %s is not registered", signed.Key), nil
	case err != nil:
		return nil, nil, err
	case signed.Verify(key.Public) != nil:
		return nil, reject(CodeUnverified, "key %s did not sign it", signed.Key), nil
	}
	if standing := key.Standing(m.Topic, in.keyTime()); standing != entry.Good {
		return nil, reject(CodeUnverified, "the key of %s is not good for it: %s", key.Subject, standing), nil
	}
	return signed, nil, nil
}

func (in *intake) keyTime() time.Time {
	return slices.MaxFunc([]time.Time{time.Now(), in.keys.Contact().AsOf}, time.Time.Compare)
}

// key waits for the ledger's answer, so that an outage makes no dead letters.
func (in *intake) key(ctx context.Context, id pki.KeyID) (*api.KeyInfo, error) {
	for pause := (broker.Backoff{}); ; {
		key, err := in.keys.Key(ctx, id, time.Now())
		if err == nil || errors.Is(err, api.ErrNotFound) {
			return key, err
		}
		if err := pause.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// recognise notes a new message in the haul. It reports one that is known to have
// been taken in before, and rejects one that may have been.
func (in *intake) recognise(m *link.Incoming, signed *pki.Message, h *haul) (known bool, _ *rejection) {
	if signed == nil {
		hash := contracts.Digest(sha256.Sum256(fmt.Appendf(nil, "%s\x00%s", m.Topic, m.Body)))
		if _, met := in.unsigned[hash]; met && m.Redelivered {
			return false, reject(CodeMaybeRepeated, "the broker sent it again, and the same unsigned bytes were taken in before")
		}
		if !m.Retained { // That one comes again at each connection.
			h.traces = append(h.traces, trace{Hash: hash})
		}
		return m.Retained, nil
	}
	mark := replay.MarkOf(signed)
	switch finding, _ := in.guard.Check(mark); {
	case finding == replay.Seen || h.marks[mark]:
		return true, nil
	case finding == replay.Forgotten:
		return false, reject(CodeMaybeRepeated, "it is too late to be told from a replay")
	}
	h.marks[mark], h.traces = true, append(h.traces, trace{Mark: &mark})
	return false, nil
}

// admits says why the terms do not take a message, which is nil if it is unsigned.
func (d *deal) admits(onTopic string, signed *pki.Message) *rejection {
	switch {
	case !d.Terms.Covers(onTopic):
		return reject(CodeOutsideTerms, "the terms no longer cover its topic")
	case signed == nil && !d.Terms.Unsigned:
		return reject(CodeUnsigned, "it is unsigned, and the terms do not take unsigned sources")
	case signed != nil && signed.Time.Before(d.Starts.Add(-contracts.MaxClockSkew)):
		return reject(CodeOutsideTerms, "it was signed at %s, before the agreement began", signed.Time.Format(time.RFC3339))
	}
	return nil
}

func (in *intake) store(h *haul) error {
	if err := in.dead.bury(h.letters); err != nil || len(h.traces) == 0 {
		return err
	}
	var traces []item[trace]
	sizes := map[*lane]int64{}
	err := in.db.Update(func(tx *bolt.Tx) error {
		for l, originals := range h.queued {
			added, err := l.store.backlog.add(tx, originals...)
			if err != nil {
				return err
			}
			sizes[l] = sizeOf(added)
		}
		_, err := claims.add(tx, h.claims...)
		if err == nil {
			traces, err = recent.add(tx, h.traces...)
		}
		if err != nil {
			return err
		}
		return recent.drop(tx, max(last(traces), recentTraces)-recentTraces)
	})
	if err != nil {
		return err
	}
	in.update(func() {
		in.unlogged += len(h.claims)
		for l, originals := range h.queued {
			l.queued, l.size = l.queued+len(originals), l.size+sizes[l]
			l.nudge()
		}
	})
	return in.remember(traces)
}

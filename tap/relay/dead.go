package relay

import (
	"context"
	"fmt"
	"iter"
	"path/filepath"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/time/rate"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// The codes of dead letters.
const (
	// CodeUnverified is a forged or moved message, or one whose key is not good.
	CodeUnverified = "unverified"
	// CodeUnsigned is an unsigned message, where the terms take none.
	CodeUnsigned = "unsigned"
	// CodeMaybeRepeated cannot be told from a message that was taken in before.
	CodeMaybeRepeated = "maybe-repeated"
	// CodeOutsideTerms is from before the agreement, or on a topic that has left it.
	CodeOutsideTerms = "outside-terms"
	// CodeRules could not be parsed, validated, changed or sealed.
	CodeRules = "rules"
	// CodeBacklogFull found no room in the agreement's backlog.
	CodeBacklogFull = "backlog-full"
	// CodeUndeliverable has a size or a topic that the relay or the broker does not take.
	CodeUndeliverable = "undeliverable"
	// CodeEnded was still waiting when the agreement ended.
	CodeEnded = "ended"
)

const deadDir = "dead"

// A DeadLetter is a source message that was not delivered under an agreement which
// covers it. It holds all that the rules would have hidden, and is for the provider alone.
type DeadLetter struct {
	Time      time.Time `json:"time"`
	Agreement uint64    `json:"agreement"`
	Topic     string    `json:"topic"`
	Code      string    `json:"code"`
	Reason    string    `json:"reason"`
	// Body is as it arrived, up to 8 MiB, and Signature its detached signature.
	Body      []byte `json:"body"`
	Signature string `json:"signature,omitzero"`
}

// ReadDeadLetters yields those of the relay with a directory, oldest first. The
// relay may be running. A crash can repeat some.
func ReadDeadLetters(dir string) iter.Seq2[DeadLetter, error] {
	return readShelf[DeadLetter](dir, deadDir)
}

// A rejection is why a message is not delivered.
type rejection struct{ code, reason string }

func (r *rejection) Error() string { return r.reason }

func reject(code, format string, args ...any) *rejection {
	return &rejection{code, strings.ToValidUTF8(fmt.Sprintf("%.1000s", fmt.Sprintf(format, args...)), "\uFFFD")}
}

// A letter is a dead letter with the lane that it counts for.
type letter struct {
	DeadLetter
	lane *lane
}

func (r *rejection) letter(l *lane, o original) letter {
	return letter{DeadLetter{
		Time: time.Now().UTC().Truncate(time.Millisecond), Agreement: l.id, Topic: o.Topic, Code: r.code, Reason: r.reason,
		Body: o.Body[:min(len(o.Body), maxBody)], Signature: strings.ToValidUTF8(string(o.Signature), "\uFFFD"),
	}, l}
}

// deadLetters keeps them on a shelf, and posts copies to a topic if there is one.
type deadLetters struct {
	relay       *Relay
	shelf       *shelf
	topic, name string
	warning     rate.Sometimes
	waiting     int64 // The size of unposted. It is guarded by relay.mu.
}

func (r *Relay) openDeadLetters(source link.Place) (_ *deadLetters, err error) {
	d := &deadLetters{relay: r, shelf: &shelf{dir: filepath.Join(r.config.Dir, deadDir), limit: maxDeadLetters}}
	d.warning.Interval = 10 * time.Second
	r.closers = append(r.closers, d.shelf.close)
	if r.config.DeadLetter == "" {
		return d, nil
	}
	if d.topic, err = topic.Canonical(r.config.DeadLetter); err == nil && topic.Owner(d.topic) != r.self.Member {
		err = fmt.Errorf("%s must be a topic of %s, as they hold what consumers are not to see", d.topic, r.self.Member)
	}
	if err == nil {
		d.name, err = source.Name(d.topic)
	}
	if err != nil {
		return nil, fmt.Errorf("the topic for dead letters: %w", err)
	}
	if err := r.db.View(func(tx *bolt.Tx) error { _, d.waiting = unposted.weigh(tx); return nil }); err != nil {
		return nil, err
	}
	courier := link.NewCourier(source, link.Mailbox{Queue: d.name, Pattern: d.topic, MaxBytes: maxDeadLetters})
	r.run(func(ctx context.Context) error { return d.post(ctx, courier) })
	return d, nil
}

// bury makes letters durable. It comes before their messages are let go.
func (d *deadLetters) bury(letters []letter) error {
	if len(letters) == 0 {
		return nil
	}
	r := d.relay
	records, copies := make([]any, len(letters)), make([]DeadLetter, len(letters))
	for i, one := range letters {
		records[i], copies[i] = one.DeadLetter, one.DeadLetter
	}
	if err := d.shelf.append(records); err != nil {
		return err
	}
	if removed, err := d.shelf.sweep(); err != nil {
		return err
	} else if removed > 0 {
		r.log.Error("the oldest dead letters were removed to make room", "files", removed)
	}
	r.mu.Lock()
	posting := d.topic != "" && d.waiting < r.config.Backlog
	r.mu.Unlock()
	var added []item[DeadLetter]
	if posting {
		if err := r.db.Update(func(tx *bolt.Tx) (err error) { added, err = unposted.add(tx, copies...); return err }); err != nil {
			return err
		}
	}
	r.update(func() {
		d.waiting += sizeOf(added)
		for _, one := range letters {
			one.lane.deadLetters++
		}
	})
	// A reason may quote the payload, so the log has only the code.
	d.warning.Do(func() { letters[0].lane.log.Warn("dead letters", "code", letters[0].Code, "dir", d.shelf.dir) })
	return nil
}

// post publishes each dead letter as JSON, unless a consumer could read it there.
func (d *deadLetters) post(ctx context.Context, courier *link.Courier) error {
	defer courier.Close()
	r, count := d.relay, 1
	for pause := (broker.Backoff{}); r.await(ctx, func() bool { return d.waiting > 0 }) == nil && r.awaitCurrent(ctx) == nil; {
		letters, err := unposted.head(r.db, count, batchBytes)
		if err != nil {
			return err
		}
		batch := make([]*link.Outgoing, len(letters))
		for i, one := range letters {
			batch[i] = &link.Outgoing{Name: d.name}
			if batch[i].Body, err = strictjson.Marshal(one.value); err != nil {
				return err
			}
		}
		if err = d.private(); err == nil {
			attempt, cancel := context.WithTimeout(ctx, sendTimeout)
			err = courier.Send(attempt, batch)
			cancel()
		}
		// After a failure they go one by one, so that few are repeated, and one that
		// the broker will never take is passed over alone.
		if count = min(2*count, batchMessages); err != nil {
			count = 1
		}
		if err != nil && (!link.Unfit(err) || len(batch) > 1) {
			if ctx.Err() == nil {
				r.log.Warn("cannot post dead letters; they are on disk", "error", err)
			}
			_ = pause.Wait(ctx)
			continue
		}
		pause.Reset()
		if err := r.db.Update(func(tx *bolt.Tx) error { return unposted.drop(tx, last(letters)) }); err != nil {
			return err
		}
		r.update(func() { d.waiting -= sizeOf(letters) })
	}
	return nil
}

// private fails while an agreement lets its consumer read the topic at the broker,
// or through another relay, to which a dead letter is an unsigned source.
func (d *deadLetters) private() error {
	d.relay.mu.Lock()
	defer d.relay.mu.Unlock()
	for id, other := range d.relay.others {
		if t := other.Terms; (!t.Relayed() || t.Unsigned) && !t.Publish && !other.Over(other.now()) && t.Covers(d.topic) {
			return fmt.Errorf("%s can read %s under agreement %d; choose another topic", other.Consumer, d.topic, id)
		}
	}
	return nil
}

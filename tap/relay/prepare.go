package relay

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy/payload"
)

// A parcel is a delivery, numbered and signed.
type parcel struct {
	Number   uint64 `json:"number"`
	DataType string `json:"data_type,omitzero"`
	Name     string `json:"name"` // At the destination.
	Body     []byte `json:"body"`
	Lossy    bool   `json:"lossy,omitzero"`
	// Source is kept until it is delivered, since it may yet become a dead letter.
	Source original `json:"source"`
}

// prepared is what the first messages of a backlog come to.
type prepared struct {
	taken    []item[original]
	parcels  []parcel
	letters  []letter
	withheld int
}

// prepare fills the outbox, which is empty.
func (l *lane) prepare(ctx context.Context, d *deal, allowed allowance) error {
	originals, err := l.store.backlog.head(l.relay.db, batchMessages, batchBytes)
	if err != nil {
		return err
	}
	if err := l.resume(ctx, d); err != nil {
		return err
	}
	var b prepared
	var hold error
	size := 0
	for _, o := range originals {
		p, err := l.pack(ctx, d, o.value, &allowed)
		rejected, isRejection := errors.AsType[*rejection](err)
		switch {
		case isRejection:
			b.letters = append(b.letters, rejected.letter(l, o.value))
		case errors.Is(err, errWithheld):
			b.withheld++
		case err != nil:
			hold = err
		default:
			b.parcels, size = append(b.parcels, p), size+len(p.Body)
		}
		if hold == nil {
			b.taken = append(b.taken, o)
		}
		if hold != nil || size > batchBytes || ctx.Err() != nil {
			break
		}
	}
	if len(b.taken) == 0 && hold != nil {
		return hold
	}
	l.setWaiting(nil)
	return l.commit(b)
}

// resume moves the count past numbers that were given out elsewhere: by another
// observer, or from a directory that was lost. The ledger may not know the last of
// those, and a subscriber would take a number that is used again for a duplicate.
// So it leaves a gap, which costs nothing.
func (l *lane) resume(ctx context.Context, d *deal) error {
	const gap = 10 * maxUnlogged
	known := d.Meter.HighWater
	if l.number == 0 {
		// Nothing announces a change of the meter, so a relay that stood by has an old one.
		present, err := l.relay.config.Ledger.Agreement(ctx, l.id)
		if err != nil {
			return holdError{err, true}
		}
		known = max(known, present.Meter.HighWater)
		books, err := l.relay.config.Ledger.Books(ctx, l.id)
		if err != nil {
			return holdError{err, true}
		}
		for _, received := range books.Received {
			known = max(known, min(received.Last, contracts.MaxCount/2))
		}
	}
	if known > l.number {
		l.number = known + gap
		l.log.Warn("deliveries were numbered elsewhere; going on after a gap", "next", l.number+1)
	}
	return nil
}

// commit is the point after which a message has its number for good.
func (l *lane) commit(b prepared) error {
	r := l.relay
	if err := r.dead.bury(b.letters); err != nil {
		return err
	}
	var parcels []item[parcel]
	err := r.db.Update(func(tx *bolt.Tx) (err error) {
		parcels, err = l.store.outbox.add(tx, b.parcels...)
		return errors.Join(err, l.store.backlog.drop(tx, last(b.taken)), l.store.number.put(tx, l.number))
	})
	if err != nil {
		return err
	}
	l.load(parcels)
	r.update(func() {
		l.queued, l.size, l.withheld = l.queued-len(b.taken)+len(parcels), l.size-sizeOf(b.taken), l.withheld+b.withheld
	})
	return nil
}

var errWithheld = errors.New("a condition does not hold")

// pack makes the consumer's view of a message. Its error is errWithheld, a
// *rejection or a holdError, and then no number is spent.
func (l *lane) pack(ctx context.Context, d *deal, o original, allowed *allowance) (parcel, error) {
	header, source := pki.MessageHeader{Topic: o.Topic, Agreement: l.id}, payload.Message{Payload: o.Body, Topic: o.Topic, Time: o.Taken}
	signed, _ := pki.ParseMessage(o.Body, string(o.Signature)) // The intake let in only the good and the unsigned.
	if rejected := d.admits(o.Topic, signed); rejected != nil {
		return parcel{}, rejected
	}
	if signed != nil {
		source.Payload, source.Time, source.Sealed, header.Sealed = signed.Payload, signed.Time, signed.Sealed != "", signed.Sealed
	}
	// The digest of a bare payload would let whoever sees the header guess at what
	// was dropped or sealed. With a signature inside, it cannot be guessed.
	if signed != nil && len(o.Signature) == 0 {
		header.DerivedFrom = new(sha256.Sum256(o.Body))
	}
	name, err := l.relay.destination.Name(topic.DeliveryPrefix(d.Consumer, l.id) + "/" + o.Topic)
	if err != nil {
		return parcel{}, reject(CodeUndeliverable, "%v", err)
	}
	view, err := l.view(ctx, d, &header, source)
	if err != nil {
		return parcel{}, err
	}
	if err := allowed.take(header.DataType); err != nil {
		return parcel{}, err
	}
	const maxTopics = 1 << 16
	if l.seqs == nil || len(l.seqs) > maxTopics {
		l.runID, l.seqs = pki.NewRunID(), map[string]uint64{}
	}
	header.Run, header.Seq, header.Number = l.runID, l.seqs[o.Topic]+1, l.number+1
	body, err := l.relay.config.Signer.SignMessage(header, view.Payload)
	if err != nil {
		return parcel{}, reject(CodeUndeliverable, "%v", err)
	}
	l.seqs[o.Topic], l.number = header.Seq, header.Number
	return parcel{Number: header.Number, DataType: header.DataType, Name: name, Body: body, Source: o, Lossy: len(view.Losses) > 0}, nil
}

// view applies the rules and seals, and says so in the header.
func (l *lane) view(ctx context.Context, d *deal, header *pki.MessageHeader, source payload.Message) (payload.Result, error) {
	if header.Sealed == pki.SealedWhole {
		return payload.Result{}, reject(CodeRules, "its publisher sealed it whole, so the relay cannot read it")
	}
	scope := authority.Scope{Agreement: l.id}
	result, err := d.rules.Apply(source, func(policy, pointer string, plain []byte) ([]byte, error) {
		return l.relay.sealer().SealField(ctx, scope, policy, header.Topic, pointer, plain)
	})
	l.note(d.rules, result)
	if result.Withheld != "" {
		return result, errWithheld
	}
	if result.Sealed > 0 {
		header.Sealed = pki.SealedFields
	}
	if err == nil && d.Terms.Encryption != "" {
		header.Sealed = pki.SealedWhole
		result.Payload, err = l.relay.sealer().Seal(ctx, scope, d.Terms.Encryption, header.Topic, result.Payload)
	}
	switch {
	case errors.Is(err, authority.ErrPaused), err != nil && ctx.Err() != nil:
		return result, holdError{error: pausedBy(err)}
	case err != nil:
		return result, reject(CodeRules, "%v", err)
	}
	header.DataType = dataType(d.Terms, result.DataType, header.Topic)
	return result, nil
}

// note warns once of each missed field, since a misspelt one is neither dropped nor
// sealed, and once of each kind of loss. The words are the rules' and our own. A
// loss's path is the payload's, and is not for a log.
func (l *lane) note(rules *payload.Rules, result payload.Result) {
	if l.warnedOf != rules {
		l.warnedOf, l.warned = rules, map[[2]string]bool{}
	}
	once := func(message, key, value string) {
		if !l.warned[[2]string{key, value}] {
			l.warned[[2]string{key, value}] = true
			l.log.Warn(message, key, value)
		}
	}
	for _, field := range result.Missed {
		once("a rule names a field that a payload lacks", "field", field)
	}
	for _, loss := range result.Losses {
		once("part of a payload could not be carried", "reason", loss.Reason)
	}
}

// pausedBy leaves out the field's place, which is the payload's and not for a log.
func pausedBy(err error) error {
	if _, cause, found := strings.Cut(err.Error(), authority.ErrPaused.Error()); found {
		return errors.New(authority.ErrPaused.Error() + cause)
	}
	return err
}

// dataType returns the type that the rules found or else the topic's last level
// that is one. Only what the terms list is a type, as it goes on the ledger.
func dataType(terms contracts.Terms, found, onTopic string) string {
	candidates := []string{found}
	if found == "" {
		candidates = strings.Split(onTopic, "/")[1:]
	}
	for _, name := range slices.Backward(candidates) {
		if _, listed := terms.Prices[name]; listed {
			return name
		}
	}
	return ""
}

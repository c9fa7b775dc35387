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
	header, content := pki.MessageHeader{Topic: o.Topic, Agreement: l.id}, o.Body
	signed, _ := pki.ParseMessage(o.Body, string(o.Signature)) // The intake let in only the good and the unsigned.
	if rejected := d.admits(o.Topic, signed); rejected != nil {
		return parcel{}, rejected
	}
	if signed != nil {
		content, header.Sealed = signed.Payload, signed.Sealed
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
	if content, err = l.view(ctx, d, &header, content); err != nil {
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
	body, err := l.relay.config.Signer.SignMessage(header, content)
	if err != nil {
		return parcel{}, reject(CodeUndeliverable, "%v", err)
	}
	l.seqs[o.Topic], l.number = header.Seq, header.Number
	return parcel{Number: header.Number, DataType: header.DataType, Name: name, Body: body, Source: o}, nil
}

// view applies the rules and seals, and says so in the header.
func (l *lane) view(ctx context.Context, d *deal, header *pki.MessageHeader, content []byte) ([]byte, error) {
	if header.Sealed == pki.SealedWhole {
		return nil, reject(CodeRules, "its publisher sealed it whole, so the relay cannot read it")
	}
	scope := authority.Scope{Agreement: l.id}
	result, err := d.rules.Apply(content, func(policy, pointer string, plain []byte) ([]byte, error) {
		return l.relay.sealer().SealField(ctx, scope, policy, header.Topic, pointer, plain)
	})
	l.noteMissed(d.rules, result.Missed)
	if result.Withheld != "" {
		return nil, errWithheld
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
		return nil, holdError{error: pausedBy(err)}
	case err != nil:
		return nil, reject(CodeRules, "%v", err)
	}
	header.DataType = dataType(d.Terms, result.DataType, header.Topic)
	return result.Payload, nil
}

// noteMissed warns once of each field, since a misspelt one is neither dropped nor
// sealed. The names are the rules' own, and not the payload's.
func (l *lane) noteMissed(rules *payload.Rules, fields []string) {
	if l.missedBy != rules {
		l.missedBy, l.missed = rules, map[string]bool{}
	}
	for _, field := range fields {
		if !l.missed[field] {
			l.missed[field] = true
			l.log.Warn("a rule names a field that a payload lacks", "field", field)
		}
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

package relay

import (
	"context"
	"crypto/sha256"
	"errors"
	"math"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/tap/internal/link"
)

// sendTimeout bounds how long a batch can stay under way after its agreement ends.
const sendTimeout = 30 * time.Second

// A shipment is a parcel in the outbox.
type shipment struct {
	item[parcel]
	link.Outgoing
	// seen and price are those of the attempt that the broker confirmed.
	seen     time.Time
	price    contracts.Credits
	rejected *rejection
}

func (l *lane) load(parcels []item[parcel]) {
	for _, p := range parcels {
		l.outbox = append(l.outbox, &shipment{item: p, Outgoing: link.Outgoing{Name: p.value.Name, Body: p.value.Body}})
	}
}

// send makes one attempt at the outbox. A crash before it is settled has the same
// bytes sent again, which a subscriber knows for duplicates.
func (l *lane) send(ctx context.Context, d *deal, now time.Time, allowed allowance) error {
	var batch []*link.Outgoing
	for _, s := range l.outbox {
		if err := allowed.take(s.value.DataType); err != nil && len(batch) == 0 {
			return err
		} else if err != nil || l.singly > 0 && len(batch) == 1 {
			break
		}
		if !s.Confirmed {
			s.seen, s.price = now, priceOf(d.Terms, s.value.DataType)
		}
		batch = append(batch, &s.Outgoing)
	}
	attempt, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	refused := l.courier.Send(attempt, batch)
	switch {
	case link.Unfit(refused) && len(batch) > 1:
		l.singly, refused = len(batch), nil
	case link.Unfit(refused):
		l.outbox[0].rejected, refused = reject(CodeUndeliverable, "%v", refused), nil
	case refused == nil:
		l.boxless = false
		l.setWaiting(nil)
	}
	before := len(l.outbox)
	if err := l.settle(d); err != nil || refused == nil || len(l.outbox) < before {
		return err
	}
	return holdError{refused, true}
}

// settle turns the start of the outbox, as far as its fate is known, into claims
// and dead letters. Going no further keeps the numbers in order on the ledger.
func (l *lane) settle(d *deal) error {
	r := l.relay
	done := l.outbox
	if i := slices.IndexFunc(done, func(s *shipment) bool { return !s.Confirmed && s.rejected == nil }); i >= 0 {
		done = done[:i]
	}
	if len(done) == 0 {
		return nil
	}
	var letters []letter
	var made [][]byte
	var kept []any
	var cost charge
	var lossy int
	for _, s := range done {
		p := s.value
		if !s.Confirmed {
			letters = append(letters, s.rejected.letter(l, p.Source))
			continue
		}
		source := sha256.Sum256(p.Source.Body)
		m := entry.Sighting(p.Source.Topic, p.Body, "", s.seen)
		m.Agreement, m.Number, m.DataType, m.DerivedFrom, m.Checked = l.id, p.Number, p.DataType, new(source), entry.CheckedGood
		claim, err := r.encode(m)
		if err != nil {
			return err
		}
		made, cost = append(made, claim), charge{p.Number, cost.Count + 1, cost.Credits + s.price}
		if p.Lossy {
			lossy++
		}
		if r.archive != nil {
			kept = append(kept, Delivered{s.seen.UTC().Truncate(time.Millisecond), l.id, p.Number, p.Source.Topic, p.DataType, source, string(p.Body)})
		}
	}
	if err := errors.Join(r.dead.bury(letters), r.archive.append(kept)); err != nil {
		return err
	}
	err := r.db.Update(func(tx *bolt.Tx) error {
		_, err := claims.add(tx, made...)
		if err == nil && cost.Count > 0 && d.Terms.Observer != "" {
			_, err = l.store.charges.add(tx, cost)
		}
		return errors.Join(err, l.store.outbox.drop(tx, done[len(done)-1].key), l.store.charges.drop(tx, l.metered))
	})
	if err != nil {
		return err
	}
	l.outbox, l.singly = slices.Clone(l.outbox[len(done):]), max(l.singly-len(done), 0)
	r.update(func() {
		l.queued, l.delivered, r.unlogged = l.queued-len(done), l.delivered+len(made), r.unlogged+len(made)
		l.lossy += lossy
	})
	return nil
}

// A charge is what some deliveries, up to a number, will add to the ledger's meter.
type charge struct {
	Through uint64            `json:"through"`
	Count   uint64            `json:"count"`
	Credits contracts.Credits `json:"credits"`
}

// An allowance is what is left of an agreement's quota and budget.
type allowance struct {
	terms    contracts.Terms
	messages uint64
	credits  contracts.Credits
}

// allowance takes from the ledger's meter what that has yet to count.
func (l *lane) allowance(d *deal) (allowance, error) {
	charges, err := l.store.charges.all(l.relay.db)
	billed, a := d.Meter.Billed, allowance{d.Terms, math.MaxUint64, d.Meter.Available}
	for _, c := range charges {
		if c.value.Through <= d.Meter.HighWater {
			l.metered = c.key
		} else {
			billed, a.credits = billed+c.value.Count, a.credits-c.value.Credits
		}
	}
	if quota := d.Quota(); quota > 0 {
		a.messages = quota - min(billed, quota)
	}
	return a, err
}

func priceOf(terms contracts.Terms, dataType string) contracts.Credits {
	if price, listed := terms.Prices[dataType]; listed {
		return price
	}
	return terms.Price
}

// take spends one delivery, or returns a holdError.
func (a *allowance) take(dataType string) error {
	price := priceOf(a.terms, dataType)
	switch {
	case a.messages == 0:
		return holdError{error: errors.New("the quota is used up")}
	case price > 0 && price > a.credits:
		return holdError{error: errors.New("the budget does not pay for the next message")}
	}
	a.messages, a.credits = a.messages-1, a.credits-price
	return nil
}

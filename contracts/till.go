package contracts

import (
	"maps"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// MaxMeteredBytes bounds the stored records that one batch can make the rules
// decode. A plain agreement has under 1 KiB of them.
const MaxMeteredBytes = 8 << 20

// meteredSize weighs the records of an agreement or contract, without decoding any.
func meteredSize(s State, id uint64) int {
	if n := len(s.Get(atTariff(id))); n > 0 {
		return n + len(s.Get(atMeter(id)))
	}
	return len(s.Get(inGrantors + padded(id)))
}

// checkMetering bounds the records that a batch's numbered claims name. For the
// others, see [metering.affords].
func checkMetering(s State, claims *entry.Batch) error {
	if !claims.NamesAgreements() {
		return nil
	}
	named, size := map[uint64]bool{0: true}, 0
	for c := range claims.All() {
		id, _, number := c.Delivery()
		if number == 0 || named[id] {
			continue
		}
		named[id] = true
		if size += meteredSize(s, id); size > MaxMeteredBytes {
			return refusef(CodeTooLarge, "the batch names more agreements than the rules meter at once; split it, and name at most %d of these in each part", len(named)-2)
		}
	}
	return nil
}

// metering is one batch's dealings with agreements and contracts. It decodes each
// once at most, and only for its observer or for a key that needs its grant.
type metering struct {
	d        *draft
	observer string
	signers  *signers
	members  memberCache
	marks    map[mark]bool
	tills    map[uint64]*till
	grants   map[uint64][]ContractGrant
	// afforded and spent are for claims with no number.
	afforded map[uint64]bool
	spent    int
}

// A mark asks whether a member publishes under an agreement or, with no member,
// whether the batch's signer has ever been its observer.
type mark struct {
	id     uint64
	member string
}

// A delivery is a message claim that names an agreement or contract.
type delivery struct {
	id, index, number uint64
	topic, dataType   []byte
	seen              time.Time
	standing          entry.Standing
}

// meter bills the deliveries among a batch's claims, and returns the standing of
// every claim.
func (d *draft) meter(observer string, claims *entry.Batch) []entry.Standing {
	b := metering{
		d: d, observer: observer, signers: newSigners(d.View, d.now), members: newMemberCache(d.View),
		marks: map[mark]bool{}, tills: map[uint64]*till{}, grants: map[uint64][]ContractGrant{},
		afforded: map[uint64]bool{},
	}
	standings := make([]entry.Standing, 0, claims.Len())
	for c := range claims.All() {
		standings = append(standings, b.judge(c, d.index+1+uint64(len(standings))))
	}
	for _, id := range slices.Sorted(maps.Keys(b.tills)) {
		if t := b.tills[id]; t != nil && t.counted {
			d.put(atMeter(id), t.meter)
		}
	}
	return standings
}

func (b *metering) judge(c entry.Encoded, index uint64) entry.Standing {
	m := delivery{index: index, standing: b.signers.standingOf(c)}
	if m.id, m.dataType, m.number = c.Delivery(); m.id == 0 {
		return m.standing
	}
	m.topic, m.seen = c.Topic(), c.Seen()
	if m.standing == entry.NoRight {
		key, _ := c.Key()
		if s := b.signers.keys[key]; s.scope.holds(m.topic) && (m.number != 0 || b.affords(m.id)) && b.letsPublish(s.member, m) {
			m.standing = entry.Good
		}
	}
	if m.number != 0 && b.marked(mark{id: m.id}) {
		if t := b.till(m.id); t != nil {
			t.count(b.observer, m)
		}
	}
	return m.standing
}

// affords rations the records that claims with no number can make the rules decode.
// A tap copies their ids from what publishers sign, so to refuse the batch would let
// a publisher stop the tap. Beyond the ration, a claim stays without the right.
func (b *metering) affords(id uint64) bool {
	afforded, known := b.afforded[id]
	if !known {
		size := meteredSize(b.d, id)
		if afforded = b.spent+size <= MaxMeteredBytes; afforded {
			b.spent += size
		}
		b.afforded[id] = afforded
	}
	return afforded
}

func (b *metering) marked(m mark) bool {
	found, known := b.marks[m]
	if !known {
		key := atObserves(m.id, b.observer)
		if m.member != "" {
			key = atPublishes(m.id, m.member)
		}
		found = b.d.Get(key) != nil
		b.marks[m] = found
	}
	return found
}

// letsPublish reports whether the agreement or contract that a claim names gives a
// member the right to another's topic.
func (b *metering) letsPublish(member string, m delivery) bool {
	if b.marked(mark{m.id, member}) {
		t := b.till(m.id)
		return t != nil && t.letsPublish(b.observer, m)
	}
	grants, known := b.grants[m.id]
	if !known {
		grants, _ = load[[]ContractGrant](b.d, inGrantors+padded(m.id))
		b.grants[m.id] = grants
	}
	return slices.ContainsFunc(grants, func(g ContractGrant) bool {
		return g.Member == member && g.Action == GrantWrite && b.d.now.Before(g.Until) &&
			topic.Match(g.Topic, string(m.topic)) && b.members.member(topic.Owner(g.Topic)).Status == Active
	})
}

// A till is one agreement while a batch is applied.
type till struct {
	tariff
	d               *draft
	id              uint64
	meter           Meter
	barred, counted bool
}

// till takes the id of a signed agreement, and returns nil if that is closed.
func (b *metering) till(id uint64) *till {
	t, known := b.tills[id]
	if known {
		return t
	}
	if terms, _ := load[tariff](b.d, atTariff(id)); !terms.Closed {
		t = &till{tariff: terms, d: b.d, id: id, barred: b.members.barred(terms.Provider, terms.Consumer, terms.Attributes) != ""}
		t.meter, _ = load[Meter](b.d, atMeter(id))
	}
	b.tills[id] = t
	return t
}

func (t *till) early(m delivery) bool         { return m.seen.After(t.d.now.Add(MaxClockSkew)) }
func (t *till) late(m delivery, r *rate) bool { return t.d.now.After(m.seen.Add(r.grace())) }

// letsPublish goes by when the message was observed, so that the consumer cannot
// escape a charge by suspending before the batch lands. Only the observer's time is
// believed: anyone else could backdate a message into a right that has ended.
func (t *till) letsPublish(observer string, m delivery) bool {
	at, r := m.seen, t.rateAt(m.seen)
	if observer != r.Observer || t.early(m) || t.late(m, r) {
		at, r = t.d.now, t.rateAt(t.d.now)
	}
	return !t.barred && t.runsAt(at) && !reached(at, t.meter.Exhausted) && r.covers(m.topic)
}

func (t *till) count(observer string, m delivery) {
	r, meter := t.rateAt(m.seen), &t.meter
	if observer != r.Observer {
		return
	}
	t.counted = true
	if !meter.advance(observer, m.number) {
		meter.Repeats = min(meter.Repeats+1, MaxCount)
		return
	}
	meter.Sent++
	switch {
	case t.barred || !t.runsAt(m.seen) || t.early(m):
		meter.Unbilled.NotInForce++
	case t.late(m, r):
		meter.Unbilled.Late++
	case !r.covers(m.topic):
		meter.Unbilled.OffTopic++
	case m.standing != entry.Good && (m.standing != entry.Unsigned || !r.Unsigned):
		meter.Unbilled.Untrusted++
	default:
		t.bill(m, r)
	}
}

func (t *till) bill(m delivery, r *rate) {
	meter := &t.meter
	price, listed := r.Prices[string(m.dataType)]
	if !listed {
		price, m.dataType = r.Price, nil
	}
	if !meter.Exhausted.IsZero() || price > meter.Available {
		meter.Unbilled.OverLimit++
		if r.Until.IsZero() { // a price that no longer holds ends nothing
			t.exhaust()
		}
		return
	}
	meter.Billed++
	meter.Available, meter.Held = meter.Available-price, meter.Held+price

	c := t.current(r.window())
	i := slices.IndexFunc(c.Lines, func(l Line) bool { return l.Version == r.Version && l.Type == string(m.dataType) })
	if i < 0 {
		i = len(c.Lines)
		c.Lines = append(c.Lines, Line{Version: r.Version, Type: string(m.dataType), Price: price, Numbers: Range{First: m.number}, Entries: Range{First: m.index}})
	}
	line := &c.Lines[i]
	line.Count, line.Numbers.Last, line.Entries.Last = line.Count+1, m.number, m.index
	if t.Quota > 0 && meter.Billed >= t.Quota || meter.Available < t.Cheapest {
		t.exhaust()
	}
}

// maxLines bounds a run of charges, and with it the meter.
const maxLines = 128

// current returns the charges that one logged now belongs to.
func (t *till) current(window time.Duration) *Charges {
	const day = 24 * time.Hour
	now, meter := t.d.now, &t.meter
	if c := meter.Current; c != nil && (now.Sub(c.Opened) >= window || !now.Truncate(day).Equal(c.Opened.Truncate(day)) || len(c.Lines) == maxLines) {
		t.d.file(t.id, meter)
	}
	if meter.Current == nil {
		meter.Current = &Charges{Number: meter.Filed + 1, Opened: now}
	}
	meter.Current.Due = later(meter.Current.Due, now.Add(window))
	return meter.Current
}

func (t *till) exhaust() {
	if t.meter.Exhausted.IsZero() {
		t.meter.Exhausted = t.d.now
		t.d.announce(t.id)
	}
}

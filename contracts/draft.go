package contracts

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// A draft collects what an input would do, over a state that it cannot change.
// A rule writes as it goes and may refuse at any point: the draft is then thrown
// away, which is why a refusal changes nothing.
type draft struct {
	View   // reads see the draft's own writes
	writes map[string][]byte
	// entries follow the statement's own entry.
	entries [][]byte
	// err is the first failure to encode a record or an entry.
	err error

	head head
	// index is where the statement will be logged.
	index uint64
	// statement is the JWS being applied, as it was received.
	statement string
	// now is the ledger's time for this input.
	now time.Time
	// evaluation is set while a statement is applied.
	evaluation *evaluation
}

func newDraft(s State, h head, index uint64) *draft {
	writes := map[string][]byte{}
	return &draft{View: View{overlay{s, writes}}, writes: writes, head: h, index: index, now: h.Time}
}

// trial returns a draft on top of d, for finding out whether a change would work.
func (d *draft) trial() *draft {
	t := newDraft(d.State, d.head, d.index)
	t.evaluation = d.evaluation
	return t
}

func (d *draft) put(key string, record any) {
	value, err := strictjson.Marshal(record)
	d.writes[key], d.err = value, cmp.Or(d.err, err)
}

// log adds an entry after the statement's and returns its index.
func (d *draft) log(e entry.Entry) uint64 {
	d.entries = append(d.entries, d.encode(e))
	return d.index + uint64(len(d.entries))
}

func (d *draft) encode(e entry.Entry) []byte {
	e.Time = d.now
	encoded, err := e.Marshal()
	d.err = cmp.Or(d.err, err)
	return encoded
}

// save writes the draft's state, once its entries are in the log.
func (d *draft) save(l Ledger) error {
	d.remember(l)
	if d.head.Pending != nil {
		// Nothing follows a handover but its seal, so this is the root that the
		// seal must state. Keeping it lets a seal be checked without the log.
		d.head.Pending.Root = l.Root()
	}
	if d.put(atHead, d.head); d.err != nil {
		return d.err
	}
	for _, key := range slices.Sorted(maps.Keys(d.writes)) {
		l.Set(key, d.writes[key])
	}
	return nil
}

// overlay is a state as it would be after some writes.
type overlay struct {
	base   State
	writes map[string][]byte
}

func (o overlay) Get(key string) []byte {
	if value, ok := o.writes[key]; ok {
		return value
	}
	return o.base.Get(key)
}

func (o overlay) Scan(prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		merged := map[string][]byte{}
		for key, value := range o.base.Scan(prefix) {
			merged[key] = slices.Clone(value)
		}
		for key, value := range o.writes {
			if strings.HasPrefix(key, prefix) {
				merged[key] = value
			}
		}
		for _, key := range slices.Sorted(maps.Keys(merged)) {
			if !yield(key, merged[key]) {
				return
			}
		}
	}
}

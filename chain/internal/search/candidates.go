package search

import (
	"errors"
	"iter"
	"math/bits"
	"slices"

	"github.com/counterfoil/counterfoil/chain/internal/index"
)

// A Span is the entries from index From up to To, in order or with the newest first.
type Span struct {
	From, To uint64
	Newest   bool
}

// errEnough ends a search whose caller has left its loop.
var errEnough = errors.New("the caller has had enough")

// A reading is one search's hold on the index.
type reading struct {
	*Index
	// open is the stretch that was being filled when the search began. All before it
	// are in the runs.
	open   *stretch
	resets uint64
}

// read turns a search of the entries below an index into a sequence whose last item
// is its error, if it has one.
func read[T any](x *Index, size uint64, search func(r reading, put func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		r := reading{Index: x, resets: x.resets.Load(), open: x.open.Load()}
		err := ErrRebuilding
		if x.covered.Load() >= size && r.open.end() >= size {
			err = search(r, func(item T) error {
				if err := r.intact(); err != nil {
					return err
				}
				if !yield(item, nil) {
					return errEnough
				}
				return nil
			})
		}
		if err == nil {
			err = r.intact()
		}
		if errors.Is(err, index.ErrDamaged) {
			x.writing.Lock()
			err = errors.Join(ErrRebuilding, x.discardIfDamaged(err))
			x.writing.Unlock()
		}
		if err != nil && !errors.Is(err, errEnough) {
			yield(*new(T), err)
		}
	}
}

// intact fails if a rebuild has begun meanwhile, which would make "none" a lie.
func (r reading) intact() error {
	if r.resets != r.Index.resets.Load() {
		return ErrRebuilding
	}
	return nil
}

// Candidates yields the entries of a span that the filter may select, and none twice.
// A reader, unless it is nil, only spares reading what concerns others. The caller
// matches each entry, and decides what to show and how many it can afford to read.
func (x *Index) Candidates(q *Filter, reader *Reader, span Span) iter.Seq2[Logged, error] {
	return read(x, span.To, func(r reading, put func(Logged) error) error {
		switch {
		case span.From >= span.To:
			return nil
		case q.Exact():
			return r.exact(r.exactKey(q), span, put)
		}
		return r.byTerms(conditionOf(q, reader), span, put)
	})
}

func (x *Index) exactKey(q *Filter) uint64 {
	switch {
	case q.Digest != nil:
		return x.key(byDigest, q.Digest[:], nil)
	case q.DerivedFrom != nil:
		return x.key(byDerivedFrom, q.DerivedFrom[:], nil)
	}
	return x.key(byConversation, []byte(q.Conversation), nil)
}

// records yields a key's records in a span.
func (r reading) records(key uint64, span Span) iter.Seq2[index.Record, error] {
	return func(yield func(index.Record, error) bool) {
		all := r.runs.Lookup(key, span.From)
		if span.Newest {
			all = r.runs.LookupBack(key, span.To)
		}
		for record, err := range all {
			if err == nil && (record.Index < span.From || record.Index >= span.To) || !yield(record, err) {
				return
			}
		}
	}
}

func (r reading) exact(key uint64, span Span, put func(Logged) error) error {
	for record, err := range r.records(key, span) {
		if err != nil {
			return err
		}
		encoded, err := r.log.Entry(record.Index)
		if err == nil {
			err = put(Logged{Index: record.Index, Bytes: encoded})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r reading) byTerms(c condition, span Span, put func(Logged) error) error {
	p := planner{reading: r, condition: c, span: span, ahead: map[term]posting{}}
	for at := p.place(span.From, span.To-1); p.within(at); at++ {
		var in mask
		var err error
		if at, in, err = p.next(at); err != nil {
			return err
		}
		for in != 0 {
			slice := bits.TrailingZeros32(uint32(in))
			if span.Newest {
				slice = bits.Len32(uint32(in)) - 1
			}
			in &^= 1 << slice
			from := p.first(at) + uint64(slice)*sliceSize
			if err := r.scan(Span{max(from, span.From), min(from+sliceSize, span.To), span.Newest}, put); err != nil {
				return err
			}
		}
	}
	return nil
}

// scan reads a span of at most one slice.
func (r reading) scan(span Span, put func(Logged) error) error {
	if span.From >= span.To {
		return nil
	}
	var held []Logged
	at := span.From
	for encoded, err := range r.log.Entries(span.From, span.To) {
		if err == nil && span.Newest {
			held = append(held, Logged{Index: at, Bytes: encoded})
		} else if err == nil {
			err = put(Logged{Index: at, Bytes: encoded})
		}
		if err != nil {
			return err
		}
		at++
	}
	for _, l := range slices.Backward(held) {
		if err := put(l); err != nil {
			return err
		}
	}
	return nil
}

// A place numbers a stretch in the order of the search, so it is negated if the
// newest come first.
type place int64

// nowhere is after every place.
const nowhere place = 1 << 62

// A posting is where a term, or any term of a clause, next occurs.
type posting struct {
	at place
	in mask
}

// A planner finds the stretches in which every clause of a condition has a term. Each
// clause skips to where the last one matched, so the rarest sets the pace and the
// length of the log does not matter.
type planner struct {
	reading
	condition condition
	span      Span
	ahead     map[term]posting
}

// place returns that of one entry or, if the newest come first, of the other.
func (p *planner) place(oldest, newest uint64) place {
	if p.span.Newest {
		return -place(newest / stretchSize)
	}
	return place(oldest / stretchSize)
}

func (p *planner) first(at place) uint64 { return uint64(max(at, -at)) * stretchSize }

func (p *planner) within(at place) bool { return at <= p.place(p.span.To-1, p.span.From) }

// next returns the first place from at on that has a term of every clause, and the
// slices that have. There may be none.
func (p *planner) next(at place) (place, mask, error) {
	in := allSlices
	for i := 0; i < len(p.condition); i++ {
		found, err := p.seekAny(p.condition[i], at)
		if err != nil || !p.within(found.at) {
			return nowhere, 0, err
		}
		if in &= found.in; found.at > at {
			at, in, i = found.at, allSlices, -1
		}
	}
	return at, in, nil
}

func (p *planner) seekAny(clause []term, from place) (posting, error) {
	first := posting{at: nowhere}
	for _, t := range clause {
		found, known := p.ahead[t]
		if !known || found.at < from {
			var err error
			if found, err = p.seek(t, from); err != nil {
				return first, err
			}
			p.ahead[t] = found
		}
		if found.at < first.at {
			first = found
		} else if found.at == first.at {
			first.in |= found.in
		}
	}
	return first, nil
}

// seek returns a term's first posting from a place on.
func (p *planner) seek(t term, from place) (posting, error) {
	open := posting{p.place(p.open.first, p.open.first), p.open.slicesWith(t)}
	if open.in == 0 || open.at < from {
		open.at = nowhere
	}
	if open.at == from {
		return open, nil
	}
	closed := Span{From: p.first(from), To: p.open.first}
	if p.span.Newest {
		closed = Span{To: min(p.first(from)+stretchSize, p.open.first), Newest: true}
	}
	for record, err := range p.records(uint64(t), closed) {
		return posting{p.place(record.Index, record.Index), mask(record.Tag)}, err
	}
	return open, nil
}

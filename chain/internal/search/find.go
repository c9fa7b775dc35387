package search

import (
	"bytes"
	"errors"
	"iter"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/match"
)

// A Query selects entries by one of Digest and Statements.
type Query struct {
	// Digest is that of a message's bytes, or of their canonical form.
	Digest *[32]byte
	// Signature narrows Digest to the sightings that claim exactly this.
	Signature *entry.Signature
	// Topic narrows Digest.
	Topic string
	// Statements selects all but those of accepted batches.
	Statements bool
	// From is the first index to consider.
	From uint64
}

// Find yields the entries below index size that the query selects, in order.
func (x *Index) Find(q Query, size uint64) iter.Seq2[Logged, error] {
	return read(x, size, func(r reading, put func(Logged) error) error {
		wanted, matches, err := x.plan(q)
		if err != nil {
			return err
		}
		topic := tag([]byte(q.Topic))
		for record, err := range r.records(wanted, Span{From: q.From, To: size}) {
			if err != nil {
				return err
			}
			if q.Topic != "" && record.Tag != topic {
				continue
			}
			encoded, err := x.log.Entry(record.Index)
			if err == nil && matches(encoded) {
				err = put(Logged{Index: record.Index, Bytes: encoded})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (x *Index) plan(q Query) (wanted uint64, matches func([]byte) bool, err error) {
	message := func(has func(entry.Encoded) bool) func([]byte) bool {
		return func(encoded []byte) bool {
			_, _, c := entry.Observed(encoded)
			return c != nil && c.Kind() == entry.KindMessage && has(c) && (q.Topic == "" || string(c.Topic()) == q.Topic)
		}
	}
	switch {
	case q.Digest != nil && q.Signature != nil:
		signature := q.Signature.Append(nil)
		return x.key(bySignature, q.Digest[:], signature),
			message(func(c entry.Encoded) bool { return c.Digest() == *q.Digest && bytes.Equal(c.Signature(), signature) }), nil
	case q.Digest != nil:
		return x.key(byDigest, q.Digest[:], nil), message(func(c entry.Encoded) bool { return match.HasDigest(c, q.Digest) }), nil
	case q.Statements:
		return statementsKey, func(encoded []byte) bool { kind, _ := entry.Peek(encoded); return kind == entry.KindStatement }, nil
	}
	return 0, nil, errors.New("the query selects nothing")
}

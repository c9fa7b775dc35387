package entry

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
)

// Limits on a batch.
const (
	MaxBatchClaims = 16384
	// MaxBatchBytes bounds the claims' encodings with their lengths.
	MaxBatchBytes = 4 << 20
	// MaxPackedBytes bounds the packed form, which at worst adds a little to each claim.
	MaxPackedBytes = MaxBatchBytes + 32*MaxBatchClaims
)

// ErrBatchFull means that the claim must go into the next batch.
var ErrBatchFull = fmt.Errorf("a batch holds at most %d claims and %d bytes", MaxBatchClaims, MaxBatchBytes)

// A Batch is a list of well-formed claims that one statement logs. The zero
// value is empty and ready to use.
type Batch struct {
	claims     []byte // each after its two-byte length
	count      int
	agreements bool
}

// Len returns the number of claims.
func (b *Batch) Len() int { return b.count }

// Size returns the bytes that count against MaxBatchBytes.
func (b *Batch) Size() int { return len(b.claims) }

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() { *b = Batch{claims: b.claims[:0]} }

// Grow makes room for claims of that many more bytes, as far as a batch can hold them.
func (b *Batch) Grow(bytes int) { b.claims = slices.Grow(b.claims, min(bytes, MaxBatchBytes)) }

// NamesAgreements reports whether a claim may name an agreement. If it is false,
// none does, and nobody need look.
func (b *Batch) NamesAgreements() bool { return b.agreements }

// Add appends a claim. On an error the batch is as it was.
func (b *Batch) Add(c Claim) error {
	switch c := c.(type) {
	case *Message:
		b.agreements = b.agreements || c.Agreement != 0
	case *Notice, *Decision:
	default:
		return fmt.Errorf("%T is not a claim that the ledger knows", c)
	}
	grown, err := c.AppendClaim(append(b.claims, 0, 0))
	if err != nil {
		return err
	}
	return b.accept(grown)
}

// AddEncoded appends a claim that AppendClaim wrote, after checking it.
func (b *Batch) AddEncoded(claim []byte) (err error) {
	switch {
	case len(claim) == 0:
		err = errTruncated
	case Kind(claim[0]) == KindMessage:
		var m *Message
		if m, err = parseMessage(claim, true); err == nil && m.Agreement != 0 {
			b.agreements = true
		}
	case Kind(claim[0]) == KindNotice:
		_, err = parseNotice(claim)
	case Kind(claim[0]) == KindDecision:
		_, err = parseDecision(claim)
	default:
		err = fmt.Errorf("kind %d: %w", claim[0], ErrNewer)
	}
	if err != nil {
		return err
	}
	return b.accept(append(append(b.claims, 0, 0), claim...))
}

// accept takes b.claims followed by room for a length and one more claim.
func (b *Batch) accept(grown []byte) error {
	if b.count == MaxBatchClaims || len(grown) > MaxBatchBytes {
		return ErrBatchFull
	}
	binary.BigEndian.PutUint16(grown[len(b.claims):], uint16(len(grown)-len(b.claims)-2))
	b.claims = grown
	b.count++
	return nil
}

// All yields the claims in order. They are valid until the batch is changed.
func (b *Batch) All() iter.Seq[Encoded] {
	return func(yield func(Encoded) bool) {
		for r := (reader{rest: b.claims}); len(r.rest) > 0; {
			if !yield(r.text16()) {
				return
			}
		}
	}
}

// Hash returns what the batch's statement signs: the SHA-256 of the claims in
// order, each after its two-byte length. The log keeps claims unchanged, so an
// auditor can compute it again.
func (b *Batch) Hash() [32]byte { return sha256.Sum256(b.claims) }

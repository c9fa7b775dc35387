package contracts

import (
	"crypto/sha256"
	"encoding/binary"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

// A transaction's encoding in blocks. The log does not keep it.
//
//	tx = 0x01 length(2) statement packed
//	   | 0x02 checkpoint
const (
	txStatement = 1
	txSeal      = 2

	txHeaderSize = 3
)

// A Tx is one well-formed input to the rules. It is safe for concurrent use.
type Tx struct {
	encoded   []byte
	id        [32]byte
	statement *signed // nil for a seal

	// These remember the costly checks. They depend on the bytes alone, since a
	// key's id is a hash of the key, so they hold under every state.
	verified atomic.Bool
	claims   func() (*entry.Batch, error) // nil unless the statement is a LogBatch
	unpacked atomic.Int64
}

// ParseTx checks the shape of a statement. Packed is the result of
// [entry.Batch.Pack] for a [LogBatch], and otherwise empty. An error is a
// [*Refusal].
func ParseTx(statement string, packed []byte) (*Tx, error) {
	if err := checkStatementSize(statement); err != nil {
		return nil, err
	}
	encoded := make([]byte, 0, txHeaderSize+len(statement)+len(packed))
	encoded = binary.BigEndian.AppendUint16(append(encoded, txStatement), uint16(len(statement)))
	return DecodeTx(append(append(encoded, statement...), packed...))
}

// SealTx returns the input that seals a handover with a signed checkpoint.
func SealTx(note []byte) *Tx {
	encoded := append([]byte{txSeal}, note...)
	text, _, _ := strings.Cut(string(encoded), "\n\n")
	return &Tx{encoded: encoded, id: sha256.Sum256([]byte(text))}
}

// DecodeTx reverses [Tx.Bytes], and keeps encoded. An error is a [*Refusal].
func DecodeTx(encoded []byte) (*Tx, error) {
	if len(encoded) > 0 && encoded[0] == txSeal {
		if size := len(encoded) - 1; size > checkpoint.MaxSize {
			return nil, refusef(CodeTooLarge, "the seal has %d bytes; the limit is %d", size, checkpoint.MaxSize)
		}
		return SealTx(encoded[1:]), nil
	}
	if len(encoded) < txHeaderSize || encoded[0] != txStatement {
		return nil, refusef(CodeMalformed, "the transaction is neither a statement nor a seal")
	}
	end := txHeaderSize + int(binary.BigEndian.Uint16(encoded[1:]))
	if end > len(encoded) {
		return nil, refusef(CodeMalformed, "the transaction ends inside its statement")
	}
	s, err := parseStatement(string(encoded[txHeaderSize:end]))
	if err != nil {
		return nil, err
	}
	signingInput := s.compact[:strings.LastIndexByte(s.compact, '.')]
	tx := &Tx{encoded: encoded, id: sha256.Sum256([]byte(signingInput)), statement: s}
	if err := tx.attach(encoded[end:]); err != nil {
		return nil, err
	}
	return tx, nil
}

// attach prepares to unpack a batch's claims. Unpacking waits until the sender
// is known, so that a stranger cannot make a node spend megabytes on it.
func (tx *Tx) attach(packed []byte) error {
	body, isBatch := tx.statement.Body.(LogBatch)
	switch {
	case len(packed) > entry.MaxPackedBytes:
		return refusef(CodeTooLarge, "the packed claims have %d bytes; the limit is %d", len(packed), entry.MaxPackedBytes)
	case !isBatch && len(packed) > 0:
		return refusef(CodeMalformed, "a %s statement carries no claims", tx.statement.Body.Type())
	case !isBatch:
		return nil
	case len(packed) == 0:
		return refusef(CodeMalformed, "the batch's claims are missing")
	}
	tx.claims = sync.OnceValues(func() (*entry.Batch, error) {
		claims, err := entry.Unpack(packed)
		if err != nil {
			return nil, refusef(CodeBadBatch, "%v", err)
		}
		tx.unpacked.Store(int64(claims.Size()))
		return claims, body.matches(claims)
	})
	return nil
}

// Bytes returns the encoding for a block. The caller must not change it.
func (tx *Tx) Bytes() []byte { return tx.encoded }

// ID identifies what was signed, and not the signature, which anyone can alter
// without spoiling it if it is ECDSA. A forgery can share the id of an honest
// transaction, so ids are comparable only among admitted ones.
func (tx *Tx) ID() [32]byte { return tx.id }

// IsSeal reports whether the transaction is a seal and not a statement.
func (tx *Tx) IsSeal() bool { return tx.statement == nil }

// Statement returns the statement as it was received, or "" for a seal.
func (tx *Tx) Statement() string {
	if tx.IsSeal() {
		return ""
	}
	return tx.statement.compact
}

// Body returns what the statement asks for, or nil for a seal.
func (tx *Tx) Body() Body {
	if tx.IsSeal() {
		return nil
	}
	return tx.statement.Body
}

// Key returns the key that the statement names as its signer. A seal has none.
func (tx *Tx) Key() pki.KeyID {
	if tx.IsSeal() {
		return pki.KeyID{}
	}
	return tx.statement.Key
}

// Expires returns the statement's expiry, or the zero time for a seal.
func (tx *Tx) Expires() time.Time {
	if tx.IsSeal() {
		return time.Time{}
	}
	return tx.statement.Expires
}

// Claims returns how many claims a batch says that it has, and otherwise zero.
func (tx *Tx) Claims() int {
	body, _ := tx.Body().(LogBatch)
	return body.Count
}

// Weight returns the transaction's size in bytes with its claims unpacked, and
// never less than its encoding's. It is final once [Tx.Admit] has succeeded.
func (tx *Tx) Weight() int {
	return max(len(tx.encoded), txHeaderSize+len(tx.Statement())+int(tx.unpacked.Load()))
}

func (tx *Tx) verify(key *pki.PublicKey) error {
	if tx.verified.Load() {
		return nil
	}
	if err := tx.statement.token.Verify(key); err != nil {
		return refusef(CodeBadSignature, "the statement's signature: %v", err)
	}
	tx.verified.Store(true)
	return nil
}

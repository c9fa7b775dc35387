package abe

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"slices"
	"sync/atomic"
)

const secretSize = 32

// A DataKey seals messages and fields, and is safe for concurrent use.
//
// It cannot be saved, and unwrapping it gives only an [OpeningKey]. So all that it
// ever seals comes from one counter in one process, and no nonce repeats, however
// many processes run and however they end.
type DataKey struct {
	key     OpeningKey
	wrapped []byte
	used    atomic.Uint64 // AES blocks
}

// An OpeningKey opens what one [DataKey] sealed. It is safe for concurrent use.
type OpeningKey struct {
	id   ID
	aead cipher.AEAD
}

// Wrapped is a data key that only the right attributes can unwrap.
type Wrapped struct {
	// ID is the reference that messages carry.
	ID        ID
	Authority ID
	// Policy is nil if the grant alone is needed.
	Policy *Policy
	Grant  string

	record     []byte
	label      []byte // a record of the three fields above
	ciphertext []byte
}

// NewDataKey makes a random key and wraps it for those who satisfy the policy and
// hold the grant. Either may be absent. A grant is any text that the authority
// stops putting in keys when it wants to shut their holders out.
func (p *Public) NewDataKey(policy *Policy, grant string) (*DataKey, error) {
	if policy == nil && grant == "" {
		return nil, errors.New("sealing needs a policy or a grant")
	}
	if err := checkGrant(grant); err != nil {
		return nil, err
	}
	formula, err := p.schema.policy(policy, grant)
	if err != nil {
		return nil, err
	}
	fields := [][]byte{p.id[:], []byte(grant), nil}
	if policy != nil {
		fields[2] = []byte(policy.text)
	}
	secret, label := make([]byte, secretSize), sha256.Sum256(kindWrapped.encode(fields...))
	_, _ = rand.Read(secret) // It cannot fail.
	var ciphertext []byte
	if !survives(func() (err error) {
		ciphertext, err = p.key.Encrypt(rand.Reader, formula, slices.Concat(secret, label[:]))
		return err
	}) {
		return nil, kindPublic.damaged()
	}
	wrapped := kindWrapped.encode(append(fields, ciphertext)...)
	key, err := newOpeningKey(secret, wrapped)
	if err != nil {
		return nil, err
	}
	return &DataKey{key: *key, wrapped: wrapped}, nil
}

// newOpeningKey derives the AES key from the whole of the wrapped key, which binds
// every message to the authority, the policy and the grant.
func newOpeningKey(secret, wrapped []byte) (*OpeningKey, error) {
	sum := sha256.Sum256(wrapped)
	key, err := hkdf.Key(sha256.New, secret, sum[:], "counterfoil sealing 1", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	return &OpeningKey{id: idOf(wrapped), aead: aead}, err
}

// ID returns the reference that the key's messages carry.
func (d *DataKey) ID() ID { return d.key.id }

// Wrapped returns the form in which the key reaches its readers. It is no secret.
func (d *DataKey) Wrapped() []byte { return slices.Clone(d.wrapped) }

// ParseWrapped reads what [DataKey.Wrapped] returns. Until the key is unwrapped,
// all but its ID is only the word of whoever sent it.
func ParseWrapped(data []byte) (*Wrapped, error) {
	fields, err := kindWrapped.decode(data, 4)
	if err != nil {
		return nil, err
	}
	w := &Wrapped{
		ID: idOf(data), Grant: string(fields[1]),
		record: slices.Clone(data), label: kindWrapped.encode(fields[:3]...), ciphertext: fields[3],
	}
	if len(fields[2]) > 0 || w.Grant == "" {
		w.Policy, err = ParsePolicy(string(fields[2]))
	}
	if err != nil || len(fields[0]) != len(w.Authority) || checkGrant(w.Grant) != nil {
		return nil, kindWrapped.damaged()
	}
	w.Authority = ID(fields[0])
	return w, nil
}

// Unwrap is the slow step of opening, so keep its result for as long as messages
// name that key. The error matches [ErrNotAllowed] or [ErrDamaged].
func (k *Key) Unwrap(w *Wrapped) (*OpeningKey, error) {
	if err := k.refusal(w); err != nil {
		return nil, err
	}
	return k.decrypt(w)
}

func (k *Key) decrypt(w *Wrapped) (*OpeningKey, error) {
	var plain []byte
	ok := survives(func() (err error) {
		plain, err = k.key.Decrypt(w.ciphertext)
		return err
	})
	if label := sha256.Sum256(w.label); !ok || len(plain) < secretSize || !bytes.Equal(plain[secretSize:], label[:]) {
		return nil, kindWrapped.damaged()
	}
	return newOpeningKey(plain[:secretSize], w.record)
}

package abe

import (
	"crypto/aes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	counterSize = 8
	headerSize  = prefixSize + len(ID{}) + counterSize
	nonceSize   = 12
	tagSize     = 16

	// Overhead is how much longer a message is when sealed, in bytes.
	Overhead = headerSize + tagSize
	// MaxMessage bounds a payload or a field's value, in bytes.
	MaxMessage = 1 << 30

	// maxBlocks keeps a key to 64 GiB, well within the bounds of AES-GCM's proofs.
	maxBlocks = 1 << 32
)

// ErrSpent means that a data key has sealed all that it safely can. Make another.
var ErrSpent = errors.New("the data key is used up")

// Seal appends to dst the payload, sealed for one topic.
func (d *DataKey) Seal(dst []byte, topic string, payload []byte) ([]byte, error) {
	return d.seal(dst, kindMessage, topic, "", payload)
}

func (d *DataKey) seal(dst []byte, k kind, topic, path string, plain []byte) ([]byte, error) {
	if len(plain) > MaxMessage {
		return nil, fmt.Errorf("%d bytes are too many for one message; the limit is %d", len(plain), MaxMessage)
	}
	// Counting blocks rather than messages makes one number the nonce and the wear.
	counter := d.used.Add(uint64(len(plain)/aes.BlockSize + 2))
	if counter > maxBlocks {
		return nil, ErrSpent
	}
	dst = append(k.appendPrefix(slices.Grow(dst, len(plain)+Overhead)), d.key.id[:]...)
	dst = binary.BigEndian.AppendUint64(dst, counter)
	nonce, bound := binding(dst[len(dst)-headerSize:], topic, path)
	return d.key.aead.Seal(dst, nonce, plain, bound), nil
}

// binding returns a message's nonce and additional data, in one allocation.
func binding(header []byte, topic, path string) (nonce, bound []byte) {
	b := make([]byte, nonceSize-counterSize, nonceSize+headerSize+4+len(topic)+len(path))
	b = append(append(b, header[headerSize-counterSize:]...), header...)
	b = append(append(binary.BigEndian.AppendUint32(b, uint32(len(topic))), topic...), path...)
	return b[:nonceSize], b[nonceSize:]
}

// KeyOf returns the id of the data key that a sealed message needs.
func KeyOf(sealed []byte) (ID, error) { return keyOf(kindMessage, sealed) }

func keyOf(k kind, sealed []byte) (ID, error) {
	if err := k.check(sealed); err != nil {
		return ID{}, err
	}
	if len(sealed) < Overhead {
		return ID{}, k.damaged()
	}
	return ID(sealed[prefixSize:]), nil
}

// Open appends to dst the payload of a message that was sealed for the topic.
func (o *OpeningKey) Open(dst []byte, topic string, sealed []byte) ([]byte, error) {
	return o.open(dst, kindMessage, topic, "", sealed)
}

func (o *OpeningKey) open(dst []byte, k kind, topic, path string, sealed []byte) ([]byte, error) {
	id, err := keyOf(k, sealed)
	if err != nil {
		return nil, err
	}
	if id != o.id {
		return nil, fmt.Errorf("%w: it is data key %s, and the data needs %s", ErrNotAllowed, o.id, id)
	}
	nonce, bound := binding(sealed[:headerSize], topic, path)
	if dst, err = o.aead.Open(dst, nonce, sealed[headerSize:], bound); err != nil {
		return nil, fmt.Errorf("%w, or was sealed for another topic or place", k.damaged())
	}
	return dst, nil
}

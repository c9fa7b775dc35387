// Package receipt proves, with no network and no clock, that the ledger logged
// a message and who had signed it.
//
// Three values go in. The [Message] is the bytes in hand. The [Receipt] may come
// from anyone: nothing in it is believed until it is proved. The [Trust] is the
// one thing taken on faith, and must have come from a founder, out of band.
// [Verify] answers with a [Verdict] that holds only what it proved.
//
// A receipt is a JSON file, in which bytes are base64:
//
//	{
//	  "format": "foil-receipt/1",
//	  "index": 4, "entry": "AQYAAAGb…", "proof": ["p0Jk…", "5hUQ…"],
//	  "checkpoint": "example/5f0c…\n6\nCsUY…\n\n\u2014 factory Az3g…\n…",
//	  "key": {"index": 2, "entry": "AQQAAAGb…", "proof": ["Xwg/…", "vBoG…"]}
//	}
//
// The formats and the numbered checks are specified in docs/formats.md.
package receipt

import (
	"bytes"
	"slices"
	"time"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// A Receipt is the evidence that one entry is in the log.
type Receipt struct {
	Proved
	// Checkpoint is the signed note that the entry and Key are proved in.
	Checkpoint string `json:"checkpoint"`
	// Key is the registration of the key that a signed message names.
	Key *Proved `json:"key,omitempty"`
	// Handovers lead from the genesis to the validators that signed Checkpoint.
	Handovers []Handover `json:"handovers,omitempty"`
	// Consistency ties Checkpoint to the handover that retired those validators.
	// See [Trust.Pin].
	Consistency [][]byte `json:"consistency,omitempty"`
}

// Proved is an encoded entry with its RFC 6962 inclusion proof.
type Proved struct {
	Index uint64   `json:"index"`
	Entry []byte   `json:"entry"`
	Proof [][]byte `json:"proof"`
}

// A Handover is a handover entry, proved in the checkpoint of size Index+1 by
// which the outgoing validators sealed it.
type Handover struct {
	Proved
	Checkpoint string `json:"checkpoint"`
}

// A Checkpoint is a state of the log that a quorum of validators signed.
type Checkpoint struct {
	Size uint64
	Root [32]byte
	// Time is the latest that the cosignatures of a whole quorum have reached.
	Time time.Time
}

// includes reports whether path proves the leaf to be at index in c.
func (c Checkpoint) includes(index uint64, leaf [32]byte, path [][]byte) bool {
	return wholeHashes(path) &&
		proof.VerifyInclusion(rfc6962.DefaultHasher, index, c.Size, leaf[:], path, c.Root[:]) == nil
}

// extends reports whether path proves that c's log begins with older's.
func (c Checkpoint) extends(older Checkpoint, path [][]byte) bool {
	return older.Size > 0 && wholeHashes(path) &&
		proof.VerifyConsistency(rfc6962.DefaultHasher, older.Size, c.Size, path, older.Root[:], c.Root[:]) == nil
}

// wholeHashes makes up for package proof, which hashes elements of any length.
func wholeHashes(path [][]byte) bool {
	return !slices.ContainsFunc(path, func(hash []byte) bool { return len(hash) != 32 })
}

// provedIn checks the proof and returns the entry's leaf hash.
func (p *Proved) provedIn(c Checkpoint, what string) ([32]byte, *Error) {
	leaf := entry.LeafHash(p.Entry)
	if !c.includes(p.Index, leaf, p.Proof) {
		return leaf, fail(Damaged, "%s is not proved to be in the checkpoint", what)
	}
	return leaf, nil
}

func (h Handover) equal(other Handover) bool {
	return h.Index == other.Index && h.Checkpoint == other.Checkpoint &&
		bytes.Equal(h.Entry, other.Entry) && slices.EqualFunc(h.Proof, other.Proof, bytes.Equal)
}

func (h Handover) clone() Handover {
	h.Entry, h.Proof = bytes.Clone(h.Entry), slices.Clone(h.Proof)
	for i, hash := range h.Proof {
		h.Proof[i] = bytes.Clone(hash)
	}
	return h
}

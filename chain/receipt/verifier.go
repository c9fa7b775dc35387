package receipt

import (
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// A Verifier checks many receipts against one trust. It remembers a bounded
// number of checkpoints, handovers and keys that it has checked, which saves
// time and never changes an answer: no receipt extends its trust. It is safe
// for concurrent use.
type Verifier struct {
	trust       *Trust
	checkpoints memo[signedIn, Checkpoint]
	handovers   memo[signedIn, *term]
	keys        memo[[32]byte, *entry.Key]
}

// signedIn is a checkpoint as one line of handovers would have it checked. The
// term is part of the key, so what one line accepts says nothing for another.
type signedIn struct {
	term *term
	note string
}

// NewVerifier returns a verifier that believes t and nothing else.
func NewVerifier(t *Trust) *Verifier {
	return &Verifier{
		trust:       t,
		checkpoints: newMemo[signedIn, Checkpoint](256),
		handovers:   newMemo[signedIn, *term](256),
		keys:        newMemo[[32]byte, *entry.Key](16384),
	}
}

// Trust returns what v believes.
func (v *Verifier) Trust() *Trust { return v.trust }

// Open proves a receipt for an entry of any kind, and returns the entry and the
// checkpoint that it is in. The error is an [*Error].
func Open(r *Receipt, t *Trust) (*entry.Entry, Checkpoint, error) {
	return (&Verifier{trust: t}).Open(r)
}

// Open is like the function [Open].
func (v *Verifier) Open(r *Receipt) (*entry.Entry, Checkpoint, error) {
	o, err := v.open(r)
	if err != nil {
		return nil, Checkpoint{}, err
	}
	return o.entry, o.checkpoint, nil
}

// opened is all that a receipt proves. What judges a message sees only this.
type opened struct {
	checkpoint Checkpoint
	index      uint64
	entry      *entry.Entry
	// key, if the receipt has one, is the key that the entry names.
	key *entry.Key
}

func (v *Verifier) open(r *Receipt) (opened, *Error) {
	if r == nil {
		return opened{}, fail(NotLogged, "there is no receipt")
	}
	extended, err := v.extend(r.Handovers)
	if err != nil {
		return opened{}, err
	}
	o := opened{index: r.Index}
	if o.checkpoint, err = v.checkpoint(extended, r.Checkpoint); err != nil {
		return opened{}, err
	}
	if _, err = r.provedIn(o.checkpoint, "the entry"); err != nil {
		return opened{}, err
	}
	if err = v.checkPin(extended, o.checkpoint, r.Consistency); err != nil {
		return opened{}, err
	}
	if o.entry, err = parseEntry(r.Entry); err != nil {
		return opened{}, err
	}
	if r.Key != nil {
		if o.key, err = v.key(o, r.Key); err != nil {
			return opened{}, err
		}
	}
	return o, nil
}

// extend follows a line of handovers from the genesis, and returns v's trust
// with those that go beyond it.
func (v *Verifier) extend(all []Handover) (*Trust, *Error) {
	terms := slices.Clip(v.trust.terms)
	for i, h := range all {
		number := i + 1
		pinned := number < len(terms)
		if pinned && h.equal(terms[number].handover) {
			continue
		}
		// A pinned handover may come with other signatures; they are checked too.
		next, err := v.follow(terms[i], number, h)
		if err != nil {
			return nil, fail(err.Code, "handover %d: %s", number, err.Detail)
		}
		if !pinned {
			terms = append(terms, next)
		} else if seal := terms[number].seal; next.seal.Size != seal.Size || next.seal.Root != seal.Root {
			return nil, fail(Retired, "handover %d is not the one that the trust file pins, so its signers have sealed two histories", number)
		}
	}
	if len(terms) == len(v.trust.terms) {
		return v.trust, nil
	}
	extended := *v.trust
	extended.terms = terms
	return &extended, nil
}

func (v *Verifier) follow(from *term, number int, h Handover) (*term, *Error) {
	id := signedIn{from, h.Checkpoint}
	if next, ok := v.handovers.get(id); ok && next.handover.equal(h) {
		return next, nil
	}
	next, err := from.next(v.trust.ledger, number, h)
	if err == nil {
		v.handovers.add(id, next)
	}
	return next, err
}

// checkpoint checks a note against the validators that t has for its size.
func (v *Verifier) checkpoint(t *Trust, note string) (Checkpoint, *Error) {
	// The newest term stands for the whole line, since each term has one past.
	id := signedIn{t.newest(), note}
	if c, ok := v.checkpoints.get(id); ok {
		return c, nil
	}
	claimed, _, splitErr := checkpoint.Split([]byte(note))
	if splitErr != nil {
		return Checkpoint{}, fail(Damaged, "%v", splitErr)
	}
	if claimed.Ledger != t.ledger {
		return Checkpoint{}, fail(AnotherLedger, "the checkpoint is of %.150q, and the trust file is for %q", claimed.Ledger, t.ledger)
	}
	n := t.termOf(claimed.Size)
	c, err := t.terms[n].open(note)
	if err == nil {
		v.checkpoints.add(id, c)
		return c, nil
	}
	if err.Code == TooFewValidators {
		err = t.explainShortfall(n, note, err)
	}
	return Checkpoint{}, err
}

// explainShortfall looks for the reason why term n has no quorum on a note.
func (t *Trust) explainShortfall(n int, note string, shortfall *Error) *Error {
	for earlier := n - 1; earlier >= 0; earlier-- {
		if c, err := t.terms[earlier].open(note); err == nil {
			return fail(Retired, "the checkpoint has size %d, and the validators that signed it handed over at size %d",
				c.Size, t.terms[earlier+1].seal.Size)
		}
	}
	if n == len(t.terms)-1 {
		return fail(TooFewValidators, "%s; if the validators have changed, the receipt or the trust file must hold the handovers", shortfall.Detail)
	}
	return shortfall
}

// checkPin holds a checkpoint of retired validators to what they sealed. Only
// the trust file can demand that, since a forger would leave the handover out of
// the receipt; but a proof that is offered is always checked.
func (v *Verifier) checkPin(extended *Trust, c Checkpoint, consistency [][]byte) *Error {
	if _, demanded := v.trust.pin(c.Size); !demanded && len(consistency) == 0 {
		return nil
	}
	seal, ok := extended.pin(c.Size)
	switch {
	case !ok:
		return fail(Damaged, "it has a consistency proof, but neither it nor the trust file has the handover that the proof leads to")
	case seal.extends(c, consistency):
		return nil
	case len(consistency) == 0 && c.Size < seal.Size:
		return fail(Retired, "they handed over at size %d, and the receipt has no consistency proof to that; fetch it again from any node", seal.Size)
	}
	return fail(Retired, "the checkpoint is not proved to be part of the log that they handed over at size %d", seal.Size)
}

// key proves the registration of the key that the opened entry names.
func (v *Verifier) key(o opened, p *Proved) (*entry.Key, *Error) {
	if o.entry.Message == nil || o.entry.Message.Signature == nil {
		return nil, fail(Damaged, "it has a key, but its entry is not of a signed message")
	}
	leaf, err := p.provedIn(o.checkpoint, "the key")
	if err != nil {
		return nil, err
	}
	key, known := v.keys.get(leaf)
	if !known {
		e, err := parseEntry(p.Entry)
		if err != nil {
			return nil, err
		}
		if e.Kind != entry.KindKey {
			return nil, fail(Damaged, "in place of a key it has a %s entry", e.Kind)
		}
		key = e.Key
		v.keys.add(leaf, key)
	}
	if key.Key.ID() != o.entry.Message.Signature.Key {
		return nil, fail(Damaged, "its key is not the one that its entry names")
	}
	if p.Index > o.index && o.entry.Standing != entry.UnknownKey {
		return nil, fail(Damaged, "its key was registered after the message was logged")
	}
	return key, nil
}

// A memo is a bounded cache. The zero memo remembers nothing.
type memo[K comparable, V any] struct{ cache *lru.Cache[K, V] }

func newMemo[K comparable, V any](size int) memo[K, V] {
	cache, _ := lru.New[K, V](size) // it fails only for a size below one
	return memo[K, V]{cache}
}

func (m memo[K, V]) get(key K) (value V, ok bool) {
	if m.cache == nil {
		return value, false
	}
	return m.cache.Get(key)
}

func (m memo[K, V]) add(key K, value V) {
	if m.cache != nil {
		m.cache.Add(key, value)
	}
}

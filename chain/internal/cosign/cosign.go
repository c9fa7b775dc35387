// Package cosign gathers validators' signatures on the trees that a node has
// committed, until a quorum has signed one.
//
// Nodes tell each other all that they know of a tree as one signed note, and
// repeat it, so a lost message costs only time and any node can relay.
package cosign

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	cosig "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// How many of its own trees a node keeps gathering for, and how many notes it
// holds for each peer that is ahead of it.
const (
	maxTallies = 256
	maxEarly   = 32
)

// A Certified tree has been signed by a quorum.
type Certified struct {
	checkpoint.Tree
	// Time is when a quorum last vouched for this tree or a smaller one. It never goes
	// back, or one validator with old timestamps could make a node seem out of date.
	Time time.Time
	// Note has the quorum's cosignatures and this node's log signature.
	Note []byte
}

// Config connects a collector to its node.
type Config struct {
	LogSigner checkpoint.Signer
	// Past returns the tree that the node's log had at an earlier size, and the
	// signers for that size.
	Past func(size uint64) (checkpoint.Tree, *checkpoint.Signers, error)
	// Advanced is told when a larger tree is certified. No lock is held.
	Advanced func(Certified)
}

// A Collector is safe for concurrent use.
type Collector struct {
	cfg Config

	mu      sync.Mutex
	tallies []*tally // by size; the last is the log as it stands
	early   map[string][]rumour
	best    Certified
	noteAt  time.Time // the time of best's note
	changed chan struct{}
	heard   map[string]time.Time
}

type tally struct {
	tree        checkpoint.Tree
	signers     *checkpoint.Signers
	own         *checkpoint.Signer // nil unless this node is among the validators
	byValidator map[string]checkpoint.Cosignature
	logLine     note.Signature
}

// A rumour is a note whose signatures have not been checked.
type rumour struct {
	tree       checkpoint.Tree
	signatures []note.Signature
}

// New returns a collector. Committed must be its first call.
func New(cfg Config) *Collector {
	return &Collector{cfg: cfg, early: map[string][]rumour{}, changed: make(chan struct{}), heard: map[string]time.Time{}}
}

// Committed announces that the log durably has a larger tree. If own is not nil
// it signs the tree, and the note to pass on is returned.
func (c *Collector) Committed(tree checkpoint.Tree, signers *checkpoint.Signers, own *checkpoint.Signer) (signed []byte, err error) {
	defer c.lock()()
	t := &tally{tree: tree, signers: signers, own: own, byValidator: map[string]checkpoint.Cosignature{}}
	c.tallies = append(c.tallies[max(len(c.tallies)+1-maxTallies, 0):], t)
	if own != nil {
		if err := c.sign(t); err != nil {
			return nil, err
		}
		signed = t.note()
	}
	for peer, rumours := range c.early {
		c.early[peer] = slices.DeleteFunc(rumours, func(r rumour) bool {
			if r.tree.Size > tree.Size {
				return false
			}
			_ = c.merge(r) // its sender is no longer there to blame
			return true
		})
	}
	return signed, nil
}

// Renew signs the present tree again, so that an idle ledger shows that it is
// alive. It returns the notes that peers should have.
func (c *Collector) Renew() ([][]byte, error) {
	defer c.lock()()
	if t := c.present(); t.own != nil {
		if err := c.sign(t); err != nil {
			return nil, err
		}
	}
	return c.notes(), nil
}

// Notes returns the notes that peers should have.
func (c *Collector) Notes() [][]byte {
	defer c.lock()()
	return c.notes()
}

func (c *Collector) notes() (notes [][]byte) {
	t := c.present()
	if c.best.Size > 0 && c.best.Size != t.tree.Size {
		notes = append(notes, c.best.Note)
	}
	if len(t.byValidator) > 0 {
		notes = append(notes, t.note())
	}
	return notes
}

// A ForkError means that a peer's note states another root for a size that this
// node has committed. Note is the evidence.
type ForkError struct{ Note []byte }

func (e *ForkError) Error() string {
	return "it holds a checkpoint that contradicts this node's log:\n" + string(e.Note)
}

// Receive takes a peer's note. An error means that the peer is at fault.
func (c *Collector) Receive(peer string, signed []byte) error {
	tree, signatures, err := checkpoint.Split(signed)
	if err != nil {
		return err
	}
	r := rumour{tree, signatures}
	defer c.lock()()
	if tree.Size <= c.present().tree.Size {
		return c.merge(r)
	}
	// Keeping the oldest means that a node which always lags still gets to use some.
	waiting := c.early[peer]
	c.early[peer] = append(waiting[:min(len(waiting), maxEarly-1)], r)
	return nil
}

func (c *Collector) merge(r rumour) error {
	if r.tree.Size < c.best.Size {
		return nil
	}
	t, err := c.tallyFor(r.tree.Size)
	if err != nil {
		return nil //nolint:nilerr // this node's trouble, and its commit path reports it
	}
	if r.tree != t.tree {
		return &ForkError{Note: r.tree.Note(r.signatures...)}
	}
	for _, signature := range r.signatures {
		if !t.wants(signature) {
			continue
		}
		cosignature, counts, err := t.signers.Check(t.tree, signature)
		if err != nil {
			return err
		}
		if counts {
			c.add(t, cosignature)
		}
	}
	return c.certify(t)
}

// tallyFor returns a throw-away tally for a size that this node did not stop at,
// or has forgotten, so that only a note with a whole quorum can certify it.
func (c *Collector) tallyFor(size uint64) (*tally, error) {
	at, found := slices.BinarySearchFunc(c.tallies, size, func(t *tally, size uint64) int { return cmp.Compare(t.tree.Size, size) })
	if found {
		return c.tallies[at], nil
	}
	tree, signers, err := c.cfg.Past(size)
	return &tally{tree: tree, signers: signers, byValidator: map[string]checkpoint.Cosignature{}}, err
}

// wants spares the check of a log signature, or of a cosignature no newer than one in hand.
func (t *tally) wants(signature note.Signature) bool {
	at, err := cosig.CoSigV1Timestamp(signature)
	known, ok := t.byValidator[signature.Name]
	return err == nil && (!ok || at.After(known.Time))
}

func (c *Collector) sign(t *tally) error {
	signature, err := t.own.Sign(t.tree)
	if err != nil {
		return err
	}
	at, err := cosig.CoSigV1Timestamp(signature)
	if err != nil {
		return err
	}
	c.add(t, checkpoint.Cosignature{Signature: signature, Time: at.UTC()})
	return c.certify(t)
}

func (c *Collector) add(t *tally, cosignature checkpoint.Cosignature) {
	t.byValidator[cosignature.Name] = cosignature
	at := cosignature.Time
	if now := time.Now().UTC(); at.After(now) {
		at = now // or its signer would count as alive until then
	}
	if at.After(c.heard[cosignature.Name]) {
		c.heard[cosignature.Name] = at
	}
}

func (c *Collector) certify(t *tally) (err error) {
	at, ok := t.signers.Quorum(t.byValidator)
	if !ok || t.tree.Size == c.best.Size && !at.After(c.noteAt) {
		return nil
	}
	if t.logLine.Name == "" {
		if t.logLine, err = c.cfg.LogSigner.Sign(t.tree); err != nil {
			return err
		}
	}
	if c.noteAt = at; at.Before(c.best.Time) {
		at = c.best.Time
	}
	c.best = Certified{Tree: t.tree, Time: at, Note: t.note(t.logLine)}
	close(c.changed)
	c.changed = make(chan struct{})
	return nil
}

func (t *tally) note(more ...note.Signature) []byte {
	var signatures []note.Signature
	for _, name := range slices.Sorted(maps.Keys(t.byValidator)) {
		signatures = append(signatures, t.byValidator[name].Signature)
	}
	return t.tree.Note(append(signatures, more...)...)
}

func (c *Collector) present() *tally { return c.tallies[len(c.tallies)-1] }

// lock takes the mutex. What it returns releases it, and then reports any advance.
func (c *Collector) lock() (unlock func()) {
	c.mu.Lock()
	before := c.best.Size
	return func() {
		best := c.best
		c.mu.Unlock()
		if best.Size > before {
			c.cfg.Advanced(best)
		}
	}
}

// Best returns the largest certified tree. Its size is 0 if there is none yet.
func (c *Collector) Best() Certified {
	defer c.lock()()
	return c.best
}

// Await returns as soon as a tree of at least the given size is certified.
func (c *Collector) Await(ctx context.Context, size uint64) (Certified, error) {
	for {
		c.mu.Lock()
		best, changed := c.best, c.changed
		c.mu.Unlock()
		if best.Size >= max(size, 1) {
			return best, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Certified{}, context.Cause(ctx)
		}
	}
}

// LastSigned returns the time of a validator's newest known cosignature, by its own clock.
func (c *Collector) LastSigned(validator string) time.Time {
	defer c.lock()()
	return c.heard[validator]
}

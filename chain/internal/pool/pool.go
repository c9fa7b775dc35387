// Package pool holds admitted transactions until a block decides them.
//
// It stands in for CometBFT's mempool, which knows nothing of members: here each
// has a bounded share, and blocks take from them in turn, so that one member's
// flood delays only that member. It also keeps each transaction as it was checked,
// so that committing it does not verify and unpack it again.
package pool

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
)

// Limits, in bytes of memory. A member that holds nothing may always add one transaction.
const (
	memberShare = 24 << 20
	capacity    = 96 << 20
	// leastWeight charges a small statement for the signature that it costs.
	leastWeight = 16 << 10
)

// ErrFull means that the member must wait for some of its transactions to be decided.
var ErrFull = errors.New("too many of this member's writes are waiting for a block")

// A Pending transaction waits in the pool.
type Pending struct {
	Tx    *contracts.Tx
	Bytes []byte

	member string
	weight int

	decided chan struct{}
	index   uint64
	err     error
}

// Decided is closed once the transaction has left the pool.
func (p *Pending) Decided() <-chan struct{} { return p.decided }

// Result returns what was passed to Decide.
func (p *Pending) Result() (index uint64, err error) { return p.index, p.err }

// A Pool is safe for concurrent use.
type Pool struct {
	mu sync.Mutex
	// byBytes is keyed by the whole encoding, not by what is signed, or a
	// damaged copy of a transaction could be decided in its stead.
	byBytes map[string]*Pending
	// byID keeps one copy of what was signed: anyone can encode it in many ways,
	// and each would be charged to its signer.
	byID map[[32]byte]*Pending
	// queues is in the order in which members are next served.
	queues []*queue
	weight int
}

type queue struct {
	member  string
	pending []*Pending
	weight  int
	// The queue is overdue if its first transaction is still there at resend.
	resend time.Time
	pause  time.Duration
}

func (q *queue) wait(now time.Time, pause time.Duration) { q.resend, q.pause = now.Add(pause), pause }

// New returns an empty pool.
func New() *Pool {
	return &Pool{byBytes: map[string]*Pending{}, byID: map[[32]byte]*Pending{}}
}

// Find returns the pending transaction with these very bytes, or nil.
func (p *Pool) Find(encoded []byte) *Pending {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byBytes[string(encoded)]
}

// Add queues an admitted transaction, or returns its twin if that is waiting
// already. A seal belongs to no member, and one at a time is enough.
func (p *Pool) Add(tx *contracts.Tx, member string) (_ *Pending, added bool, err error) {
	id, encoded := tx.ID(), tx.Bytes()
	p.mu.Lock()
	defer p.mu.Unlock()
	if twin := p.byID[id]; twin != nil {
		return twin, false, nil
	}
	weight := max(tx.Weight()+2*len(encoded), leastWeight)
	q := p.queueOf(member)
	switch {
	case q == nil:
		q = &queue{member: member}
		q.wait(time.Now(), firstPause)
		p.queues = append(p.queues, q)
	case tx.IsSeal():
		return q.pending[0], false, nil
	case q.weight+weight > memberShare || p.weight+weight > capacity:
		return nil, false, ErrFull
	}
	pending := &Pending{Tx: tx, Bytes: encoded, member: member, weight: weight, decided: make(chan struct{})}
	p.byBytes[string(encoded)], p.byID[id] = pending, pending
	q.pending = append(q.pending, pending)
	q.weight += weight
	p.weight += weight
	return pending, true, nil
}

func (p *Pool) queueOf(member string) *queue {
	for _, q := range p.queues {
		if q.member == member {
			return q
		}
	}
	return nil
}

// Decide removes a transaction and releases those who wait for it. Only the
// first decision counts.
func (p *Pool) Decide(pending *Pending, index uint64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byBytes[string(pending.Bytes)] != pending {
		return
	}
	delete(p.byBytes, string(pending.Bytes))
	delete(p.byID, pending.Tx.ID())
	q := p.queueOf(pending.member)
	at := slices.Index(q.pending, pending)
	if at == 0 {
		q.wait(time.Now(), firstPause)
	}
	q.pending = slices.Delete(q.pending, at, at+1)
	q.weight -= pending.weight
	p.weight -= pending.weight
	if len(q.pending) == 0 {
		p.queues = slices.DeleteFunc(p.queues, func(other *queue) bool { return other == q })
	}
	pending.index, pending.err = index, err
	close(pending.decided)
}

// Has reports whether Take would return anything.
func (p *Pool) Has(onlySeal bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if onlySeal {
		return p.queueOf("") != nil
	}
	return len(p.queues) > 0
}

// Take returns transactions for a block, one from each member in turn, and leaves
// them in the pool. The first may be larger than maxBytes.
func (p *Pool) Take(onlySeal bool, maxCount, maxBytes int) [][]byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q := p.queueOf(""); onlySeal && q != nil {
		return [][]byte{q.pending[0].Bytes}
	}
	if onlySeal || len(p.queues) == 0 {
		return nil
	}
	// Whoever came first in this block comes last in the next.
	defer func() { p.queues = append(p.queues[1:], p.queues[0]) }()
	var txs [][]byte
	for depth := 0; len(txs) < len(p.byBytes); depth++ {
		for _, q := range p.queues {
			if depth >= len(q.pending) {
				continue
			}
			encoded := q.pending[depth].Bytes
			if maxBytes -= len(encoded); len(txs) == maxCount || maxBytes < 0 && len(txs) > 0 {
				return txs
			}
			txs = append(txs, encoded)
		}
	}
	return txs
}

// All returns every waiting transaction.
func (p *Pool) All() []*Pending {
	p.mu.Lock()
	defer p.mu.Unlock()
	var all []*Pending
	for _, q := range p.queues {
		all = append(all, q.pending...)
	}
	return all
}

const (
	firstPause   = 3 * time.Second
	longestPause = 12 * time.Second
)

// Overdue returns the transactions of each member whose oldest has waited so long
// that the validators may not have it, and then doubles the wait. A queue that
// moves is never overdue, however long: resending it would only add to the load.
func (p *Pool) Overdue(now time.Time) (overdue []*Pending) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, q := range p.queues {
		if !now.Before(q.resend) {
			q.wait(now, min(2*q.pause, longestPause))
			overdue = append(overdue, q.pending...)
		}
	}
	return overdue
}

// Weight returns the bytes that the pool is charged with.
func (p *Pool) Weight() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.weight
}

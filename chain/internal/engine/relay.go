package engine

import (
	"cmp"
	"sync"
	"time"

	"github.com/cometbft/cometbft/p2p"
	cmtcons "github.com/cometbft/cometbft/proto/tendermint/consensus"
)

// A thriftyReactor keeps nodes from sending each other a block that its proposer
// is already sending to all of them. CometBFT relays each part at once, to every
// peer that it has not sent it to, which among four nodes triples the traffic.
//
// It only delays relaying, as a slow link would, so consensus stays safe and live.
type thriftyReactor struct {
	p2p.Reactor
	// holdOff is how long the proposer has to reach a peer by itself.
	holdOff time.Duration
	// pause is how long to wait before CometBFT tries again.
	pause time.Duration

	mu sync.Mutex
	// arrivals has, by height modulo its length, when a round's first part came.
	arrivals [4]arrival
}

type arrival struct {
	height int64
	round  int32
	at     time.Time
}

func (r *thriftyReactor) InitPeer(p p2p.Peer) p2p.Peer {
	r.Reactor.InitPeer(thriftyPeer{p, r})
	return p
}

func (r *thriftyReactor) Receive(e p2p.Envelope) {
	if part, ok := e.Message.(*cmtcons.BlockPart); ok {
		r.mu.Lock()
		// The part has not been checked. Were any round to restart the wait, a faulty
		// peer could prolong it for ever; as it is, a false one only turns it off.
		if a, _ := r.arrivalOf(part); cmp.Or(cmp.Compare(part.Height, a.height), cmp.Compare(part.Round, a.round)) > 0 {
			*a = arrival{part.Height, part.Round, time.Now()}
		}
		r.mu.Unlock()
	}
	r.Reactor.Receive(e)
}

func (r *thriftyReactor) arrivalOf(part *cmtcons.BlockPart) (_ *arrival, known bool) {
	a := &r.arrivals[uint64(part.Height)%uint64(len(r.arrivals))]
	return a, a.height == part.Height && a.round == part.Round
}

// holdsBack is false for a block that this node proposed or has had for a while,
// and for one of a single part, which costs little.
func (r *thriftyReactor) holdsBack(part *cmtcons.BlockPart) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	a, known := r.arrivalOf(part)
	return known && part.Part.Proof.Total > 1 && time.Since(a.at) < r.holdOff
}

type thriftyPeer struct {
	p2p.Peer
	reactor *thriftyReactor
}

// Send refuses a part that is held back, as a full queue would. CometBFT tries
// again until the peer has moved on.
func (p thriftyPeer) Send(e p2p.Envelope) bool {
	if part, ok := e.Message.(*cmtcons.BlockPart); ok && p.reactor.holdsBack(part) {
		time.Sleep(p.reactor.pause)
		return false
	}
	return p.Peer.Send(e)
}

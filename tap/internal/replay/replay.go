// Package replay remembers which signed messages a subscriber has handled.
//
// Its memory is bounded, and whatever it forgets counts as handled: running out
// of room can make a late message look old, but never an old one look new.
package replay

import (
	"crypto/sha256"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/counterfoil/counterfoil/pki"
)

// Limits on what is remembered.
const (
	MaxStreams = 1 << 16 // A stream is one key's run on one topic.
	MaxHoles   = 32      // Ranges of numbers that a stream may still fill in late.
)

// A Mark is a message's place in its stream. It holds no topic, as that may name a person.
type Mark struct {
	Key    pki.KeyID
	Stream [16]byte
	Seq    uint64
	Millis int64 // The signed time.
}

// MarkOf returns the mark of a message. Only a verified message's means anything.
func MarkOf(m *pki.Message) Mark {
	sum := sha256.Sum256(slices.Concat(m.Key[:], m.Run[:], []byte(m.Topic)))
	return Mark{Key: m.Key, Stream: [16]byte(sum[:]), Seq: m.Seq, Millis: m.Time.UnixMilli()}
}

// A Finding is what a Guard knows of a message.
type Finding int

// The findings.
const (
	New       Finding = iota
	Seen              // It was handled.
	Forgotten         // It is older than what is remembered, and may have been.
)

type span struct{ First, Last uint64 }

type stream struct {
	ID      [16]byte
	Key     pki.KeyID
	Highest uint64
	Holes   []span // Numbers below Highest not yet seen, in ascending order.
	Dropped uint64 // Holes up to here were given up.
	Latest  int64  // The latest signed time.
	Floor   int64  // The key's floor when this record began.
}

// A Guard is the memory. It is not safe for concurrent use.
type Guard struct {
	streams *simplelru.LRU[[16]byte, *stream]
	// floors holds, for each key, the first time that none of its forgotten
	// streams reached. Only keys on the ledger get here, and each moves only its own.
	floors  map[pki.KeyID]int64
	journal *journal
}

// NewGuard returns a Guard that lasts as long as the process.
func NewGuard() *Guard { return newGuard(MaxStreams) }

func newGuard(streams int) *Guard {
	g := &Guard{floors: map[pki.KeyID]int64{}}
	// The only error is for a size below 1.
	g.streams, _ = simplelru.NewLRU(streams, func(_ [16]byte, s *stream) {
		g.floors[s.Key] = max(g.floors[s.Key], s.Latest+1)
	})
	return g
}

// Check looks a message up, and changes nothing. For a new one it also counts the
// numbers that it skips in a stream already known.
func (g *Guard) Check(m Mark) (f Finding, skipped uint64) {
	s, known := g.streams.Peek(m.Stream)
	switch {
	case !known && m.Millis < g.floors[m.Key], known && m.Millis < s.Floor:
		return Forgotten, 0
	case !known:
		return New, 0
	case m.Seq > s.Highest:
		return New, m.Seq - s.Highest - 1
	case s.hole(m.Seq) >= 0:
		return New, 0
	case m.Seq <= s.Dropped:
		return Forgotten, 0
	}
	return Seen, 0
}

// Record notes that a message was handled.
func (g *Guard) Record(m Mark) error {
	if f, _ := g.Check(m); f != New {
		return nil
	}
	g.apply(m)
	return g.save(m)
}

func (g *Guard) apply(m Mark) {
	s, known := g.streams.Get(m.Stream)
	if !known {
		s = &stream{ID: m.Stream, Key: m.Key, Floor: g.floors[m.Key]}
		g.streams.Add(m.Stream, s)
	}
	s.Latest = max(s.Latest, m.Millis)
	if m.Seq > s.Highest {
		s.Holes = append(s.Holes, span{s.Highest + 1, m.Seq})
		s.Highest = m.Seq
	}
	if i := s.hole(m.Seq); i >= 0 {
		rest := []span{{s.Holes[i].First, m.Seq - 1}, {m.Seq + 1, s.Holes[i].Last}}
		rest = slices.DeleteFunc(rest, func(h span) bool { return h.First > h.Last })
		s.Holes = slices.Replace(s.Holes, i, i+1, rest...)
	}
	if len(s.Holes) > MaxHoles {
		s.Dropped = s.Holes[0].Last
		s.Holes = slices.Delete(s.Holes, 0, 1)
	}
}

func (s *stream) hole(seq uint64) int {
	return slices.IndexFunc(s.Holes, func(h span) bool { return h.First <= seq && seq <= h.Last })
}

// sound reports whether the holes are in order, apart and below Highest. A number in
// two of them would be new twice.
func (s *stream) sound() bool {
	var before uint64
	for _, h := range s.Holes {
		if h.First <= before || h.First > h.Last || h.Last >= s.Highest {
			return false
		}
		before = h.Last
	}
	return len(s.Holes) <= MaxHoles
}

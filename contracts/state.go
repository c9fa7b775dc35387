package contracts

import (
	"fmt"
	"iter"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// State is the rules' memory, a function of the log alone.
//
// Its methods return no errors. An implementation that meets one must remember
// it, and then neither commit nor answer with anything that it computed.
type State interface {
	// Get returns nil for an absent key. The rules never change what it returns.
	Get(key string) []byte
	// Scan yields the keys that have the prefix, in ascending order.
	Scan(prefix string) iter.Seq2[string, []byte]
}

// A Ledger is the state and the log that the rules write to. Reads see earlier
// writes, and the writes of one [Rules.Apply] must become durable together.
type Ledger interface {
	State
	// Set may keep value, which is never empty.
	Set(key string, value []byte)
	// Append copies an entry into the log and returns its index.
	Append(entry []byte) uint64
	// Size returns the number of entries.
	Size() uint64
	// Root returns the RFC 6962 root hash of all entries.
	Root() [32]byte
}

// The state's keys. Parts are joined by a space, which no name or id can hold,
// and numbers are padded so that they scan in order. Values are JSON.
const (
	atHead   = "head"   // head
	atRoster = "roster" // entry.Roster

	inMembers   = "member "   // Member
	inSubjects  = "subject "  // Subject
	inProposals = "proposal " // Proposal
	inHandovers = "handover " // the entry's index
)

func atMember(name string) string      { return inMembers + name }
func atSubject(name string) string     { return inSubjects + name }
func atProposal(id uint64) string      { return inProposals + padded(id) }
func atHandover(number uint64) string  { return inHandovers + padded(number) }
func atKey(id pki.KeyID) string        { return "key " + id.String() }         // KeyTerms
func atPublicKey(id pki.KeyID) string  { return "public " + id.String() }      // pki.PublicKey
func inHistory(id pki.KeyID) string    { return "event " + id.String() + " " } // KeyEvent, by index
func inKeysOf(subject string) string   { return "holds " + subject + " " }     // pki.KeyID, by index
func atNodeKey(k entry.NodeKey) string { return fmt.Sprintf("nodekey %x", k[:]) }
func atSaid(subject, id string) string { return "said " + subject + " " + id } // said

func inErasures(id entry.SecretID) string { return fmt.Sprintf("erased %x ", id[:]) } // Erasure, by subject

func atBatch(subject, spool string, number uint64) string { // said
	return "batch " + subject + " " + spool + " " + padded(number)
}

func padded(n uint64) string { return fmt.Sprintf("%016x", n) }

// head is what every input needs to know about the ledger.
type head struct {
	Ledger    string    `json:"ledger"`
	Rules     int       `json:"rules"`
	Time      time.Time `json:"time"`
	Handovers uint64    `json:"handovers,omitzero"`
	Pending   *pending  `json:"pending,omitzero"`
}

// pending is a handover that awaits its seal.
type pending struct {
	Index    uint64       `json:"index"`
	Root     Digest       `json:"root"`
	Outgoing entry.Roster `json:"outgoing"`
}

// clock returns the time at which an input given now is judged and logged. It
// is one that an entry can hold, so that a replay judges at the very same time.
func (h head) clock(now time.Time) time.Time {
	if now.Before(h.Time) {
		return h.Time
	}
	return time.UnixMilli(now.UnixMilli()).UTC()
}

// said remembers where something was logged, and a hash of what it was.
type said struct {
	Index   uint64 `json:"index"`
	Content Digest `json:"content"`
}

func load[T any](s State, key string) (record T, found bool) {
	value := s.Get(key)
	if value == nil {
		return record, false
	}
	return decode[T](key, value), true
}

func loadAll[T any](s State, prefix string) []T {
	var records []T
	for key, value := range s.Scan(prefix) {
		records = append(records, decode[T](key, value))
	}
	return records
}

// decode reads back what the rules wrote, so no input can make it fail; only
// damaged storage can. Stopping is then the one safe course: to carry on as if
// the record were absent would un-revoke a key or un-spend an id.
func decode[T any](key string, value []byte) (record T) {
	if err := strictjson.Unmarshal(value, &record); err != nil {
		panic(fmt.Sprintf("contracts: the stored state is damaged at %q; restore the node from a backup or its peers: %v", key, err))
	}
	return record
}

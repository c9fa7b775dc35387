package contracts

import (
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// A View reads the state. What it returns is the caller's to keep.
type View struct{ State }

func (v View) loadHead() head {
	h, _ := load[head](v, atHead)
	return h
}

// Ledger returns the ledger's name, or "" before the genesis.
func (v View) Ledger() string { return v.loadHead().Ledger }

// Rules returns the version of the rules in force.
func (v View) Rules() int { return v.loadHead().Rules }

// Time returns the time of the newest entry.
func (v View) Time() time.Time { return v.loadHead().Time }

// Roster returns the newest roster, even if its handover awaits the seal.
func (v View) Roster() entry.Roster {
	roster, _ := load[entry.Roster](v, atRoster)
	return roster
}

// PendingHandover returns the handover entry that awaits its seal, if one does,
// and the roster whose validators must sign the checkpoint of size index+1.
func (v View) PendingHandover() (index uint64, outgoing entry.Roster, ok bool) {
	if p := v.loadHead().Pending; p != nil {
		return p.Index, p.Outgoing, true
	}
	return 0, nil, false
}

// Handovers returns the index of each handover entry in order, a pending one
// included. The seal of each is the entry after it.
func (v View) Handovers() []uint64 { return loadAll[uint64](v, inHandovers) }

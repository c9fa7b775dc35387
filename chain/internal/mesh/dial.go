package mesh

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/cometbft/cometbft/p2p"
)

const (
	reviewEvery  = 100 * time.Millisecond
	longestPause = 2 * time.Second
)

// A dial is the attempts to reach one absent node.
type dial struct {
	running  bool
	failures int
	next     time.Time
}

// review has the connections looked at without delay.
func (m *Mesh) review() {
	select {
	case m.poke <- struct{}{}:
	default:
	}
}

// maintain replaces CometBFT's redialling, which backs off for hours and knows
// nothing of a roster that changes.
func (m *Mesh) maintain() {
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	for {
		m.dropUnwanted()
		m.dialAbsent()
		select {
		case <-m.stop:
			return
		case <-m.poke:
		case <-ticker.C:
		}
	}
}

func (m *Mesh) dropUnwanted() {
	for _, p := range m.sw.Peers().Copy() {
		if _, ok := m.lookup(p.ID()); !ok || silent(p) || m.slot.outdated(p) || m.stopping() {
			m.sw.StopPeerGracefully(p)
		}
	}
}

func (m *Mesh) stopping() bool {
	select {
	case <-m.stop:
		return true
	default:
		return false
	}
}

func (m *Mesh) dialAbsent() {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	for id, n := range m.admitted {
		address := cmp.Or(m.cfg.Addresses[n.Name], n.Address)
		d := m.dials[id]
		if address == "" || m.sw.Peers().Has(id) {
			// A node that turns this one away does so just after connecting.
			if d != nil && now.Sub(d.next) > longestPause {
				delete(m.dials, id)
			}
			continue
		}
		if d == nil {
			d = &dial{}
			// Two nodes that dial each other at once each refuse the other's
			// connection as a duplicate, so one of them holds back.
			if m.self > id {
				d.next = now.Add(reviewEvery)
			}
			m.dials[id] = d
		}
		if !d.running && !now.Before(d.next) {
			d.running = true
			go m.dial(d, id, n.Name, address)
		}
	}
}

func (m *Mesh) dial(d *dial, id p2p.ID, name, address string) {
	target, err := p2p.NewNetAddressString(p2p.IDAddressString(id, address))
	if err == nil {
		err = m.sw.DialPeerWithAddress(target)
	}
	if m.stopping() {
		// Close does not wait for dials, which may hang on a name server.
		m.dropUnwanted()
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	d.running = false
	d.failures++
	pause := min(reviewEvery<<min(d.failures, 8), longestPause)
	d.next = time.Now().Add(pause/2 + rand.N(pause/2))
	const worthReporting = 5
	if d.failures == worthReporting {
		m.cfg.Logger.Warn("cannot stay connected to a node; still trying", "peer", name, "address", address, "error", err)
	}
}

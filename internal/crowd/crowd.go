// Package crowd bounds a server's connections without letting anyone fill it.
//
// A server that stops accepting at its limit belongs to whoever got there first.
// A [Crowd] always accepts, and makes room by closing a connection of the source
// that has the most. So a flood displaces only itself.
package crowd

import (
	"container/list"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// MaxConnections is the limit of a server that anyone may call.
const MaxConnections = 8192

// A Crowd is a set of connections. It is safe for concurrent use.
type Crowd struct {
	limit int

	mu      sync.Mutex
	places  map[net.Conn]place
	sources map[netip.Prefix]*source
}

// A source's connections are listed from the one that has been so the longest.
type source struct {
	from       netip.Prefix
	idle, busy list.List
}

func (s *source) size() int { return s.idle.Len() + s.busy.Len() }

type place struct {
	source *source
	in     *list.List
	at     *list.Element
}

// New returns a crowd of at most limit connections, and at most a quarter of the
// files that the process may open: a node that has none left cannot write its log.
func New(limit int) *Crowd {
	return &Crowd{
		limit:  int(min(uint64(limit), openFiles()/4)),
		places: map[net.Conn]place{}, sources: map[netip.Prefix]*source{},
	}
}

// Source returns who is behind an address in the form host:port. One machine may
// hold a whole IPv6 /64, and all that have no address count as one.
func Source(address string) netip.Prefix {
	from, _ := netip.ParseAddrPort(address)
	addr := from.Addr().Unmap()
	prefix, _ := addr.Prefix(min(addr.BitLen(), 64))
	return prefix
}

// Len returns the number of connections.
func (c *Crowd) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.places)
}

// Add takes in a new connection, as idle. If that is one too many, the largest
// source loses its longest idle one, which may be this, or else its longest busy.
func (c *Crowd) Add(conn net.Conn) {
	from := Source(conn.RemoteAddr().String())
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sources[from]
	if s == nil {
		s = &source{from: from}
		c.sources[from] = s
	}
	c.places[conn] = place{s, &s.idle, s.idle.PushBack(conn)}
	if len(c.places) <= c.limit {
		return
	}
	largest := s
	for _, other := range c.sources {
		// Among equals the newcomer stays, or many sources with one each would shut it out.
		if other.size() > largest.size() || largest == s && other != s && other.size() == s.size() {
			largest = other
		}
	}
	oldest := largest.idle.Front()
	if oldest == nil {
		oldest = largest.busy.Front()
	}
	loser := oldest.Value.(net.Conn)
	c.remove(loser)
	Drop(loser)
}

// Remove forgets a connection without closing it, and reports whether it was there.
func (c *Crowd) Remove(conn net.Conn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remove(conn)
}

// RemoveFrom is Remove for a caller who knows only the other end's address.
func (c *Crowd) RemoveFrom(remote net.Addr) {
	address := remote.String()
	c.mu.Lock()
	defer c.mu.Unlock()
	for conn := range c.places {
		if conn.RemoteAddr().String() == address {
			c.remove(conn)
		}
	}
}

func (c *Crowd) remove(conn net.Conn) bool {
	p, ok := c.places[conn]
	if !ok {
		return false
	}
	delete(c.places, conn)
	if p.in.Remove(p.at); p.source.size() == 0 {
		delete(c.sources, p.source.from)
	}
	return true
}

// Track is an [http.Server]'s ConnState. A handler that takes a connection over
// must bound those itself.
func (c *Crowd) Track(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		c.Add(conn)
	case http.StateActive, http.StateIdle:
		c.mark(conn, state == http.StateActive)
	case http.StateClosed, http.StateHijacked:
		c.Remove(conn)
	}
}

func (c *Crowd) mark(conn net.Conn, busy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, ok := c.places[conn]
	if !ok {
		return
	}
	p.in.Remove(p.at)
	if p.in = &p.source.idle; busy {
		p.in = &p.source.busy
	}
	p.at = p.in.PushBack(conn)
	c.places[conn] = p
}

// Drop closes a connection without TLS's farewell, which could block.
func Drop(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}

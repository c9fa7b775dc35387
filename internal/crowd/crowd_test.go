package crowd

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

type fake struct {
	net.Conn
	from   string
	closed *[]string
}

func (f *fake) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(f.from)) }

func (f *fake) Close() error {
	*f.closed = append(*f.closed, f.from)
	return nil
}

func TestWhoMakesRoom(t *testing.T) {
	// A step is an address that connects, or a state that its connection enters.
	states := map[string]http.ConnState{"busy": http.StateActive, "idle": http.StateIdle, "gone": http.StateClosed}
	const a, b, c = "192.0.2.1", "192.0.2.2", "192.0.2.3"
	for name, test := range map[string]struct{ steps, closed []string }{
		"at the limit":         {[]string{a + ":1", a + ":2", a + ":3"}, nil},
		"a flood's own oldest": {[]string{b + ":1", a + ":1", a + ":2", a + ":3", a + ":4"}, []string{a + ":1", a + ":2"}},
		"idle before busy":     {[]string{a + ":1", "busy " + a + ":1", a + ":2", a + ":3", b + ":1"}, []string{a + ":2"}},
		"the longest idle":     {[]string{a + ":1", a + ":2", a + ":3", "busy " + a + ":1", "idle " + a + ":1", b + ":1"}, []string{a + ":2"}},
		"a busy source's newcomer": {
			[]string{a + ":1", "busy " + a + ":1", a + ":2", "busy " + a + ":2", b + ":1", a + ":3"}, []string{a + ":3"},
		},
		"being busy saves no flood": {
			[]string{a + ":1", "busy " + a + ":1", a + ":2", "busy " + a + ":2", b + ":1", c + ":1"}, []string{a + ":1"},
		},
		"a place that was given up": {[]string{a + ":1", a + ":2", a + ":3", "gone " + a + ":1", a + ":4"}, nil},
		"one network of IPv6": {
			[]string{"[2001:db8:0:1::1]:1", "[2001:db8::1]:1", "[2001:db8::2]:1", "[2001:db8::3]:1"}, []string{"[2001:db8::1]:1"},
		},
	} {
		var closed []string
		crowd, conns := New(3), map[string]net.Conn{}
		for _, step := range test.steps {
			if state, from, ok := strings.Cut(step, " "); ok {
				crowd.Track(conns[from], states[state])
			} else {
				conns[step] = &fake{from: step, closed: &closed}
				crowd.Track(conns[step], http.StateNew)
			}
		}
		if !slices.Equal(closed, test.closed) || crowd.Len() != 3 {
			t.Errorf("%s: closed %v and kept %d, want %v and 3", name, closed, crowd.Len(), test.closed)
		}
		for _, conn := range conns {
			crowd.RemoveFrom(conn.RemoteAddr())
		}
		if len(crowd.places)+len(crowd.sources) > 0 {
			t.Errorf("%s: something is remembered of connections that have gone", name)
		}
	}
}

func TestManySourcesDoNotShutOutTheNext(t *testing.T) {
	var closed []string
	crowd := New(3)
	for from, n := netip.MustParseAddr("192.0.2.1"), 0; n < 100; from, n = from.Next(), n+1 {
		newcomer := &fake{from: from.String() + ":1", closed: &closed}
		if crowd.Add(newcomer); slices.Contains(closed, newcomer.from) || len(closed) != max(n-2, 0) {
			t.Fatalf("after %s came, these were closed: %v", from, closed)
		}
	}
}

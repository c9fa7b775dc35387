package wire

import (
	"net/netip"
	"strings"
)

// IsLoopback reports whether host certainly names this machine. It resolves
// nothing, since a name can be made to resolve to something else next time.
func IsLoopback(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr.Unmap().IsLoopback()
	}
	return strings.EqualFold(host, "localhost")
}

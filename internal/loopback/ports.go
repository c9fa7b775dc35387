package loopback

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
)

// Systems hand out ports from 32768 up to outgoing connections and to listeners
// that ask for any. A port below that stays free between being chosen and being
// bound, and while its node is down, unless another program asks for it by number.
const (
	firstPort = 10000
	portCount = 32768 - firstPort
)

// portsTried keeps the networks of one process from choosing the same port, and
// the random start makes that unlikely between processes.
var (
	portsTried atomic.Uint32
	portsStart = rand.Uint32N(portCount)
)

// FreeAddress returns a loopback host:port that nothing listens on, and that
// this process has not been given lately.
func FreeAddress() (string, error) {
	for range 1000 {
		address := Address(firstPort + int((portsStart+portsTried.Add(1))%portCount))
		if IsFree(address) {
			return address, nil
		}
	}
	return "", errors.New("cannot listen on 127.0.0.1: no port is free, or the loopback interface is down")
}

// IsFree reports whether a listener could be opened at address just now.
func IsFree(address string) bool {
	l, err := net.Listen("tcp", address)
	return err == nil && l.Close() == nil
}

// Address returns the host:port of a port on loopback.
func Address(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

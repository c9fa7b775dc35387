package broker

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
)

// AMQP's frames, as far as they are read here.
const (
	maxFrame      = 128 << 10
	frameHead     = 7 // A type, a channel and a length.
	contentHeader = 2 // The type of the frame with a message's properties.
)

// maxBody is RabbitMQ's own ceiling. The client library has none, and would gather
// a body for as long as a broker went on sending it.
const maxBody = 512 << 20

// The client library closes the connection on a table beyond these limits, and
// RabbitMQ has none. One such message would block its queue for ever.
const (
	maxDepth = 32
	maxItems = 8192
)

// A headerCutter takes out of each message's headers whatever the client library
// cannot read. The rest stays, as it may hold a signature or the firehose's facts.
type headerCutter struct {
	net.Conn
	in  *bufio.Reader
	cut atomic.Bool // Anything has been taken out.

	pass    int64  // Bytes of the present frame to hand on as they are.
	instead []byte // Or what is left of its replacement.
}

func newHeaderCutter(conn net.Conn) *headerCutter {
	return &headerCutter{Conn: conn, in: bufio.NewReaderSize(conn, maxFrame)}
}

func (c *headerCutter) Read(p []byte) (int, error) {
	if c.pass == 0 && len(c.instead) == 0 {
		if err := c.nextFrame(); err != nil {
			return 0, err
		}
	}
	if len(c.instead) > 0 {
		n := copy(p, c.instead)
		c.instead = c.instead[n:]
		return n, nil
	}
	n, err := c.in.Read(p[:min(int64(len(p)), c.pass)])
	c.pass -= int64(n)
	return n, err
}

func (c *headerCutter) nextFrame() error {
	head, err := c.in.Peek(frameHead)
	if err != nil {
		return err
	}
	rest, properties, _ := amqpFraming(head)
	size := frameHead + rest
	if properties && size <= maxFrame {
		frame, err := c.in.Peek(int(size))
		if err != nil {
			return err
		}
		// The body's size follows the class and the weight.
		if at := frameHead + 4; len(frame) >= at+8 && binary.BigEndian.Uint64(frame[at:]) > maxBody {
			return fmt.Errorf("the broker announces a message of more than %d bytes", maxBody)
		}
		if c.instead = cutFrame(frame); c.instead != nil {
			c.cut.Store(true)
			_, err = c.in.Discard(len(frame))
			return err
		}
	}
	c.pass = size
	return nil
}

// cutFrame returns a replacement for a content header frame, or nil if it needs none.
func cutFrame(frame []byte) []byte {
	// After the class, the weight and the body's size come flags for the properties.
	const flagsAt, contentType, contentEncoding, headers = frameHead + 12, 0x80, 0x40, 0x20
	at := flagsAt + 2
	if len(frame) < at || frame[flagsAt]&headers == 0 {
		return nil
	}
	for _, text := range []byte{contentType, contentEncoding} {
		if frame[flagsAt]&text != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	table, after, ok := splitValue('F', frame[min(at, len(frame)):])
	if !ok {
		return nil
	}
	kept := appendReadable(make([]byte, 0, len(table)), 'F', table, 0)
	if len(kept) == len(table) {
		return nil
	}
	cut := slices.Concat(frame[:at], kept, after)
	binary.BigEndian.PutUint32(cut[3:], uint32(len(cut)-frameHead-1))
	return cut
}

// appendReadable appends a table (kind F) or an array (A), less the items that
// lie too deep, and those from the first that is unknown or one too many.
func appendReadable(dst []byte, kind byte, container []byte, depth int) []byte {
	start, items := len(dst), container[4:]
	dst = append(dst, 0, 0, 0, 0)
	for n := 0; n < maxItems && len(items) > 0; n++ {
		kindAt := 0
		if kind == 'F' {
			kindAt = 1 + int(items[0]) // A name comes first.
		}
		if kindAt >= len(items) {
			break
		}
		label, inner := items[:kindAt+1], items[kindAt]
		value, rest, ok := splitValue(inner, items[kindAt+1:])
		if !ok {
			break
		}
		if items = rest; inner != 'F' && inner != 'A' {
			dst = append(append(dst, label...), value...)
		} else if depth < maxDepth {
			dst = appendReadable(append(dst, label...), inner, value, depth+1)
		}
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
	return dst
}

// splitValue parts the value of a kind that starts data from what follows it.
func splitValue(kind byte, data []byte) (value, rest []byte, ok bool) {
	var size int64
	switch kind {
	case 'V':
	case 't', 'b', 'B':
		size = 1
	case 's', 'u':
		size = 2
	case 'I', 'i', 'f':
		size = 4
	case 'D':
		size = 5
	case 'l', 'd', 'T':
		size = 8
	case 'S', 'x', 'A', 'F':
		if size = 4; len(data) >= 4 {
			size += int64(binary.BigEndian.Uint32(data))
		}
	default:
		return nil, nil, false
	}
	if size > int64(len(data)) {
		return nil, nil, false
	}
	return data[:size], data[size:], true
}

package broker

import (
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
)

func TestABrokerCannotAnnounceAnEndlessBody(t *testing.T) {
	for size, refused := range map[uint64]bool{maxBody: false, maxBody + 1: true, 1 << 63: true} {
		frame := append(binary.BigEndian.AppendUint64([]byte{contentHeader, 0, 1, 0, 0, 0, 14, 0, 60, 0, 0}, size), 0, 0, 0xce)
		client, broker := net.Pipe()
		go func() {
			_, _ = broker.Write(frame)
			_ = broker.Close()
		}()
		passed, err := io.ReadAll(newHeaderCutter(client))
		if refused && (err == nil || !strings.Contains(err.Error(), "more than 536870912 bytes") || len(passed) > 0) || !refused && len(passed) != len(frame) {
			t.Errorf("a body of %d bytes: %d bytes of its header passed, with %v", size, len(passed), err)
		}
	}
}

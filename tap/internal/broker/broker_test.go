package broker

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/internal/topic"
)

func TestAnyNameHasATopicUnderThePrefix(t *testing.T) {
	names, err := NewNames("factory.plant-2/")
	if err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Repeat(string(rapid.SliceOf(rapid.Byte()).Draw(t, "name")), rapid.IntRange(1, 200).Draw(t, "times"))
		got := names.Topic(name)
		if err := topic.Check(got); err != nil || !strings.HasPrefix(got, "factory/plant-2/") {
			t.Fatalf("%q: %v", got, err)
		}
		if key, err := names.RoutingKey(got); err == nil && names.Topic(key) != got {
			t.Fatalf("%q comes back as %q", got, names.Topic(key))
		}
	})
}

func TestBindingKeys(t *testing.T) {
	for pattern, want := range map[string]string{
		"#": "#", "factory/#": "#", "+/+/a/+": "a.*", "factory/plant/#": "#",
		"factory/plant": "", "factory/other/#": "", "carrier/#": "",
	} {
		if got, err := (Names{"factory/plant"}).BindingKey(pattern); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: %q, %v", pattern, got, err)
		}
	}
}

func TestRedactKeepsNoSecret(t *testing.T) {
	for raw, want := range map[string]string{
		"amqp://u:secret@host:1/v?password=secret": "amqp://host:1/v",
		"amqp://u:se/c@r?et@host":                  "amqp://host",
		"u:secret@host":                            "(not a URL)",
		"u:secret://x@host":                        "(not a URL)",
	} {
		if got := Redact(raw); got != want {
			t.Errorf("%s: %s", raw, got)
		}
	}
}

func TestGateHoldsBackWhatIsOverBudget(t *testing.T) {
	const size = 1000
	amqpFrame := func(kind byte, n int) []byte {
		// The filling looks like more frames, to a scanner that has lost its place.
		return append(binary.BigEndian.AppendUint32([]byte{kind, 0, 1}, uint32(n)), bytes.Repeat([]byte{2}, n+1)...)
	}
	for name, c := range map[string]struct {
		framing framing
		message []byte
	}{
		"AMQP": {amqpFraming, bytes.Join([][]byte{amqpFrame(1, 9), amqpFrame(2, 14), amqpFrame(3, size)}, nil)},
		"MQTT": {mqttFraming, append(binary.AppendUvarint([]byte{0xd0, 0, 0x32}, size), bytes.Repeat([]byte{0x30}, size)...)},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			g := newGate(near, c.framing, size/2)
			defer g.Close()
			go io.CopyBuffer(struct{ io.Writer }{io.Discard}, g, make([]byte, 5)) //nolint:errcheck // It ends with the gate.
			sent := make(chan struct{}, 100)
			go func() {
				for _, err := far.Write(c.message); err == nil; _, err = far.Write(c.message) {
					sent <- struct{}{}
				}
			}()
			for want := 1; want < 5; want++ {
				if synctest.Wait(); len(sent) != want {
					t.Fatalf("%s: %d messages came in, want %d", name, len(sent), want)
				}
				g.release()
			}
		})
	}
}

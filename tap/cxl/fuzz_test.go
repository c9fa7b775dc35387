package cxl_test

import (
	"bytes"
	"testing"

	"github.com/counterfoil/counterfoil/tap/cxl"
)

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"act":"CFP","sender":{"name":"a","addresses":["b"],"user-defined":[1]},"receiver":[{"name":"c"}],"content":{"t":1.50},"conversation-id":"x","reply-by":"2030-01-02T15:04:05+01:00"}`))
	f.Add([]byte("\ufeff\n{ \"\\u0061ct\": \"inform\", \"ontology\": [], \"conversation-id\": \"y\"}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		want := ""
		m, err := cxl.Parse(data)
		if err == nil {
			want = cxl.LoggedID(m.ConversationID)
		}
		// No spelling may hide a message from the conversation that its readers put it in.
		if got := cxl.Conversation(data); got != want {
			t.Fatalf("logged under %q, read as %q", got, want)
		}
		if err != nil {
			return
		}
		written, err := m.Marshal()
		if err == nil {
			m, err = cxl.Parse(written)
		}
		if err != nil {
			t.Fatalf("the message does not survive being written: %v", err)
		}
		if again, err := m.Marshal(); !bytes.Equal(again, written) {
			t.Errorf("%s reads back as %s: %v", written, again, err)
		}
	})
}

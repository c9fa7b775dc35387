package main

import (
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

func init() { scriptCommands["logtraffic"] = logTraffic }

// logTraffic has recycler log a publisher's messages 1 to 4, and factory log the
// same with 3 withheld and 2 repeated. Both log one message of a conversation.
func logTraffic(ts *testscript.TestScript, _ bool, _ []string) {
	s, run, now := scriptOf(ts), pki.NewRunID(), time.Now()
	for member, numbers := range map[string][]uint64{"factory": {1, 2, 2, 4}, "recycler": {1, 2, 3, 4}} {
		talk := entry.Sighting("factory/orders", []byte("cfp"), "", now)
		talk.Conversation = "order-4711"
		claims := []entry.Claim{talk, &entry.Notice{Seen: now, Event: "queue-vanished", Detail: "gone\x1b[2J"}}
		for _, n := range numbers {
			header := pki.MessageHeader{Topic: "factory/line", Time: now, Run: run, Seq: n}
			signature, err := s.ledger.Admin("factory").SignDetached(header, []byte{byte(n)})
			ts.Check(err)
			claims = append(claims, entry.Sighting(header.Topic, []byte{byte(n)}, signature, now))
		}
		client, err := s.ledger.Client(member)
		ts.Check(err)
		_, err = client.Log(s.t.Context(), claims...)
		ts.Check(err)
	}
}

// Package tap is Counterfoil's side of a message broker, for AMQP 0-9-1 and MQTT.
//
//   - A [Tap] watches a broker and logs a digest of each message on the ledger.
//   - A [Publisher] signs what it sends, and can seal it.
//   - A [Subscriber] hands over each message with its verdict, and opens what is
//     sealed. Under an agreement it also signs for the deliveries.
//   - A [Verifier] gives the same verdicts to a consumer with its own AMQP connection.
//   - A [Gateway] signs for devices that cannot.
//
// None of them sends a message's body to the ledger, and all reach the ledger
// only through an [api.Client], which trusts no single node.
//
// # What a tap promises
//
// A tap hashes a message, makes the claim durable in a spool on its own disk, and
// only then acknowledges it. The spool goes to the ledger in numbered batches that
// are logged once however often they are sent. So a message that reached the
// tap's queue reaches the ledger, whatever is killed on the way. It is logged
// twice only if the broker delivers it twice, and the second entry says so.
//
// A tap cannot vouch for what never reached its queue. Whenever it knows that
// this may have happened, it logs a notice: see [EventStart] and its fellows.
package tap

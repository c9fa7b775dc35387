// Package broker connects to AMQP 0-9-1 and MQTT brokers, and translates between
// their names and the ledger's topics.
//
// A connection here never heals itself: an acknowledgement must not outlive the
// connection that its message came on. Callers dial again, paced by a Backoff.
package broker

import (
	"context"
	"math/rand/v2"
	"time"
)

// SignatureHeader names the AMQP header, and the MQTT 5 user property, that
// carries a detached signature.
const SignatureHeader = "foil-signature"

// HopsHeader names the AMQP header that carries the signed hops of a message which
// has come from another broker.
const HopsHeader = "foil-hops"

// A Delivery is a message as it arrived, in either protocol.
type Delivery struct {
	Name        string // The routing key, or the MQTT topic name.
	Body        []byte
	Signature   string // The value of SignatureHeader, if any.
	Hops        string // The value of HopsHeader, if any.
	Redelivered bool   // The broker may have handed it over before.
	Retained    bool   // An old MQTT message, sent because a subscription was made.
	// Ack tells the broker that it may forget the message. MQTT messages must be
	// acknowledged in the order of their arrival.
	Ack func() error
	// Orphaned reports whether the connection ended while the broker awaited Ack,
	// so that a lasting queue or session will deliver the message again.
	Orphaned func() bool
}

// A Backoff spaces out attempts, from a tenth of a second to five seconds apart.
// The zero value is ready for use.
type Backoff struct{ next time.Duration }

// Wait sleeps before the next attempt. It fails only when ctx ends.
func (b *Backoff) Wait(ctx context.Context) error {
	b.next = min(max(2*b.next, 100*time.Millisecond), 5*time.Second)
	// The jitter keeps clients that lost one broker from returning all at once.
	select {
	case <-time.After(b.next/2 + rand.N(b.next/2)):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Reset makes the next wait a short one.
func (b *Backoff) Reset() { b.next = 0 }

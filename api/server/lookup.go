package server

import (
	"context"
	"errors"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/online"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

func (a *API) findReceipt(ctx context.Context, c *call, in *struct{ Body wire.Lookup }) (*reply[wire.Receipt], error) {
	l := in.Body
	if l.Digest == nil && len(l.Keyed) == 0 {
		return nil, badRequest("give the message's digest")
	}
	if l.Topic != "" {
		l.Topic = topic.FromWire(l.Topic)
	}
	r, err := a.lookUp(ctx, c, &l)
	if err != nil {
		return nil, err
	}
	return replyWith[wire.Receipt](r.Marshal()), nil
}

func (a *API) receiptAt(_ context.Context, c *call, in *struct {
	Index uint64 `path:"index" maximum:"9007199254740991"`
}) (*reply[wire.Receipt], error) {
	r, err := a.node.Receipt(in.Index)
	if errors.Is(err, chain.ErrNotFound) {
		return nil, a.absent("the log has no entry %d", in.Index)
	}
	if err != nil {
		return nil, err
	}
	facts, err := a.node.Facts(chain.Logged{Index: r.Index, Bytes: r.Entry})
	if err != nil {
		return nil, err
	}
	visible, err := a.viewer(c).sees(&facts)
	if err != nil {
		return nil, err
	}
	if !visible {
		return nil, forbidden("%s is not party to entry %d; present the message's digest, or ask an auditor", c.Member, in.Index)
	}
	return replyWith[wire.Receipt](r.Marshal()), nil
}

// lookUp returns the receipt of the first sighting of the best rank. It waits, as
// long as it was asked to, for one on the right topic.
func (a *API) lookUp(ctx context.Context, c *call, l *wire.Lookup) (*receipt.Receipt, error) {
	poll, done := pollUntil(ctx, time.Now().Add(time.Duration(l.WaitMS)*time.Millisecond))
	defer done()
	s := search{node: a.node, lookup: l}
	var from uint64
	head, err := a.node.Checkpoint()
	if err == nil && !l.At.IsZero() {
		// What was seen at that time may bear a ledger's time that is a little earlier.
		from, err = a.node.IndexAt(l.At.Add(-leeway))
	}
	for err == nil {
		err = c.allowance.scanning(ctx, func() error { return s.scan(ctx, from) })
		if err != nil || s.rank > wire.Elsewhere && s.conclusive() || poll.Err() != nil {
			break
		}
		from = max(from, head.Size)
		if head, err = a.node.Await(poll, head.Size+1); errors.Is(err, context.DeadlineExceeded) {
			err = nil
			break
		}
	}
	switch {
	case err != nil && errors.Is(context.Cause(poll), errDraining):
		return nil, errDraining
	case err != nil:
		return nil, err
	case !s.conclusive():
		return nil, tooWide("these bytes have too many sightings to weigh, and none that was read is good; give the topic, an observer or a time")
	case s.rank != wire.Unfit:
		return a.node.Receipt(s.index)
	}
	return nil, a.absent("no observer has logged this message")
}

// verifyRequest is a message, or what its holder can say of it.
type verifyRequest struct {
	Body      []byte       `json:"body,omitempty" doc:"The message's exact bytes"`
	Digest    *wire.Digest `json:"digest,omitempty" doc:"Their SHA-256 in hexadecimal, in place of the body. No signature can be checked then"`
	Signature string       `json:"signature,omitempty" doc:"The detached JWS that came with the body"`
	Topic     string       `json:"topic,omitempty" doc:"Where the message arrived"`
	wire.Choice
}

type verifyResponse struct {
	OK      bool            `json:"ok" doc:"The code is verified or logged-unsigned. Only verified proves who sent it"`
	Verdict receipt.Verdict `json:"verdict"`
	Payload []byte          `json:"payload,omitzero" doc:"What was signed, if the code is verified"`
	Receipt wire.Receipt    `json:"receipt,omitempty"`
}

func (a *API) verify(ctx context.Context, c *call, in *struct{ Body verifyRequest }) (*reply[verifyResponse], error) {
	r := in.Body
	switch {
	case (r.Body == nil) == (r.Digest == nil):
		return nil, badRequest("give either the message's body or its digest")
	case r.Body == nil && r.Signature != "":
		return nil, badRequest("a signature can be checked only with the body")
	}
	m := receipt.Message{Body: r.Body, Digest: (*[32]byte)(r.Digest), Signature: r.Signature, Topic: r.Topic}
	found, err := online.Verify(ctx, ownLedger{a, c}, m, r.Choice)
	if err != nil {
		return nil, err
	}
	answer := verifyResponse{OK: found.Verdict.OK(), Verdict: found.Verdict, Payload: found.Verdict.Payload}
	if found.Receipt != nil {
		answer.Receipt = found.Receipt.Marshal()
	}
	return replyWith(answer), nil
}

// ownLedger is the node as package online needs it.
type ownLedger struct {
	api  *API
	call *call
}

func (o ownLedger) Find(ctx context.Context, m receipt.Message, choice wire.Choice) (*online.Found, error) {
	r, err := o.api.lookUp(ctx, o.call, new(online.Describe(m, choice)))
	if err != nil {
		return nil, unlessAbsent(err)
	}
	verifier := o.api.verifier.Load()
	if trust := o.api.node.Trust(); verifier == nil || verifier.Trust() != trust {
		verifier = receipt.NewVerifier(trust)
		o.api.verifier.Store(verifier)
	}
	verdict := verifier.Verify(m, r)
	if verdict.Code == receipt.Retired {
		return nil, unavailable(wire.Behind, "the validators have just changed; ask again")
	}
	return &online.Found{Receipt: r, Verdict: verdict}, nil
}

func (o ownLedger) Key(_ context.Context, id pki.KeyID) (*contracts.Key, error) {
	info, err := o.api.keyInfo(id)
	if err != nil {
		return nil, unlessAbsent(err)
	}
	return &info.Key, nil
}

func unlessAbsent(err error) error {
	if p, ok := errors.AsType[*problemError](err); ok && p.Code == wire.NotFound {
		return nil
	}
	return err
}

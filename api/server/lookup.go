package server

import (
	"context"
	"errors"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/online"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// maxCandidates bounds the sightings that one lookup weighs.
const maxCandidates = 100_000

func (a *API) findReceipt(ctx context.Context, _ *call, in *struct{ Body wire.Lookup }) (*reply[wire.Receipt], error) {
	l := in.Body
	if l.Digest == nil && len(l.Keyed) == 0 {
		return nil, badRequest("give the message's digest")
	}
	if l.Topic != "" {
		l.Topic = topic.FromWire(l.Topic)
	}
	r, err := a.lookUp(ctx, &l)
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
	visible, err := a.viewer(c).sees(r.Entry)
	if !visible && err == nil {
		visible, err = a.shared(c, r.Index, r.Entry)
	}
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
func (a *API) lookUp(ctx context.Context, l *wire.Lookup) (*receipt.Receipt, error) {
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
		if err = s.scan(from); err != nil || s.rank > wire.Elsewhere || s.exhausted() || poll.Err() != nil {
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
	case s.rank != wire.Unfit:
		return a.node.Receipt(s.index)
	case s.exhausted():
		return nil, tooWide("none of the first %d sightings of these bytes matches; give the topic or a time", maxCandidates)
	}
	return nil, a.absent("no observer has logged this message")
}

type search struct {
	node    *chain.Node
	lookup  *wire.Lookup
	weighed int

	// The best sighting so far.
	rank  wire.Rank
	index uint64
}

func (s *search) exhausted() bool { return s.weighed >= maxCandidates }

// queries puts the narrowest first, so that false sightings on other topics
// cannot use up the search before it reaches the true one.
func (s *search) queries(from uint64) []chain.Query {
	l, signature := s.lookup, s.lookup.Signature.Claim()
	var all []chain.Query
	if l.Digest != nil && l.Topic != "" {
		all = append(all, chain.Query{Digest: (*[32]byte)(l.Digest), Signature: signature, Topic: l.Topic, From: from})
	}
	for i := range l.Keyed {
		all = append(all, chain.Query{Digest: (*[32]byte)(&l.Keyed[i].Digest), Signature: signature, From: from})
	}
	if l.Digest != nil && (l.Topic == "" || signature != nil || len(l.Keyed) > 0) {
		all = append(all, chain.Query{Digest: (*[32]byte)(l.Digest), Signature: signature, From: from})
	}
	return all
}

func (s *search) scan(from uint64) error {
	for _, q := range s.queries(from) {
		for logged, err := range s.node.Find(q) {
			if err != nil {
				return err
			}
			if s.exhausted() {
				return nil
			}
			s.weighed++
			e, err := entry.Parse(logged.Bytes)
			if err != nil {
				return err
			}
			rank := s.lookup.Rank(e)
			if rank > s.rank || rank == s.rank && logged.Index < s.index {
				s.rank, s.index = rank, logged.Index
			}
			if rank == wire.Best {
				break
			}
		}
		// Only a keyed form of the message could have been logged earlier.
		if s.rank == wire.Best && len(s.lookup.Keyed) == 0 {
			break
		}
	}
	return nil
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
	Receipt wire.Receipt    `json:"receipt,omitempty"`
}

func (a *API) verify(ctx context.Context, _ *call, in *struct{ Body verifyRequest }) (*reply[verifyResponse], error) {
	r := in.Body
	switch {
	case (r.Body == nil) == (r.Digest == nil):
		return nil, badRequest("give either the message's body or its digest")
	case r.Body == nil && r.Signature != "":
		return nil, badRequest("a signature can be checked only with the body")
	}
	m := receipt.Message{Body: r.Body, Digest: (*[32]byte)(r.Digest), Signature: r.Signature, Topic: r.Topic}
	found, err := online.Verify(ctx, ownLedger{a}, m, r.Choice)
	if err != nil {
		return nil, err
	}
	answer := verifyResponse{OK: found.Verdict.OK(), Verdict: found.Verdict}
	if found.Receipt != nil {
		answer.Receipt = found.Receipt.Marshal()
	}
	return replyWith(answer), nil
}

// ownLedger is the node as package online needs it.
type ownLedger struct{ api *API }

func (o ownLedger) Find(ctx context.Context, m receipt.Message, choice wire.Choice) (*online.Found, error) {
	r, err := o.api.lookUp(ctx, new(online.Describe(m, choice)))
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

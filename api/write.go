package api

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/pki"
)

// statementLife outlasts failover and clock skew, well within the rules' limit.
const statementLife = 10 * time.Minute

// An Ack is proof that a quorum of validators has logged a statement.
type Ack struct {
	// Index is that of the statement's entry or, for a repeat, of its first copy.
	Index uint64 `json:"index"`
	// Logged is the ledger's time in that entry.
	Logged  time.Time        `json:"logged"`
	Receipt *receipt.Receipt `json:"receipt"`
}

// Submit signs a statement and returns once it is logged. If the rules refuse
// it, the error is or wraps a [*contracts.Refusal]; a refusal that was logged
// comes with its Ack.
//
// After [ErrUnavailable] the statement may yet be logged, and calling again makes
// a second one. Where that matters, sign once and use [Client.SubmitSigned].
func (c *Client) Submit(ctx context.Context, body contracts.Body) (*Ack, error) {
	statement, err := c.sign(body)
	if err != nil {
		return nil, err
	}
	return c.SubmitSigned(ctx, statement)
}

// SubmitSigned is like Submit for a statement that a key of the caller's member
// has signed already. However often it is sent, it is logged once.
func (c *Client) SubmitSigned(ctx context.Context, statement string) (*Ack, error) {
	return c.write(ctx, statement, request{path: "/v1/statements", mediaType: wire.StatementType, body: []byte(statement)})
}

// RegisterKey registers the holder's key to a subject, for signing.
func (c *Client) RegisterKey(ctx context.Context, subject string, holder *pki.Signer) (*Ack, error) {
	proof, err := contracts.ProvePossession(holder, c.Ledger(), subject)
	if err != nil {
		return nil, err
	}
	return c.Submit(ctx, contracts.RegisterKey{Subject: subject, Key: holder.Public(), Proof: proof})
}

// RevokeKey ends a key at once and for good.
func (c *Client) RevokeKey(ctx context.Context, id pki.KeyID, reason string) (*Ack, error) {
	return c.Submit(ctx, contracts.RevokeKey{Key: id, Reason: reason})
}

// LogBatch logs a batch whole, with claim i as entry Ack.Index+1+i. The ledger
// knows a batch by the caller's subject, a random spool id and a number, so the
// call can be repeated at any time and with any key of that subject.
func (c *Client) LogBatch(ctx context.Context, spool string, number uint64, b *entry.Batch) (*Ack, error) {
	statement, err := c.sign(contracts.LogBatch{Spool: spool, Number: number, Count: b.Len(), Hash: b.Hash()})
	if err != nil {
		return nil, err
	}
	body := slices.Concat([]byte(statement), []byte("\n"), b.Pack())
	return c.write(ctx, statement, request{path: "/v1/batches", mediaType: wire.BatchType, body: body})
}

// Log logs claims in order and returns their indexes. A malformed claim stops it
// before anything is sent. After any other error, it returns the indexes of the
// claims that are known to be logged.
func (c *Client) Log(ctx context.Context, claims ...entry.Claim) ([]uint64, error) {
	batches, err := split(claims)
	if err != nil {
		return nil, err
	}
	spool, indexes := rand.Text(), make([]uint64, 0, len(claims))
	for i, b := range batches {
		ack, err := c.LogBatch(ctx, spool, uint64(i+1), b)
		if err != nil {
			return indexes, err
		}
		for j := range uint64(b.Len()) {
			indexes = append(indexes, ack.Index+1+j)
		}
	}
	return indexes, nil
}

func split(claims []entry.Claim) ([]*entry.Batch, error) {
	var batches []*entry.Batch
	for i, claim := range claims {
		err := entry.ErrBatchFull
		if len(batches) > 0 {
			err = batches[len(batches)-1].Add(claim)
		}
		if errors.Is(err, entry.ErrBatchFull) {
			batches = append(batches, new(entry.Batch))
			err = batches[len(batches)-1].Add(claim)
		}
		if err != nil {
			return nil, fmt.Errorf("claim %d of %d: %w", i+1, len(claims), err)
		}
	}
	return batches, nil
}

func (c *Client) sign(body contracts.Body) (string, error) {
	return contracts.Sign(c.signer, c.Ledger(), body, time.Now().Add(statementLife))
}

// write takes the outcome from the proved entry, whatever the node says it was.
func (c *Client) write(ctx context.Context, statement string, r request) (*Ack, error) {
	sent, err := contracts.ReadStatement(statement)
	if err != nil {
		return nil, err
	}
	type logged struct {
		ack     *Ack
		outcome contracts.Code
	}
	// What is written is judged by consensus, not by this node's state.
	r.anyAge = true
	result, err := ask(ctx, c, writing, func(ctx context.Context, n *node) (logged, error) {
		answer, err := fetchJSON[wire.Ack](ctx, c, n, r)
		if refused, ok := errors.AsType[*loggedRefusalError](err); ok {
			answer, err = &wire.Ack{Receipt: refused.receipt}, nil
		}
		if err != nil {
			return logged{}, err
		}
		proof, e, err := c.prove(ctx, n, answer.Receipt)
		if err != nil {
			return logged{}, err
		}
		if err := c.checkAcknowledges(ctx, n, e, sent); err != nil {
			return logged{}, err
		}
		return logged{&Ack{Index: proof.Index, Logged: e.Time, Receipt: proof}, contracts.Code(e.Statement.Outcome)}, nil
	})
	if err == nil && result.outcome != contracts.OK {
		err = &contracts.Refusal{Code: result.outcome, Reason: result.outcome.Explain()}
	}
	return result.ack, err
}

var errOtherStatement = errors.New("the acknowledgement is a receipt for something else")

// checkAcknowledges requires the entry to be the statement that was sent, or the
// first copy of it. The validators checked the signature of what they logged.
func (c *Client) checkAcknowledges(ctx context.Context, n *node, e *entry.Entry, sent *contracts.Statement) error {
	if e.Kind != entry.KindStatement {
		return errOtherStatement
	}
	logged, err := contracts.ReadStatement(e.Statement.JWS)
	if err != nil || !sameBody(logged.Body, sent.Body) {
		return errOtherStatement
	}
	// Only a batch that was accepted stands for copies that have other ids.
	_, isBatch := sent.Body.(contracts.LogBatch)
	if logged.ID != sent.ID && (!isBatch || e.Statement.Outcome != uint16(contracts.OK)) {
		return errOtherStatement
	}
	if logged.Key == sent.Key {
		return nil
	}
	key, err := c.keyFrom(ctx, n, sent.Key)
	if err != nil {
		return fmt.Errorf("the acknowledgement is of another key's statement, and whose that is could not be proved: %v", err)
	}
	if key.Subject != e.Statement.Subject {
		return errOtherStatement
	}
	return nil
}

func sameBody(a, b contracts.Body) bool {
	first, firstErr := strictjson.Marshal(a)
	second, secondErr := strictjson.Marshal(b)
	return firstErr == nil && secondErr == nil && a.Type() == b.Type() && bytes.Equal(first, second)
}

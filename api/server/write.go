package server

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func (a *API) submitStatement(ctx context.Context, c *call, _ *none) (*reply[wire.Ack], error) {
	body, err := c.readBody(maxStatementBody)
	if err != nil {
		return nil, err
	}
	statement := bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\xef\xbb\xbf")))
	return a.submit(ctx, c, string(statement), nil)
}

func (a *API) submitBatch(ctx context.Context, c *call, _ *none) (*reply[wire.Ack], error) {
	body, err := c.readBody(maxBatchBody)
	if err != nil {
		return nil, err
	}
	statement, packed, _ := bytes.Cut(body, []byte("\n"))
	if len(packed) == 0 {
		return nil, badRequest("a batch is its statement, a line feed and the packed claims")
	}
	return a.submit(ctx, c, string(statement), packed)
}

// readBody allocates once. The gate has charged the stated length to the member.
func (c *call) readBody(limit int64) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, max(c.request.ContentLength, 0)+bytes.MinRead))
	_, err := body.ReadFrom(io.LimitReader(c.request.Body, limit+1))
	switch {
	case int64(body.Len()) > limit:
		return nil, tooLarge(limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, problem(http.StatusRequestTimeout, wire.RequestTooSlow, "the body did not arrive within %v", bodyTimeout)
	case err != nil:
		return nil, badRequest("the body broke off: %v", err)
	}
	return body.Bytes(), nil
}

func (a *API) submit(ctx context.Context, c *call, statement string, packed []byte) (*reply[wire.Ack], error) {
	tx, err := contracts.ParseTx(statement, packed)
	if err != nil {
		return nil, err
	}
	if err := a.charge(c, tx); err != nil {
		return nil, err
	}
	return a.commit(ctx, tx)
}

// commit returns once a transaction is logged. One that the rules refused there is an error.
func (a *API) commit(ctx context.Context, tx *contracts.Tx) (*reply[wire.Ack], error) {
	index, err := a.node.Submit(ctx, tx)
	if err != nil {
		return nil, err
	}
	r, err := a.node.Receipt(index)
	if err != nil {
		return nil, err
	}
	logged, err := entry.Parse(r.Entry)
	if err != nil {
		return nil, err
	}
	if code := contracts.Code(logged.Statement.Outcome); code != contracts.OK {
		p := refused(http.StatusUnprocessableEntity, &contracts.Refusal{Code: code})
		p.Receipt = r.Marshal()
		return nil, p
	}
	a.metrics.claims.Add(float64(tx.Claims()))
	return replyWith(wire.Ack{Index: index, Receipt: r.Marshal()}), nil
}

// charge requires the statement to be the caller's member's, and spends its
// claims only once it is known to be genuine and not yet logged. So a node that
// was shown a token and a batch can spend them again elsewhere only until the
// batch is logged. Until then, every copy is charged.
func (a *API) charge(c *call, tx *contracts.Tx) error {
	return a.node.View(func(v contracts.View) error {
		if key, registered := v.Key(tx.Key()); registered && topic.Owner(key.Subject) != c.Member {
			return forbidden("the statement's key is not one of %s's; each member submits its own statements", c.Member)
		}
		if err := c.allowance.affordClaims(tx.Claims()); err != nil {
			return err
		}
		admission, err := tx.Admit(v.State, a.node.Now())
		if err != nil || admission.Logged {
			return err
		}
		return c.allowance.spendClaims(tx.Claims())
	})
}

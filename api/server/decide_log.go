package server

import (
	"context"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy"
)

// ownStatementLife is how long a statement that the node signs may wait for a block.
const ownStatementLife = time.Minute

// An ownLog hands batches straight to the node, signed with its operator's key.
type ownLog struct {
	*API
	key *pki.Signer
}

func (l ownLog) LogBatch(ctx context.Context, spool string, number uint64, b *entry.Batch) (*api.Ack, error) {
	ctx, cancel := context.WithTimeout(ctx, ownStatementLife)
	defer cancel()
	body := contracts.LogBatch{Spool: spool, Number: number, Count: b.Len(), Hash: b.Hash()}
	statement, err := contracts.Sign(l.key, l.ledger, body, l.node.Now().Add(ownStatementLife))
	if err != nil {
		return nil, err
	}
	tx, err := contracts.ParseTx(statement, b.Pack())
	if err != nil {
		return nil, err
	}
	ack, err := l.commit(ctx, tx)
	if err != nil {
		return nil, err
	}
	return &api.Ack{Index: ack.Body.Index}, nil
}

// logDecisions starts a recorder, which runs until [API.Close].
func (a *API) logDecisions(key *pki.Signer) {
	a.recorder = policy.NewRecorder(policy.RecorderConfig{Client: ownLog{a, key}, Logger: a.logger})
	a.stopRecorder = a.recorder.Start()
}

// Close logs the decisions that still wait. Call it once the listener has shut
// down, and before the node is closed.
func (a *API) Close() {
	if a.stopRecorder != nil {
		a.stopRecorder()
	}
}

package server

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
)

// maxChanges bounds the statements behind one event; beyond it, all keys are in doubt.
const maxChanges = 1000

func (a *API) keyChanges(ctx context.Context, c *call, in *struct {
	From       uint64 `query:"from" doc:"The size of the last checkpoint received, to resume from"`
	Agreements bool   `query:"agreements" doc:"Also report changes to the agreements that the caller may see"`
}) (*huma.StreamResponse, error) {
	head, err := a.node.Checkpoint()
	if err != nil {
		return nil, err
	}
	return &huma.StreamResponse{Body: func(h huma.Context) {
		poll, done := pollUntil(ctx, c.expires)
		defer done()
		// Whatever ended it, the caller's remedy is to connect again.
		_ = a.pushChanges(poll, beginStream(h, eventsType), c, in.From, head, in.Agreements)
	}}, nil
}

// pushChanges sends an event as soon as a checkpoint covers a change, and
// otherwise at each heartbeat, for as long as the caller stays in good standing.
func (a *API) pushChanges(ctx context.Context, w io.Writer, c *call, from uint64, head chain.Checkpoint, agreements bool) error {
	for due := time.Now(); ctx.Err() == nil; {
		event := a.changes(from, head)
		if agreements && !event.All && from < head.Size {
			a.addAgreements(&event, c, from)
		}
		from = head.Size
		if event.All || len(event.Keys)+len(event.Agreements) > 0 || !time.Now().Before(due) {
			data, err := json.Marshal(event)
			if err != nil {
				return err
			}
			if _, err := fmt.Fprintf(w, "data: %s\n\n", data); err != nil {
				return err
			}
			if _, err := a.recheck(c); err != nil {
				return err
			}
			due = time.Now().Add(wire.Heartbeat)
		}
		err := a.awaitGrowth(ctx, from, due)
		if err != nil {
			return err
		}
		if head, err = a.node.Checkpoint(); err != nil {
			return err
		}
	}
	return nil
}

// changes reports on the entries from an index up to a checkpoint. Whatever it
// cannot account for puts all keys in doubt, which is always safe.
func (a *API) changes(from uint64, head chain.Checkpoint) wire.KeyEvent {
	event := wire.KeyEvent{Checkpoint: string(head.Note)}
	all := wire.KeyEvent{Checkpoint: event.Checkpoint, All: true}
	if from == head.Size {
		return event
	}
	if from == 0 || from > head.Size {
		return all
	}
	read := 0
	for logged, err := range a.node.Find(chain.Query{Statements: true, From: from}) {
		if err == nil && logged.Index >= head.Size {
			break
		}
		if read++; err != nil || read > maxChanges || !addChange(&event, logged.Bytes) {
			return all
		}
	}
	return event
}

// addChange reports whether it knows just which keys a statement bears on.
func addChange(event *wire.KeyEvent, encoded []byte) bool {
	e, err := entry.Parse(encoded)
	if err != nil {
		return false
	}
	if e.Statement.Outcome != uint16(contracts.OK) {
		return true
	}
	said, err := contracts.ReadStatement(e.Statement.JWS)
	if err != nil {
		return false
	}
	switch body := said.Body.(type) {
	case contracts.RegisterKey:
		event.Keys = append(event.Keys, body.Key.ID())
	case contracts.RotateKey:
		event.Keys = append(event.Keys, body.Old, body.Key.ID())
	case contracts.RevokeKey:
		event.Keys = append(event.Keys, body.Key)
	case contracts.ContractBody, contracts.AssetBody, contracts.CatalogueBody, contracts.Rate:
	case contracts.Erase, contracts.LogBatch, contracts.PinContext, contracts.PublishPolicy, contracts.PublishDataKey:
	default:
		_, ofAgreement := contracts.AgreementOf(body)
		return ofAgreement
	}
	return true
}

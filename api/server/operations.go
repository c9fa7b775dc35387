package server

import (
	"bufio"
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

// health says nothing about the ledger, since anyone may ask.
type health struct {
	OK bool `json:"ok"`
}

func (a *API) live(context.Context, *call, *none) (*reply[health], error) {
	select {
	case <-a.node.Done():
		return nil, unavailable(wire.Stopping, "this node is stopping")
	default:
		return replyWith(health{true}), nil
	}
}

func (a *API) ready(context.Context, *call, *none) (*reply[health], error) {
	if !a.node.Status().Ready {
		return nil, unavailable(wire.NotReady, "this node is not ready")
	}
	return replyWith(health{true}), nil
}

func (a *API) status(context.Context, *call, *none) (*reply[api.Status], error) {
	s := a.node.Status()
	rules, err := view(a, func(v contracts.View) (int, error) { return v.Rules(), nil })
	status := api.Status{
		Ledger: a.ledger, Rules: rules, Node: s.Node, Validator: s.Validator, Ready: s.Ready, CatchingUp: s.CatchingUp,
		Height: s.Height, Size: s.Size, LedgerTime: s.LedgerTime, PoolBytes: s.PoolBytes,
		Checkpoint: api.Head{Size: s.Checkpoint.Size, Root: s.Checkpoint.Root, Time: s.Checkpoint.Time},
	}
	for _, n := range s.Nodes {
		status.Nodes = append(status.Nodes, api.NodeStatus(n))
	}
	return replyWith(status), err
}

func (a *API) backup(context.Context, *call, *none) (*huma.StreamResponse, error) {
	return &huma.StreamResponse{Body: func(ctx huma.Context) {
		out := bufio.NewWriterSize(beginStream(ctx, tarType), 256<<10)
		err := a.node.Backup(out)
		if err == nil {
			err = out.Flush()
		}
		if err != nil {
			a.logger.Warn("a backup broke off", "error", err)
			// The status has been sent, so only a broken response can tell the caller.
			panic(http.ErrAbortHandler)
		}
	}}, nil
}

// A stream is a response of any length whose reader must keep up.
type stream struct {
	w       http.ResponseWriter
	control *http.ResponseController
}

// streamPatience is how long one write to a stream may take.
const streamPatience = 30 * time.Second

func beginStream(ctx huma.Context, mediaType string) stream {
	_, w := humago.Unwrap(ctx)
	ctx.SetHeader("Content-Type", mediaType)
	ctx.SetHeader("X-Accel-Buffering", "no") // or nginx holds events back
	ctx.SetStatus(http.StatusOK)
	return stream{w, http.NewResponseController(w)}
}

func (s stream) Write(p []byte) (int, error) {
	// A writer without deadlines is its owner's concern.
	_ = s.control.SetWriteDeadline(time.Now().Add(streamPatience))
	defer func() { _ = s.control.SetWriteDeadline(time.Now().Add(responseTimeout)) }()
	n, err := s.w.Write(p)
	if err == nil {
		err = s.control.Flush()
	}
	return n, err
}

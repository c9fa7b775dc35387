// Package link sends and receives by topic, in either protocol, over
// connections that are made again when they break.
package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// setupTimeout bounds the declarations and subscriptions that follow a login.
const setupTimeout = 30 * time.Second

// ErrClosed is the error of a Sender or Receiver that has been closed.
var ErrClosed = errors.New("closed")

// ErrNoQueue is the refusal of a broker that lacks a queue which is its own to make.
var ErrNoQueue = fmt.Errorf("%w to read a queue that it does not have", broker.ErrRefused)

// A Place is where topics live on a broker.
type Place struct {
	Endpoint    broker.Endpoint
	Names       broker.Names
	Exchange    string // A topic exchange, for AMQP.
	MQTTVersion string
	Logger      *slog.Logger
	// Quorum has the lasting AMQP queues that are made here replicated.
	Quorum bool
}

// lasting returns all the arguments of a durable queue.
func (p Place) lasting(conn *broker.AMQP, arguments amqp.Table) amqp.Table {
	if !p.Quorum {
		return arguments
	}
	all := conn.QuorumQueue()
	maps.Copy(all, arguments)
	return all
}

// Name returns what topic t is called at this place.
func (p Place) Name(t string) (string, error) {
	if p.Endpoint.IsMQTT() {
		return p.Names.MQTTName(t)
	}
	return p.Names.RoutingKey(t)
}

// Same reports whether two places are evidently one. A broker has more names
// than can be told from here.
func (p Place) Same(q Place) bool {
	if p.Endpoint.IsMQTT() != q.Endpoint.IsMQTT() || p.Endpoint.Address() != q.Endpoint.Address() {
		return false
	}
	return p.Endpoint.IsMQTT() || p.Endpoint.Vhost() == q.Endpoint.Vhost() && p.Exchange == q.Exchange
}

// prepare opens a channel and runs setup on it. It closes conn if that fails.
func prepare(ctx context.Context, conn *broker.AMQP, setup func(*amqp.Channel) error) error {
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, conn.Abort)()
	channel, err := conn.Channel()
	if err == nil {
		err = setup(channel)
	}
	if err != nil {
		_ = conn.Close()
		return cmp.Or(ctx.Err(), refusal(err))
	}
	return nil
}

// absent reports whether a queue or exchange does not exist. One whose node of a
// cluster is down is "not found" too, in other words, and is worth waiting for.
func absent(err error) bool {
	e, ok := errors.AsType[*amqp.Error](err)
	return ok && e.Code == amqp.NotFound && strings.HasPrefix(e.Reason, "NOT_FOUND - no ")
}

// refusal marks the AMQP errors that another attempt would only repeat.
func refusal(err error) error {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Server {
		if e.Code == amqp.PreconditionFailed && strings.Contains(e.Reason, "message size") {
			return fmt.Errorf("the broker %w: %s", broker.ErrMessageRefused, e.Reason)
		}
		if e.Code == amqp.AccessRefused || e.Code == amqp.PreconditionFailed || absent(err) {
			return fmt.Errorf("the broker %w: %s", broker.ErrRefused, e.Reason)
		}
	}
	return err
}

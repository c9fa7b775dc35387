package agent

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/tap"
)

// A line is the agent's connection to its market. Both halves reconnect by themselves,
// for as long as the broker does not refuse them.
type line struct {
	subscriber *tap.Subscriber
	publisher  *tap.Publisher
	// wanted ends when the member is out of the market.
	wanted context.Context
	cut    context.CancelCauseFunc
}

var errOffLine = errors.New("the agent is off the broker")

// connect subscribes before it lists the agent, so that nobody finds one that is deaf.
func (a *Agent) connect(ctx context.Context) (err error) {
	c, l := a.config, new(line)
	topics := []string{a.market.Inbox(a.subject)}
	if len(c.Offers) > 0 {
		topics = append(topics, a.market.AllCalls())
	}
	for _, n := range c.Needs {
		if n.Trigger != nil {
			topics = append(topics, n.Trigger.Topic)
		}
	}
	l.subscriber, err = tap.Subscribe(ctx, tap.SubscriberConfig{
		Broker: c.Broker, Ledger: c.Ledger, Topics: topics, Dir: a.shelf.inbox(), Logger: c.Logger,
		Queue: strings.ReplaceAll(a.subject+"/agent/"+c.Market, "/", "."),
	})
	if err != nil {
		return err
	}
	if l.publisher, err = tap.NewPublisher(ctx, tap.PublisherConfig{Broker: c.Broker, Signer: c.Signer, Ledger: c.Ledger, Logger: c.Logger}); err != nil {
		return errors.Join(err, l.subscriber.Close())
	}
	l.wanted, l.cut = context.WithCancelCause(context.Background())
	a.line.Store(l)
	if err := cmp.Or(a.outOfMarket(), a.list(ctx)); err != nil {
		return errors.Join(err, a.hangUp())
	}
	a.awaitBacklog()
	return nil
}

func (a *Agent) hangUp() error {
	l := a.line.Swap(nil)
	if l == nil {
		return nil
	}
	l.cut(errOffLine)
	return errors.Join(l.subscriber.Close(), l.publisher.Close())
}

// attend listens whenever it may. A guard refuses an agent while the ledger is down,
// and after an expulsion. Neither ends the deals that it has made.
func (a *Agent) attend(ctx context.Context) error {
	for pause := time.Second; ctx.Err() == nil; sleep(ctx, pause) {
		if a.line.Load() == nil && a.inMarket(a.member) {
			if err := a.connect(ctx); err == nil {
				a.config.Logger.Info("the agent is back on the broker")
			} else if ctx.Err() == nil {
				pause = min(2*pause, 30*time.Second)
				a.config.Logger.Warn("the agent is still off the broker", "error", err)
			}
		}
		l := a.line.Load()
		if l == nil {
			continue
		}
		listening, stop := context.WithCancel(ctx)
		context.AfterFunc(l.wanted, stop)
		err := a.listen(listening, l.subscriber)
		if stop(); l.wanted.Err() == nil && !errors.Is(err, tap.ErrBrokerRefused) {
			return err
		}
		pause = time.Second
		a.config.Logger.Warn("the agent is off the broker, and its deals go on", "reason", cmp.Or(context.Cause(l.wanted), err))
		if err := a.hangUp(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// send returns what was signed, if anything was. A letter that has been signed goes as it is.
func (a *Agent) send(ctx context.Context, l letter) (*tap.Sent, error) {
	switch to := a.line.Load(); {
	case to == nil:
		return nil, errOffLine
	case l.Signed != "":
		return to.publisher.Forward(ctx, l.Topic, []byte(l.Signed))
	default:
		return to.publisher.Publish(ctx, l.Topic, []byte(l.Payload))
	}
}

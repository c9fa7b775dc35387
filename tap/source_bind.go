package tap

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
	"github.com/counterfoil/counterfoil/tap/internal/management"
)

// errUnfit is matched when a source asks for what its broker does not have.
var errUnfit = errors.New("cannot be tapped")

// A binder keeps a source's queue and bindings in place, and gives notice of
// whatever it finds missing before it puts that right.
type binder struct {
	*source
	conn *broker.AMQP
}

func (b *binder) watch(ctx context.Context) error {
	for sleep(ctx, b.tap.config.Watch) == nil {
		if err := b.bind(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (b *binder) bind(ctx context.Context) error {
	if _, known := b.recall(); !b.wasReady && !b.Firehose {
		// Before the queue is made, so that a mistake leaves nothing behind.
		for _, x := range b.Exchanges {
			if _, err := b.vet(x); err != nil && (!known || !errors.Is(err, errNoExchange)) {
				return err
			}
		}
	}
	view, err := b.survey(ctx)
	if err != nil {
		return err
	}
	if err := b.declare(ctx); err != nil {
		return err
	}
	return b.reconcile(ctx, view)
}

// do gives f a channel of its own, since each refusal closes one.
func (b *binder) do(f func(*amqp.Channel) error) error {
	channel, err := b.conn.Channel()
	if err != nil {
		return err
	}
	defer channel.Close()
	return f(channel)
}

// refusal returns the broker's code and words, if err is its answer to a request.
func refusal(err error) (code int, reason string) {
	if e, ok := errors.AsType[*amqp.Error](err); ok && e.Server {
		return e.Code, e.Reason
	}
	return 0, ""
}

var (
	errNoExchange = errors.New("it does not exist")
	currentKind   = regexp.MustCompile(`(?s)^PRECONDITION_FAILED - inequivalent arg 'type'.* but current is '([^']*)'`)
	builtInKinds  = map[string]string{"amq.topic": "topic", "amq.direct": "direct", "amq.fanout": "fanout", "amq.headers": "headers", "amq.match": "headers"}
)

// vet makes sure that an exchange exists, and that binding it would not quietly
// see nothing. The kind is empty if the broker will not say.
func (b *binder) vet(x Exchange) (kind string, err error) {
	unfit := func(cause error) error {
		return fmt.Errorf("exchange %q at %s %w: %w", x.Name, b.endpoint, errUnfit, cause)
	}
	err = b.do(func(c *amqp.Channel) error {
		return c.ExchangeDeclarePassive(x.Name, "", false, false, false, false, nil)
	})
	if code, _ := refusal(err); code == amqp.NotFound {
		return "", unfit(fmt.Errorf("%w; check its name and the vhost, or declare it first", errNoExchange))
	} else if err != nil && code != amqp.AccessRefused {
		return "", err
	}
	if kind = builtInKinds[x.Name]; kind == "" && err == nil {
		// AMQP tells an exchange's kind only in refusing to declare it as another.
		err = b.do(func(c *amqp.Channel) error { return c.ExchangeDeclare(x.Name, "topic", true, false, false, false, nil) })
		code, reason := refusal(err)
		if current := currentKind.FindStringSubmatch(reason); current != nil {
			kind = current[1]
		} else if err == nil || code == amqp.PreconditionFailed && !strings.Contains(reason, "arg 'type'") {
			kind = "topic"
		}
	}
	if kind != "" && !seesAll(kind) && len(x.Keys) == 0 {
		return kind, unfit(fmt.Errorf("it is a %s exchange, which has no key for all messages; list its keys, or use the firehose", kind))
	}
	return kind, nil
}

// seesAll reports whether the key "#" gets all of an exchange's messages.
func seesAll(kind string) bool { return kind == "topic" || kind == "fanout" || kind == "headers" }

func (b *binder) declare(ctx context.Context) error {
	err := b.do(func(c *amqp.Channel) error {
		_, err := c.QueueDeclarePassive(b.inbox, true, false, false, false, nil)
		return err
	})
	// A queue whose node is down is "not found" too, in other words.
	if code, reason := refusal(err); code != amqp.NotFound || !strings.HasPrefix(reason, "NOT_FOUND - no queue") {
		return explainRefusal(err)
	}
	if _, known := b.recall(); known {
		if err := b.tap.notice(ctx, EventQueueVanished, "%s: it is gone, with any messages in it, and is made anew", b.label); err != nil {
			return err
		}
	}
	arguments := amqp.Table{"x-queue-type": b.queueType()}
	if b.queueType() == "quorum" {
		arguments = b.conn.QuorumQueue()
	}
	if b.Temporary {
		arguments["x-expires"] = int32(5 * 60 * 1000) // In case the tap is killed.
	}
	if err := b.do(func(c *amqp.Channel) error {
		_, err := c.QueueDeclare(b.inbox, true, false, false, false, arguments)
		return err
	}); err != nil {
		return explainRefusal(err)
	}
	return b.remember([]binding{})
}

func (s *source) queueType() string {
	if s.Quorum || s.Firehose {
		return "quorum"
	}
	return "classic"
}

func explainRefusal(err error) error {
	if code, reason := refusal(err); code == amqp.AccessRefused {
		return fmt.Errorf("the broker %w the tap (%s): it needs all permissions on its queue, read on the exchanges, and binding keys within its rights", broker.ErrRefused, reason)
	}
	return err
}

func (b *binder) deleteQueue() {
	_ = b.do(func(c *amqp.Channel) error { // It expires by itself otherwise.
		_, err := c.QueueDelete(b.inbox, false, false, false)
		return err
	})
}

// A survey is what the management API shows. It is nil if there is none.
type survey struct {
	exchanges []management.Exchange
	tracing   bool
}

func (b *binder) survey(ctx context.Context) (view *survey, err error) {
	if b.management == nil {
		return nil, nil
	}
	if view = new(survey); b.Firehose {
		view.tracing, err = b.management.Tracing(ctx)
	} else {
		view.exchanges, err = b.management.Exchanges(ctx)
	}
	if err == nil {
		b.tap.lower(EventUnwatched, b.label)
		return view, nil
	}
	if _, known := b.recall(); !known || ctx.Err() != nil {
		return nil, err
	}
	return nil, b.unwatched(ctx, b.label, "lost bindings, new exchanges and tracing", err)
}

// unwatched gives notice that the management API does not show something.
func (b *binder) unwatched(ctx context.Context, about, what string, cause error) error {
	if !b.tap.holds(EventUnwatched, about) {
		b.tap.log.Warn("the management API fails", "source", b.label, "error", cause)
	}
	return b.tap.raise(ctx, EventUnwatched, about, "%s: %s go unseen, as the management API fails", b.label, what)
}

// actual returns the queue's bindings, or nil if they are unknown: a queue always
// has the default binding.
func (b *binder) actual(ctx context.Context, view *survey) ([]management.Binding, error) {
	if view == nil {
		return nil, nil
	}
	about := b.label + " bindings"
	bindings, err := b.management.Bindings(ctx, b.inbox)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, b.unwatched(ctx, about, "lost bindings", err)
	}
	b.tap.lower(EventUnwatched, about)
	return bindings, nil
}

// configured returns the bindings that the source asks for by name.
func (s *source) configured() (all []binding) {
	for _, x := range s.Exchanges {
		switch {
		case s.Firehose:
			all = append(all, binding{traceExchange, tracePublish + x.Name})
		case len(x.Keys) == 0:
			all = append(all, binding{x.Name, "#"})
		}
		for _, key := range x.Keys {
			all = append(all, binding{x.Name, key})
		}
	}
	if s.Firehose && len(all) == 0 {
		all = append(all, binding{traceExchange, tracePublish + "#"})
	}
	if s.Deliveries {
		all = append(all, binding{traceExchange, traceDeliver + "#"})
	}
	return all
}

func (s *source) follows(x management.Exchange) bool {
	_, listed := s.exchanges[x.Name]
	return !listed && x.Name != "" && !x.Internal && slices.ContainsFunc(s.Follow, func(pattern string) bool {
		// An exchange's name is no path: a star matches slashes too.
		matched, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(x.Name, "/", "\x00"))
		return matched
	})
}

// wanted returns the bindings that the queue should have.
func (b *binder) wanted(ctx context.Context, view *survey) ([]binding, error) {
	all := b.configured()
	if view == nil {
		return all, nil
	}
	for _, x := range view.exchanges {
		named := slices.Contains(all, binding{x.Name, "#"})
		switch {
		case !named && !b.follows(x):
		case !seesAll(x.Type):
			if err := b.tap.raise(ctx, EventNotBound, b.label+x.Name+x.Type, "%s: %q is a %s exchange, which is seen only under keys that are listed", b.label, x.Name, x.Type); err != nil {
				return nil, err
			}
		case !named:
			all = append(all, binding{x.Name, "#"})
		}
	}
	return all, nil
}

func (b *binder) reconcile(ctx context.Context, view *survey) error {
	wanted, err := b.wanted(ctx, view)
	if err != nil {
		return err
	}
	actual, err := b.actual(ctx, view)
	if err != nil {
		return err
	}
	before, _ := b.recall()
	now := []binding{}
	for _, want := range wanted {
		bound := slices.Contains(actual, management.Binding{Source: want.Exchange, Key: want.Key})
		if had := slices.Contains(before, want); !bound {
			if bound, err = b.add(ctx, want, had, actual != nil); err != nil {
				return err
			}
		}
		if bound {
			now = append(now, want)
		}
	}
	for _, old := range before {
		if slices.Contains(wanted, old) {
			continue
		}
		if view == nil && len(b.Follow) > 0 {
			now = append(now, old) // It may be followed still.
		} else if err := b.remove(ctx, old); err != nil {
			return err
		}
	}
	if err := b.remember(now); err != nil {
		return err
	}
	return b.reportTracing(ctx, view)
}

// add binds. Doing so again is harmless, and mends a loss that nobody can see.
func (b *binder) add(ctx context.Context, want binding, had, missing bool) (bound bool, err error) {
	t, about := b.tap, b.label+want.Exchange
	if had && missing {
		if err := t.notice(ctx, EventBindingLost, "%s: a binding to %q is gone, and messages since are missing", b.label, want.Exchange); err != nil {
			return false, err
		}
	}
	err = b.do(func(c *amqp.Channel) error { return c.QueueBind(b.inbox, want.Key, want.Exchange, false, nil) })
	switch code, reason := refusal(err); {
	case code == amqp.AccessRefused && !b.wasReady && slices.Contains(b.configured(), want):
		return false, explainRefusal(err)
	case code == amqp.NotFound && !strings.HasPrefix(reason, "NOT_FOUND - no queue") || code == amqp.AccessRefused:
		return false, t.raise(ctx, EventNotBound, about, "%s: exchange %q cannot be bound: %s", b.label, want.Exchange, amqpCodeWords[code])
	case err != nil:
		return false, err
	}
	if t.lower(EventNotBound, about); !had && b.wasReady {
		err = t.notice(ctx, EventBound, "%s: exchange %q; its earlier messages were not seen", b.label, want.Exchange)
	}
	return true, err
}

// The broker's own words may quote a key, which may name a person.
var amqpCodeWords = map[int]string{amqp.NotFound: "it does not exist", amqp.AccessRefused: "access is refused"}

func (b *binder) remove(ctx context.Context, old binding) error {
	if b.Queue != "" {
		return nil // Other taps may want it.
	}
	if err := b.tap.notice(ctx, EventUnbound, "%s: a binding to %q is no longer wanted, or the exchange is gone", b.label, old.Exchange); err != nil {
		return err
	}
	err := b.do(func(c *amqp.Channel) error { return c.QueueUnbind(b.inbox, old.Key, old.Exchange, nil) })
	if code, _ := refusal(err); code == amqp.NotFound || code == amqp.AccessRefused {
		return nil
	}
	return err
}

func (b *binder) reportTracing(ctx context.Context, view *survey) error {
	switch {
	case !b.Firehose || view == nil:
	case !view.tracing:
		return b.tap.raise(ctx, EventTracingOff, b.label, "%s: nothing is seen until `rabbitmqctl trace_on` is run for the vhost", b.label)
	case b.tap.lower(EventTracingOff, b.label):
		return b.tap.notice(ctx, EventTracingOn, "%s", b.label)
	}
	return nil
}

// describe says what is bound, for a notice. Keys may name people, so it leaves them out.
func (b *binder) describe() string {
	bound, _ := b.recall()
	var parts []string
	for _, one := range bound {
		part := fmt.Sprintf("some keys of exchange %q", one.Exchange)
		if one.Exchange == traceExchange {
			part = fmt.Sprintf("firehose %q", one.Key)
		} else if one.Key == "#" {
			part = fmt.Sprintf("exchange %q", one.Exchange)
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return "no exchange yet"
	}
	return strings.Join(slices.Compact(parts), ", ")
}

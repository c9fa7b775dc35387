package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/tap/internal/broker"
)

// A tether is the queue that a Receiver reads, and the connection that reaches it.
type tether struct {
	conn  *broker.AMQP
	queue string
}

// Rebind subscribes a started AMQP Receiver to other patterns, or to none, and
// misses nothing on those that stay. AMQP cannot list bindings, so former names all
// that may be in place. A pattern that the broker refuses holds up no other. After
// an error, call it again.
func (r *Receiver) Rebind(ctx context.Context, patterns, former []string) error {
	r.binding.Lock()
	defer r.binding.Unlock()
	if r.tether.conn == nil {
		return errors.New("only an AMQP subscription can change its topics")
	}
	if err := r.aim(patterns); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, r.tether.conn.Abort)()
	var failures []error
	allowed := slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
		err := r.onBinding(pattern, func(c *amqp.Channel, key string) error {
			return c.QueueBind(r.tether.queue, key, r.place.Exchange, false, nil)
		})
		failures = append(failures, err)
		return errors.Is(err, broker.ErrRefused) // It would fail every reconnection.
	})
	for _, pattern := range former {
		if slices.Contains(patterns, pattern) {
			continue
		}
		err := r.onBinding(pattern, func(c *amqp.Channel, key string) error {
			return c.QueueUnbind(r.tether.queue, key, r.place.Exchange, nil)
		})
		// A guard that refuses this has ended the right, and removes the binding itself.
		if !errors.Is(err, broker.ErrRefused) {
			failures = append(failures, err)
		}
	}
	return errors.Join(append(failures, r.aim(allowed))...)
}

// onBinding uses a channel of its own, since a refusal closes it.
func (r *Receiver) onBinding(pattern string, change func(c *amqp.Channel, key string) error) error {
	key, err := r.place.Names.BindingKey(pattern)
	if err != nil {
		return err
	}
	channel, err := r.tether.conn.Channel()
	if err != nil {
		return err
	}
	defer channel.Close()
	if err := change(channel, key); err != nil {
		return fmt.Errorf("%s: %w", pattern, refusal(err))
	}
	return nil
}

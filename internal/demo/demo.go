// Package demo runs the product's story on one machine, with its real parts: a
// sensor signs readings, a broker carries them, a tap logs them on a ledger of
// four validators, and a subscriber checks them.
//
// The story is a list of scenes. Each acts, reports what it then observed, and
// fails if that is not what the product promises.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

// Config says where to play the story and who watches.
type Config struct {
	// AMQP is the URL of a RabbitMQ to use in place of the embedded MQTT broker.
	// The demo publishes a few messages to amq.topic, reads no others, and
	// leaves nothing behind.
	AMQP string
	// Password, if set, stands in for the one in that URL.
	Password string
	// Report is called with each observation as it is made.
	Report func(Observation)
}

// Validate says what is wrong with the settings, without using the network.
func (c Config) Validate() error {
	if c.AMQP == "" {
		return nil
	}
	if scheme, _, _ := strings.Cut(strings.ToLower(c.AMQP), "://"); scheme != "amqp" && scheme != "amqps" {
		return errors.New("RabbitMQ's URL is like amqp://guest:guest@localhost:5672/")
	}
	return c.source(c.AMQP).Validate()
}

// ErrWrong is matched when a scene ran and saw what should never happen.
var ErrWrong = errors.New("the result is wrong")

// An Observation is one line of the story.
type Observation struct {
	Scene string `json:"scene"`
	Text  string `json:"text"`
}

// A Demo is what the story set up, still running.
type Demo struct {
	config Config
	dir    string
	scene  string
	// undo is run backwards by Close.
	undo []func() error

	ledger  *networks.Local
	factory *api.Client
	auditor *api.Client
	broker  tap.Broker

	sensor     *pki.Signer
	publisher  *tap.Publisher
	deliveries <-chan *tap.Delivery
	// stopped holds why the tap or the subscriber gave up.
	stopped chan error
	// first is the first reading as the subscriber got it.
	first *tap.Delivery

	sharing *sharing
}

// sceneTime bounds a scene, so that a broken one fails and does not hang.
const sceneTime = time.Minute

// Run plays every scene, in a temporary directory. If one fails, or ctx ends,
// it clears up and says which.
func Run(ctx context.Context, c Config) (*Demo, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "foil-demo-")
	if err != nil {
		return nil, err
	}
	d := &Demo{config: c, dir: dir, stopped: make(chan error, 1)}
	d.onClose(func() error { return os.RemoveAll(dir) })
	for _, s := range scenes {
		if err := d.play(ctx, s); err != nil {
			return nil, errors.Join(fmt.Errorf("the demo failed at %q: %w", s.name, err), d.Close())
		}
	}
	return d, nil
}

func (d *Demo) play(ctx context.Context, s scene) error {
	ctx, cancel := context.WithTimeout(ctx, sceneTime)
	defer cancel()
	d.scene = s.name
	return s.play(d, ctx)
}

func (d *Demo) report(format string, args ...any) {
	if d.config.Report != nil {
		d.config.Report(Observation{d.scene, fmt.Sprintf(format, args...)})
	}
}

func (d *Demo) onClose(f func() error) { d.undo = append(d.undo, f) }

// background runs a part until Close.
func (d *Demo) background(name string, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); ctx.Err() == nil {
			select {
			case d.stopped <- fmt.Errorf("the %s stopped: %w", name, err):
			default:
			}
		}
	}()
	d.onClose(func() error {
		cancel()
		<-done
		return nil
	})
}

// await returns what c delivers, unless time runs out or a part stops first.
func await[T any](ctx context.Context, d *Demo, c <-chan T) (value T, err error) {
	select {
	case value = <-c:
	case err = <-d.stopped:
	case err = <-d.ledger.Failed():
	case <-ctx.Done():
		err = ctx.Err()
	}
	return value, err
}

// Dir holds the members' env files, and the files that were verified offline.
func (d *Demo) Dir() string { return d.dir }

// MQTT returns the embedded broker's URL, or "" if there is none. Whatever is
// published there is logged under factory/.
func (d *Demo) MQTT() string {
	if d.config.AMQP != "" {
		return ""
	}
	return d.broker.URL
}

// Console returns a one-time link that opens the web console as the auditor.
func (d *Demo) Console(ctx context.Context) (string, error) {
	link, err := d.auditor.ConsoleLink(ctx)
	if err != nil {
		return "", err
	}
	return link.URL, nil
}

// Serve keeps the ledger, broker and tap running until ctx ends or one of them fails.
func (d *Demo) Serve(ctx context.Context) error {
	for {
		if _, err := await(ctx, d, d.deliveries); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Close stops everything and removes the directory.
func (d *Demo) Close() (err error) {
	for _, undo := range slices.Backward(d.undo) {
		err = errors.Join(err, undo())
	}
	d.undo = nil
	return err
}

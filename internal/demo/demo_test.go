package demo

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/loopback"
)

func Example() {
	d, err := Run(context.Background(), Config{Report: func(o Observation) {
		if o.Scene == "Tampering" {
			fmt.Println(o.Text)
		}
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close()
	// Output: the first reading, changed to {"result":99} on the way: bad signature
}

// ownTemp gives the demo a temporary directory, and expects it back empty.
func ownTemp(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"TMPDIR", "TMP"} {
		t.Setenv(name, dir)
	}
	t.Cleanup(func() {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("left behind: %v, %v", left, err)
		}
	})
}

func playAll(t *testing.T, c Config) *Demo {
	t.Helper()
	ownTemp(t)
	var played []string
	c.Report = func(o Observation) {
		played = append(played, o.Scene)
		if len(o.Text) > 70 {
			t.Errorf("%q does not fit beside its scene on 80 columns", o.Text)
		}
	}
	d, err := Run(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	if len(played) > 21 || len(slices.Compact(played)) != len(scenes) {
		t.Errorf("every scene must report, all on one screen; got %q", played)
	}
	return d
}

func TestEmbeddedBrokerKeepsServing(t *testing.T) {
	d := playAll(t, Config{})
	// The story has revoked the sensor's key, so a scene that counted on it would fail.
	if _, err := d.publish(t.Context(), 1, receipt.Verified); !errors.Is(err, ErrWrong) {
		t.Errorf("a wrong verdict gave %v", err)
	}

	if link, err := d.Console(t.Context()); err != nil || !strings.HasPrefix(link, "http://127.0.0.1:") {
		t.Errorf("the console's link is %q: %v", link, err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- d.Serve(ctx) }()

	body := []byte("a visitor's own message")
	if _, err := d.publisher.Forward(ctx, "factory/anything/else", body); err != nil {
		t.Error(err)
	}
	verdict, err := d.factory.Verify(ctx, receipt.Message{Body: body}, api.Wait(time.Minute))
	if err != nil || verdict.Code != receipt.LoggedUnsigned {
		t.Errorf("got %v, %v", verdict, err)
	}
	cancel()
	if err := <-served; err != nil {
		t.Error(err)
	}
}

func TestRabbitMQIsLeftAsItWas(t *testing.T) {
	broker := brokertest.SharedRabbitMQ(t)
	if err := playAll(t, Config{AMQP: broker.AMQP}).Close(); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		var queues, exchanges []struct{ Name string }
		broker.API(t, http.MethodGet, "queues/"+url.PathEscape(broker.Vhost), nil, &queues)
		broker.API(t, http.MethodGet, "exchanges/"+url.PathEscape(broker.Vhost), nil, &exchanges)
		exchanges = slices.DeleteFunc(exchanges, func(x struct{ Name string }) bool { return x.Name == "" || strings.HasPrefix(x.Name, "amq.") })
		if len(queues)+len(exchanges) == 0 {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("left on the broker: %v %v", queues, exchanges)
		}
	}
}

func TestAFailedSceneFailsTheDemo(t *testing.T) {
	ownTemp(t)
	nobody, err := loopback.FreeAddress()
	if err != nil {
		t.Fatal(err)
	}
	_, err = Run(t.Context(), Config{AMQP: "amqp://user:hunter2@" + nobody + "/"})
	if err == nil || !strings.Contains(err.Error(), `failed at "Broker"`) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

package tap_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/faultfs"
	"github.com/counterfoil/counterfoil/tap"
)

// runOn starts a tap whose spool is on the disk, and returns what Run will.
func (r *tapRig) runOn(disk *faultfs.FS, config tap.Config) (_ *tapRun, ended <-chan error) {
	t, err := tap.New(config)
	r.must(err)
	t.UseDisk(disk.Volume())
	ctx, cancel := context.WithCancel(context.Background())
	result, done := make(chan error, 1), make(chan struct{})
	go func() {
		result <- t.Run(ctx)
		close(done)
	}()
	running := &tapRun{t, func() { cancel(); <-done }}
	r.Cleanup(running.stop)
	select {
	case <-t.Ready():
	case err := <-result:
		r.Fatal(err)
	}
	return running, result
}

// A watchword is a log that notes when some text has been written to it.
type watchword struct {
	text string
	seen atomic.Bool
}

func (w *watchword) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.seen.Store(true)
	}
	return len(line), nil
}

func TestTapAcknowledgesOnlyWhatItsDiskKept(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	source := tapOfTopics(rabbit.AMQP)
	source.Queue = "q"
	config, s, disk := r.config(source), r.sender(rabbit.AMQP), faultfs.New()
	holding := &watchword{text: "until there is room on the disk"}
	config.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(holding, r.Output()), nil))
	fill := func(running *tapRun, body string) {
		r.logged(running, 0)
		holding.seen.Store(false)
		disk.Full.Store(true)
		s.send("amq.topic", "factory.a", body)
		r.await("the tap to hold the broker back", holding.seen.Load)
	}

	running, _ := r.runOn(disk, config)
	fill(running, "waited for room")
	disk.Full.Store(false)
	r.awaitBody("waited for room")

	fill(running, "left with the broker")
	running.stop()
	r.await("the broker to have the message still", func() bool { return s.queued("q") == 1 })
	disk = disk.Crash(0, 0)
	running, ended := r.runOn(disk, config)
	r.awaitBody("left with the broker")

	// A message's steps: its write and its sync, then those of the cursor.
	for step := 1; step <= 4; step++ {
		body := fmt.Sprint("power failed at step ", step)
		r.logged(running, 1)
		holding.seen.Store(false)
		disk.Fail(step, faultfs.Dead)
		s.send("amq.topic", "factory.a", body)
		r.await("the tap to stop or wait", func() bool { return len(ended) > 0 || holding.seen.Load() })
		running.stop()
		if err := <-ended; step > 1 && (err == nil || !strings.Contains(err.Error(), "start the tap again")) {
			t.Errorf("%s: the tap ended with %v", disk.Hit(), err)
		}
		disk = disk.Crash(0, 0)
		running, ended = r.runOn(disk, config)
		r.awaitBody(body)
		s.send("amq.topic", "factory.a", "between")
		r.await("the queue to empty", func() bool { return len(r.sightingsOf("between")) >= step })
	}
}

func TestTapSetsAsideWhatIsOutsideItsScope(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), newTapRig(t)
	key, config, s := r.newKey(), r.config(tapOfTopics(rabbit.AMQP)), r.sender(rabbit.AMQP)
	_, err := r.client.RegisterKey(t.Context(), "factory/tap", key)
	r.must(err)
	config.Ledger, err = api.NewClient(api.Config{URLs: r.ledger.URLs(), Trust: r.ledger.Trust(), Signer: key})
	r.must(err)
	scope := func(patterns ...string) {
		_, err := r.client.Submit(t.Context(), contracts.SetSubject{Subject: "factory/tap", Scope: patterns})
		r.must(err)
	}
	scope("factory/a")

	// With the ledger away, one batch gets all of these. The power then fails just
	// after a part of it has been logged, as the rest is being set aside.
	r.must(r.ledger.StopNode(0))
	disk := faultfs.New()
	var crashed atomic.Pointer[faultfs.FS]
	disk.Hook = func(op, name string) bool {
		if op == "create" && strings.Contains(name, "aside") && strings.HasSuffix(name, ".claims") {
			crashed.CompareAndSwap(nil, disk.Crash(0, 0))
			disk.Fail(1, faultfs.Dead)
		}
		return true
	}
	running, _ := r.runOn(disk, config)
	for _, level := range []string{"a", "c", "b", "a"} {
		s.send("amq.topic", "factory."+level, level)
	}
	r.await("four in the spool", func() bool { return running.Stats().Messages == 4 })
	r.must(r.ledger.StartNode(0))
	r.await("the power cut", func() bool { return crashed.Load() != nil })
	running.stop()
	r.wantTopics("factory/a", "factory/a")

	disk = crashed.Load()
	running, _ = r.runOn(disk, config)
	s.send("amq.topic", "factory.a", "not held up")
	r.awaitBody("not held up")
	r.awaitNotice(tap.EventOutOfScope, "", 1)
	r.wantTopics("factory/a", "factory/a", "factory/a")

	scope("factory/a", "factory/b") // One that still strays is ahead of it.
	r.awaitBody("b")
	running.stop()
	scope("factory/#")
	r.runOn(disk.Crash(0, 0), config)
	r.awaitBody("c")
	r.wantTopics("factory/a", "factory/a", "factory/a", "factory/b", "factory/c")
	if r.count(tap.EventSpoolCopied, "") > 0 {
		t.Errorf("got %q", r.notices())
	}
}

package tap_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/pki/keyfile"
	"github.com/counterfoil/counterfoil/tap"
)

// The test binary becomes a tap if this is set, so that a tap can be killed and
// its memory measured. It prints how many messages it has spooled.
const tapChildVariable = "FOIL_TEST_TAP"

func init() {
	if os.Getenv(tapChildVariable) != "" {
		fmt.Fprintln(os.Stderr, tapChild(os.Args[1], os.Args[2], os.Args[3]))
		os.Exit(1)
	}
}

func tapChild(url, dir, limit string) error {
	signer, err := keyfile.ReadSigner(os.Getenv("FOIL_KEY"), nil)
	if err != nil {
		return err
	}
	trustFile, err := os.ReadFile(os.Getenv("FOIL_TRUST"))
	if err != nil {
		return err
	}
	trust, err := receipt.ParseTrust(trustFile)
	if err != nil {
		return err
	}
	client, err := api.NewClient(api.Config{URLs: strings.Split(os.Getenv("FOIL_URL"), ","), Signer: signer, Trust: trust})
	if err != nil {
		return err
	}
	config := tap.Config{Dir: dir, Ledger: client, Sources: []tap.Source{tapOfTopics(url)}, Logger: slog.Default()}
	config.Sources[0].Queue = "q"
	config.SpoolLimit, _ = strconv.ParseInt(limit, 10, 64)
	t, err := tap.New(config)
	if err != nil {
		return err
	}
	go func() {
		for <-t.Ready(); ; time.Sleep(20 * time.Millisecond) {
			fmt.Println(t.Stats().Messages, t.Stats().SpoolBytes) // A broken pipe ends an orphan.
		}
	}()
	return t.Run(context.Background())
}

type tapProcess struct {
	pid               int
	messages, pending atomic.Int64
	kill              func() (cpu time.Duration)
}

func (r *tapRig) startProcess(url, dir string, spoolLimit int) *tapProcess {
	r.Helper()
	self, err := os.Executable()
	r.must(err)
	cmd := exec.Command(self, url, dir, strconv.Itoa(spoolLimit))
	cmd.Env, cmd.Stderr = append(os.Environ(), tapChildVariable+"=1"), r.Output()
	for name, value := range r.ledger.Env("factory") {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	stdout, err := cmd.StdoutPipe()
	r.must(err)
	r.must(cmd.Start())
	p := &tapProcess{pid: cmd.Process.Pid, kill: sync.OnceValue(func() time.Duration {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	})}
	r.Cleanup(func() { p.kill() })
	lines := bufio.NewScanner(stdout)
	if !lines.Scan() {
		r.Fatal("the tap ended before it was ready")
	}
	go func() {
		for lines.Scan() {
			var messages, pending int64
			_, _ = fmt.Sscan(lines.Text(), &messages, &pending)
			p.pending.Store(pending)
			p.messages.Store(messages)
		}
	}()
	return p
}

// wantNumbered insists that messages 0 to n-1 are on the ledger, each at most once
// without the mark of a redelivery, and returns how many entries they have.
func (r *tapRig) wantNumbered(n int) (entries int) {
	r.Helper()
	number := make(map[api.Digest]int, n)
	for i := range n {
		number[sha256.Sum256(tapNumbered(i).Body)] = i
	}
	seen := make([]bool, n)
	for _, s := range r.sightings() {
		if i, ours := number[s.Digest]; ours {
			if seen[i] && !s.Redelivered {
				r.Fatalf("message %d is repeated at entry %d, unmarked", i, s.Index)
			}
			seen[i], entries = true, entries+1
		}
	}
	if i := slices.Index(seen, false); i >= 0 {
		r.Fatalf("message %d is not on the ledger, which has %d entries for %d messages", i, entries, n)
	}
	return entries
}

// tapFlood publishes numbered messages as they are allowed, through restarts of
// the broker. One that is not confirmed may or may not have been taken, so it is
// not sent again: any repeat on the ledger is then the tap's or the broker's.
type tapFlood struct {
	allowed, confirmed atomic.Int64
	sent               []bool // Whether each was confirmed.
}

func (f *tapFlood) run(ctx context.Context, url string, total int64) {
	for ctx.Err() == nil && f.confirmed.Load() < total {
		if conn, err := amqp.Dial(url); err == nil {
			_ = f.publish(ctx, conn, total) // The broker is stopping: dial again.
			_ = conn.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func (f *tapFlood) publish(ctx context.Context, conn *amqp.Connection, total int64) error {
	channel, err := conn.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	for err == nil && ctx.Err() == nil && f.confirmed.Load() < total {
		var pending []*amqp.DeferredConfirmation
		first := len(f.sent)
		for range min(2000, f.allowed.Load()-f.confirmed.Load()) {
			p := tapNumbered(len(f.sent))
			p.DeliveryMode, f.sent = amqp.Persistent, append(f.sent, false)
			var confirmation *amqp.DeferredConfirmation
			if confirmation, err = channel.PublishWithDeferredConfirm("amq.topic", "factory.a", false, false, p); err != nil {
				break
			}
			pending = append(pending, confirmation)
		}
		for i, confirmation := range pending {
			if f.sent[first+i] = confirmation.Wait(); f.sent[first+i] {
				f.confirmed.Add(1)
			}
		}
		time.Sleep(time.Millisecond)
	}
	return err
}

func TestTapLosesNothingWhateverIsStopped(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	const total = 100_000
	rabbit, r, dir := brokertest.RabbitMQ(t), newTapRig(t), t.TempDir()
	p := r.startProcess(rabbit.AMQP, dir, 0)
	var flood tapFlood
	var flooding sync.WaitGroup
	flooding.Go(func() { flood.run(t.Context(), rabbit.AMQP, total) })
	// Each fault strikes while the publisher has plenty more to send.
	at := func(confirmed int64) {
		flood.allowed.Store(min(confirmed+10_000, total))
		r.await(fmt.Sprint(confirmed, " confirms"), func() bool { return flood.confirmed.Load() >= confirmed })
	}
	kill := func() {
		p.kill()
		p = r.startProcess(rabbit.AMQP, dir, 0)
	}
	for _, confirmed := range []int64{5_000, 20_000, 35_000} {
		at(confirmed)
		kill()
	}
	at(50_000)
	rabbit.Stop(t)
	rabbit.Start(t)
	r.awaitNotice(tap.EventReconnected, "", 1)
	at(65_000)
	r.must(r.ledger.StopNode(0))
	at(80_000)
	kill()
	at(90_000)
	r.must(r.ledger.StartNode(0))
	at(total)
	flooding.Wait()
	r.sender(rabbit.AMQP).send("amq.topic", "factory.a", "the end")
	r.await("an empty spool", func() bool { return p.messages.Load() > 0 && p.pending.Load() == 0 })
	r.awaitBody("the end")

	entries, repeats := map[api.Digest]int{}, 0
	for _, s := range r.sightings() {
		if entries[s.Digest]++; entries[s.Digest] > 1 {
			if repeats++; !s.Redelivered {
				t.Fatalf("entry %d is an unmarked repeat", s.Index)
			}
		}
	}
	for i, confirmed := range flood.sent {
		if confirmed && entries[sha256.Sum256(tapNumbered(i).Body)] == 0 {
			t.Fatalf("message %d was confirmed and is not on the ledger", i)
		}
	}
	if unclean, lost := r.count(tap.EventUncleanStop, ""), r.count(tap.EventQueueVanished, ""); unclean != 4 || lost != 0 {
		t.Errorf("notices:\n%s", strings.Join(r.notices(), "\n"))
	}
	t.Logf("%d sent, %d confirmed, %d marked repeats", len(flood.sent), flood.confirmed.Load(), repeats)
}

// peakMiB returns the most memory that the process has had resident.
func (r *tapRig) peakMiB(p *tapProcess) int {
	r.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	if err != nil {
		r.Skipf("memory cannot be measured here: %v", err)
	}
	kib, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	r.must(err)
	return kib >> 10
}

func TestTapMemoryIsBounded(t *testing.T) {
	testneed.Long(t)
	large := bytes.Repeat([]byte("x"), 16<<20)
	for _, c := range []struct {
		name          string
		small, large  int
		limit, maxMiB int
	}{
		{"a million messages", 1_000_000, 0, 0, 128},
		// The small ones open the window wide, and fill the spool while the
		// ledger is down, so that the large ones arrive at a tap that is stalled.
		{"16 MiB bodies", 1000, 64, 60_000, 256},
	} {
		t.Run(c.name, func(t *testing.T) {
			rabbit, r, dir := brokertest.SharedRabbitMQ(t), newTapRig(t), t.TempDir()
			r.startProcess(rabbit.AMQP, dir, 0).kill()
			s := r.sender(rabbit.AMQP)
			s.sendAll("amq.topic", "factory.a", c.small, tapNumbered)
			s.sendAll("amq.topic", "factory.a", c.large, func(int) amqp.Publishing { return amqp.Publishing{Body: large} })
			r.must(r.ledger.StopNode(0))
			p := r.startProcess(rabbit.AMQP, dir, c.limit)
			r.awaitWithin(10*tapPatience, "the broker to hand over all that it can", func() bool { return s.queued("q") == 0 || c.limit > 0 && p.pending.Load() >= int64(c.limit) })
			time.Sleep(3 * time.Second) // A tap without bounds would swell now.
			r.must(r.ledger.StartNode(0))
			r.awaitWithin(10*tapPatience, "all to be logged", func() bool { return p.messages.Load() == int64(c.small+c.large) && p.pending.Load() == 0 })
			peak := r.peakMiB(p)
			if t.Logf("peak resident memory: %d MiB", peak); peak > c.maxMiB {
				t.Errorf("the bound is %d MiB", c.maxMiB)
			}
		})
	}
}

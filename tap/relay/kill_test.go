package relay_test

import (
	"bufio"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/pki/keyfile"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/relay"
)

// The test binary becomes a relay if this is set, so that one can be killed.
const childVariable = "FOIL_TEST_RELAY"

func init() {
	if os.Getenv(childVariable) != "" {
		fmt.Fprintln(os.Stderr, child(os.Args[1], os.Args[2], os.Args[3]))
		os.Exit(1)
	}
}

func child(from, to, dir string) error {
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
	r, err := relay.Start(context.Background(), relay.Config{
		Dir: dir, Ledger: client, Signer: signer, Source: tap.Broker{URL: from}, Destination: tap.Broker{URL: to}, Archive: time.Hour,
	})
	if err != nil {
		return err
	}
	fmt.Println("ready")
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An orphan ends.
		_ = r.Close()
	}()
	<-r.Done()
	return r.Close()
}

// spawn returns once a relay is ready, in a process of its own, with the factory's admin key.
func (r *rig) spawn() (kill func()) {
	r.Helper()
	self, err := os.Executable()
	r.must(err)
	cmd := exec.Command(self, r.broker.URL, r.amqp, r.dir)
	cmd.Env = append(os.Environ(), childVariable+"=1")
	for name, value := range r.ledger.Env("factory") {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	var said strings.Builder
	cmd.Stderr = &said
	_, err = cmd.StdinPipe()
	r.must(err)
	stdout, err := cmd.StdoutPipe()
	r.must(err)
	r.must(cmd.Start())
	kill = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			r.Errorf("the relay had ended by itself:\n%s", &said)
		}
	})
	r.Cleanup(kill)
	if !bufio.NewScanner(stdout).Scan() {
		r.Fatal("the relay ended before it was ready")
	}
	return kill
}

// The relay is killed in the middle of each burst, a little further into it each time,
// so that messages are at each stage: unacknowledged, in a backlog, sent, and awaiting
// the ledger.
func testKill(r *rig, source tap.Broker) {
	r.broker = source
	burst, kills := 400, 5
	if os.Getenv("FOIL_LONG") == "1" {
		burst, kills = 1000, 40
	}
	total := burst * kills
	var ids []uint64
	for _, consumer := range []string{"recycler", "carrier"} {
		terms := r.terms(consumer, "rules: {drop: [secret]}")
		terms.Observer = "factory"
		ids = append(ids, r.conclude(consumer, terms))
	}
	kill, publisher := r.spawn(), r.publisher()
	first, second := &tally{rig: r, queue: r.queue(ids[0])}, &tally{rig: r, queue: r.queue(ids[1])}
	unbilled := 0
	for round := range kills {
		published := make(chan error, 1)
		go func() {
			var err error
			for n := round * burst; n < (round+1)*burst && err == nil; n += 100 {
				var batch [][]byte
				for i := range 100 {
					batch = append(batch, fmt.Appendf(nil, `{"n":%d,"secret":1}`, n+i+1))
				}
				_, err = publisher.PublishAll(r.ctx, r.topic, batch...)
			}
			published <- err
		}()
		first.readUpTo(round*burst + 1 + round*burst/(2*kills))
		kill()
		r.must(<-published)
		unbilled += (round+1)*burst - int(r.meter(ids[0]).Billed)
		kill = r.spawn()
	}
	if unbilled == 0 {
		r.Fatal("no kill found the relay at work")
	}
	for _, t := range []*tally{first, second} {
		t.readUpTo(total)
		for n := 1; n <= total; n++ {
			if got := t.numbers[fmt.Sprintf(`{"n":%d}`, n)]; got != uint64(n) {
				r.Fatalf("message %d has the number %d", n, got)
			}
		}
	}
	for _, id := range ids {
		r.await("all to be billed", func() bool { return r.meter(id).HighWater >= uint64(total) })
		if m := r.meter(id); m.Billed != uint64(total) || m.Sent != m.Billed || m.HighWater != m.Billed || m.Repeats != 0 {
			r.Errorf("the meter of %d deliveries: %+v", total, m)
		}
	}
	kept := map[[32]byte]bool{}
	for d, err := range relay.ReadArchive(r.dir) {
		if r.must(err); kept[sha256.Sum256([]byte(d.Body))] {
			r.Fatalf("the archive repeats number %d", d.Number)
		}
		kept[sha256.Sum256([]byte(d.Body))] = true
	}
	if len(kept) != 2*total || len(r.deadLetters()) > 0 {
		r.Errorf("%d in the archive, and %d dead letters", len(kept), len(r.deadLetters()))
	}
	r.Logf("%d messages; %d kills, with %d under way; %d duplicates on the wire", total, kills, unbilled, first.repeats+second.repeats)
}

// A tally checks that each message in a consumer's queue has one number and one signature.
type tally struct {
	*rig
	queue      <-chan amqp.Delivery
	signatures map[uint64][32]byte
	numbers    map[string]uint64 // By payload.
	repeats    int
}

func (t *tally) readUpTo(distinct int) {
	if t.numbers == nil {
		t.signatures, t.numbers = map[uint64][32]byte{}, map[string]uint64{}
	}
	for len(t.numbers) < distinct {
		m := t.take(t.queue)
		if was, again := t.signatures[m.Number]; again && was != m.SignatureHash() {
			t.Fatalf("number %d was given to two messages", m.Number)
		}
		if was, again := t.numbers[string(m.Payload)]; again && was != m.Number {
			t.Fatalf("%s came as number %d and as %d", m.Payload, was, m.Number)
		} else if again {
			t.repeats++
		}
		t.signatures[m.Number], t.numbers[string(m.Payload)] = m.SignatureHash(), m.Number
	}
}

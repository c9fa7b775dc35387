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

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki/keyfile"
	"github.com/counterfoil/counterfoil/tap"
	"github.com/counterfoil/counterfoil/tap/relay"
)

// The test binary becomes a relay if this is set, so that one can be killed.
const childVariable = "FOIL_TEST_RELAY"

func init() {
	if os.Getenv(childVariable) != "" {
		fmt.Fprintln(os.Stderr, child(os.Args[1], os.Args[2]))
		os.Exit(1)
	}
}

func child(url, dir string) error {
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
	r, err := relay.Start(context.Background(), relay.Config{Dir: dir, Ledger: client, Signer: signer, Source: tap.Broker{URL: url}, Archive: time.Hour})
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
	cmd := exec.Command(self, r.broker.URL, r.dir)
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

// The relay is killed again and again, with messages at each stage: unacknowledged,
// in a backlog, sent, and awaiting the ledger.
func testKill(r *rig) {
	total, kills := 3000, 6
	if os.Getenv("FOIL_LONG") == "1" {
		total, kills = 40_000, 40
	}
	var ids []uint64
	for _, consumer := range []string{"recycler", "carrier"} {
		terms := r.terms(consumer, "rules: {drop: [secret]}")
		terms.Observer = "factory"
		id, err := r.admin("factory").Offer(r.ctx, terms)
		r.must(err)
		r.submit(consumer, contracts.Accept{Agreement: id, Hash: terms.Hash()})
		ids = append(ids, id)
	}
	kill := r.spawn()
	published := make(chan error, 1)
	publisher := r.publisher()
	go func() {
		var err error
		for n := 0; n < total && err == nil; n += 100 {
			var batch [][]byte
			for i := range 100 {
				batch = append(batch, fmt.Appendf(nil, `{"n":%d,"secret":1}`, n+i+1))
			}
			_, err = publisher.PublishAll(r.ctx, r.topic, batch...)
		}
		published <- err
	}()

	repeats, killed := 0, 0
	for _, id := range ids {
		queue := r.queue(id)
		bodies, payloads := map[uint64][32]byte{}, map[string]uint64{}
		for len(payloads) < total {
			m := r.take(queue)
			if was, again := bodies[m.Number]; again && was != m.SignatureHash() {
				r.Fatalf("number %d was given to two messages", m.Number)
			}
			if was, again := payloads[string(m.Payload)]; again && was != m.Number {
				r.Fatalf("%s came as number %d and as %d", m.Payload, was, m.Number)
			} else if again {
				repeats++
			}
			bodies[m.Number], payloads[string(m.Payload)] = m.SignatureHash(), m.Number
			if killed < kills && len(payloads) > (killed+1)*total/(kills+2) {
				kill()
				if r.meter(id).Billed < uint64(total) {
					killed++
				} else {
					r.Fatal("the load was over before the last kill")
				}
				kill = r.spawn()
			}
		}
		for n := 1; n <= total; n++ {
			if got := payloads[fmt.Sprintf(`{"n":%d}`, n)]; got != uint64(n) {
				r.Fatalf("message %d has the number %d", n, got)
			}
		}
	}
	r.must(<-published)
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
	r.Logf("%d messages, %d kills, %d duplicates on the wire", total, killed, repeats)
}

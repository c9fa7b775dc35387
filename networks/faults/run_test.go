//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/networks"
)

// A plan is what to run.
type plan struct {
	program string
	seed    uint64
	steps   []step
	// brokers are one virtual host on each node of a RabbitMQ.
	brokers []*brokertest.Rabbit
	// patience bounds each wait. It tells stuck from slow, on a machine that may be busy.
	patience time.Duration
	// measured has each process's use of memory noted after each step.
	measured bool
}

// A run is one network, from its founding to the reading of its disks.
type run struct {
	plan
	t     *testing.T
	dir   string
	ctx   context.Context
	abort context.CancelCauseFunc

	network   *networks.Network
	wires     *wires
	processes map[string]*process
	// clients are by member, and each knows one node only.
	clients map[string][]*api.Client
	load    load

	mu      sync.Mutex
	history history
}

// errBroken ends a run early, when its history already holds the reason.
var errBroken = errors.New("an invariant is broken")

// execute returns what happened. It judges nothing: that is for the checker. The
// run's files are kept if the test fails.
func (p plan) execute(t *testing.T) *history {
	dir, err := os.MkdirTemp("", "foil-faults-")
	must(t, err)
	r := &run{plan: p, t: t, dir: dir, processes: map[string]*process{}, clients: map[string][]*api.Client{}}
	r.ctx, r.abort = context.WithCancelCause(t.Context())
	t.Cleanup(func() {
		if !t.Failed() {
			must(t, os.RemoveAll(dir))
		}
	})
	defer r.end(syscall.SIGKILL)
	r.found()
	if err := r.play(); err != nil {
		if cause := context.Cause(r.ctx); cause != nil {
			err = cause
		}
		if !errors.Is(err, errBroken) {
			r.stalled(err)
		}
	}
	r.end(syscall.SIGQUIT) // Whatever still runs is stuck, and prints its goroutines.
	r.readDisks()
	return &r.history
}

func (r *run) note(change func(*history)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.history)
}

// found makes the network's files, with a wire between each two parties.
func (r *run) found() {
	t := r.t
	r.wires = &wires{changed: make(chan struct{})}
	r.wires.ctx, r.wires.close = context.WithCancel(t.Context()) // They outlast an abort, for the evidence's sake.
	manifest, err := networks.LoadManifest("testdata/five.toml")
	must(t, err)
	next := 0
	r.network, err = networks.Generate(manifest, filepath.Join(r.dir, "network"), func(c *networks.Config) {
		c.Consensus.KeepBlocks = 32 // So that an absence soon means catching up from the log.
		c.Peer.Addresses = map[string]string{}
		for i, name := range nodeNames {
			if i != next {
				c.Peer.Addresses[name] = r.wires.lay(t, nodeNames[next], name, func() []string { return []string{r.network.Nodes()[i].Config.Peer.Listen} })
			}
		}
		next++
	})
	must(t, err)
	r.history = history{seed: r.seed, steps: r.steps, dir: r.dir, genesis: r.network.Trust(), usage: map[string][]usage{}}
	for _, node := range r.network.Nodes() {
		r.processes[node.Name] = &process{run: r, name: node.Name, greeting: "msg=serving", args: []string{"node", "run", "--config", node.Path}}
		for _, member := range r.network.Members() {
			client, err := api.NewClient(api.Config{URLs: []string{node.URL()}, Signer: r.network.Admin(member), Trust: r.network.Trust()})
			must(t, err)
			t.Cleanup(client.Close)
			r.clients[member] = append(r.clients[member], client)
		}
	}
	cluster, tapFile := len(r.brokers) > 1, filepath.Join(r.dir, "tap.toml")
	must(t, os.WriteFile(tapFile, fmt.Appendf(nil, tapSettings, r.brokerURL(theTap), cluster), 0o600))
	r.client(theTap, "auditor", "tap", "--config", tapFile)
	r.client(theRelay, "factory", "relay", "--amqp", r.brokerURL(theRelay), "--dir", filepath.Join(r.dir, "relay"), fmt.Sprint("--quorum=", cluster))
	r.load.brokerURL = r.brokerURL("load")
}

const tapSettings = `dir = "spool"
[[source]]
url = %q
quorum = %t
exchange = [{ name = "amq.topic", keys = ["factory.#"] }]
`

// client prepares a process that uses the ledger with a member's admin key.
func (r *run) client(name, member string, args ...string) {
	var urls []string
	for _, node := range r.network.Nodes() {
		urls = append(urls, "http://"+r.wires.lay(r.t, name, node.Name, func() []string { return []string{node.Config.API.Listen} }))
	}
	env := r.network.Env(member)
	r.processes[name] = &process{run: r, name: name, greeting: "ready", args: args, env: []string{
		"FOIL_URL=" + strings.Join(urls, ","), "FOIL_KEY=" + env["FOIL_KEY"], "FOIL_TRUST=" + env["FOIL_TRUST"],
	}}
}

func (r *run) brokerURL(from string) string {
	var u *url.URL
	var hosts []string
	for _, broker := range r.brokers {
		var err error
		u, err = url.Parse(broker.AMQP)
		must(r.t, err)
		hosts = append(hosts, u.Host)
	}
	u.Host = r.wires.lay(r.t, from, theBroker, func() []string { return hosts })
	return u.String()
}

func (r *run) play() error {
	if err := r.start(nodeNames...); err != nil {
		return err
	}
	if err := r.awaitWhole(); err != nil {
		return err
	}
	if err := r.startLoad(); err != nil {
		return err
	}
	for i, s := range r.steps {
		began := time.Now()
		r.note(func(h *history) { h.reached = i + 1 })
		if err := r.take(s); err != nil {
			return err
		}
		if testing.Verbose() {
			r.t.Logf("%s step %d took %.1fs: %v", began.Format(time.TimeOnly), i+1, time.Since(began).Seconds(), s)
		}
	}
	return r.settle()
}

func (r *run) take(s step) error {
	// Any other step may catch nodes that are still recovering from the last.
	if s.tolerable() || s.has(wipe) {
		if err := r.awaitWhole(); err != nil {
			return err
		}
	}
	if s.has(powerCut) {
		if err := r.holdWrites(s); err != nil {
			return err
		}
	}
	var cures []cure
	for i := range s.faults {
		c, err := r.inject(&s.faults[i])
		if err != nil {
			return err
		}
		cures = append(cures, c)
	}
	healing := time.Now().Add(s.hold)
	if s.tolerable() {
		if err := r.awaitWrite("with one node faulty at most", 1); err != nil {
			return err
		}
	}
	sleep(r.ctx, time.Until(healing))
	// All is healed before anything is waited for, since one part may need another.
	for _, c := range cures {
		if err := c.begin(); err != nil {
			return err
		}
	}
	for _, c := range cures {
		if err := c.await(); err != nil {
			return err
		}
	}
	if err := r.awaitWrite("after healing", 1); err != nil || !r.measured {
		return err
	}
	for _, p := range r.processes {
		u, err := p.order("measure " + filepath.Join(r.dir, fmt.Sprintf("%s-%s.heap", p.name, time.Now().Format("150405"))))
		if err != nil {
			return err
		}
		life := fmt.Sprintf("%s (start %d)", p.name, p.lives)
		r.note(func(h *history) { h.usage[life] = append(h.usage[life], u) })
	}
	return nil
}

func (r *run) each(names []string, f func(*process) error) error {
	for _, name := range names {
		if err := f(r.processes[name]); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) start(names ...string) error {
	if err := r.each(names, (*process).launch); err != nil {
		return err
	}
	return r.each(names, (*process).awaitGreeting)
}

func (r *run) nodeDir(name string) string {
	return r.network.Nodes()[slices.Index(nodeNames, name)].Config.Dir
}

// await tries until try succeeds. It gives up with the last error, after r.patience.
func (r *run) await(what string, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.ctx, r.patience)
	defer cancel()
	var last error
	for wait := 20 * time.Millisecond; ctx.Err() == nil; wait = min(2*wait, 250*time.Millisecond) {
		err := try(ctx)
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		sleep(ctx, wait)
	}
	if r.ctx.Err() != nil {
		return context.Cause(r.ctx)
	}
	return fmt.Errorf("waited %v for %s: %w", r.patience, what, last)
}

// awaitWhole waits until no node counts as faulty: each is ready, and no validator
// still keeps silent for want of the record of its votes.
func (r *run) awaitWhole() error {
	return r.await("every node to take part", func(ctx context.Context) error {
		for i, name := range nodeNames {
			status, err := r.clients["auditor"][i].Status(ctx)
			if err == nil && !status.Ready {
				err = errors.New("it is not ready")
			} else if err == nil && status.Validator && status.Height > 0 {
				_, err = os.Stat(filepath.Join(r.nodeDir(name), "data", "signed.json"))
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	})
}

// stalled notes a wait that was in vain, with what each node then says of itself.
func (r *run) stalled(cause error) {
	text := cause.Error()
	for i, name := range nodeNames {
		ctx, cancel := context.WithTimeout(r.t.Context(), 5*time.Second)
		if s, err := r.clients["auditor"][i].Status(ctx); err != nil {
			text += fmt.Sprintf("\n%s: %v", name, err)
		} else {
			text += fmt.Sprintf("\n%s: validator %t, ready %t, catching up %t, block %d, %d entries, %d under a checkpoint, %d bytes waiting",
				name, s.Validator, s.Ready, s.CatchingUp, s.Height, s.Size, s.Checkpoint.Size, s.PoolBytes)
		}
		cancel()
	}
	r.note(func(h *history) { h.stalls = append(h.stalls, text) })
}

func (r *run) end(s syscall.Signal) {
	for _, p := range r.processes {
		p.signal(s)
	}
	r.abort(context.Canceled)
	r.wires.close()
	r.load.workers.Wait()
	r.load.watchers.Wait()
	for _, p := range r.processes {
		if p.life != nil {
			<-p.ended
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

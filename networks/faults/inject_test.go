//go:build linux

package faults

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/networks"
)

// A cure ends a fault. Only await may wait for another process.
type cure struct{ begin, await func() error }

func nothing() error { return nil }

func (r *run) inject(f *fault) (cure, error) {
	all := func(do func(*process) error) func() error { return func() error { return r.each(f.on, do) } }
	send := func(s syscall.Signal) func() error {
		return all(func(p *process) error { return p.cmd.Process.Signal(s) })
	}
	order := func(text string) func() error {
		return all(func(p *process) error { _, err := p.order(text); return err })
	}
	startAgain := cure{all((*process).launch), all((*process).awaitGreeting)}
	switch f.kind {
	case kill, powerCut:
		return startAgain, r.crash(f)
	case restart:
		return startAgain, r.each(f.on, (*process).stop)
	case wipe:
		if err := r.crash(f); err != nil {
			return cure{}, err
		}
		return startAgain, r.each(f.on, r.wipe)
	case pause:
		return cure{send(syscall.SIGCONT), nothing}, send(syscall.SIGSTOP)()
	case skew:
		return cure{order("skew 0s"), nothing}, order(fmt.Sprint("skew ", f.by))()
	case changeRole:
		done := make(chan error, 1)
		r.load.workers.Go(func() { done <- r.changeRole(f.on[0]) })
		return cure{nothing, func() error { return <-done }}, nil
	case killBroker:
		node := r.brokers[slices.Index(brokerNames, f.on[0])]
		node.Kill(r.t)
		// It comes back last, so that what was restarted meets a cluster without it.
		return cure{nothing, func() error { node.Start(r.t); return nil }}, nil
	}
	r.wires.set(f, true)
	return cure{func() error { r.wires.set(f, false); return nil }, nothing}, nil
}

// holdWrites leads up to a power cut: the nodes that it will hit commit some entries,
// and fill a bundle, while their kernels get only what they sync.
func (r *run) holdWrites(s step) error {
	for _, f := range s.faults {
		if f.kind != powerCut {
			continue
		}
		if err := r.each(f.on, func(p *process) error { _, err := p.order("hold"); return err }); err != nil {
			return err
		}
	}
	const bundle = 256
	return r.awaitWrite("before a power cut", bundle)
}

// crash kills processes at one moment, and notes what is on each node's disk. Consensus
// would replay a commit that was lost, and so hide it from any later look.
func (r *run) crash(f *fault) error {
	for _, name := range f.on {
		r.processes[name].signal(syscall.SIGKILL)
	}
	for _, name := range f.on {
		p := r.processes[name]
		if <-p.ended; !slices.Contains(nodeNames, name) {
			continue
		}
		c := crash{node: name, fault: f.kind, signed: p.signed.Load()}
		var disk *chain.Copy
		if disk, c.err = chain.OpenCopy(r.nodeDir(name)); c.err == nil {
			c.kept, c.err = disk.Size(), disk.Close()
		}
		r.note(func(h *history) { h.crashes = append(h.crashes, c) })
		if c.lost() {
			r.abort(errBroken)
		}
	}
	return context.Cause(r.ctx)
}

// wipe removes a node's data, and then does as docs/operations.md says.
func (r *run) wipe(p *process) error {
	dir := r.nodeDir(p.name)
	if err := os.RemoveAll(filepath.Join(dir, "data")); err != nil {
		return err
	}
	p.signed.Store(0)
	return r.foil("node", "join", "--dir", dir, "--fingerprint", r.network.Trust().Fingerprint(), filepath.Join(dir, networks.TrustFile))
}

// foil runs a command as the auditor.
func (r *run) foil(args ...string) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 2*r.patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, r.program, args...)
	for name, value := range r.network.Env("auditor") {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("foil %v: %w\n%s", args, err, output)
	}
	return nil
}

func (r *run) changeRole(name string) error {
	if r.load.roster == nil {
		r.load.roster = slices.Clone(r.network.Trust().Roster())
	}
	node := &r.load.roster[slices.IndexFunc(r.load.roster, func(n entry.Node) bool { return n.Name == name })]
	node.Validator = !node.Validator
	return r.vote(contracts.Change{RekeyNode: node})
}

package networks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/loopback"
)

// localMembers are a local network's members. The first four always exist. The
// rest come with a fifth validator and beyond, since a member may run only one.
var localMembers = []string{"factory", "recycler", "carrier", "auditor", "retailer", "insurer", "regulator"}

const usualMembers = 4

// LocalConfig describes a network that runs inside this process.
type LocalConfig struct {
	// Dir is created if need be, and reopened if it holds a network.
	Dir string
	// Validators is from 1 to 7. Zero means as many as Dir has, or else 4.
	Validators int
	// Logger may be nil.
	Logger *slog.Logger
	// Configure, if set, may change each node's settings for this run.
	Configure func(*Config)
}

// Local is a running network whose members are factory, recycler, carrier and
// auditor; the last has the auditor role. Node i is the validator of member i.
type Local struct {
	*Network
	logger *slog.Logger
	unlock func() error
	failed chan error

	mu      sync.Mutex
	running []*Service // nil where stopped
}

// StartLocal runs a network on free loopback ports, without rate limits. Once
// its nodes are ready, it writes each member's [EnvFile] and returns. The
// context bounds only that wait.
func StartLocal(ctx context.Context, c LocalConfig) (*Local, error) {
	if c.Validators < 0 || c.Validators > len(localMembers) {
		return nil, fmt.Errorf("a local network has 1 to %d validators, not %d", len(localMembers), c.Validators)
	}
	if err := os.MkdirAll(c.Dir, 0o700); err != nil {
		return nil, err
	}
	unlock, err := disk.Lock(c.Dir)
	if err != nil {
		return nil, err
	}
	l := &Local{unlock: unlock, logger: cmp.Or(c.Logger, slog.New(slog.DiscardHandler)), failed: make(chan error, 1)}
	if err := l.start(ctx, c); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Local) start(ctx context.Context, c LocalConfig) (err error) {
	// Scripts take these files as the sign that the network is up.
	for _, member := range localMembers {
		if err := os.Remove(EnvFile(c.Dir, member)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if l.Network, err = openLocal(filepath.Join(c.Dir, "network"), c.Validators); err != nil {
		return err
	}
	if c.Configure != nil {
		for _, node := range l.nodes {
			c.Configure(node.Config)
		}
	}
	l.running = make([]*Service, len(l.nodes))
	if err := l.startAll(); err != nil {
		return err
	}
	if err := l.Ready(ctx); err != nil {
		return err
	}
	return l.writeEnv(c.Dir)
}

// openLocal reads the network in dir, founding it first if dir does not exist.
func openLocal(dir string, validators int) (*Network, error) {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := buildWhole(dir, localManifest(cmp.Or(validators, usualMembers)).foundLocal); err != nil {
			return nil, err
		}
	}
	trust, err := readTrust(filepath.Join(dir, TrustFile))
	if err != nil {
		return nil, err
	}
	founded := len(trust.Genesis().Roster)
	m := localManifest(min(founded, len(localMembers)))
	if trust.Genesis().Name != m.Name {
		return nil, fmt.Errorf("%s holds the network %s, which `foil dev` did not make: choose another directory", dir, trust.Genesis().Name)
	}
	if validators != 0 && validators != founded {
		return nil, fmt.Errorf("the network in %s was founded with --validators %d: leave the number out to reopen it, or choose another directory", dir, founded)
	}
	return open(m, dir)
}

func localManifest(validators int) *Manifest {
	m := &Manifest{Name: "dev"}
	for i, name := range localMembers[:max(validators, usualMembers)] {
		member := ManifestMember{Name: name, Validator: i < validators}
		if name == "auditor" {
			member.Roles = []string{"auditor"}
		}
		m.Members = append(m.Members, member)
	}
	return m
}

func (m *Manifest) foundLocal(dir string) error {
	configs, err := m.configs()
	if err != nil {
		return err
	}
	for _, c := range configs {
		c.Metrics.Listen, c.Limits.Off = "", true
	}
	return found(m, dir, configs)
}

// startAll starts every node, on the ports that it had before if they are free.
// Another program may take a port between the check and the bind, so a failure
// is tried again if a port then turns out to be taken.
func (l *Local) startAll() error {
	var failure error
	for range 5 {
		moved, err := l.leaveBusyPorts()
		if err != nil || failure != nil && !moved {
			return cmp.Or(err, failure)
		}
		if failure = l.each(l.StartNode); failure == nil {
			return nil
		}
		if err := l.each(l.StopNode); err != nil {
			return errors.Join(failure, err)
		}
	}
	return failure
}

func (l *Local) leaveBusyPorts() (moved bool, err error) {
	peers := map[string]string{}
	for _, node := range l.nodes {
		c := node.Config
		for _, address := range []*string{&c.Peer.Listen, &c.API.Listen, &c.Metrics.Listen} {
			if *address == "" || loopback.IsFree(*address) {
				continue
			}
			if *address, err = loopback.FreeAddress(); err != nil {
				return false, err
			}
			moved = true
		}
		peers[node.Name] = c.Peer.Listen
	}
	for _, node := range l.nodes {
		if node.Config.Peer.Addresses == nil {
			node.Config.Peer.Addresses = map[string]string{}
		}
		maps.Copy(node.Config.Peer.Addresses, peers)
	}
	return moved, nil
}

// each calls f for all nodes at once.
func (l *Local) each(f func(i int) error) error {
	errs := make([]error, len(l.running))
	var wg sync.WaitGroup
	for i := range errs {
		wg.Go(func() { errs[i] = f(i) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// Ready waits until every running node is ready, bar any that was voted out.
func (l *Local) Ready(ctx context.Context) error {
	tick := time.NewTicker(5 * time.Millisecond)
	defer tick.Stop()
	for {
		waiting, err := l.unready()
		if err != nil || waiting == "" {
			return err
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return fmt.Errorf("node %s is not ready: %w", waiting, context.Cause(ctx))
		}
	}
}

func (l *Local) unready() (name string, err error) {
	var roster entry.Roster
	var waiting []string
	handovers := -1
	for i, files := range l.nodes {
		s := l.service(i)
		if s == nil {
			continue
		}
		if err := s.Err(); err != nil {
			return "", fmt.Errorf("node %s: %w", files.Name, err)
		}
		if trust := s.Node().Trust(); len(trust.Handovers()) > handovers {
			roster, handovers = trust.Roster(), len(trust.Handovers())
		}
		if !s.Node().Status().Ready {
			waiting = append(waiting, files.Name)
		}
	}
	for _, node := range roster {
		if slices.Contains(waiting, node.Name) {
			return node.Name, nil
		}
	}
	return "", nil
}

// Node returns node i, or nil while it is stopped.
func (l *Local) Node(i int) *chain.Node {
	if s := l.service(i); s != nil {
		return s.Node()
	}
	return nil
}

func (l *Local) service(i int) *Service {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.running[i]
}

func (l *Local) swap(i int, s *Service) *Service {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, l.running[i] = l.running[i], s
	return s
}

// StartNode starts node i again, on the same ports. It does not wait for the
// node to catch up, which may take a quorum: see [Local.Ready].
func (l *Local) StartNode(i int) error {
	name := l.nodes[i].Name
	s, err := Start(l.nodes[i].Config, l.logger.With("node", name))
	if err != nil {
		return fmt.Errorf("node %s: %w", name, err)
	}
	l.swap(i, s)
	go func() {
		<-s.Done()
		if err := s.Err(); err != nil {
			select {
			case l.failed <- fmt.Errorf("node %s: %w", name, err):
			default:
			}
		}
	}()
	return nil
}

// StopNode stops node i cleanly, if it is running.
func (l *Local) StopNode(i int) error {
	if s := l.swap(i, nil); s != nil {
		return s.Close()
	}
	return nil
}

// Failed delivers the error of the first node that stops by itself.
func (l *Local) Failed() <-chan error { return l.failed }

// Close stops the nodes and releases the directory. The env files stay, since
// the key and trust file that they name still sign and verify offline.
func (l *Local) Close() error {
	return errors.Join(l.each(l.StopNode), l.unlock())
}

package chain

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/internal/engine"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/faultfs"
)

// A frail node is a sole validator, so that no peer can make up for what it loses.
// All its data is on a disk that fails, but for CometBFT's write-ahead log.
type frail struct {
	*cluster
	disk *faultfs.FS

	mu           sync.Mutex
	acknowledged map[uint64]string
}

func newFrail(t *testing.T) *frail {
	c, disk := found(t, 1), faultfs.New()
	must(vfs.Clone(vfs.Default, disk, c.dirs[0], c.dirs[0]))
	return &frail{cluster: c, disk: disk.Crash(100, 0), acknowledged: map[uint64]string{}}
}

func (f *frail) start() (*Node, error) {
	cfg := f.config(0)
	cfg.disk = f.disk
	return Start(cfg)
}

// bundleful returns a batch that fills a bundle, and the body of its first claim.
func (c *cluster) bundleful() (*contracts.Tx, string) {
	body := rand.Text()
	claims := append([]entry.Claim{sighting(body)}, slices.Repeat([]entry.Claim{sighting("filler")}, 256)...)
	return batchOf(c.trust.Ledger(), "m0", claims...), body
}

// write also waits for the empty block that follows.
func (f *frail) write(n *Node) error {
	tx, body := f.bundleful()
	index, err := insist(f.t.Context(), n, tx)
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.acknowledged[index+1] = body
	f.mu.Unlock()
	eventually(f.t, "the chain is idle", func() bool {
		head := n.log.Head()
		return n.ctx.Err() != nil || positionOf(head).sizeBefore == head.Size
	})
	return nil
}

// live starts the node, writes and stops it, as far as the disk lets it.
func (f *frail) live() error {
	n, err := f.start()
	if err != nil {
		return err
	}
	return errors.Join(f.write(n), n.Close())
}

// An image is what a crash left, and what had been promised by then.
type image struct {
	name         string
	of           *cluster
	disk         *faultfs.FS
	wal          []byte
	acknowledged map[uint64]string
}

func walOf(dir string) string { return filepath.Join(layout(dir).consensus(), "wal", "wal") }

// crash keeps a percentage of what was not synced. CometBFT syncs its write-ahead
// log as it flushes it, so that file is what a power cut would leave.
func (f *frail) crash(name string, percent int) image {
	f.mu.Lock()
	defer f.mu.Unlock()
	wal, _ := os.ReadFile(walOf(f.dirs[0])) // There is none at first.
	name = fmt.Sprintf("%s keeping %d%%", strings.ReplaceAll(name, f.dirs[0], ""), percent)
	return image{name, f.cluster, f.disk.Crash(percent, uint64(f.disk.Steps())), wal, maps.Clone(f.acknowledged)}
}

// unpack puts the image on the real disk.
func (im image) unpack(t *testing.T) *cluster {
	c := &cluster{t: t, trust: im.of.trust, dirs: []string{t.TempDir()}, roster: entry.Roster{{Address: freeAddress()}}, nodes: map[int]*Node{}}
	must(vfs.Clone(im.disk, vfs.Default, im.of.dirs[0], c.dirs[0]))
	if wal := walOf(c.dirs[0]); im.wal != nil {
		must(0, errors.Join(os.MkdirAll(filepath.Dir(wal), 0o700), os.WriteFile(wal, im.wal, 0o600)))
	}
	return c
}

const forgot = "no record of its votes"

// recovers checks that the node starts by itself, has all that it acknowledged and
// takes more. It reports whether the node had to give up the record of its votes.
func (im image) recovers(t *testing.T) (unsure bool) {
	c, log := im.unpack(t), new(lines)
	cfg := c.config(0)
	cfg.Logger = log.logger()
	c.startWith(0, cfg)
	im.acknowledged[c.log(0, "after")] = "after"
	c.holds(0, im.acknowledged)
	return log.has(forgot)
}

func (im image) mustRecover(t *testing.T) {
	t.Run(im.name, func(t *testing.T) {
		if im.recovers(t) {
			t.Error("a crash cost the validator the record of its votes")
		}
	})
}

// stride is how many steps a test passes over. The long run takes each.
func stride(t *testing.T, usual int) int {
	if testing.Short() {
		t.Skip("exhaustive")
	}
	if os.Getenv("FOIL_LONG") != "" {
		return 1
	}
	return usual
}

func TestPowerCutAtEveryStep(t *testing.T) {
	t.Parallel()
	every, f := stride(t, 11), newFrail(t)
	var images []image
	var mu sync.Mutex
	var step int
	f.disk.Hook = func(op, name string) bool {
		mu.Lock()
		defer mu.Unlock()
		for i, percent := range []int{0, 50, 100} {
			if (step+i*4)%every == 0 && (i == 0 || every == 1 || step%2 == 0) {
				images = append(images, f.crash(op+" "+name, percent))
			}
		}
		step++
		return true
	}
	must(0, errors.Join(f.live(), f.live()))
	t.Logf("%d steps, %d images", step, len(images))
	for _, im := range append(images, f.crash("the end", 0)) {
		im.mustRecover(t)
	}
}

func TestEveryStepFails(t *testing.T) {
	t.Parallel()
	every := stride(t, 41)
	for i, fault := range faultfs.Faults {
		for step := 1 + i*every/len(faultfs.Faults); ; step += every {
			f := newFrail(t)
			must(0, f.live())
			f.disk.Fail(step, fault)
			err := f.live()
			hit := f.disk.Hit()
			if hit == "" {
				must(0, err)
				t.Logf("%s: fewer than %d steps", fault, step)
				break
			}
			// A file that could not be removed is only litter.
			if !strings.HasPrefix(hit, "remove") && (err == nil || !strings.Contains(err.Error(), "start the node again")) {
				t.Errorf("%s: the node did not stop and name the remedy: %v", hit, err)
			}
			f.crash(hit, 100*(step%2)).mustRecover(t)
		}
	}
}

// The checks above must be able to fail.
func TestAMissingSyncIsNoticed(t *testing.T) {
	t.Parallel()
	for _, part := range []string{"/log/entries", "/log/state/", "/consensus/blocks/"} {
		f := newFrail(t)
		var lying atomic.Bool
		f.disk.Hook = func(op, name string) bool { return op != "sync" || !lying.Load() || !strings.Contains(name, part) }
		n := must(f.start())
		lying.Store(true)
		must(0, f.write(n))
		c := f.crash(part, 0).unpack(t)
		must(0, n.Close())
		if n, err := Start(c.config(0)); err == nil {
			t.Errorf("nothing was lost without the syncs of %s (%v)", part, n.Close())
		}
	}
}

// A monitor takes a node that shows a smaller checkpoint than before for one that was
// rolled back, and a lone survivor could not prove its last write.
func TestAnIdleNodeKeepsItsNewestCheckpoint(t *testing.T) {
	t.Parallel()
	f := newFrail(t)
	n := must(f.start())
	defer n.Close()
	must(0, f.write(n))
	shown := must(n.Checkpoint())
	eventually(t, "a power cut would leave it", func() bool {
		log := must(layout(f.dirs[0]).openLog(f.disk.Crash(0, 0), silent))
		defer log.Close()
		kept, err := f.trust.Open(must(log.Local(bestKey)))
		return err == nil && kept.Size == shown.Size
	})
}

func TestFullDiskStopsTheNodeAndLosesNothing(t *testing.T) {
	t.Parallel()
	f := newFrail(t)
	n := must(f.start())
	must(0, f.write(n))
	f.disk.Full.Store(true)
	if err := f.write(n); !errors.Is(err, ErrStopped) {
		t.Errorf("a write to a full disk: %v", err)
	}
	for _, err := range []error{n.Close(), f.live()} {
		if err == nil || !strings.Contains(err.Error(), "free some space") {
			t.Errorf("the node must stop, and not start, naming the remedy: %v", err)
		}
	}
	f.disk.Full.Store(false)
	must(0, f.live())
	f.crash("afterwards", 0).mustRecover(t)
}

// CometBFT only logs this failure, and would go on without voting.
func TestFullDiskUnderTheWriteAheadLog(t *testing.T) {
	t.Parallel()
	const full = "/dev/full"
	if _, err := os.Stat(full); err != nil {
		t.Skip("there is no " + full)
	}
	c := found(t, 4)
	n := must(Start(c.config(3)))
	defer n.Close()
	for i := range 3 {
		c.start(i)
	}
	c.nodes[3] = n
	c.ready(3)
	// CometBFT opens the file again every second.
	wal := walOf(c.dirs[3])
	must(0, errors.Join(os.Symlink(full, wal+"-full"), os.Link(wal, wal+"-kept"), os.Rename(wal+"-full", wal)))
	acknowledged := map[uint64]string{}
	eventually(t, "it halts", func() bool {
		body := rand.Text()
		acknowledged[c.log(0, body)] = body
		pause(t.Context(), heartbeat/4)
		return n.Err() != nil
	})
	if err := n.Err().Error(); !strings.Contains(err, "write-ahead log") || !strings.Contains(err, "free some space") {
		t.Errorf("it halted with %q", err)
	}
	must(0, os.Rename(wal+"-kept", wal))
	c.start(3)
	c.agree(0, 1, 2, 3)
	c.holds(3, acknowledged)
}

// A validator whose write-ahead log lacks what led to its last vote may have been
// locked on a block. CometBFT would let it vote on as if it had not, or wait for ever
// for a vote that the signer will not cast again.
func TestDamagedWriteAheadLogIsNotTakenForATornOne(t *testing.T) {
	t.Parallel()
	f := newFrail(t)
	n := must(f.start())
	must(0, f.write(n))
	must(0, n.Close())
	var images []image
	f.disk.Hook = func(op, name string) bool {
		if op == "sync" && name == layout(f.dirs[0]).data() {
			images = append(images, f.crash("a signature", 100))
		}
		return true
	}
	must(0, f.live())
	precommitted := images[len(images)-1]
	for name, c := range map[string]struct {
		harm   func([]byte) []byte
		unsure bool
	}{
		"torn":    {func(b []byte) []byte { return append(b, b[:11]...) }, false},
		"cut":     {func(b []byte) []byte { return b[:len(b)-5] }, true},
		"flipped": {func(b []byte) []byte { b[len(b)-200] ^= 1; return b }, true},
		"lost":    {func([]byte) []byte { return nil }, true},
	} {
		t.Run(name, func(t *testing.T) {
			im := precommitted
			im.wal, im.acknowledged = c.harm(slices.Clone(im.wal)), maps.Clone(im.acknowledged)
			if unsure := im.recovers(t); unsure != c.unsure {
				t.Errorf("unsure is %v", unsure)
			}
		})
	}
}

// killed returns the image of an idle node that has tables, runs and newer commits.
func killed(t *testing.T) image {
	f := newFrail(t)
	must(0, f.live())
	n := must(f.start())
	must(0, errors.Join(f.write(n), f.write(n)))
	im := f.crash("killed", 100)
	must(0, n.Close())
	return im
}

func TestDamageToAnyFileIsNeverServed(t *testing.T) {
	t.Parallel()
	every, im := stride(t, 3), killed(t)
	harms := []func([]byte) []byte{func([]byte) []byte { return nil }, func(b []byte) []byte { return b[:len(b)/2] }}
	for _, percent := range []int{50, 3, 20, 80, 99} {
		harms = append(harms, func(b []byte) []byte { b[len(b)*percent/100] ^= 4; return b })
	}
	data, outcomes := layout(im.unpack(t).dirs[0]).data(), map[string]int{}
	must(0, fs.WalkDir(os.DirFS(data), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		for i, harm := range harms {
			if content := must(os.ReadFile(filepath.Join(data, name))); i == 0 || len(content) > 0 && (every == 1 || i == 2) {
				t.Run(fmt.Sprint(name, " ", i), func(t *testing.T) {
					c := im.unpack(t)
					path := filepath.Join(layout(c.dirs[0]).data(), name)
					if must(0, os.Remove(path)); i > 0 {
						must(0, os.WriteFile(path, harm(content), 0o600))
					}
					outcome := c.withstand(im.acknowledged)
					if outcomes[outcome]++; outcome != "unharmed" && strings.HasPrefix(name, "index") || outcome == "refused" && !strings.HasPrefix(name, "log") {
						t.Errorf("the node is %s", outcome)
					}
				})
			}
		}
		return nil
	}))
	if t.Log(outcomes); outcomes["unharmed"] == 0 || outcomes["mended"] == 0 || outcomes["refused"] == 0 {
		t.Error("the damage did not call for each kind of remedy")
	}
}

// withstand does what a damaged node tells its operator to, until it serves all that
// it acknowledged or says that only a backup will do.
func (c *cluster) withstand(acknowledged map[uint64]string) (outcome string) {
	at := layout(c.dirs[0])
	for _, outcome := range []string{"unharmed", "mended"} {
		err := c.serves(acknowledged)
		switch said := fmt.Sprint(err); {
		case err == nil:
			return outcome
		case strings.Contains(said, "restore a backup") || strings.Contains(said, "check the path"):
			return "refused"
		case strings.Contains(said, "remove "+at.consensus()):
			must(0, os.RemoveAll(at.consensus()))
		case strings.Contains(said, "delete "+at.signed()):
			must(0, os.Remove(at.signed()))
		default:
			c.t.Fatalf("no remedy in %q", said)
		}
	}
	c.t.Fatal("the remedy did not work")
	return ""
}

// serves fails the test on a wrong answer, and returns the node's own complaints.
func (c *cluster) serves(acknowledged map[uint64]string) (err error) {
	n, err := Start(c.config(0))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	after, err := insist(c.t.Context(), n, batchOf(c.trust.Ledger(), "m0", sighting("after")))
	if err != nil {
		return err
	}
	for index, body := range acknowledged {
		var found []uint64
		eventually(c.t, "the index is whole", func() bool {
			found, err = nil, nil
			for l, failure := range n.Find(Query{Digest: new(sha256.Sum256([]byte(body)))}) {
				found, err = append(found, l.Index), failure
			}
			return !errors.Is(err, ErrRebuilding)
		})
		if err != nil {
			return err
		}
		r, err := n.Receipt(index)
		if err != nil {
			return err
		}
		v := receipt.NewVerifier(c.trust).Verify(receipt.Message{Body: []byte(body)}, r)
		if !v.OK() || !slices.Equal(found, []uint64{index}) || after <= index {
			c.t.Errorf("entry %d is found at %v, with a later one at %d: %s", index, found, after, v.Reason)
		}
	}
	return nil
}

// With both write-ahead logs gone, the log and the blocks agree on an earlier state.
func TestSoleValidatorSignsNoSecondHistory(t *testing.T) {
	t.Parallel()
	c := killed(t).unpack(t)
	at := layout(c.dirs[0])
	for _, dir := range []string{filepath.Join(at.log(), "state"), filepath.Join(at.consensus(), "blocks")} {
		must(0, os.Remove(slices.Max(must(filepath.Glob(filepath.Join(dir, "*.log"))))))
	}
	if err := c.serves(nil); !errors.Is(err, ErrDamaged) {
		t.Errorf("it started, or blames something else: %v", err)
	}
	must(0, os.RemoveAll(at.consensus()))
	if err := c.serves(nil); !errors.Is(err, ErrDamaged) {
		t.Errorf("without its blocks: %v", err)
	}
}

func TestNodesThatLoseTheirBlocksGoOn(t *testing.T) {
	t.Parallel()
	for _, validators := range []int{1, 4} {
		c := running(t, validators)
		all := []int{0, 1, 2, 3}
		if validators == 1 {
			follower := c.newNode()
			c.roster[follower].Member, c.roster[follower].Validator = "m0", false
			c.init(follower)
			c.pass(0, 1, contracts.Change{AddNode: &c.roster[follower]})
			c.start(follower)
			all = all[:2]
		}
		acknowledged := map[uint64]string{c.log(0, "before"): "before"}
		c.agree(all...)
		c.stop(0)
		must(0, os.RemoveAll(layout(c.dirs[0]).consensus()))
		n := c.start(0)
		eventually(t, "it votes again", func() bool { return n.report().voting() && n.signer.Silence() != engine.Unsure })
		acknowledged[c.log(0, "after")] = "after"
		c.agree(all...)
		for _, i := range all {
			c.holds(i, acknowledged)
		}
	}
}

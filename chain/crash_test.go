package chain

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	cmted25519 "github.com/cometbft/cometbft/crypto/ed25519"
	"github.com/cometbft/cometbft/p2p"
	cmtcons "github.com/cometbft/cometbft/proto/tendermint/consensus"
	cmtproto "github.com/cometbft/cometbft/proto/tendermint/types"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// The test binary also serves as a node's process, so that it can be killed outright.
func TestMain(m *testing.M) {
	if len(os.Args) == 5 && os.Args[1] == "node" {
		runNode(os.Args[2], os.Args[3], int64(must(strconv.Atoi(os.Args[4]))))
	}
	os.Exit(m.Run())
}

// runNode writes without pause and prints each acknowledgement. It ends with its parent.
func runNode(dir, listen string, splitAt int64) {
	cfg := Config{Dir: dir, Listen: listen, KeepBlocks: 16, Trust: must(receipt.ParseTrust(must(os.ReadFile(filepath.Join(dir, "trust")))))}
	s := &splitter{height: splitAt, started: make(chan struct{})}
	if splitAt > 0 {
		cfg.ProposeTimeout = 4 * time.Second
		cfg.intercept = func(r p2p.Reactor) p2p.Reactor { s.Reactor = r; return s }
	}
	s.node = must(Start(cfg))
	close(s.started)
	for range 2 {
		go func() {
			panic(write(context.Background(), s.node, func(index uint64, body string) { fmt.Println("ack", index, body) }))
		}()
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

// A splitter loses the messages that leave exactly two validators locked on a
// block: counting from its proposer, the fourth never gets the block, and neither
// it nor the third gets the first's prevote. It lets no later round happen.
type splitter struct {
	p2p.Reactor
	node    *Node
	started chan struct{}
	height  int64
}

func (s *splitter) Receive(e p2p.Envelope) {
	<-s.started
	roster := s.node.cfg.Trust.Roster()
	address := func(n entry.Node) []byte { return cmted25519.PubKey(n.ConsensusKey[:]).Address() }
	turns := slices.SortedFunc(slices.Values(roster), func(a, b entry.Node) int { return bytes.Compare(address(a), address(b)) })
	proposer := int(s.height-1) % 4
	place := (slices.Index(turns, s.node.era.Load().self) - proposer + 4) % 4

	switch m := e.Message.(type) {
	case *cmtcons.NewRoundStep:
		if m.Height == s.height && m.Round > 0 {
			fmt.Println("split", e.Src.ID())
		}
	case *cmtcons.Proposal:
		if m.Proposal.Height == s.height && (m.Proposal.Round > 0 || place == 3) {
			return
		}
	case *cmtcons.Vote:
		v := m.Vote
		if v.Height == s.height-1 && v.Type == cmtproto.PrecommitType {
			// Too late for that block, so the next one cannot be empty.
			_, _, _ = s.node.admit(batchOf(s.node.cfg.Trust.Ledger(), "m0", sighting(rand.Text())), false)
		}
		if v.Height == s.height && (v.Round > 0 || v.Type == cmtproto.PrevoteType && int(v.ValidatorIndex) == proposer && place >= 2) {
			return
		}
	}
	s.Reactor.Receive(e)
}

// lines collects output from several writers.
type lines struct {
	mu  sync.Mutex
	all []string
}

func (l *lines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, string(line))
	return len(line), nil
}

func (l *lines) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *lines) with(text string) (found []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.all {
		if strings.Contains(line, text) && !slices.Contains(found, line) {
			found = append(found, line)
		}
	}
	return found
}

func (l *lines) has(text string) bool { return l.with(text) != nil }

func (l *lines) acknowledged(t *testing.T) map[uint64]string {
	acknowledged := map[uint64]string{}
	for _, line := range l.with("ack ") {
		fields := strings.Fields(line)
		index := must(strconv.ParseUint(fields[1], 10, 64))
		if _, twice := acknowledged[index]; twice {
			t.Fatalf("entry %d was acknowledged for two messages", index)
		}
		acknowledged[index] = fields[2]
	}
	return acknowledged
}

// processes runs every node as a process, and returns what sends each SIGKILL.
func (c *cluster) processes(out *lines, splitAt int) (kill func()) {
	var commands []*exec.Cmd
	var reading sync.WaitGroup
	for i, dir := range c.dirs {
		must(0, os.WriteFile(filepath.Join(dir, "trust"), c.trust.Marshal(), 0o600))
		cmd := exec.CommandContext(c.t.Context(), must(os.Executable()), "node", dir, c.roster[i].Address, strconv.Itoa(splitAt))
		cmd.Stderr = os.Stderr
		must(cmd.StdinPipe())
		scanner := bufio.NewScanner(must(cmd.StdoutPipe()))
		must(0, cmd.Start())
		commands = append(commands, cmd)
		reading.Go(func() {
			for scanner.Scan() {
				must(out.Write(scanner.Bytes()))
			}
		})
	}
	kill = sync.OnceFunc(func() {
		for _, cmd := range commands {
			_ = cmd.Process.Kill() // an earlier death shows below
		}
		reading.Wait()
		for i, cmd := range commands {
			if err := cmd.Wait(); cmd.ProcessState.Exited() {
				c.t.Errorf("node %d ended by itself: %v", i, err)
			}
		}
	})
	c.t.Cleanup(kill)
	return kill
}

func TestKillingEveryValidatorLosesNothing(t *testing.T) {
	t.Parallel()
	c := found(t, 4)
	var out lines
	rounds := 3
	if os.Getenv("FOIL_LONG") != "" {
		rounds = 40
	}
	for round := range rounds {
		kill := c.processes(&out, 0)
		enough := len(out.with("ack ")) + 30 + round
		eventually(t, "writes are acknowledged", func() bool { return len(out.with("ack ")) >= enough })
		kill()
	}
	for i := range 4 {
		c.start(i)
	}
	c.log(0, "after")
	c.agree(0, 1, 2, 3)
	for i := range 4 {
		c.holds(i, out.acknowledged(t))
	}
}

func TestLateRestartWithTwoValidatorsLocked(t *testing.T) {
	t.Parallel()
	c := found(t, 4)
	var out, log lines
	kill := c.processes(&out, 14)
	eventually(t, "all four are in a later round", func() bool { return len(out.with("split ")) == 4 })
	kill()
	killed := time.Now()
	eventually(t, "the block is stale", func() bool { return time.Since(killed) > maxStaleness })

	for i := range 4 {
		cfg := c.config(i)
		cfg.Logger = log.logger()
		c.startWith(i, cfg)
	}
	c.log(0, "after")
	c.agree(0, 1, 2, 3)
	if !log.has("voting against a block with a stale time") {
		t.Error("no validator met the stale block, so none was locked on it")
	}
	for i := range 4 {
		c.holds(i, out.acknowledged(t))
	}
}

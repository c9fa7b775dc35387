package peers

import (
	"context"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/bench"
	"github.com/counterfoil/counterfoil/networks"
)

// A ledger is `foil node run` processes with the default settings, but no rate limits.
type ledger struct {
	*networks.Network
	b       *testing.B
	dir     string
	nodes   []*exec.Cmd
	client  *api.Client
	traffic *bench.Traffic
}

func startLedger(b *testing.B, validators int, signed bool) *ledger {
	m := &networks.Manifest{Name: "bench"}
	for i, name := range []string{"factory", "recycler", "carrier", "city"} {
		m.Members = append(m.Members, networks.ManifestMember{Name: name, Validator: i < validators})
	}
	l := &ledger{b: b, dir: b.TempDir(), nodes: make([]*exec.Cmd, validators)}
	l.Network = must(networks.Generate(m, l.dir, func(c *networks.Config) { c.Limits.Off = true }))
	b.Cleanup(l.close)
	for i := range validators {
		l.start(i)
	}
	for i := range validators {
		l.ready(i)
	}
	l.client, l.traffic = must(l.Client("factory")), must(bench.NewTraffic("factory", signed))
	must(0, l.traffic.Register(b.Context(), l.client, "factory"))
	return l
}

func (l *ledger) start(i int) {
	l.nodes[i] = exec.CommandContext(l.b.Context(), foil(), "node", "run", "--config", l.Nodes()[i].Path)
	must(0, l.nodes[i].Start())
}

func (l *ledger) ready(i int) {
	for start := time.Now(); time.Since(start) < time.Minute; time.Sleep(time.Millisecond) {
		if res, err := http.DefaultClient.Do(must(http.NewRequestWithContext(l.b.Context(), http.MethodGet, l.URLs()[i]+"/v1/health/ready", nil))); err == nil {
			if must(0, res.Body.Close()); res.StatusCode == http.StatusOK {
				return
			}
		}
	}
	l.b.Fatalf("node %d is not ready", i)
}

func (l *ledger) stop(i int) {
	if cmd := l.nodes[i]; cmd != nil {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended with the benchmark
		_ = cmd.Wait()
		l.nodes[i] = nil
	}
}

func (l *ledger) close() {
	for i := range l.nodes {
		l.stop(i)
	}
	must(0, os.RemoveAll(l.dir))
}

func (l *ledger) run(load bench.Load) bench.Result {
	return must(l.traffic.Run(context.Background(), l.client, load))
}

// peakMiB returns the most memory that any node has had resident.
func (l *ledger) peakMiB() (peak float64) {
	for _, cmd := range l.nodes {
		status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)))
		peak = max(peak, must(strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64))/1024)
	}
	return peak
}

// diskBytes returns all that the first node's directory takes, preallocated space included.
func (l *ledger) diskBytes() (total float64) {
	must(0, filepath.WalkDir(filepath.Dir(l.Nodes()[0].Path), func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil { // a file may be merged away meanwhile
			total += float64(stat.Blocks * 512)
		}
		return nil
	}))
	return total
}

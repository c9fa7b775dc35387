package peers

import (
	"encoding/json"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/bench"
)

// BenchmarkAudit writes flat out to one validator, which is the fastest that a ledger
// writes, and then times `foil audit` on that log from start to exit.
func BenchmarkAudit(b *testing.B) {
	for _, kind := range []string{"signed", "unsigned"} {
		var written, served, stored []float64
		var peak float64
		for range rounds {
			l := startLedger(b, 1, kind == "signed")
			l.makeAuditor("city")
			written = append(written, l.run(bench.Load{Duration: window}).PerSecond)
			rate, mib := l.audit()
			served, peak = append(served, rate), max(peak, mib)
			l.stop(0)
			rate, mib = l.audit("--offline", l.Nodes()[0].Config.Dir)
			stored, peak = append(stored, rate), max(peak, mib)
			l.close()
		}
		figure(kind+": writing, entries/s", "%.0f", median(written))
		figure(kind+": audit through the API and of the files, entries/s", "%.0f, %.0f", median(served), median(stored))
		atLeast(kind+": audit through the API / writing", median(served)/median(written), 1)
		atLeast(kind+": audit of the files / writing", median(stored)/median(written), 1)
		atMost(kind+": peak memory of an audit, MiB", peak, 512)
	}
}

func (l *ledger) makeAuditor(member string) {
	change := contracts.Change{Certify: &contracts.Certify{Member: member, GrantRoles: []string{"auditor"}}}
	proposal := must(l.client.Submit(l.b.Context(), contracts.Propose{Change: change})).Index
	for _, voter := range []string{"recycler", "carrier"} {
		must(must(l.Client(voter)).Submit(l.b.Context(), contracts.Vote{Proposal: proposal, Approve: true}))
	}
}

func (l *ledger) audit(args ...string) (perSecond, peakMiB float64) {
	cmd := exec.CommandContext(l.b.Context(), foil(), append([]string{"audit", "--json"}, args...)...)
	cmd.Env, cmd.Stderr = os.Environ(), os.Stderr
	for name, value := range l.Env("city") {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	start := time.Now()
	var report struct{ Proved float64 }
	must(0, json.Unmarshal(must(cmd.Output()), &report))
	return report.Proved / time.Since(start).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

package audit_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/audit"
	"github.com/counterfoil/counterfoil/chain/evidence"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// check opens a monitor for one check, so that all it knows has been on disk.
func check(t *testing.T, cfg audit.MonitorConfig, want ...audit.Code) []audit.Status {
	t.Helper()
	m := must(audit.OpenMonitor(cfg))
	defer m.Close()
	statuses := must(m.Check(t.Context()))
	if !slices.EqualFunc(statuses, want, func(s audit.Status, code audit.Code) bool { return s.Code == code }) {
		t.Fatalf("got %+v, want %v", statuses, want)
	}
	return statuses
}

func proves(t *testing.T, fault *audit.Fault, h *history) bool {
	t.Helper()
	_, err := must(evidence.ParseFork(must(os.ReadFile(fault.Evidence)))).Verify(must(receipt.NewTrust(h.entries[0])))
	return err == nil
}

func TestLaggingIsNotARollback(t *testing.T) {
	h := found()
	h.log(300)
	early := h.clone()
	h.log(300)
	a, b := serve(t, h), serve(t, early)
	cfg := audit.MonitorConfig{Trust: h.trust, Nodes: nodes(h, a, b), Dir: t.TempDir(), Stall: time.Hour}
	if s := check(t, cfg, audit.Level, audit.Lagging); s[1].Behind != 301 {
		t.Errorf("it lags by %d", s[1].Behind)
	}
	b.show(h)
	check(t, cfg, audit.Level, audit.Level)
	b.show(early)
	for range 2 {
		wantFault(t, check(t, cfg, audit.Level, audit.Rollback)[1].Fault, audit.Rollback, "303-603")
	}
	b.show(h)
	a.show(nil)
	check(t, cfg, audit.Unreachable, audit.Level)
}

func TestForkIsLocatedAndProved(t *testing.T) {
	base := found()
	base.log(300)
	for name, counts := range map[string][2]int{"same size": {400, 400}, "shorter": {400, 10}, "longer": {10, 400}, "a power of two": {208, 400}} {
		t.Run(name, func(t *testing.T) {
			left, right := base.clone(), base.clone()
			left.log(counts[0])
			right.log(counts[1])
			cfg := audit.MonitorConfig{Trust: base.trust, Nodes: nodes(base, serve(t, left), serve(t, right)), Dir: t.TempDir()}
			fault := faultAt(t, check(t, cfg, audit.Level, audit.Fork)[1].Fault, audit.Fork, "303")

			fork := must(evidence.ParseFork(must(os.ReadFile(fault.Evidence))))
			if forked := must(fork.Verify(base.trust)); !slices.Equal(forked.SignedBoth, []string{"factory"}) || forked.Retired {
				t.Errorf("got %+v", forked)
			}
			honest := evidence.Head{Checkpoint: string(base.checkpoint())}
			stranger := left.clone()
			_, stranger.validator = newNode()
			for what, change := range map[string]func(*evidence.Fork){
				"a true prefix":    func(f *evidence.Fork) { f.Shorter = honest },
				"one twice":        func(f *evidence.Fork) { f.Shorter, f.Proof = f.Longer, nil },
				"another root":     func(f *evidence.Fork) { f.Root = flip(f.Root) },
				"a longer proof":   func(f *evidence.Fork) { f.Proof = append(slices.Clone(f.Proof), f.Root) },
				"a stranger's":     func(f *evidence.Fork) { f.Shorter.Checkpoint = string(stranger.checkpoint()) },
				"another ledger's": func(f *evidence.Fork) { f.Longer.Checkpoint = string(found().checkpoint()) },
			} {
				changed := *fork
				change(&changed)
				if _, err := changed.Verify(base.trust); err == nil {
					t.Errorf("%s passes for a fork", what)
				}
			}
		})
	}
}

func TestLoneNodeThatRewritesItsHistory(t *testing.T) {
	h := found()
	h.log(600)
	recent, old := h.clone(), h.clone()
	old.entries[300] = flip(old.entries[300])
	h.log(10)
	recent.log(50)
	old.log(50)
	node := serve(t, h)
	cfg := audit.MonitorConfig{Trust: h.trust, Nodes: nodes(h, node), Dir: t.TempDir()}
	check(t, cfg, audit.Level)
	// Nobody serves the first history now. What was kept of it still locates the fork.
	for place, other := range map[string]*history{"603": recent, "256-511": old} {
		node.show(other)
		if fault := faultAt(t, check(t, cfg, audit.Fork)[0].Fault, audit.Fork, place); !proves(t, fault, h) {
			t.Errorf("the evidence at %s does not verify", place)
		}
	}
}

func TestMonitorFollowsHandovers(t *testing.T) {
	h := found()
	genesis := h.trust
	h.log(10)
	retired, rival := h.clone(), h.clone()
	a, b := serve(t, h), serve(t, h)
	cfg := audit.MonitorConfig{Trust: genesis, Nodes: nodes(h, a, b), Dir: t.TempDir(), Stall: time.Hour}
	check(t, cfg, audit.Level, audit.Level)
	h.handOver()
	h.handOver()
	a.show(h)
	check(t, cfg, audit.Level, audit.Lagging)

	retired.log(50)
	rival.handOver()
	for _, other := range []*history{retired, rival} {
		b.show(other)
		fault := faultAt(t, check(t, cfg, audit.Level, audit.Fork)[1].Fault, audit.Fork, "13")
		if !proves(t, fault, h) || !must(must(evidence.ParseFork(must(os.ReadFile(fault.Evidence)))).Verify(h.trust)).Retired {
			t.Error("the evidence does not verify, or does not say that its signers have retired")
		}
	}
}

func TestStallAndRollbackByTheValidators(t *testing.T) {
	h := found()
	early := h.clone()
	h.log(10)
	h.note = h.checkpoint()
	frozen, silent, fresh := serve(t, h), serve(t, nil), serve(t, nil)
	cfg := audit.MonitorConfig{Trust: h.trust, Nodes: nodes(h, frozen, silent, fresh), Dir: t.TempDir(), Stall: time.Hour}
	signed := check(t, cfg, audit.Level, audit.Unreachable, audit.Unreachable)[0].Signed
	// Signatures tell the time in seconds.
	time.Sleep(time.Until(signed.Add(time.Second + time.Millisecond)))
	fresh.show(early)
	cfg.Stall = time.Nanosecond
	wantFault(t, check(t, cfg, audit.Stall, audit.Stall, audit.Rollback)[2].Fault, audit.Rollback, "2-12")
}

func TestMemoryThatCannotBeUsedIsNotReplaced(t *testing.T) {
	h := found()
	cfg := audit.MonitorConfig{Trust: h.trust, Nodes: nodes(h, serve(t, h)), Dir: t.TempDir()}
	check(t, cfg, audit.Level)
	other := cfg
	other.Trust = found().trust
	if _, err := audit.OpenMonitor(other); err == nil || !strings.Contains(err.Error(), "another ledger") {
		t.Errorf("got %v", err)
	}
	path := filepath.Join(cfg.Dir, "seen.json")
	whole := string(must(os.ReadFile(path)))
	for _, damaged := range []string{"", whole[:len(whole)/2], strings.Replace(whole, `\n2\n`, `\n1\n`, 1)} {
		must(0, os.WriteFile(path, []byte(damaged), 0o600))
		if _, err := audit.OpenMonitor(cfg); err == nil {
			t.Errorf("it starts on %q", damaged)
		}
	}
}

func TestWebhookGetsEachChangeOnceAndKeepsItsSecret(t *testing.T) {
	got, refusals := make(chan string, 10), make(chan bool, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-refusals:
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		default:
			var e audit.Event
			must(0, json.NewDecoder(r.Body).Decode(&e))
			got <- e.Event + " " + string(e.Code) + " " + r.URL.Path
		}
	}))
	hook, alarms := must(audit.NewWebhook(server.URL+"/s3cret", false)), new(audit.Alarms)
	rollback := audit.Status{Node: "a", Code: audit.Rollback, Fault: &audit.Fault{Code: audit.Rollback, Source: "a"}}
	refusals <- true
	if hook.Send(t.Context(), alarms.Update([]audit.Status{rollback})...) == nil {
		t.Error("a redirect passes for a delivery")
	}
	for _, s := range []audit.Status{rollback, {Node: "a", Code: audit.Unreachable, Err: os.ErrClosed}, rollback, {Node: "a", Code: audit.Level}} {
		must(0, hook.Send(t.Context(), alarms.Update([]audit.Status{s})...))
	}
	if len(got) != 2 || <-got != "raised rollback /s3cret" || <-got != "cleared rollback /s3cret" {
		t.Error("the events are not one beginning and one end")
	}
	server.Close()
	_, unparsed := audit.NewWebhook("https://\x00/s3cret", false)
	_, plain := audit.NewWebhook("http://hooks.example/s3cret", false)
	for _, err := range []error{hook.Send(t.Context(), audit.Event{}), unparsed, plain} {
		if err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v", err)
		}
	}
}

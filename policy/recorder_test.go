package policy_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/policy"
)

// logged returns the decisions and the notices on the ledger, and all its bytes.
func (r rig) logged() (decisions []*entry.Decision, notices []string, all string) {
	var raw strings.Builder
	for logged, err := range r.Node(0).Entries(0, 1<<30) {
		e := must(entry.Parse(must(logged, err).Bytes))
		raw.Write(logged.Bytes)
		if e.Decision != nil {
			decisions = append(decisions, e.Decision)
		} else if e.Notice != nil {
			notices = append(notices, e.Notice.Event+": "+e.Notice.Detail)
		}
	}
	return decisions, notices, raw.String()
}

func TestDecisionsAreFoldedAndLoggedOnce(t *testing.T) {
	r := newRig(t, 1)
	id := r.agree("recycler", "factory/bins/#")
	e := r.follow(policy.FollowConfig{Client: r.as("factory")})

	// The node logs the first batch, and its answer is lost.
	var answers atomic.Int32
	node := httputil.NewSingleHostReverseProxy(must(url.Parse(r.URLs()[0])))
	node.ModifyResponse = func(response *http.Response) error {
		if answers.Add(1) == 1 {
			response.StatusCode = http.StatusBadGateway
		}
		return nil
	}
	lossy := httptest.NewServer(node)
	defer lossy.Close()
	recorder := policy.NewRecorder(policy.RecorderConfig{
		Client: must(api.NewClient(api.Config{URLs: []string{lossy.URL}, Signer: r.Admin("factory"), Trust: r.Trust()})), Interval: time.Hour,
	})
	record := func(subject, resource string) {
		request := reading(subject, resource)
		request.Context = map[string]any{"token": "hunter2"}
		recorder.Record(request, e.Decide(t.Context(), request))
	}
	for range 500 {
		record("recycler", "factory/bins/1")
		record("recycler", "factory.bins.1")
		record("hunter2", "factory/bins/1")
	}
	if err := recorder.Flush(t.Context()); err == nil || recorder.Counts().Waiting != 1000 {
		t.Fatalf("with the answer lost: %v, %+v", err, recorder.Counts())
	}
	record("carrier", "factory/\xff"+strings.Repeat("é", 2000))
	stopped, stop := context.WithCancel(t.Context())
	stop()
	recorder.Run(stopped)
	must(0, recorder.Flush(t.Context())) // in case a busy machine outlasted Run's patience

	decisions, notices, all := r.logged()
	if len(decisions) != 2 || recorder.Counts() != (policy.Counts{Logged: 1001, Unknown: 500}) {
		t.Fatalf("%d decisions are logged; the counts are %+v", len(decisions), recorder.Counts())
	}
	_, version := policy.Base()
	if d := decisions[0]; d.Count != 1000 || !d.Permit || d.Subject != "recycler" || d.Resource != "factory/bins/1" || d.Agreement != id || d.Policy != version {
		t.Errorf("the permit is %+v", d)
	}
	if d := decisions[1]; d.Permit || d.Code != api.DenyBadRequest || d.Reason == "" {
		t.Errorf("the denial is %+v", d)
	}
	if len(notices) != 1 || !strings.HasPrefix(notices[0], "unknown-names: 500 ") || strings.Contains(all, "hunter2") {
		t.Errorf("the notices are %q, or the secret is on the ledger", notices)
	}
}

func TestAFloodIsBoundedAndAccountedFor(t *testing.T) {
	r := newRig(t, 1)
	recorder := policy.NewRecorder(policy.RecorderConfig{Client: r.as("factory")})
	denied := api.Decision{Code: api.DenyNoGrant, Reason: "no"}
	const flood, crowd = 5000, 40_000
	for i := range flood {
		recorder.Record(reading("carrier/noisy", fmt.Sprint("factory/", i)), denied)
	}
	recorder.Record(reading("carrier/quiet", "factory/secret"), denied)
	for i := range crowd {
		recorder.Record(reading(fmt.Sprint("recycler/", i), "factory/x"), denied)
	}
	must(0, recorder.Flush(t.Context()))

	decisions, notices, _ := r.logged()
	records, counted := map[string]int{}, map[string]uint64{}
	var total uint64
	for _, d := range decisions {
		records[d.Subject]++
		counted[d.Subject] += d.Count
		if total += d.Count; d.Subject == "carrier/quiet" && d.Resource != "factory/secret" {
			t.Errorf("the flood has blurred %+v", d)
		}
	}
	counts := recorder.Counts()
	if records["carrier/noisy"] != 1025 || counted["carrier/noisy"] != flood || counted["carrier/quiet"] != 1 {
		t.Errorf("the flood has %d records of %d decisions", records["carrier/noisy"], counted["carrier/noisy"])
	}
	if len(decisions) != 32<<10 || counts.Logged != total || total+counts.Lost != flood+1+crowd {
		t.Errorf("%d records hold %d decisions; the counts are %+v", len(decisions), total, counts)
	}
	if len(notices) != 1 || !strings.HasPrefix(notices[0], fmt.Sprint("decisions-lost: ", counts.Lost, " ")) {
		t.Errorf("the notices are %q", notices)
	}
}

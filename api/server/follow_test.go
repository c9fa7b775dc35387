package server_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
)

func TestAStreamResumes(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	factory, watcher := r.as("factory"), r.register("factory", "watcher")
	logOne := func() uint64 { return r.log(factory, seen("factory/other", nil), seen("factory/line", nil))[1] }
	for _, err := range factory.Follow(ctx, api.Query{To: 5}) {
		if !strings.Contains(fmt.Sprint(err), "no Until, To") {
			t.Errorf("following a query that has an end: %v", err)
		}
	}
	old := logOne()
	next, stop := iter.Pull2(r.with(watcher).Follow(ctx, api.Query{Topic: "factory/line"}))
	defer stop()
	expect := func(what string, want uint64) {
		t.Helper()
		if e, err, _ := next(); err != nil || e.Index != want {
			t.Fatalf("%s: got entry %d and %v, want entry %d", what, e.Index, err, want)
		}
	}
	expect("what was there", old)
	live := logOne()
	expect("a new entry", live)

	must(0, r.StopNode(0))
	if _, err, _ := next(); !errors.Is(err, api.ErrUnavailable) {
		t.Fatalf("with the node down: %v", err)
	}
	must(0, r.StartNode(0))
	must(0, r.Ready(ctx))
	missed, last := logOne(), logOne()
	expect("what was logged meanwhile", missed)
	expect("the one after", last)

	// A browser sends the first URL again, with the last event's id.
	req := must(http.NewRequestWithContext(ctx, http.MethodGet, r.url+"/v1/entries/stream?topic=factory/line&from=1", nil))
	req.Header.Set("Authorization", "Bearer "+r.token(watcher))
	req.Header.Set("Last-Event-ID", fmt.Sprint(missed+1))
	resp, err := http.DefaultClient.Do(req)
	must(0, err)
	defer resp.Body.Close()
	lines := bufio.NewReader(resp.Body)
	id, data := must(lines.ReadString('\n')), must(lines.ReadString('\n'))
	if id != fmt.Sprintf("id: %d\n", last+1) || !strings.HasPrefix(data, fmt.Sprintf(`data: {"items":[{"index":%d,`, last)) {
		t.Errorf("the event is %s%s", id, data)
	}

	must(factory.RevokeKey(ctx, watcher.ID(), ""))
	logOne()
	if e, err, _ := next(); !errors.Is(err, api.ErrDenied) {
		t.Errorf("after its key's revocation, the follower got entry %d and %v", e.Index, err)
	}
	if _, _, more := next(); more {
		t.Error("the follower went on after a refusal")
	}
}

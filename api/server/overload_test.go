package server_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/counterfoil/counterfoil/api/server"
)

// A stalled caller sends none of its body, and reads no large answer, until it resumes.
type stalled struct {
	*httptest.ResponseRecorder
	waiting func()
	resume  chan struct{}
}

func (s stalled) Read([]byte) (int, error) {
	s.waiting()
	<-s.resume
	return 0, io.ErrUnexpectedEOF
}

func (s stalled) Write(p []byte) (int, error) {
	if len(p) > 1024 {
		s.waiting()
		<-s.resume
	}
	return s.ResponseRecorder.Write(p)
}

func TestUnreadAnswersHoldOnlyTheirOwnShare(t *testing.T) {
	r := newRig(t)
	node, resume := server.New(r.Node(0), server.Options{}), make(chan struct{})
	var open sync.WaitGroup
	// begin returns once a request has stalled, with nil, or has been answered.
	begin := func(member, path string, upload int) *httptest.ResponseRecorder {
		result := make(chan *httptest.ResponseRecorder, 2)
		caller := stalled{httptest.NewRecorder(), sync.OnceFunc(func() { result <- nil }), resume}
		req := httptest.NewRequest(http.MethodGet, path, nil)
		if upload > 0 {
			req = httptest.NewRequest(http.MethodPost, path, caller)
			req.ContentLength = int64(upload)
		}
		req.Header.Set("Authorization", "Bearer "+r.token(r.Admin(member)))
		open.Go(func() { node.ServeHTTP(caller, req); result <- caller.ResponseRecorder })
		return <-result
	}
	const large, share, perRequest = "/v1/openapi.json", 96 << 20, 32 << 10
	size := len(r.call(r.token(r.Admin("auditor")), large, nil).body)

	// Uploads leave room for two answers, and for a third request but not its answer.
	room := 3*perRequest + 2*size + size/2
	for range 4 {
		if got := begin("factory", "/v1/verify", (share-room)/4-perRequest); got != nil {
			t.Fatalf("an upload: %s", got.Body)
		}
	}
	for range 2 {
		if got := begin("factory", large, 0); got != nil {
			t.Fatalf("an answer that fits: %s", got.Body)
		}
	}
	if got := begin("factory", large, 0); got == nil {
		t.Error("a third answer is held")
	} else if got.Code != http.StatusTooManyRequests || got.Header().Get("Retry-After") == "" || !strings.Contains(got.Body.String(), "answers unread") {
		t.Errorf("a third answer: %d %s", got.Code, got.Body)
	}
	if got := begin("recycler", large, 0); got != nil {
		t.Errorf("another member: %s", got.Body)
	}
	close(resume)
	open.Wait()
	for range 4 {
		if got := begin("factory", "/v1/verify", share/4-perRequest); got != nil {
			t.Errorf("the share is not whole again: %s", got.Body)
		}
	}
	open.Wait()
}

func TestJustPastTheLimitsOnRequests(t *testing.T) {
	r := newRig(t)
	token := r.token(r.Admin("factory"))
	values := func(n int) []byte { return []byte(`{"more":[` + strings.Repeat("0,", n-3) + `0]}`) }
	spaces := func(n int) []byte { return []byte(strings.Repeat(" ", n)) }
	keyed := `{"secret":"` + strings.Repeat("0", 16) + `","digest":"` + strings.Repeat("0", 64) + `"}`
	for _, c := range []struct {
		path    string
		body    []byte
		status  int
		mention string
	}{
		{"/v1/verify", values(1 << 14), 422, "unexpected property"},
		{"/v1/verify", values(1<<14 + 1), 400, "more than 16384 JSON values"},
		{"/v1/statements", spaces(32<<10 + 17), 413, "at most 32784 bytes"},
		{"/v1/decide", spaces(64<<10 + 1), 413, "at most 65536 bytes"},
		{"/v1/xacml", spaces(64<<10 + 1), 413, "at most 65536 bytes"},
		{"/v1/receipts", []byte(`{"keyed":[` + strings.Repeat(keyed+",", 1024) + keyed + `]}`), 422, "1024"},
		{"/v1/receipts", []byte(`{"wait_ms":30001}`), 422, "30000"},
		{"/v1/entries?limit=1001", nil, 422, "1000"},
	} {
		if got := r.call(token, c.path, c.body); got.status != c.status || !strings.Contains(got.problem.Detail, c.mention) {
			t.Errorf("%s with %d bytes: got %d %s, want %d and %q", c.path, len(c.body), got.status, got.problem.Detail, c.status, c.mention)
		}
	}
	if got := r.call(strings.Repeat("x", 8<<10+1), "/v1/self", nil); got.status != 401 || !strings.Contains(got.problem.Detail, "at most 8192 bytes") {
		t.Errorf("a long token: %d %s", got.status, got.body)
	}
}

package server_test

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/networks"
)

func TestAFloodSpendsOnlyItsOwnAllowance(t *testing.T) {
	// Each member gets one request, and no second one while the test runs.
	r := newRig(t, func(c *networks.Config) { c.Limits = networks.LimitsConfig{RequestsPerSecond: 0.001} })
	factory, recycler := r.token(r.Admin("factory")), r.token(r.Admin("recycler"))
	forged := recycler[:strings.LastIndex(recycler, ".")] + factory[strings.LastIndex(factory, "."):]
	admitted := 0
	for range 50 {
		if got := r.call(forged, "/v1/self", nil); got.status != http.StatusUnauthorized {
			t.Fatalf("a forged token: %d", got.status)
		}
		if got := r.call(factory, "/v1/self", nil); got.status == http.StatusOK {
			admitted++
		} else if got.problem.Code != "rate-limited" || got.status != http.StatusTooManyRequests || got.header.Get("Retry-After") == "" {
			t.Fatalf("over the limit: %d %v %s", got.status, got.header, got.body)
		}
	}
	if admitted != 1 {
		t.Errorf("%d of factory's requests were admitted, want 1", admitted)
	}
	if got := r.call(recycler, "/v1/self", nil); got.status != http.StatusOK {
		t.Errorf("recycler, after floods by factory and in its own name: %s", got.body)
	}
}

func TestAStolenKeyCannotHoldUpItsRevocation(t *testing.T) {
	// Each allowance has one request. The two admin keys have one each for statements.
	r := newRig(t, func(c *networks.Config) { c.Limits = networks.LimitsConfig{RequestsPerSecond: 0.001} })
	admin, stolen := r.Admin("factory"), newKey()
	proof := must(contracts.ProvePossession(stolen, r.Trust().Ledger(), "factory"))
	register := r.statement(admin, contracts.RegisterKey{Subject: "factory", Key: stolen.Public(), Proof: proof, Purposes: []contracts.Purpose{contracts.PurposeAdmin}})
	must(r.Node(0).Submit(t.Context(), must(contracts.ParseTx(string(register), nil))))
	for path, body := range map[string][]byte{"/v1/self": nil, "/v1/statements": []byte("junk")} {
		r.call(r.token(stolen), path, body)
		if got := r.call(r.token(stolen), path, body); got.status != http.StatusTooManyRequests {
			t.Fatalf("%s, over the limit: %d", path, got.status)
		}
	}
	if got := r.call(r.token(admin), "/v1/statements", r.statement(admin, contracts.RevokeKey{Key: stolen.ID()})); got.status != http.StatusOK {
		t.Errorf("the revocation: %s", got.body)
	}
}

func TestOnlyNewGenuineClaimsAreCharged(t *testing.T) {
	r := newRig(t, func(c *networks.Config) { c.Limits = networks.LimitsConfig{ClaimsPerSecond: 0.001} })
	third := slices.Repeat([]entry.Claim{seen("factory/line", nil)}, entry.MaxBatchClaims/3)
	factory, recycler := r.Admin("factory"), r.Admin("recycler")
	first := r.batch(factory, "a", third...)
	damaged := r.batch(factory, "b", third...)
	damaged[bytes.IndexByte(damaged, '\n')+20] ^= 1
	for i, step := range []struct {
		member string
		body   []byte
		code   string
	}{
		{"factory", first, ""},
		{"factory", first, ""},
		{"factory", damaged, "bad-batch"},
		{"factory", r.batch(factory, "b", third...), ""},
		{"factory", r.batch(factory, "c", third...), ""},
		{"factory", r.batch(factory, "d", third...), "rate-limited"},
		{"recycler", r.batch(recycler, "a", third...), ""},
	} {
		if got := r.call(r.token(r.Admin(step.member)), "/v1/batches", step.body); got.problem.Code != step.code {
			t.Errorf("step %d: got %d %q, want %q", i, got.status, got.problem.Code, step.code)
		}
	}
}

func TestSlowUploadsHoldOnlyTheirOwnShare(t *testing.T) {
	r := newRig(t)
	factory, press := r.token(r.Admin("factory")), r.token(r.register("factory", "press"))
	// begin sends only a request's headers, and returns the first status in reply.
	begin := func(token string, length int) int {
		conn := must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "POST /v1/verify HTTP/1.1\r\nHost: node\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", token, length)
		var status int
		must(fmt.Fscanf(bufio.NewReader(conn), "HTTP/1.1 %d", &status))
		return status
	}
	if got := begin(factory, 1<<30); got != http.StatusRequestEntityTooLarge {
		t.Errorf("an oversized request: %d before its body", got)
	}
	if got := begin("", 1000); got != http.StatusUnauthorized {
		t.Errorf("no token: %d before the body", got)
	}
	var got []int
	for range 4 {
		got = append(got, begin(factory, 24<<20))
	}
	for range 3 {
		got = append(got, begin(press, 24<<20))
	}
	if want := []int{100, 100, 100, 429, 100, 100, 429}; !slices.Equal(got, want) {
		t.Errorf("one key and then another of its member: got %v, want %v", got, want)
	}
	if got := begin(r.token(r.Admin("recycler")), 24<<20); got != http.StatusContinue {
		t.Errorf("another member: %d", got)
	}
}

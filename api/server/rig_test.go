package server_test

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
)

// A rig is a real ledger of one validator, which factory runs.
type rig struct {
	*networks.Local
	t   *testing.T
	url string
}

func newRig(t *testing.T, configure ...func(*networks.Config)) *rig {
	t.Parallel()
	local := ledgertest.Start(t, 1, configure...)
	return &rig{local, t, local.URLs()[0]}
}

// must is for steps that a test takes for granted.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey() *pki.Signer { return must(pki.NewSigner(must(pki.GenerateKey("EdDSA")))) }

func (r *rig) as(member string) *api.Client { return r.with(r.Admin(member)) }

func (r *rig) with(key *pki.Signer) *api.Client {
	client := must(api.NewClient(api.Config{URLs: []string{r.url}, Signer: key, Trust: r.Trust()}))
	r.t.Cleanup(client.Close)
	return client
}

func (r *rig) register(member, name string) *pki.Signer {
	key := newKey()
	must(r.as(member).RegisterKey(r.t.Context(), member+"/"+name, key))
	return key
}

// pass has a change voted through, and returns the proposal's number.
func (r *rig) pass(change contracts.Change) uint64 {
	id := must(r.as("factory").Submit(r.t.Context(), contracts.Propose{Change: change})).Index
	for _, member := range []string{"recycler", "auditor"} {
		must(r.as(member).Submit(r.t.Context(), contracts.Vote{Proposal: id, Approve: true}))
	}
	return id
}

func (r *rig) log(observer *api.Client, claims ...entry.Claim) []uint64 {
	return must(observer.Log(r.t.Context(), claims...))
}

func seen(topic string, body []byte) *entry.Message {
	return entry.Sighting(topic, body, "", time.Now())
}

func signed(key *pki.Signer, topic string, run pki.RunID, seq uint64) []byte {
	return must(key.SignMessage(pki.MessageHeader{Topic: topic, Run: run, Seq: seq}, []byte(`{"fill":0.5}`)))
}

func (r *rig) claims() map[string]any {
	return map[string]any{"aud": r.Trust().Ledger(), "iat": time.Now().Unix(), "exp": time.Now().Unix() + 290}
}

func (r *rig) token(key *pki.Signer) string {
	return must(key.SignToken(pki.TypeAccess, must(json.Marshal(r.claims()))))
}

func (r *rig) statement(key *pki.Signer, body contracts.Body) []byte {
	return []byte(must(contracts.Sign(key, r.Trust().Ledger(), body, time.Now().Add(10*time.Minute))))
}

func (r *rig) batch(key *pki.Signer, spool string, claims ...entry.Claim) []byte {
	var b entry.Batch
	for _, c := range claims {
		must(0, b.Add(c))
	}
	statement := r.statement(key, contracts.LogBatch{Spool: spool, Number: 1, Count: b.Len(), Hash: b.Hash()})
	return append(append(statement, '\n'), b.Pack()...)
}

type answer struct {
	status int
	header http.Header
	body   []byte
	// problem is zero for a success.
	problem wire.Problem
}

// call makes a bare request: a POST if there is a body. Of a stream, it reads
// only the first event. Every error must be a well-formed problem.
func (r *rig) call(token, path string, body []byte) answer {
	r.t.Helper()
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	req := must(http.NewRequestWithContext(r.t.Context(), method, r.url+path, bytes.NewReader(body)))
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		r.t.Fatal(err)
	}
	defer resp.Body.Close()
	a := answer{status: resp.StatusCode, header: resp.Header}
	if resp.Header.Get("Content-Type") == "text/event-stream" {
		a.body = must(io.ReadAll(io.LimitReader(resp.Body, 20)))
		return a
	}
	a.body = must(io.ReadAll(resp.Body))
	if a.status >= 400 {
		err := json.Unmarshal(a.body, &a.problem)
		if p := a.problem; err != nil || p.Code == "" || p.Detail == "" || p.Status != a.status || resp.Header.Get("Content-Type") != "application/problem+json" {
			r.t.Errorf("%s: HTTP %d as %s is not a problem: %s", path, a.status, resp.Header.Get("Content-Type"), a.body)
		}
	}
	return a
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

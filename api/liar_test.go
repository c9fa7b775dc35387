package api_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/server"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
)

// A lie answers in a node's place. Truth has the real node handle the request.
type lie func(w http.ResponseWriter, r *http.Request, truth func() []byte)

// front puts a lie in front of the first node, and returns its URL.
func front(t *testing.T, ledger *networks.Local, tell lie) string {
	honest := server.New(ledger.Node(0), server.Options{})
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tell(w, r, func() []byte {
			recorded := httptest.NewRecorder()
			honest.ServeHTTP(recorded, r)
			return recorded.Body.Bytes()
		})
	}))
	t.Cleanup(s.Close)
	return s.URL
}

func says(status int, format string, args ...any) lie {
	return func(w http.ResponseWriter, _ *http.Request, _ func() []byte) {
		w.WriteHeader(status)
		fmt.Fprintf(w, format, args...)
	}
}

func dial(t *testing.T, ledger *networks.Local, key *pki.Signer, urls ...string) *api.Client {
	client := must(api.NewClient(api.Config{URLs: urls, Signer: key, Trust: ledger.Trust()}))
	t.Cleanup(client.Close)
	return client
}

func newKey() *pki.Signer { return must(pki.NewSigner(must(pki.GenerateKey("EdDSA")))) }

func batchOf(body string) *entry.Batch {
	b := new(entry.Batch)
	must(0, b.Add(entry.Sighting("factory/line", []byte(body), "", time.Unix(1e9, 0))))
	return b
}

func sightingsOf(t *testing.T, client *api.Client, body string) (n int) {
	for _, err := range client.Query(t.Context(), api.Query{Digest: entry.Sighting("", []byte(body), "", time.Time{}).Digest}) {
		n += must(1, err)
	}
	return n
}

func TestFalseAcknowledgements(t *testing.T) {
	t.Parallel()
	ledger, ctx := ledgertest.Start(t, 1), t.Context()
	admin, honest := ledger.Admin("factory"), ledger.URLs()[0]
	factory := dial(t, ledger, admin, honest)
	acks := func(a *api.Ack) lie { return says(200, `{"index":%d,"receipt":%s}`, a.Index, a.Receipt.Marshal()) }
	other := ledgertest.Start(t, 1)

	for name, tell := range map[string]func(spool string) lie{
		"another batch's receipt": func(string) lie { return acks(must(factory.LogBatch(ctx, "other", 1, batchOf("other")))) },
		"the same batch by another member": func(spool string) lie {
			return acks(must(ledgertest.Client(t, ledger, "recycler").LogBatch(ctx, spool, 1, batchOf(spool))))
		},
		"the same batch on another ledger": func(spool string) lie {
			return acks(must(ledgertest.Client(t, other, "factory").LogBatch(ctx, spool, 1, batchOf(spool))))
		},
		"a key's receipt": func(string) lie { return acks(&api.Ack{Receipt: must(factory.ReceiptAt(ctx, 1))}) },
		"no receipt":      func(string) lie { return says(200, `{"index":7}`) },
		"a web page":      func(string) lie { return says(404, "<html>\x1b[2J") },
		"a redirect": func(string) lie {
			return func(w http.ResponseWriter, r *http.Request, _ func() []byte) {
				http.Redirect(w, r, honest+r.URL.Path, http.StatusTemporaryRedirect)
			}
		},
		"a damaged proof": func(string) lie {
			return func(w http.ResponseWriter, _ *http.Request, truth func() []byte) {
				var a api.Ack
				must(0, json.Unmarshal(truth(), &a))
				a.Receipt.Proof[0][0] ^= 1
				acks(&a)(w, nil, nil)
			}
		},
		"a lost answer": func(string) lie {
			return func(_ http.ResponseWriter, _ *http.Request, truth func() []byte) {
				truth()
				panic(http.ErrAbortHandler)
			}
		},
	} {
		spool := strings.NewReplacer(" ", "-", "'", "").Replace(name)
		lying := tell(spool)
		url := front(t, ledger, func(w http.ResponseWriter, r *http.Request, truth func() []byte) {
			if r.Method == http.MethodGet {
				_, _ = w.Write(truth())
			} else {
				lying(w, r, truth)
			}
		})
		if _, err := dial(t, ledger, admin, url).LogBatch(ctx, spool, 1, batchOf(spool)); !errors.Is(err, api.ErrUnavailable) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("%s, alone: %q", name, err)
		}
		if _, err := dial(t, ledger, admin, url, honest).LogBatch(ctx, spool, 1, batchOf(spool)); err != nil {
			t.Errorf("%s, beside an honest node: %v", name, err)
		}
		own := 0
		for s, err := range factory.Query(ctx, api.Query{Observer: "factory"}) {
			if must(s, err).Digest == entry.Sighting("", []byte(spool), "", time.Time{}).Digest {
				own++
			}
		}
		if own != 1 {
			t.Errorf("%s: the batch was logged %d times", name, own)
		}
	}
}

func TestTheOutcomeComesFromTheEntry(t *testing.T) {
	t.Parallel()
	ledger, ctx := ledgertest.Start(t, 1), t.Context()
	turns := func(status int) *api.Client {
		return dial(t, ledger, ledger.Admin("factory"), front(t, ledger, func(w http.ResponseWriter, _ *http.Request, truth func() []byte) {
			var answer struct{ Receipt json.RawMessage }
			must(0, json.Unmarshal(truth(), &answer))
			says(status, `{"index":1,"code":"key-taken","receipt":%s}`, answer.Receipt)(w, nil, nil)
		}))
	}
	ack, err := turns(200).RegisterKey(ctx, "recycler/spy", newKey())
	if refusal, ok := errors.AsType[*contracts.Refusal](err); !ok || refusal.Code != contracts.CodeOtherMember || ack == nil {
		t.Errorf("a refusal passed off as success: %v", err)
	}
	if ack, err := turns(422).RegisterKey(ctx, "factory/press", newKey()); err != nil || ack.Index == 1 {
		t.Errorf("a success passed off as a refusal: %+v, %v", ack, err)
	}
}

func TestFalseAnswersToLookups(t *testing.T) {
	t.Parallel()
	ledger, ctx := ledgertest.Start(t, 1), t.Context()
	admin, honest, press := ledger.Admin("factory"), ledger.URLs()[0], newKey()
	factory := dial(t, ledger, admin, honest)
	must(factory.RegisterKey(ctx, "factory/press", press))
	body := must(press.SignMessage(pki.MessageHeader{Topic: "factory/line", Run: pki.NewRunID(), Seq: 1}, nil))
	now := time.Now()
	at := must(factory.Log(ctx, entry.Sighting("factory/line", nil, "", now), entry.Sighting("factory/moved", body, "", now), entry.Sighting("factory/line", body, "", now)))
	keyless := must(factory.ReceiptAt(ctx, at[2]))
	keyless.Key = nil
	renames := func(w http.ResponseWriter, _ *http.Request, truth func() []byte) {
		_, _ = w.Write(bytes.ReplaceAll(truth(), []byte("factory/press"), []byte("recycler/spy")))
	}

	for name, c := range map[string]struct {
		path string
		tell lie
		// alone is the verdict with no honest node to ask; empty for no answer.
		alone receipt.Code
	}{
		"another message":   {"/v1/receipts", says(200, "%s", must(factory.ReceiptAt(ctx, at[0])).Marshal()), ""},
		"a key's entry":     {"/v1/receipts", says(200, "%s", must(factory.ReceiptAt(ctx, 1)).Marshal()), ""},
		"the key left out":  {"/v1/receipts", says(200, "%s", keyless.Marshal()), ""},
		"a worse sighting":  {"/v1/receipts", says(200, "%s", must(factory.ReceiptAt(ctx, at[1])).Marshal()), receipt.WrongTopic},
		"not found":         {"/v1/receipts", says(404, `{"code":"not-found"}`), receipt.NotLogged},
		"another owner":     {"/v1/keys", renames, ""},
		"key not found":     {"/v1/keys", says(404, `{"code":"not-found"}`), receipt.UnknownKey},
		"another key":       {"/v1/keys", says(200, `{"key":{"subject":"factory"},"receipt":%s}`, must(factory.ReceiptAt(ctx, must(factory.Key(ctx, admin.ID())).Index)).Marshal()), ""},
		"caller is unknown": {"/", says(401, `{"code":"unknown-signer"}`), ""},
	} {
		url := front(t, ledger, func(w http.ResponseWriter, r *http.Request, truth func() []byte) {
			if strings.HasPrefix(r.URL.Path, c.path) {
				c.tell(w, r, truth)
			} else {
				_, _ = w.Write(truth())
			}
		})
		m := receipt.Message{Body: body}
		if v, err := dial(t, ledger, admin, url).Verify(ctx, m); v.Code != c.alone || (err != nil) != (c.alone == "") {
			t.Errorf("%s, alone: %v, %v", name, v, err)
		}
		if v, err := dial(t, ledger, admin, url, honest).Verify(ctx, m); err != nil || v.Code != receipt.Verified || v.Index != at[2] {
			t.Errorf("%s, beside an honest node: %v, %v", name, v, err)
		}
	}
}

func TestASilentNodeIsRaced(t *testing.T) {
	t.Parallel()
	ledger := ledgertest.Start(t, 1)
	var asked atomic.Int32
	client := dial(t, ledger, ledger.Admin("factory"), front(t, ledger, func(_ http.ResponseWriter, r *http.Request, _ func() []byte) {
		asked.Add(1)
		<-r.Context().Done()
	}), ledger.URLs()[0])
	if self := must(client.Self(t.Context())); self.Subject != "factory" || !self.Admin || asked.Load() != 1 {
		t.Errorf("got %+v after %d requests to the silent node", self, asked.Load())
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	t.Parallel()
	ledger := ledgertest.Start(t, 1)
	var mu sync.Mutex
	var resume time.Time
	var bodies [][]byte
	client := dial(t, ledger, ledger.Admin("factory"), front(t, ledger, func(w http.ResponseWriter, r *http.Request, truth func() []byte) {
		mu.Lock()
		defer mu.Unlock()
		body := must(io.ReadAll(r.Body))
		r.Body, bodies = io.NopCloser(bytes.NewReader(body)), append(bodies, body)
		if resume.IsZero() {
			resume = time.Now().Add(2 * time.Second)
			w.Header().Set("Retry-After", "2")
			says(429, `{"code":"rate-limited"}`)(w, nil, nil)
			return
		}
		if time.Now().Before(resume) {
			t.Error("the client came back early")
		}
		_, _ = w.Write(truth())
	}))
	must(client.LogBatch(t.Context(), "spool", 1, batchOf("x")))
	mu.Lock()
	defer mu.Unlock()
	if len(bodies) != 2 || !bytes.Equal(bodies[0], bodies[1]) {
		t.Errorf("it sent %d requests, or not the same bytes", len(bodies))
	}
}

func TestAnUndecidedNodeCanBeOutnumbered(t *testing.T) {
	t.Parallel()
	ledger, ctx := ledgertest.Start(t, 1), t.Context()
	admin, honest := ledger.Admin("factory"), ledger.URLs()[0]
	noQuorum := front(t, ledger, says(503, `{"code":"no-quorum"}`))
	for _, undecided := range []string{noQuorum, front(t, ledger, says(429, `{"code":"rate-limited"}`))} {
		if _, err := dial(t, ledger, admin, undecided, honest, honest).Key(ctx, newKey().ID()); !errors.Is(err, api.ErrNotFound) {
			t.Errorf("one against two: %v", err)
		}
	}
	if _, err := dial(t, ledger, admin, noQuorum, honest).Key(ctx, newKey().ID()); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("one against one: %v", err)
	}
	if _, err := dial(t, ledger, newKey(), noQuorum, honest, honest).LogBatch(ctx, "spool", 1, batchOf("x")); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("a write, which that node may yet log: %v", err)
	}
}

func TestLookupsShowNoMoreThanTheyMust(t *testing.T) {
	t.Parallel()
	ledger, ctx, secret := ledgertest.Start(t, 1), t.Context(), entry.NewSecret()
	m := receipt.Message{Body: []byte(`{"open":true}`), Topic: "factory/ada/door", Secrets: []entry.Secret{secret}}
	claim := entry.Sighting(m.Topic, m.Body, "", time.Now())
	plain := api.Digest(claim.Digest).String()
	must(0, secret.Conceal(claim, true, 2))
	honest := server.New(ledger.Node(0), server.Options{})
	spy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body := must(io.ReadAll(r.Body))
		if bytes.Contains(body, []byte(plain)) || bytes.Contains(body, []byte("/ada/")) {
			t.Errorf("the node was shown %s", body)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		honest.ServeHTTP(w, r)
	}))
	defer spy.Close()
	client := dial(t, ledger, ledger.Admin("factory"), spy.URL)
	if v := must(client.Verify(ctx, m, api.Concealed(*claim.Keyed))); v.Code != receipt.NotLogged {
		t.Errorf("before it is logged: %v", v)
	}
	must(client.Log(ctx, claim))
	if v := must(client.Verify(ctx, m)); !v.OK() {
		t.Errorf("once it is logged: %v", v)
	}
}

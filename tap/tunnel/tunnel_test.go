package tunnel

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

func TestTunnel(t *testing.T) {
	w := newWorld(t)
	var all sync.WaitGroup // They mostly wait, so they run at once.
	for name, test := range map[string]func(*rig){
		"unchanged": testUnchanged, "denied": testDenied, "guarded": testGuarded, "dead": testDead, "sizes": testSizes,
		"workers": testWorkers, "replay": testReplay, "stranger": testStranger, "steering": testSteering, "settings": testSettings,
		"largest": testLargest,
	} {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(newRig(t, w)) }) })
	}
	all.Wait()
	t.Run("outage", func(t *testing.T) { testOutage(newRig(t, w)) })
}

var publishing = contracts.Terms{Publish: true}

// The service and the client see the same through the tunnel as they do without it.
func testUnchanged(r *rig) {
	type seen struct {
		Line   string
		Header http.Header
		Body   []byte
	}
	requests, binary := make(chan seen, 1), make([]byte, 100_000)
	rand.Read(binary)
	direct := r.web(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		requests <- seen{req.Method + " " + req.RequestURI, req.Header, body}
		maps.Copy(w.Header(), http.Header{
			"Set-Cookie": {"b=2", "a=1", "b=2"}, "X-Latin": {"caf\xe9"}, "X-Empty": {""}, "Content-Encoding": {"gzip"},
			"Location": {"/elsewhere"}, "Content-Length": {fmt.Sprint(len(binary))}, "Content-Type": nil, "Date": nil,
			"Connection": {"X-Hop"}, "X-Hop": {"1"}, ErrorHeader: {"invented"},
		})
		w.WriteHeader(map[string]int{"PATCH": http.StatusTeapot, "GET": http.StatusFound, "HEAD": http.StatusOK}[req.Method])
		_, _ = w.Write(binary)
	})
	r.login = true
	agreement := r.agree("recycler", publishing)
	theirs := r.config("recycler")
	worker := r.serve(WorkerConfig{Config: r.config("factory"), To: direct})
	listener := httptest.NewServer(r.caller(theirs).Handler(""))
	defer listener.Close()
	sent := r.overhear("request.*")

	transport := &http.Transport{DisableCompression: true}
	defer transport.CloseIdleConnections()
	exchange := func(method, root string, body []byte) (request, response seen) {
		req, err := http.NewRequestWithContext(r.ctx, method, root+"/a%2Fb/caf%C3%A9//x.json?q=1&q=%20+;&", bytes.NewReader(body))
		r.must(err)
		req.Header = http.Header{
			"X-Many": {"2", "1, 3", "2"}, "Authorization": {"Bearer \xff"}, "User-Agent": {""},
			"Foil_subject": {"factory"}, "Foil.subject": {"factory"}, "X-Forwarded-User": {"root"},
			SubjectHeader: {"factory"}, "X-Http-Method-Override": {"DELETE"}, "Connection": {"x-hop"}, "X-Hop": {"1"},
		}
		got, err := transport.RoundTrip(req)
		r.must(err)
		defer got.Body.Close()
		body, err = io.ReadAll(got.Body)
		if r.must(err); len(requests) == 0 {
			r.Fatalf("the service was not reached: %s", body)
		}
		return <-requests, seen{got.Status, got.Header, body}
	}
	for method, body := range map[string][]byte{"PATCH": binary[1:], "GET": nil, "HEAD": nil} {
		wantRequest, wantResponse := exchange(method, direct, body)
		for _, name := range []string{"Connection", "X-Hop", "Foil_subject", "Foil.subject", "X-Forwarded-User", "X-Http-Method-Override", ErrorHeader} {
			delete(wantRequest.Header, name)
			delete(wantResponse.Header, name)
		}
		wantRequest.Header.Set(SubjectHeader, "recycler/unchanged")
		request, response := exchange(method, listener.URL, body)
		if !reflect.DeepEqual(request, wantRequest) || !reflect.DeepEqual(response, wantResponse) || len(response.Header["Set-Cookie"]) != 3 {
			r.Errorf("got %.60q and %.60q,\nwant %.60q and %.60q", request, response, wantRequest, wantResponse)
		}
	}

	// An auditor finds the request's receipt, the reply that was made from it, and the decision.
	r.flush(worker)
	request := r.take(sent).Body
	verdict, err := r.admin("auditor").Verify(r.ctx, receipt.Message{Body: request})
	if r.must(err); verdict.Code != receipt.Verified || verdict.Subject != "recycler/unchanged" {
		r.Errorf("the request's verdict: %+v", verdict)
	}
	if replies := r.entries(api.Query{DerivedFrom: sha256.Sum256(request)}); len(replies) != 1 || replies[0].Signer != "factory/unchanged" || replies[0].Standing != "good" {
		r.Errorf("the replies: %+v", replies)
	}
	decisions := r.entries(api.Query{Kinds: []string{"decision"}, Observer: "factory/unchanged"})
	if len(decisions) == 0 || decisions[0].Outcome != "permit" || decisions[0].Agreement != agreement {
		r.Errorf("the decisions: %+v", decisions)
	}
}

// Here no guard stands in the way, and the worker alone refuses.
func testDenied(r *rig) {
	r.agree("carrier", contracts.Terms{})
	r.agree("auditor", contracts.Terms{Publish: true, Quota: 1, Observer: "factory"})
	agreement := r.agree("recycler", publishing)
	r.submit("factory", contracts.PublishPolicy{Name: "tunnel", Source: `package p
deny contains "no deleting" if { matches("factory/denied"); input.context.method == "DELETE" }
conditions contains {"reading": "heat", "op": "<", "value": 1} if { matches("factory/denied"); input.context.path == "/oven" }`})
	reader, metered, stolen, partner := r.caller(r.config("carrier")), r.caller(r.config("auditor")), r.config("recycler"), r.caller(r.config("recycler"))
	r.submit("recycler", contracts.RevokeKey{Key: stolen.Signer.ID(), Reason: "lost"})
	worker := r.serve(WorkerConfig{Config: r.config("factory"), To: r.web(echo)})

	r.expect(r.call(reader, "GET", "/", ""), 403, "denied", "carrier has no agreement or contract with factory to write")
	r.expect(r.call(metered, "GET", "/", ""), 403, "denied", "a price or a quota")
	r.expect(r.call(partner, "DELETE", "/", ""), 403, "denied", "no deleting")
	r.expect(r.call(partner, "GET", "/oven", ""), 403, "denied", "condition")
	thief := r.caller(partner.config)
	thief.config.Signer = stolen.Signer
	r.expect(r.call(thief, "GET", "/", ""), 403, "denied", "revoked")
	if r.ran.Load() != 0 {
		r.Error("a refused request ran")
	}
	r.expect(r.call(partner, "PUT", "/", "allowed"), 200, "", "allowed")
	r.submit("factory", contracts.Terminate{Agreement: agreement})
	r.await("a refusal", func() bool { return r.call(partner, "PUT", "/", "").status == http.StatusForbidden })

	r.flush(worker)
	if denials := r.entries(api.Query{Observer: "factory/denied", Subject: "carrier/denied", Outcome: "deny"}); len(denials) != 1 {
		r.Errorf("the denials: %+v", denials)
	}
}

func testGuarded(r *rig) {
	r.login = true
	r.serve(WorkerConfig{Config: r.config("factory"), To: r.web(echo)})
	partner, replies := r.caller(r.config("carrier")), r.overhear("reply.*")
	r.expect(r.call(partner, "GET", "/", ""), 403, "denied", "carrier has no agreement")
	agreement := r.agree("carrier", publishing)
	r.await("the agreement to count", func() bool { return r.call(partner, "PUT", "/", "private").body == "private" })

	// That reply was not among the service's own topics, where other partners might read.
	r.expect(r.call(r.caller(r.config("factory")), "PUT", "/", "own"), 200, "", "own")
	if m, err := pki.ParseMessage(r.take(replies).Body, ""); err != nil || !bytes.HasSuffix(m.Payload, []byte("own")) {
		r.Errorf("overheard %+v, %v", m, err)
	}
	r.submit("factory", contracts.Terminate{Agreement: agreement})
	r.await("the node to show it", func() bool { return !partner.currentRight(r).Permit })
	r.expect(r.call(partner, "GET", "/", ""), 403, "denied", "terminated")
}

func (c *Caller) currentRight(r *rig) api.Decision {
	right, _ := c.prepare(r.ctx) // The broker may refuse what follows from it.
	return right
}

func testDead(r *rig) {
	config := r.config("factory")
	hasty := config
	hasty.Timeout = time.Second
	r.expect(r.call(r.caller(hasty), "GET", "/", ""), 504, "no-worker", "did not run")

	caller := r.caller(config)
	hangsUp := r.web(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	worker := r.serve(WorkerConfig{Config: config, To: hangsUp})
	got := r.call(caller, "POST", "/", "")
	if r.expect(got, 504, "no-service", "is down"); strings.Contains(got.body, "127.0.0.1") || r.ran.Load() != 1 {
		r.Errorf("after %d requests: %s", r.ran.Load(), got.body)
	}
	r.must(worker.Close())

	r.serve(WorkerConfig{Config: hasty, To: r.web(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() })})
	if got := r.call(caller, "GET", "/", ""); got.status != http.StatusGatewayTimeout {
		r.Errorf("from a service that hangs: %+v", got)
	}
}

func testSizes(r *rig) {
	config := r.config("factory")
	strict, stricter := config, config
	strict.MaxBody, stricter.MaxBody = 10, 8
	r.serve(WorkerConfig{Config: strict, To: r.web(func(w http.ResponseWriter, req *http.Request) {
		echo(w, req)
		_, _ = io.WriteString(w, req.URL.RawQuery)
	})})
	lax, tight := r.caller(config), r.caller(stricter)
	r.expect(r.call(lax, "PUT", "/", "0123456789"), 200, "", "0123456789")
	r.expect(r.call(lax, "PUT", "/", "0123456789a"), 413, "too-large", "10 bytes")
	r.expect(r.call(lax, "PUT", "/?a", "0123456789"), 502, "too-large", "10 bytes")
	r.expect(r.call(tight, "PUT", "/", "01234567"), 200, "", "01234567")
	r.expect(r.call(tight, "PUT", "/", "012345678"), 413, "too-large", "8 bytes")
	r.expect(r.call(tight, "PUT", "/?a", "01234567"), 502, "too-large", "8 bytes")
	r.expect(r.call(lax, "GET", "/"+strings.Repeat("a", maxContext-1), ""), 200, "", "")
	r.expect(r.call(lax, "GET", "/"+strings.Repeat("a", maxContext), ""), 414, "too-large", "")
	r.expect(r.call(lax, "GET", "/?"+strings.Repeat("a", maxHead), ""), 431, "too-large", "")
}

func testLargest(r *rig) {
	config, body := r.config("factory"), strings.Repeat("\xff", maxBody)
	config.MaxBody = maxBody
	r.serve(WorkerConfig{Config: config, To: r.web(echo)})
	if got := r.call(r.caller(config), "PUT", "/", body); got.body != body {
		r.Errorf("got %d bytes: %.200v", len(got.body), got)
	}
}

// Two workers with room for one request each serve two at once, and one that is closed
// finishes the request that it has.
func testWorkers(r *rig) {
	config, arrived, release := r.config("factory"), make(chan string, 2), make(chan struct{})
	var workers []*Worker
	for _, name := range []string{"a", "b"} {
		workers = append(workers, r.serve(WorkerConfig{Config: config, Concurrency: 1, To: r.web(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/slow" {
				arrived <- name
				select {
				case <-release:
				case <-r.ctx.Done():
				}
			}
			echo(w, req)
		})}))
	}
	caller := r.caller(config)
	var calls sync.WaitGroup
	for i := range 2 {
		calls.Go(func() {
			r.expect(r.call(caller, "PUT", "/slow", fmt.Sprint("slow", i)), 200, "", fmt.Sprint("slow", i))
		})
		r.await("a worker with room", func() bool { return len(arrived) == i+1 })
	}
	if first, second := <-arrived, <-arrived; first == second {
		r.Error("one worker ran both")
	}
	calls.Go(func() { _ = workers[0].Close() })
	close(release)
	calls.Wait()
	for i := range maxCalls + 1 {
		calls.Go(func() { r.expect(r.call(caller, "PUT", "/", fmt.Sprint(i, ".")), 200, "", fmt.Sprint(i, ".")) })
	}
	if calls.Wait(); r.ran.Load() != maxCalls+3 {
		r.Errorf("%d requests ran", r.ran.Load())
	}
}

// A whole call is played again, to its own worker, to a competitor and after a restart.
func testReplay(r *rig) {
	config := WorkerConfig{Config: r.config("factory"), To: r.web(echo), Dir: r.TempDir(), Concurrency: 1}
	first, caller, channel := r.serve(config), r.caller(config.Config), r.channel()
	knocks, requests := r.overhear("knock"), r.overhear("request.*")
	r.expect(r.call(caller, "POST", "/", "once"), 200, "", "once")
	knock, request := r.take(knocks).Body, r.take(requests).Body
	replay := func(to *Worker) {
		before := r.ran.Load()
		r.inject(channel, to.knocks(), knock)
		r.inject(channel, to.requests(to.address), request)
		// With room for one request, a worker that has answered this has dealt with the replay.
		if r.expect(r.call(caller, "POST", "/", "next"), 200, "", "next"); r.ran.Load() != before+1 {
			r.Error("a replay ran")
		}
	}
	replay(first)
	r.must(first.Close())
	replay(r.serve(config))
}

// Others answer first, in every way that they can, and the caller waits for the worker.
func testStranger(r *rig) {
	r.agree("recycler", publishing)
	config, partner, colleague := r.config("factory"), r.config("recycler").Signer, r.config("factory").Signer
	caller, channel, knocks, requests := r.caller(config), r.channel(), r.overhear("knock"), r.overhear("request.*")
	forge := func(signer *pki.Signer, onTopic string, follows []byte, payload string) []byte {
		header := pki.MessageHeader{Topic: onTopic, Run: pki.NewRunID(), Seq: 1, DerivedFrom: new(sha256.Sum256(follows))}
		body, err := signer.SignMessage(header, []byte(payload))
		r.must(err)
		return body
	}
	done := make(chan outcome, 1)
	go func() { done <- r.call(caller, "POST", "/", "genuine") }()
	offers, replies, knock := caller.offers(caller.address), caller.replies(caller.address), r.take(knocks).Body
	r.inject(channel, offers, forge(partner, offers, knock, string(card(strings.Repeat("A", 26)))))

	release := make(chan struct{})
	worker := r.serve(WorkerConfig{Config: config, To: r.web(func(w http.ResponseWriter, req *http.Request) {
		select {
		case <-release:
		case <-r.ctx.Done():
		}
		echo(w, req)
	})})
	request := r.take(requests)
	if !strings.HasSuffix(request.RoutingKey, worker.address) {
		r.Fatalf("the request went to %s", request.RoutingKey)
	}
	const lie = "200\r\n\r\nforged"
	signed := bytes.Split(forge(config.Signer, replies, request.Body, lie), []byte("."))
	signed[2] = bytes.Split(forge(partner, replies, request.Body, lie), []byte("."))[2]
	for _, body := range [][]byte{
		[]byte(lie), bytes.Join(signed, []byte(".")),
		forge(partner, replies, request.Body, lie), forge(colleague, replies, request.Body, lie),
		forge(config.Signer, replies, []byte("another request"), lie), forge(config.Signer, offers, request.Body, lie),
	} {
		r.inject(channel, replies, body)
	}
	close(release)
	r.expect(<-done, 200, "", "genuine")
}

// A caller that writes its own payloads reaches only the worker's service, below its path.
func testSteering(r *rig) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { r.Error("the other server was reached") }))
	defer other.Close()
	host := strings.TrimPrefix(other.URL, "http://")
	config := r.config("factory")
	to := r.web(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Location", other.URL)
		w.WriteHeader(http.StatusTemporaryRedirect)
		fmt.Fprint(w, req.Host, req.RequestURI)
	})
	r.serve(WorkerConfig{Config: config, To: to + "/api"})
	caller := r.caller(config)
	raw := func(payload string) outcome {
		offer, _, err := caller.findWorker(r.ctx)
		r.must(err)
		reply := &expectation{caller.replies(caller.address), offer.Key, make(chan answer, 1)}
		forget, err := caller.send(r.ctx, pki.MessageHeader{Topic: caller.requests(parseCard(offer.Payload)), DerivedFrom: &offer.digest}, []byte(payload), reply)
		defer forget()
		r.must(err)
		r.await("a reply", func() bool { return len(reply.answer) > 0 })
		p := caller.unpack((<-reply.answer).Payload)
		status, _ := parseStatus(p.line)
		return outcome{status, p.header.Get(ErrorHeader), string(p.body)}
	}
	for _, line := range []string{"GET " + other.URL, "GET //" + host, "GET @" + host, "CONNECT " + host, "GET /../secret", "GET /\r\nA: b\nHost: " + host} {
		r.expect(raw(line+"\r\n\r\n"), 400, "bad-request", "")
	}
	own := strings.TrimPrefix(to, "http://")
	r.expect(raw("GET /x\r\nHost: "+host+"\r\nContent-Length: 99\r\n\r\n"), 307, "", own+"/api/x")
	r.expect(r.call(caller, "GET", other.URL+"/y", ""), 307, "", own+"/api/y")
}

func testSettings(r *rig) {
	good := WorkerConfig{Config: r.config("factory"), To: r.web(echo), Dir: r.TempDir()}
	for want, spoil := range map[string]func(*WorkerConfig){
		"timeout":           func(c *WorkerConfig) { c.Timeout = maxTimeout + 1 },
		"largest body":      func(c *WorkerConfig) { c.MaxBody = maxBody + 1 },
		"concurrency":       func(c *WorkerConfig) { c.Concurrency = maxConcurrency + 1 },
		"at most 120 bytes": func(c *WorkerConfig) { c.Service = "factory/" + strings.Repeat("a", maxService-7) },
		"like factory/gate": func(c *WorkerConfig) { c.Service = "factory" },
		"service's name":    func(c *WorkerConfig) { c.Service = "factory/#" },
		"AMQP":              func(c *WorkerConfig) { c.Broker = tap.Broker{URL: "mqtt" + strings.TrimPrefix(r.guarded, "amqp")} },
		"directory":         func(c *WorkerConfig) { c.Dir = "" },
		"only a subject of": func(c *WorkerConfig) { c.Service = "recycler/gate" },
	} {
		c := good
		spoil(&c)
		if _, err := Serve(r.ctx, c); err == nil || !strings.Contains(err.Error(), want) {
			r.Errorf("got %v, want %q", err, want)
		}
	}
	r.submit("factory", contracts.SetSubject{Subject: "factory/settings", Scope: []string{"factory/other/#"}})
	if _, err := Serve(r.ctx, good); !errors.Is(err, api.ErrDenied) || !strings.Contains(err.Error(), "scope") {
		r.Errorf("outside its scope: %v", err)
	}
}

func testOutage(r *rig) {
	config := r.config("factory")
	r.serve(WorkerConfig{Config: config, To: r.web(echo)})
	caller := r.caller(config)
	r.must(r.ledger.StopNode(0))
	r.await("the caller to miss the ledger", func() bool { return caller.keys.Contact().Lost != nil })
	r.expect(r.call(caller, "PUT", "/", "early"), 503, "no-ledger", "")
	r.must(r.ledger.StartNode(0))
	r.await("a call to pass", func() bool { return r.call(caller, "PUT", "/", "late").body == "late" })
	if r.ran.Load() != 1 {
		r.Errorf("%d requests ran", r.ran.Load())
	}
}

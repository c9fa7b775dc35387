package authority_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

func TestOnlyWhoLeftIsShutOut(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	lab, depot, stranger := w.reader("recycler/lab"), w.reader("carrier/depot"), w.reader("auditor/desk")
	leaving, _ := w.agree("recycler", ""), w.agree("carrier", "")
	unrelated, bins := w.agree("recycler", "member:recycler"), authority.Scope{Group: "bins"}
	w.agree("auditor", "member:auditor") // Filtered terms give no right to the source.
	w.run(map[string]string{"bins": "reads:factory/bins/#"})

	before := w.sealIn(bins, 1, "")
	w.opens(before, nil, lab, depot)
	w.opens(before, authority.ErrNoKey, stranger)
	w.opens(w.sealIn(unrelated, 1, ""), authority.ErrNoKey, depot, stranger)

	w.submit("factory", contracts.Terminate{Agreement: leaving.Agreement})
	after := w.sealIn(bins, 2, "")
	w.opens(after, nil, depot)
	w.shutOut(after, lab)
	w.opens(before, nil, lab)
	w.opens(w.sealIn(unrelated, 1, "member:recycler"), nil, lab)

	w.submit("factory", contracts.Suspend{Agreement: unrelated.Agreement})
	w.awaitEpoch(unrelated, 2)
	w.awaitPause(unrelated, "suspended by factory")
	w.submit("factory", contracts.Resume{Agreement: unrelated.Agreement})
	w.opens(w.sealIn(unrelated, 2, ""), nil, lab)
	w.submit("recycler", contracts.Terminate{Agreement: unrelated.Agreement})
	w.awaitEpoch(unrelated, 3)
	w.awaitPause(unrelated, "terminated")
	if holders := must(w.admins["factory"].IssuedKeys(w.ctx, "factory", unrelated, 3)); len(holders) > 0 || w.epoch(bins) != 2 || w.epoch(leaving) != 0 {
		t.Errorf("holders %v; the group is in epoch %d, and the plain agreement in %d", holders, w.epoch(bins), w.epoch(leaving))
	}
}

func TestKeysHoldOnlyWhatIsCertified(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.certify(contracts.Certify{Member: "recycler", GrantRoles: []string{"admin"}, Set: map[string]string{"company": "OdinS", "member": "carrier"}})
	boss, clerk := w.reader("recycler/boss", "admin"), w.reader("recycler/clerk", "clerk")
	pretender := w.reader("carrier/boss", "admin")
	all, unrelated := authority.Scope{Group: "all"}, w.agree("carrier", "member:carrier")
	w.run(map[string]string{"all": "not member:factory"})

	const policy = "role:admin AND company:OdinS"
	for text, allowed := range map[string]reader{policy: boss, "role:admin": boss, "role:carrier/admin": pretender, "member:carrier": pretender} {
		sealed := w.sealIn(all, 1, text)
		for _, r := range []reader{boss, clerk, pretender} {
			if r == allowed {
				w.opens(sealed, nil, r)
			} else {
				w.opens(sealed, abe.ErrNotAllowed, r)
			}
		}
	}

	forBoss := must(w.sealer.SealField(w.ctx, all, policy, onTopic, "/a", []byte("1.0")))
	forAll := must(w.sealer.SealField(w.ctx, all, "", onTopic, "/b", []byte("2.0")))
	opened, closed, err := w.opener(clerk).OpenFields(w.ctx, onTopic, fmt.Appendf(nil, `{"a":%s,"b":%s}`, forBoss, forAll))
	if err != nil || string(opened) != fmt.Sprintf(`{"a":%s,"b":2.0}`, forBoss) || len(closed) != 1 || !errors.Is(closed[0].Err, abe.ErrNotAllowed) {
		t.Errorf("the clerk sees %s, %v, %v", opened, closed, err)
	}

	// A gain needs no turn, and an opener that was refused finds the new key by itself.
	sealed, opener := w.sealIn(all, 1, policy), w.opener(clerk)
	_, err = opener.Open(w.ctx, onTopic, sealed)
	wantError(t, err, "role=recycler/clerk")
	w.submit("recycler", contracts.SetSubject{Subject: clerk.subject, Roles: []string{"admin", "clerk"}})
	w.eventually("the clerk's new key", func() error { _, err := opener.Open(w.ctx, onTopic, sealed); return err })

	w.submit("recycler", contracts.SetSubject{Subject: boss.subject, Roles: []string{}})
	sealed = w.sealIn(all, 2, policy)
	w.opens(sealed, abe.ErrNotAllowed, boss)
	w.opens(sealed, nil, clerk)

	w.certify(contracts.Certify{Member: "recycler", Unset: []string{"company"}})
	w.opens(w.sealIn(all, 3, policy), abe.ErrNotAllowed, clerk)

	w.submit("recycler", contracts.RevokeKey{Key: clerk.key.ID()})
	sealed = w.sealIn(all, 4, "")
	w.shutOut(sealed, clerk)
	w.opens(sealed, nil, boss, pretender)
	w.opens(w.sealIn(unrelated, 1, ""), nil, pretender)
}

func TestSealerWaitsUntilItIsSafe(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	scope := w.agree("recycler", "member:recycler")
	w.awaitPause(scope, "has not opened it yet")
	w.register("Ed25519", contracts.RegisterKey{Subject: "recycler/old", Purposes: forEncrypting})
	stays, goes := w.reader("recycler/stays"), w.reader("recycler/goes")
	stop := w.run(nil)
	first := w.sealIn(scope, 1, "")
	w.awaitLog("Ed25519 key, which cannot decrypt")

	// With the authority away, sealing goes on until a turn is due. The authority then
	// finds a key for the next epoch that a crash left behind, and must not trust that epoch.
	stop()
	if again := w.sealIn(scope, 1, ""); must(abe.KeyOf(again)) != must(abe.KeyOf(first)) {
		t.Error("the data key was not kept")
	}
	leftover := must(must(abe.LoadMaster(w.dir)).NewKey([]abe.Attribute{{Name: "member", Value: "recycler"}}, scope.String()+", epoch 2"))
	w.submit("factory", contracts.IssueKey{
		Subject: goes.subject, Key: goes.key.ID(), SealScope: scope, Epoch: 2, Attributes: []string{"member=recycler"},
		Sealed: must(goes.key.Public().Encrypt("foil-attribute-key", leftover.Bytes())),
	})
	w.submit("recycler", contracts.RevokeKey{Key: goes.key.ID()})
	w.awaitPause(scope, "yet to end epoch 1, as a holder's key is no longer good")
	w.run(nil)
	sealed := w.sealIn(scope, 3, "")
	w.opens(sealed, nil, stays)
	w.shutOut(sealed, goes)

	impatient := authority.NewSealer(authority.SealerConfig{Client: w.admins["factory"], StaleAfter: time.Nanosecond})
	defer impatient.Close()
	_, err := impatient.Seal(w.ctx, scope, "", onTopic, payload)
	wantError(t, err, "sealing is paused: the last word from the ledger")

	// Both outlast an outage, during which nothing is sealed.
	cached := w.opener(stays)
	must(cached.Open(w.ctx, onTopic, sealed))
	w.check(w.ledger.StopNode(0))
	w.awaitPause(scope, api.ErrUnavailable.Error())
	must(cached.Open(w.ctx, onTopic, sealed))
	w.check(w.ledger.StartNode(0))
	w.check(w.ledger.Ready(w.ctx))
	w.submit("recycler", contracts.RevokeKey{Key: stays.key.ID()})
	w.awaitEpoch(scope, 4)
	w.awaitPause(scope, "recycler holds no key yet")
}

// No statement announces that a notice has run out.
func TestTimeAloneTurnsAnEpoch(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	lab, depot, scope := w.reader("recycler/lab"), w.reader("carrier/depot"), authority.Scope{Group: "bins"}
	terms := contracts.Terms{Topics: []string{"factory/#"}, To: []string{"recycler"}, Purpose: "planning", DurationSeconds: 86400, NoticeSeconds: 2}
	id := must(w.admins["recycler"].Accept(w.ctx, must(w.admins["factory"].Offer(w.ctx, terms)), terms, 0)).ID
	w.run(map[string]string{"bins": "reads:factory/bins/# or member:carrier"})
	w.opens(w.sealIn(scope, 1, ""), nil, lab, depot)

	w.submit("factory", contracts.Terminate{Agreement: id})
	informed := authority.NewSealer(authority.SealerConfig{Client: w.admins["factory"]})
	defer informed.Close()
	_, _ = informed.Seal(w.ctx, scope, "", onTopic, payload) // It has a key now, unless the machine is very busy.
	time.Sleep(time.Until(must(w.admins["factory"].Agreement(w.ctx, id)).Terminates))
	if sealed, err := informed.Seal(w.ctx, scope, "", onTopic, payload); err == nil && w.dataKey(sealed).Epoch == 1 {
		t.Error("the sealer went on in epoch 1")
	}
	sealed := w.sealIn(scope, 2, "")
	w.shutOut(sealed, lab)
	w.opens(sealed, nil, depot)
}

// The log keeps a refused statement, and with it a key that its recipient can decrypt.
func TestKeyRevokedWhileOneIsOnItsWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	scope, stays := authority.Scope{Group: "all"}, w.reader("recycler/stays")
	node := httputil.NewSingleHostReverseProxy(must(url.Parse(w.ledger.URLs()[0])))
	var next atomic.Pointer[reader]
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/statements" {
			if goes := next.Swap(nil); goes != nil {
				must(w.admins["recycler"].RevokeKey(w.ctx, goes.key.ID(), "stolen"))
			}
		}
		node.ServeHTTP(rw, r)
	}))
	t.Cleanup(server.Close)
	w.actThrough(server.URL)
	w.run(map[string]string{"all": "role:recycler/reader or subject:recycler/stays"})
	w.sealIn(scope, 1, "")
	goes := w.reader("recycler/goes")
	next.Store(&goes)
	w.submit("recycler", contracts.SetSubject{Subject: goes.subject, Roles: []string{"reader"}})
	w.opens(w.sealIn(scope, 2, ""), nil, stays)
	w.awaitLog("a key went bad while one was being sent to it")
}

func TestAGroupFollowsItsPolicyAndItsMembers(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	lab, depot, desk := w.reader("recycler/lab"), w.reader("carrier/depot"), w.reader("auditor/desk")
	partners, others := authority.Scope{Group: "partners"}, authority.Scope{Group: "others"}
	serve := func(policy string) func() {
		return w.run(map[string]string{"partners": policy, "others": "member:recycler"})
	}
	stop := serve("member:recycler or member:carrier")
	before := w.sealIn(partners, 1, "")
	w.opens(before, authority.ErrNoKey, desk)
	stop()

	// Widening needs no turn.
	stop = serve("not member:factory")
	w.eventually("the newcomer's key", func() error { _, err := w.opener(desk).Open(w.ctx, onTopic, before); return err })
	stop()

	serve("member:recycler or member:auditor")
	sealed := w.sealIn(partners, 2, "")
	w.opens(sealed, nil, lab, desk)
	w.shutOut(sealed, depot)
	w.opens(before, nil, depot)

	w.vote(contracts.Change{Suspend: "auditor"})
	sealed = w.sealIn(partners, 3, "")
	w.opens(sealed, nil, lab)
	if holders := must(w.issuer.IssuedKeys(w.ctx, "factory", partners, 3)); len(holders) != 1 {
		t.Errorf("with the auditor suspended, the holders are %v", holders)
	}
	w.opens(w.sealIn(others, 1, ""), nil, lab)
}

func TestASpentDataKeyIsReplaced(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	lab, scope := w.reader("recycler/lab"), w.agree("recycler", "member:recycler")
	w.run(nil)
	before := w.sealIn(scope, 1, "")
	spent := must(abe.KeyOf(before))
	after := must(w.sealer.SealWith(w.ctx, scope, func(key *abe.DataKey) ([]byte, error) {
		if key.ID() == spent {
			return nil, abe.ErrSpent
		}
		return key.Seal(nil, onTopic, payload)
	}))
	if renewed := must(abe.KeyOf(after)); renewed == spent || must(abe.KeyOf(w.sealIn(scope, 1, ""))) != renewed {
		t.Error("the sealer did not go on with one new key")
	}
	w.opens(after, nil, lab)
	w.opens(before, nil, lab)
}

func TestOnlyTheOldestKeysOfAMemberAreServed(t *testing.T) {
	t.Parallel()
	const limit = 64
	w := newWorld(t)
	oldest := w.reader("recycler/oldest")
	var registering sync.WaitGroup
	for i := range limit - 1 {
		registering.Go(func() { w.reader(fmt.Sprint("recycler/r", i)) })
	}
	registering.Wait()
	newest, depot, scope := w.reader("recycler/newest"), w.reader("carrier/depot"), authority.Scope{Group: "all"}
	w.run(map[string]string{"all": "not member:factory"})
	sealed := w.sealIn(scope, 1, "")
	w.opens(sealed, nil, oldest, depot)
	w.opens(sealed, authority.ErrNoKey, newest)
	w.awaitLog("only a member's oldest encrypt keys are served")
	if holders := must(w.issuer.IssuedKeys(w.ctx, "factory", scope, 1)); len(holders) != limit+1 {
		t.Errorf("there are %d holders", len(holders))
	}
}

func TestMasterKey(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	factory, path := w.admins["factory"], filepath.Join(w.dir, abe.MasterFile)
	lab, scope := w.reader("recycler/lab"), w.agree("recycler", "member:recycler")
	stop, master := w.run(nil), must(os.ReadFile(path))
	before := w.sealIn(scope, 1, "")
	stop()

	mistyped, old := filepath.Join(t.TempDir(), "mistyped"), w.dir
	w.check(errors.Join(authority.Init(w.ctx, factory, w.dir), authority.Replace(w.ctx, factory, w.dir)))
	if err := authority.Init(w.ctx, factory, mistyped); !errors.Is(err, authority.ErrOtherMaster) {
		t.Errorf("a second authority: %v", err)
	}
	if _, err := os.Stat(mistyped); err == nil || !bytes.Equal(must(os.ReadFile(path)), master) {
		t.Error("a master key was written")
	}
	plain := w.clientOf("factory/press", w.ledger.URLs()...)
	wantError(t, authority.Run(w.ctx, authority.Config{Client: plain, Dir: w.dir, Groups: map[string]string{"own": "member:factory"}}), "not-authority")

	w.dir = t.TempDir()
	w.check(authority.Replace(w.ctx, factory, w.dir))
	w.awaitPause(scope, "the master key was replaced")
	if err := authority.Run(w.ctx, authority.Config{Client: factory, Dir: old}); !errors.Is(err, authority.ErrOtherMaster) {
		t.Errorf("the old authority: %v", err)
	}
	w.run(nil)
	w.opens(w.sealIn(scope, 2, ""), nil, lab)
	w.opens(before, nil, lab)
}

func TestTheLargestKeysAndPoliciesFitTheLedger(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	var roles []string
	for i := range contracts.MaxRoles {
		roles = append(roles, fmt.Sprintf("r%02d", i))
	}
	const last = "role:recycler/r31"
	lab, scope := w.reader("recycler/lab", roles...), w.agree("recycler", last)
	w.run(nil)
	for _, more := range []string{` or role:"%d"`, ` or not a:"%d"`} {
		policy := last
		for i := 0; authority.CheckPolicy(policy+fmt.Sprintf(more, i)) == nil; i++ {
			policy += fmt.Sprintf(more, i)
		}
		w.opens(w.sealIn(scope, 1, policy), nil, lab)
		_, err := w.sealer.Seal(w.ctx, scope, policy+fmt.Sprintf(more, 99), onTopic, payload)
		if wantError(t, err, "too large"); errors.Is(err, authority.ErrPaused) {
			t.Error("a bad policy is only a pause")
		}
		t.Logf("%d conditions of the form %s", strings.Count(policy, ":"), more)
	}
	w.awaitLog("not all attributes fit")
}

func TestNodeCannotSwapTheConsumer(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.reader("carrier/depot")
	scope := w.agree("recycler", "country:TR")
	liar := httputil.NewSingleHostReverseProxy(must(url.Parse(w.ledger.URLs()[0])))
	liar.ModifyResponse = func(r *http.Response) error {
		if !strings.HasPrefix(r.Request.URL.Path, "/v1/agreements") {
			return nil
		}
		defer r.Body.Close()
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(`"consumer":"recycler"`), []byte(`"consumer":"carrier"`))))
		r.Header.Del("Content-Length")
		return err
	}
	server := httptest.NewServer(liar)
	t.Cleanup(server.Close)
	w.actThrough(server.URL)
	w.run(nil)
	w.awaitLog("the node names carrier as the consumer")
	if holders := must(w.admins["factory"].IssuedKeys(w.ctx, "factory", scope, 1)); len(holders) > 0 {
		t.Errorf("issued to %v", holders)
	}
}

// BenchmarkSealer is the whole cost of a 200-byte message on a ledger, with the
// check that the state is fresh and a new buffer for each result.
func BenchmarkSealer(b *testing.B) {
	w := newWorld(b)
	opener, scope := w.opener(w.reader("recycler/lab")), w.agree("recycler", "member:recycler")
	w.run(nil)
	w.sealIn(scope, 1, "member:recycler")
	plain := make([]byte, 200)
	sealed := must(w.sealer.Seal(w.ctx, scope, "member:recycler", onTopic, plain))
	must(opener.Open(w.ctx, onTopic, sealed))
	block := must(aes.NewCipher(make([]byte, 32)))
	bare, nonce := must(cipher.NewGCM(block)), make([]byte, 12)
	bareSealed := bare.Seal(nil, nonce, plain, nil)
	compare := func(ours, gcm func()) func(*testing.B) {
		return func(b *testing.B) {
			const many = 10_000
			var total [2]time.Duration
			for b.Loop() {
				for i, f := range []func(){ours, gcm} {
					start := time.Now()
					for range many {
						f()
					}
					total[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(total[0])/float64(b.N*many), "ns/op")
			b.ReportMetric(float64(total[0])/float64(total[1]), "x-bare-GCM")
		}
	}
	b.Run("seal", compare(func() { must(w.sealer.Seal(w.ctx, scope, "member:recycler", onTopic, plain)) }, func() { bare.Seal(nil, nonce, plain, nil) }))
	b.Run("open", compare(func() { must(opener.Open(w.ctx, onTopic, sealed)) }, func() { must(bare.Open(nil, nonce, bareSealed, nil)) }))
}

package authority_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
)

const onTopic = "factory/bins/7"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A world is a real ledger on which the factory has an authority and a sealer.
type world struct {
	testing.TB
	ctx    context.Context
	ledger *networks.Local
	admins map[string]*api.Client
	dir    string
	issuer *api.Client
	sealer *authority.Sealer
	log    logBuffer
}

type logBuffer struct {
	sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.Lock()
	defer l.Unlock()
	return l.text.String()
}

func newWorld(t testing.TB) *world {
	w := &world{TB: t, ctx: t.Context(), ledger: ledgertest.Start(t, 1), admins: map[string]*api.Client{}, dir: t.TempDir()}
	for _, member := range []string{"factory", "recycler", "carrier", "auditor"} {
		w.admins[member] = ledgertest.Client(t, w.ledger, member)
	}
	w.issuer = w.admins["factory"]
	w.check(authority.Init(w.ctx, w.issuer, w.dir))
	// The sealer is a plain subject: it has neither the master key nor a say in epochs.
	w.sealer = authority.NewSealer(authority.SealerConfig{Client: w.clientOf("factory/relay", w.ledger.URLs()...)})
	t.Cleanup(func() {
		if w.sealer.Close(); t.Failed() {
			t.Logf("the authority's log:\n%s", &w.log)
		}
	})
	return w
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) submit(member string, body contracts.Body) uint64 {
	w.Helper()
	ack, err := w.admins[member].Submit(w.ctx, body)
	w.check(err)
	return ack.Index
}

func (w *world) eventually(what string, condition func() error) {
	w.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := condition()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			w.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

func (w *world) awaitLog(text string) {
	w.Helper()
	w.eventually(text, func() error {
		if !strings.Contains(w.log.String(), text) {
			return errors.New("it is not in the log")
		}
		return nil
	})
}

func (w *world) register(alg string, r contracts.RegisterKey) *pki.Signer {
	key := must(pki.NewSigner(must(pki.GenerateKey(alg))))
	r.Key, r.Proof = key.Public(), must(contracts.ProvePossession(key, w.admins["factory"].Ledger(), r.Subject))
	w.submit(topic.Owner(r.Subject), r)
	return key
}

// clientOf signs with a new key of a subject.
func (w *world) clientOf(subject string, urls ...string) *api.Client {
	key := w.register("", contracts.RegisterKey{Subject: subject})
	return must(api.NewClient(api.Config{URLs: urls, Signer: key, Trust: must(w.admins["factory"].Trust(w.ctx))}))
}

var forEncrypting = []contracts.Purpose{contracts.PurposeEncrypt}

type reader struct {
	subject string
	key     *pki.Signer
}

func (w *world) reader(subject string, roles ...string) reader {
	if len(roles) > 0 {
		w.submit(topic.Owner(subject), contracts.SetSubject{Subject: subject, Roles: roles})
	}
	return reader{subject, w.register("ES256", contracts.RegisterKey{Subject: subject, Purposes: forEncrypting})}
}

func (w *world) opener(r reader) *authority.Opener {
	return must(authority.NewOpener(w.admins[topic.Owner(r.subject)], r.key))
}

// agree concludes an agreement, which is sealed unless encryption is empty.
func (w *world) agree(consumer, encryption string) authority.Scope {
	terms := contracts.Terms{Topics: []string{"factory/bins/#"}, To: []string{consumer}, Purpose: "planning", DurationSeconds: 86400, Encryption: encryption}
	id := must(w.admins["factory"].Offer(w.ctx, terms))
	return authority.Scope{Agreement: must(w.admins[consumer].Accept(w.ctx, id, terms, 0)).ID}
}

func (w *world) certify(c contracts.Certify) { w.vote(contracts.Change{Certify: &c}) }

func (w *world) vote(change contracts.Change) {
	id := w.submit("factory", contracts.Propose{Change: change})
	for _, voter := range []string{"recycler", "carrier"} {
		w.submit(voter, contracts.Vote{Proposal: id, Approve: true})
	}
}

// actThrough has the authority sign as a subject with the role for it, at another URL.
func (w *world) actThrough(url string) {
	w.submit("factory", contracts.SetSubject{Subject: "factory/authority", Roles: []string{contracts.RoleSealing}})
	w.issuer = w.clientOf("factory/authority", url)
}

// run runs the authority until it is stopped or the test ends.
func (w *world) run(groups map[string]string) (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	config := authority.Config{Client: w.issuer, Dir: w.dir, Groups: groups, Log: slog.New(slog.NewTextHandler(&w.log, nil))}
	var running sync.WaitGroup
	running.Go(func() {
		if err := authority.Run(ctx, config); !errors.Is(err, context.Canceled) {
			w.Errorf("the authority ended: %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	w.Cleanup(stop)
	return stop
}

func (w *world) epoch(scope authority.Scope) uint64 {
	return must(w.admins["factory"].Epoch(w.ctx, "factory", scope)).Number
}

func (w *world) awaitEpoch(scope authority.Scope, want uint64) {
	w.Helper()
	w.eventually(fmt.Sprint("epoch ", want, " of ", scope), func() error {
		if got := w.epoch(scope); got != want {
			return fmt.Errorf("it is %d", got)
		}
		return nil
	})
}

var payload = []byte(`{"fill":0.8}`)

// sealIn waits until the sealer seals under an epoch, and returns such a message.
func (w *world) sealIn(scope authority.Scope, epoch uint64, policy string) (sealed []byte) {
	w.Helper()
	w.eventually(fmt.Sprint("a message in epoch ", epoch, " of ", scope), func() (err error) {
		if sealed, err = w.sealer.Seal(w.ctx, scope, policy, onTopic, payload); errors.Is(err, authority.ErrPaused) {
			return err
		}
		w.check(err)
		if got := w.dataKey(sealed).Epoch; got != epoch {
			return fmt.Errorf("it is in epoch %d", got)
		}
		return nil
	})
	return sealed
}

func (w *world) dataKey(sealed []byte) contracts.PublishDataKey {
	return must(w.admins["factory"].DataKey(w.ctx, "factory", contracts.DataKeyID(must(abe.KeyOf(sealed))))).Body
}

func (w *world) awaitPause(scope authority.Scope, why string) {
	w.Helper()
	w.eventually("a pause as "+why, func() error {
		if _, err := w.sealer.Seal(w.ctx, scope, "", onTopic, payload); !errors.Is(err, authority.ErrPaused) || !strings.Contains(err.Error(), why) {
			return errors.Join(errors.New("sealing gives something else"), err)
		}
		return nil
	})
}

// opens checks that each reader gets the payload if want is nil, and else that error.
func (w *world) opens(sealed []byte, want error, readers ...reader) {
	w.Helper()
	for _, r := range readers {
		if got, err := w.opener(r).Open(w.ctx, onTopic, sealed); !errors.Is(err, want) || want == nil && !bytes.Equal(got, payload) {
			w.Fatalf("%s opened %q with %v; want %v", r.subject, got, err, want)
		}
	}
}

// shutOut checks that a reader gets no key for a message, and that the one which it
// was issued for the epoch before does not serve.
func (w *world) shutOut(sealed []byte, r reader) {
	w.Helper()
	w.opens(sealed, authority.ErrNoKey, r)
	data := w.dataKey(sealed)
	issued := must(w.admins["factory"].IssuedKey(w.ctx, "factory", data.SealScope, data.Epoch-1, r.key.ID()))
	old := must(abe.ParseKey(must(r.key.Decrypt("foil-attribute-key", issued.Body.Sealed))))
	wrapped := must(abe.ParseWrapped(data.Wrapped))
	// Its holder can skip the polite check of the labels, and try the cryptography.
	wrapped.Grant, wrapped.Policy, wrapped.Authority = "", nil, old.Authority()
	if _, err := old.Unwrap(wrapped); !errors.Is(err, abe.ErrDamaged) {
		w.Fatalf("the old key of %s: %v", r.subject, err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v; want an error with %q", err, text)
	}
}

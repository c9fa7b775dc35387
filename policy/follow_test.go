package policy_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/policy/template"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A rig is a real ledger.
type rig struct {
	*networks.Local
	t *testing.T
}

func newRig(t *testing.T, validators int) rig {
	t.Parallel()
	return rig{ledgertest.Start(t, validators), t}
}

func (r rig) as(member string) *api.Client { return ledgertest.Client(r.t, r.Local, member) }

func (r rig) submit(member string, body contracts.Body) uint64 {
	return must(r.as(member).Submit(r.t.Context(), body)).Index
}

func (r rig) pass(change contracts.Change) {
	id := r.submit("factory", contracts.Propose{Change: change})
	r.submit("recycler", contracts.Vote{Proposal: id, Approve: true})
	r.submit("auditor", contracts.Vote{Proposal: id, Approve: true})
}

func (r rig) agree(consumer string, topics ...string) uint64 {
	terms := contracts.Terms{Topics: topics, To: []string{consumer}, Purpose: "planning", DurationSeconds: 3600}
	id := r.submit("factory", contracts.Offer{Terms: terms})
	must(r.as(consumer).Accept(r.t.Context(), id, terms, 0))
	return id
}

func (r rig) register(subject string) pki.KeyID {
	key := must(pki.NewSigner(must(pki.GenerateKey("EdDSA"))))
	must(r.as("factory").RegisterKey(r.t.Context(), subject, key))
	return key.ID()
}

func (r rig) follow(cfg policy.FollowConfig) *policy.Engine {
	e := must(policy.Follow(r.t.Context(), cfg))
	r.t.Cleanup(e.Close)
	return e
}

// eventually waits until check finds no fault.
func (r rig) eventually(check func() (fault any, ok bool)) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if fault, ok := check(); ok {
			return
		} else if time.Now().After(deadline) {
			r.t.Fatalf("it is still %+v", fault)
		}
	}
}

func reading(subject, resource string) api.AccessRequest {
	return api.AccessRequest{Subject: subject, Action: api.ActionRead, Resource: resource}
}

func (r rig) await(e *policy.Engine, subject, resource, code string) (d api.Decision) {
	r.t.Helper()
	r.eventually(func() (any, bool) {
		d = e.Decide(r.t.Context(), reading(subject, resource))
		return d, d.Code == code
	})
	return d
}

func TestAnEngineFollowsTheLedger(t *testing.T) {
	r := newRig(t, 1)
	ctx := t.Context()
	e := r.follow(policy.FollowConfig{Client: r.as("auditor")})
	// The node's own engine has the answer as soon as a write is acknowledged.
	both := func(subject, resource, code string) api.Decision {
		t.Helper()
		atNode := must(r.as("auditor").Decide(ctx, reading(subject, resource)))
		if followed := r.await(e, subject, resource, code); atNode != followed {
			t.Errorf("the node says %+v, and its follower %+v", atNode, followed)
		}
		return atNode
	}
	both("recycler", "factory/bins/1", "no-grant")
	id := r.agree("recycler", "factory/bins/#")
	if d := both("recycler", "factory/bins/1", "agreement"); d.Agreement != id {
		t.Errorf("the permit is %+v", d)
	}

	both("factory/press", "factory/x", "unknown-subject")
	key := r.register("factory/press")
	both("factory/press", "factory/x", "own")
	r.submit("factory", contracts.SetSubject{Subject: "factory/press", Scope: []string{"factory/press/#"}})
	both("factory/press", "factory/x", "out-of-scope")
	if k, _ := e.Key(key); k.Subject != "factory/press" || k.Unusable != nil || k.Public.ID() != key {
		t.Errorf("the key is %+v", k)
	}
	r.submit("factory", contracts.RevokeKey{Key: key})
	r.eventually(func() (any, bool) { k, _ := e.Key(key); return k, k.Revoked && k.Unusable != nil })

	for version, source := range []string{`package p
		deny if matches("factory/bins/1")`, "this is no Rego"} {
		r.submit("factory", contracts.PublishPolicy{Name: "bins", Source: source})
		if d := both("recycler", "factory/bins/#", []string{"policy", "error"}[version]); !strings.HasSuffix(d.Policy, fmt.Sprint(" factory/bins@", version+1)) {
			t.Errorf("the version is %q", d.Policy)
		}
	}
	r.submit("factory", contracts.PublishPolicy{Name: "bins"})
	both("recycler", "factory/bins/#", "agreement")
	r.pass(contracts.Change{SetPolicy: &contracts.PublishPolicy{Name: "audit", Source: "package p\npermit if \"auditor\" in input.member.roles"}})
	both("auditor", "factory/#", "consortium")

	admit := &contracts.AdmitTemplate{Name: "authorisation", Source: template.Shipped()["authorisation"]}
	r.pass(contracts.Change{AdmitTemplate: admit})
	contract := r.submit("factory", contracts.OpenContract{
		Template: admit.Name, TemplateHash: admit.Hash(), Parties: map[string]string{"owner": "factory", "holder": "carrier"},
		Topics: []string{"factory/gate"}, Until: time.Now().Add(time.Hour), Terms: must(contracts.ParseData([]byte(`{"action":"read","topic":"factory/gate"}`))),
	})
	r.submit("carrier", contracts.JoinContract{Contract: contract, Hash: must(r.as("carrier").Contract(ctx, contract)).Hash})
	both("carrier", "factory/gate", "contract")
	r.pass(contracts.Change{Suspend: "carrier"})
	both("carrier", "carrier/x", "member-inactive")
	r.pass(contracts.Change{Reinstate: "carrier"})
	both("carrier", "factory/gate", "contract")
	r.submit("factory", contracts.CallContract{Contract: contract, Event: "suspend"})
	both("carrier", "factory/gate", "no-grant")

	r.submit("factory", contracts.Terminate{Agreement: id})
	both("recycler", "factory/bins/1", "not-in-force")
	if grants := e.Grants(); len(grants) != 1 || grants[0].State != contracts.AgreementTerminated {
		t.Errorf("the grants are %+v", grants)
	}
}

func TestAMemberFollowsOnlyItsOwnUntilItIsABroker(t *testing.T) {
	r := newRig(t, 1)
	theirs, own := r.agree("recycler", "factory/bins/#"), r.agree("carrier", "factory/gate")
	r.submit("factory", contracts.PublishPolicy{Name: "none", Source: "package p\ndeny := false"})
	e := r.follow(policy.FollowConfig{Client: r.as("carrier")})
	shows := func(want ...uint64) {
		t.Helper()
		r.eventually(func() (any, bool) {
			return e.Grants(), slices.EqualFunc(e.Grants(), want, func(g policy.Grant, id uint64) bool { return g.Agreement == id })
		})
	}
	shows(own)
	confined := e.Only()
	r.await(e, "carrier", "factory/gate", "error")
	r.pass(contracts.Change{Certify: &contracts.Certify{Member: "carrier", GrantRoles: []string{contracts.RoleBroker}}})
	shows(theirs, own)
	if confined != "carrier" || e.Only() != "" {
		t.Errorf("the facts were confined to %q, and for a broker to %q", confined, e.Only())
	}
	r.await(e, "carrier", "factory/gate", "agreement")
	r.pass(contracts.Change{Certify: &contracts.Certify{Member: "carrier", WithdrawRoles: []string{contracts.RoleBroker}}})
	shows(own)
}

func TestARestartWhileTheLedgerIsDown(t *testing.T) {
	r := newRig(t, 1)
	cfg := policy.FollowConfig{Client: r.as("auditor"), Dir: t.TempDir(), StaleAfter: 3 * time.Second}
	r.agree("recycler", "factory/bins/#")
	e := r.follow(cfg)
	if _, err := policy.Follow(t.Context(), cfg); !errors.Is(err, disk.ErrInUse) {
		t.Errorf("a second follower in the directory got %v", err)
	}
	key := r.register("factory/press")
	r.await(e, "factory/press", "factory/x", "own")
	r.submit("factory", contracts.RevokeKey{Key: key})
	r.eventually(func() (any, bool) { k, _ := e.Key(key); return k, k.Revoked })
	must(0, r.StopNode(0))
	r.await(e, "recycler", "factory/bins/1", "stale")
	e.Close()

	path := filepath.Join(cfg.Dir, "facts", "facts.log")
	saved := must(os.ReadFile(path))
	must(0, os.WriteFile(path, []byte(strings.Replace(string(saved), "factory/press", "factory/dress", 1)), 0o600))
	if _, err := policy.Follow(t.Context(), cfg); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("with damage before the revocation: %v", err)
	}
	must(0, os.WriteFile(path, append(saved, `0badf00d {"torn`...), 0o600))
	cfg.StaleAfter = time.Hour
	e = r.follow(cfg)
	if k, _ := e.Key(key); !k.Revoked || e.Stale() == nil {
		t.Errorf("after the restart the key is %+v, and staleness %v", k, e.Stale())
	}
	r.await(e, "factory/press", "factory/x", "own")
	r.await(e, "recycler", "factory/bins/1", "stale")

	must(0, r.StartNode(0))
	r.await(e, "recycler", "factory/bins/1", "agreement")
	if strings.Contains(string(must(os.ReadFile(path))), "torn") {
		t.Error("the torn line is still there, for changes to be added after it")
	}
}

func TestANodeWithoutAQuorumKeepsNothingFresh(t *testing.T) {
	r := newRig(t, 2)
	r.agree("recycler", "factory/bins/#")
	e := r.follow(policy.FollowConfig{Client: r.as("factory"), StaleAfter: 3 * time.Second})
	r.await(e, "recycler", "factory/bins/1", "agreement")
	must(0, r.StopNode(1))
	r.await(e, "recycler", "factory/bins/1", "stale")
	r.await(e, "factory", "factory/bins/1", "own")
}

package contracts

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

var plant = SealScope{Group: "plant"}

const someJWE = "aGVhZGVy..aXY.Y2lwaGVy.dGFn"

func issueTo(name string, s SealScope, epoch uint64) IssueKey {
	return IssueKey{Subject: subjectOf(name), Key: idOf(name), SealScope: s, Epoch: epoch, Attributes: []string{"role=analyst"}, Sealed: someJWE}
}

func dataKey(id byte, s SealScope, epoch uint64) PublishDataKey {
	return PublishDataKey{ID: DataKeyID{id}, SealScope: s, Epoch: epoch, Wrapped: []byte("wrapped")}
}

func pin(url string, hash byte) PinContext { return PinContext{URL: url, SHA256: Digest{hash}} }

// startSealing gives a member an authority, and the plant its first epoch.
func (w *world) startSealing(member string) {
	w.do(member, PublishAuthority{Parameters: []byte("first")})
	w.do(member, TurnEpoch{SealScope: plant, Epoch: 1})
}

func sharingRows(w *world) []struct {
	body Body
	want [len(speakers)]Code
} {
	type outcomes = [len(speakers)]Code
	const ok, notAdmin, not, none = OK, CodeNotAdmin, CodeNotAuthority, CodeNoAuthority
	w.do("factory", SetSubject{Subject: "factory/oven", Roles: []string{"admin", RoleAuditor, RoleSealing}})
	w.startSealing("factory")
	anyAdmin := outcomes{ok, ok, notAdmin, notAdmin, notAdmin, ok, notAdmin, ok, notAdmin}
	return []struct {
		body Body
		want outcomes
	}{
		{PublishPolicy{Name: "hours", Source: "package hours"}, anyAdmin},
		{pin("https://example.org/v1", 1), anyAdmin},
		{PublishAuthority{Parameters: []byte("second")}, outcomes{ok, ok, not, not, ok, ok, not, ok, not}},
		// Each speaks for its own member, and only the factory has begun to seal.
		{dataKey(1, plant, 1), outcomes{ok, ok, ok, ok, ok, none, none, none, none}},
		{issueTo("factory#encrypt", plant, 1), outcomes{ok, ok, not, not, ok, none, not, none, not}},
		{TurnEpoch{SealScope: plant, Epoch: 2}, outcomes{ok, ok, not, not, ok, CodeWrongEpoch, not, CodeWrongEpoch, not}},
	}
}

func sharingCauses() map[Code]func(*world) result {
	sealing := func(then func(*world) result) func(*world) result {
		return func(w *world) result {
			w.startSealing("factory")
			return then(w)
		}
	}
	overfill := func(limit int, body func(name string) Body) func(*world) result {
		return func(w *world) result {
			for _, name := range numbered("n", limit) {
				w.do("factory", body(name))
			}
			return w.try("factory", body("last"))
		}
	}
	publish := say("factory", dataKey(1, plant, 1))
	return map[Code]func(*world) result{
		CodeUnknownPolicy:   propose(Change{SetPolicy: &PublishPolicy{Name: "hours"}}),
		CodeTooManyPolicies: overfill(MaxPolicies, func(name string) Body { return PublishPolicy{Name: name, Source: "package p"} }),
		CodeTooManyContexts: overfill(MaxContexts, func(name string) Body { return pin("urn:"+name, 1) }),
		CodeNotAuthority:    say("factory/press", TurnEpoch{SealScope: plant, Epoch: 1}),
		CodeNoAuthority:     publish,
		CodeDataKeyExists:   sealing(after(publish, publish)),
		CodeBadRecipient:    sealing(say("factory", issueTo("factory/press", plant, 1))),
		CodeWrongEpoch:      sealing(say("factory", dataKey(1, plant, 2))),
	}
}

func TestPoliciesKeepTheirVersions(t *testing.T) {
	w := newWorld(t)
	inForce := func() (names []string) {
		for _, p := range w.Policies() {
			if p.Hash != sha256.Sum256([]byte(p.Source)) {
				t.Errorf("%+v has another text's hash", p)
			}
			names = append(names, fmt.Sprint(p.Owner, ":", p.Name, "@", p.Version))
		}
		return names
	}
	w.do("recycler", PublishPolicy{Name: "hours", Source: "this is not Rego, and the ledger does not mind"})
	w.do("factory", PublishPolicy{Name: "hours", Source: "one"})
	w.expect(CodeNoChange, "factory", PublishPolicy{Name: "hours", Source: "one"})
	withdrawn := w.do("factory", PublishPolicy{Name: "hours"})
	w.expect(CodeUnknownPolicy, "factory", PublishPolicy{Name: "hours"})
	w.do("factory", Propose{Change: Change{SetPolicy: &PublishPolicy{Name: "hours", Source: "proposed"}}})
	if got := inForce(); !slices.Equal(got, []string{"recycler:hours@1"}) || w.PoliciesChanged() != withdrawn {
		t.Errorf("after a withdrawal and a mere proposal: %v, changed at %d", got, w.PoliciesChanged())
	}

	w.do("factory", PublishPolicy{Name: "hours", Source: "three"})
	w.pass(Change{SetPolicy: &PublishPolicy{Name: "hours", Source: "voted"}})
	if got := inForce(); !slices.Equal(got, []string{":hours@1", "factory:hours@3", "recycler:hours@1"}) || w.PoliciesChanged() != w.l.Size()-1 {
		t.Errorf("after the vote: %v, changed at %d", got, w.PoliciesChanged())
	}
	var texts []string
	for _, p := range slices.Concat(w.PolicyHistory("factory", "hours", 0, 2), w.PolicyHistory("factory", "hours", 2, 2)) {
		texts = append(texts, p.Source)
	}
	if !slices.Equal(texts, []string{"one", "", "three"}) {
		t.Errorf("the history is %q", texts)
	}
}

func TestAPinReplacesOnlyItsOwn(t *testing.T) {
	w := newWorld(t)
	w.do("factory", pin("https://example.org/b", 1))
	w.do("factory", pin("https://example.org/a", 2))
	w.do("recycler", pin("https://example.org/a", 3))
	w.expect(CodeNoChange, "factory", pin("https://example.org/b", 1))
	again := w.do("factory", pin("https://example.org/b", 4))
	if pins := w.Contexts("factory"); len(pins) != 2 || pins[0].SHA256 != (Digest{2}) || pins[1].SHA256 != (Digest{4}) || pins[1].Index != again {
		t.Errorf("got %+v", pins)
	}
}

func TestEpochsAndKeysOfAnAgreement(t *testing.T) {
	w := newWorld(t)
	terms := binTerms(freeOfCharge)
	deal := SealScope{Agreement: w.do("factory", Offer{terms})}
	turn := func(epoch uint64) TurnEpoch { return TurnEpoch{SealScope: deal, Epoch: epoch} }
	w.startSealing("factory")
	w.register("recycler/lab", PurposeEncrypt)
	w.register("carrier/lab", PurposeEncrypt)
	w.expect(CodeUnknownAgreement, "factory", TurnEpoch{SealScope: SealScope{Agreement: 1 << 20}, Epoch: 1})
	w.expect(CodeNotSigned, "factory", turn(1))
	w.do("recycler", Accept{Agreement: deal.Agreement, Hash: terms.Hash()})
	w.expect(CodeNotParty, "carrier", turn(1))

	// Keys go out before the turn, and data keys only after it.
	w.do("factory", issueTo("recycler/lab", deal, 1))
	w.expect(CodeWrongEpoch, "factory", issueTo("recycler/lab", deal, 2))
	w.expect(CodeWrongEpoch, "factory", dataKey(1, deal, 1))
	w.do("factory", turn(1))
	published := w.do("factory", dataKey(1, deal, 1))
	again := w.do("factory", issueTo("recycler/lab", deal, 1))
	if keys := w.IssuedKeys("factory", deal, 1); len(keys) != 1 || keys[0].Index != again {
		t.Errorf("the holders are %+v", keys)
	}
	if key, _ := w.DataKey("factory", DataKeyID{1}); key != (DataKey{deal, 1, published}) {
		t.Errorf("the data key is %+v", key)
	}

	stolen := issueTo("recycler/lab", deal, 1)
	stolen.Subject = "carrier/lab"
	w.expect(CodeBadRecipient, "factory", stolen)
	w.expect(CodeUnknownKey, "factory", issueTo("recycler/nobody", deal, 1))
	w.do("recycler", RevokeKey{Key: idOf("recycler/lab")})
	w.expect(CodeBadRecipient, "factory", issueTo("recycler/lab", deal, 1))
	w.pass(Change{Suspend: "carrier"})
	w.expect(CodeBadRecipient, "factory", issueTo("carrier/lab", plant, 1))

	w.do("factory", Terminate{Agreement: deal.Agreement})
	w.expect(CodeWrongEpoch, "factory", turn(1))
	w.expect(CodeWrongEpoch, "factory", turn(3))
	w.do("factory", turn(2))
	w.expect(CodeWrongEpoch, "factory", dataKey(2, deal, 1))
	if got := [3]uint64{w.Epoch("factory", deal).Number, w.Epoch("factory", plant).Number, w.Epoch("recycler", deal).Number}; got != [3]uint64{2, 1, 0} {
		t.Errorf("the epochs are %v", got)
	}
	w.expect(CodeNoChange, "factory", PublishAuthority{Parameters: []byte("first")})
	second := w.do("factory", PublishAuthority{Parameters: []byte("second")})
	if newest, _ := w.Authority("factory"); newest.Index != second || len(w.Authorities("factory")) != 2 {
		t.Errorf("the newest parameters are %+v of %+v", newest, w.Authorities("factory"))
	}
}

func TestShapesOfSharing(t *testing.T) {
	issue := func(alter func(*IssueKey)) Body {
		k := issueTo("recycler/lab", plant, 1)
		alter(&k)
		return k
	}
	terms := func(alter func(*Terms)) Body { return Offer{binTerms(freeOfCharge, alter)} }
	for _, c := range []struct {
		body Body
		says string // Empty if the body is well-formed.
	}{
		{PublishPolicy{Name: "p", Source: strings.Repeat("x", MaxSource)}, ""},
		{PublishPolicy{Name: "p", Source: strings.Repeat("x", MaxSource+1)}, "the policy has"},
		{PublishPolicy{Name: "p", Source: "a\nb\u202e"}, "line 2"},
		{PublishPolicy{Name: "a b", Source: "x"}, "name"},
		{pin("context.jsonld", 1), "absolute"},
		{pin("https://example.org/", 0), "sha256"},
		{PublishAuthority{Parameters: make([]byte, MaxWrapped)}, ""},
		{PublishAuthority{}, "parameters"},
		{PublishDataKey{ID: DataKeyID{1}, SealScope: plant, Epoch: 1, Wrapped: make([]byte, MaxWrapped)}, ""},
		{dataKey(0, plant, 1), "id is missing"},
		{dataKey(1, plant, 0), "epoch"},
		{dataKey(1, SealScope{}, 1), "either"},
		{dataKey(1, SealScope{Agreement: 4, Group: "plant"}, 1), "either"},
		{dataKey(1, SealScope{Group: "a b"}, 1), "group"},
		{issue(func(k *IssueKey) { k.Sealed += strings.Repeat("A", MaxSealedKey-len(k.Sealed)) }), ""},
		{issue(func(k *IssueKey) { k.Sealed = `{"key":"in the clear"}` }), "JWE"},
		{issue(func(k *IssueKey) { k.Key = pki.KeyID{} }), "key is missing"},
		{issue(func(k *IssueKey) { k.Attributes = []string{"a=\x1b[2J"} }), "one line"},
		{terms(func(t *Terms) { t.Topics, t.Queues = nil, []string{"factory/orders"} }), ""},
		{terms(func(t *Terms) { t.Exchanges = []string{"carrier/orders"} }), "one provider"},
		{terms(func(t *Terms) { t.Topics, t.Queues, t.Quota = nil, []string{"factory/orders"}, 5 }), "count deliveries on topics"},
		{terms(func(t *Terms) { t.Exchanges, t.Encryption = []string{"factory/orders"}, "role:a" }), "withhold"},
		{terms(func(t *Terms) { t.Queues, t.Rules = []string{"factory/orders"}, []byte("{}") }), "withhold"},
		{terms(func(t *Terms) { t.Publish, t.Rules = true, []byte("{}") }), "what a consumer reads"},
	} {
		_, err := Sign(keyOf("factory"), "test/"+strings.Repeat("0", 64), c.body, founding)
		if (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %q", c.body.Type(), err, c.says)
		}
	}
}

func TestOnlyCertifiedBrokersReadOthersPolicies(t *testing.T) {
	w := newWorld(t)
	for _, name := range []string{"carrier/guard", "carrier/van", "recycler/guard"} {
		w.register(name)
	}
	w.do("carrier", SetSubject{Subject: "carrier/guard", Roles: []string{RoleBroker}})
	w.do("recycler", SetSubject{Subject: "recycler/guard", Roles: []string{RoleBroker}})
	w.pass(Change{Certify: &Certify{Member: "carrier", GrantRoles: []string{RoleBroker}}})
	for name, want := range map[string]bool{"factory": true, "auditor": true, "carrier": true, "carrier/guard": true, "carrier/van": false, "recycler/guard": false} {
		if by := must(w.Caller(idOf(name), w.now)); by.SeesPoliciesOf("factory") != want || !by.SeesPoliciesOf("") {
			t.Errorf("%s: want %v", name, want)
		}
	}
}

func someDecision(at time.Time, agreement uint64) *entry.Decision {
	return &entry.Decision{First: at, Last: at, Count: 3, Subject: "recycler/truck", Action: "read", Kind: "topic",
		Resource: "factory/bins/#", Permit: true, Code: "agreement", Agreement: agreement}
}

func TestADecisionIsLoggedAndNeverBilled(t *testing.T) {
	w := newWorld(t)
	w.issueTo("recycler", 1000)
	terms := binTerms()
	id := w.do("factory", Offer{terms})
	w.do("recycler", Accept{Agreement: id, Hash: terms.Hash()})
	decision := someDecision(w.now, id)
	batch := w.do("factory", w.batch(append(deliveries(id, 1, 1, "", w.now), decision)...))
	if e := w.entry(batch + 2); e.Observer != "factory" || e.Decision == nil || *e.Decision != *decision || w.agreed(id).Meter.Sent != 1 {
		t.Errorf("got %+v, and the meter %+v", e, w.agreed(id).Meter)
	}
}

// share makes a few inputs about policies, contexts and sealing.
func (h *history) share() {
	by, scope := oneOf(h, "factory", "factory", "recycler"), oneOf(h, plant, plant, SealScope{Agreement: oneOf(h, h.offers...)})
	policy := PublishPolicy{Name: oneOf(h, "a", "b"), Source: oneOf(h, "", "one", "two")}
	for range 2 {
		was := h.Epoch(by, scope).Number
		epoch := max(1, was+h.rand.Uint64N(2))
		h.play(by, oneOf[Body](h, policy, Propose{Change: Change{SetPolicy: &policy}}, pin("urn:context", oneOf[byte](h, 1, 2)),
			PublishAuthority{Parameters: []byte{oneOf[byte](h, 1, 2)}}, h.registration(by+"/lab", PurposeEncrypt),
			issueTo(by+"/lab", scope, epoch), dataKey(oneOf[byte](h, 1, 2, 3), scope, epoch), TurnEpoch{SealScope: scope, Epoch: epoch},
			h.batch(someDecision(h.now, scope.Agreement))))
		if now := h.Epoch(by, scope).Number; now != was && now != was+1 {
			h.t.Fatalf("the epoch of %s went from %d to %d", scope, was, now)
		}
	}
}

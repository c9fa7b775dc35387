package contracts

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

func events(k Key) string {
	var names []string
	for _, e := range k.History {
		names = append(names, e.Event)
	}
	return strings.Join(names, " ")
}

func TestAKeysWholeLife(t *testing.T) {
	w := newWorld(t)
	old, successor := idOf("factory/press"), idOf("factory/press#2")
	check := func(id pki.KeyID, want entry.Standing) {
		t.Helper()
		if got := w.Standing(id, "factory/bins", w.now); got != want {
			t.Fatalf("at %s: got %s, want %s", w.now, got, want)
		}
	}
	r := w.registration("factory/press", PurposeSign, PurposeEncrypt)
	r.NotBefore = w.now.Add(time.Hour).In(time.FixedZone("", 7200))
	check(old, entry.UnknownKey)
	w.do("factory", r)
	slices.Reverse(r.Purposes)
	r.NotBefore = r.NotBefore.UTC()
	w.expect(CodeAlreadyRegistered, "factory", r)

	w.wait(time.Hour - time.Millisecond)
	check(old, entry.NotYetValid)
	w.wait(time.Millisecond)
	check(old, entry.Good)

	w.do("factory", w.rotation("factory/press", "factory/press#2", time.Hour))
	w.wait(time.Hour - time.Millisecond)
	check(old, entry.Good)
	check(successor, entry.Good)
	w.wait(time.Millisecond)
	check(old, entry.Expired)

	revokedAt := w.do("factory", RevokeKey{Key: old, Reason: "scrapped"})
	check(old, entry.Revoked)
	check(successor, entry.Good)
	w.do("factory", RevokeKey{Key: old, Reason: "found on sale", CompromisedSince: founding})
	w.expect(CodeAlreadyRevoked, "factory", RevokeKey{Key: old, CompromisedSince: founding.Add(time.Hour)})

	keys := w.KeysOf("factory/press")
	if len(keys) != 2 || *keys[0].ReplacedBy != successor || *keys[1].Replaces != old || !keys[1].Has(PurposeEncrypt) {
		t.Fatalf("keys: %+v", keys)
	}
	if got := events(keys[0]); got != "registered rotated revoked compromise-backdated" {
		t.Errorf("history: %s", got)
	}
	if got := keys[0].Revoked; got.Index != revokedAt || got.Reason != "scrapped" || !got.CompromisedSince.Equal(founding) {
		t.Errorf("revocation: %+v", got)
	}
}

func TestRotationNeverProlongsAKey(t *testing.T) {
	w := newWorld(t)
	r := w.registration("factory/press")
	r.NotAfter = w.now.Add(time.Hour)
	w.do("factory", r)
	w.expect(CodeKeyTaken, "factory", w.rotation("factory/press", "factory/press", time.Hour))
	w.expect(CodeProofMismatch, "factory", w.rotation("factory/press", "factory/oven", time.Hour))
	w.do("factory", w.rotation("factory/press", "factory/press#2", 24*time.Hour))
	if key, _ := w.Key(idOf("factory/press")); !key.NotAfter.Equal(r.NotAfter) {
		t.Errorf("the old key now ends at %s", key.NotAfter)
	}
}

func TestAProofIsGoodOnOneLedger(t *testing.T) {
	w, elsewhere := newWorld(t), newWorld(t, "factory")
	w.expect(CodeProofMismatch, "factory", elsewhere.registration("factory/press"))

	forged, other := w.registration("factory/press"), w.registration("factory/oven").Proof
	forged.Proof = forged.Proof[:strings.LastIndex(forged.Proof, ".")] + other[strings.LastIndex(other, "."):]
	w.expect(CodeBadProof, "factory", forged)
}

func TestAMemberCannotLockItselfOut(t *testing.T) {
	w := newWorld(t)
	expiring, early := w.registration("factory#expiring", PurposeAdmin), w.registration("factory#early", PurposeAdmin)
	expiring.NotAfter, early.NotBefore = w.now.AddDate(1, 0, 0), w.now.Add(time.Hour)
	w.do("factory", expiring)
	w.do("factory", early)
	w.register("factory#sign")
	w.expect(CodeLastAdmin, "factory#expiring", RevokeKey{Key: idOf("factory")})

	toExpiring := w.rotation("factory", "factory#2", time.Minute)
	toExpiring.NotAfter = expiring.NotAfter
	w.expect(CodeLastAdmin, "factory", toExpiring)

	w.do("factory", w.rotation("factory", "factory#2", time.Minute))
	w.expect(CodeLastAdmin, "factory", RevokeKey{Key: idOf("factory#2")})
	w.wait(time.Hour)
	w.do("factory#2", RevokeKey{Key: idOf("factory#2")})
	if m, _ := w.Member("factory"); !slices.Equal(m.Admins, []pki.KeyID{idOf("factory#expiring"), idOf("factory#early")}) {
		t.Errorf("admins: %v", m.Admins)
	}
}

func TestSimilarNamesStayApart(t *testing.T) {
	w := newWorld(t, "fact", "factory")
	for _, name := range []string{"fact/a", "fact/a/b", "fact/ab", "factory/a"} {
		w.register(name)
	}
	w.do("fact", SetSubject{Subject: "fact/old-device"})
	var names []string
	for _, s := range w.Subjects("fact") {
		names = append(names, s.Name)
	}
	if got := strings.Join(names, " "); got != "fact fact/a fact/a/b fact/ab fact/old-device" {
		t.Errorf("subjects: %s", got)
	}
	if len(w.KeysOf("fact")) != 1 || len(w.KeysOf("fact/a")) != 1 {
		t.Error("KeysOf returns other subjects' keys")
	}
}

func TestCheckGenesis(t *testing.T) {
	for word, spoil := range map[string]func(*entry.Genesis){
		"no members":        func(g *entry.Genesis) { g.Members = nil },
		"no version":        func(g *entry.Genesis) { g.Rules = 0 },
		"upgrade":           func(g *entry.Genesis) { g.Rules = Version + 1 },
		"two members":       func(g *entry.Genesis) { g.Members[1].Name = "factory" },
		"already listed":    func(g *entry.Genesis) { g.Members[1].Admins = g.Members[0].Admins },
		"admin keys":        func(g *entry.Genesis) { g.Members[1].Admins = nil },
		"role":              func(g *entry.Genesis) { g.Members[1].Roles = []string{"Auditor"} },
		"control character": func(g *entry.Genesis) { g.Members[1].Attributes = map[string]string{"country": "a\nb"} },
		"not a member":      func(g *entry.Genesis) { g.Roster[0].Member = "nobody" },
		"no validator":      func(g *entry.Genesis) { g.Roster = nil },
	} {
		g := genesisOf(founders...)
		spoil(g)
		if err := CheckGenesis(g); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want %q", err, word)
		}
	}
	if w := newWorld(t); Found(w.l, w.l.log[0]) == nil {
		t.Error("a ledger was founded twice")
	}
}

func TestRevocationForgivesAFastClock(t *testing.T) {
	w := newWorld(t)
	w.register("factory/press")
	w.do("factory", RevokeKey{Key: idOf("factory/press"), CompromisedSince: w.now.Add(MaxClockSkew)})
	if k, _ := w.Key(idOf("factory/press")); !k.Revoked.CompromisedSince.Equal(w.now) {
		t.Errorf("revoked at %s, but compromised since %s", w.now, k.Revoked.CompromisedSince)
	}
	w.expect(CodeAlreadyRevoked, "factory", w.rotation("factory/press", "factory/press#2", time.Hour))
}

func TestAKeyCannotDisownItsPast(t *testing.T) {
	w := newWorld(t)
	w.register("factory/press")
	w.expect(CodeNotAdmin, "factory/press", RevokeKey{Key: idOf("factory/press"), CompromisedSince: founding})
	w.do("factory/press", RevokeKey{Key: idOf("factory/press")})
}

func TestSetSubjectKeepsWhatItDoesNotMention(t *testing.T) {
	w := newWorld(t)
	for _, step := range []struct {
		roles, scope []string
		code         Code
		want         string
	}{
		{nil, nil, OK, ";"},
		{nil, []string{"factory/a"}, OK, ";factory/a"},
		{[]string{"b", "a"}, nil, OK, "a,b;factory/a"},
		{[]string{"a", "b"}, nil, CodeNoChange, "a,b;factory/a"},
		{nil, nil, CodeNoChange, "a,b;factory/a"},
		{nil, []string{}, OK, "a,b;"},
		{[]string{}, nil, OK, ";"},
	} {
		w.expect(step.code, "factory", SetSubject{Subject: "factory/press", Roles: step.roles, Scope: step.scope})
		s, _ := w.Subject("factory/press")
		if got := strings.Join(s.Roles, ",") + ";" + strings.Join(s.Scope, ","); got != step.want {
			t.Errorf("after %+v: got %q", step, got)
		}
	}
}

package contracts

import (
	"slices"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
)

// Each statement below concerns the factory. These keys can speak, and what
// they get depends on the statement.
var speakers = [...]string{
	"factory",         // its admin
	"factory#admin",   // its admin, without the purpose sign
	"factory#sign",    // the member's own name, without the purpose admin
	"factory/press",   // the subject concerned
	"factory/oven",    // another of its subjects, which it has given every role
	"recycler",        // another member's admin
	"recycler/truck",  // another member's subject
	"auditor",         // an auditor's admin
	"auditor/analyst", // an auditor's subject with the role
}

// These keys cannot speak. Their statements leave no trace, whatever they say.
var silenced = map[string]Code{
	"stranger":        CodeUnknownSigner,
	"factory#revoked": CodeSignerRevoked,
	"factory#expired": CodeSignerExpired,
	"factory#early":   CodeSignerNotYet,
	"factory#encrypt": CodeSignerCannot,
	"carrier":         CodeSignerSuspended,
	"carrier/van":     CodeSignerSuspended,
	"quarry":          CodeSignerRemoved,
}

func worldOfCallers(t tester) (w *world, proposal uint64) {
	w = newWorld(t, "factory", "recycler", "carrier", "auditor", "quarry", "bank")
	for _, name := range []string{"factory#sign", "factory/press", "factory/oven", "recycler/truck", "auditor/analyst", "carrier/van"} {
		w.register(name)
	}
	w.register("factory#admin", PurposeAdmin)
	w.register("factory#encrypt", PurposeEncrypt)
	w.do("factory", SetSubject{Subject: "factory/oven", Roles: []string{"admin", RoleAuditor}})
	w.do("auditor", SetSubject{Subject: "auditor/analyst", Roles: []string{RoleAuditor}})

	w.register("factory#revoked", PurposeAdmin, PurposeSign)
	w.do("factory", RevokeKey{Key: idOf("factory#revoked")})
	expired, early := w.registration("factory#expired", PurposeAdmin, PurposeSign), w.registration("factory#early", PurposeAdmin, PurposeSign)
	expired.NotAfter, early.NotBefore = w.now.Add(time.Hour), w.now.Add(48*time.Hour)
	w.do("factory", expired)
	w.do("factory", early)
	w.wait(time.Hour)

	w.pass(Change{Suspend: "carrier"})
	w.pass(Change{Remove: "quarry"})
	return w, w.do("bank", Propose{Change: Change{Reinstate: "carrier"}})
}

func TestEveryStatementAgainstEveryCaller(t *testing.T) {
	base, proposal := worldOfCallers(t)
	const ok, notAdmin, other, notSign = OK, CodeNotAdmin, CodeOtherMember, CodeNotSignKey
	type outcomes = [len(speakers)]Code
	ownAdmins := outcomes{ok, ok, notAdmin, notAdmin, notAdmin, other, notAdmin, other, notAdmin}
	anyAdmin := outcomes{ok, ok, notAdmin, notAdmin, notAdmin, ok, notAdmin, ok, notAdmin}
	rows := []struct {
		body Body
		want outcomes
	}{
		{base.registration("factory/press#2"), ownAdmins},
		{base.registration("factory#2", PurposeAdmin), ownAdmins},
		{base.rotation("factory/press", "factory/press#2", time.Hour), ownAdmins},
		{SetSubject{Subject: "factory/press", Roles: []string{"sensor"}}, ownAdmins},
		{RevokeKey{Key: idOf("factory/press")}, outcomes{ok, ok, notAdmin, ok, notAdmin, other, notAdmin, other, notAdmin}},
		{base.batch(sighting("factory/bins", "factory/press")), outcomes{ok, notSign, ok, ok, ok, ok, ok, ok, ok}},
		{Erase{Secret: entry.SecretID{1}}, outcomes{ok, ok, ok, ok, ok, ok, ok, ok, ok}},
		{Propose{Change: Change{Suspend: "factory"}}, anyAdmin},
		{Vote{Proposal: proposal, Approve: true}, anyAdmin},
	}
	rows = append(rows, customRows(base)...)
	rows = append(rows, agreementRows(base)...)
	rows = append(rows, sharingRows(base)...)
	rows = append(rows, catalogueRows(base)...)
	missing := Types()
	for _, row := range rows {
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == row.body.Type() })
		for i, by := range speakers {
			if r := base.fork(t).try(by, row.body); r.code != row.want[i] || !r.logged {
				t.Errorf("%s by %s: got %+v, want %s logged", row.body.Type(), by, r, row.want[i])
			}
		}
		for by, want := range silenced {
			if r := base.fork(t).try(by, row.body); r.code != want || r.logged {
				t.Errorf("%s by %s: got %+v, want %s with no trace", row.body.Type(), by, r, want)
			}
		}
	}
	if len(missing) > 0 {
		t.Errorf("these statement types have no row: %v", missing)
	}
}

func TestWhoMayAudit(t *testing.T) {
	w, _ := worldOfCallers(t)
	w.register("auditor/kettle")
	w.register("auditor#sign")
	auditors := func() (names []string) {
		for _, name := range append(speakers[:], "auditor/kettle", "auditor#sign") {
			if must(w.Caller(idOf(name), w.now)).Auditor {
				names = append(names, name)
			}
		}
		return names
	}
	if got := auditors(); !slices.Equal(got, []string{"auditor", "auditor/analyst"}) {
		t.Errorf("auditors are %v", got)
	}
	w.pass(Change{Certify: &Certify{Member: "auditor", WithdrawRoles: []string{RoleAuditor}}})
	w.pass(Change{Certify: &Certify{Member: "factory", GrantRoles: []string{RoleAuditor}}})
	if got := auditors(); !slices.Equal(got, []string{"factory", "factory#admin", "factory/oven"}) {
		t.Errorf("after the votes, auditors are %v", got)
	}
	for name, want := range silenced {
		if _, err := w.Caller(idOf(name), w.now); w.codeOf(err) != want {
			t.Errorf("Caller(%s): got %v, want %s", name, err, want)
		}
	}
}

package contracts

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

func propose(c Change) func(*world) result {
	return func(w *world) result { return w.try("factory", Propose{Change: c}) }
}

func say(by string, body Body) func(*world) result {
	return func(w *world) result { return w.try(by, body) }
}

func altered(alter func(*Statement)) func(*world) result {
	return func(w *world) result {
		s := w.statement(Erase{Secret: entry.SecretID{1}})
		alter(&s)
		return w.offerStatement(must(s.Sign(keyOf("factory"))))
	}
}

func registering(name string, alter func(*RegisterKey)) func(*world) result {
	return func(w *world) result {
		r := w.registration(name)
		alter(&r)
		return w.try("factory", r)
	}
}

// after returns a case that needs something done first.
func after(first, then func(*world) result) func(*world) result {
	return func(w *world) result {
		if r := first(w); r.code != OK {
			w.t.Fatalf("setting up: %s", r.code)
		}
		return then(w)
	}
}

func numbered(prefix string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

// causes brings about each refusal in the world of worldOfCallers, apart from
// those in the table of callers.
func causes(open uint64) map[Code]func(*world) result {
	revokePress := say("factory", RevokeKey{Key: idOf("factory/press")})
	erase := say("factory", Erase{Secret: entry.SecretID{1}})
	sameID := altered(func(s *Statement) { s.ID = "same" })
	rotate := func(successor string) func(*world) result {
		return func(w *world) result { return w.try("factory", w.rotation("factory/press", successor, time.Hour)) }
	}
	stolenNode := nodeOf("quarry", "factory", false)
	return map[Code]func(*world) result{
		CodeMalformed: func(w *world) result { return w.offerStatement("a.b.c") },
		CodeTooLarge:  func(w *world) result { return w.offerStatement(strings.Repeat("a", MaxStatement+1)) },
		CodeUnknownType: func(w *world) result {
			return w.offerStatement(w.raw(`{"aud":"LEDGER","jti":"a","exp":EXP,"type":"mint","body":{}}`))
		},
		CodeWrongLedger: altered(func(s *Statement) { s.Ledger = "test/00" }),
		CodeBadSignature: func(w *world) result {
			a, b := w.tx("factory", Vote{Proposal: 1}).Statement(), w.tx("factory", Vote{Proposal: 2}).Statement()
			return w.offerStatement(a[:strings.LastIndex(a, ".")] + b[strings.LastIndex(b, "."):])
		},
		CodeIDReused:     after(sameID, altered(func(s *Statement) { s.ID, s.Body = "same", Erase{Secret: entry.SecretID{2}} })),
		CodeExpired:      altered(func(s *Statement) { s.Expires = s.Expires.Add(-10 * time.Minute) }),
		CodeExpiryTooFar: altered(func(s *Statement) { s.Expires = s.Expires.Add(50*time.Minute + time.Second) }),
		CodeBadBatch: func(w *world) result {
			return w.try("factory", withClaims{w.batch(sighting("a", "")).LogBatch, w.batch(sighting("b", "")).packed})
		},
		CodeOutOfScope: after(say("factory", SetSubject{Subject: "factory/press", Scope: []string{"factory/press/#"}}), func(w *world) result {
			return w.try("factory/press", w.batch(sighting("factory/press/1", ""), sighting("factory/pressure", "")))
		}),
		CodeNoHandover: func(w *world) result { return w.offer(sealBy(w.tree(), w.Roster()...)) },
		CodeBadSeal: func(w *world) result {
			w.decide(Change{RemoveNode: "bank"})
			return w.offer(SealTx(nil))
		},

		CodeNotAdmin:    say("factory/press", Vote{Proposal: open}),
		CodeOtherMember: say("factory", SetSubject{Subject: "factory2/press"}),
		CodeNotSignKey:  func(w *world) result { return w.try("factory#admin", w.batch(sighting("a", ""))) },

		CodeAlreadyRegistered: registering("factory/press", func(r *RegisterKey) { r.Purposes = []Purpose{PurposeSign} }),
		CodeKeyTaken:          registering("recycler/truck", func(r *RegisterKey) { r.Subject = "factory/truck" }),
		CodeOtherTerms:        registering("factory/press", func(r *RegisterKey) { r.NotAfter = founding.AddDate(1, 0, 0) }),
		CodeKeyRetired:        after(revokePress, registering("factory/press", func(*RegisterKey) {})),
		CodeBadProof:          registering("factory/new", func(r *RegisterKey) { r.Key = keyOf("somebody else").Public() }),
		CodeProofMismatch:     registering("recycler/new", func(r *RegisterKey) { r.Subject = "factory/new" }),
		CodeUnknownKey:        say("factory", RevokeKey{Key: pki.KeyID{1}}),
		CodeAlreadyRevoked:    after(revokePress, revokePress),
		CodeAlreadyRotated:    after(rotate("factory/press#2"), rotate("factory/press#3")),
		CodeLastAdmin:         say("recycler", RevokeKey{Key: idOf("recycler")}),
		CodeTooManyAdmins: func(w *world) result {
			for _, name := range numbered("bank#", MaxAdmins-1) {
				w.register(name, PurposeAdmin)
			}
			return w.try("bank", w.registration("bank#last", PurposeAdmin))
		},
		CodeValidityOver:     registering("factory/new", func(r *RegisterKey) { r.NotAfter = founding }),
		CodeFutureCompromise: say("factory", RevokeKey{Key: idOf("factory/press"), CompromisedSince: founding.AddDate(0, 0, 1)}),
		CodeBatchConflict: func(w *world) result {
			first, second := w.batch(sighting("a", "")), w.batch(sighting("b", ""))
			w.do("factory", first)
			second.Number = first.Number
			return w.try("factory", second)
		},
		CodeAlreadyErased: after(erase, erase),

		CodeUnknownProposal: say("factory", Vote{Proposal: open - 1}),
		CodeProposalDecided: after(say("factory", Vote{Proposal: open}), after(say("recycler", Vote{Proposal: open}), say("auditor", Vote{Proposal: open}))),
		CodeProposalExpired: func(w *world) result {
			w.wait(DefaultVotingPeriod)
			return w.try("factory", Vote{Proposal: open, Approve: true})
		},
		CodeAlreadyVoted:    after(say("factory", Vote{Proposal: open, Approve: true}), say("factory#admin", Vote{Proposal: open, Approve: true})),
		CodeBadVotingPeriod: say("factory", Propose{Change: Change{Suspend: "bank"}, Expires: founding.AddDate(1, 0, 0)}),
		CodeMemberExists: func(w *world) result {
			return propose(Change{Admit: &Admit{Member: "quarry", Admins: []ProvenKey{w.proven("quarry#2")}}})(w)
		},
		CodeUnknownMember:   propose(Change{Suspend: "nobody"}),
		CodeMemberRemoved:   propose(Change{Reinstate: "quarry"}),
		CodeMemberSuspended: propose(Change{AddNode: nodeOf("spare", "carrier", false)}),
		CodeNotSuspended:    propose(Change{Reinstate: "bank"}),
		CodeLastMember:      func(w *world) result { return propose(Change{Suspend: "factory"})(newWorld(w.t, "factory")) },
		CodeTooManyMembers: func(w *world) result {
			g := genesisOf(append([]string{"factory"}, numbered("m", MaxMembers-1)...)...)
			g.Roster = g.Roster[:1]
			w = foundWorld(w.t, g)
			return propose(w.admission("bank", nil))(w)
		},
		CodeTooManyCertified: propose(Change{Certify: &Certify{Member: "auditor", GrantRoles: numbered("role", MaxRoles)}}),
		CodeNoChange:         propose(Change{Certify: &Certify{Member: "auditor", GrantRoles: []string{RoleAuditor}}}),
		CodeNodeExists:       propose(Change{AddNode: nodeOf("bank#2", "factory", false)}),
		CodeUnknownNode:      propose(Change{RemoveNode: "quarry"}),
		CodeNodeOwner:        propose(Change{RekeyNode: nodeOf("bank#2", "factory", false)}),
		CodeNodeKeyTaken:     propose(Change{AddNode: stolenNode}),
		CodeSecondValidator:  propose(Change{AddNode: nodeOf("spare", "factory", true)}),
		CodeLastValidator:    func(w *world) result { return propose(Change{RemoveNode: "factory"})(newWorld(w.t, "factory")) },
		CodeTooManyNodes: func(w *world) result {
			g := genesisOf("factory")
			for _, name := range numbered("n", entry.MaxNodes-1) {
				g.Roster = append(g.Roster, *nodeOf(name, "factory", false))
			}
			return propose(Change{AddNode: nodeOf("spare", "factory", false)})(foundWorld(w.t, g))
		},
		CodeNotNextVersion: propose(Change{Rules: 3}),
		CodeAdminKeyTaken:  func(w *world) result { return propose(w.recovery("bank"))(w) },
	}
}

func TestEveryCodeHasACause(t *testing.T) {
	base, open := worldOfCallers(t)
	all := causes(open)
	maps.Copy(all, agreementCauses())
	maps.Copy(all, customCauses())
	maps.Copy(all, sharingCauses())
	maps.Copy(all, catalogueCauses())
	for by, code := range silenced {
		all[code] = say(by, Vote{Proposal: open})
	}
	for code := range codes {
		if code == OK {
			continue
		}
		t.Run(code.String(), func(t *testing.T) {
			if all[code] == nil {
				t.Fatal("no case brings this refusal about")
			}
			if r := all[code](base.fork(t)); r.code != code || r.logged != (code >= CodeNotAdmin) {
				t.Errorf("got %s, logged: %v", r.code, r.logged)
			}
		})
	}
}

// The manual is the frozen copy of the codes' numbers and names.
func TestManualListsEveryCodeAndType(t *testing.T) {
	manual := string(must(os.ReadFile("../docs/statements.md")))
	for code := range codes {
		if row := fmt.Sprintf("| %d | `%s` |", code, code); !strings.Contains(manual, row) {
			t.Errorf("the manual has no row %s", row)
		}
		if parsed, ok := ParseCode(code.String()); !ok || parsed != code {
			t.Errorf("the name %s leads to code %d, not %d", code, parsed, code)
		}
	}
	for _, name := range Types() {
		if !strings.Contains(manual, "| `"+name+"` |") {
			t.Errorf("the manual has no row for type %s", name)
		}
	}
}

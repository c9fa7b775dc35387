package contracts

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

func certify(member, role string) Propose {
	return Propose{Change: Change{Certify: &Certify{Member: member, GrantRoles: []string{role}}}}
}

func yes(id uint64) Vote { return Vote{Proposal: id, Approve: true} }

func (w *world) checkProposal(id uint64, state ProposalState, inFavour string) {
	w.t.Helper()
	p, _ := w.Proposal(id)
	if p.StateAt(w.now) != state || strings.Join(p.Tally.Yes, " ") != inFavour {
		w.t.Fatalf("the proposal is %s with %v in favour, want %s with [%s]", p.StateAt(w.now), p.Tally.Yes, state, inFavour)
	}
}

func TestMoreThanTwoThirdsDecide(t *testing.T) {
	for size, needed := range map[int]int{1: 1, 2: 2, 3: 3, 4: 3, 5: 4, 6: 5, 7: 5} {
		members := numbered("m", size)
		w := newWorld(t, members...)
		id := w.do("m0", certify("m0", "x"))
		against := w.fork(t)
		for i := 1; i < needed; i++ {
			w.checkProposal(id, ProposalOpen, strings.Join(members[:i], " "))
			w.do(members[i], yes(id))
		}
		w.checkProposal(id, ProposalPassed, strings.Join(members[:needed], " "))
		if m, _ := w.Member("m0"); !slices.Equal(m.Roles, []string{"x"}) {
			t.Errorf("%d members: roles are %v", size, m.Roles)
		}
		if size == 1 {
			continue
		}
		for _, voter := range members[needed-1:] {
			against.checkProposal(id, ProposalOpen, "m0")
			against.do(voter, Vote{Proposal: id})
		}
		against.checkProposal(id, ProposalRejected, "m0")
	}
}

func TestAVoteCanChangeUntilExpiry(t *testing.T) {
	w := newWorld(t)
	p := certify("factory", "x")
	p.Expires = w.now.Add(time.Hour)
	id := w.do("factory", p)
	w.do("factory", Vote{Proposal: id})
	w.expect(CodeAlreadyVoted, "factory", Vote{Proposal: id})
	w.do("recycler", yes(id))
	w.do("carrier", yes(id))
	w.checkProposal(id, ProposalOpen, "carrier recycler")
	late := w.fork(t)
	w.wait(time.Hour - time.Millisecond)
	w.do("factory", yes(id))
	w.checkProposal(id, ProposalPassed, "carrier factory recycler")
	late.wait(time.Hour)
	late.expect(CodeProposalExpired, "factory", yes(id))
	late.checkProposal(id, ProposalExpired, "carrier recycler")
}

func TestAThiefsVoteDoesNotOutliveTheRemedy(t *testing.T) {
	for name, remedy := range map[string]func(*world) (voter string){
		"revocation": func(w *world) string {
			w.register("recycler#2", PurposeAdmin)
			w.do("recycler#2", RevokeKey{Key: idOf("recycler")})
			return "recycler#2"
		},
		"suspension": func(w *world) string {
			w.pass(Change{Suspend: "recycler"})
			w.pass(Change{Reinstate: "recycler"})
			return "recycler"
		},
		"recovery, after the thief has rotated the key away": func(w *world) string {
			w.do("recycler", w.rotation("recycler", "recycler#thief", 0))
			w.pass(w.recovery("recycler#2"))
			w.expect(CodeSignerRevoked, "recycler#thief", Vote{Proposal: 1})
			return "recycler#2"
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			id := w.do("recycler", certify("recycler", RoleAuditor))
			voter := remedy(w)
			w.do("factory", yes(id))
			w.do("carrier", yes(id))
			w.checkProposal(id, ProposalOpen, "carrier factory")
			w.do(voter, yes(id))
			w.checkProposal(id, ProposalPassed, "carrier factory recycler")
		})
	}
}

func TestTheElectorateIsThatOfTheDecidingVote(t *testing.T) {
	w := newWorld(t)
	id := w.do("factory", certify("factory", "x"))
	w.do("carrier", yes(id))
	w.pass(w.admission("bank", nil))
	w.do("auditor", yes(id))
	w.checkProposal(id, ProposalOpen, "auditor carrier factory")
	w.pass(Change{Suspend: "recycler"})
	w.checkProposal(id, ProposalOpen, "auditor carrier factory")
	w.do("factory", yes(id))
	w.checkProposal(id, ProposalPassed, "auditor carrier factory")
}

func TestAChangeIsCheckedAgainWhenItPasses(t *testing.T) {
	w := newWorld(t, "factory", "recycler")
	id := w.do("factory", Propose{Change: Change{RemoveNode: "factory"}})
	w.pass(Change{RemoveNode: "recycler"})
	w.expect(CodeLastValidator, "recycler", yes(id))
	w.expect(CodeLastValidator, "recycler", Propose{Change: Change{Suspend: "factory"}})
	w.expect(CodeLastValidator, "recycler", Propose{Change: Change{Remove: "factory"}})
	w.expect(CodeLastValidator, "recycler", Propose{Change: Change{RekeyNode: nodeOf("factory", "factory", false)}})
	w.checkProposal(id, ProposalOpen, "factory")

	w.pass(Change{AddNode: nodeOf("recycler", "recycler", false)})
	w.pass(Change{RekeyNode: nodeOf("recycler", "recycler", true)})
	w.do("recycler", yes(id))
	if roster := w.Roster(); len(roster) != 1 || roster[0] != *nodeOf("recycler", "recycler", true) {
		t.Errorf("roster: %+v", roster)
	}
}

func TestNobodyIsAdmittedWithAnothersKey(t *testing.T) {
	w := newWorld(t)
	stolen := w.admission("bank", nil)
	stolen.Admit.Member = "fake-bank"
	w.expect(CodeProofMismatch, "factory", Propose{Change: stolen})

	node := nodeOf("bank", "bank", true)
	node.PeerKey = nodeOf("carrier", "carrier", true).CheckpointKey
	w.expect(CodeNodeKeyTaken, "factory", Propose{Change: w.admission("bank", node)})
}

func TestCertifyChangesOnlyWhatItNames(t *testing.T) {
	w := newWorld(t)
	w.pass(Change{Certify: &Certify{Member: "auditor", GrantRoles: []string{"arbiter"}, Set: map[string]string{"country": "DE", "iso": "9001"}}})
	w.pass(Change{Certify: &Certify{Member: "auditor", Set: map[string]string{"city": "Köln"}, Unset: []string{"iso"}}})
	m, _ := w.Member("auditor")
	if !slices.Equal(m.Roles, []string{"arbiter", RoleAuditor}) || !maps.Equal(m.Attributes, map[string]string{"country": "DE", "city": "Köln"}) {
		t.Errorf("got %+v", m)
	}
}

func TestAHandoverWaitsForItsSeal(t *testing.T) {
	w := newWorld(t)
	earlier, waiting := w.tx("factory", Erase{Secret: entry.SecretID{1}}), w.tx("factory", Erase{Secret: entry.SecretID{2}})
	first := w.offer(earlier)
	old := w.Roster()
	w.decide(w.admission("bank", nodeOf("bank", "bank", true)))

	index, outgoing, ok := w.PendingHandover()
	if !ok || index != w.l.Size()-1 || !slices.Equal(outgoing, old) || !slices.Equal(w.Handovers(), []uint64{index}) {
		t.Fatalf("pending: %d, %v", index, ok)
	}
	if h := w.entry(index).Handover; h.Number != 1 || len(h.Roster) != 5 || w.entry(index-1).Key.Subject != "bank" {
		t.Fatalf("handover: %+v", h)
	}
	if _, err := (Rules{}).Apply(w.l, w.now, waiting); !errors.Is(err, ErrSealPending) || w.l.Size() != index+1 {
		t.Errorf("a statement before the seal: %v", err)
	}
	if again := w.offer(earlier); again != first {
		t.Errorf("a repeat before the seal: %+v", again)
	}

	right := w.tree()
	for name, seal := range map[string]*Tx{
		"two of four":     sealBy(right, old[:2]...),
		"one twice":       sealBy(right, old[0], old[1], old[1]),
		"the newcomer":    sealBy(right, old[0], old[1], w.Roster()[4]),
		"another size":    sealBy(checkpoint.Tree{Ledger: w.ledger, Size: right.Size - 1, Root: right.Root}, old...),
		"another root":    sealBy(checkpoint.Tree{Ledger: w.ledger, Size: right.Size}, old...),
		"another ledger":  sealBy(checkpoint.Tree{Ledger: "test/00", Size: right.Size, Root: right.Root}, old...),
		"with no signers": sealBy(right),
	} {
		if r := w.offer(seal); r.code != CodeBadSeal {
			t.Errorf("%s: got %s", name, r.code)
		}
	}
	if r := w.offerBytes(sealBy(right, old[1:]...).Bytes()); r.code != OK || r.index != index+1 {
		t.Fatalf("the seal: %+v", r)
	}
	if r := w.offer(sealBy(right, old...)); r.code != CodeNoHandover {
		t.Errorf("a second seal: %s", r.code)
	}
	if r := w.offer(waiting); r.code != OK {
		t.Errorf("a statement after the seal: %s", r.code)
	}
}

func TestRemovalTakesAllOfAMembersNodes(t *testing.T) {
	w := newWorld(t)
	w.pass(Change{AddNode: nodeOf("spare", "carrier", false)})
	w.pass(Change{Suspend: "carrier"})
	if len(w.Roster()) != 5 || len(w.Handovers()) != 1 {
		t.Fatal("suspension changed the roster")
	}
	w.pass(Change{Remove: "carrier"})
	if roster := w.Roster(); len(roster) != 3 || findNode(roster, "carrier") >= 0 || len(w.Handovers()) != 2 {
		t.Errorf("roster: %+v", roster)
	}
}

func TestNewerRulesStopThisProgram(t *testing.T) {
	w := newWorld(t)
	w.pass(Change{Rules: Version + 1})
	tx, size := w.tx("factory", Erase{Secret: entry.SecretID{1}}), w.l.Size()
	_, admitErr := tx.Admit(w.l, w.now)
	_, applyErr := Rules{}.Apply(w.l, w.now, tx)
	_, replayErr := Rules{}.Replay(w.l, [][]byte{[]byte("an entry of a newer format")})
	for _, err := range []error{admitErr, applyErr, replayErr} {
		if newer, ok := errors.AsType[*VersionError](err); !ok || newer.Ledger != Version+1 || w.l.Size() != size {
			t.Errorf("got %v", err)
		}
	}
}

func TestASuspendedMemberCanBeRepairedButNotPromoted(t *testing.T) {
	w := newWorld(t)
	w.register("carrier#spare", PurposeAdmin)
	w.register("carrier/van")
	w.pass(Change{RekeyNode: nodeOf("carrier", "carrier", false)})
	w.pass(Change{Suspend: "carrier"})
	w.expect(CodeMemberSuspended, "factory", Propose{Change: Change{RekeyNode: nodeOf("carrier", "carrier", true)}})
	w.pass(Change{RekeyNode: nodeOf("carrier#2", "carrier", false)})

	recovery := w.recovery("carrier#2")
	recovery.Recover.CompromisedSince = founding
	w.pass(recovery)
	w.expect(CodeSignerSuspended, "carrier#2", certify("carrier", "x"))
	w.pass(Change{Reinstate: "carrier"})
	w.do("carrier#2", certify("carrier", "x"))
	w.do("carrier/van", w.batch(sighting("carrier/position", "")))
	for _, name := range []string{"carrier", "carrier#spare"} {
		if k, _ := w.Key(idOf(name)); k.Revoked == nil || !k.Revoked.CompromisedSince.Equal(founding) {
			t.Errorf("%s after recovery: %+v", name, k.Revoked)
		}
	}
}

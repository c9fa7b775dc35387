package contracts

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// puppet is the worst template that there can be: its outcome is whatever the
// caller sends as "outcome" or, for the ledger's events, whatever the terms say.
// The rules must hold against it. Package policy/template tests the real ones.
type puppet struct{}

var testRules = Rules{Templates: puppet{}}

func (puppet) Check(source string) error {
	if source != "puppet" {
		return errors.New("it is no puppet")
	}
	return nil
}

func (puppet) Evaluate(_ string, input []byte) ([]byte, error) {
	var in struct {
		Event       string
		Data, Terms map[string]json.RawMessage
	}
	must(0, json.Unmarshal(input, &in))
	outcome := in.Data["outcome"]
	if in.Event == eventStart || in.Event == eventExpire {
		outcome = in.Terms[in.Event]
	}
	switch string(outcome) {
	case `"panic"`:
		panic("as told")
	case `"fail"`:
		return nil, errors.New("as told")
	case `"input"`:
		return fmt.Appendf(nil, `{"accept":true,"state":%s}`, input), nil
	}
	return outcome, nil
}

var puppetTemplate = &AdmitTemplate{Name: "puppet", Source: "puppet"}

func dataOf(format string, args ...any) Data {
	return must(ParseData(fmt.Appendf(nil, format, args...)))
}

// puppetOffer is a contract with no deposits, between factory and recycler.
func (w *world) puppetOffer(alter ...func(*OpenContract)) OpenContract {
	o := OpenContract{
		Template: "puppet", TemplateHash: puppetTemplate.Hash(), Parties: map[string]string{"a": "factory", "b": "recycler"},
		Topics: []string{"factory/bins/#"}, Terms: dataOf(`{"start":{"accept":true}}`), Until: w.now.Add(24 * time.Hour),
	}
	for _, f := range alter {
		f(&o)
	}
	return o
}

func (w *world) startContract(o OpenContract) uint64 {
	w.t.Helper()
	id := w.do(o.Parties["a"], o)
	for _, role := range o.Roles()[1:] {
		w.do(o.Parties[role], JoinContract{Contract: id, Hash: o.Hash()})
	}
	return id
}

func pull(id uint64, outcome string) CallContract {
	return CallContract{Contract: id, Event: "pull", Data: dataOf(`{"outcome":%s}`, outcome)}
}

const endsIt = `{"accept":true,"end":true}`

func withDeposits(o *OpenContract) { o.Deposits = map[string]Credits{"a": 30, "b": 10} }

func worldOfContracts(t tester) *world {
	w := newWorld(t)
	w.pass(Change{AdmitTemplate: puppetTemplate})
	for _, member := range []string{"factory", "recycler"} {
		w.pass(Change{Issue: &Issue{Member: member, Credits: 100}})
	}
	return w
}

// holds checks the balance and the escrow of factory, and then of recycler.
func (w *world) holds(want ...Credits) {
	w.t.Helper()
	f, r := w.Account("factory"), w.Account("recycler")
	if got := []Credits{f.Balance, f.Escrow, r.Balance, r.Escrow}; !slices.Equal(got, want) {
		w.t.Fatalf("the accounts hold %v, want %v", got, want)
	}
}

func TestAContractPaysOnlyFromItsOwnEscrow(t *testing.T) {
	w := worldOfContracts(t)
	id := w.startContract(w.puppetOffer(withDeposits))
	w.startContract(w.puppetOffer(withDeposits))
	pay := func(payments ...string) CallContract {
		return pull(id, `{"accept":true,"payments":[`+strings.Join(payments, ",")+`]}`)
	}
	ab := func(amount any) string { return fmt.Sprintf(`{"from":"a","to":"b","amount":%v}`, amount) }
	for _, bad := range []CallContract{
		pay(ab(31)), pay(ab(-1)), pay(ab(20), ab(11)), pay(ab(1), ab(int64(1<<63-1))), pay(slices.Repeat([]string{ab(1)}, 17)...),
		pay(`{"from":"a","to":"carrier","amount":1}`), pay(`{"from":"c","to":"a","amount":0}`),
	} {
		w.expect(CodeBadPayment, "recycler", bad)
	}
	w.holds(40, 60, 80, 20)
	w.do("recycler", pay(ab(20), `{"from":"b","to":"a","amount":4}`))
	w.holds(44, 40, 100, 16)
	w.do("recycler", pull(id, endsIt))
	w.holds(54, 30, 106, 10)
}

func TestAFailingTemplateRefusesOneStatement(t *testing.T) {
	w := worldOfContracts(t)
	id := w.startContract(w.puppetOffer())
	for outcome, want := range map[string]Code{
		`"panic"`: CodeTemplateFailed, `"fail"`: CodeTemplateFailed, `true`: CodeTemplateFailed, `{"accept":1}`: CodeTemplateFailed,
		`{"accept":true,"mint":5}`: CodeTemplateFailed, `{"accept":true,"state":[]}`: CodeTemplateFailed, `{"reason":"a\nb"}`: CodeTemplateFailed,
		`null`: CodeTemplateRefused, `{}`: CodeTemplateRefused, `{"accept":false,"end":true}`: CodeTemplateRefused,
	} {
		w.expect(want, "factory", pull(id, outcome))
	}
	w.do("factory", pull(id, `{"accept":true,"state":{"n":1}}`))
	w.do("factory", pull(id, `{"accept":true}`))
	if c, _ := w.Contract(id); c.State != dataOf(`{"n":1}`) || c.Status != ContractActive {
		t.Errorf("the contract is %s with state %s", c.Status, c.State)
	}
}

func TestWhatATemplateSees(t *testing.T) {
	w := worldOfContracts(t)
	w.register("recycler/truck")
	w.do("recycler", SetSubject{Subject: "recycler/truck", Roles: []string{RoleContracts}})
	id := w.startContract(w.puppetOffer(withDeposits))
	w.do("recycler/truck", pull(id, `"input"`))
	want := dataOf(`{"event":"pull","data":{"outcome":"input"},"terms":{"start":{"accept":true}},"state":{},"time":1893456060,"until":1893542460,
		"caller":{"subject":"recycler/truck","member":"recycler","role":"b","admin":false},
		"parties":{"a":"factory","b":"recycler"},"escrow":{"a":30,"b":10},"owners":{"factory/bins/#":"a"}}`)
	if c, _ := w.Contract(id); c.State != want {
		t.Errorf("got %s", c.State)
	}
}

func TestEscrowIsNeverStranded(t *testing.T) {
	base := worldOfContracts(t)
	for expire, paid := range map[string]Credits{
		`"panic"`: 0, `"fail"`: 0, `{"accept":false}`: 0, `{"accept":true,"end":false}`: 0,
		`{"accept":true,"payments":[{"from":"a","to":"b","amount":5},{"from":"a","to":"b","amount":26}]}`: 0,
		`{"accept":true,"payments":[{"from":"a","to":"b","amount":5}]}`:                                   5,
	} {
		w := base.fork(t)
		id := w.startContract(w.puppetOffer(withDeposits, func(o *OpenContract) { o.Terms = dataOf(`{"start":{"accept":true},"expire":%s}`, expire) }))
		w.pass(Change{RetireTemplate: "puppet"})
		w.pass(Change{Remove: "recycler"})
		w.expect(CodeOutsider, "carrier", CloseContract{id})
		w.wait(24 * time.Hour)
		w.expect(CodeContractOver, "factory", pull(id, endsIt))
		w.do("carrier", CloseContract{id})
		w.holds(100-paid, 0, 100+paid, 0)
	}

	w := base.fork(t)
	w.do("recycler", CloseContract{w.do("factory", w.puppetOffer(withDeposits))})
	w.holds(100, 0, 100, 0)

	id := w.startContract(w.puppetOffer(withDeposits))
	w.do("factory", CloseContract{id})
	w.do("recycler", pull(id, `{"accept":true}`))
	w.do("recycler", CloseContract{id})
	w.holds(70, 30, 90, 10) // The event voided factory's wish.
	w.do("factory", CloseContract{id})
	w.holds(100, 0, 100, 0)
}

func TestGrants(t *testing.T) {
	w := worldOfContracts(t)
	foreign := w.puppetOffer(func(o *OpenContract) { o.Topics = []string{"carrier/#"} })
	if everyones := w.puppetOffer(func(o *OpenContract) { o.Topics = []string{"+/bins"} }); foreign.Check() == nil || everyones.Check() == nil {
		t.Error("a contract can share topics that no party owns")
	}
	id := w.startContract(w.puppetOffer())
	grant := func(to, action, pattern string, until int64) CallContract {
		return pull(id, fmt.Sprintf(`{"accept":true,"grants":[{"to":%q,"action":%q,"topic":%q,"until":%d}]}`, to, action, pattern, until))
	}
	const never = 1<<63 - 1
	for _, bad := range []CallContract{
		grant("b", "read", "factory/#", never), grant("b", "read", "factory/+/1", never), grant("a", "read", "recycler/bins/1", never),
		grant("carrier", "read", "factory/bins/1", never), grant("b", "own", "factory/bins/1", never), grant("b", "read", "", never),
	} {
		w.expect(CodeBadGrant, "recycler", bad)
	}
	inForce := func(at time.Time, want ...ContractGrant) {
		t.Helper()
		if got := w.ContractGrants(at); !slices.Equal(got, want) {
			t.Errorf("at %s the grants are %v, want %v", at, got, want)
		}
	}
	soon, end := w.now.Add(time.Hour), w.now.Add(24*time.Hour)
	w.do("recycler", grant("b", "write", "factory/bins/1", soon.Unix()))
	inForce(w.now, ContractGrant{id, "recycler", GrantWrite, "factory/bins/1", soon})
	inForce(soon)

	changed := w.do("recycler", grant("b", "read", "factory/bins/+", never))
	w.do("recycler", pull(id, `{"accept":true}`))
	if w.ContractGrantsChanged() != changed {
		t.Errorf("the last change is said to be entry %d, not %d", w.ContractGrantsChanged(), changed)
	}
	inForce(end)
	for _, member := range []string{"factory", "recycler"} {
		w.pass(Change{Suspend: member})
		inForce(w.now)
		w.pass(Change{Reinstate: member})
		inForce(w.now, ContractGrant{id, "recycler", GrantRead, "factory/bins/+", end})
	}
	w.do("factory", pull(id, endsIt))
	inForce(w.now)
}

func TestWithNoEvaluatorTheRulesStop(t *testing.T) {
	w := worldOfContracts(t)
	id := w.startContract(w.puppetOffer())
	w.wait(23 * time.Hour)
	for _, body := range []Body{Propose{Change: Change{AdmitTemplate: &AdmitTemplate{"other", "bad"}}}, w.puppetOffer(), pull(id, `{}`), CloseContract{id}} {
		if _, expires := body.(CloseContract); expires {
			w.wait(time.Hour)
		}
		before, tx := w.l.clone(), w.tx("factory", body)
		if _, err := (Rules{}).Apply(w.l, w.now, tx); !errors.Is(err, ErrNoEvaluator) || !w.l.equal(before) {
			t.Errorf("%s: got %v", body.Type(), err)
		}
		w.offer(tx)
		_, err := Rules{}.Replay(before, w.l.log[before.Size():])
		if _, blames := errors.AsType[*ReplayError](err); blames || !errors.Is(err, ErrNoEvaluator) {
			t.Errorf("replaying %s: got %v", body.Type(), err)
		}
	}
}

func TestData(t *testing.T) {
	if a, b := dataOf(`{ "b": [9223372036854775807], "a": "\u003c" }`), dataOf(`{"a":"<","b":[9223372036854775807]}`); a != b || a.String() != `{"a":"<","b":[9223372036854775807]}` {
		t.Errorf("got %s and %s", a, b)
	}
	for _, bad := range []string{
		`[]`, `null`, `{"a":1.0}`, `{"a":1e3}`, `{"a":-0}`, `{"a":9223372036854775808}`, `{"a":{"b":1,"b":2}}`, `{"a":"\ud800"}`, `{} {}`,
		`{"a":[` + strings.Repeat("0,", MaxDataValues) + `0]}`, `{"a":"` + strings.Repeat("x", MaxDataBytes) + `"}`,
		`{"a":` + strings.Repeat("[", MaxDataDepth) + strings.Repeat("]", MaxDataDepth) + `}`,
	} {
		if _, err := ParseData([]byte(bad)); err == nil {
			t.Errorf("%.40s was read", bad)
		}
	}
}

// foretold applies a body, and checks that a dry run said what it would do.
func (w *world) foretold(by string, body ContractBody) result {
	w.t.Helper()
	caller, err := w.Caller(idOf(by), w.now)
	if err != nil {
		return w.try(by, body)
	}
	before := w.l.clone()
	p := must(testRules.DryRun(w.l, w.now, caller, body))
	if !w.l.equal(before) {
		w.t.Fatalf("a dry run changed the ledger")
	}
	r := w.try(by, body)
	if p.Outcome != r.code.String() {
		w.t.Fatalf("the dry run says %s, and the ledger %s", p.Outcome, r.code)
	}
	if r.code == OK {
		c, _ := w.Contract(body.ContractID(r.index))
		want := string(must(strictjson.Marshal([]any{c, w.ContractSteps(c.ID, r.index-1, 1)[0]})))
		got := string(must(strictjson.Marshal([]any{p.Contract, p.Step})))
		if got = strings.ReplaceAll(got, fmt.Sprint(uint64(PreviewIndex)), fmt.Sprint(r.index)); got != want {
			w.t.Fatalf("the dry run says %s, and the ledger %s", got, want)
		}
	}
	return r
}

type authorityRow = struct {
	body Body
	want [len(speakers)]Code
}

// customRows prepares the world of worldOfCallers, and returns the rows for
// contracts, ratings and assets.
func customRows(w *world) []authorityRow {
	w.pass(Change{AdmitTemplate: puppetTemplate})
	withBank := w.puppetOffer(func(o *OpenContract) { o.Parties = map[string]string{"a": "bank", "b": "factory"} })
	proposed, active, concluded := w.do("bank", withBank), w.startContract(withBank), w.startContract(withBank)
	w.do("bank", pull(concluded, endsIt))
	w.do("factory", RegisterAsset{Asset: "factory/pallet"})
	w.do("bank", RegisterAsset{Asset: "bank/safe"})
	release := w.do("bank", ReleaseAsset{Asset: "bank/safe", To: "factory"})

	const ok, notAdmin, outsider, role = OK, CodeNotAdmin, CodeOutsider, CodeNeedsRole
	admins := [...]Code{ok, ok, notAdmin, notAdmin, notAdmin, outsider, notAdmin, outsider, notAdmin}
	delegates := func(other Code) [len(speakers)]Code {
		return [...]Code{ok, ok, role, role, role, other, other, other, other}
	}
	return []authorityRow{
		{withBank, admins},
		{JoinContract{Contract: proposed, Hash: withBank.Hash()}, admins},
		{pull(active, endsIt), delegates(outsider)},
		{CloseContract{active}, admins},
		{Rate{Deal: concluded, Stars: 3}, admins},
		{RegisterAsset{Asset: "factory/crate"}, delegates(CodeAssetNamespace)},
		{RecordAsset{Asset: "factory/pallet", Event: "weighed"}, [...]Code{ok, ok, ok, ok, ok, CodeNotHolder, CodeNotHolder, CodeNotHolder, CodeNotHolder}},
		{ReleaseAsset{Asset: "factory/pallet", To: "recycler"}, delegates(CodeNotHolder)},
		{ReceiveAsset{Asset: "bank/safe", Release: release}, delegates(CodeNotReceiver)},
		{CancelRelease{Asset: "bank/safe", Release: release}, delegates(CodeNotHolder)},
		{RetireAsset{Asset: "factory/pallet"}, delegates(CodeNotHolder)},
	}
}

// customCauses is causes for contracts, ratings and assets.
func customCauses() map[Code]func(*world) result {
	type cause = func(*world) result
	admitted := func(then cause) cause {
		return func(w *world) result { w.pass(Change{AdmitTemplate: puppetTemplate}); return then(w) }
	}
	open := func(alter func(*OpenContract)) cause {
		return admitted(func(w *world) result { return w.try("factory", w.puppetOffer(alter)) })
	}
	// on tries the last body on a new contract, after the others have taken effect.
	on := func(started bool, bodies func(id uint64) []Body) cause {
		return admitted(func(w *world) result {
			o := w.puppetOffer()
			id := w.do("factory", o)
			if started {
				w.do("recycler", JoinContract{Contract: id, Hash: o.Hash()})
			}
			return w.lastOf(bodies(id)...)
		})
	}
	pulled := func(outcome string) cause {
		return on(true, func(id uint64) []Body { return []Body{pull(id, outcome)} })
	}
	rated := func(member string) cause {
		return on(true, func(id uint64) []Body { return []Body{pull(id, endsIt), Rate{Deal: id, Member: member, Stars: 1}} })
	}
	const pallet = "factory/pallet"
	asset := func(bodies ...Body) cause {
		return func(w *world) result { return w.lastOf(append([]Body{RegisterAsset{Asset: pallet}}, bodies...)...) }
	}
	release := ReleaseAsset{Asset: pallet, To: "recycler"}
	return map[Code]cause{
		CodeTemplateExists:  admitted(propose(Change{AdmitTemplate: puppetTemplate})),
		CodeBadTemplate:     propose(Change{AdmitTemplate: &AdmitTemplate{Name: "other", Source: "other"}}),
		CodeUnknownTemplate: open(func(o *OpenContract) { o.Template = "other" }),
		CodeTemplateRetired: admitted(func(w *world) result {
			w.pass(Change{RetireTemplate: "puppet"})
			return w.try("factory", w.puppetOffer())
		}),
		CodeTemplateRefused: open(func(o *OpenContract) { o.Terms = Data{} }),
		CodeTemplateFailed:  pulled(`"panic"`),
		CodeBadPayment:      pulled(`{"accept":true,"payments":[{"from":"a","to":"b","amount":1}]}`),
		CodeBadGrant:        pulled(`{"accept":true,"grants":[{"to":"b","action":"read","topic":"factory/#"}]}`),
		CodeUnknownContract: say("factory", CloseContract{1}),
		CodeOutsider:        open(func(o *OpenContract) { o.Parties["a"], o.Topics = "bank", nil }),
		CodeNeedsRole:       say("factory/press", RegisterAsset{Asset: pallet}),
		CodeBadContractEnd:  open(func(o *OpenContract) { o.Until = o.Until.Add(MaxContractLife) }),
		CodeContractMismatch: admitted(func(w *world) result {
			return w.try("recycler", JoinContract{Contract: w.do("factory", w.puppetOffer())})
		}),
		CodeAlreadyJoined:      on(false, func(id uint64) []Body { return []Body{JoinContract{Contract: id}} }),
		CodeContractNotStarted: on(false, func(id uint64) []Body { return []Body{pull(id, endsIt)} }),
		CodeContractOver:       on(true, func(id uint64) []Body { return []Body{pull(id, endsIt), pull(id, endsIt)} }),
		CodeContractMoved:      on(true, func(id uint64) []Body { return []Body{CallContract{Contract: id, Event: "pull", After: id}} }),
		CodeAlreadyClosing:     on(true, func(id uint64) []Body { return []Body{CloseContract{id}, CloseContract{id}} }),

		CodeSignatureVoid: func(w *world) result {
			asset()(w)
			released := w.do("factory#admin", release)
			w.do("factory", RevokeKey{Key: idOf("factory#admin")})
			return w.try("recycler", ReceiveAsset{Asset: pallet, Release: released})
		},

		CodeTooManyTemplates: func(w *world) result {
			another := Propose{Change: Change{AdmitTemplate: &AdmitTemplate{Name: "another", Source: "puppet"}}}
			for range MaxOpenTemplates {
				w.do("factory", another)
			}
			w.wait(DefaultVotingPeriod)
			for range MaxOpenTemplates {
				w.do("factory", another)
			}
			w.do("recycler", another)
			return w.try("factory", another)
		},

		CodeUnknownDeal:  say("factory", Rate{Deal: 1, Stars: 1}),
		CodeNotConcluded: on(false, func(id uint64) []Body { return []Body{CloseContract{id}, Rate{Deal: id, Stars: 1}} }),
		CodeSelfRating:   rated("factory"),
		CodeRateWhom:     rated("bank"),
		CodeAlreadyRated: on(true, func(id uint64) []Body {
			return []Body{pull(id, endsIt), Rate{Deal: id, Stars: 1}, Rate{Deal: id, Member: "recycler", Stars: 5}}
		}),

		CodeAssetExists:      asset(RetireAsset{Asset: pallet}, RegisterAsset{Asset: pallet}),
		CodeAssetNamespace:   say("recycler", RegisterAsset{Asset: pallet}),
		CodeUnknownAsset:     say("factory", release),
		CodeAssetRetired:     asset(RetireAsset{Asset: pallet}, release),
		CodeNotHolder:        after(asset(), say("recycler", release)),
		CodeAlreadyHolder:    asset(ReleaseAsset{Asset: pallet, To: "factory"}),
		CodeReleasePending:   asset(release, ReleaseAsset{Asset: pallet, To: "bank"}),
		CodeBadReleasePeriod: asset(ReleaseAsset{Asset: pallet, To: "bank", Expires: founding}),
		CodeNoRelease:        after(asset(release), say("recycler", ReceiveAsset{Asset: pallet, Release: 1})),
		CodeNotReceiver: func(w *world) result {
			return w.try("bank", ReceiveAsset{Asset: pallet, Release: asset(release)(w).index})
		},
		CodeFutureObservation: asset(RecordAsset{Asset: pallet, Event: "seen", Observation: Observation{At: founding.AddDate(1, 0, 0)}}),
	}
}

// lastOf has factory say each body, and returns what comes of the last.
func (w *world) lastOf(bodies ...Body) result {
	w.t.Helper()
	for _, body := range bodies[:len(bodies)-1] {
		w.do("factory", body)
	}
	return w.try("factory", bodies[len(bodies)-1])
}

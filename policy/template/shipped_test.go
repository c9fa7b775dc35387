package template_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/policy/template"
)

// play follows a script. A step is a wait such as "5h", "close", or a role and
// its event, with a "!" if the template must refuse it.
func (l *ledger) play(id uint64, script string) {
	l.t.Helper()
	c, _ := l.Contract(id)
	for step := range strings.SplitSeq(script, ", ") {
		role, event, isEvent := strings.Cut(strings.TrimSuffix(step, "!"), " ")
		switch {
		case step == "close":
			l.do("carrier", contracts.CloseContract{Contract: id})
		case !isEvent:
			l.now = l.now.Add(must(time.ParseDuration(step)))
		case strings.HasSuffix(step, "!"):
			l.expect(contracts.CodeTemplateRefused, c.Offer.Parties[role], contracts.CallContract{Contract: id, Event: event})
		default:
			l.do(c.Offer.Parties[role], contracts.CallContract{Contract: id, Event: event})
		}
	}
}

// sale is due in 10 hours, and each hour of lateness costs 7 of a bond of 30.
func (l *ledger) sale(changes ...string) contracts.OpenContract {
	terms := fmt.Sprintf(`{"price":100,"due_time":%d,"penalty":7,"period_seconds":3600,"review_seconds":7200}`, l.now.Add(10*time.Hour).Unix())
	o := l.offer("delivery", map[string]string{"buyer": "recycler", "seller": "factory", "arbiter": "carrier"}, data("%s", strings.NewReplacer(changes...).Replace(terms)))
	o.Deposits = map[string]contracts.Credits{"buyer": 100, "seller": 30}
	return o
}

func deliveries(l *ledger) {
	for _, c := range []struct {
		script string
		earned contracts.Credits
	}{
		{"10h, seller deliver, 1h, buyer confirm", 100},
		{"10h1s, seller deliver, 50h, buyer confirm", 93},
		{"12h, buyer confirm", 86},
		{"40h, seller deliver, buyer confirm", 70},
		{"buyer deliver!, seller confirm!, seller claim!, buyer haggle!, seller deliver, seller deliver!, 1h59m, seller claim!, 1m, buyer dispute!, seller claim", 100},
		{"14h, buyer cancel!, 1s, seller cancel!, buyer cancel", -30},
		{"seller deliver, 20h, buyer cancel!, 80h, close", 100},
		{"98h1s, seller deliver!, 2h, close", -30},
		{"seller deliver, buyer dispute, 20h, seller claim!, seller uphold!, buyer void!, arbiter uphold", 100},
		{"seller deliver, buyer dispute, arbiter void, 11h, seller deliver, buyer confirm", 93},
		{"seller deliver, buyer dispute, 100h, close", 0},
	} {
		before := l.Account("factory").Balance
		l.play(l.start(l.sale()), c.script)
		if seller, buyer := l.Account("factory"), l.Account("recycler"); seller.Balance-before != c.earned || seller.Escrow+buyer.Escrow != 0 {
			l.t.Errorf("%s: the seller earned %d, want %d; the accounts are %+v and %+v", c.script, seller.Balance-before, c.earned, seller, buyer)
		}
	}
	for _, change := range [][]string{{":100", ":99"}, {":7,", ":31,"}, {":3600", ":0"}, {"penalty", "penality"}, {"{", `{"discount":5,`}, {":7200", ":720000"}} {
		l.expect(contracts.CodeTemplateRefused, "factory", l.sale(change...))
	}
	for _, change := range [][]string{{":7,", `:"7",`}, {":7200", ":9223372036854775807"}} {
		l.expect(contracts.CodeTemplateFailed, "factory", l.sale(change...))
	}
}

func authorisations(l *ledger) {
	offer := func(terms string) contracts.OpenContract {
		o := l.offer("authorisation", map[string]string{"owner": "factory", "holder": "recycler"}, data("%s", terms))
		o.Topics = []string{"factory/bins/#", "recycler/trucks"}
		return o
	}
	for _, c := range []struct {
		script  string
		granted bool
	}{
		{"59m, holder suspend!, owner resume!, holder extend!", true},
		{"owner suspend, owner suspend!, holder resume!", false},
		{"owner suspend, 30m, owner resume", true},
		{"owner suspend, 30m, owner resume, 30m", false},
		{"holder end", false},
	} {
		l.now = l.now.Add(time.Hour) // The grant before runs out.
		began := l.now
		id := l.start(offer(`{"topic":"factory/bins/#","action":"read","valid_seconds":3600}`))
		l.play(id, c.script)
		want := contracts.ContractGrant{Contract: id, Member: "recycler", Action: "read", Topic: "factory/bins/#", Until: began.Add(time.Hour)}
		if got := l.ContractGrants(l.now); (len(got) == 1 && got[0] == want) != c.granted || !c.granted && len(got) > 0 {
			l.t.Errorf("%s: the grants are %v", c.script, got)
		}
	}
	l.start(offer(`{"topic":"factory/bins/#","action":"write"}`))
	for _, terms := range []string{
		`{}`, `{"topic":"factory/#","action":"read"}`, `{"topic":"recycler/trucks","action":"read"}`, `{"topic":"factory/bins/#","action":"own"}`,
		`{"topic":"factory/bins/#","action":"read","valid":60}`, `{"topic":"factory/bins/#","action":"read","valid_seconds":0}`,
	} {
		l.expect(contracts.CodeTemplateRefused, "factory", offer(terms))
	}
}

func TestDelivery(t *testing.T)      { deliveries(newLedger(t)) }
func TestAuthorisation(t *testing.T) { authorisations(newLedger(t)) }

// language logs what the evaluator makes of every case of the tests beside it.
func language(l *ledger) {
	for _, rules := range template.Inadmissible() {
		if admit := (&contracts.AdmitTemplate{Name: "bad", Source: rules}); contracts.CheckSource(rules) == nil {
			l.expect(contracts.CodeBadTemplate, "factory", contracts.Propose{Change: contracts.Change{AdmitTemplate: admit}})
		}
	}
	for i, c := range template.Meanings() {
		// The case's outcome becomes the contract's state, and its input the event's data.
		source := strings.NewReplacer("outcome", "result", "input", "sample").Replace(c.Source) + `
sample := input.data
outcome := {"accept": true} if { input.event == "start" } else := {"accept": true, "state": {"result": result}}`
		name := fmt.Sprint("case-", i)
		l.pass(contracts.Change{AdmitTemplate: &contracts.AdmitTemplate{Name: name, Source: source}})
		id := l.start(l.offer(name, map[string]string{"a": "factory", "b": "recycler"}, contracts.Data{}))
		l.expect(c.Code, "factory", contracts.CallContract{Contract: id, Event: "run", Data: data("%s", template.Sample)})
	}
}

// golden is a log, and a hash of the contracts that it leads to. Entries hold only
// codes, so without the hash a change of a value could pass.
type golden struct {
	Contracts contracts.Digest
	Log       [][]byte
}

func contractsHash(v contracts.View) contracts.Digest {
	var all []any
	for _, c := range v.Contracts("", 0, 1000) {
		all = append(all, c.ID, c.Status, c.State, c.Escrow, len(c.Grants))
		for _, g := range c.Grants {
			all = append(all, g.Member, g.Action, g.Topic, g.Until)
		}
		for _, step := range v.ContractSteps(c.ID, 0, 1000) {
			for _, p := range step.Payments {
				all = append(all, step.Index, p.From, p.To, p.Amount)
			}
		}
	}
	return sha256.Sum256(must(strictjson.Marshal(all)))
}

var writeGolden = flag.Bool("write-golden", false, "write the golden log if it is missing")

// The golden log was written with OPA v1.22.4. A release under which it does not
// replay would split the ledger, and must not be used: the log is never rewritten.
func TestGoldenReplay(t *testing.T) {
	const path = "testdata/templates-1.json.gz"
	if _, err := os.Stat(path); *writeGolden && err != nil {
		l := newLedger(t)
		deliveries(l)
		authorisations(l)
		language(l)
		var file bytes.Buffer
		packer := gzip.NewWriter(&file)
		must(0, json.NewEncoder(packer).Encode(golden{contractsHash(l.View), l.store.log}))
		must(0, packer.Close())
		must(0, os.WriteFile(path, file.Bytes(), 0o644))
	}
	var want golden
	must(0, json.NewDecoder(must(gzip.NewReader(bytes.NewReader(must(os.ReadFile(path)))))).Decode(&want))
	warm := template.New()
	for name, evaluator := range map[string]func() contracts.Evaluator{
		"one evaluator":         func() contracts.Evaluator { return warm },
		"a new one every entry": func() contracts.Evaluator { return template.New() },
	} {
		store := newMemory()
		for store.Size() < uint64(len(want.Log)) {
			if _, err := (contracts.Rules{Templates: evaluator()}).Replay(store, want.Log[store.Size():]); err != nil {
				t.Fatalf("with %s: %v", name, err)
			}
		}
		if contractsHash(contracts.View{State: store}) != want.Contracts {
			t.Errorf("with %s, the log leads to other states, payments or grants", name)
		}
	}
}

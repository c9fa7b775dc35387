package cxl_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/tap/cxl"
)

const everyField = `{"act":"cfp","sender":{"name":"a","addresses":["x"],"user-defined":{"k":[1]}},"receiver":[{"name":"b"},{"name":"c"}],` +
	`"reply-to":{"name":"d"},"language":"json","encoding":"utf-8","ontology":["scrap"],"protocol":"fipa-contract-net",` +
	`"content":{"tonnes":12},"conversation-id":"c1","reply-with":"r2","in-reply-to":"r1","reply-by":"2030-01-02T15:04:05Z"}`

func TestEveryFieldSurvives(t *testing.T) {
	m, err := cxl.Parse([]byte(everyField))
	if err != nil {
		t.Fatal(err)
	}
	if again, err := m.Marshal(); err != nil || string(again) != everyField {
		t.Errorf("got %s, %v", again, err)
	}
}

func TestAllTwentyTwoActs(t *testing.T) {
	acts := strings.Fields(`accept-proposal agree cancel cfp confirm disconfirm failure inform inform-if inform-ref
		not-understood propagate propose proxy query-if query-ref refuse reject-proposal request request-when request-whenever subscribe`)
	for _, act := range acts {
		for _, spelling := range []string{act, strings.ToUpper(act)} {
			if m, err := cxl.Parse(fmt.Appendf(nil, `{"act":%q}`, spelling)); err != nil || string(m.Act) != act {
				t.Errorf("%s: %v, %v", spelling, m, err)
			}
		}
	}
}

func TestRefusalsNameTheFault(t *testing.T) {
	for members, want := range map[string]string{
		`"language":"x"`:                                 "no act",
		`"act":"shout"`:                                  "not a FIPA performative",
		`"act":"İnform"`:                                 "not a FIPA performative",
		`"act":"inform","act":"cancel"`:                  "act",
		`"act":"inform","priority":1`:                    "priority",
		`"act":"inform","Sender":{"name":"a"}`:           "Sender",
		`"act":"inform","sender":"a"`:                    "sender",
		`"act":"inform","sender":{"name":"a","age":1}`:   "age",
		`"act":"inform","receiver":{"name":"a"}`:         "receiver",
		`"act":"inform","receiver":[{"name":"a"},{}]`:    "receiver 2 has no name",
		`"act":"inform","reply-to":{"addresses":["x"]}`:  "reply-to has no name",
		`"act":"inform","ontology":"scrap"`:              "ontology",
		`"act":"inform","reply-by":"tomorrow"`:           "reply-by",
		`"act":"inform","content":{"price":1,"price":2}`: "price",
	} {
		body := []byte(`{"conversation-id":"c",` + members + `}`)
		if _, err := cxl.Parse(body); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want mention of %q", members, err, want)
		}
		if id := cxl.Conversation(body); id != "" {
			t.Errorf("%s: recognised as conversation %q", members, id)
		}
	}
	if _, err := (&cxl.Message{Act: cxl.Inform, Content: json.RawMessage("{")}).Marshal(); err == nil {
		t.Error("content that is not JSON was written")
	}
}

func TestConversationWhicheverFieldComesFirst(t *testing.T) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal([]byte(everyField), &members); err != nil || len(members) != reflect.TypeFor[cxl.Message]().NumField() {
		t.Fatalf("the sample has %d members: %v", len(members), err)
	}
	for first := range members {
		body := fmt.Sprintf("\uFEFF \r\n{\r\n\t%q: %s", first, members[first])
		for name, value := range members {
			if name != first {
				body += fmt.Sprintf(",%q:%s", name, value)
			}
		}
		if id := cxl.Conversation([]byte(body + "}\r\n")); id != "c1" {
			t.Errorf("with %s first: got %q", first, id)
		}
	}
	if id := cxl.Conversation([]byte(`{"conversatio\u006e-id":"c1","act":"agree"}`)); id != "c1" {
		t.Errorf("with an escaped name: got %q", id)
	}
}

func TestLongConversationIDsFitAnEntry(t *testing.T) {
	long := strings.Repeat("é", entry.MaxField)
	id := cxl.Conversation(fmt.Appendf(nil, `{"act":"agree","conversation-id":%q}`, long))
	if id != cxl.LoggedID(long) || len(id) > entry.MaxField || id == cxl.LoggedID(long+"x") {
		t.Errorf("got %q", id)
	}
}

func TestOtherBodiesCostNoAllocation(t *testing.T) {
	for _, text := range []string{"", "{", `{"`, "{}", "[1]", "\x00\xff", `{"result":21.5,"act":"inform"}`, `{"` + strings.Repeat("x", 1<<20)} {
		body := []byte(text)
		if allocations := testing.AllocsPerRun(10, func() {
			if cxl.Conversation(body) != "" {
				t.Errorf("%.20q was recognised", body)
			}
		}); allocations != 0 {
			t.Errorf("%.20q: %v allocations", body, allocations)
		}
	}
}

func ExampleMessage_Reply() {
	call, err := cxl.Parse([]byte(`{"act":"cfp","sender":{"name":"buyer"},"conversation-id":"scrap-2041","reply-with":"q1"}`))
	if err != nil {
		panic(err)
	}
	offer := call.Reply(cxl.Propose, cxl.Agent{Name: "seller"})
	offer.Content = json.RawMessage(`{"price":310}`)
	body, err := offer.Marshal()
	if err != nil {
		panic(err)
	}
	fmt.Printf("%s\n%s\n", body, cxl.Conversation(body))
	// Output:
	// {"act":"propose","sender":{"name":"seller"},"receiver":[{"name":"buyer"}],"content":{"price":310},"conversation-id":"scrap-2041","in-reply-to":"q1"}
	// scrap-2041
}

func TestLongListsAreRefusedBeforeTheyAreDecoded(t *testing.T) {
	const start = `{"act":"cfp","conversation-id":"c",`
	crowd := []byte(start + `"receiver":[` + strings.Repeat(`{"name":"a"},`, cxl.MaxItems) + `{"name":"a"}]}`)
	var err error
	if allocations := testing.AllocsPerRun(1, func() { _, err = cxl.Parse(crowd) }); err == nil || allocations > 20 {
		t.Errorf("%v, after %v allocations", err, allocations)
	}
	if text := start + `"content":"` + strings.Repeat(`\",`, 2*cxl.MaxItems) + `"}`; cxl.Conversation([]byte(text)) != "c" {
		t.Error("commas in a string were counted")
	}
}

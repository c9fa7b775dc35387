package payload_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc"
	"github.com/counterfoil/counterfoil/policy/payload"
	"github.com/counterfoil/counterfoil/policy/translate"
)

const (
	room = `{"id":"urn:ngsi-ld:Room:1","type":"Room","temp":{"type":"Property","value":21.54},"secret":{"type":"Property","value":"hunter2"}}`
	pack = `[{"bn":"urn:ngsi-ld:Room:1:","bt":1900000000,"n":"temp","v":21.54},{"n":"secret","vs":"hunter2"}]`
)

func TestTranslateRule(t *testing.T) {
	const toSenML, fromSenML = "translate: {from: ngsi-ld, to: senml}", "translate: {from: senml, to: senml}"
	for _, c := range []struct{ rules, input, want string }{
		{toSenML, room, `[{"bn":"urn:ngsi-ld:Room:1:","n":"temp","v":21.54},{"n":"secret","vs":"hunter2"}]`},
		{toSenML + "\ndrop: [secret]\nround: {temp.value: 1}\nadd: {licence: CC0}", room, `[{"bn":"urn:ngsi-ld:Room:1:","n":"temp","v":21.5},{"n":"licence","vs":"CC0"}]`},
		{fromSenML + "\nkeep: [id, type, temp]", pack, `[{"bn":"urn:ngsi-ld:Room:1:","n":"temp","t":1900000000,"v":21.54}]`},
		{fromSenML + "\nwhen: temp.value > 30", pack, "withheld"},
		{fromSenML + "\nnarrow: n == 'x'", pack, "withheld"},
		{fromSenML + "\nkeep: [temp]", pack, "error: keep needs id and type"},
		{fromSenML + "\nschema: {type: array}\nkeep: [id, type, temp.value]", pack, `[{"bn":"urn:ngsi-ld:Room:1:","n":"temp","v":21.54}]`},
		{"translate: {from: ngsi-ld, to: ngsiv2, key_values: true}\ndrop: [temp]\nseal: {secret: 'r:x'}", room, `{"id":"urn:ngsi-ld:Room:1","type":"Room","secret":"r:x|/secret|\"hunter2\""}`},
		{toSenML, `{"id":"urn:ngsi-ld:Room:1","type":"Room","a":1,"b":[1]}`, "error: translate: /b: a SenML value is"},
		{"translate: {from: ngsi-ld, to: senml, lossy: true}", `{"id":"urn:ngsi-ld:Room:1","type":"Room","a":1,"b":[1]}`, `[{"bn":"urn:ngsi-ld:Room:1:","n":"a","v":1}]`},
		{fromSenML, `[{"n":"a","v":"1"}]`, "error: translate: /0/v: v must be a number"},

		// A field that is merely absent is no fault, nor is one that another rule has removed.
		{toSenML + "\ndrop: [secret, absent]", room, `[{"bn":"urn:ngsi-ld:Room:1:","n":"temp","v":21.54}]`},
		{toSenML + "\nkeep: [id, type, temp]\ndrop: [secret]", room, `[{"bn":"urn:ngsi-ld:Room:1:","n":"temp","v":21.54}]`},
		// One that is named in the wrong format's terms is.
		{toSenML + "\nseal: {secret: 'r:x'}", room, "error: seal: secret is in the message as ngsi-ld"},
		{fromSenML + "\ndrop: [vs]", pack, "error: drop: vs is in the message as senml"},
		{"translate: {from: ngsiv2, to: ngsi-ld}\ndrop: [a.metadata.by]", `{"id":"r","type":"R","a":{"value":1,"metadata":{"by":{"value":"ann"}}}}`, "error: as ngsiv2"},
	} {
		got := outcome(t, must(t, c.rules), c.input)
		if reason, isError := strings.CutPrefix(c.want, "error: "); got != c.want && (!isError || !strings.HasPrefix(got, "error: ") || !strings.Contains(got, reason)) {
			t.Errorf("%s\n got %s\nwant %s", c.rules, got, c.want)
		}
	}
}

// In any pair of formats, and wherever the rule stands, the value does not arrive.
func TestTranslationCarriesNothingPastAFilter(t *testing.T) {
	formats := []translate.Format{translate.NGSILD, translate.NGSIv2, translate.SenML, translate.OneM2M}
	for _, from := range formats {
		source, err := translate.Translate([]byte(room), translate.Options{From: translate.NGSILD, To: from})
		if err != nil {
			t.Fatal(err)
		}
		for _, to := range formats {
			rule := fmt.Sprintf("translate: {from: %s, to: %s}", from, to)
			if got := outcome(t, must(t, rule), string(source.JSON)); !strings.Contains(got, "hunter2") {
				t.Fatalf("%s, with no filter, gives %s", rule, got)
			}
			for _, filter := range []string{"drop: [secret]", "replace: {secret.value: x}", "keep: [id, type, temp]"} {
				for i, shape := range []string{"{%s, %s}", "[{%s}, {%s}]", "[{%[2]s}, {%[1]s}]"} {
					rules := fmt.Sprintf(shape, rule, filter)
					got := outcome(t, must(t, rules), string(source.JSON))
					if strings.Contains(got, "hunter2") || i == 0 && !strings.Contains(got, "21.54") {
						t.Errorf("%s gives %s", rules, got)
					}
				}
			}
		}
	}
}

func TestTranslateRuleKnowsTheMessage(t *testing.T) {
	rules := must(t, "translate: {from: sensorthings, to: senml}")
	sent := payload.Message{Payload: []byte(`{"result":22}`), Topic: "city/v1.1/Datastreams(7)/Observations"}
	if result, err := rules.Apply(sent, nil); err != nil || string(result.Payload) != `[{"bn":"urn:ngsi-ld:Datastream:7:","n":"result","v":22}]` {
		t.Errorf("got %s, %v", result.Payload, err)
	}
	sent.Sealed = true
	if _, err := rules.Apply(sent, nil); err == nil || !strings.Contains(err.Error(), "would not open") {
		t.Errorf("moving sealed fields: %v", err)
	}
}

func TestProofsSurviveOnlyInNGSILD(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	private, err := pki.GenerateKey("Ed25519")
	check(err)
	key, err := pki.NewSigner(private)
	check(err)
	fragment, err := doc.SignAttributes([]byte(room), key, doc.Options{})
	check(err)
	var verifier doc.Verifier
	signed, err := verifier.Merge(t.Context(), []doc.Fragment{{JSON: fragment}}, key, doc.Options{})
	check(err)

	view := outcome(t, must(t, "translate: {from: ngsi-ld, to: ngsi-ld}\ndrop: [secret]"), string(signed))
	report, err := verifier.Verify(t.Context(), []byte(view))
	check(err)
	if len(report.Attributes) != 1 || report.Attributes[0].Attribute != "temp" || fmt.Sprint(report.Attributes[0].Code) != "signature-verified" {
		t.Errorf("%s gets %+v", view, report)
	}
	if got := outcome(t, must(t, "translate: {from: ngsi-ld, to: ngsiv2}"), string(signed)); !strings.Contains(got, "a proof holds only") {
		t.Errorf("losing proofs gives %s", got)
	}
	const bare = `{"id":"urn:ngsi-ld:Room:1","type":"Room","temp":{"type":"Number","value":21.54}}`
	if got := outcome(t, must(t, "translate: {from: ngsi-ld, to: ngsiv2, lossy: true}\ndrop: [secret]"), string(signed)); got != bare {
		t.Errorf("with the loss allowed, got %s", got)
	}
}

func TestBadTranslateRules(t *testing.T) {
	for rules, want := range map[string]string{
		`translate: senml`:                                                    "it takes two formats",
		`translate: {from: senml}`:                                            "one to translate to",
		`translate: {from: senml, to: xml}`:                                   `"xml" is not a format`,
		`translate: {from: senml, to: senml, x: 1}`:                           `unknown member "/x"`,
		`{translate: {from: senml, to: sensorthings}, drop: [a]}`:             "read but not written",
		`[{seal: {a: "r:x"}}, {translate: {from: ngsiv2, to: ngsi-ld}}]`:      "must come before seal",
		`translate: {from: senml, to: ngsi-ld, mapping: {unit: "degrees C"}}`: "not a UN/CEFACT code",
	} {
		if _, err := compile(rules); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", rules, err)
		}
	}
	if warnings := must(t, "translate: {from: senml, to: senml}\nwhen: a.value > 1\ndrop: [a]").Warnings(); len(warnings) != 1 {
		t.Errorf("a condition on a dropped field gives the warnings %q", warnings)
	}
}

// Taken out of their mapping, the same rules in the same order would filter another form.
func TestSplittingATranslationIsNoNarrowing(t *testing.T) {
	const rule, filter = `"translate":{"from":"senml","to":"senml"}`, `"drop":["secret"]`
	for proposed, want := range map[string]bool{
		`[{` + rule + `,` + filter + `},{"narrow":"v > 1"}]`:                  true,
		`[{` + rule + `},{` + filter + `},{` + rule + `},{"narrow":"v > 1"}]`: false,
	} {
		a := contracts.Agreement{Consumer: "recycler", Version: 1, Terms: contracts.Terms{Rules: []byte(`{` + rule + `,` + filter + `}`)}}
		a.Pending = &contracts.Pending{By: "recycler", Amendment: &contracts.Terms{Rules: []byte(proposed)}}
		if _, got := payload.Narrowing(a); got != want {
			t.Errorf("%s: narrowing is %v", proposed, got)
		}
	}
}

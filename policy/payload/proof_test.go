package payload_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc"
	"github.com/counterfoil/counterfoil/policy/payload"
)

func sure[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// With a signature in hand, a consumer could try each likely value until it held.
func TestAProofGivesAwayNothingThatIsHidden(t *testing.T) {
	const entity = `{"id":"urn:ngsi-ld:Flat:12b","type":"Flat","temp":{"type":"Property","value":21.54,"by":{"type":"Property","value":"Ayşe"},
		"modifiedAt":"2031-03-04T14:30:00Z"},"door":[{"type":"Property","value":{"createdAt":"2031-03-04T14:30:00Z"}}]}`
	key := sure(pki.NewSigner(sure(pki.GenerateKey("Ed25519"))))
	attributes := string(sure(doc.SignAttributes([]byte(entity), key, doc.Options{})))
	whole := string(sure(doc.Sign([]byte(entity), key, doc.Options{})))
	both := string(sure(doc.Sign([]byte(attributes), key, doc.Options{})))
	const temp, door = "/temp/ngsildproof", "/door/0/ngsildproof"
	for _, c := range []struct {
		rules, input, removed string
		left                  int
	}{
		{"drop: [temp]", attributes, "", 1},
		{"drop: [temp.modifiedAt]", attributes, "", 2},
		{"add: {licence: CC0}", both, "", 3},
		{"rego: 'output := input'", both, "", 3},
		{"translate: {from: ngsi-ld, to: ngsi-ld}\ndrop: [door]", attributes, "", 1},
		{"seal: {temp: 'r:x'}", attributes, "", 2},
		{"seal: {temp: 'r:x', proof: 'r:x'}", whole, "", 1},

		{"round: {temp.value: 0}", attributes, temp, 1},
		{"drop: [temp.by]", attributes, temp, 1},
		{"keep: [id, type, temp.value, temp.ngsildproof]", attributes, temp, 0},
		{"seal: {temp.value: 'r:x'}", attributes, temp, 1},
		{"drop: [door.value.createdAt]", attributes, door, 1},
		{"replace: {id: 'urn:flat'}", attributes, door + " " + temp, 0},
		{"drop: [id]", attributes, door + " " + temp, 0},
		{"seal: {type: 'r:x'}", attributes, door + " " + temp, 0},
		{`rego: 'output := json.remove(input, ["temp/by"])'`, attributes, temp, 1},
		{"translate: {from: ngsi-ld, to: ngsi-ld}\ndrop: [temp.by]", attributes, temp, 1},
		{"drop: [data.temp.by]", `{"data":[` + attributes + `]}`, "/data/0" + temp, 1},
		{"drop: [temp]", whole, "/proof", 0},
		{"translate: {from: onem2m, to: ngsi-ld}\ndrop: [reading.value.temp]",
			`{"m2m:cnt":{"rn":"a","m2m:cin":{"cnf":"application/json:0","con":` + string(sure(json.Marshal(whole))) + `}}}`, "/reading/value/proof", 0},
		{"drop: [temp]", strings.Replace(whole, `"proof"`, `"pr\u006fof"`, 1), "/proof", 0},
		{"seal: {temp: 'r:x'}", whole, "/proof", 0},
		{"drop: [temp.by]", both, temp + " /proof", 1},
	} {
		result, err := must(t, c.rules).Apply(payload.Message{Payload: []byte(c.input)}, showSealed)
		var removed []string
		for _, loss := range result.Losses {
			removed = append(removed, loss.Path)
		}
		if err != nil || strings.Join(removed, " ") != c.removed || strings.Count(string(result.Payload), "proofValue") != c.left {
			t.Errorf("%s: %v; removed %q, and left %s", c.rules, err, removed, result.Payload)
		}
	}
	if got := outcome(t, must(t, "replace: {id: 'urn:flat'}\nnarrow: temp.ngsildproof.entityIdSealed matches '12b'"), attributes); got != "withheld" {
		t.Errorf("a consumer's condition read the id in a proof: %s", got)
	}
	const spirits = `{"proof":{"value":80},"price":9}`
	if got := outcome(t, must(t, "drop: [price]"), spirits); got != `{"proof":{"value":80}}` {
		t.Errorf("a field that is only named proof: %s", got)
	}
}

package translate_test

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/policy/translate"
)

const (
	ld, v2, senml, m2m, sta = translate.NGSILD, translate.NGSIv2, translate.SenML, translate.OneM2M, translate.SensorThings

	core = `"https://uri.etsi.org/ngsi-ld/v1/ngsi-ld-core-context-v1.8.jsonld"`
)

var now = time.Date(2031, 3, 4, 14, 30, 0, 0, time.UTC)

// expand lets the cases below abbreviate.
var expand = strings.NewReplacer(
	"CORE", `"@context":[`+core+`]`,
	"LOCAL", `"@context":[{"foil-local-id":"urn:ngsi-ld:"},`+core+`]`,
	"ROOM", `"id":"urn:ngsi-ld:Room:1","type":"Room"`,
	"PROP", `"type":"Property","value"`,
	"NOW", `"observedAt":"2031-03-04T14:30:00Z"`,
	"PROOF", `{"type":"DataIntegrityProof","verificationMethod":"did:key:z","proofValue":"z1"}`,
).Replace

// An example gives a result, or "error: " and the start of one, and the paths of the losses.
type example struct {
	from, to    translate.Format
	input, want string
	lost        string
	with        string // A mapping, a topic or "key-values".
}

func (e example) options(t testing.TB) translate.Options {
	o := translate.Options{From: e.from, To: e.to, Now: now, KeyValues: e.with == "key-values"}
	if strings.HasPrefix(e.with, "{") {
		if err := strictjson.Unmarshal([]byte(e.with), &o.Mapping); err != nil {
			t.Fatal(err)
		}
	} else if !o.KeyValues {
		o.Topic = e.with
	}
	return o
}

func check(t *testing.T, examples []example) {
	for _, e := range examples {
		result, err := translate.Translate([]byte(expand(e.input)), e.options(t))
		got, want := string(result.JSON), expand(e.want)
		if err != nil {
			got = "error: " + err.Error()
		}
		var lost []string
		for _, loss := range result.Losses {
			lost = append(lost, "#"+loss.Path)
		}
		if got != want && (err == nil || !strings.HasPrefix(got, want)) || strings.Join(lost, " ") != e.lost {
			t.Errorf("%s to %s: %s\n got %s\nwant %s\nlost %q, want %s", e.from, e.to, e.input, got, want, result.Losses, e.lost)
		}
	}
}

var senmlExamples = []example{
	{senml, senml, `[{"bn":"d:","bt":1.9e9,"bv":0.1,"bs":10,"bu":"W","n":"a","v":0.2,"t":0.1,"s":1},{"n":"b","u":"V","t":-5},{"bv":0,"bs":0,"n":"c","v":1.50e1,"s":2.0,"ut":5,"t":1}]`,
		`[{"n":"d:b","u":"V","t":1899999995,"v":0.1,"s":10},{"n":"d:a","u":"W","t":1900000000.1,"v":0.3,"s":11},{"n":"d:c","u":"W","t":1900000001,"v":1.50e1,"s":2.0,"ut":5}]`, "", ""},
	{senml, senml, `[{"bn":"d","bver":5},{"t":-0.5,"vb":true,"x":[1],"bx":1}]`, `[{"bver":5,"n":"d","t":1930400999.5,"vb":true,"x":[1]}]`, "#/1/bx", ""},
	{senml, senml, `[{"n":"a","t":268435456,"v":12345678901234567890.0},{"n":"a","t":268435455,"v":1}]`,
		`[{"n":"a","t":268435456,"v":12345678901234567890.0},{"n":"a","t":2198836455,"v":1}]`, "", ""},
	{senml, ld, `[{"bn":"urn:dev:ow:1:","n":"t","u":"Cel","v":23.10},{"n":"h","u":"%RH","v":4,"t":1900000000.123456789012}]`,
		`{"id":"urn:dev:ow:1","type":"Device","h":{PROP:4,"unitCode":"P1","observedAt":"2030-03-17T17:46:40.123456789012Z","senml":{PROP:{"u":"%RH"}}},"t":{PROP:23.10,"unitCode":"CEL",NOW},CORE}`, "", ""},
	{senml, ld, `[{"n":"urn:dev:ow:a0e2","u":"Cel","v":1}]`, `{"id":"urn:dev:ow:a0e2","type":"Device","temperature":{PROP:1,"unitCode":"CEL",NOW,"senml":{PROP:{"n":"{id}"}}},CORE}`, "", ""},
	{senml, ld, `[{"n":"d:e","u":"W","s":5}]`, `{"id":"urn:ngsi-ld:Device:d","type":"Device","e":{PROP:5,NOW,"senml":{PROP:{"label":"s","u":"W"}}},LOCAL}`, "", ""},
	{senml, ld, `[{"n":"sıcaklık","v":1}]`, `{"id":"urn:ngsi-ld:Device:unnamed","type":"Device","sıcaklık":{PROP:1,NOW,"senml":{PROP:{"n":"{attribute}"}}},LOCAL}`, "#/0", ""},
	{senml, ld, `[{"n":"d:type","vs":"x"}]`, `{"id":"urn:ngsi-ld:Device:d","type":"Device","type_":{PROP:"x",NOW},LOCAL}`, "#/0", ""},
	{senml, ld, `[{"n":"hub:7:in:t","v":1},{"n":"b:t","v":2}]`,
		`[{ROOM,"in:t":{PROP:1,NOW,"unitCode":"CEL"},"@context":["https://e.example/c",` + core + `]},{"id":"urn:x:b","type":"Meter","t":{PROP:2,NOW},"@context":["https://e.example/c",` + core + `]}]`, "",
		`{"id":"urn:x:{name}","type":"Meter","context":["https://e.example/c"],"entities":{"hub:7":{"id":"urn:ngsi-ld:Room:1","type":"Room","unit":"CEL"}}}`},
	{ld, senml, `{ROOM,"t":1}`, `[{"bn":"hub:7:","n":"t","v":1}]`, "", `{"entities":{"hub:7":{"id":"urn:ngsi-ld:Room:1","type":"Room"}}}`},
	{senml, ld, `[{"n":"a:t","v":1},{"n":"b:t","v":2}]`, `error: /1: the mapping's id would mix`, "", `{"id":"urn:x:1"}`},
	{ld, senml, `{ROOM,"p":{PROP:4.40,"unitCode":"KWT","observedAt":"2031-03-04T16:30:00.250+02:00"},"location":{"type":"Point","coordinates":[28.9,41.0,39]}}`,
		`[{"bn":"urn:ngsi-ld:Room:1:","n":"p","u":"kW","t":1930401000.25,"v":4.40,"bver":26},{"n":"location","u":"lon","v":28.9},{"n":"location","u":"lat","v":41.0}]`, "#/location/coordinates/2", ""},
	{ld, senml, `{"id":"urn:x:1","type":"Room","é":{PROP:1,"unitCode":"GP","observedAt":"1970-01-02T00:00:00Z","by":{PROP:2}},"a":{"b":1},"refX":"urn:x:2","@context":"https://e.example/c"}`,
		`[{"bn":"urn:x:1:","n":"_","v":1},{"n":"refX","vs":"urn:x:2"}]`, "#/@context #/type #/é/unitCode #/é/observedAt #/é/by #/é #/a #/refX", ""},
	{ld, senml, `{ROOM,"a":{PROP:1,"senml":{PROP:{"bv":5,"v":2,"ut":9}}}}`, `[{"bn":"urn:ngsi-ld:Room:1:","n":"a","v":1,"ut":9}]`, "#/a/senml/value/bv #/a/senml/value/v", ""},
	{senml, ld, `{"n":"a","v":1}`, "error: a SenML pack must be a list", "", ""},
	{senml, ld, `[{"n":"a","v":1},{"n":"a","v":"1"}]`, "error: /1/v: v must be a number, and this is text", "", ""},
	{senml, ld, `[{"n":"a","v":1,"vs":"x"}]`, "error: /0/vs: a record has one value", "", ""},
	{senml, ld, `[{"n":"a"}]`, "error: /0: the record has no value", "", ""},
	{senml, ld, `[{"v":1}]`, "error: /0: the record has no name", "", ""},
	{senml, ld, `[{"n":"a b","v":1}]`, "error: /0/n: the name", "", ""},
	{senml, ld, `[{"n":"a","vd":"!"}]`, "error: /0/vd: vd must be base64url", "", ""},
	{senml, ld, `[{"n":"a","v":1,"x_":1}]`, "error: /0/x_: a label that ends in _", "", ""},
	{senml, ld, `[{"n":"a","v":1,"bver":11}]`, "error: /0/bver: version 11", "", ""},
	{senml, ld, `[{"n":"a","v":1},{"n":"a","v":1,"bver":5}]`, "error: /1/bver: the records of a pack must have one version", "", ""},
	{senml, ld, `[{"n":"a","v":1,"t":1900000000000}]`, "error: /0/t: the time is after the year 9999", "", ""},
}

func TestSenML(t *testing.T) { check(t, senmlExamples) }

func TestUnits(t *testing.T) {
	for unit, code := range map[string]string{
		"m": "MTR", "kg": "KGM", "g": "GRM", "s": "SEC", "A": "AMP", "K": "KEL", "rad": "C81", "Cel": "CEL",
		"H": "81", "/100": "P1", "1/min": "C94", "ug/m3": "GQ", "dBm": "DBM",
	} {
		there := convert(t, senml, ld, fmt.Sprintf(`[{"n":"d:a","u":%q,"v":1}]`, unit))
		back := convert(t, ld, senml, expand(fmt.Sprintf(`{ROOM,"a":{PROP:1,"unitCode":%q}}`, code)))
		if !strings.Contains(there, `"unitCode":"`+code+`"`) || strings.Contains(there, "senml") || !strings.Contains(back, `"u":"`+unit+`"`) {
			t.Errorf("%s gives %s, and %s gives %s", unit, there, code, back)
		}
	}
}

var ngsiExamples = []example{
	{v2, ld, `{"id":"1","type":"Room","t":{"type":"Float","value":21.50,"metadata":{"unitCode":{"value":"CEL"},"TimeInstant":{"type":"DateTime","value":"2031-03-04T15:30:00+01:00"},"accuracy":{"type":"Number","value":0.1}}}}`,
		`{ROOM,"t":{PROP:21.50,"unitCode":"CEL",NOW,"accuracy":{PROP:0.1},"ngsiv2Type":{PROP:"Float"}},LOCAL}`, "", ""},
	{v2, ld, `{ROOM,"refFloor":"Üst kat","refreshRate":"5","reference":"x","refCount":3,"owner":{"type":"Reference","value":["urn:x:1"]},"none":null}`,
		`{ROOM,"refFloor":{"type":"Relationship","object":"urn:ngsi-ld:Floor:Üst%20kat"},"refreshRate":{PROP:"5"},"reference":{PROP:"x"},"refCount":{PROP:3},` +
			`"owner":{"type":"Relationship","object":["urn:x:1"],"ngsiv2Type":{PROP:"Reference"}},"none":{PROP:{"@type":"@json","@value":null}},"@context":[{"foil-local-objects":"urn:ngsi-ld:"},` + core + `]}`, "", ""},
	{v2, ld, `{"subscriptionId":"s","data":[{ROOM,"at":{"type":"DateTime","value":"2031-03-04T14:30:00.00Z"},"location":{"type":"geo:point","value":"41.010, 28.97"}}]}`,
		`[{ROOM,"at":{PROP:{"@type":"DateTime","@value":"2031-03-04T14:30:00.00Z"}},"location":{"type":"GeoProperty","value":{"type":"Point","coordinates":[28.97,41.010]}},CORE}]`, "#/subscriptionId", ""},
	{v2, v2, `{"actionType":"append","entities":[{ROOM,"b":{"type":"geo:box","value":["1, 2","3, 4"]}}]}`,
		`[{ROOM,"b":{"type":"geo:json","value":{"type":"Polygon","coordinates":[[[2,1],[4,1],[4,3],[2,3],[2,1]]]}}}]`, "#/actionType", ""},
	{v2, v2, `{"id":"1","type":"Room","refStore":"urn:ngsi-ld:Store:1","notes":{"value":1,"uri":"x"}}`, `{"id":"1","type":"Room","refStore":"urn:ngsi-ld:Store:1","notes":{"value":1,"uri":"x"}}`, "", "key-values"},
	{ld, v2, `{"id":"urn:ngsi-ld:Notification:1","type":"Notification","data":[{ROOM,"t":{"value":1,NOW,"by":{"object":"urn:x:1","since":{"value":2}}}}],CORE}`,
		`[{ROOM,"t":{"type":"Number","value":1,"metadata":{"timestamp":{"type":"DateTime","value":"2031-03-04T14:30:00Z"},"by":{"type":"Relationship","value":"urn:x:1"}}}}]`, "#/id #/data/0/t/by/since", ""},
	{ld, v2, `{"id":"urn:x:1","type":["A","B"],"s":[{PROP:1,"datasetId":"urn:x:d"},{PROP:2}]}`, `{"id":"urn:x:1","type":"A","s":{"type":"Number","value":2}}`, "#/type/1 #/s/0", ""},
	{ld, v2, `{ROOM,"t":{"type":"Property","values":[[2,"2031-03-04T14:30:00.5Z"],[1,"2031-03-04T14:30:00Z"]]}}`, `[{ROOM,"t":1},{ROOM,"t":2}]`, "#/t/values/1/1 #/t/values/0/1", "key-values"},
	{ld, ld, `{ROOM,"owner":{"type":"Relationship","object":"urn:x:1"},"t":{PROP:1,"unitCode":"CEL"}}`, `{ROOM,"owner":"urn:x:1","t":1,CORE}`, "#/owner #/t/unitCode", "key-values"},
	{ld, ld, `{"t":{"proof":PROOF,PROP:1},"u":2,ROOM}`, `{"t":{"proof":PROOF,PROP:1},"u":2,ROOM}`, "", ""},
	{ld, v2, `{ROOM,"t":{PROP:1,"proof":{PROP:PROOF}},"proof":[PROOF]}`, `{ROOM,"t":{"type":"Number","value":1}}`, "#/t/proof #/proof", ""},
	{ld, v2, `{ROOM,"t":{"proof":PROOF,PROP:1}}`, `{ROOM,"t":{"type":"Number","value":1}}`, "#/t/proof", ""},
	{v2, ld, `{ROOM,"proof":80}`, `{ROOM,"proof":{PROP:80},CORE}`, "", ""},
	{v2, ld, `[{ROOM},{"type":"Room"}]`, `error: /1: an entity's id, "id", is missing`, "", ""},
	{v2, ld, `{ROOM,"t":{"type":"Number","vaule":1}}`, `error: /t/vaule: in NGSIv2`, "", ""},
	{v2, ld, `{ROOM,"t":{"value":1,"metadata":{"unitCode":"CEL"}}}`, `error: /t/metadata/unitCode: an item of metadata must be an object`, "", ""},
	{v2, ld, `{ROOM,"l":{"type":"geo:point","value":"41,0 28,9"}}`, `error: /l/value: expected a latitude`, "", ""},
	{v2, ld, `{ROOM,"l":{"type":"geo:json","value":"here"}}`, `error: /l/value: expected a GeoJSON`, "", ""},
	{v2, ld, `{ROOM,CORE}`, `error: /@context: NGSIv2 has no @context`, "", ""},
	{ld, v2, `{ROOM,"t":{"type":"Number","value":1}}`, `error: /t/type: "Number" is not a type of attribute`, "", ""},
	{ld, v2, `{ROOM,"r":{"type":"Relationship","value":"urn:x:1"}}`, `error: /r: a Relationship needs "object"`, "", ""},
	{ld, v2, `{ROOM,"t":{PROP:1,"observedAt":"03/04/2031"}}`, `error: /t/observedAt: "03/04/2031" is not a time`, "", ""},
	{ld, v2, `{ROOM,"t":{"a":1,"a":2}}`, `error: /t/a: the name is repeated`, "", ""},
	{ld, v2, "{ROOM,\n\"t\":[1,,2]}", `error: line 2: /t/1: not JSON`, "", ""},
	{ld, v2, "{ROOM}\n{ROOM}", `error: line 2: more follows`, "", ""},
	{ld, v2, `[{ROOM},]`, `error: byte 43: not JSON`, "", ""},
	{ld, v2, " ", `error: it is empty`, "", ""},
}

func TestNGSI(t *testing.T) { check(t, ngsiExamples) }

func b64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

var m2mExamples = []example{
	{v2, m2m, `{"id":"1","type":"Room","t":{"value":21.50,"metadata":{"unitCode":{"value":"CEL"},"accuracy":{"value":"good"}}},"refFloor":{"value":"2"}}`,
		`{"m2m:ae":{"rn":"Room","api":"Ncounterfoil","rr":false,"m2m:cnt":[{"rn":"1","m2m:cnt":[` +
			`{"rn":"t","m2m:cin":[{"cnf":"application/json:0","con":"21.50","lbl":["unitCode=CEL"]}],"m2m:cnt":[{"rn":"accuracy","m2m:cin":[{"cnf":"text/plain:0","con":"good"}]}]},` +
			`{"rn":"refFloor","lbl":["ngsi-ld:Relationship"],"m2m:cin":[{"cnf":"text/plain:0","con":"2"}]}]}]}}`, "", ""},
	{m2m, ld, `{"m2m:ae":{"rn":"Room","ri":"x","cnt":{"rn":"1","lbl":["API"],"cnt":[{"rn":"t","lbl":["unitCode:CEL"],"cin":{"con":"` + b64("21.50") + `","cnf":"application/json:1","ct":"20310304T143000"}},{"rn":"empty"}]}}}`,
		`{ROOM,"labels":{PROP:["API"]},"t":{PROP:21.50,"unitCode":"CEL",NOW},LOCAL}`, "#/m2m:ae/ri #/m2m:ae/cnt/cnt/1", ""},
	{m2m, ld, `{"m2m:cnt":{"rn":"1","m2m:cnt":[{"rn":"in","m2m:smd":{"dsp":"` + b64(`{"type":"Relationship","since":{"type":"Property","value":2030}}`) + `"},"m2m:cin":{"con":"urn:x:1"}},` +
		`{"rn":"by","m2m:smd":{"dsp":"` + b64(`<> a <https://uri.etsi.org/ngsi-ld/Relationship> .`) + `"},"m2m:cin":{"con":"urn:x:2"}}]}}`,
		`{ROOM,"in":{"type":"Relationship","object":"urn:x:1","since":{PROP:2030}},"by":{"type":"Relationship","object":"urn:x:2"},LOCAL}`, "#/m2m:cnt/m2m:cnt/1/m2m:smd", "cse/Room"},
	{m2m, ld, `{"op":5,"to":"/in/ae","pc":{"m2m:sgn":{"sur":"cse/Room/1/door/sub","nev":{"net":3,"rep":{"m2m:cin":{"con":"on"}}}}}}`, `{ROOM,"door":{PROP:"on"},LOCAL}`, "#/op #/pc/m2m:sgn/nev/net", ""},
	{m2m, ld, `{"m2m:cin":{"con":{"a":1}}}`, `{ROOM,"door":{PROP:{"a":1}},LOCAL}`, "", "factory/Room/1/door"},
	{m2m, ld, `{"m2m:cin":{"con":"on"}}`, `{"id":"urn:ngsi-ld:Device:unnamed","type":"Device","reading":{PROP:"on"},LOCAL}`, "#/m2m:cin", ""},
	{m2m, ld, `{"m2m:cin":{"con":"{","cnf":"application/json:0"}}`, `error: /m2m:cin/con: cnf says that this is JSON`, "", ""},
	{m2m, ld, `{"m2m:cin":{"rn":"x"}}`, `error: /m2m:cin: a content instance needs "con"`, "", ""},
	{m2m, ld, `{"m2m:ae":{"rn":"Room"}}`, `error: /m2m:ae: an AE is only a type`, "", ""},
	{m2m, ld, `{ROOM}`, `error: expected m2m:ae`, "", ""},
}

func TestOneM2M(t *testing.T) { check(t, m2mExamples) }

const seven = `"id":"urn:ngsi-ld:Datastream:7","type":"Datastream"`

var sensorThingsExamples = []example{
	{sta, ld, `{"result":21.50,"phenomenonTime":"2031-03-04T16:30:00+02:00","resultTime":null,"Datastream":{"@iot.id":7}}`, `{` + seven + `,"result":{PROP:21.50,NOW},CORE}`, "", ""},
	{sta, ld, `{"@iot.id":3,"@iot.selfLink":"x","result":1,"phenomenonTime":"2031-03-04T14:30:00Z/2031-03-04T15:00:00Z","FeatureOfInterest":{"@iot.id":"f"}}`,
		`{` + seven + `,"result":{PROP:1,NOW,"phenomenonEnd":{PROP:{"@type":"DateTime","@value":"2031-03-04T15:00:00Z"}},"iotId":{PROP:3},` +
			`"featureOfInterest":{"type":"Relationship","object":"urn:ngsi-ld:FeatureOfInterest:f"}},CORE}`, "#/@iot.selfLink", "v1.1/Datastreams('7')/Observations"},
	{sta, ld, `{"value":[{"result":1,"Datastream":{"@iot.id":7,"unitOfMeasurement":{"symbol":"°C"}}},{"result":2,"Datastream":{"@iot.id":7,"unitOfMeasurement":{"symbol":"°C"}}}]}`,
		`{` + seven + `,"unitOfMeasurement":{PROP:{"symbol":"°C"}},"result":[{PROP:1,"unitCode":"CEL"},{PROP:2,"unitCode":"CEL"}],CORE}`, "", ""},
	{sta, ld, `{"@iot.id":7,"unitOfMeasurement":{"symbol":"C"},"Observations":[{"result":1}]}`, `{` + seven + `,"unitOfMeasurement":{PROP:{"symbol":"C"}},"result":{PROP:1},CORE}`, "", ""},
	{sta, ld, `[{"Datastream":{"@iot.id":7},"components":["phenomenonTime","result"],"dataArray":[["2031-03-04T14:30:00Z",1]]}]`, `{ROOM,"t":{PROP:1,NOW,"unitCode":"CEL"},CORE}`, "",
		`{"entities":{"7":{"id":"1","type":"Room","attribute":"t","unit":"CEL"}}}`},
	{sta, ld, `{"result":1}`, `{"id":"urn:ngsi-ld:Datastream:unnamed","type":"Datastream","result":{PROP:1},CORE}`, "#", ""},
	{sta, ld, `{"result":1,"Datastream":{"@iot.id":8}}`, `error: /Datastream: the body names Datastream 8, and the topic Datastream 7`, "", "Datastreams(7)/Observations"},
	{sta, ld, `[{"result":1,"phenomenonTime":"today"}]`, `error: /0/phenomenonTime: "today" is not a time`, "", ""},
	{sta, ld, `{"Result":1}`, `error: expected an observation`, "", ""},
	{ld, sta, `{ROOM}`, `error: sensorthings can be read but not written`, "", ""},
}

func TestSensorThings(t *testing.T) { check(t, sensorThingsExamples) }

func TestLimits(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow, and has one goroutine")
	}
	values := func(n int) string { return expand(`{ROOM,"a":[`) + strings.Repeat("0,", n-5) + `0],"@context":[]}` }
	named := func(n int) string { return `[{"n":"` + strings.Repeat("a", n) + `","v":1}]` }
	nested := func(n int) string {
		return expand(`{ROOM,"a":`) + strings.Repeat("[", n-1) + strings.Repeat("]", n-1) + "}"
	}
	for _, c := range []struct {
		from        translate.Format
		input, want string
	}{
		{ld, "[]" + strings.Repeat(" ", translate.MaxInput-2), ""},
		{ld, "[]" + strings.Repeat(" ", translate.MaxInput-1), "the limit is"},
		{ld, values(translate.MaxValues - 1), ""},
		{ld, values(translate.MaxValues), "more values than the limit"},
		{ld, nested(32), ""},
		{ld, nested(33), "nested more than 32"},
		{senml, named(512), ""},
		{senml, named(513), "at most 512 bytes"},
		{senml, `[{"n":"a","bv":1,"v":1e64}]`, ""},
		{senml, `[{"n":"a","bv":1,"v":1e65}]`, "at most 64 characters"},
		// Each reading would repeat the label, and each state the id.
		{m2m, `{"m2m:cnt":{"rn":"a","cnt":{"rn":"b","lbl":["` + strings.Repeat("x", 1<<16) + `"],"cin":[` + strings.Repeat(`{"con":1},`, 600) + `{"con":1}]}}}`, "more values than the limit"},
		{ld, `{"type":"T","id":"` + strings.Repeat("x", 1<<20) + `","a":[` + strings.Repeat(expand(`{PROP:1},`), 63) + expand(`{PROP:1}]}`), "the result would have more than"},
	} {
		_, err := translate.Translate([]byte(c.input), translate.Options{From: c.from, To: v2})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60s (%d bytes): got %v, want %q", c.input, len(c.input), err, c.want)
		}
	}
	for records, want := range map[int]int{translate.MaxLosses: translate.MaxLosses, translate.MaxLosses + 5: translate.MaxLosses + 1} {
		input := "[" + strings.Repeat(`{"bx":1},`, records) + `{"n":"a","v":1}]`
		if result, err := translate.Translate([]byte(input), translate.Options{From: senml, To: senml}); err != nil || len(result.Losses) != want {
			t.Errorf("%d losses are listed as %d: %v", records, len(result.Losses), err)
		}
	}
}

var formats = []translate.Format{ld, v2, senml, m2m, sta}

// Whatever is written is JSON with one meaning, and can be read again as what it claims to be.
func FuzzTranslate(f *testing.F) {
	for _, examples := range [][]example{senmlExamples, ngsiExamples, m2mExamples, sensorThingsExamples} {
		for _, e := range examples {
			f.Add(expand(e.input))
		}
	}
	f.Fuzz(func(t *testing.T, input string) {
		for _, from := range formats {
			for _, to := range formats[:4] {
				result, err := translate.Translate([]byte(input), translate.Options{From: from, To: to, Now: now})
				if err != nil {
					continue
				}
				if !jsontext.Value(result.JSON).IsValid() {
					t.Fatalf("%s to %s gives %s", from, to, result.JSON)
				}
				_, err = translate.Translate(result.JSON, translate.Options{From: to, To: to, Now: now})
				if err != nil && !strings.Contains(err.Error(), "nested more than") && !strings.Contains(err.Error(), "at most") {
					t.Fatalf("%s to %s gives %s: %v", from, to, result.JSON, err)
				}
			}
		}
	})
}

func TestWhatIsOverruledIsReported(t *testing.T) {
	const reading = `{"id":"urn:ngsi-ld:Room:1","type":"Room","t":{PROP:"1","unitCode":"KEL"},LOCAL}`
	container := func(unit string) string {
		return `{"m2m:cnt":{"rn":"1","m2m:cnt":{"rn":"t","lbl":["unitCode=` + unit + `"],"m2m:cin":{"con":"1","lbl":["unitCode=KEL"]}}}}`
	}
	check(t, []example{
		{m2m, ld, container("KEL"), reading, "", "Room"},
		{m2m, ld, container("CEL"), reading, "#/m2m:cnt/m2m:cnt/lbl/0", "Room"},
		{ld, ld, `{ROOM,"t":{"type":"Property","values":[]}}`, `{ROOM,CORE}`, "#/t", ""},
		{ld, ld, `{"@context":"https://example.org/c","data":[{ROOM,CORE}]}`, `[{ROOM,CORE}]`, "#/@context", ""},
		{sta, v2, `{"result":1,"MultiDatastream":null,"Datastream":{"@iot.id":7}}`, `{"id":"urn:ngsi-ld:Datastream:7","type":"Datastream","result":1}`, "", "key-values"},
		{sta, ld, `{"result":1,"Datastream":{"@iot.id":7},"MultiDatastream":{"@iot.id":8}}`, "error: /MultiDatastream: an observation has", "", ""},
		{sta, ld, `{"Datastream":{"@iot.id":7},"components":["result","result"],"dataArray":[[1,2]]}`, "error: /components/1: the component is repeated", "", ""},
	})
}

func TestInputIsNotMisread(t *testing.T) {
	check(t, []example{
		{senml, v2, `[{"bn":"urn:dev:ow:10e2:temp","v":1}]`, `{"id":"urn:dev:ow:10e2","type":"Device","temp":1}`, "#/0", "key-values"},
		{senml, v2, `[{"bn":"urn:x:y:z:temp","v":1}]`, `{"id":"urn:x:y:z:temp","type":"Device","reading":1}`, "#/0", "key-values"},
		{v2, ld, `{ROOM,"a":{"value":1},"b":{}}`, `{ROOM,"a":{PROP:1},"b":{PROP:{"@type":"@json","@value":null}},CORE}`, "", ""},
		{m2m, ld, `{"m2m:cin":{"con":"1"}}`, `{"id":"urn:ngsi-ld:Device:unnamed","type":"Device","reading":{PROP:"1"},LOCAL}`, "#/m2m:cin", "city/oneM2M/req/Mobius/Sdust/json"},
	})
}

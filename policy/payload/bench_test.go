package payload_test

import (
	"encoding/json"
	"testing"
)

// BenchmarkRules sets rules beside one round trip through encoding/json, on a
// reading of about 200 bytes.
func BenchmarkRules(b *testing.B) {
	reading := []byte(`{"id":"urn:station:4711","city":"Istanbul","temperature":21.5,"altitude":39,"humidity":0.64,` +
		`"position":{"lat":41.008238,"lon":28.978359},"tags":["roof","north"],"time":"2031-03-04T14:30:00Z"}`)
	b.Run("json-round-trip", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			var v any
			if err := json.Unmarshal(reading, &v); err != nil {
				b.Fatal(err)
			}
			if _, err := json.Marshal(v); err != nil {
				b.Fatal(err)
			}
		}
	})
	for _, c := range []struct{ name, rules string }{
		{"keep", `keep: [city, temperature, position.lat, time]`},
		{"drop", `drop: [altitude, position.lon]`},
		{"when", `when: temperature > 20 and city == "Istanbul"`},
		{"schema", `schema: {required: [city], properties: {temperature: {type: number, maximum: 60}}}`},
		{"rego", `rego: 'output := object.remove(input, ["altitude"])'`},
	} {
		rules := must(b, c.rules)
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if result, err := rules.Apply(reading, nil); err != nil || result.Payload == nil {
					b.Fatal(result, err)
				}
			}
		})
	}
}

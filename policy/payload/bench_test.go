package payload_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/policy/payload"
)

// BenchmarkRules sets rules beside one round trip through encoding/json, on a
// reading of about 200 bytes. They take turns, so that a change in the machine's
// load falls on both alike.
func BenchmarkRules(b *testing.B) {
	reading := []byte(`{"id":"urn:station:4711","city":"Istanbul","temperature":21.5,"altitude":39,"humidity":0.64,` +
		`"position":{"lat":41.008238,"lon":28.978359},"tags":["roof","north"],"time":"2031-03-04T14:30:00Z"}`)
	roundTrip := func() ([]byte, error) {
		var v any
		if err := json.Unmarshal(reading, &v); err != nil {
			return nil, err
		}
		return json.Marshal(v)
	}
	for _, c := range []struct{ name, rules string }{
		{"keep", `keep: [city, temperature, position.lat, time]`},
		{"drop", `drop: [altitude, position.lon]`},
		{"when", `when: temperature > 20 and city == "Istanbul"`},
		{"schema", `schema: {required: [city], properties: {temperature: {type: number, maximum: 60}}}`},
		{"rego", `rego: 'output := object.remove(input, ["altitude"])'`},
	} {
		rules := must(b, c.rules)
		apply := func() ([]byte, error) {
			result, err := rules.Apply(payload.Message{Payload: reading}, nil)
			return result.Payload, err
		}
		b.Run(c.name, func(b *testing.B) {
			const many = 2000
			var total [2]time.Duration
			for b.Loop() {
				for i, f := range []func() ([]byte, error){apply, roundTrip} {
					start := time.Now()
					for range many {
						if out, err := f(); err != nil || out == nil {
							b.Fatalf("got %s, %v", out, err)
						}
					}
					total[i] += time.Since(start)
				}
			}
			b.ReportMetric(float64(total[0])/float64(b.N*many), "ns/op")
			b.ReportMetric(float64(total[0])/float64(total[1]), "x-JSON-round-trip")
		})
	}
}

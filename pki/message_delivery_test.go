package pki

import (
	"strings"
	"testing"
)

func TestMalformedDeliveryHeaders(t *testing.T) {
	for says, alter := range map[string]func(*messageJSON){
		"need an agreement": func(j *messageJSON) { j.Agreement = 0 },
		"below 2^53":        func(j *messageJSON) { j.Number = MaxSeq },
		"data type":         func(j *messageJSON) { j.DataType = "Fill\n" },
		"lower-case hex":    func(j *messageJSON) { j.DerivedFrom = strings.Repeat("AB", 32) },
		"64 lower-case":     func(j *messageJSON) { j.DerivedFrom = "ab" },
		"sealed":            func(j *messageJSON) { j.Sealed = "partly" },
	} {
		j := messageJSON{Topic: "a/b", Time: "2030-01-01T00:00:00Z", Run: RunID{}.String(), Seq: 1,
			Agreement: 42, Number: 1, DataType: "fill", DerivedFrom: strings.Repeat("ab", 32), Sealed: SealedWhole}
		if _, err := j.header(); err != nil {
			t.Fatal(err)
		}
		alter(&j)
		if _, err := j.header(); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}

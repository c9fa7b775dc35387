package witness_test

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/counterfoil/counterfoil/chain/internal/witness"
	"github.com/counterfoil/counterfoil/chain/internal/witnesstest"
	"github.com/counterfoil/counterfoil/chain/receipt"
)

// A recorded call has the answer and the writes of the first release.
type recorded struct {
	Call   witness.Call      `json:"call"`
	Answer string            `json:"answer"`
	Writes map[string]string `json:"writes"`
}

// Applications read the answers, later releases the state, and organisations upgrade
// one at a time while their endorsements must match. So the file is never written again.
func TestEveryFunctionGivesTheBytesOfTheFirstRelease(t *testing.T) {
	var calls []recorded
	must(0, json.Unmarshal(must(os.ReadFile("testdata/calls-1.json")), &calls))
	contract := witness.Contract{Approved: must(receipt.ParseTrust([]byte(calls[0].Call.Args[0])))}
	state := map[string][]byte{}
	for _, want := range calls {
		got := witnesstest.Simulate(state)
		if answer, err := contract.Invoke(got, want.Call); string(answer) != want.Answer || len(got.Writes) != len(want.Writes) {
			t.Fatalf("%s makes %d writes and gives %s, %v", want.Call.Function, len(got.Writes), answer, err)
		}
		for key, value := range got.Writes {
			if state[key] = value; string(value) != want.Writes[key] {
				t.Fatalf("%s writes %q: %s", want.Call.Function, key, value)
			}
		}
	}
}

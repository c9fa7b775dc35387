package api

import (
	"errors"
	"testing"
	"time"
)

func TestALaggingNodeIsNotFreshThoughItsTimeAdvances(t *testing.T) {
	for behind, want := range map[time.Duration]error{time.Second: nil, time.Hour: errLagging} {
		reported := false
		w := watch{report: func(KeyChange) { reported = true }, note: "opened", asOf: time.Now().Add(-behind), renewed: time.Now()}
		if err := w.deliver(t.Context(), nil, []byte(`{"checkpoint":"opened"}`)); !errors.Is(err, want) || reported != (want == nil) {
			t.Errorf("%v behind: %v, reported %t", behind, err, reported)
		}
	}
}

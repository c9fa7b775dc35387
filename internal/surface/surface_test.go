package surface

import (
	"strings"
	"testing"
)

// expectBreak checks compare's verdict on a change.
func expectBreak(t *testing.T, before, after []string, want bool) {
	t.Helper()
	breaks, changes := compare(before, after)
	if len(breaks)+len(changes) == 0 {
		t.Error("the change went unnoticed")
	} else if got := len(breaks) > 0; got != want {
		t.Errorf("breaks: %q; other changes: %q", breaks, changes)
	}
}

func TestCompare(t *testing.T) {
	before := []string{"sign", "sign --topic", "sign requires --topic"}
	for after, breaks := range map[string]bool{
		"sign,sign --topic,sign requires --topic,sign --run":            false,
		"sign,sign --topic,sign requires --topic,log,log requires FILE": false,
		"sign,sign --topic":          false,
		"sign,sign requires --topic": true,
		"sign,sign --topic,sign requires --topic,sign --run,sign requires --run": true,
		"log": true,
	} {
		t.Run(after, func(t *testing.T) { expectBreak(t, before, strings.Split(after, ","), breaks) })
	}
}

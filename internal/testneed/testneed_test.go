package testneed

import (
	"os"
	"path/filepath"
	"testing"
)

// spy notes how a test would have ended first.
type spy struct {
	testing.TB
	ended string
}

func (s *spy) end(how string) {
	if s.ended == "" {
		s.ended = how
	}
}

func (s *spy) Fatal(...any) { s.end("failed") }
func (s *spy) Skip(...any)  { s.end("skipped") }

func TestAMissingProgram(t *testing.T) {
	skips := filepath.Join(t.TempDir(), "skips")
	t.Setenv("FOIL_SKIPS", skips)
	absent := filepath.Join(t.TempDir(), "broker")

	t.Setenv("CI", "")
	local := &spy{TB: t}
	Program(local, absent, "broker-package")
	if noted, _ := os.ReadFile(skips); local.ended != "skipped" || string(noted) != "broker-package TestAMissingProgram\n" {
		t.Errorf("the test %s, and noted %q", local.ended, noted)
	}

	t.Setenv("CI", "true")
	ci := &spy{TB: t}
	if Program(ci, absent, "broker-package"); ci.ended != "failed" {
		t.Errorf("with CI=true the test %s", ci.ended)
	}
}

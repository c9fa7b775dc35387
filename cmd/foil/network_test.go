package main

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/counterfoil/counterfoil/internal/loopback"
)

func init() {
	scriptCommands["freeaddress"] = scriptFreeAddress
	scriptCommands["retry"] = scriptRetry
	scriptCommands["sigterm"] = scriptSigterm
	scriptCommands["source"] = scriptSource
}

// freeaddress VAR... sets each variable to a free loopback host:port.
func scriptFreeAddress(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) > 0, "freeaddress VAR...")
	for _, name := range args {
		address, err := loopback.FreeAddress()
		ts.Check(err)
		ts.Setenv(name, address)
	}
}

// retry REGEXP PROGRAM ARG... runs a program until its stdout matches.
func scriptRetry(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) >= 2, "retry REGEXP PROGRAM ARG...")
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		err := ts.Exec(args[1], args[2:]...)
		if pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting for %q (%v)", args[0], err)
		}
	}
}

// sigterm asks the newest background program to stop, as systemd and Docker do.
func scriptSigterm(ts *testscript.TestScript, negated bool, args []string) {
	running := ts.BackgroundCmds()
	scriptUsage(ts, !negated && len(args) == 0 && len(running) > 0, "sigterm, with a program in the background")
	ts.Check(running[len(running)-1].Process.Signal(syscall.SIGTERM))
}

// source FILE sets the variables that an env file exports.
func scriptSource(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 1, "source FILE")
	for line := range strings.Lines(ts.ReadFile(args[0])) {
		setting, exported := strings.CutPrefix(strings.TrimSpace(line), "export ")
		name, value, ok := strings.Cut(setting, "=")
		scriptUsage(ts, exported && ok, "source FILE, whose lines are export NAME=VALUE")
		ts.Setenv(name, strings.Trim(value, "'"))
	}
}

func TestFoundingScriptRunsTheManualsCommands(t *testing.T) {
	manual, err := os.ReadFile("../../docs/consortium.md")
	if err != nil {
		t.Fatal(err)
	}
	script, err := os.ReadFile("testdata/founding.txtar")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "\n## Founding\n")
	section, _, _ = strings.Cut(section, "\n## ")
	section = regexp.MustCompile(`\\\n +`).ReplaceAllString(section, "")
	commands := regexp.MustCompile(`(?m)^(foil|openssl) .*$`).FindAllString(section, -1)
	if len(commands) < 6 {
		t.Fatalf("the manual's commands are only %q", commands)
	}
	for _, command := range commands {
		if !regexp.MustCompile(`(?m)^(exec|exits \d|retry '.*') ` + regexp.QuoteMeta(command) + `( &\w*&)?$`).Match(script) {
			t.Errorf("the script never runs: %s", command)
		}
	}
}

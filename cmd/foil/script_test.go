package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/ledgertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/networks"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"foil": main})
}

// scriptCommands are what the scripts can do besides running foil. Other test
// files add to them in init.
var scriptCommands = map[string]func(ts *testscript.TestScript, negated bool, args []string){
	"ledger":    scriptLedger,
	"as":        scriptAs,
	"stopnode":  scriptNode((*networks.Local).StopNode),
	"startnode": scriptNode((*networks.Local).StartNode),
	"exits":     scriptExits,
	"capture":   scriptCapture,
	"await":     scriptAwait,
	"vectors":   scriptVectors,
	"need":      scriptNeed,
}

// TestScripts runs each file in testdata as a subtest.
func TestScripts(t *testing.T) {
	files, err := filepath.Glob(filepath.Join("testdata", "*.txtar"))
	if err != nil || len(files) == 0 {
		t.Fatalf("no scripts: %v", err)
	}
	for _, file := range files {
		checkComments(t, file)
	}
	testscript.RunT(scriptRunner{t}, testscript.Params{
		Files:               files,
		Cmds:                scriptCommands,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Values[scriptKey{}] = &script{t: env.T().(scriptRunner).T}
			return nil
		},
	})
}

// checkComments refuses a # within a word, as in a topic pattern, which cuts its line short.
func checkComments(t *testing.T, file string) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	commands, _, _ := strings.Cut(string(text), "\n-- ")
	if line := regexp.MustCompile(`(?m)^(?:[^'#\n]|'[^'\n]*')*[^'#\s]#.*`).FindString(commands); line != "" {
		t.Fatalf("%s: put the # in quotes: %s", file, line)
	}
}

// scriptRunner lets commands reach the script's own *testing.T.
type scriptRunner struct{ *testing.T }

func (r scriptRunner) Verbose() bool { return testing.Verbose() }

func (r scriptRunner) Run(name string, f func(testscript.T)) {
	r.T.Run(name, func(t *testing.T) { f(scriptRunner{t}) })
}

type scriptKey struct{}

// A script is what one script's commands share.
type script struct {
	t      *testing.T
	ledger *networks.Local
	rabbit *brokertest.Rabbit
}

func scriptOf(ts *testscript.TestScript) *script { return ts.Value(scriptKey{}).(*script) }

func scriptUsage(ts *testscript.TestScript, ok bool, usage string) {
	if !ok {
		ts.Fatalf("usage: %s", usage)
	}
}

func scriptNumber(ts *testscript.TestScript, s string) int {
	n, err := strconv.Atoi(s)
	ts.Check(err)
	return n
}

// ledger [VALIDATORS] starts a real ledger, and acts as the factory's admin.
func scriptLedger(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) <= 1, "ledger [VALIDATORS]")
	validators := 1
	if len(args) == 1 {
		validators = scriptNumber(ts, args[0])
	}
	s := scriptOf(ts)
	s.ledger = ledgertest.Start(s.t, validators)
	scriptAs(ts, false, []string{"factory"})
}

// as MEMBER sets the FOIL_ variables for that member's admin.
func scriptAs(ts *testscript.TestScript, negated bool, args []string) {
	ledger := scriptOf(ts).ledger
	scriptUsage(ts, !negated && len(args) == 1 && ledger != nil, "as MEMBER, after ledger")
	for name, value := range ledger.Env(args[0]) {
		ts.Setenv(name, value)
	}
}

// stopnode and startnode take the numbers of nodes, counted from 0.
func scriptNode(act func(*networks.Local, int) error) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		ledger := scriptOf(ts).ledger
		scriptUsage(ts, !negated && len(args) > 0 && ledger != nil, "stopnode|startnode N..., after ledger")
		for _, arg := range args {
			ts.Check(act(ledger, scriptNumber(ts, arg)))
		}
	}
}

// exits STATUS PROGRAM ARG... is exec that insists on one exit status.
func scriptExits(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) >= 2, "exits STATUS PROGRAM ARG...")
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if want := scriptNumber(ts, args[0]); status != want {
		ts.Fatalf("exit status %d, want %d", status, want)
	}
}

// capture VAR [REGEXP [FILE]] sets a variable to the last stdout, trimmed, or to
// the expression's last group in stdout or the file.
func scriptCapture(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) >= 1 && len(args) <= 3, "capture VAR [REGEXP [FILE]]")
	source := "stdout"
	if len(args) == 3 {
		source = args[2]
	}
	value := strings.TrimSpace(ts.ReadFile(source))
	if len(args) > 1 {
		match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(value)
		if match == nil {
			ts.Fatalf("no match for %q in %s", args[1], source)
		}
		value = match[len(match)-1]
	}
	ts.Setenv(args[0], value)
}

// await FILE [REGEXP] waits until a file exists and matches.
func scriptAwait(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) >= 1 && len(args) <= 2, "await FILE [REGEXP]")
	pattern := regexp.MustCompile("(?m)" + strings.Join(args[1:], ""))
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		data, err := os.ReadFile(ts.MkAbs(args[0]))
		if err == nil && pattern.Match(data) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting (%v); the file holds:\n%s", err, data)
		}
	}
}

// vectors VAR PATH sets a variable to the place of public test vectors, or skips.
func scriptVectors(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 2, "vectors VAR PATH")
	ts.Setenv(args[0], testneed.Vectors(scriptOf(ts).t, args[1]))
}

// need PROGRAM PACKAGE ends the script as testneed decides if a program is missing.
func scriptNeed(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 2, "need PROGRAM DEBIAN-PACKAGE")
	testneed.Program(scriptOf(ts).t, args[0], args[1])
}

package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"
)

func init() {
	scriptCommands["windows"] = scriptWindows
	scriptCommands["fill"] = scriptFill
	scriptCommands["prepend"] = scriptPrepend
	scriptCommands["following"] = scriptFollowing
}

// windows [-no-bom] FILE... saves files again as Notepad does.
func scriptWindows(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) > 0, "windows [-no-bom] FILE...")
	mark := "\uFEFF"
	if args[0] == "-no-bom" {
		mark, args = "", args[1:]
	}
	for _, name := range args {
		ts.Check(os.WriteFile(ts.MkAbs(name), []byte(mark+strings.ReplaceAll(ts.ReadFile(name), "\n", "\r\n")), 0o600))
	}
}

// fill FILE LINES WIDTH [PREFIX] writes numbered lines, padded with zeros.
func scriptFill(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && (len(args) == 3 || len(args) == 4), "fill FILE LINES WIDTH [PREFIX]")
	prefix := strings.Join(args[3:], "") + strings.Repeat("0", scriptNumber(ts, args[2]))
	var text []byte
	for i := range scriptNumber(ts, args[1]) {
		text = fmt.Appendf(text, "%s%d\n", prefix, i)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), text, 0o600))
}

// prepend FILE LINE adds a first line.
func scriptPrepend(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 2, "prepend FILE LINE")
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(args[1]+"\n"+ts.ReadFile(args[0])), 0o600))
}

// following VAR N sets a variable to N+1.
func scriptFollowing(ts *testscript.TestScript, negated bool, args []string) {
	scriptUsage(ts, !negated && len(args) == 2, "following VAR N")
	ts.Setenv(args[0], strconv.Itoa(scriptNumber(ts, args[1])+1))
}

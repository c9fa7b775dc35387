package console_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

// runShownCommands pastes what the pages show into a shell, which has the real foil.
func (s *story) runShownCommands(b *tab) {
	bash, dir := testneed.Program(b.t, "bash", "bash"), b.t.TempDir()
	build := exec.Command("go", "build", "-ldflags=-w", "-o", filepath.Join(dir, "foil"), "./cmd/foil")
	build.Dir = testneed.Root(b.t)
	if out, err := build.CombinedOutput(); err != nil {
		b.t.Fatalf("%v: %s", err, out)
	}
	var member, page string
	as := func(name, on string, args ...any) {
		if page = fmt.Sprintf(on, args...); name != member {
			member = name
			b.visit(s.link(s.Admin(member)))
		}
		b.open(page)
	}
	// paste runs the command under a purpose, with its blanks filled in, and draws the page again.
	paste := func(purpose string, blanks ...string) {
		b.t.Helper()
		b.see(purpose)
		line := eval[string](b, script(`[...document.querySelectorAll(".command")].find((e) => e.textContent.startsWith(%s)).querySelector("code").textContent`, purpose))
		shell := exec.Command(bash, "-c", strings.NewReplacer(blanks...).Replace(line))
		shell.Dir, shell.Env = dir, []string{"PATH=" + dir, "HOME=" + dir}
		for name, value := range s.Env(member) {
			shell.Env = append(shell.Env, name+"="+value)
		}
		if out, err := shell.CombinedOutput(); err != nil {
			b.t.Fatalf("%s: %v: %s", line, err, out)
		}
		b.open(page)
	}
	saved := func(name string) string { return string(must(os.ReadFile(filepath.Join(dir, name)))) }

	terms := contracts.Terms{Topics: []string{"carrier/depot/#"}, To: []string{"recycler"}, Purpose: "Opening times", DurationSeconds: 86400, Price: 1, Quota: 9, Observer: "carrier"}
	id := must(s.as("carrier").Offer(b.t.Context(), terms))
	as("recycler", "agreements/%d", id)
	paste("Accept exactly these terms")
	paste("Suspend it")
	paste("Resume it")
	b.see("Active", "Suspended", "Resumed")
	amend := func(purpose string) {
		terms.Purpose = purpose
		s.submit("carrier", contracts.Amend{Agreement: id, Terms: terms})
		b.open(page)
	}
	amend("Unwelcome")
	paste("Reject them")
	amend("Welcome at " + markup)
	paste("Accept exactly these terms")
	b.see("Version 2", "Rejected", terms.Purpose)
	paste("End it")
	b.seeNo("Rate the other party") // Nothing was billed.
	as("factory", "agreements/%d", s.ended)
	paste("Rate the other party", "STARS", "5")
	b.seeNo("Rate the other party")
	as("recycler", "agreements/%d", s.active)
	paste("Get this month's invoice")

	as("recycler", "proposals/%d", s.ballot)
	paste("Vote against it")
	paste("Approve it")
	b.see("2 of the 3 needed")

	as("carrier", "markets/recycler%%2Fscrap")
	paste("Ask to join")
	paste("Stay out")
	paste("Ask to join")
	as("recycler", "markets/recycler%%2Fscrap")
	paste("Admit carrier")
	paste("Invite a member", "MEMBER", "auditor")
	b.see("Invited")
	b.seeNo("Requested")
	as("recycler", "catalogue/recycler%%2Fmembers-only")
	paste("Withdraw it")
	b.see("Not found")

	// One key's id in 64 looks like a flag.
	scanner := seededSigner("")
	for i := 0; !strings.HasPrefix(scanner.ID().String(), "-"); i++ {
		scanner = seededSigner(fmt.Sprint(i))
	}
	must(s.as("recycler").RegisterKey(b.t.Context(), "recycler/scanner", scanner))
	as("recycler", "keys/%s", scanner.ID())
	paste("Revoke it")
	b.see("Revoked")
	paste("Report it stolen", "TIME", time.Now().Add(-time.Second).Format(time.RFC3339))
	b.see("Compromised")

	as("auditor", "entries/%d", s.source)
	paste("To prove it")
	if got := saved(fmt.Sprint(s.source, ".receipt")); !strings.Contains(got, fmt.Sprintf(`"index": %d,`, s.source)) {
		b.t.Errorf("the receipt is %s", got)
	}
	as("auditor", "search")
	for name, value := range map[string]string{
		"topic": s.topic, "member": "factory", "subject": "factory/press-7", "signer": "factory/press-7", "observer": "factory",
		"key": s.press.ID().String(), "conversation": "Round at " + markup, "outcome": "good",
	} {
		eval[string](b, script(`document.getElementsByName(%s)[0].value = %s`, name, value))
	}
	b.fill("member", "factory\r")
	b.see("--key-id", "50 rows so far")
	page = strings.TrimPrefix(eval[string](b, "location.hash"), "#/")
	paste("As a spreadsheet")
	if rows := strings.Count(saved("entries.csv"), "\n") - 1; rows != 127 {
		b.t.Errorf("the spreadsheet has %d rows, and there were 127 readings", rows)
	}
	paste("As evidence")
}

// checkQuoting has a real shell read the commands, with a function in place of foil.
func checkQuoting(b *tab) {
	bash := testneed.Program(b.t, "bash", "bash")
	for _, text := range []string{markup, "a b", "it's", `\'\`, "`id`", "a\nb\t", "\x1b[2J\u202e\u00e9'7", "factory/#", "#", "~", "*", "!!", "{a,b}", "a;b|c&", "=ls", "-x", "--key=k"} {
		line := eval[string](b, script(`import("./ui/shell.js").then((m) => m.foil("query", [%[1]s], { topic: %[1]s }))`, text))
		want := []string{"query", text, "--topic", text, ""}
		if strings.HasPrefix(text, "-") {
			want = []string{"query", "--topic=" + text, "--", text, ""}
		}
		out, err := exec.Command(bash, "-c", `foil() { printf '%s\0' "$@"; }; `+line).Output()
		if got := strings.Split(string(out), "\x00"); err != nil || !slices.Equal(got, want) || strings.ContainsAny(line, "\n\t\x1b\u202e") {
			b.t.Errorf("%q gives %q, want %q: %v", line, got, want, err)
		}
	}
}

//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

const guidePatience = 4 * time.Minute

// TestGuides types each of docs/guide-*.md into bash, in an empty directory. The
// first line of a fenced block says what it is:
//
//	console       Commands after "$ ", each followed by all that it prints. It must
//	              exit with 0, or as a comment "# exits N" says. If it ends in "&",
//	              the test waits until it has printed what follows.
//	text COMMAND  What the background command that begins so prints next.
//	diff FILE     A whole file, as the change leaves it.
//	LANGUAGE FILE A whole file.
//
// In output, "…" stands for any text within a line, or alone for any lines.
func TestGuides(t *testing.T) {
	root := testneed.Root(t)
	guides, err := filepath.Glob(filepath.Join(root, "docs", "guide-*.md"))
	if err != nil || len(guides) == 0 {
		t.Fatalf("no guides: %v", err)
	}
	for _, path := range guides {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text := strings.NewReplacer(
				"amqp://localhost", strings.Replace(brokertest.SharedRabbitMQ(t).AMQP, "guest:guest@", "", 1),
				"127.0.0.1:26600", brokertest.FreeAddress(t),
				"127.0.0.1:26601", brokertest.FreeAddress(t),
				"$HOME/counterfoil", fmt.Sprintf("%q", root),
			).Replace(string(data))
			term := newTerminal(t, guidePrograms(t, text))
			blocks := fencedBlock.FindAllStringSubmatch(text, -1)
			if len(blocks) == 0 || 2*len(blocks) != strings.Count(text, "```") {
				t.Fatalf("%d blocks were read, and some would go untested", len(blocks))
			}
			for _, block := range blocks {
				term.follow(block[1], block[2], block[3])
			}
		})
	}
}

var (
	fencedBlock  = regexp.MustCompile("(?ms)^```(\\w*) ?([^\n]*)\n(.*?)^```$")
	typedCommand = regexp.MustCompile(`(?s)^((?:\\\n|[^\n])*)\n(.*)`)
	exitComment  = regexp.MustCompile(`# exits (\d)`)
)

// guidePrograms returns a directory of what a guide runs besides foil.
func guidePrograms(t *testing.T, guide string) string {
	t.Helper()
	bin := t.TempDir()
	if strings.Contains(guide, "$ foil-verify") {
		if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", bin, "../foil-verify").CombinedOutput(); err != nil {
			t.Fatalf("building foil-verify: %v\n%s", err, out)
		}
	}
	if strings.Contains(guide, "$ python3") {
		python := testneed.Program(t, "/usr/bin/python3", "python3")
		for _, module := range []string{"jwcrypto", "pika"} {
			if exec.Command(python, "-c", "import "+module).Run() != nil {
				testneed.Missing(t, "Python's "+module, "python3-"+module)
			}
		}
		if err := os.Symlink(python, filepath.Join(bin, "python3")); err != nil {
			t.Fatal(err)
		}
	}
	return bin
}

// A terminal is one bash, which keeps its variables from command to command.
type terminal struct {
	*testing.T
	input   io.Writer
	answers *bufio.Scanner
	pipe    *os.File // Under answers.
	outputs string
	jobs    []*typed
}

// typed is a command, and what it has been shown to print so far.
type typed struct{ command, outputFile, shown string }

func newTerminal(t *testing.T, bin string) *terminal {
	term := &terminal{T: t, outputs: t.TempDir()}
	bash := exec.Command(testneed.Program(t, "bash", "bash"))
	bash.Dir, bash.SysProcAttr = t.TempDir(), &syscall.SysProcAttr{Setpgid: true}
	for _, setting := range os.Environ() {
		if !strings.HasPrefix(setting, "FOIL_") {
			bash.Env = append(bash.Env, setting)
		}
	}
	// All that a guide's Go program imports is in the module cache, since foil imports it too.
	bash.Env = append(bash.Env, "GOPROXY=off", "GOSUMDB=off", "GOWORK=off", "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	reader, writer, err := os.Pipe()
	term.must(err)
	defer writer.Close()
	term.pipe, term.answers, bash.ExtraFiles = reader, bufio.NewScanner(reader), []*os.File{writer}
	term.input, err = bash.StdinPipe()
	term.must(err)
	term.must(bash.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL)
		_ = bash.Wait()
		// Each job inherited the pipe, so at its end none is still writing files.
		_ = reader.SetDeadline(time.Now().Add(guidePatience))
		_, _ = io.Copy(io.Discard, reader)
		_ = reader.Close()
		for _, job := range term.jobs {
			if t.Failed() {
				t.Logf("$ %s\n%s", job.command, term.printed(job))
			}
		}
	})
	term.ask("set -o pipefail; echo >&3")
	return term
}

func (term *terminal) must(err error) {
	term.Helper()
	if err != nil {
		term.Fatal(err)
	}
}

// ask runs a script that ends by writing a line to descriptor 3, and returns that line.
func (term *terminal) ask(script string) string {
	term.Helper()
	term.must(term.pipe.SetDeadline(time.Now().Add(guidePatience)))
	_, err := fmt.Fprintln(term.input, script)
	term.must(err)
	if !term.answers.Scan() {
		term.Fatalf("no end to this (%v):\n%s", term.answers.Err(), script)
	}
	return term.answers.Text()
}

func (term *terminal) follow(language, name, body string) {
	switch {
	case language == "console" && strings.HasPrefix(body, "$ "):
		for _, step := range regexp.MustCompile(`(?m)^\$ `).Split(body, -1)[1:] {
			parts := typedCommand.FindStringSubmatch(step)
			term.run(parts[1], parts[2])
		}
	case name == "":
		term.Fatalf("this %s block is neither commands nor a named file:\n%s", language, body)
	case language == "text":
		for i := len(term.jobs) - 1; i >= 0; i-- {
			if job := term.jobs[i]; strings.HasPrefix(job.command, name) {
				job.shown += body
				term.await(job)
				return
			}
		}
		term.Fatalf("no background command begins with %q", name)
	default:
		if language == "diff" {
			body = regexp.MustCompile(`(?m)^(-.*\n|[ +])`).ReplaceAllString(body, "")
		}
		term.must(os.WriteFile(filepath.Join(term.ask("pwd >&3"), name), []byte(body), 0o600))
	}
}

func (term *terminal) run(command, shown string) {
	file, err := os.CreateTemp(term.outputs, "")
	term.must(err)
	term.must(file.Close())
	job := &typed{command, file.Name(), shown}
	status := term.ask(fmt.Sprintf("{ %s\n} </dev/null >%q 2>&1; echo $? >&3", command, job.outputFile))
	if strings.HasSuffix(command, "&") {
		term.jobs = append(term.jobs, job)
		term.await(job)
		return
	}
	want := "0"
	if comment := exitComment.FindStringSubmatch(command); comment != nil {
		want = comment[1]
	}
	switch printed := term.printed(job); {
	case status != want:
		term.Fatalf("exit status %s, want %s:\n$ %s\n%s", status, want, command, printed)
	case !guidePattern(shown, `\z`).MatchString(printed):
		term.Errorf("$ %s\n%sbut the guide shows:\n%s", command, printed, shown)
	default:
		term.Logf("$ %s\n%s", command, printed)
	}
}

func (term *terminal) printed(job *typed) string {
	data, err := os.ReadFile(job.outputFile)
	term.must(err)
	return strings.ReplaceAll(string(data), "\r\n", "\n") // As a terminal shows a CSV file.
}

// await fails as soon as a job has printed as many lines as are shown, but not those.
func (term *terminal) await(job *typed) {
	pattern, elided := guidePattern(job.shown, ""), strings.Contains("\n"+job.shown, "\n…\n")
	for deadline := time.Now().Add(guidePatience); ; time.Sleep(20 * time.Millisecond) {
		printed := term.printed(job)
		if pattern.MatchString(printed) {
			return
		}
		if time.Now().After(deadline) || !elided && strings.Count(printed, "\n") >= strings.Count(job.shown, "\n") {
			term.Fatalf("$ %s\n%sbut the guide shows:\n%s", job.command, printed, job.shown)
		}
	}
}

// guidePattern lets runs of spaces vary, since a table's columns follow its contents.
func guidePattern(shown, end string) *regexp.Regexp {
	pattern := `\A`
	for line := range strings.Lines(shown) {
		if line == "…\n" {
			pattern += `(?:.*\n)*`
			continue
		}
		pattern += regexp.MustCompile(`  +`).ReplaceAllString(strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*"), " +")
	}
	return regexp.MustCompile(pattern + end)
}

func TestGuidePatterns(t *testing.T) {
	for _, c := range []struct {
		shown, printed string
		match          bool
	}{
		{"", "", true},
		{"", "a warning\n", false},
		{"key  …\n", "key     abc\n", true},
		{"key  …\n", "key     abc\nmore\n", false},
		{"verified\n", "not verified\n", false},
		{"21.5\n", "2105\n", false},
		{"a\n…\nz\n", "a\nb\nc\nz\n", true},
		{"a\n…\nz\n", "a\nb\n", false},
	} {
		if got := guidePattern(c.shown, `\z`).MatchString(c.printed); got != c.match {
			t.Errorf("%q for %q: match is %v", c.shown, c.printed, got)
		}
	}
}

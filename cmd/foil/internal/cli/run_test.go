package cli

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

func runLine(args ...string) (status int, output string) {
	var out bytes.Buffer
	status = Run(args, strings.NewReader(""), &out, &out)
	return status, out.String()
}

// allNodes returns foil itself, and then every group of commands and every command.
func allNodes(t *testing.T) []*kong.Node {
	t.Helper()
	parser, err := newParser(new(root))
	if err != nil {
		t.Fatal(err)
	}
	nodes := []*kong.Node{parser.Model.Node}
	for i := 0; i < len(nodes); i++ {
		nodes = append(nodes, nodes[i].Children...)
	}
	return nodes
}

func allCommands(t *testing.T) []*kong.Node {
	t.Helper()
	return allNodes(t)[0].Leaves(true)
}

func commandName(n *kong.Node) string {
	if n.Parent == nil {
		return n.Name
	}
	return commandName(n.Parent) + " " + n.Name
}

func TestEveryCommandHasAnExample(t *testing.T) {
	for _, command := range allCommands(t) {
		name := commandName(command)
		if _, examples, _ := strings.Cut(command.Detail, "Example"); !strings.Contains(examples, name) {
			t.Errorf("the help of %q shows no example of it", name)
		}
	}
}

func TestManualListsEveryCommand(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testneed.Root(t), "docs", "cli.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, command := range allCommands(t) {
		// A row may serve several commands, as in `foil key show\|list`.
		row := "`" + regexp.QuoteMeta(commandName(command.Parent)) + ` ([a-z-]+\\\|)*` + command.Name + `\b`
		if !regexp.MustCompile(row).Match(manual) {
			t.Errorf("docs/cli.md does not list %q", commandName(command))
		}
	}
}

func TestErrorsCannotSteerTheTerminal(t *testing.T) {
	status, output := runLine("key", "public", "\x1b[2Jabsent\u202e")
	if status != statusUsage || !strings.Contains(output, `\x1b[2Jabsent\u202e`) {
		t.Errorf("status %d: %q", status, output)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space left") }

func TestLostResultIsAFailure(t *testing.T) {
	if status := Run([]string{"version"}, nil, fullDisk{}, io.Discard); status == statusYes {
		t.Error("status 0, though nothing was printed")
	}
}

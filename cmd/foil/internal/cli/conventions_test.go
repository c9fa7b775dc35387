package cli

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

// sharedFlags are the flags whose value differs from one command to another. Every
// other flag takes the same kind of value wherever it appears.
var sharedFlags = map[string][]string{
	"context": {"NAME=VALUE", "URL=FILE"},
	"from":    {"FORMAT", "INDEX", "URL", "FILE"},
	"to":      {"FORMAT", "INDEX", "URL", "MEMBER"},
	"out":     {"FILE", "DIR"},
	"topic":   {"TOPIC", "PATTERN"},
	"signer":  {"FILE", "NAME"},
	"group":   {"NAME", "NAME=POLICY"},
}

func TestOneFlagNameHasOneMeaning(t *testing.T) {
	first := map[string]*kong.Flag{}
	for _, node := range allNodes(t) {
		for _, f := range node.Flags {
			name := commandName(node) + " --" + f.Name
			if first[f.Name] == nil {
				first[f.Name] = f
			}
			like := first[f.Name]
			if meanings, several := sharedFlags[f.Name]; several && !slices.Contains(meanings, f.PlaceHolder) || !several && f.PlaceHolder != like.PlaceHolder {
				t.Errorf("%s takes %q, and elsewhere %q", name, f.PlaceHolder, like.PlaceHolder)
			}
			if f.Short != like.Short || !slices.Equal(f.Envs, like.Envs) {
				t.Errorf("%s has another short form or variable elsewhere", name)
			}
			for _, variable := range f.Envs {
				if want := "FOIL_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_")); variable != want {
					t.Errorf("%s reads %s, not %s", name, variable, want)
				}
			}
		}
	}
}

func TestEveryValueIsExplained(t *testing.T) {
	byType := map[string]string{"time": "TIME", "duration": "DURATION", "size": "SIZE", "credits": "CREDITS"}
	for _, node := range allNodes(t) {
		command := commandName(node)
		for _, p := range node.Positional {
			if !strings.HasSuffix(p.Help, ".") {
				t.Errorf("%s: the help of <%s> is not a sentence: %q", command, p.Name, p.Help)
			}
		}
		for _, f := range node.Flags {
			if !strings.HasSuffix(f.Help, ".") {
				t.Errorf("%s --%s: its help is not a sentence: %q", command, f.Name, f.Help)
			}
			if want, typed := byType[typeName(f.Value)]; typed && f.PlaceHolder != want {
				t.Errorf("%s --%s has the placeholder %q, not %s", command, f.Name, f.PlaceHolder, want)
			} else if f.PlaceHolder == "" && !f.IsBool() && f.Enum == "" {
				t.Errorf("%s --%s has no placeholder", command, f.Name)
			}
		}
	}
}

var (
	writtenCommand = regexp.MustCompile("(?m)(?:^|[ \t`(\"])foil ((?:\\\\\n|[^\n`|;&#>)])*)")
	quoted         = regexp.MustCompile(`'[^']*'|"[^"]*"`)
	writtenFlag    = regexp.MustCompile(`[ \[]--([a-z][a-z0-9-]*)`)
)

// unknownFlags returns the flags in a text's command lines that their commands lack.
func unknownFlags(root *kong.Node, text string) (unknown []string) {
	for _, line := range writtenCommand.FindAllStringSubmatch(text, -1) {
		node := root
		for _, word := range strings.Fields(line[1]) {
			if i := slices.IndexFunc(node.Children, func(n *kong.Node) bool { return n.Name == word }); i >= 0 {
				node = node.Children[i]
			} else {
				break
			}
		}
		if node.DefaultCmd != nil {
			node = node.DefaultCmd
		}
		if len(node.Children) > 0 {
			continue // Prose, or several commands at once.
		}
		known := slices.Concat(node.AllFlags(false)...)
		// A lone quote ends a command that is quoted in a sentence.
		words, _, _ := strings.Cut(quoted.ReplaceAllString(line[1], ""), `"`)
		for _, flag := range writtenFlag.FindAllStringSubmatch(words, -1) {
			if !slices.ContainsFunc(known, func(f *kong.Flag) bool { return flag[1] == f.Name || f.Tag.Negatable != "" && flag[1] == "no-"+f.Name }) {
				unknown = append(unknown, commandName(node)+" --"+flag[1])
			}
		}
	}
	return unknown
}

func TestHelpAndManualUseRealFlags(t *testing.T) {
	nodes := allNodes(t)
	if got := unknownFlags(nodes[0], "run `foil key new --output k`"); !slices.Equal(got, []string{"foil key new --output"}) {
		t.Fatalf("a wrong flag is found as %q", got)
	}
	texts := map[string]string{}
	for _, node := range nodes {
		_, texts["the help of "+commandName(node)], _ = strings.Cut(node.Detail, "Example")
	}
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		pages, err := filepath.Glob(filepath.Join(testneed.Root(t), pattern))
		if err != nil {
			t.Fatal(err)
		}
		for _, page := range pages {
			text, err := os.ReadFile(page)
			if err != nil {
				t.Fatal(err)
			}
			texts[page] = string(text)
		}
	}
	for where, text := range texts {
		for _, flag := range unknownFlags(nodes[0], text) {
			t.Errorf("%s has %q, which does not exist", where, flag)
		}
	}
}

func TestOutputHasOneStyle(t *testing.T) {
	key, heading := regexp.MustCompile(`json:"([^",]+)`), regexp.MustCompile(`\.table\(\[\]string\{([^}]*)\}`)
	snakeCase, oneWordEach := regexp.MustCompile(`^(-|[a-z][a-z0-9]*(_[a-z0-9]+)*)$`), regexp.MustCompile(`^("[A-Z/]+"(, )?)+$`)
	for name, source := range sources(t) {
		for _, match := range key.FindAllStringSubmatch(source, -1) {
			if !snakeCase.MatchString(match[1]) {
				t.Errorf("%s: the JSON key %q is not in snake case", name, match[1])
			}
		}
		for _, match := range heading.FindAllStringSubmatch(source, -1) {
			if !oneWordEach.MatchString(match[1]) {
				t.Errorf("%s: each of the headings %s must be one word in capitals", name, match[1])
			}
		}
	}
}

// TestEveryCommandHeedsJSON follows each Run through the package's functions, by
// name, to one that prints JSON or reads the flag. The scripts check what is printed.
func TestEveryCommandHeedsJSON(t *testing.T) {
	mentions := map[string][]string{}
	for name, source := range sources(t) {
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok {
				key := f.Name.Name
				if key == "Run" && f.Recv != nil {
					key = identifiers(f.Recv.List[0].Type)[0] + ".Run"
				}
				mentions[key] = append(mentions[key], identifiers(f.Body)...)
			}
		}
	}
	// Its choice of a log's format says nothing of the results.
	maps.DeleteFunc(mentions, func(name string, _ []string) bool { return name == "messagingLog" || name == "Run" })
	for _, command := range allCommands(t) {
		run := command.Target.Type().Name() + ".Run"
		if mentions[run] == nil { // It is promoted from an embedded type.
			run = command.Target.Type().Field(0).Name + ".Run"
		}
		reached := []string{run}
		for i := 0; i < len(reached); i++ {
			for _, name := range mentions[reached[i]] {
				if !slices.Contains(reached, name) {
					reached = append(reached, name)
				}
			}
		}
		if !slices.Contains(reached, "JSON") && !slices.Contains(reached, "printJSON") {
			t.Errorf("%q pays no heed to --json", commandName(command))
		}
	}
}

func identifiers(node ast.Node) (names []string) {
	for n := range ast.Preorder(node) {
		if id, ok := n.(*ast.Ident); ok {
			names = append(names, id.Name)
		}
	}
	return names
}

package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/counterfoil/counterfoil/internal/surface"
	"github.com/counterfoil/counterfoil/internal/testneed"
)

// TestListing holds the command line to all that a script may rely on.
func TestListing(t *testing.T) {
	var lines []string
	for _, node := range allNodes(t) {
		lines = append(lines, commandFacts(node)...)
	}
	// Secrets have variables but no flags.
	for _, source := range sources(t) {
		for _, match := range regexp.MustCompile(`Getenv\("(FOIL_\w+)"\)`).FindAllStringSubmatch(source, -1) {
			lines = append(lines, "foil reads "+match[1])
		}
	}
	surface.Check(t, filepath.Join(testneed.Root(t), "internal", "surface", "listings", "cli-foil.txt"), lines)
}

// sources returns the text of this package's files, less its tests.
func sources(t *testing.T) map[string]string {
	t.Helper()
	names, err := filepath.Glob("*.go")
	if err != nil {
		t.Fatal(err)
	}
	texts := map[string]string{}
	for _, name := range names {
		text, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(name, "_test.go") {
			texts[name] = string(text)
		}
	}
	return texts
}

func commandFacts(node *kong.Node) []string {
	command := commandName(node)
	lines := []string{command}
	for _, alias := range node.Aliases {
		lines = append(lines, command+" is also "+alias)
	}
	if node.DefaultCmd != nil {
		lines = append(lines, command+" alone is "+node.DefaultCmd.Name)
	}
	for i, p := range node.Positional {
		argument := fmt.Sprint("argument ", i+1)
		lines = append(lines, valueFacts(command+" "+argument, p)...)
		if p.Required {
			lines = append(lines, command+" requires "+argument)
		}
	}
	for _, f := range node.Flags {
		lines = append(lines, flagFacts(command+" --"+f.Name, f)...)
		if f.Required {
			var choices []string
			for _, g := range node.Flags {
				if g == f || g.Required && slices.ContainsFunc(g.Xor, func(x string) bool { return slices.Contains(f.Xor, x) }) {
					choices = append(choices, "--"+g.Name)
				}
			}
			lines = append(lines, command+" requires "+strings.Join(slices.Sorted(slices.Values(choices)), " or "))
		}
	}
	return lines
}

func flagFacts(name string, f *kong.Flag) []string {
	lines := valueFacts(name, f.Value)
	if f.Short != 0 {
		lines = append(lines, name+" is also -"+string(f.Short))
	}
	for _, alias := range f.Aliases {
		lines = append(lines, name+" is also --"+alias)
	}
	if f.Tag.Negatable != "" {
		lines = append(lines, name+" is undone by --no-"+f.Name)
	}
	for _, variable := range f.Envs {
		lines = append(lines, name+" reads "+variable)
	}
	if f.IsSlice() && f.Tag.Sep != -1 {
		lines = append(lines, fmt.Sprintf("%s splits at %q", name, f.Tag.Sep))
	} else if f.IsSlice() {
		lines = append(lines, name+" is not split")
	}
	return lines
}

func valueFacts(name string, v *kong.Value) []string {
	subject := name + " (" + typeName(v) + ")"
	lines := []string{subject}
	if v.IsCumulative() {
		lines = append(lines, name+" repeats")
	}
	if v.Default != "" {
		lines = append(lines, name+" defaults to "+v.Default)
	}
	if v.Tag.Type == "nonempty" {
		lines = append(lines, subject+" requires a value that is not empty")
	}
	if v.Enum != "" {
		lines = append(lines, subject+" requires a listed value")
		for _, word := range v.EnumSlice() {
			lines = append(lines, name+" accepts "+word)
		}
	}
	return lines
}

// typeName says how a value is typed, and not how the program holds it.
func typeName(v *kong.Value) string {
	kind := v.Target.Type()
	for kind.Kind() == reflect.Pointer || kind.Kind() == reflect.Slice {
		kind = kind.Elem()
	}
	switch name := strings.ToLower(kind.Name()); {
	case kind.Kind() == reflect.Bool:
		return "switch"
	case kind.Kind() == reflect.String:
		return "text"
	case kind.PkgPath() == "":
		return "number"
	case name == "bytesize":
		return "size"
	default:
		return name
	}
}

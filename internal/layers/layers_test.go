// Package layers holds the module's imports to its architecture.
package layers

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

const module = "github.com/counterfoil/counterfoil/"

// layers lists the components from the bottom up. A package belongs to the
// component with the longest matching path, and imports only from its own
// component, from lower layers and from the top-level internal directory.
var layers = [][]string{
	{"pki"},
	{"chain/entry", "abe"},
	{"internal/checkpoint"},
	{"chain/receipt", "contracts"},
	{"api", "internal/termsfile"},
	{"abe/authority"},
	{"chain", "policy", "tap"},
	{"api/server", "tap/relay", "tap/guard", "internal/agent", "tap/tunnel", "tap/federation"},
	{"networks"},
	{"internal/ledgertest", "internal/bench", "internal/demo"},
	{"cmd"},
}

// owners says which component alone may import a library.
var owners = map[string]string{
	"github.com/go-jose/go-jose":          "pki",
	"github.com/piprate/json-gold":        "pki",
	"github.com/cloudflare/circl/abe":     "abe",
	"github.com/cometbft":                 "chain",
	"github.com/cockroachdb/pebble":       "chain",
	"github.com/hyperledger":              "chain/fabric",
	"github.com/open-policy-agent":        "policy",
	"github.com/rabbitmq/amqp091-go":      "tap",
	"github.com/eclipse/paho.golang":      "tap",
	"github.com/eclipse/paho.mqtt.golang": "tap",
	"github.com/nats-io/nats-server":      "internal/demo",
}

// fixtures are for tests alone: they may use any library, and no part of the
// product may use them.
var fixtures = []string{"internal/brokertest", "internal/ledgertest", "internal/oidctest", "internal/testneed", "internal/faultfs", "internal/stalltest", "internal/surface"}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

func withinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return within(path, dir) })
}

// place returns a package's component and layer. Shared code under internal is
// below every layer.
func place(pkg string) (component string, layer int) {
	if within(pkg, "internal") {
		component, layer = "internal", -1
	}
	for i, components := range layers {
		for _, c := range components {
			if within(pkg, c) && len(c) > len(component) {
				component, layer = c, i
			}
		}
	}
	return component, layer
}

// checkImport judges an import by a file of pkg that is not a test.
func checkImport(pkg, imported string) error {
	component, layer := place(pkg)
	if component == "" {
		return fmt.Errorf("%s is in no layer", pkg)
	}
	fixture := withinAny(pkg, fixtures)
	target, ours := strings.CutPrefix(imported, module)
	if !ours {
		for library, owner := range owners {
			if within(imported, library) && component != owner && !fixture {
				return fmt.Errorf("%s imports %s, which only %s may", pkg, imported, owner)
			}
		}
		if imported == "C" {
			return fmt.Errorf("%s needs cgo", pkg)
		}
		return nil
	}
	if withinAny(target, fixtures) && !fixture {
		return fmt.Errorf("%s imports %s, which is only for tests", pkg, target)
	}
	if other, otherLayer := place(target); other != component && otherLayer >= layer {
		return fmt.Errorf("%s imports %s, which is not in a lower layer", pkg, target)
	}
	return nil
}

// Reading the files, rather than asking the go command, covers those of every
// system, and tells the test cache what the result depends on.
func TestImports(t *testing.T) {
	root := testneed.Root(t)
	checked := 0
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || path == root:
			return err
		case d.IsDir() && outsideModule(path):
			return filepath.SkipDir
		case d.IsDir() || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		pkg, err := filepath.Rel(root, filepath.Dir(path))
		for _, spec := range file.Imports {
			checked++
			if err := checkImport(filepath.ToSlash(pkg), strings.Trim(spec.Path.Value, "\"`")); err != nil {
				t.Errorf("%s: %v", d.Name(), err)
			}
		}
		return err
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}

func outsideModule(dir string) bool {
	name := filepath.Base(dir)
	_, err := os.Stat(filepath.Join(dir, "go.mod"))
	return err == nil || name == "testdata" || name[0] == '.' || name[0] == '_'
}

func TestForbiddenImportsAreCaught(t *testing.T) {
	for _, c := range [][2]string{
		{"pki", module + "chain/entry"},
		{"contracts", module + "chain/receipt"},
		{"chain/receipt", module + "chain/internal/store"},
		{"api", module + "api/server"},
		{"tap/internal/spool", module + "chain"},
		{"internal/disk", module + "pki"},
		{"cmd/foil", module + "internal/ledgertest"},
		{"api/server", "github.com/cometbft/cometbft/types"},
		{"chain/entry", "github.com/cockroachdb/pebble/v2"},
		{"contracts", "github.com/go-jose/go-jose/v4"},
		{"pki", "C"},
		{"util", "fmt"},
	} {
		if checkImport(c[0], c[1]) == nil {
			t.Errorf("%s may import %s", c[0], c[1])
		}
	}
}

// What verifies a receipt or applies the rules must not be able to fetch
// anything, even through a library.
func TestOfflinePackagesStayOffline(t *testing.T) {
	forbidden := []string{
		"net/http", "google.golang.org/grpc",
		"github.com/cometbft", "github.com/cockroachdb/pebble", "github.com/open-policy-agent",
	}
	for _, pkg := range []string{"pki", "chain/entry", "chain/receipt", "contracts", "cmd/foil-verify"} {
		list := exec.Command("go", "list", "-deps", module+pkg)
		list.Stderr = t.Output()
		out, err := list.Output()
		if err != nil {
			t.Errorf("listing what %s depends on: %v", pkg, err)
		}
		for dependency := range strings.FieldsSeq(string(out)) {
			if withinAny(dependency, forbidden) {
				t.Errorf("%s depends on %s", pkg, dependency)
			}
		}
	}
}

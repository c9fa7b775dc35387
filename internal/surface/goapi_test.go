package surface

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/doc"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

const module = "github.com/counterfoil/counterfoil/"

// A listed package is one that `go list` describes.
type listed struct {
	ImportPath, Name, Dir, Export, Doc string
	TestGoFiles, XTestGoFiles          []string
}

func (p listed) public() bool {
	return strings.HasPrefix(p.ImportPath, module) && p.Name != "main" && !isInternal(p.ImportPath)
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// publicPackages compiles a module, and returns what other modules can import from it.
func publicPackages(t *testing.T, dir string) map[*types.Package]listed {
	list := exec.Command("go", "list", "-export", "-json", "./...")
	list.Dir, list.Stderr = filepath.Join(testneed.Root(t), dir), t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]listed{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		all[p.ImportPath] = p
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(all[path].Export) })
	public := map[*types.Package]listed{}
	for path, p := range all {
		if !p.public() {
			continue
		}
		pkg, err := compiled.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(pkg.Scope().Names(), token.IsExported) {
			public[pkg] = p
		}
	}
	return public
}

func TestListingOfGoAPI(t *testing.T) {
	var api goAPI
	for _, dir := range []string{".", "chain/fabric", "chain/fabric/chaincode"} {
		for pkg, p := range publicPackages(t, dir) {
			api.addPackage(pkg)
			if !strings.HasPrefix(p.Doc, "Package "+p.Name+" ") {
				t.Errorf("%s has no package comment", p.ImportPath)
			}
			if !hasRunnableExample(t, p) {
				t.Errorf("%s has no example with an output", p.ImportPath)
			}
		}
	}
	Check(t, filepath.Join("listings", "go.txt"), api.facts)
}

func hasRunnableExample(t *testing.T, p listed) bool {
	var files []*ast.File
	for _, name := range slices.Concat(p.TestGoFiles, p.XTestGoFiles) {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return slices.ContainsFunc(doc.Examples(files...), func(e *doc.Example) bool { return e.Output != "" })
}

// A goAPI gathers what a program that compiles today may depend on. That includes
// the fields and methods of hidden types that it can get hold of.
type goAPI struct {
	facts []string
	seen  map[*types.TypeName]bool
}

func (a *goAPI) addf(format string, args ...any) {
	a.facts = append(a.facts, fmt.Sprintf(format, args...))
}

func nameOf(o types.Object) string { return qualify(o.Pkg()) + "." + o.Name() }

func qualify(p *types.Package) string { return strings.TrimPrefix(p.Path(), module) }

func (a *goAPI) addPackage(pkg *types.Package) {
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch o := pkg.Scope().Lookup(name).(type) {
		case *types.TypeName:
			a.addType(o)
		case *types.Func:
			a.addf("%s %s", nameOf(o), a.spell(o.Type()))
		case *types.Var:
			a.addf("%s var %s", nameOf(o), a.spell(o.Type()))
		case *types.Const:
			// A limit or a version may rise. A code or a word may not change.
			value := " = " + o.Val().ExactString()
			if isQuantity(o.Type()) {
				value = ""
			}
			a.addf("%s const %s%s", nameOf(o), a.spell(o.Type()), value)
		}
	}
}

func isQuantity(t types.Type) bool {
	basic, ok := t.(*types.Basic)
	return ok && basic.Info()&types.IsNumeric != 0 || t.String() == "time.Duration"
}

func (a *goAPI) addType(o *types.TypeName) {
	if a.seen[o] {
		return
	}
	if a.seen == nil {
		a.seen = map[*types.TypeName]bool{}
	}
	a.seen[o] = true
	name := nameOf(o)
	named, ok := o.Type().(*types.Named)
	if !ok {
		a.addf("%s = %s", name, a.spell(types.Unalias(o.Type())))
		return
	}
	if parameters := named.TypeParams(); parameters.Len() > 0 {
		a.addf("%s generic %s", name, a.spellParameters(parameters))
	}
	switch under := named.Underlying().(type) {
	case *types.Struct:
		a.addf("%s struct", name)
		a.addFields(name, under)
		if types.Comparable(named) {
			a.addf("%s comparable", name)
		}
	case *types.Interface:
		a.addf("%s interface", name)
		methods := slices.Collect(under.Methods())
		if !slices.ContainsFunc(methods, func(m *types.Func) bool { return !m.Exported() }) {
			// Users may implement it, so it can gain no method.
			a.addf("%s implementable", name)
			for _, m := range methods {
				a.addf("%s implementable requires %s", name, m.Name())
			}
		}
	default:
		a.addf("%s type %s", name, a.spell(under))
	}
	a.addMethods(name, named)
}

func (a *goAPI) addFields(owner string, s *types.Struct) {
	for i := range s.NumFields() {
		field := s.Field(i)
		if inner, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() && !field.Exported() {
			a.addFields(owner, inner)
		}
		if !field.Exported() {
			continue
		}
		fact := fmt.Sprintf("%s.%s field %s", owner, field.Name(), a.spell(field.Type()))
		if field.Embedded() {
			fact += " embedded"
		}
		for _, format := range []string{"json", "toml"} {
			if key, _, _ := strings.Cut(reflect.StructTag(s.Tag(i)).Get(format), ","); key != "" && key != "-" {
				fact += " " + format + ":" + key
			}
		}
		a.addf("%s", fact)
	}
}

func (a *goAPI) addMethods(owner string, t types.Type) {
	onValue := types.NewMethodSet(t)
	all := onValue
	if !types.IsInterface(t) {
		all = types.NewMethodSet(types.NewPointer(t))
	}
	for selection := range all.Methods() {
		if m := selection.Obj(); m.Exported() {
			receiver := "method"
			if onValue.Lookup(m.Pkg(), m.Name()) == nil {
				receiver = "pointer method"
			}
			a.addf("%s.%s %s%s", owner, m.Name(), receiver, strings.TrimPrefix(a.spell(m.Type()), "func"))
		}
	}
}

// spell writes a type without the names of parameters, which callers cannot depend
// on, and lists each type of ours that it mentions.
func (a *goAPI) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if t.Obj().Pkg() == nil {
			return t.Obj().Name()
		}
		if strings.HasPrefix(t.Obj().Pkg().Path(), module) {
			a.addType(t.Origin().Obj())
		}
		if t.TypeArgs().Len() > 0 {
			return nameOf(t.Obj()) + "[" + a.spellAll(slices.Collect(t.TypeArgs().Types())) + "]"
		}
		return nameOf(t.Obj())
	case *types.Pointer:
		return "*" + a.spell(t.Elem())
	case *types.Slice:
		return "[]" + a.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), a.spell(t.Elem()))
	case *types.Map:
		return "map[" + a.spell(t.Key()) + "]" + a.spell(t.Elem())
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + a.spell(t.Elem())
	case *types.Signature:
		text := "func" + a.spellParameters(t.TypeParams()) + "(" + a.spellTuple(t.Params())
		if t.Variadic() {
			text += "..."
		}
		if t.Results().Len() == 0 {
			return text + ")"
		}
		return text + ") (" + a.spellTuple(t.Results()) + ")"
	default:
		return types.TypeString(t, qualify)
	}
}

func (a *goAPI) spellAll(list []types.Type) string {
	words := make([]string, len(list))
	for i, t := range list {
		words[i] = a.spell(t)
	}
	return strings.Join(words, ", ")
}

func (a *goAPI) spellTuple(tuple *types.Tuple) string {
	var list []types.Type
	for v := range tuple.Variables() {
		list = append(list, v.Type())
	}
	return a.spellAll(list)
}

func (a *goAPI) spellParameters(parameters *types.TypeParamList) string {
	if parameters.Len() == 0 {
		return ""
	}
	var constraints []types.Type
	for p := range parameters.TypeParams() {
		constraints = append(constraints, p.Constraint())
	}
	return "[" + a.spellAll(constraints) + "]"
}

func TestGoChangesAreJudged(t *testing.T) {
	const source = `package p
		type Code int
		const Late Code = 1
		const Max = 10
		type Config struct { Name string ` + "`toml:\"name\"`" + `; Size int }
		func (c Config) Check(strict bool) error { return nil }
		type Store interface { Get() int }
		type hidden struct { Count int }
		func Open(names ...string) *hidden { return nil }`
	facts := func(source string) []string {
		set := token.NewFileSet()
		file, err := parser.ParseFile(set, "p.go", source, 0)
		if err != nil {
			t.Fatal(err)
		}
		pkg, err := new(types.Config).Check(module+"p", set, []*ast.File{file}, nil)
		if err != nil {
			t.Fatal(err)
		}
		var api goAPI
		api.addPackage(pkg)
		return api.facts
	}
	for _, c := range []struct {
		old, now string
		breaks   bool
	}{
		{"Size int", "Size, Depth int", false},
		{"const Max", "func New() {}; const Max", false},
		{"func Open", "func open", true},
		{"Size int", "Size int64", true},
		{"Size int", "Size int; Tags []string", true}, // It can no longer be compared.
		{`"name"`, `"title"`, true},
		{"(c Config)", "(c *Config)", true},
		{"strict bool", "strict, quiet bool", true},
		{"...string", "[]string", true},
		{"Get() int", "Get() int; Put(int)", true},
		{"Get() int", "Get() int; seal()", true},
		{"Code = 1", "Code = 2", true},
		{"Count int", "Total int", true},
	} {
		t.Run(c.now, func(t *testing.T) {
			expectBreak(t, facts(source), facts(strings.Replace(source, c.old, c.now, 1)), c.breaks)
		})
	}
	if !slices.Equal(facts(source), facts(strings.NewReplacer("strict", "hard", "10", "20").Replace(source))) {
		t.Error("a parameter's name or a limit's value counts as a change")
	}
}

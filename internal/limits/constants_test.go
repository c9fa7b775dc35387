package limits

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"io/fs"
	"math"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

const module = "github.com/counterfoil/counterfoil/"

// constants are the product's, by names like api/server.maxToken. They are read from
// the source, since most are not exported and some are in other modules.
type constants map[string]declaration

type declaration struct {
	pkg   string
	file  *ast.File
	value ast.Expr
}

func readConstants(t *testing.T) constants {
	all, root := constants{}, testneed.Root(t)
	err := filepath.WalkDir(root, func(file string, d fs.DirEntry, err error) error {
		switch {
		case err != nil || file == root:
			return err
		case d.IsDir() && notProduct.MatchString(d.Name()):
			return filepath.SkipDir
		case d.IsDir() || !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go"):
			return nil
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		pkg, err := filepath.Rel(root, filepath.Dir(file))
		all.add(filepath.ToSlash(pkg), parsed)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func (all constants) add(pkg string, file *ast.File) {
	for node := range ast.Preorder(file) {
		if group, ok := node.(*ast.GenDecl); ok && group.Tok == token.CONST {
			for _, spec := range group.Specs {
				spec := spec.(*ast.ValueSpec)
				for i, value := range spec.Values {
					all[pkg+"."+spec.Names[i].Name] = declaration{pkg, file, value}
				}
			}
		}
	}
}

var standard = map[string]int64{
	"time.Millisecond": int64(time.Millisecond), "time.Second": int64(time.Second), "time.Minute": int64(time.Minute),
	"time.Hour": int64(time.Hour), "math.MaxInt32": math.MaxInt32, "math.MaxInt64": math.MaxInt64,
}

// value is of the kind Unknown if there is no such constant, or it is too intricate.
func (all constants) value(name string) constant.Value {
	if n, ok := standard[name]; ok {
		return constant.MakeInt64(n)
	}
	return all.evaluate(all[name], all[name].value)
}

func (all constants) evaluate(in declaration, e ast.Expr) constant.Value {
	switch e := e.(type) {
	case *ast.BasicLit:
		return constant.MakeFromLiteral(e.Value, e.Kind, 0)
	case *ast.ParenExpr:
		return all.evaluate(in, e.X)
	case *ast.Ident:
		return all.value(in.pkg + "." + e.Name)
	case *ast.SelectorExpr:
		for _, spec := range in.file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			if from, ok := e.X.(*ast.Ident); ok && from.Name == path.Base(imported) {
				return all.value(strings.TrimPrefix(imported, module) + "." + e.Sel.Name)
			}
		}
	case *ast.BinaryExpr:
		x, y := constant.ToInt(all.evaluate(in, e.X)), constant.ToInt(all.evaluate(in, e.Y))
		switch by, _ := constant.Uint64Val(y); {
		case y.Kind() != constant.Int:
		case e.Op == token.SHL || e.Op == token.SHR:
			return constant.Shift(x, e.Op, uint(by))
		case e.Op == token.QUO:
			return constant.BinaryOp(x, token.QUO_ASSIGN, y) // which divides as integers
		default:
			return constant.BinaryOp(x, e.Op, y)
		}
	}
	return constant.MakeUnknown()
}

// number returns a constant that must be a whole number. A duration is in nanoseconds.
func (all constants) number(name string) (n int64, ok bool) {
	return constant.Int64Val(constant.ToInt(all.value(name)))
}

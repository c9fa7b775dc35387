package server

import (
	"path"
	"reflect"
	"strings"

	"github.com/danielgtaylor/huma/v2"
)

// schemaNames names the document's schemas. Huma goes by a type's bare name, and
// panics if two packages use the same one; here the later takes its package's too.
type schemaNames map[string]reflect.Type

func (taken schemaNames) name(t reflect.Type, hint string) string {
	name := huma.DefaultSchemaNamer(t, hint)
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.Name() == "" {
		return name
	}
	pkg := path.Base(t.PkgPath())
	for taken[name] != nil && taken[name] != t {
		name = strings.ToUpper(pkg[:1]) + pkg[1:] + name
	}
	taken[name] = t
	return name
}

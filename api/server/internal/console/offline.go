package console

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"
)

// offlinePage is the verifier as one file. A browser loads no modules from a
// file's folder, so the script and the style are set into the page.
const offlinePage = "verify.html"

// buildOffline returns the page, and a policy under which it can run only itself
// and send nothing anywhere. The page holds that policy too, for when it is a file.
func buildOffline(web fs.FS) (page []byte, policy string, err error) {
	template, err := readText(web, offlinePage)
	if err != nil {
		return nil, "", err
	}
	style, err := readText(web, "style.css")
	if err != nil {
		return nil, "", err
	}
	l := linker{web: web, linked: map[string]bool{}}
	if err := l.link("offline.js"); err != nil {
		return nil, "", err
	}
	script := "\nconst modules = {};\n" + l.script.String()
	policy = fmt.Sprintf("%s; script-src %s; style-src %s; img-src data:", restrictions, hashSource(script), hashSource(style))
	return []byte(strings.NewReplacer("{{policy}}", policy, "{{style}}", style, "{{script}}", script).Replace(template)), policy, nil
}

// readText undoes what a checkout may do to line ends. So does a browser, before it hashes a script.
func readText(web fs.FS, name string) (string, error) {
	text, err := fs.ReadFile(web, name)
	return strings.ReplaceAll(string(text), "\r\n", "\n"), err
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// A linker joins modules into one script, each in a scope of its own and as
// readable as it was. It knows the two forms below, and refuses any other.
type linker struct {
	web fs.FS
	// linked is false for a module whose imports are still being linked.
	linked map[string]bool
	script strings.Builder
}

var (
	importLine = regexp.MustCompile(`(?m)^import (\{[\w, ]+\}) from "([\w./]+)";$`)
	exportLine = regexp.MustCompile(`(?m)^export ((?:const|class|(?:async )?function\*?) (\w+))`)
	unlinkable = regexp.MustCompile(`(?mi)^(?:import|export)\b.*|</script|<!--`)
)

func (l *linker) link(name string) error {
	if done, begun := l.linked[name]; done {
		return nil
	} else if begun {
		return fmt.Errorf("%s imports itself", name)
	}
	l.linked[name] = false
	source, err := readText(l.web, name)
	if err != nil {
		return err
	}
	for _, found := range importLine.FindAllStringSubmatch(source, -1) {
		imported := path.Join(path.Dir(name), found[2])
		if err := l.link(imported); err != nil {
			return err
		}
		source = strings.Replace(source, found[0], fmt.Sprintf("const %s = modules[%q];", found[1], imported), 1)
	}
	var exported []string
	for _, found := range exportLine.FindAllStringSubmatch(source, -1) {
		exported = append(exported, found[2])
	}
	source = exportLine.ReplaceAllString(source, "$1")
	if rest := unlinkable.FindString(source); rest != "" {
		return fmt.Errorf("%s: %q cannot go into one file", name, rest)
	}
	fmt.Fprintf(&l.script, "\nmodules[%q] = (() => {\n%sreturn { %s };\n})();\n", name, source, strings.Join(exported, ", "))
	l.linked[name] = true
	return nil
}

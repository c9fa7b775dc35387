package cli

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/api/docledger"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki/doc"
)

// contextFlags give JSON-LD contexts, which are never fetched.
type contextFlags struct {
	Context  []string `sep:"none" placeholder:"URL=FILE" help:"A JSON-LD context. A FILE or DIR with no URL is matched to the ledger's pins by hash. May be repeated."`
	PinnedBy string   `type:"nonempty" placeholder:"MEMBER" help:"Use only contexts that this member has pinned. Otherwise your own member's pins apply."`
}

// urlAndFile splits at the last equals sign, since a URL may have some.
var urlAndFile = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]+:.*)=([^=]+)$`)

// read returns the contexts. It asks the ledger if the command does so anyway, or
// if the flags make no sense without it.
func (f *contextFlags) read(a *app, online bool) (doc.Contexts, error) {
	named, loose := doc.Contexts{}, [][]byte{}
	for _, arg := range f.Context {
		m := urlAndFile.FindStringSubmatch(arg)
		if m == nil {
			files, err := a.readContexts(arg)
			if err != nil {
				return nil, err
			}
			loose = append(loose, files...)
			continue
		}
		file, err := a.readContext(m[2])
		if err != nil {
			return nil, err
		}
		if earlier, twice := named[m[1]]; twice && !bytes.Equal(earlier, file) {
			return nil, fmt.Errorf("--context gives two files for %s", m[1])
		}
		named[m[1]] = file
	}
	if len(f.Context) == 0 || !online && len(loose) == 0 && f.PinnedBy == "" {
		return named, nil
	}
	member, pins, err := a.contextPins(f.PinnedBy)
	if err != nil {
		return nil, fmt.Errorf("reading the pins of contexts, which only --context URL=FILE can do without: %w", err)
	}
	for _, url := range slices.Sorted(maps.Keys(named)) {
		pinned := slices.ContainsFunc(pins, func(pin contracts.ContextPin) bool { return pin.URL == url })
		if (pinned || f.PinnedBy != "") && docledger.Pinned(pins, named[url])[url] == nil {
			return nil, withStatus(statusNo, fmt.Errorf("the file for %s is not one that %s has pinned to that URL", url, member))
		}
	}
	maps.Copy(named, docledger.Pinned(pins, loose...))
	return named, nil
}

func (a *app) readContext(path string) ([]byte, error) {
	file, err := a.read(path, doc.MaxSize)
	if err != nil {
		return nil, err
	}
	return file, inFile(path, doc.CheckContext(file))
}

// readContexts reads one context, or those in a directory.
func (a *app) readContexts(path string) (files [][]byte, _ error) {
	if strings.Contains(path, "://") {
		return nil, fmt.Errorf("--context %s: contexts are never fetched; give URL=FILE", path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		file, err := a.readContext(path)
		return [][]byte{file}, err
	}
	for _, e := range entries {
		if ext := strings.ToLower(filepath.Ext(e.Name())); !e.IsDir() && (ext == ".json" || ext == ".jsonld") {
			file, err := a.read(filepath.Join(path, e.Name()), doc.MaxSize)
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

// contextPins returns a member's pins, or by default those of the caller's.
func (a *app) contextPins(member string) (string, []contracts.ContextPin, error) {
	client, err := a.client()
	if err != nil {
		return "", nil, err
	}
	if member == "" {
		self, err := client.Self(a.context())
		if err != nil {
			return "", nil, err
		}
		member = self.Member
	}
	pins, err := client.Contexts(a.context(), member)
	return member, pins, err
}

type docPinCmd struct {
	URL  string `arg:"" name:"context-url" help:"The URL by which documents name the context."`
	File string `arg:"" help:"The context document, or - for the standard input."`
}

func (*docPinCmd) Help() string {
	return `Records your member's word on what the URL stands for, in place of any earlier pin. It needs an admin key. Only the hash goes to the ledger, so hand the file to verifiers by any route.

Example:

	foil doc pin https://example.org/street/v1 street.jsonld`
}

func (c *docPinCmd) Run(a *app) error {
	file, err := a.readContext(c.File)
	if err != nil {
		return err
	}
	// A pin of the clean text is matched by the file however it has been saved.
	if file, err = textfile.Clean(file); err != nil {
		return inFile(c.File, err)
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	pin := contracts.PinContext{URL: c.URL, SHA256: sha256.Sum256(file)}
	ack, err := client.Submit(a.context(), pin)
	same, err := alreadySo(ack, err, contracts.CodeNoChange)
	if err != nil {
		return err
	}
	result := map[string]any{"url": pin.URL, "sha256": pin.SHA256, "changed": !same}
	if same {
		return a.result(result, "%s is pinned to %s already", pin.URL, digestText(pin.SHA256))
	}
	return a.result(result, "pinned %s to %s", pin.URL, digestText(pin.SHA256))
}

type docPinsCmd struct {
	Member string `arg:"" optional:"" help:"The member. The default is your own."`
}

func (*docPinsCmd) Help() string {
	return `Example:

	foil doc pins factory`
}

func (c *docPinsCmd) Run(a *app) error {
	_, pins, err := a.contextPins(c.Member)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(pins)
	}
	var rows [][]string
	for _, pin := range pins {
		rows = append(rows, []string{pin.URL, digestText(pin.SHA256), stamp(pin.Time), strconv.FormatUint(pin.Index, 10)})
	}
	return a.table([]string{"URL", "DIGEST", "PINNED", "ENTRY"}, rows)
}

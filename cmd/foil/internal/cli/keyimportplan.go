package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/counterfoil/counterfoil/cmd/foil/internal/fleet"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
)

// An importPlan checks rows and finds their keys before anything is sent.
type importPlan struct {
	cmd        *keyImportCmd
	ledger     string
	passphrase func() ([]byte, error)
	// The first sound row to give a key, and a subject's roles and scope.
	keys         map[pki.KeyID]*importRow
	roles, scope map[string]*importRow
}

func newImportPlan(a *app, c *keyImportCmd, ledger string) *importPlan {
	return &importPlan{
		cmd: c, ledger: ledger, passphrase: sync.OnceValues(a.passphrase("the keys in " + c.File)),
		keys: map[pki.KeyID]*importRow{}, roles: map[string]*importRow{}, scope: map[string]*importRow{},
	}
}

func (p *importPlan) prepare(table []fleet.Row) []*importRow {
	rows := make([]*importRow, len(table))
	for i, r := range table {
		if m := p.cmd.Member; m != "" && r.Subject != "" && r.Subject != m && !strings.Contains(r.Subject, "/") {
			r.Subject = m + "/" + r.Subject
		}
		rows[i] = &importRow{Line: r.Line, Subject: r.Subject, Result: rowReady, Roles: r.Roles, Scope: r.Scope}
		if err := p.prepareRow(rows[i], r); err != nil {
			rows[i].fail(err)
		}
	}
	return rows
}

func (p *importPlan) prepareRow(row *importRow, r fleet.Row) (err error) {
	if r.Err != nil {
		return r.Err
	}
	if err := contracts.CheckRoles(r.Roles); err != nil {
		return err
	}
	if !strings.EqualFold(r.Key, "none") {
		row.NotBefore, row.NotAfter = r.NotBefore, r.NotAfter
		if !r.NotAfter.IsZero() && !r.NotAfter.After(r.NotBefore) {
			return errors.New("not_after must be later than not_before")
		}
		if row.Purposes, err = parsePurposes(r.Purposes); err != nil {
			return err
		}
		// Such tables come from suppliers, and one row must not hand over the member.
		if slices.Contains(row.Purposes, contracts.PurposeAdmin) {
			return errors.New("admin keys are not imported; use `foil key register --purpose admin`")
		}
		if row.key, err = p.keyOf(r, row.Purposes); err != nil {
			return err
		}
	}
	if row.key.Key != nil {
		row.ID = row.key.Key.ID()
		if err := checkFit(row.key.Key, row.Purposes); err != nil {
			return err
		}
	}
	return p.claim(row)
}

// claim refuses a row that contradicts an earlier one, so that the outcome does
// not depend on which is sent first.
func (p *importPlan) claim(row *importRow) error {
	if first := p.keys[row.ID]; first != nil && first.Subject != row.Subject {
		return fmt.Errorf("line %d gives the same key to %s, and a key has one subject", first.Line, first.Subject)
	}
	if first := p.roles[row.Subject]; first != nil && row.Roles != nil && !slices.Equal(first.Roles, row.Roles) {
		return fmt.Errorf("line %d gives this subject other roles", first.Line)
	}
	if first := p.scope[row.Subject]; first != nil && row.Scope != nil && !slices.Equal(first.Scope, row.Scope) {
		return fmt.Errorf("line %d gives this subject another scope", first.Line)
	}
	if row.key.Key != nil && p.keys[row.ID] == nil {
		p.keys[row.ID] = row
	}
	if row.Roles != nil && p.roles[row.Subject] == nil {
		p.roles[row.Subject] = row
	}
	if row.Scope != nil && p.scope[row.Subject] == nil {
		p.scope[row.Subject] = row
	}
	return nil
}

func (p *importPlan) keyOf(r fleet.Row, purposes []contracts.Purpose) (key contracts.ProvenKey, err error) {
	switch {
	case r.Key != "":
	case p.cmd.Generate != "" && r.Proof == "":
		return p.generated(r.Subject, purposes)
	default:
		return key, errors.New(`the row has no key; name one, write "none", or use --generate DIR`)
	}
	data, name, err := p.readCell(r.Key)
	if err != nil {
		return key, err
	}
	if r.Proof == "" {
		key, err = provenKey(data, p.passphrase, p.ledger, r.Subject)
		return key, inFile(name, err)
	}
	public, err := keyfile.ParsePublic(data, p.passphrase)
	if err == nil && len(public) > 1 {
		err = fmt.Errorf("there are %d keys here, and a row takes one", len(public))
	}
	if err != nil {
		return key, inFile(name, err)
	}
	key = contracts.ProvenKey{Key: public[0], Proof: r.Proof}
	return key, checkKeyRequest(key, p.ledger, r.Subject)
}

// inlineKey tells a key's text from a file's name: JSON, PEM, an OpenSSH public
// key, or DER in base64.
var inlineKey = regexp.MustCompile(`^\{|-----BEGIN |(^| )(ssh|ecdsa-sha2)-\S+ AAAA|^M[A-Za-z0-9+/=\s]{59,}$`)

// readCell returns the key that a cell holds or names, and what errors should
// call it: never the text itself, which may be a private key.
func (p *importPlan) readCell(cell string) (data []byte, name string, err error) {
	if inlineKey.MatchString(cell) {
		return []byte(cell), "the key", nil
	}
	// A table made on Windows names its files with backslashes.
	path := filepath.FromSlash(strings.ReplaceAll(cell, `\`, "/"))
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(p.cmd.File), path)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, path, fmt.Errorf("%s is not a regular file", path)
	}
	data, err = textfile.ReadRaw(path, keyfile.MaxSize)
	return data, path, err
}

// generated returns the subject's key in the --generate directory. The file is
// durable before the key is registered, so a second run finds the same one.
func (p *importPlan) generated(subject string, purposes []contracts.Purpose) (key contracts.ProvenKey, err error) {
	name, err := filepath.Localize(subject + ".key")
	if err != nil {
		return key, fmt.Errorf("the subject cannot be a file's name here: %w", err)
	}
	path := filepath.Join(p.cmd.Generate, name)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if p.cmd.DryRun {
			return key, nil
		}
		if err := writeDeviceKey(path, purposes); err != nil {
			return key, err
		}
	}
	data, err := textfile.ReadRaw(path, keyfile.MaxSize)
	if err != nil {
		return key, err
	}
	key, err = provenKey(data, p.passphrase, p.ledger, subject)
	return key, inFile(path, err)
}

func writeDeviceKey(path string, purposes []contracts.Purpose) error {
	algorithm := "Ed25519"
	if slices.Contains(purposes, contracts.PurposeEncrypt) {
		algorithm = "ES256"
	}
	key, err := pki.GenerateKey(algorithm)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return keyfile.Write(path, key, nil)
}

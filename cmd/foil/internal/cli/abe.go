package cli

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/internal/disk"
)

type abeCmd struct {
	Setup   abeSetupCmd   `cmd:"" help:"Make a master key and its public parameters."`
	Keygen  abeKeygenCmd  `cmd:"" help:"Issue a key for some attributes."`
	Encrypt abeEncryptCmd `cmd:"" help:"Seal a file under a policy."`
	Decrypt abeDecryptCmd `cmd:"" help:"Open a sealed file."`
}

func (*abeCmd) Help() string {
	return `A sealed file opens with any key whose attributes satisfy its policy.

Example:

	foil abe setup --dir authority --multi role
	foil abe keygen --dir authority --attr role=admin --attr company=OdinS --out admin.key
	foil abe encrypt --dir authority --policy 'role:admin AND company:OdinS' report.pdf > report.sealed
	foil abe decrypt --with admin.key report.sealed > copy.pdf`
}

type abeSetupCmd struct {
	Dir   string   `required:"" type:"nonempty" placeholder:"DIR" help:"Where to write master.key and public.pem."`
	Multi []string `placeholder:"NAME" help:"An attribute of which one key may hold several values. A policy cannot negate it."`
}

func (*abeSetupCmd) Help() string {
	return `Prints the authority's id. master.key issues keys, is readable only by you, and is never written over. Whoever seals needs only public.pem.

Example:

	foil abe setup --dir authority --multi role --multi site`
}

func (c *abeSetupCmd) Run(a *app) error {
	master, err := abe.Setup(c.Multi...)
	if err != nil {
		return fmt.Errorf("--multi: %w", err)
	}
	if err := master.Save(c.Dir); err != nil {
		return err
	}
	public, secret, shared := master.Public(), filepath.Join(c.Dir, abe.MasterFile), filepath.Join(c.Dir, abe.PublicFile)
	a.sayf("keep %s secret, and give %s to whoever seals", secret, shared)
	return a.result(map[string]any{"authority": public.ID(), "multi": public.Schema(), "master": secret, "public": shared}, "%s", public.ID())
}

type abeKeygenCmd struct {
	Dir  string   `required:"" type:"nonempty" placeholder:"DIR" help:"The directory that holds master.key."`
	Attr []string `required:"" sep:"none" placeholder:"NAME=VALUE" help:"An attribute of the holder. May be repeated."`
	Out  string   `short:"o" required:"" type:"nonempty" placeholder:"FILE" help:"Where to write the key."`
	More []string `arg:"" optional:"" sep:"none" name:"NAME=VALUE" help:"More attributes."`
}

func (*abeKeygenCmd) Help() string {
	return `The file is readable only by you, and is never written over another. A key cannot be taken back: it opens all that its attributes ever satisfy.

Example:

	foil abe keygen --dir authority --attr role=admin --attr 'city=São Paulo' --out admin.key`
}

func (c *abeKeygenCmd) Run(a *app) error {
	if c.Out == "-" {
		return errors.New("--out must name a file: a private key is never printed")
	}
	var attributes []abe.Attribute
	for _, text := range append(c.Attr, c.More...) {
		attribute, err := abe.ParseAttribute(text)
		if err != nil {
			return fmt.Errorf("--attr: %w", err)
		}
		attributes = append(attributes, attribute)
	}
	master, err := abe.LoadMaster(c.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w\nkeys are issued where `foil abe setup` was run", err)
	} else if err != nil {
		return err
	}
	key, err := master.NewKey(attributes, "")
	if err != nil {
		return err
	}
	if err := disk.WriteNew(c.Out, key.PEM(), 0o600); err != nil {
		return err
	}
	return a.result(map[string]any{"authority": key.Authority(), "attributes": key.Attributes(), "file": c.Out}, "%s holds the %s", c.Out, key)
}

type abeEncryptCmd struct {
	Dir    string `required:"" xor:"parameters" type:"nonempty" placeholder:"DIR" help:"A directory that holds public.pem. The master key is not needed."`
	Public string `required:"" xor:"parameters" type:"nonempty" placeholder:"FILE" help:"The public parameters, under any name."`
	Policy string `required:"" placeholder:"POLICY" help:"Who may open it."`
	abeStream
}

func (*abeEncryptCmd) Help() string {
	return `A policy joins name:value conditions with and, or, not and parentheses. Quote a value that holds spaces. Anyone can read the policy of a sealed file, and anyone with the parameters can make one.

Example:

	foil abe encrypt --dir authority --policy 'role:admin AND company:OdinS' report.pdf > report.sealed
	tar c logs | foil abe encrypt --public public.pem --policy 'city:"São Paulo" and not grade:trainee' - > logs.sealed`
}

func (c *abeEncryptCmd) Run(a *app) error {
	policy, err := abe.ParsePolicy(c.Policy)
	if err != nil {
		return pointAtPolicy(err)
	}
	public, err := c.parameters(a)
	if err != nil {
		return err
	}
	if err := policy.Check(public.Schema()); err != nil {
		return pointAtPolicy(err)
	}
	if c.toStdout() && !a.JSON && a.stdout.isTerminal() {
		return errors.New("a sealed file is binary; redirect it to a file, or give --out FILE")
	}
	return c.run(a, 0o644, func(dst io.Writer, src io.Reader) error { return public.Encrypt(dst, src, policy) })
}

func (c *abeEncryptCmd) parameters(a *app) (*abe.Public, error) {
	if c.Dir != "" {
		public, err := abe.LoadPublic(c.Dir)
		if errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w\n`foil abe setup` makes it", err)
		}
		return public, err
	}
	data, err := a.read(c.Public, abe.MaxEncoded)
	if err != nil {
		return nil, err
	}
	public, err := abe.ParsePublic(data)
	return public, inFile(c.Public, err)
}

// pointAtPolicy adds the faulty part of a policy to an error, with a mark under the place.
func pointAtPolicy(err error) error {
	fault, ok := errors.AsType[*abe.PolicyError](err)
	if !ok || strings.TrimSpace(fault.Policy) == "" {
		return err
	}
	oneLine := strings.NewReplacer("\n", " ", "\r", " ", "\t", " ")
	before := []rune(oneLine.Replace(fault.Policy[:fault.Offset]))
	shown := printable(string(before[max(0, len(before)-60):]))
	return fmt.Errorf("%w\n%s%.30s\n%s^", err, shown, oneLine.Replace(fault.Policy[fault.Offset:]), strings.Repeat(" ", utf8.RuneCountInString(shown)))
}

type abeDecryptCmd struct {
	With string `required:"" type:"nonempty" placeholder:"FILE" help:"A key from foil abe keygen."`
	abeStream
}

func (*abeDecryptCmd) Help() string {
	return `Exits with 1 if the key does not satisfy the policy, or the file is damaged or cut short. Damage shows only when it is reached, after what comes before it was printed; with --out, the file appears only if all is well.

Example:

	foil abe decrypt --with admin.key report.sealed > report.pdf`
}

func (c *abeDecryptCmd) Run(a *app) error {
	data, err := a.readKeyFile(c.With)
	if err != nil {
		return err
	}
	key, err := abe.ParseKey(data)
	if err != nil {
		return inFile(c.With, err)
	}
	err = c.run(a, 0o600, func(dst io.Writer, src io.Reader) error { return inFile(c.File, key.Decrypt(dst, src)) })
	if errors.Is(err, abe.ErrNotAllowed) || errors.Is(err, abe.ErrDamaged) {
		return withStatus(statusNo, err)
	}
	return err
}

// abeStream is the input and output of encrypt and decrypt.
type abeStream struct {
	Out  string `short:"o" type:"nonempty" placeholder:"FILE" help:"Write a new file in place of the standard output."`
	File string `arg:"" help:"The file to read, or - for the standard input."`
}

func (c abeStream) toStdout() bool { return c.Out == "" || c.Out == "-" }

func (c abeStream) run(a *app, perm fs.FileMode, convert func(dst io.Writer, src io.Reader) error) error {
	if err := a.takeStdin(c.File); err != nil {
		return err
	}
	src := a.stdin
	if c.File != "-" {
		file, err := os.Open(c.File)
		if err != nil {
			return err
		}
		defer file.Close()
		src = file
	}
	switch {
	case !c.toStdout():
		size, err := disk.StreamNew(c.Out, perm, func(dst io.Writer) error { return convert(dst, src) })
		if err != nil || !a.JSON {
			return err
		}
		return a.printJSON(map[string]any{"file": c.Out, "size": size})
	case !a.JSON:
		return convert(a.stdout, src)
	}
	// An error before the first byte can still be the JSON result. A later one leaves
	// the object unclosed, so that no parser takes a part for the whole.
	object := &openedLate{w: a.stdout, opening: `{"base64":"`}
	encoder := base64.NewEncoder(base64.StdEncoding, object)
	if err := convert(encoder, src); err != nil {
		return err
	}
	if err := encoder.Close(); err != nil {
		return err
	}
	_, err := io.WriteString(object, "\"}\n")
	return err
}

// openedLate writes its opening just before whatever is first written to it.
type openedLate struct {
	w       io.Writer
	opening string
}

func (o *openedLate) Write(p []byte) (int, error) {
	if o.opening != "" {
		if _, err := io.WriteString(o.w, o.opening); err != nil {
			return 0, err
		}
		o.opening = ""
	}
	return o.w.Write(p)
}

package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/cmd/internal/offline"
)

// sightingFlags say which sighting of a message is meant.
type sightingFlags struct {
	Topic     string        `type:"nonempty" placeholder:"TOPIC" help:"The topic that the message arrived on."`
	Signature string        `type:"nonempty" placeholder:"FILE" help:"The message's detached signature."`
	Secret    []string      `env:"FOIL_SECRET" sep:"none" placeholder:"PATH" help:"A privacy secret or a keyring directory, for a message logged under one."`
	At        time.Time     `placeholder:"TIME" help:"Take the first sighting logged at or after this time."`
	Observer  string        `type:"nonempty" placeholder:"NAME" help:"Take only this subject's or member's sightings."`
	Wait      time.Duration `placeholder:"DURATION" help:"Wait this long for the message to be logged."`
}

func (f *sightingFlags) inputs(a *app, message string) (offline.Inputs, error) {
	in := offline.Inputs{Message: message, Signature: f.Signature, Topic: f.Topic, Secrets: f.Secret, Stdin: a.stdin}
	return in, a.takeStdin(message, f.Signature)
}

func (f *sightingFlags) message(a *app, path string) (receipt.Message, error) {
	in, err := f.inputs(a, path)
	if err != nil {
		return receipt.Message{}, err
	}
	return in.ReadMessage()
}

func (f *sightingFlags) options() []api.LookupOption {
	var options []api.LookupOption
	if !f.At.IsZero() {
		options = append(options, api.At(f.At))
	}
	if f.Observer != "" {
		options = append(options, api.Observer(f.Observer))
	}
	if f.Wait > 0 {
		options = append(options, api.Wait(f.Wait))
	}
	return options
}

type receiptCmd struct {
	Format   string        `enum:"json,tlog-proof" default:"json" help:"One of: ${enum}."`
	Sighting sightingFlags `embed:""`
	Index    *uint64       `xor:"what" placeholder:"INDEX" help:"Instead of a message's: the receipt of this entry."`
	Anchor   string        `xor:"what" placeholder:"FILE" help:"Instead of a message's: this old receipt, with the proof added that an extended trust file asks for."`
	File     string        `arg:"" optional:"" help:"The message's file, - for the standard input, or sha256:HEX."`
}

func (*receiptCmd) Help() string {
	return `The message stays on this machine: the node is sent its digest. The receipt is checked against the trust file before it is printed. It proves that the message was logged; "foil verify" says whether to believe it.

Example:

	foil receipt reading.jws > reading.receipt`
}

func (c *receiptCmd) Run(a *app) error {
	r, err := c.fetch(a)
	if err != nil {
		return err
	}
	if c.Format == "tlog-proof" {
		return a.printDocument(c.Format, r.TlogProof())
	}
	return a.printDocument(c.Format, r.Marshal())
}

func (c *receiptCmd) fetch(a *app) (*receipt.Receipt, error) {
	switch instead := c.Index != nil || c.Anchor != ""; {
	case instead == (c.File != ""):
		return nil, errors.New("give one of: a message's file, sha256:HEX, --index N or --anchor RECEIPT")
	case !instead:
		return c.lookUp(a)
	case c.Sighting.Topic != "" || c.Sighting.Signature != "" || len(c.Sighting.options()) > 0:
		return nil, errors.New("--index and --anchor name one entry, so there is no sighting to choose")
	}
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	if c.Index != nil {
		return client.ReceiptAt(a.context(), *c.Index)
	}
	if err := a.takeStdin(c.Anchor); err != nil {
		return nil, err
	}
	old, err := offline.ReadReceipt(c.Anchor, a.stdin)
	if err != nil {
		return nil, err
	}
	return client.Anchor(a.context(), old)
}

func (c *receiptCmd) lookUp(a *app) (*receipt.Receipt, error) {
	m, err := c.Sighting.message(a, c.File)
	if err != nil {
		return nil, err
	}
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	r, err := client.Receipt(a.context(), m, c.Sighting.options()...)
	if !errors.Is(err, api.ErrNotFound) {
		return r, err
	}
	// The verdict knows if only a line end stands between this and a logged message.
	c.Sighting.Wait = 0
	if v, verifyErr := client.Verify(a.context(), m, c.Sighting.options()...); verifyErr == nil && v.Difference != "" {
		return nil, fmt.Errorf("%w\n%s", api.ErrNotFound, v.Reason)
	}
	return nil, err
}

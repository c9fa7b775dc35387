package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
)

type contractCmd struct {
	Open   contractOpenCmd   `cmd:"" help:"Propose a contract, and sign it."`
	Join   contractJoinCmd   `cmd:"" help:"Sign a contract that names your member."`
	Call   contractCallCmd   `cmd:"" help:"Send an event to a contract."`
	Close  contractCloseCmd  `cmd:"" help:"End a contract and return its escrow."`
	List   contractListCmd   `cmd:"" help:"List your member's contracts."`
	Show   contractShowCmd   `cmd:"" help:"Show a contract and its steps."`
	Grants contractGrantsCmd `cmd:"" help:"List the access that contracts grant now."`
}

func (*contractCmd) Help() string {
	return `A contract runs a template that the members have admitted by vote. Each command that signs first asks a node what would happen, and signs nothing that would be refused.

Example:

	foil contract open pallets.yaml --dry-run`
}

type dryRunFlag struct {
	DryRun bool `help:"Show what would happen, and sign nothing."`
}

// enact previews a statement and, unless that is all that was asked, submits it.
// The log holds only a refusal's code, so the preview is also where its reason
// comes from.
func (f dryRunFlag) enact(a *app, client *api.Client, body contracts.ContractBody) error {
	preview, err := client.DryRun(a.context(), body)
	if err != nil {
		return err
	}
	if f.DryRun {
		return printPreview(a, preview)
	}
	if err := preview.Err(); err != nil {
		return fmt.Errorf("nothing was signed: %w", err)
	}
	ack, err := client.Submit(a.context(), body)
	if err != nil {
		return err
	}
	done := contractResult{Contract: body.ContractID(ack.Index), Index: ack.Index}
	// The statement is logged either way, and whoever closes need not be a party.
	if err := done.read(a, client); err != nil && !errors.Is(err, api.ErrDenied) {
		a.sayf("the statement is logged, but its effect could not be read: %v", err)
	}
	if _, opened := body.(contracts.OpenContract); opened {
		a.sayf("%s", done)
		return a.result(done, "%d", done.Contract)
	}
	return a.result(done, "%s", done)
}

// A contractResult is what a logged statement did.
type contractResult struct {
	Contract uint64                   `json:"contract"`
	Index    uint64                   `json:"index"`
	Status   contracts.ContractStatus `json:"status,omitzero"`
	Step     *contracts.ContractStep  `json:"step,omitzero"`
}

func (r *contractResult) read(a *app, client *api.Client) error {
	c, err := client.Contract(a.context(), r.Contract)
	if err != nil {
		return err
	}
	r.Status = c.Status
	for step, err := range client.ContractSteps(a.context(), r.Contract, r.Index) {
		if err == nil && step.Index == r.Index {
			r.Step = &step
		}
		return err
	}
	return nil
}

func (r contractResult) String() string {
	if r.Step == nil {
		return fmt.Sprintf("contract %d: the statement is entry %d", r.Contract, r.Index)
	}
	return strings.Join(append([]string{fmt.Sprintf("contract %d is %s", r.Contract, r.Status)}, movements(*r.Step)...), "; ")
}

type contractOpenCmd struct {
	File  string     `arg:"" help:"YAML or JSON with template, parties, until, and optionally deposits, topics and terms."`
	Flags dryRunFlag `embed:""`
}

func (*contractOpenCmd) Help() string {
	return `Needs an admin key of one of the parties, and puts that party's deposit in escrow. Prints the contract's id, which the others give to "foil contract join".

Example:

	foil contract open pallets.yaml`
}

func (c *contractOpenCmd) Run(a *app) error {
	data, err := a.read(c.File, termsfile.MaxSize)
	if err != nil {
		return err
	}
	offer, err := termsfile.ParseContract(data)
	if err != nil {
		return inFile(c.File, err)
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	if offer.TemplateHash == (contracts.Digest{}) {
		t, err := client.Template(a.context(), offer.Template)
		if err != nil {
			return err
		}
		offer.TemplateHash = t.Hash
	}
	return c.Flags.enact(a, client, offer)
}

type contractJoinCmd struct {
	ID    uint64     `arg:"" help:"The contract's id."`
	Flags dryRunFlag `embed:""`
}

func (*contractJoinCmd) Help() string {
	return `Needs an admin key, and puts your member's deposit in escrow. An offer never changes, and is proved against the trust file, so what "foil contract show" printed is what you sign. The last signature starts the contract.

Example:

	foil contract show 42
	foil contract join 42`
}

func (c *contractJoinCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	contract, err := client.Contract(a.context(), c.ID)
	if err != nil {
		return err
	}
	return c.Flags.enact(a, client, contracts.JoinContract{Contract: c.ID, Hash: contract.Hash})
}

type contractCallCmd struct {
	ID    uint64     `arg:"" help:"The contract's id."`
	Event string     `arg:"" help:"One of the template's events."`
	Data  string     `placeholder:"JSON" help:"What goes with the event, as a JSON or YAML object."`
	After uint64     `placeholder:"INDEX" help:"Refuse if the contract has moved on since this step, which a dry run prints."`
	Flags dryRunFlag `embed:""`
}

func (*contractCallCmd) Help() string {
	return `Needs an admin key of a party, or the key of a subject with the role "contracts".

Example:

	foil contract call 42 confirm --dry-run
	foil contract call 42 confirm --after 57`
}

func (c *contractCallCmd) Run(a *app) (err error) {
	call := contracts.CallContract{Contract: c.ID, Event: c.Event, After: c.After}
	if c.Data != "" {
		if call.Data, err = termsfile.ParseData([]byte(c.Data)); err != nil {
			return fmt.Errorf("--data: %w", err)
		}
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	return c.Flags.enact(a, client, call)
}

type contractCloseCmd struct {
	ID    uint64     `arg:"" help:"The contract's id."`
	Flags dryRunFlag `embed:""`
}

func (*contractCloseCmd) Help() string {
	return `Before a contract starts, any party can close it. While it runs, it closes when every party has asked. After its end, anyone can. What is left of each deposit returns.

Example:

	foil contract close 42`
}

func (c *contractCloseCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	return c.Flags.enact(a, client, contracts.CloseContract{Contract: c.ID})
}

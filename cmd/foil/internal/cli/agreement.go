package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

type agreementCmd struct {
	Check     agreementCheckCmd     `cmd:"" help:"Print a file of terms as it is read, with no ledger."`
	Offer     agreementOfferCmd     `cmd:"" help:"Offer your topics on the terms in a file."`
	Counter   agreementCounterCmd   `cmd:"" help:"Answer an offer with other terms."`
	Accept    agreementAcceptCmd    `cmd:"" help:"Sign the terms that await your answer."`
	Reject    agreementRejectCmd    `cmd:"" help:"Turn down the terms that await your answer."`
	Withdraw  agreementWithdrawCmd  `cmd:"" help:"Take back terms that await the other side."`
	Amend     agreementAmendCmd     `cmd:"" help:"Propose new terms for a signed agreement."`
	Suspend   agreementSuspendCmd   `cmd:"" help:"Pause an agreement."`
	Resume    agreementResumeCmd    `cmd:"" help:"End your suspension of an agreement."`
	Terminate agreementTerminateCmd `cmd:"" help:"End an agreement, after its notice."`

	List    agreementListCmd    `cmd:"" help:"List offers and agreements."`
	Show    agreementShowCmd    `cmd:"" help:"Show an agreement's state, terms and history."`
	Terms   agreementTermsCmd   `cmd:"" help:"Print the exact terms, as JSON."`
	Receipt agreementReceiptCmd `cmd:"" help:"Print the receipt that holds both signatures."`

	Deliver     agreementDeliverCmd     `cmd:"" help:"Log files as deliveries, as the agreement's observer."`
	Deliveries  agreementDeliveriesCmd  `cmd:"" help:"List the logged deliveries."`
	Acknowledge agreementAcknowledgeCmd `cmd:"" help:"Sign for deliveries that you received."`
	TopUp       agreementTopUpCmd       `cmd:"" help:"Add to the budget or the quota."`
	Statement   agreementStatementCmd   `cmd:"" help:"Show what was sent, acknowledged and billed."`
	Invoice     agreementInvoiceCmd     `cmd:"" help:"Print invoice lines, as CSV."`
	Dispute     agreementDisputeCmd     `cmd:"" help:"Hold charges in escrow and ask for a refund."`
	Resolve     agreementResolveCmd     `cmd:"" help:"Name the refund that would settle a dispute."`
	Close       agreementCloseCmd       `cmd:"" help:"Pay what is due, and return what is left."`
}

func (*agreementCmd) Help() string {
	return `Offers and agreements need an admin key of your member. docs/agreements.md describes the terms.

Example:

	foil agreement offer bins.yaml
	foil agreement accept 42`
}

// readTerms reads a file of terms. An annex that it names lies beside it.
func (a *app) readTerms(path string) (contracts.Terms, error) {
	data, err := a.read(path, termsfile.MaxSize)
	if err != nil {
		return contracts.Terms{}, err
	}
	terms, err := termsfile.Parse(data, func(name string) ([]byte, error) {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%.80q must be a file in or below the directory of the terms", name)
		}
		return textfile.ReadRaw(filepath.Join(filepath.Dir(path), name), termsfile.MaxSize)
	})
	if err == nil {
		err = a.checkRules(terms, data)
	}
	return terms, inFile(path, err)
}

// agreementArg names an agreement. To a consumer, the id of an open offer stands
// for its own newest answer to it, so that one id serves from start to end.
type agreementArg struct {
	ID uint64 `arg:"" help:"The id of the offer or agreement."`
}

func (arg agreementArg) find(a *app) (*api.Client, *contracts.Agreement, error) {
	client, err := a.client()
	if err != nil {
		return nil, nil, err
	}
	found, err := client.Agreement(a.context(), arg.ID)
	if err != nil || found.Consumer != "" {
		return client, found, err
	}
	self, err := client.Self(a.context())
	if err != nil || self.Member == found.Provider {
		return client, found, err
	}
	answer, err := client.Answer(a.context(), arg.ID, self.Member)
	return client, cmp.Or(answer, found), err
}

// findAnswerable is find, but an answer that is over leaves the open offer to take again.
func (arg agreementArg) findAnswerable(a *app) (*api.Client, *contracts.Agreement, error) {
	client, found, err := arg.find(a)
	if err == nil && found.ID != arg.ID && found.Over(time.Now()) {
		found, err = client.Agreement(a.context(), arg.ID)
	}
	return client, found, err
}

// submit sends the statement that body makes for the agreement, and reports the result.
func (arg agreementArg) submit(a *app, body func(id uint64) contracts.Body) error {
	client, found, err := arg.find(a)
	if err != nil {
		return err
	}
	statement := body(found.ID)
	ack, err := client.Submit(a.context(), statement)
	if err != nil {
		return fmt.Errorf("%s of agreement %d: %w", statement.Type(), found.ID, err)
	}
	if found, err = client.Agreement(a.context(), found.ID); err != nil {
		return fmt.Errorf("it took effect in entry %d, but reading the result failed: %w", ack.Index, err)
	}
	shown := describeAgreement(*found, ack.Logged)
	return a.result(shown, "%s", shown)
}

type agreementCheckCmd struct {
	File string `arg:"" help:"The terms, in YAML or JSON, or - for the standard input."`
}

func (*agreementCheckCmd) Help() string {
	return `Prints every term with its default filled in, and the hash that an acceptance names.

Example:

	foil agreement check bins.yaml`
}

func (c *agreementCheckCmd) Run(a *app) error {
	terms, err := a.readTerms(c.File)
	if err != nil {
		return err
	}
	if !terms.Until.IsZero() && terms.Until.Before(time.Now()) {
		a.sayf("the period is over, so a ledger would refuse these terms")
	}
	if terms.Priced() && terms.Arbiter == "" {
		a.sayf("there is no arbiter, so a consumer that never acknowledges can dispute every charge and recover half at the deadline")
	}
	if a.JSON {
		return a.printJSON(struct {
			contracts.Terms `json:",inline"`
			Provider        string           `json:"provider"`
			Hash            contracts.Digest `json:"hash"`
		}{terms, terms.Provider(), terms.Hash()})
	}
	return a.table(nil, termsRows(terms))
}

type agreementOfferCmd agreementCheckCmd

func (*agreementOfferCmd) Help() string {
	return `Prints the offer's id, which the consumer gives to "foil agreement accept". Only the topics' owner can offer them.

Example:

	foil agreement offer bins.yaml`
}

func (c *agreementOfferCmd) Run(a *app) error {
	terms, err := a.readTerms(c.File)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	id, err := client.Offer(a.context(), terms)
	if err != nil {
		return fmt.Errorf("offering %s to %s: %w", strings.Join(resources(terms), ", "), offerees(terms), err)
	}
	a.sayf("offered to %s, on terms %s", offerees(terms), digestText(terms.Hash()))
	return a.result(map[string]any{"id": id, "hash": terms.Hash()}, "%d", id)
}

type agreementCounterCmd struct {
	Agreement agreementArg `embed:""`
	File      string       `arg:"" help:"The terms that you propose, whole."`
}

func (*agreementCounterCmd) Help() string {
	return `Prints the id under which the other side answers. For an offer that is open to several members, it is a new one.

Example:

	foil agreement terms 42 > mine.json
	foil agreement counter 42 mine.json`
}

func (c *agreementCounterCmd) Run(a *app) error {
	terms, err := a.readTerms(c.File)
	if err != nil {
		return err
	}
	client, found, err := c.Agreement.findAnswerable(a)
	if err != nil {
		return err
	}
	if found, err = client.Counter(a.context(), found.ID, terms); err != nil {
		return fmt.Errorf("countering offer %d: %w", c.Agreement.ID, err)
	}
	return a.reportAnswer(found)
}

func (a *app) reportAnswer(found *contracts.Agreement) error {
	shown := describeAgreement(*found, found.Since)
	a.sayf("%s", shown)
	return a.result(shown, "%d", found.ID)
}

type agreementAmendCmd agreementCounterCmd

func (*agreementAmendCmd) Help() string {
	return `The signed terms hold until the other side accepts these. Deliveries are billed at the terms of the moment when they were observed.

Example:

	foil agreement amend 42 bins-2032.yaml`
}

func (c *agreementAmendCmd) Run(a *app) error {
	terms, err := a.readTerms(c.File)
	if err != nil {
		return err
	}
	return c.Agreement.submit(a, func(id uint64) contracts.Body { return contracts.Amend{Agreement: id, Terms: terms} })
}

type agreementAcceptCmd struct {
	Agreement agreementArg      `embed:""`
	Hash      string            `xor:"read" placeholder:"HASH" help:"Accept only the terms with this hash, as \"foil agreement show\" prints it."`
	Terms     string            `xor:"read" placeholder:"FILE" help:"Accept only the terms in this file."`
	Budget    contracts.Credits `placeholder:"CREDITS" help:"What to put in escrow, if not the terms' own budget."`
}

func (*agreementAcceptCmd) Help() string {
	return `Prints the agreement's id. Your signature names the hash of the terms, so it holds for no others. The terms of a first offer are proved from its id. A counter-offer or an amendment needs --hash or --terms.

Example:

	foil agreement accept 42 --budget 500`
}

func (c *agreementAcceptCmd) Run(a *app) error {
	client, found, err := c.Agreement.findAnswerable(a)
	if err != nil {
		return err
	}
	terms, err := c.accepted(a, client, found)
	if err != nil {
		return err
	}
	if c.Terms == "" { // Those in a file were checked as it was read.
		if err := a.checkRules(terms, nil); err != nil {
			return fmt.Errorf("the terms of %d: %w", found.ID, err)
		}
	}
	if found, err = client.Accept(a.context(), found.ID, terms, c.Budget); refusedWith(err, contracts.CodeTooFewCredits) {
		return fmt.Errorf("accepting %d: %w\nthe budget goes into escrow: `foil credits` shows the balance, the consumer's --budget sets the amount, and `foil propose issue MEMBER CREDITS` asks for more", c.Agreement.ID, err)
	} else if err != nil {
		return fmt.Errorf("accepting %d: %w", c.Agreement.ID, err)
	}
	a.sayf("signed terms %s: %s, for %s; %s", digestText(terms.Hash()), strings.Join(resources(terms), ", "), terms.Purpose, pricing(terms))
	return a.reportAnswer(found)
}

// accepted returns the terms to sign. They are the user's own, by file or by hash,
// or else those of the first offer, which its id fixes for ever.
func (c *agreementAcceptCmd) accepted(a *app, client *api.Client, found *contracts.Agreement) (contracts.Terms, error) {
	if c.Terms != "" {
		return a.readTerms(c.Terms)
	}
	terms, pending := found.Proposed()
	switch {
	case c.Hash != "":
	case !pending && found.Over(time.Now()):
		return terms, &contracts.Refusal{Code: contracts.CodeAgreementOver}
	case !pending:
		return terms, &contracts.Refusal{Code: contracts.CodeNothingPending}
	case found.Version != 0 || found.Pending.Index != cmp.Or(found.Offer, found.ID):
		return terms, fmt.Errorf("these are not the terms first offered: read them with `foil agreement show %d`, and accept with --hash and the hash shown there", found.ID)
	default:
		return terms, proveTerms(a, client, found)
	}
	var want contracts.Digest
	if err := want.UnmarshalText([]byte(strings.TrimPrefix(c.Hash, "sha256:"))); err != nil {
		return terms, fmt.Errorf("--hash: %w", err)
	}
	if want != terms.Hash() {
		return terms, &contracts.Refusal{Code: contracts.CodeTermsChanged}
	}
	return terms, nil
}

// agreementStep is a command that needs only an id.
type agreementStep struct {
	Agreement agreementArg `embed:""`
	Reason    string       `placeholder:"TEXT" help:"One line for the other side. The ledger keeps it for ever."`
}

func takeStep[B interface {
	contracts.Reject | contracts.Withdraw | contracts.Suspend | contracts.Resume | contracts.Terminate
	contracts.Body
}](a *app, c agreementStep) error {
	return c.Agreement.submit(a, func(id uint64) contracts.Body { return B(contracts.Step{Agreement: id, Reason: c.Reason}) })
}

type (
	agreementRejectCmd    agreementStep
	agreementWithdrawCmd  agreementStep
	agreementSuspendCmd   agreementStep
	agreementResumeCmd    agreementStep
	agreementTerminateCmd agreementStep
)

func (*agreementRejectCmd) Help() string {
	return `Rejecting an amendment leaves the agreement as it was. An offer that is open to several members needs no rejecting.

Example:

	foil agreement reject 42 --reason "too dear"`
}

func (c *agreementRejectCmd) Run(a *app) error {
	return takeStep[contracts.Reject](a, agreementStep(*c))
}

func (*agreementWithdrawCmd) Help() string {
	return `Agreements that were already made from an open offer go on.

Example:

	foil agreement withdraw 42`
}

func (c *agreementWithdrawCmd) Run(a *app) error {
	return takeStep[contracts.Withdraw](a, agreementStep(*c))
}

func (*agreementSuspendCmd) Help() string {
	return `The consumer has no rights, and nothing is billed, until your member resumes it. The period runs on.

Example:

	foil agreement suspend 42 --reason "sensors under repair"`
}

func (c *agreementSuspendCmd) Run(a *app) error {
	return takeStep[contracts.Suspend](a, agreementStep(*c))
}

func (*agreementResumeCmd) Help() string {
	return `If both sides suspended it, both must resume it.

Example:

	foil agreement resume 42`
}

func (c *agreementResumeCmd) Run(a *app) error {
	return takeStep[contracts.Resume](a, agreementStep(*c))
}

func (*agreementTerminateCmd) Help() string {
	return `Either side may, and it cannot be taken back. Without a notice in the terms, it ends at once. "foil agreement close" then settles the credits.

Example:

	foil agreement terminate 42`
}

func (c *agreementTerminateCmd) Run(a *app) error {
	return takeStep[contracts.Terminate](a, agreementStep(*c))
}

var errNoVersion = errors.New("both sides have not signed such a version of the terms; `foil agreement show` lists the events")

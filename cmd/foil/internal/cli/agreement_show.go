package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

// A shownAgreement is an agreement with what follows from the time.
type shownAgreement struct {
	contracts.Agreement `json:",inline"`
	State               contracts.AgreementState `json:"state"`
	InForce             bool                     `json:"in_force"`
	WhyNot              string                   `json:"why_not,omitzero"`
}

// describeAgreement goes by the later of the clock and a time that the ledger has reached.
func describeAgreement(a contracts.Agreement, reached time.Time) shownAgreement {
	now := slices.MaxFunc([]time.Time{time.Now(), reached, a.Since}, time.Time.Compare)
	inForce, whyNot := a.InForce(now)
	return shownAgreement{a, a.StateAt(now), inForce, whyNot}
}

func (s shownAgreement) String() string {
	text := fmt.Sprintf("agreement %d is %s", s.ID, s.State)
	if s.InForce && !s.Ends().IsZero() {
		text += " until " + stamp(s.Ends())
	} else if !s.InForce && s.Version > 0 {
		text += ": " + s.WhyNot
	}
	if awaited := s.Awaits(); awaited != "" && s.State != contracts.AgreementExpired && s.State != contracts.AgreementTerminated {
		text += "; terms await the answer of " + awaited
	}
	if m := s.Meter; m.Available+m.Held+m.Paid+m.Returned > 0 {
		text += "; " + escrowText(m)
	}
	return text
}

func escrowText(m contracts.Meter) string {
	return fmt.Sprintf("credits: %d unspent, %d held, %d paid, %d returned", m.Available, m.Held, m.Paid, m.Returned)
}

func offerees(t contracts.Terms) string {
	who := cmp.Or(strings.Join(t.To, ", "), "any member")
	if len(t.Attributes) > 0 {
		who += " with " + strings.Join(attributePairs(t.Attributes), ", ")
	}
	return who
}

func creditsText(n contracts.Credits) string {
	if n == 1 {
		return "1 credit"
	}
	return fmt.Sprintf("%d credits", n)
}

func pricing(t contracts.Terms) string {
	switch {
	case t.Annex != contracts.Digest{}:
		return "in the annex " + digestText(t.Annex)
	case !t.Priced():
		return "free"
	case len(t.Prices) == 0:
		return creditsText(t.Price) + " a message"
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t.Prices)) {
		parts = append(parts, fmt.Sprintf("%s %d", name, t.Prices[name]))
	}
	return fmt.Sprintf("credits a message: %s, any other type %d", strings.Join(parts, ", "), t.Price)
}

// lengthText writes a length of time in the largest unit that divides it.
func lengthText(d time.Duration) string {
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"day", 24 * time.Hour}, {"hour", time.Hour}, {"minute", time.Minute}} {
		if d%unit.size == 0 {
			return counted(int(d/unit.size), unit.name)
		}
	}
	return counted(int(d/time.Second), "second")
}

func termsRows(t contracts.Terms) (rows [][]string) {
	add := func(given bool, label, value string) {
		if given {
			rows = append(rows, []string{label, value})
		}
	}
	either := func(yes bool, label, ifYes, ifNo string) {
		add(yes, label, ifYes)
		add(!yes, label, ifNo)
	}
	add(true, "provider", t.Provider())
	add(len(t.Topics) > 0, "topics", strings.Join(t.Topics, ", "))
	add(len(t.Exchanges) > 0, "exchanges", strings.Join(t.Exchanges, ", "))
	add(len(t.Queues) > 0, "queues", strings.Join(t.Queues, ", "))
	either(t.Publish, "access", "publish", "read")
	add(true, "to", offerees(t))
	add(true, "purpose", t.Purpose)
	add(true, "from", cmp.Or(stamp(t.From), "acceptance"))
	add(!t.Until.IsZero(), "until", stamp(t.Until))
	add(t.DurationSeconds > 0, "duration", lengthText(time.Duration(t.DurationSeconds)*time.Second))
	add(t.Once, "quota", "one delivery")
	add(t.Quota > 0, "quota", fmt.Sprint(t.Quota))
	add(true, "price", pricing(t))
	add(!t.Priced() && len(t.Prices) > 0, "types", strings.Join(slices.Sorted(maps.Keys(t.Prices)), ", "))
	if t.Priced() {
		either(t.DefaultBudget() > 0, "budget", creditsText(t.DefaultBudget()), "named by the consumer")
	}
	add(t.Rules != nil, "rules", string(t.Rules))
	add(t.Encryption != "", "encryption", t.Encryption)
	either(t.Unsigned, "unsigned", "counts", "does not count")
	either(t.Approval, "acceptance", "needs the provider's approval", "automatic")
	either(t.NoticeSeconds > 0, "notice", lengthText(time.Duration(t.NoticeSeconds)*time.Second), "none")
	add(t.Observer != "", "observer", t.Observer)
	add(t.Observer != "", "grace", lengthText(t.Grace()))
	add(t.Priced(), "dispute window", lengthText(t.DisputeWindow()))
	add(t.Priced(), "dispute deadline", lengthText(t.DisputeDeadline()))
	add(t.Arbiter != "", "arbiter", t.Arbiter)
	add(true, "hash", digestText(t.Hash()))
	return rows
}

// resources lists all that terms give access to.
func resources(t contracts.Terms) []string {
	all := slices.Clone(t.Topics)
	for _, pattern := range t.Exchanges {
		all = append(all, "exchange:"+pattern)
	}
	for _, pattern := range t.Queues {
		all = append(all, "queue:"+pattern)
	}
	return all
}

type agreementListCmd struct {
	Member string `placeholder:"MEMBER" help:"Only those that concern this member."`
	All    bool   `help:"Also list those that are over and settled."`
}

func (*agreementListCmd) Help() string {
	return `Lists those that your member is a party to, observes, arbitrates or could accept. An auditor sees all.

Example:

	foil agreement list --member recycler`
}

func (c *agreementListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	var all []shownAgreement
	var rows [][]string
	for found, err := range client.Agreements(a.context(), c.Member) {
		if err != nil {
			return err
		}
		if !c.All && found.Over(time.Now()) && found.Meter.Available+found.Meter.Held == 0 {
			continue
		}
		s := describeAgreement(found, time.Time{})
		all = append(all, s)
		rows = append(rows, []string{fmt.Sprint(s.ID), string(s.State), s.Provider, s.Consumer, s.Awaits(), stamp(s.Ends()), strings.Join(resources(s.Terms), ","), s.Terms.Purpose})
	}
	if a.JSON {
		return a.printJSON(all)
	}
	if len(rows) == 0 {
		a.sayf("there is no offer or agreement to list")
		return nil
	}
	return a.table([]string{"ID", "STATE", "PROVIDER", "CONSUMER", "AWAITS", "ENDS", "TOPICS", "PURPOSE"}, rows)
}

func (arg agreementArg) books(a *app) (*api.Client, *contracts.Books, error) {
	client, found, err := arg.find(a)
	if err != nil {
		return nil, nil, err
	}
	books, err := client.Books(a.context(), found.ID)
	return client, books, err
}

func proveTerms(a *app, client *api.Client, found *contracts.Agreement) error {
	if err := client.ProveTerms(a.context(), found); err != nil {
		return withStatus(statusNoAnswer, err)
	}
	return nil
}

type agreementShowCmd struct {
	Agreement agreementArg `embed:""`
}

func (*agreementShowCmd) Help() string {
	return `Terms that are signed, or await an answer, are proved against the trust file. The state and the history are the node's word.

Example:

	foil agreement show 42`
}

func (c *agreementShowCmd) Run(a *app) error {
	client, books, err := c.Agreement.books(a)
	if err != nil {
		return err
	}
	s := describeAgreement(books.Agreement, time.Time{})
	if err := proveTerms(a, client, &books.Agreement); err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(struct {
			Shown   shownAgreement             `json:",inline"`
			History []contracts.AgreementEvent `json:"history"`
		}{s, books.History})
	}
	a.printf("%s", s)
	rows := append([][]string{{"consumer", s.Consumer}}, termsRows(s.Terms)...)
	for _, e := range books.History {
		rows = append(rows, []string{fmt.Sprint("entry ", e.Index), strings.TrimSuffix(fmt.Sprintf("%s %s by %s: %s", stamp(e.Time), e.Event, e.By, e.Reason), ": ")})
	}
	if err := a.table(nil, rows); err != nil || s.Pending == nil || s.Pending.Amendment == nil {
		return err
	}
	a.printf("")
	a.printf("%s proposes this amendment:", s.Pending.By)
	return a.table(nil, termsRows(*s.Pending.Amendment))
}

type agreementTermsCmd struct {
	Agreement agreementArg `embed:""`
	Signed    int          `placeholder:"N" help:"The Nth signed version. The default is the newest."`
}

func (*agreementTermsCmd) Help() string {
	return `These are the bytes that the hash is of. "foil verify" checks them against the agreement's receipt, and you can edit them into a counter-offer or an amendment.

Example:

	foil agreement terms 42 > terms.json`
}

// version returns the signed terms that the command asks for.
func (c *agreementTermsCmd) version(books *contracts.Books) (contracts.SignedTerms, error) {
	n := cmp.Or(c.Signed, len(books.Versions))
	if n < 1 || n > len(books.Versions) || books.Versions[n-1].Version != n {
		return contracts.SignedTerms{}, withStatus(statusNo, errNoVersion)
	}
	return books.Versions[n-1], nil
}

func (c *agreementTermsCmd) Run(a *app) error {
	client, books, err := c.Agreement.books(a)
	if err != nil {
		return err
	}
	if err := proveTerms(a, client, &books.Agreement); err != nil {
		return err
	}
	terms := books.Agreement.Terms
	if c.Signed != 0 {
		signed, err := c.version(books)
		if err != nil {
			return err
		}
		if _, err := client.AgreementReceipt(a.context(), books.Agreement.ID, signed); err != nil {
			return withStatus(statusNoAnswer, err)
		}
		terms = signed.Terms
	}
	canonical, err := terms.Canonical()
	if err != nil {
		return err
	}
	if a.stdout.isTerminal() {
		a.printf("%s", canonical)
		return nil
	}
	return a.printDocument("terms", canonical)
}

type agreementReceiptCmd agreementTermsCmd

func (*agreementReceiptCmd) Help() string {
	return `With the terms and the trust file, the receipt proves offline that both sides signed.

Example:

	foil agreement receipt 42 > 42.receipt
	foil verify --receipt 42.receipt bins.yaml`
}

func (c *agreementReceiptCmd) Run(a *app) error {
	client, books, err := c.Agreement.books(a)
	if err != nil {
		return err
	}
	signed, err := (*agreementTermsCmd)(c).version(books)
	if err != nil {
		return err
	}
	r, err := client.AgreementReceipt(a.context(), books.Agreement.ID, signed)
	if err != nil {
		return withStatus(statusNoAnswer, err)
	}
	return a.printDocument("receipt", r.Marshal())
}

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/catalogue"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

type catalogueCmd struct {
	Add        catalogueAddCmd        `cmd:"" help:"List an agent, an offer, a want, a data source or an interest."`
	Import     catalogueImportCmd     `cmd:"" help:"List a data source from an NGSI-LD registration."`
	Withdraw   catalogueWithdrawCmd   `cmd:"" help:"End a listing."`
	Find       catalogueFindCmd       `cmd:"" help:"Search the catalogue, or wait for new matches."`
	Show       catalogueShowCmd       `cmd:"" help:"Show a listing, proved."`
	Match      catalogueMatchCmd      `cmd:"" help:"Rank the suppliers for a request, and say why."`
	Relate     catalogueRelateCmd     `cmd:"" help:"Say that a term is narrower than, broader than or equivalent to others."`
	Adopt      catalogueAdoptCmd      `cmd:"" help:"Choose other members' vocabularies for your searches."`
	Vocabulary catalogueVocabularyCmd `cmd:"" help:"Show how a member relates terms."`
}

func (*catalogueCmd) Help() string {
	return `Changes need an admin key, or a subject with the role "catalogue". Any subject can list its own interests.

Example:

	foil catalogue find --kind source --term temperature --near 52.52,13.405 --within 20km`
}

// submitOnce logs a statement. One that would change nothing succeeds, so that a script can run twice.
func submitOnce(a *app, body contracts.Body, what, done string) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	ack, err := client.Submit(a.context(), body)
	already, err := alreadySo(ack, err, contracts.CodeNoChange)
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", what, err)
	case already:
		return a.result(ack, "%s: already so", what)
	}
	return a.result(ack, "%s: %s in entry %d", what, done, ack.Index)
}

// endFlags give a time as a date or as a length.
type endFlags struct {
	Expires time.Time      `xor:"end" placeholder:"TIME" help:"When it ends."`
	For     *time.Duration `name:"valid-for" xor:"end" placeholder:"DURATION" help:"Or how long it lasts from now."`
}

func (f endFlags) end() time.Time {
	if f.For != nil {
		return time.Now().Add(*f.For).UTC().Truncate(time.Second)
	}
	return f.Expires
}

func wholeSeconds(d *time.Duration) *int64 {
	if d == nil {
		return nil
	}
	return new(int64(*d / time.Second))
}

const maxCatalogueFile = 1 << 20

func readCatalogueFile[T any](a *app, path string, parse func([]byte) (T, error)) (value T, err error) {
	data, err := a.read(path, maxCatalogueFile)
	if err != nil {
		return value, err
	}
	if data, err = textfile.Clean(data); err == nil {
		value, err = parse(data)
	}
	return value, inFile(path, err)
}

type catalogueAddCmd struct {
	Kind        string   `arg:"" enum:"agent,offer,want,source,interest" help:"One of ${enum}."`
	ID          string   `arg:"" help:"A name that begins with your member's, such as recycler/steel."`
	Term        []string `placeholder:"TERM" help:"What it is about: words or IRIs."`
	Description string   `placeholder:"TEXT" help:"One line. The ledger keeps it for ever."`
	Market      string   `placeholder:"HOST/NAME" help:"List it in this market."`
	Subject     string   `placeholder:"SUBJECT" help:"The agent, or the one that is interested. The default is an agent's id, and for an interest your key's subject."`
	Side        []string `placeholder:"SIDE" help:"An agent's: requester, supplier or both."`
	Area        string   `xor:"area" placeholder:"FILE" help:"A GeoJSON Point, Polygon or MultiPolygon."`
	Position    string   `xor:"area" placeholder:"LAT,LON" help:"Or a point, in decimal degrees."`
	End         endFlags `embed:""`

	Price    *contracts.Credits `group:"Offers and wants:" placeholder:"CREDITS" help:"For one unit: what is asked, or the most that is paid."`
	Unit     string             `group:"Offers and wants:" placeholder:"TEXT" help:"Such as tonne."`
	Delivery *time.Duration     `group:"Offers and wants:" placeholder:"DURATION" help:"How long delivery takes, or may take."`

	Topic      []string `group:"Sources:" sep:"none" placeholder:"PATTERN" help:"Where the data flows. May be repeated."`
	EntityType []string `group:"Sources:" placeholder:"TYPE" help:"The types of thing that it is about."`
	Attribute  []string `group:"Sources:" placeholder:"NAME" help:"What it says of them."`
	Asset      string   `group:"Sources:" placeholder:"ID" help:"The one thing that it is about."`
	Origin     string   `group:"Sources:" placeholder:"TEXT" help:"Where it comes from, such as sensor."`
	Endpoint   string   `group:"Sources:" placeholder:"URI" help:"Where it can be fetched."`
	Offer      []uint64 `group:"Sources:" placeholder:"ID" help:"Your offers of agreements for it. Also for the kind offer."`
}

func (*catalogueAddCmd) Help() string {
	return `Replaces the whole of any listing with this id. A listing binds nobody and grants nothing. An interest needs an end.

Example:

	foil catalogue add offer recycler/steel --term steel-scrap --price 120 --unit tonne --delivery 2d`
}

func (c *catalogueAddCmd) Run(a *app) (err error) {
	l := contracts.Listing{
		ID: c.ID, Kind: contracts.ListingKind(c.Kind), Market: c.Market, Subject: c.Subject, Sides: c.Side, Description: c.Description, Terms: c.Term,
		EntityTypes: c.EntityType, Attributes: c.Attribute, Asset: c.Asset, Origin: c.Origin, Endpoint: c.Endpoint, Offers: c.Offer,
		Price: c.Price, Unit: c.Unit, DeliverySeconds: wholeSeconds(c.Delivery), Expires: c.End.end(),
	}
	if l.Kind == contracts.ListInterest && l.Expires.IsZero() {
		return errors.New("an interest needs its expiry; give --valid-for or --expires")
	}
	for _, typed := range c.Topic {
		pattern, err := topic.ParsePattern(typed)
		if err != nil {
			return err
		}
		l.Topics = append(l.Topics, pattern)
	}
	if c.Position != "" {
		l.Area = &contracts.Area{Point: new(contracts.Point)}
		*l.Area.Point, err = catalogue.ParsePoint(c.Position)
	} else if c.Area != "" {
		l.Area, err = readCatalogueFile(a, c.Area, catalogue.ParseArea)
	}
	switch {
	case err != nil || l.Subject != "":
	case l.Kind == contracts.ListAgent:
		l.Subject = l.ID
	case l.Kind == contracts.ListInterest:
		var self api.Caller
		self, err = whoAmI(a)
		l.Subject = self.Subject
	}
	if err := cmp.Or(err, l.Check()); err != nil {
		return err
	}
	return submitOnce(a, contracts.PublishListing{Listing: l}, l.ID, "listed")
}

func whoAmI(a *app) (api.Caller, error) {
	client, err := a.client()
	if err != nil {
		return api.Caller{}, err
	}
	self, err := client.Self(a.context())
	if err != nil {
		return api.Caller{}, err
	}
	return *self, nil
}

type catalogueImportCmd struct {
	File string `arg:"" help:"A ContextSourceRegistration in JSON."`
}

func (*catalogueImportCmd) Help() string {
	return `Takes the subset that the nodes' NGSI-LD route does, and refuses the rest by name. Replaces any listing of yours with that id.

Example:

	foil catalogue import registration.json`
}

func (c *catalogueImportCmd) Run(a *app) error {
	self, err := whoAmI(a)
	if err != nil {
		return err
	}
	l, err := readCatalogueFile(a, c.File, func(text []byte) (contracts.Listing, error) { return catalogue.ParseRegistration(text, self.Member) })
	if err != nil {
		return err
	}
	return submitOnce(a, contracts.PublishListing{Listing: l}, l.ID, "listed")
}

type catalogueWithdrawCmd struct {
	ID string `arg:"" help:"The listing's id."`
}

func (*catalogueWithdrawCmd) Help() string {
	return `The statement that published it stays in the log.

Example:

	foil catalogue withdraw recycler/steel`
}

func (c *catalogueWithdrawCmd) Run(a *app) error {
	return submitOnce(a, contracts.WithdrawListing{ID: c.ID}, c.ID, "withdrawn")
}

type catalogueRelateCmd struct {
	Term   string   `arg:"" help:"A word or an IRI."`
	Is     string   `arg:"" enum:"narrower,broader,equivalent" help:"One of ${enum}."`
	To     []string `arg:"" help:"One or more other terms."`
	Remove bool     `help:"Take these relations back."`
}

func (*catalogueRelateCmd) Help() string {
	return `Counts in your member's searches, in those of members that adopt its vocabulary, and in the markets that it hosts.

Example:

	foil catalogue relate metal-scrap broader steel-scrap copper-scrap`
}

func (c *catalogueRelateCmd) Run(a *app) error {
	var relations []contracts.Relation
	for _, to := range c.To {
		relations = append(relations, contracts.Relation{Term: c.Term, Is: c.Is, To: to})
	}
	if c.Remove {
		return submitOnce(a, contracts.RelateTerms{Remove: relations}, c.Term, "relations removed")
	}
	return submitOnce(a, contracts.RelateTerms{Add: relations}, c.Term, "related")
}

type catalogueAdoptCmd struct {
	Members []string `arg:"" optional:"" help:"These replace the ones adopted before."`
	None    bool     `help:"Adopt none."`
}

func (*catalogueAdoptCmd) Help() string {
	return `Their own relations count in your searches, as they change. Those that they adopt in turn do not.

Example:

	foil catalogue adopt auditor`
}

func (c *catalogueAdoptCmd) Run(a *app) error {
	if c.None == (len(c.Members) > 0) {
		return errors.New("name some members, or give --none")
	}
	return submitOnce(a, contracts.RelateTerms{Uses: append([]string{}, c.Members...)}, "vocabulary", "changed")
}

type catalogueVocabularyCmd struct {
	Member string `arg:"" optional:"" help:"The default is your own."`
}

func (*catalogueVocabularyCmd) Help() string {
	return `A broader term is shown the other way round, as a narrower one.

Example:

	foil catalogue vocabulary auditor`
}

func (c *catalogueVocabularyCmd) Run(a *app) error {
	all, err := readCatalogue(a)
	if err != nil {
		return err
	}
	member := cmp.Or(c.Member, all.Member)
	for _, v := range all.Vocabularies {
		if v.Member != member || len(v.Relations)+len(v.Uses) == 0 {
			continue
		}
		if a.JSON {
			return a.printJSON(v)
		}
		if len(v.Uses) > 0 {
			a.printf("%s adopts the relations of %s", member, strings.Join(v.Uses, ", "))
		}
		var rows [][]string
		for _, r := range v.Relations {
			rows = append(rows, []string{r.Term, r.Is, r.To})
		}
		return a.table(nil, rows)
	}
	return withStatus(statusNo, fmt.Errorf("%s has no vocabulary", member))
}

func readCatalogue(a *app) (*catalogue.Catalogue, error) {
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	return client.Catalogue(a.context())
}

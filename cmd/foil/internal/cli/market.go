package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/contracts"
)

type marketCmd struct {
	Open  marketOpenCmd  `cmd:"" help:"Open a market that your member hosts, or change it."`
	Close marketCloseCmd `cmd:"" help:"End a market, and the listings in it."`
	Join  marketJoinCmd  `cmd:"" help:"Join a market, ask to, or accept its invitation."`
	Leave marketLeaveCmd `cmd:"" help:"Leave a market, or decline its invitation."`
	Admit marketAdmitCmd `cmd:"" aliases:"invite" help:"Invite a member, or grant its request."`
	Expel marketExpelCmd `cmd:"" help:"Put a member out, or refuse its request."`
	List  marketListCmd  `cmd:"" help:"List the markets that your member may know of."`
	Show  marketShowCmd  `cmd:"" help:"Show a market, its members and its topics."`
}

func (*marketCmd) Help() string {
	return `A market's members see each other's listings in it, hear each other's calls and can write to each other. Changes need an admin key or, for a group, a subject with the role "catalogue".

Example:

	foil market join recycler/scrap`
}

// marketArg is the first argument of a command about one market.
type marketArg struct {
	ID string `arg:"" name:"market" help:"Its host and its name, such as recycler/scrap."`
}

type marketOpenCmd struct {
	Market      marketArg `embed:""`
	Kind        string    `required:"" enum:"open,request,invitation,group" placeholder:"KIND" help:"How members get in: ${enum}. It cannot change."`
	Description string    `placeholder:"TEXT" help:"One line."`
	Broker      string    `name:"broker-url" placeholder:"URL" help:"The one broker that may carry a closed market, with no user or password."`
	Invite      []string  `placeholder:"MEMBER" help:"Members to invite. In a group they are in at once."`
	End         endFlags  `embed:""`
}

func (*marketOpenCmd) Help() string {
	return `A group is for one negotiation, and must end within 31 days. For a market that exists, this replaces the description, the broker and the end, also those that you leave out; its members stay.

Example:

	foil market open recycler/scrap --kind request --description "Scrap metal, northern plants"`
}

func (c *marketOpenCmd) Run(a *app) error {
	return submitOnce(a, contracts.SetMarket{
		Market: c.Market.ID, Kind: contracts.MarketKind(c.Kind), Description: c.Description, Broker: c.Broker, Invite: c.Invite, Expires: c.End.end(),
	}, c.Market.ID, "set")
}

type marketCloseCmd struct {
	Market marketArg `embed:""`
}

func (*marketCloseCmd) Help() string {
	return `A later market of the same name inherits nothing.

Example:

	foil market close recycler/scrap`
}

func (c *marketCloseCmd) Run(a *app) error {
	return submitOnce(a, contracts.SetMarket{Market: c.Market.ID, Close: true}, c.Market.ID, "closed")
}

// participate gives one side's word on a member, by default the caller's, and says where it then stands.
func participate(a *app, market, member string, in bool) error {
	self, err := whoAmI(a)
	if err != nil {
		return err
	}
	member = cmp.Or(member, self.Member)
	if host := (contracts.Market{ID: market}).Host(); in && member == host && contracts.CheckMarket(market) == nil {
		return fmt.Errorf("%s is the host, and so is in %s from when it opens it with foil market open", host, market)
	}
	if err := submitOnce(a, contracts.SetParticipant{Market: market, Member: member, In: in}, market, "recorded"); err != nil || a.JSON {
		return err
	}
	all, err := readCatalogue(a)
	if err != nil {
		return err
	}
	m, _ := all.Market(market)
	a.printf("%s %s", member, map[contracts.Participation]string{
		contracts.Joined: "is in", contracts.Requested: "waits for the host to admit it", contracts.Invited: "is invited, and can now join",
		contracts.Barred: "is barred until it is invited", "": "is out",
	}[m.Participants[member]])
	return nil
}

type marketJoinCmd struct {
	Market marketArg `embed:""`
}

func (*marketJoinCmd) Help() string {
	return `All of your member's subjects can then use the market's topics, within their scopes.

Example:

	foil market join recycler/scrap`
}

func (c *marketJoinCmd) Run(a *app) error { return participate(a, c.Market.ID, "", true) }

type marketLeaveCmd struct {
	Market marketArg `embed:""`
}

func (*marketLeaveCmd) Help() string {
	return `Your listings there are hidden from the others while you are out.

Example:

	foil market leave recycler/scrap`
}

func (c *marketLeaveCmd) Run(a *app) error { return participate(a, c.Market.ID, "", false) }

type marketAdmitCmd struct {
	Market marketArg `embed:""`
	Member string    `arg:"" type:"nonempty" help:"The member to let in."`
}

func (*marketAdmitCmd) Help() string {
	return `For the host. The member is in once both sides have said so.

Example:

	foil market admit recycler/scrap factory`
}

func (c *marketAdmitCmd) Run(a *app) error { return participate(a, c.Market.ID, c.Member, true) }

type marketExpelCmd struct {
	Market marketArg `embed:""`
	Member string    `arg:"" type:"nonempty" help:"The member to put out."`
}

func (*marketExpelCmd) Help() string {
	return `For the host. In an open market, the member cannot join again until it is invited.

Example:

	foil market expel recycler/scrap factory`
}

func (c *marketExpelCmd) Run(a *app) error { return participate(a, c.Market.ID, c.Member, false) }

type marketListCmd struct{}

func (*marketListCmd) Help() string {
	return `Markets by invitation, and groups, are known only to those invited.

Example:

	foil market list`
}

func (*marketListCmd) Run(a *app) error {
	all, err := readCatalogue(a)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(all.Markets)
	}
	var rows [][]string
	for _, m := range all.Markets {
		rows = append(rows, []string{m.ID, string(m.Kind), string(m.Participants[all.Member]), stamp(m.Expires), m.Description})
	}
	return a.table([]string{"MARKET", "KIND", "YOU", "EXPIRES", "DESCRIPTION"}, rows)
}

type marketShowCmd struct {
	Market marketArg `embed:""`
}

func (*marketShowCmd) Help() string {
	return `A closed market's members and broker are shown only to those in it.

Example:

	foil market show recycler/scrap`
}

func (c *marketShowCmd) Run(a *app) error {
	all, err := readCatalogue(a)
	if err != nil {
		return err
	}
	m, known := all.Market(c.Market.ID)
	if !known {
		return withStatus(statusNo, fmt.Errorf("there is no market %s that you may know of", c.Market.ID))
	}
	if a.JSON {
		return a.printJSON(m)
	}
	rows := [][]string{{"market", m.ID}, {"kind", string(m.Kind)}, {"description", m.Description}, {"broker", m.Broker}, {"expires", stamp(m.Expires)}}
	for _, standing := range []contracts.Participation{contracts.Joined, contracts.Requested, contracts.Invited, contracts.Barred} {
		members := slices.DeleteFunc(slices.Sorted(maps.Keys(m.Participants)), func(name string) bool { return m.Participants[name] != standing })
		rows = append(rows, []string{string(standing), strings.Join(members, ", ")})
	}
	if m.Has(all.Member) {
		rows = append(rows, []string{"call on", m.Calls(all.Member)}, []string{"hear calls on", m.AllCalls()},
			[]string{"reply on", m.Direct(all.Member, "SUBJECT")}, []string{"hear replies on", m.Inbox(all.Member) + "/#"})
	}
	return printFilled(a, rows)
}

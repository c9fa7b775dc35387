package contracts

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// Limits of markets.
const (
	// MaxMarkets bounds the markets that one member hosts at a time, groups included.
	MaxMarkets = 64
	// MaxGroupLife is how far ahead a group's end may be.
	MaxGroupLife = 31 * 24 * time.Hour
)

// A MarketKind says how members get into a market. All but open markets are closed.
type MarketKind string

// The kinds of market.
const (
	// MarketOpen takes any member that joins, and shows its listings to all.
	MarketOpen MarketKind = "open"
	// MarketByRequest is known to all, and takes those that the host admits.
	MarketByRequest MarketKind = "request"
	// MarketByInvitation is known only to those that the host invites.
	MarketByInvitation MarketKind = "invitation"
	// MarketGroup is for one negotiation: those invited are in at once, and it ends soon.
	MarketGroup MarketKind = "group"
)

// A Participation is where a member stands with a market.
type Participation string

// The ways to stand with a market. A member with none has no part in it.
const (
	Joined    Participation = "joined"
	Invited   Participation = "invited"
	Requested Participation = "requested"
	// Barred keeps a member out of an open market until the host invites it.
	Barred Participation = "barred"
)

// A Market is a set of members who see each other's listings in it, hear each
// other's calls and can write to each other.
type Market struct {
	// ID is the host's name, a slash and the market's own.
	ID          string     `json:"id"`
	Kind        MarketKind `json:"kind"`
	Description string     `json:"description,omitzero"`
	// Broker is the URL of the one broker that carries the market, if it has its own.
	Broker  string    `json:"broker,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Opened is the index of the statement that opened it.
	Opened       uint64                   `json:"opened"`
	Participants map[string]Participation `json:"participants,omitempty"`
}

// Host returns the member that runs the market.
func (m Market) Host() string { return topic.Owner(m.ID) }

// Has reports whether a member is in the market.
func (m Market) Has(member string) bool { return m.Participants[member] == Joined }

// Calls returns the topic on which a subject or member calls all who are in the
// market. It is in the caller's own namespace, so its signature needs no grant.
func (m Market) Calls(from string) string { return topic.MarketCalls(topic.Owner(from), m.ID) }

// Direct returns the topic on which a subject or member writes to one subject.
func (m Market) Direct(from, to string) string {
	return topic.MarketDirect(topic.Owner(from), m.ID, to)
}

// AllCalls returns the pattern that selects everybody's calls.
func (m Market) AllCalls() string { return m.Calls("+") + "/#" }

// Inbox returns the pattern that selects what anybody writes to a subject.
func (m Market) Inbox(to string) string { return m.Direct("+", to) }

func (m Market) showsAllTo(by Caller) bool {
	return m.Kind == MarketOpen || by.Auditor || m.Has(by.Member)
}

// ShownTo returns as much of the market as a caller may see, and whether that is anything.
func (m Market) ShownTo(by Caller) (Market, bool) {
	if m.showsAllTo(by) {
		return m, true
	}
	own := m.Participants[by.Member]
	if own == "" && m.Kind != MarketByRequest {
		return Market{}, false
	}
	if m.Broker, m.Participants = "", nil; own != "" {
		m.Participants = map[string]Participation{by.Member: own}
	}
	return m, true
}

// CheckMarket reports why id cannot name a market.
func CheckMarket(id string) error {
	host, name, _ := strings.Cut(id, "/")
	return faultIf(topic.CheckMember(host) != nil || topic.CheckMember(name) != nil,
		"market %.80q must be its host, a slash and a name of lower-case letters, digits, - and _, such as recycler/scrap", id)
}

const atMarketsChanged = "markets-change" // an entry's index

func atMarkets(host string) string { return "markets " + host } // a shelf of Market

// hosted returns a member's markets. They end for good when it is removed, since
// nobody could close them, and the listings in them would keep their places.
func (v View) hosted(host string) shelf {
	if m, _ := v.Member(host); m.Status == Removed {
		return shelf{}
	}
	return v.shelf(atMarkets(host))
}

// Market returns a market that has not ended.
func (v View) Market(id string, now time.Time) (Market, bool) {
	s := v.hosted(topic.Owner(id))
	if i := s.find(id); i >= 0 && s.places[i].lasts(now) {
		return load[Market](v, s.at(i))
	}
	return Market{}, false
}

// Markets returns, by id, the markets that have not ended and whose hosts are active.
func (v View) Markets(now time.Time) []Market {
	var all []Market
	for _, host := range v.Members() {
		s := v.shelf(atMarkets(host.Name))
		for i, p := range s.places {
			if host.Status == Active && p.lasts(now) {
				m, _ := load[Market](v, s.at(i))
				all = append(all, m)
			}
		}
	}
	slices.SortFunc(all, func(a, b Market) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// MarketsChanged returns the index of the newest statement that changed a market.
func (v View) MarketsChanged() uint64 {
	index, _ := load[uint64](v, atMarketsChanged)
	return index
}

func (d *draft) saveMarket(m Market) Code {
	lasts := func(p place) bool { return p.lasts(d.now) }
	if !d.shelve(d.shelf(atMarkets(m.Host())), place{Name: m.ID, Ends: m.Expires, Index: m.Opened}, m, MaxMarkets, lasts) {
		return CodeTooManyMarkets
	}
	d.put(atMarketsChanged, d.index)
	return OK
}

// speaksIn returns OK if the caller speaks for its member in a kind of market.
// Agents form groups as they go; a lasting market is for an admin to decide on.
func (d *draft) speaksIn(by Caller, kind MarketKind) Code {
	switch {
	case kind == MarketGroup && !d.delegated(by, RoleCatalogue):
		return CodeNotLister
	case kind != MarketGroup && !by.Admin:
		return CodeNotAdmin
	}
	return OK
}

// SetMarket opens a market, replaces its description, broker and end, or closes
// it. It needs an admin of the host or, for a group, a subject with [RoleCatalogue].
type SetMarket struct {
	Market string `json:"market"`
	// Kind cannot change, or what was listed in confidence could be laid open.
	Kind        MarketKind `json:"kind,omitzero"`
	Description string     `json:"description,omitzero"`
	Broker      string     `json:"broker,omitzero"`
	Expires     time.Time  `json:"expires,omitzero"`
	// Invite does for each member what the host's [SetParticipant] would.
	Invite []string `json:"invite,omitempty"`
	// Close ends the market and its listings. It goes with no other field but Market.
	Close bool `json:"close,omitzero"`
}

// Type implements [Body].
func (SetMarket) Type() string { return "set-market" }

// About implements [CatalogueBody].
func (s SetMarket) About() string { return s.Market }

var (
	brokerSyntax = regexp.MustCompile(`^amqps?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[A-Za-z0-9._~%-]*)?$`)
	// credentials finds a URL's user and password, which the ledger would keep for ever.
	credentials = regexp.MustCompile(`^[^/]*//[^/?#]*@`)
)

func (s SetMarket) check() error {
	if s.Close {
		return cmp.Or(CheckMarket(s.Market),
			faultIf(s.Kind != "" || s.Description != "" || s.Broker != "" || !s.Expires.IsZero() || len(s.Invite) > 0, "close goes with nothing but the market's id"))
	}
	if !slices.Contains([]MarketKind{MarketOpen, MarketByRequest, MarketByInvitation, MarketGroup}, s.Kind) {
		return fmt.Errorf("the kind %.40q is not open, request, invitation or group", s.Kind)
	}
	return cmp.Or(
		CheckMarket(s.Market), checkText("the description", s.Description), checkTime("expires", s.Expires),
		checkSet("invited members", s.Invite, MaxMembers, topic.CheckMember),
		faultIf(s.Kind == MarketGroup && s.Expires.IsZero(), "a group needs an expiry"),
		faultIf(s.Kind == MarketOpen && s.Broker != "", "only a closed market can have a broker of its own"),
		faultIf(s.Broker != "" && (len(s.Broker) > MaxURL || !brokerSyntax.MatchString(s.Broker)),
			"the broker must be amqp:// or amqps://, a host in lower case, and perhaps a port and a vhost, with no user or password"),
	)
}

func (s SetMarket) apply(d *draft, by Caller) Code {
	if topic.Owner(s.Market) != by.Member {
		return CodeOtherCatalogue
	}
	was, exists := d.Market(s.Market, d.now)
	if s.Close && !exists {
		return CodeUnknownMarket
	}
	switch code := d.speaksIn(by, cmp.Or(was.Kind, s.Kind)); {
	case code != OK:
		return code
	case s.Close:
		hosted := d.shelf(atMarkets(by.Member))
		d.unshelve(hosted, hosted.find(s.Market))
		d.put(atMarketsChanged, d.index)
		return OK
	case exists && s.Kind != was.Kind:
		return CodeMarketKind
	case !s.Expires.IsZero() && !s.Expires.After(d.now), s.Kind == MarketGroup && s.Expires.After(d.now.Add(MaxGroupLife)):
		return CodeBadCatalogueEnd
	}
	m := Market{
		ID: s.Market, Kind: s.Kind, Description: s.Description, Broker: s.Broker, Expires: s.Expires.UTC(),
		Opened: cmp.Or(was.Opened, d.index), Participants: map[string]Participation{by.Member: Joined},
	}
	maps.Copy(m.Participants, was.Participants)
	for _, name := range s.Invite {
		if code := d.invite(m, name); code != OK {
			return code
		}
	}
	if m.Description == was.Description && m.Broker == was.Broker && m.Expires.Equal(was.Expires) && maps.Equal(m.Participants, was.Participants) {
		return CodeNoChange
	}
	return d.saveMarket(m)
}

// invite gives the host's consent to a member.
func (d *draft) invite(m Market, name string) Code {
	member, exists := d.Member(name)
	switch was := m.Participants[name]; {
	case !exists:
		return CodeUnknownMember
	case member.Status == Removed:
		return CodeMemberRemoved
	case was == Joined, was == Requested, m.Kind == MarketGroup:
		m.Participants[name] = Joined
	default:
		m.Participants[name] = Invited
	}
	return OK
}

// SetParticipant is one side's word on whether a member is in a market. From the
// member it joins, asks, accepts or leaves; from the host it invites, admits or
// expels. It needs an admin or, for a group, a subject with [RoleCatalogue].
type SetParticipant struct {
	Market string `json:"market"`
	Member string `json:"member"`
	In     bool   `json:"in"`
}

// Type implements [Body].
func (SetParticipant) Type() string { return "set-participant" }

// About implements [CatalogueBody].
func (s SetParticipant) About() string { return s.Market }

func (s SetParticipant) check() error {
	return cmp.Or(CheckMarket(s.Market), topic.CheckMember(s.Member),
		faultIf(s.Member == topic.Owner(s.Market), "the host is always in its market, until it closes it"))
}

func (s SetParticipant) apply(d *draft, by Caller) Code {
	m, exists := d.Market(s.Market, d.now)
	// A market that the member may not know of gets the same answer as none.
	if _, known := m.ShownTo(Caller{Member: by.Member}); !exists || !known {
		return CodeUnknownMarket
	}
	was, code := m.Participants[s.Member], d.speaksIn(by, m.Kind)
	switch {
	case code != OK:
	case by.Member == s.Member:
		code = s.byMember(m)
	case by.Member != m.Host():
		code = CodeOtherCatalogue
	case s.In || m.Kind == MarketOpen:
		if code = d.invite(m, s.Member); !s.In {
			m.Participants[s.Member] = Barred
		}
	default:
		delete(m.Participants, s.Member)
	}
	if code == OK && m.Participants[s.Member] == was {
		code = CodeNoChange
	}
	if code != OK {
		return code
	}
	return d.saveMarket(m)
}

func (s SetParticipant) byMember(m Market) Code {
	switch was := m.Participants[s.Member]; {
	case was == Barred:
		return CodeBarred
	case !s.In:
		delete(m.Participants, s.Member)
	case was == Joined, was == Invited, m.Kind == MarketOpen:
		m.Participants[s.Member] = Joined
	default:
		m.Participants[s.Member] = Requested
	}
	return OK
}

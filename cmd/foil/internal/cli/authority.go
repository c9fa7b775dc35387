package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

type authorityCmd struct {
	Init authorityInitCmd `cmd:"" help:"Make your member's master key, and publish its parameters."`
	Run  authorityRunCmd  `cmd:"" help:"Issue keys and turn epochs, until stopped."`
	Show authorityShowCmd `cmd:"" help:"Show an agreement's or group's epoch, and who holds it."`
	Turn authorityTurnCmd `cmd:"" help:"Begin a new epoch now."`
}

func (*authorityCmd) Help() string {
	return `All but show need an admin key, or that of a subject with the role sealing.

Example:

	foil authority init --dir authority
	foil authority run --dir authority`
}

type authorityInitCmd struct {
	Dir     string `required:"" type:"nonempty" placeholder:"DIR" help:"Where the master key is kept."`
	Replace bool   `help:"Supersede a master key that is lost or stolen. Every epoch then turns."`
}

func (*authorityInitCmd) Help() string {
	return `Prints the authority's id. The master key opens all that your member seals; it is readable only by you, and is never written over. Running this again changes nothing.

Example:

	foil authority init --dir authority`
}

func (c *authorityInitCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	initialise := authority.Init
	if c.Replace {
		initialise = authority.Replace
	}
	if err := initialise(a.context(), client, c.Dir); err != nil {
		return authorityStatus(err)
	}
	master, err := abe.LoadMaster(c.Dir)
	if err != nil {
		return err
	}
	id := master.Public().ID()
	return a.result(map[string]any{"authority": id, "master": filepath.Join(c.Dir, abe.MasterFile)}, "%s", id)
}

func authorityStatus(err error) error {
	if errors.Is(err, authority.ErrOtherMaster) {
		return withStatus(statusNo, err)
	}
	return pointAtPolicy(err)
}

type authorityRunCmd struct {
	Dir   string   `required:"" type:"nonempty" placeholder:"DIR" help:"Where the master key is kept."`
	Group []string `sep:"none" placeholder:"NAME=POLICY" help:"A group to serve, and the policy that says who is in it. May be repeated."`
}

func (*authorityRunCmd) Help() string {
	return `Serves every agreement of your member that has payload rules or encryption, and the groups named here. It logs a line holding "ready" once all have their keys. Who is entitled is the word of the nodes in --url, so name only your own.

Example:

	foil authority run --dir authority
	foil authority run --dir authority --group 'bins=reads:factory/bins/# or member:factory'`
}

func (c *authorityRunCmd) Run(a *app) (err error) {
	config := authority.Config{Dir: c.Dir, Log: a.messagingLog()}
	if config.Groups, err = parsePairs("--group", c.Group); err != nil {
		return err
	}
	if config.Client, err = a.client(); err != nil {
		return err
	}
	if err := authority.Run(a.context(), config); !errors.Is(err, context.Canceled) {
		return authorityStatus(err)
	}
	return nil
}

// authorityScope names an agreement or a group.
type authorityScope struct {
	Agreement uint64 `required:"" xor:"scope" placeholder:"ID" help:"An agreement."`
	Group     string `required:"" xor:"scope" type:"nonempty" placeholder:"NAME" help:"A group."`
}

// find returns the scope's owner and its present epoch. A group is the caller's
// member's unless an owner is given.
func (s authorityScope) find(ctx context.Context, client *api.Client, owner string) (string, contracts.Epoch, error) {
	if err := authority.Scope(s).Check(); err != nil {
		return "", contracts.Epoch{}, err
	}
	if s.Agreement != 0 {
		agreement, err := client.Agreement(ctx, s.Agreement)
		if err != nil {
			return "", contracts.Epoch{}, err
		}
		owner = agreement.Provider
	} else if owner == "" {
		self, err := client.Self(ctx)
		if err != nil {
			return "", contracts.Epoch{}, err
		}
		owner = self.Member
	}
	epoch, err := client.Epoch(ctx, owner, authority.Scope(s))
	if err == nil && epoch.Number == 0 {
		err = withStatus(statusNo, fmt.Errorf("the authority of %s has not opened %s", owner, authority.Scope(s)))
	}
	return owner, epoch, err
}

type authorityShowCmd struct {
	authorityScope
	Owner string `placeholder:"MEMBER" help:"Whose group it is. The default is your member."`
	Epoch uint64 `placeholder:"N" help:"List the holders of an earlier epoch."`
}

func (*authorityShowCmd) Help() string {
	return `The owner and auditors see every holder; others see their own member's. ENTRY is where the issue is logged.

Example:

	foil authority show --agreement 42
	foil authority show --owner factory --group bins --epoch 1`
}

func (c *authorityShowCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	scope := authority.Scope(c.authorityScope)
	owner, epoch, err := c.find(a.context(), client, c.Owner)
	if err != nil {
		return err
	}
	listed := cmp.Or(c.Epoch, epoch.Number)
	holders, err := client.IssuedKeys(a.context(), owner, scope, listed)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(map[string]any{"owner": owner, "scope": scope, "epoch": epoch, "holders_of": listed, "holders": holders})
	}
	a.printf("%s of %s is in epoch %d since %s: %s", scope, owner, epoch.Number, stamp(epoch.Time), cmp.Or(epoch.Reason, "no reason was given"))
	var rows [][]string
	for _, h := range holders {
		rows = append(rows, []string{fmt.Sprint(listed), h.Subject, h.Key.String(), fmt.Sprint(h.Index), strings.Join(h.Attributes, ", ")})
	}
	return a.table([]string{"EPOCH", "SUBJECT", "KEY", "ENTRY", "ATTRIBUTES"}, rows)
}

type authorityTurnCmd struct {
	authorityScope
	Reason string `placeholder:"TEXT" help:"One line for the log, which keeps it for ever."`
}

func (*authorityTurnCmd) Help() string {
	return `Prints the new epoch, whose keys the running authority then issues. Epochs turn by themselves when a holder loses its right; this is for a key that has leaked from memory, or to keep a newcomer from what was sealed before.

Example:

	foil authority turn --group bins --reason 'before a new member joins'`
}

func (c *authorityTurnCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	self, err := client.Self(a.context())
	if err != nil {
		return err
	}
	scope := authority.Scope(c.authorityScope)
	owner, epoch, err := c.find(a.context(), client, self.Member)
	if err != nil {
		return err
	}
	if owner != self.Member {
		return withStatus(statusNo, fmt.Errorf("only its provider, %s, turns the epoch of %s", owner, scope))
	}
	turn := contracts.TurnEpoch{SealScope: scope, Epoch: epoch.Number + 1, Reason: c.Reason}
	ack, err := client.Submit(a.context(), turn)
	if err != nil {
		return err
	}
	return a.result(map[string]any{"scope": scope, "epoch": turn.Epoch, "index": ack.Index}, "%d", turn.Epoch)
}

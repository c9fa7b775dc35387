package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A shownKey is a registered key with its state by this machine's clock.
type shownKey struct {
	api.KeyInfo
	State string `json:"state"`
}

func showKey(k api.KeyInfo, now time.Time) shownKey {
	state := "good"
	switch {
	case k.Revoked != nil:
		state = "revoked"
	case !k.NotAfter.IsZero() && !now.Before(k.NotAfter):
		state = "expired"
	case now.Before(k.NotBefore):
		state = "not-yet-valid"
	case k.MemberStatus != contracts.Active:
		state = "member-" + string(k.MemberStatus)
	}
	return shownKey{k, state}
}

func joinPurposes(purposes []contracts.Purpose) string {
	words := make([]string, len(purposes))
	for i, p := range purposes {
		words[i] = string(p)
	}
	return strings.Join(words, ",")
}

// lookUpKey asks the ledger about a key.
func (a *app) lookUpKey(id pki.KeyID) (*api.KeyInfo, error) {
	client, err := a.client()
	if err != nil {
		return nil, err
	}
	return client.Key(a.context(), id)
}

type keyShowCmd struct {
	Which string `arg:"" optional:"" name:"key" help:"The key's file or id. The default is your own."`
}

func (*keyShowCmd) Help() string {
	return `The key's owner is proved against the trust file. Its present state is the word of the node that answers. The status is 0 for any registered key, even a revoked one.

Example:

	foil key show press-7.key`
}

func (c *keyShowCmd) Run(a *app) error {
	id, public, err := c.find(a)
	if err != nil {
		return err
	}
	if public != nil && len(a.urls()) == 0 {
		a.sayf("no node is named in --url or FOIL_URL, so whether the key is registered is not known")
		return a.result(map[string]any{"id": id, "kind": public.Kind(), "public": public}, "%s key %s", public.Kind(), id)
	}
	info, err := a.lookUpKey(id)
	if err != nil {
		return err
	}
	k := showKey(*info, time.Now())
	if a.JSON {
		return a.printJSON(k)
	}
	return a.table(nil, k.facts())
}

func (c *keyShowCmd) find(a *app) (pki.KeyID, *pki.PublicKey, error) {
	if c.Which != "" {
		return a.namedKey(c.Which)
	}
	own, err := a.signer()
	if err != nil {
		return pki.KeyID{}, nil, err
	}
	return own.ID(), own.Public(), nil
}

func (k shownKey) facts() (rows [][]string) {
	fact := func(name, value string) {
		if value != "" {
			rows = append(rows, []string{name, value})
		}
	}
	fact("key", k.ID.String())
	fact("kind", k.Public.Kind())
	fact("subject", k.Subject)
	fact("state", k.State)
	fact("purposes", joinPurposes(k.Purposes))
	fact("scope", strings.Join(k.Scope, ", "))
	fact("entry", fmt.Sprint(k.Index))
	fact("valid from", stamp(k.NotBefore))
	fact("valid until", stamp(k.NotAfter))
	if k.Replaces != nil {
		fact("replaces", k.Replaces.String())
	}
	if k.ReplacedBy != nil {
		fact("replaced by", k.ReplacedBy.String())
	}
	if k.Revoked != nil {
		fact("revoked", stamp(k.Revoked.Time))
		fact("reason", k.Revoked.Reason)
		fact("compromised since", stamp(k.Revoked.CompromisedSince))
	}
	return rows
}

type keyHistoryCmd struct {
	Which string `arg:"" name:"key" help:"The key's file or id."`
}

func (*keyHistoryCmd) Help() string {
	return `"foil receipt --index ENTRY" proves any line.

Example:

	foil key history press-7.key`
}

func (c *keyHistoryCmd) Run(a *app) error {
	id, _, err := a.namedKey(c.Which)
	if err != nil {
		return err
	}
	k, err := a.lookUpKey(id)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(k.History)
	}
	var rows [][]string
	for _, e := range k.History {
		rows = append(rows, []string{fmt.Sprint(e.Index), stamp(e.Time), e.Event, cmp.Or(e.By, "(consortium)"), e.Reason})
	}
	return a.table([]string{"ENTRY", "TIME", "EVENT", "BY", "REASON"}, rows)
}

type keyListCmd struct {
	Name string `arg:"" optional:"" help:"A subject, or a member for all its subjects. The default is your member."`
}

func (*keyListCmd) Help() string {
	return `Revoked and expired keys are listed too.

Example:

	foil key list factory/press-7`
}

func (c *keyListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	subjects := []contracts.Subject{{Name: c.Name}}
	if !strings.Contains(c.Name, "/") {
		subjects, err = readSubjects(a, client, c.Name)
	} else {
		err = topic.CheckSubject(c.Name)
	}
	if err != nil {
		return err
	}
	found := make([][]api.KeyInfo, len(subjects))
	group, ctx := errgroup.WithContext(a.context())
	group.SetLimit(8)
	for i, s := range subjects {
		group.Go(func() (err error) {
			found[i], err = client.Keys(ctx, s.Name)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	var keys []shownKey
	var rows [][]string
	for _, ofSubject := range found {
		for _, info := range ofSubject {
			k := showKey(info, time.Now())
			keys = append(keys, k)
			rows = append(rows, []string{k.ID.String(), k.Subject, k.State, joinPurposes(k.Purposes), stamp(k.NotAfter)})
		}
	}
	if a.JSON {
		return a.printJSON(keys)
	}
	return a.table([]string{"KEY", "SUBJECT", "STATE", "PURPOSES", "UNTIL"}, rows)
}

type keyJWKSCmd struct {
	Subject string `arg:"" help:"The subject, as MEMBER/NAME."`
}

func (*keyJWKSCmd) Help() string {
	return `The set holds the keys that may sign now, by the word of the node that answers. A saved copy does not learn of revocations.

Example:

	foil key jwks factory/press-7 > press-7.jwks`
}

func (c *keyJWKSCmd) Run(a *app) error {
	if err := topic.CheckSubject(c.Subject); err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	set, err := client.JWKS(a.context(), c.Subject)
	if err != nil {
		return err
	}
	return a.printJSON(strictjson.Raw(set))
}

package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/contracts"
)

const maxRecipients = 1000

func (a *API) addRecipientRoutes() {
	add(a, route{id: "recipients", method: get, path: "/v1/recipients", access: callers, scans: true,
		summary: "The live keys of a member's subjects that have the purpose encrypt"}, a.listRecipients)
}

func (a *API) listRecipients(_ context.Context, _ *call, in *struct {
	Member string `query:"member" required:"true" maxLength:"255"`
}) (*reply[wire.List[api.Recipient]], error) {
	now := a.node.Now()
	all, err := view(a, func(v contracts.View) (all []api.Recipient, _ error) {
		if _, ok := v.Member(in.Member); !ok {
			return nil, a.absent("there is no member %q", in.Member)
		}
		for _, subject := range v.Subjects(in.Member) {
			for _, key := range v.KeysOf(subject.Name) {
				if key.Has(contracts.PurposeEncrypt) && key.Revoked == nil && (key.NotAfter.IsZero() || now.Before(key.NotAfter)) {
					all = append(all, api.Recipient{
						Subject: subject.Name, Roles: subject.Roles, Key: key.ID, Kind: key.Public.Kind(),
						Index: key.Index, NotBefore: key.NotBefore, NotAfter: key.NotAfter,
					})
				}
			}
		}
		return all, nil
	})
	slices.SortFunc(all, func(a, b api.Recipient) int { return cmp.Compare(a.Index, b.Index) })
	return listOf(all[:min(len(all), maxRecipients)]), err
}

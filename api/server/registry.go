package server

import (
	"context"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// view returns what f reads from one state.
func view[T any](a *API, f func(contracts.View) (T, error)) (result T, err error) {
	err = a.node.View(func(v contracts.View) error {
		result, err = f(v)
		return err
	})
	return result, err
}

func (a *API) self(_ context.Context, c *call, _ *none) (*reply[api.Caller], error) {
	return replyWith(api.Caller{
		Key: c.keyID(), Subject: c.Subject, Member: c.Member,
		Admin: c.Admin, Signs: c.Signs, Auditor: c.Auditor, Scope: c.Scope,
	}), nil
}

func (a *API) listMembers(context.Context, *call, *none) (*reply[wire.List[contracts.Member]], error) {
	members, err := view(a, func(v contracts.View) ([]contracts.Member, error) { return v.Members(), nil })
	return listOf(members), err
}

func (a *API) listSubjects(_ context.Context, _ *call, in *struct {
	Member string `query:"member" required:"true" maxLength:"255"`
}) (*reply[wire.List[contracts.Subject]], error) {
	subjects, err := view(a, func(v contracts.View) ([]contracts.Subject, error) {
		if _, ok := v.Member(in.Member); !ok {
			return nil, a.absent("there is no member %q", in.Member)
		}
		return v.Subjects(in.Member), nil
	})
	return listOf(subjects), err
}

func describeKey(v contracts.View, key contracts.Key) api.KeyInfo {
	member, _ := v.Member(topic.Owner(key.Subject))
	subject, _ := v.Subject(key.Subject)
	return api.KeyInfo{Key: key, Member: member.Name, MemberStatus: member.Status, Scope: subject.Scope}
}

func (a *API) keyInfo(id pki.KeyID) (api.KeyInfo, error) {
	return view(a, func(v contracts.View) (api.KeyInfo, error) {
		key, ok := v.Key(id)
		if !ok {
			return api.KeyInfo{}, a.absent("key %s is not registered", id)
		}
		return describeKey(v, key), nil
	})
}

func (a *API) keysOf(subject string) ([]api.KeyInfo, error) {
	return view(a, func(v contracts.View) (all []api.KeyInfo, _ error) {
		if _, ok := v.Subject(subject); !ok {
			return nil, a.absent("there is no subject %q", subject)
		}
		for _, key := range v.KeysOf(subject) {
			all = append(all, describeKey(v, key))
		}
		return all, nil
	})
}

func (a *API) key(ctx context.Context, _ *call, in *struct {
	ID string `path:"id" doc:"The key's RFC 7638 thumbprint"`
}) (*reply[wire.ProvedKey[api.KeyInfo]], error) {
	id, err := pki.ParseKeyID(in.ID)
	if err != nil {
		return nil, badRequest("%v", err)
	}
	info, err := a.keyInfo(id)
	if err != nil {
		return nil, err
	}
	// The state is a moment ahead of the quorum's signatures.
	if err := a.reach(ctx, info.Index+1); err != nil {
		return nil, err
	}
	r, err := a.node.Receipt(info.Index)
	if err != nil {
		return nil, err
	}
	return replyWith(wire.ProvedKey[api.KeyInfo]{Key: info, Receipt: r.Marshal()}), nil
}

func (a *API) listKeys(_ context.Context, _ *call, in *struct {
	Subject string `query:"subject" required:"true" maxLength:"255"`
}) (*reply[wire.List[api.KeyInfo]], error) {
	keys, err := a.keysOf(in.Subject)
	return listOf(keys), err
}

// jwks leaves out every key that may not sign now, since a stock library takes
// any key in the set as good. It cannot express the subject's scope.
func (a *API) jwks(_ context.Context, _ *call, in *struct {
	Subject string `path:"subject" maxLength:"255" doc:"With its slashes as they are"`
}) (*file, error) {
	keys, err := a.keysOf(in.Subject)
	if err != nil {
		return nil, err
	}
	var good []*pki.PublicKey
	for _, key := range keys {
		if key.KeyTerms.Standing(key.MemberStatus, nil, key.Member, a.node.Now()) == entry.Good {
			good = append(good, key.Public)
		}
	}
	set, err := pki.MarshalJWKS(good...)
	return &file{jwksType, set}, err
}

func (a *API) listProposals(context.Context, *call, *none) (*reply[wire.List[contracts.Proposal]], error) {
	all, err := view(a, func(v contracts.View) ([]contracts.Proposal, error) { return v.Proposals(), nil })
	for i := range all {
		all[i].State = all[i].StateAt(a.node.Now())
	}
	return listOf(all), err
}

func (a *API) proposal(_ context.Context, _ *call, in *struct {
	ID uint64 `path:"id"`
}) (*reply[contracts.Proposal], error) {
	return view(a, func(v contracts.View) (*reply[contracts.Proposal], error) {
		p, ok := v.Proposal(in.ID)
		if !ok {
			return nil, a.absent("there is no proposal %d", in.ID)
		}
		p.State = p.StateAt(a.node.Now())
		return replyWith(p), nil
	})
}

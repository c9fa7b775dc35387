package authority

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
)

const (
	// maxHolders bounds one member's holders in a scope, and so how long it can make a
	// turn take for everyone.
	maxHolders = 64
	// keyRoom is the bytes that a statement has for a key's attributes. Each takes
	// attributeRoom for its group elements, and its text once in the key and once beside it.
	keyRoom, attributeRoom = 13 << 10, 600
	// issuing is how many keys are on their way to the ledger at once.
	issuing = 8
)

// An entitlement is a key that should be issued.
type entitlement struct {
	candidate
	// under are the agreements that it rests on.
	under []*contracts.Agreement
}

// entitled returns who should hold the scope's keys now.
func (s *service) entitled(ctx context.Context, j *judge, scope Scope) ([]entitlement, error) {
	if scope.Agreement != 0 {
		return s.consumerKeys(ctx, j, scope)
	}
	members, err := j.members(ctx)
	if err != nil {
		return nil, err
	}
	var all []entitlement
	for _, member := range members {
		theirs, err := s.groupKeys(ctx, j, scope, member.Name)
		if err != nil {
			return nil, err
		}
		all = append(all, theirs...)
	}
	return all, nil
}

func (s *service) consumerKeys(ctx context.Context, j *judge, scope Scope) ([]entitlement, error) {
	consumer, _, err := j.consumer(ctx, scope.Agreement)
	if consumer == "" {
		return nil, err
	}
	a, err := j.agreement(ctx, scope.Agreement)
	if err != nil {
		return nil, err
	}
	candidates, err := j.candidates(ctx, consumer)
	if err != nil {
		return nil, err
	}
	if len(candidates) == 0 && a.Terms.Encryption != "" {
		s.warn("the consumer has no key with the purpose encrypt", "scope", scope.String(), "consumer", consumer)
	}
	return s.admit(scope, candidates, a.Terms.Encryption+string(a.Terms.Rules), a), nil
}

func (s *service) groupKeys(ctx context.Context, j *judge, scope Scope, member string) ([]entitlement, error) {
	policy := s.groups[scope.Group]
	var reads []abe.Attribute
	var under []*contracts.Agreement
	for _, attribute := range policy.Attributes() {
		if attribute.Name != nameReads || slices.Contains(reads, attribute) {
			continue
		}
		a, err := j.reads(ctx, member, attribute.Value)
		if err != nil {
			return nil, err
		}
		if a != nil {
			reads, under = append(reads, attribute), append(under, a)
		}
	}
	candidates, err := j.candidates(ctx, member)
	var within []candidate
	for _, c := range candidates {
		if c.attributes = slices.Concat(reads, c.attributes); policy.Allows(c.attributes) {
			within = append(within, c)
		}
	}
	return s.admit(scope, within, policy.String(), under...), err
}

// admit holds one member's candidates to the limits. Where a subject has more attributes
// than fit in a key, those that the scope's policies seem to mention are kept first.
func (s *service) admit(scope Scope, candidates []candidate, policies string, under ...*contracts.Agreement) (admitted []entitlement) {
	for _, c := range candidates {
		if c.Kind == "Ed25519" {
			s.warn("no key is issued to an Ed25519 key, which cannot decrypt; register one from `foil key new --alg ES256`", "subject", c.Subject, "key", c.Key)
			continue
		}
		if len(admitted) == maxHolders {
			s.warn("only a member's oldest encrypt keys are served", "scope", scope.String(), "member", topic.Owner(c.Subject), "limit", maxHolders)
			break
		}
		var mentioned, others, kept []abe.Attribute
		for _, a := range c.attributes {
			if a.Name == nameMember || a.Name == nameReads || strings.Contains(policies, a.Value) {
				mentioned = append(mentioned, a)
			} else {
				others = append(others, a)
			}
		}
		room := keyRoom
		for _, a := range append(mentioned, others...) {
			if room -= attributeRoom + 2*len(a.String()); room < 0 {
				s.warn("not all attributes fit in a key", "scope", scope.String(), "subject", c.Subject, "kept", len(kept), "of", len(c.attributes))
				break
			}
			kept = append(kept, a)
		}
		admitted = append(admitted, entitlement{candidate{c.Recipient, kept}, under})
	}
	return admitted
}

// issueAll lets no failure cancel another issue, whose outcome would then be unknown.
func (s *service) issueAll(ctx context.Context, j *judge, scope Scope, next step) error {
	var issues errgroup.Group
	issues.SetLimit(issuing)
	for _, e := range next.keys {
		issues.Go(func() error {
			if err := s.issue(ctx, j, scope, next.epoch, e); err != nil {
				return fmt.Errorf("issuing to %s: %w", e.Subject, err)
			}
			return nil
		})
	}
	return issues.Wait()
}

func (s *service) issue(ctx context.Context, j *judge, scope Scope, epoch uint64, e entitlement) error {
	for _, a := range e.under {
		if err := j.prove(ctx, a); err != nil {
			return err
		}
	}
	registered, err := s.client.Key(ctx, e.Key)
	if err != nil {
		return err
	}
	if registered.Subject != e.Subject {
		return fmt.Errorf("the node lists key %s as this subject's, and it is registered to %s", e.Key, registered.Subject)
	}
	key, err := s.master.NewKey(e.attributes, grant(scope, epoch))
	if err != nil {
		return err
	}
	sealed, err := registered.Public.Encrypt(keyType, key.Bytes())
	if err != nil {
		return err
	}
	ack, err := s.client.Submit(ctx, contracts.IssueKey{
		Subject: e.Subject, Key: e.Key, SealScope: scope, Epoch: epoch, Attributes: texts(e.attributes), Sealed: sealed,
	})
	if ack != nil && refused(err, contracts.CodeBadRecipient) {
		// A refused statement is logged all the same, where a stolen key can decrypt it.
		s.mu.Lock()
		defer s.mu.Unlock()
		s.exposed[scope] = max(s.exposed[scope], epoch)
	}
	if err != nil {
		return err
	}
	s.log.Info("issued", "scope", scope.String(), "epoch", epoch, "subject", e.Subject, "key", e.Key, "entry", ack.Index)
	return nil
}

// prove checks against its receipt that the owner signed these terms with this consumer.
func (j *judge) prove(ctx context.Context, a *contracts.Agreement) error {
	_, err := recall(j.facts, fmt.Sprint("proof ", a.ID), func() (bool, error) {
		r, err := j.client.AgreementReceipt(ctx, a.ID, contracts.SignedTerms{Version: a.Version, Entry: a.Entry, Terms: a.Terms})
		if err != nil {
			return false, err
		}
		e, err := entry.Parse(r.Entry)
		if err == nil && (e.Agreement == nil || e.Agreement.Provider != j.parameters.owner || e.Agreement.Consumer != a.Consumer) {
			err = fmt.Errorf("the node names %s as the consumer of agreement %d, and entry %d does not", a.Consumer, a.ID, a.Entry)
		}
		return true, err
	})
	return err
}

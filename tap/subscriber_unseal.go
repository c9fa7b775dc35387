package tap

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/abe/authority"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/pki"
)

var errNoOpener = errors.New("the subscriber has no key with the purpose encrypt")

// unseal opens a verified payload, or concludes d without one. Only the signed header
// says what is sealed, so nobody else can send a subscriber in search of keys.
func (s *Subscriber) unseal(ctx context.Context, d *Delivery, deadline time.Time) {
	var opened []byte
	var closed []abe.ClosedField
	err := persevere(ctx, deadline, func(ctx context.Context) (again bool, err error) {
		opened, closed, err = s.open(ctx, d)
		// A field whose key may be on its way is worth the same wait as a whole payload.
		if i := slices.IndexFunc(closed, func(f abe.ClosedField) bool { return errors.Is(f.Err, authority.ErrNoKey) }); i >= 0 {
			err = fmt.Errorf("field %q: %w", closed[i].Path, closed[i].Err)
		}
		return errors.Is(err, authority.ErrNoKey) || errors.Is(err, api.ErrUnavailable), err
	})
	if err != nil {
		opened, closed = nil, nil
	}
	d.Payload, d.Verdict.Payload = opened, opened
	for _, field := range closed {
		d.Closed = append(d.Closed, field.Path)
	}
	switch {
	case err == nil:
	case errors.Is(err, authority.ErrNoKey):
		d.conclude(NoKeyYet, fmt.Sprintf("no key yet: %v", err))
	case errors.Is(err, errNoOpener), errors.Is(err, abe.ErrNotAllowed):
		d.conclude(CannotOpen, fmt.Sprintf("cannot open: %v", err))
	case errors.Is(err, api.ErrUnavailable), errors.Is(err, api.ErrDenied), errors.Is(err, context.DeadlineExceeded):
		d.conclude(LedgerUnreachable, fmt.Sprintf("ledger unreachable: fetching the message's key: %v", err))
	default:
		d.conclude(CannotOpen, fmt.Sprintf("cannot open: %s signed it, but not as it was sealed: %v", d.Verdict.Subject, err))
	}
}

func (s *Subscriber) open(ctx context.Context, d *Delivery) (opened []byte, closed []abe.ClosedField, err error) {
	opened = d.Payload
	if d.Verdict.Sealed == pki.SealedWhole {
		if s.opener == nil {
			return nil, nil, errNoOpener
		}
		// A relay may have sealed fields within the whole.
		opened, err = s.opener.Open(ctx, d.Topic, opened)
		if err != nil || !d.Relayed || !bytes.Contains(opened, []byte(abe.FieldPrefix)) || !json.Valid(opened) {
			return opened, nil, err
		}
	}
	if s.opener == nil {
		return abe.OpenFields(d.Topic, opened, func(abe.ID) (*abe.OpeningKey, error) { return nil, errNoOpener })
	}
	return s.opener.OpenFields(ctx, d.Topic, opened)
}

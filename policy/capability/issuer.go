package capability

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	issuePath = "/v1/capabilities"
	maxAsk    = 32 << 10
)

// An ask is the body of a request for a token.
type ask struct {
	Rights []struct {
		Action   string `json:"action"`
		Resource string `json:"resource"`
	} `json:"rights"`
}

// A grant is the answer, in OAuth's words.
type grant struct {
	Token     string `json:"access_token"`
	Type      string `json:"token_type"`
	ExpiresIn int64  `json:"expires_in"`
}

// An Issuer makes tokens for the resources of its signer's member. Package policy
// can supply both functions; it is not imported, so that a device needs no OPA.
type Issuer struct {
	Signer *pki.Signer
	// Key returns a key's subject and the end of its validity, if it has one, or
	// else why the key cannot act now.
	Key    func(pki.KeyID) (subject string, notAfter time.Time, err error)
	Decide func(context.Context, api.AccessRequest) api.Decision
}

// Issue signs a token for the holder of a key, if the policies permit every one of
// the rights. A denial matches [ErrDenied]; one for want of fresh facts, or of a
// good key of the issuer's own, matches [api.ErrUnavailable].
func (i *Issuer) Issue(ctx context.Context, holder pki.KeyID, rights []Right) (string, *Token, error) {
	if len(rights) == 0 || len(rights) > MaxRights {
		return "", nil, fmt.Errorf("ask for 1 to %d rights", MaxRights)
	}
	issuer, _, err := i.Key(i.Signer.ID())
	if err != nil {
		return "", nil, refusal{"the issuer's own key: " + err.Error(), api.ErrUnavailable}
	}
	subject, notAfter, err := i.Key(holder)
	if err != nil {
		return "", nil, fmt.Errorf("%w: %v", ErrDenied, err)
	}
	now := time.Now().Truncate(time.Second)
	t := &Token{Issuer: issuer, Subject: subject, Holder: holder}
	t.endBy(notAfter)
	for _, r := range rights {
		if err := i.add(ctx, t, r, now); err != nil {
			return "", nil, err
		}
	}
	if !t.Expires.After(now) {
		return "", nil, fmt.Errorf("%w: the right ends within a second", ErrDenied)
	}
	compact, err := t.sign(i.Signer, now)
	return compact, t, err
}

func (t *Token) endBy(end time.Time) {
	if !end.IsZero() && (t.Expires.IsZero() || end.Before(t.Expires)) {
		t.Expires = end.Truncate(time.Second).UTC()
	}
}

func (i *Issuer) add(ctx context.Context, t *Token, asked Right, now time.Time) error {
	resource, err := topic.ParsePattern(asked.Resource)
	if err != nil {
		return err
	}
	if asked.Action != api.ActionRead && asked.Action != api.ActionWrite {
		return fmt.Errorf("the action %.40q is neither read nor write", asked.Action)
	}
	if member := topic.Owner(t.Issuer); topic.Owner(resource) != member {
		return fmt.Errorf("%w: this issuer speaks only for the resources of %s", ErrDenied, member)
	}
	d := i.Decide(ctx, api.AccessRequest{Subject: t.Subject, Action: asked.Action, Kind: api.KindService, Resource: resource})
	switch {
	case d.Code == api.DenyStale:
		return fmt.Errorf("%w: %s", api.ErrUnavailable, d.Reason)
	case !d.Permit:
		return fmt.Errorf("%w: %s", ErrDenied, d.Reason)
	}
	life := time.Duration(min(d.Obligations.TokenSeconds, int64(MaxLife.Seconds()))) * time.Second
	t.endBy(now.Add(cmp.Or(life, DefaultLife)))
	t.endBy(d.Until)
	t.Rights = append(t.Rights, Right{asked.Action, resource, d.Obligations.Condition, d.Agreement, d.Contract, d.Policy})
	return nil
}

// Handler serves POST /v1/capabilities to callers who reach it at url, and who
// prove a key that is on the ledger.
func (i *Issuer) Handler(url string) (http.Handler, error) {
	door, err := newDoor(url)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+issuePath, func(w http.ResponseWriter, r *http.Request) {
		var holder pki.KeyID
		err := door.admit(r, "", time.Now(), func(key pki.KeyID) error {
			holder = key
			_, _, err := i.Key(key)
			return err
		})
		if err != nil {
			challenge(w, err)
			return
		}
		leave, err := door.enter(holder)
		if err != nil {
			challenge(w, err)
			return
		}
		defer leave()
		switch g, err := i.serve(r, holder); {
		case err == nil:
			answer(w, http.StatusOK, "application/json", g)
		case errors.Is(err, ErrDenied):
			refuse(w, http.StatusForbidden, err)
		case errors.Is(err, api.ErrUnavailable):
			refuse(w, http.StatusServiceUnavailable, err)
		default:
			refuse(w, http.StatusBadRequest, err)
		}
	})
	return mux, nil
}

func (i *Issuer) serve(r *http.Request, holder pki.KeyID) (grant, error) {
	body, err := textfile.ReadAll(r.Body, maxAsk)
	var a ask
	if err == nil {
		err = strictjson.Unmarshal(body, &a)
	}
	if err != nil {
		return grant{}, fmt.Errorf("the request's body: %w", err)
	}
	rights := make([]Right, len(a.Rights))
	for n, r := range a.Rights {
		rights[n] = Right{Action: r.Action, Resource: r.Resource}
	}
	compact, t, err := i.Issue(r.Context(), holder, rights)
	if err != nil {
		return grant{}, err
	}
	return grant{compact, proofHeader, int64(time.Until(t.Expires).Seconds())}, nil
}

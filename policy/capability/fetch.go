package capability

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/pki"
)

// Fetch asks the issuer at a URL for a token, and returns it with how long it
// lasts. A refusal matches [ErrDenied], and no answer [api.ErrUnavailable].
func Fetch(ctx context.Context, client *http.Client, issuer string, holder *pki.Signer, rights ...Right) (string, time.Duration, error) {
	body, err := strictjson.Marshal(map[string][]Right{"rights": rights})
	if err != nil {
		return "", 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(issuer, "/")+issuePath, bytes.NewReader(body))
	if err != nil {
		return "", 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	if err := Authorize(request, "", holder); err != nil {
		return "", 0, err
	}
	response, err := client.Do(request)
	if err == nil {
		defer response.Body.Close()
		body, err = textfile.ReadAll(response.Body, maxAsk)
	}
	if err != nil {
		return "", 0, refusal{"the issuer did not answer: " + err.Error(), api.ErrUnavailable}
	}
	var g grant
	if response.StatusCode != http.StatusOK || strictjson.UnmarshalOpen(body, &g) != nil || g.Token == "" {
		return "", 0, refusalOf(response, body)
	}
	return g.Token, time.Duration(g.ExpiresIn) * time.Second, nil
}

// A refusal is an issuer's own words, and what they amount to.
type refusal struct {
	detail string
	kind   error
}

func (r refusal) Error() string { return r.detail }
func (r refusal) Unwrap() error { return r.kind }

func refusalOf(response *http.Response, body []byte) error {
	var p problem
	if strictjson.UnmarshalOpen(body, &p) != nil || p.Detail == "" {
		return refusal{fmt.Sprintf("the answer, %q, is not an issuer's; check the URL", response.Status), api.ErrUnavailable}
	}
	switch response.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return refusal{p.Detail, ErrDenied}
	case http.StatusBadRequest:
		return errors.New(p.Detail)
	}
	return refusal{p.Detail, api.ErrUnavailable}
}

package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
)

// TypeConsole is the typ of the token with which a key asks for a [ConsoleLink].
// Its claims are those of an access token.
const TypeConsole = "foil-console+jwt"

// A ConsoleLink signs one browser in to one node's web console, where it may read
// what the key that asked for it may read.
type ConsoleLink struct {
	// URL is set by the client. The secret is in its fragment, which a browser
	// sends to no server, so no log holds it.
	URL     string    `json:"url,omitempty"`
	Secret  string    `json:"secret,omitempty"`
	Subject string    `json:"subject"`
	Expires time.Time `json:"expires"`
}

var linkSecret = regexp.MustCompile(`^[A-Z2-7]{26,64}$`)

// ConsoleLink returns a link to the console of the first node that answers.
func (c *Client) ConsoleLink(ctx context.Context) (*ConsoleLink, error) {
	now := time.Now()
	claims, err := json.Marshal(map[string]any{"aud": c.Ledger(), "iat": now.Unix(), "exp": now.Add(wire.MaxTokenLife).Unix()})
	if err != nil {
		return nil, err
	}
	token, err := c.signer.SignToken(TypeConsole, claims)
	if err != nil {
		return nil, fmt.Errorf("signing the request for a link: %w", err)
	}
	r := request{path: "/v1/console-links", mediaType: "application/jwt", body: []byte(token)}
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (*ConsoleLink, error) {
		link, err := fetchJSON[ConsoleLink](ctx, c, n, r)
		if err != nil {
			return nil, err
		}
		if !linkSecret.MatchString(link.Secret) {
			return nil, errors.New("the answer holds no link")
		}
		link.URL, link.Secret = n.url+"/console/#sign-in="+link.Secret, ""
		return link, nil
	})
}

package api

import (
	"context"
	"net/url"
	"time"

	"github.com/counterfoil/counterfoil/pki"
)

// A Recipient is a key with the purpose encrypt that is neither revoked nor expired.
type Recipient struct {
	Subject   string    `json:"subject"`
	Roles     []string  `json:"roles,omitempty" doc:"Those that its member has given the subject"`
	Key       pki.KeyID `json:"key"`
	Kind      string    `json:"kind" doc:"Such as P-256. An Ed25519 key cannot decrypt"`
	Index     uint64    `json:"index" doc:"Of the key's registration"`
	NotBefore time.Time `json:"not_before,omitzero"`
	NotAfter  time.Time `json:"not_after,omitzero"`
}

// Recipients returns, on a node's word and oldest first, the first 1,000 keys to
// which things can be encrypted for a member's subjects. [Client.Key] proves each.
func (c *Client) Recipients(ctx context.Context, member string) ([]Recipient, error) {
	return list[Recipient](ctx, c, scanning, request{path: "/v1/recipients", query: url.Values{"member": {member}}})
}

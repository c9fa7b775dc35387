package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api/internal/wire"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// A Caller is who a node takes the client for.
type Caller struct {
	Key     pki.KeyID `json:"key"`
	Subject string    `json:"subject"`
	Member  string    `json:"member"`
	Admin   bool      `json:"admin"`
	Signs   bool      `json:"signs" doc:"The key may sign messages and log batches"`
	Auditor bool      `json:"auditor"`
	Scope   []string  `json:"scope,omitempty" doc:"The topic patterns that it may sign for and log; absent for no limit"`
}

// KeyInfo is a registered key with all that its standing depends on. From
// [Client.Key], its ID, Public, Subject, Member and Index are proved.
type KeyInfo struct {
	contracts.Key
	Member       string           `json:"member"`
	MemberStatus contracts.Status `json:"member_status"`
	Scope        []string         `json:"scope,omitempty" doc:"That of its subject"`
}

// Standing returns what the rules would find on a message that the key signed
// for a topic, were it logged now.
func (k *KeyInfo) Standing(onTopic string, now time.Time) entry.Standing {
	return k.KeyTerms.Standing(k.MemberStatus, k.Scope, onTopic, now)
}

// Status is one node's view of itself and the others.
type Status struct {
	// URL is that of the node which answered. The client fills it in.
	URL        string `json:"url,omitempty" hidden:"true"`
	Ledger     string `json:"ledger"`
	Rules      int    `json:"rules" doc:"The version of the rules in force"`
	Node       string `json:"node"`
	Validator  bool   `json:"validator"`
	Ready      bool   `json:"ready" doc:"It is level with the others and could get a write acknowledged"`
	CatchingUp bool   `json:"catching_up"`

	Height     int64        `json:"height" doc:"Consensus blocks"`
	Size       uint64       `json:"size" doc:"Log entries"`
	LedgerTime time.Time    `json:"ledger_time"`
	Checkpoint Head         `json:"checkpoint"`
	PoolBytes  int          `json:"pool_bytes" doc:"Writes that wait for a block"`
	Nodes      []NodeStatus `json:"nodes"`
}

// A Head describes a node's newest quorum checkpoint.
type Head struct {
	Size uint64    `json:"size"`
	Root Digest    `json:"root"`
	Time time.Time `json:"time"`
}

// NodeStatus is what the answering node knows of one on the roster.
type NodeStatus struct {
	Name      string    `json:"name"`
	Member    string    `json:"member"`
	Validator bool      `json:"validator"`
	Connected bool      `json:"connected"`
	Size      uint64    `json:"size" doc:"Of its log, by its own word"`
	Signed    time.Time `json:"signed,omitzero" doc:"The time of its newest cosignature"`
}

// Self returns who the client's key speaks for.
func (c *Client) Self(ctx context.Context) (*Caller, error) {
	return get[Caller](ctx, c, reading, request{path: "/v1/self"})
}

// Status returns the status of the first node that answers, even one that lags.
func (c *Client) Status(ctx context.Context) (*Status, error) {
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (*Status, error) {
		s, err := fetchJSON[Status](ctx, c, n, request{path: "/v1/status", anyAge: true})
		if err == nil {
			s.URL = n.url
		}
		return s, err
	})
}

// Members returns every member, past and present, by name.
func (c *Client) Members(ctx context.Context) ([]contracts.Member, error) {
	return list[contracts.Member](ctx, c, reading, request{path: "/v1/members"})
}

// Subjects returns a member's subjects, by name.
func (c *Client) Subjects(ctx context.Context, member string) ([]contracts.Subject, error) {
	return list[contracts.Subject](ctx, c, scanning, request{path: "/v1/subjects", query: url.Values{"member": {member}}})
}

// Proposals returns every proposal, oldest first.
func (c *Client) Proposals(ctx context.Context) ([]contracts.Proposal, error) {
	return list[contracts.Proposal](ctx, c, reading, request{path: "/v1/proposals"})
}

// Proposal returns one proposal.
func (c *Client) Proposal(ctx context.Context, id uint64) (*contracts.Proposal, error) {
	return get[contracts.Proposal](ctx, c, reading, request{path: "/v1/proposals/" + strconv.FormatUint(id, 10)})
}

// Key returns a registered key. That it is the subject's is proved.
func (c *Client) Key(ctx context.Context, id pki.KeyID) (*KeyInfo, error) {
	return ask(ctx, c, reading, func(ctx context.Context, n *node) (*KeyInfo, error) { return c.keyFrom(ctx, n, id) })
}

func (c *Client) keyFrom(ctx context.Context, n *node, id pki.KeyID) (*KeyInfo, error) {
	answer, err := fetchJSON[wire.ProvedKey[KeyInfo]](ctx, c, n, request{path: "/v1/keys/" + id.String()})
	if err != nil {
		return nil, err
	}
	r, e, err := c.prove(ctx, n, answer.Receipt)
	if err != nil {
		return nil, err
	}
	key := &answer.Key
	if e.Kind != entry.KindKey || e.Key.Key.ID() != id || e.Key.Subject != key.Subject {
		return nil, errors.New("the node's receipt is not that of the key's registration")
	}
	key.ID, key.Public, key.Member, key.Index = id, e.Key.Key, topic.Owner(e.Key.Subject), r.Index
	return key, nil
}

// Keys returns every key that a subject has had, oldest first, without proofs.
func (c *Client) Keys(ctx context.Context, subject string) ([]KeyInfo, error) {
	return list[KeyInfo](ctx, c, reading, request{path: "/v1/keys", query: url.Values{"subject": {subject}}})
}

// JWKS returns, as a JWK set, the keys with which a subject may sign now.
func (c *Client) JWKS(ctx context.Context, subject string) ([]byte, error) {
	if err := topic.CheckSubject(subject); err != nil {
		return nil, err
	}
	levels := strings.Split(subject, "/")
	for i, level := range levels {
		levels[i] = url.PathEscape(level)
	}
	return ask(ctx, c, reading, func(ctx context.Context, n *node) ([]byte, error) {
		return c.fetch(ctx, n, request{path: "/v1/jwks/" + strings.Join(levels, "/")})
	})
}

// maxBackupSilence is how long a backup may make no progress.
const maxBackupSilence = 2 * time.Minute

// Backup writes a tar archive of the first node that lets the caller have one.
// After an error, whatever was written is of no use.
func (c *Client) Backup(ctx context.Context, w io.Writer) error {
	var failed failures
	for _, n := range c.nodes {
		begun, err := c.backupOf(ctx, n, w)
		if begun {
			return err
		}
		failed = append(failed, failure{n, err})
	}
	return failed.summary(ctx)
}

func (c *Client) backupOf(ctx context.Context, n *node, w io.Writer) (begun bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(maxBackupSilence, func() { cancel(errors.New("the node has gone silent")) })
	defer watchdog.Stop()
	body, err := c.open(ctx, n, request{path: "/v1/backup"})
	if err != nil {
		return false, err
	}
	defer body.Close()
	for buffer := make([]byte, 256<<10); ; watchdog.Reset(maxBackupSilence) {
		size, readErr := body.Read(buffer)
		watchdog.Stop()
		if _, err := w.Write(buffer[:size]); err != nil {
			return true, err
		}
		if readErr == io.EOF {
			return true, nil
		}
		if readErr != nil {
			return true, fmt.Errorf("%w: the backup of %s broke off: %v", ErrUnavailable, n.url, readErr)
		}
	}
}

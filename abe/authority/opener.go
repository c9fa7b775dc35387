package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// ErrNoKey means that the ledger has no key for this reader and message. That can
// change: a key that was just registered gets its own once the authority sees it.
var ErrNoKey = errors.New("no key was issued")

const (
	// refusalLife spares the ledger a question for each message that does not open.
	refusalLife = 2 * time.Second
	// maxDocumentKeys bounds the data keys that one document can send its reader for.
	maxDocumentKeys = 64
)

// An Opener opens messages for one subject, with keys that it fetches from the
// ledger and keeps in memory. It is safe for concurrent use.
//
// Any reader of a message could have sealed it, so verify its signature first.
type Opener struct {
	client *api.Client
	keys   []*pki.Signer
	known  *lru.Cache[dataKeyName, unwrapped]
}

type dataKeyName struct {
	owner string
	id    abe.ID
}

type unwrapped struct {
	key *abe.OpeningKey
	err error
	at  time.Time
}

// NewOpener takes the private halves of keys that are registered with the purpose
// encrypt, to the client's member. Keep a rotated key among them for as long as
// messages from its time are to be read.
func NewOpener(client *api.Client, keys ...*pki.Signer) (*Opener, error) {
	if len(keys) == 0 {
		return nil, errors.New("opening needs a key with the purpose encrypt")
	}
	for _, key := range keys {
		if err := key.Public().CheckEncrypt(); err != nil {
			return nil, err
		}
	}
	known, err := lru.New[dataKeyName, unwrapped](maxKeys)
	return &Opener{client: client, keys: keys, known: known}, err
}

// Open returns the payload of a message that was sealed on a topic. An error that
// is about the message matches [ErrNoKey], [abe.ErrNotAllowed] or [abe.ErrDamaged].
// Any other is the client's, such as [api.ErrUnavailable], and is worth trying again.
func (o *Opener) Open(ctx context.Context, onTopic string, sealed []byte) ([]byte, error) {
	id, err := abe.KeyOf(sealed)
	if err != nil {
		return nil, unreadable(err)
	}
	key, err := o.dataKey(ctx, dataKeyName{topic.Owner(onTopic), id})
	if err != nil {
		return nil, err
	}
	return key.Open(nil, onTopic, sealed)
}

// OpenFields is [abe.OpenFields] with keys from the ledger. If the ledger gives no
// answer it fails as a whole, so that no field is passed over that would have opened.
func (o *Opener) OpenFields(ctx context.Context, onTopic string, document []byte) ([]byte, []abe.ClosedField, error) {
	var unanswered error
	asked := map[abe.ID]bool{}
	opened, closed, err := abe.OpenFields(onTopic, document, func(id abe.ID) (*abe.OpeningKey, error) {
		if unanswered != nil || len(asked) == maxDocumentKeys && !asked[id] {
			return nil, fmt.Errorf("the document names more than %d data keys", maxDocumentKeys)
		}
		asked[id] = true
		key, err := o.dataKey(ctx, dataKeyName{topic.Owner(onTopic), id})
		if !answered(err) {
			unanswered = err
		}
		return key, err
	})
	if err := cmp.Or(unanswered, unreadable(err)); err != nil {
		return nil, nil, err
	}
	return opened, closed, nil
}

// unreadable counts as damage whatever was said to be sealed and is something else.
func unreadable(err error) error {
	if err == nil || errors.Is(err, abe.ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w: %w", abe.ErrDamaged, err)
}

// answered reports whether the outcome of fetching a key says anything about the key.
func answered(err error) bool {
	return err == nil || errors.Is(err, ErrNoKey) || errors.Is(err, abe.ErrNotAllowed) || errors.Is(err, abe.ErrDamaged)
}

func (o *Opener) dataKey(ctx context.Context, name dataKeyName) (*abe.OpeningKey, error) {
	if u, ok := o.known.Get(name); ok && (u.err == nil || time.Since(u.at) < refusalLife) {
		return u.key, u.err
	}
	key, err := o.fetch(ctx, name)
	if answered(err) {
		o.known.Add(name, unwrapped{key, err, time.Now()})
	}
	return key, err
}

func (o *Opener) fetch(ctx context.Context, name dataKeyName) (*abe.OpeningKey, error) {
	published, err := o.client.DataKey(ctx, name.owner, contracts.DataKeyID(name.id))
	if errors.Is(err, api.ErrNotFound) {
		return nil, fmt.Errorf("%w: %s has published no data key %s", ErrNoKey, name.owner, name.id)
	} else if err != nil {
		return nil, err
	}
	scope, epoch := published.Body.SealScope, published.Body.Epoch
	wrapped, err := abe.ParseWrapped(published.Body.Wrapped)
	if err != nil || wrapped.ID != name.id || wrapped.Grant != grant(scope, epoch) {
		return nil, fmt.Errorf("the data key in entry %d is %w", published.Index, abe.ErrDamaged)
	}
	var refusal error
	for _, own := range o.keys {
		issued, err := o.client.IssuedKey(ctx, name.owner, scope, epoch, own.ID())
		if errors.Is(err, api.ErrNotFound) {
			continue
		} else if err != nil {
			return nil, err
		}
		var key *abe.OpeningKey
		if key, refusal = unwrap(own, issued, wrapped); refusal == nil {
			return key, nil
		}
	}
	return nil, cmp.Or(refusal, fmt.Errorf("%w to %s by %s for %s", ErrNoKey, o.keys[0], name.owner, wrapped.Grant))
}

func unwrap(own *pki.Signer, issued *api.Proved[contracts.IssueKey], wrapped *abe.Wrapped) (*abe.OpeningKey, error) {
	var key *abe.Key
	encoded, err := own.Decrypt(keyType, issued.Body.Sealed)
	if err == nil {
		key, err = abe.ParseKey(encoded)
	}
	if err != nil {
		return nil, fmt.Errorf("the key in entry %d is %w: %w", issued.Index, abe.ErrDamaged, err)
	}
	return key.Unwrap(wrapped)
}

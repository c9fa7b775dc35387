package cli

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

type reconcileCmd struct {
	Paths  []string   `arg:"" name:"path" help:"A folder with a message in each file, a file with one on each line (- for the standard input), or a relay's directory."`
	Field  string     `type:"nonempty" placeholder:"NAME" help:"Each line is a JSON object, and the message is the text in this member."`
	Secret []string   `env:"FOIL_SECRET" sep:"none" placeholder:"PATH" help:"A privacy secret or a keyring directory, for messages logged under one."`
	All    bool       `help:"Also list the messages that are in order."`
	Select queryFlags `embed:""`
}

func (*reconcileCmd) Help() string {
	return `Verifies each message that you hold, and then lists what is logged but absent from them. The status is 0 only if all are logged, none has a fault and none is absent.

The flags that select entries say what you should hold. By default that is all that was logged on the topics of your messages or, for a relay's archive, under their agreements. That nothing else is logged is the node's word.

Example:

	foil reconcile inbox/
	foil reconcile --topic 'factory/press-7/#' --month 2026-03 readings.jsonl`
}

// Messages are looked up reconcileWorkers at a time, in groups that keep their order.
const (
	reconcileWorkers    = 16
	reconcileGroup      = 512
	reconcileGroupBytes = 32 << 20
)

// absentCode is for an entry whose message is not in hand.
const absentCode = "logged-but-absent"

// A reconciled is the finding on one message or one entry.
type reconciled struct {
	Code   string `json:"code"`
	Where  string `json:"where,omitzero"`
	Index  uint64 `json:"index,omitzero"`
	Topic  string `json:"topic,omitzero"`
	Digest string `json:"digest"`
	Reason string `json:"reason"`
}

type reconcileTotals struct {
	Code      string `json:"code"`
	Verified  int    `json:"verified"`
	Unsigned  int    `json:"logged_unsigned"`
	NotLogged int    `json:"not_logged"`
	Faulty    int    `json:"faulty"`
	Absent    int    `json:"logged_but_absent"`
}

type reconciler struct {
	*reconcileCmd
	app     *app
	client  *api.Client
	secrets *privacy.Secrets
	totals  reconcileTotals

	// held has the digests of the messages in hand, also as a secret concealed them.
	held map[api.Digest]struct{}
	// The messages in hand were logged on these topics, or archived under these agreements.
	topics     map[string]struct{}
	agreements map[uint64]struct{}
}

func (c *reconcileCmd) Run(a *app) (err error) {
	r := &reconciler{reconcileCmd: c, app: a, held: map[api.Digest]struct{}{}, topics: map[string]struct{}{}, agreements: map[uint64]struct{}{}}
	q, err := c.Select.query(a)
	if err != nil {
		return err
	}
	if len(q.Kinds) > 0 && !slices.Equal(q.Kinds, []string{"message"}) || q.Type != "" {
		return errors.New("only messages are reconciled; leave out --kind and --type")
	}
	if r.secrets, err = privacy.Load(c.Secret...); err != nil {
		return err
	}
	if r.client, err = a.client(); err != nil {
		return err
	}
	ctx := a.context()
	if err := r.verifyAll(ctx); err != nil {
		return err
	}
	q.Kinds = []string{"message"}
	if err := r.findAbsent(ctx, q); err != nil {
		return err
	}
	return r.finish()
}

func (r *reconciler) verifyAll(ctx context.Context) error {
	var group []*heldMessage
	size := 0
	for _, path := range r.Paths {
		err := r.read(path, func(m *heldMessage) error {
			if group, size = append(group, m), size+len(m.Body); len(group) < reconcileGroup && size < reconcileGroupBytes {
				return nil
			}
			full := group
			group, size = nil, 0
			return r.verifyGroup(ctx, full)
		})
		if err != nil {
			return err
		}
	}
	return r.verifyGroup(ctx, group)
}

func (r *reconciler) verifyGroup(ctx context.Context, group []*heldMessage) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(reconcileWorkers)
	for _, m := range group {
		workers.Go(func() error { return r.verify(ctx, m) })
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	for _, m := range group {
		if err := r.record(m); err != nil {
			return err
		}
	}
	return nil
}

func (r *reconciler) verify(ctx context.Context, m *heldMessage) (err error) {
	on := m.Topic
	if signed, err := pki.PeekMessage(m.Body, m.Signature); err == nil && on == "" {
		on = signed.Topic
	}
	if m.Secrets, err = r.secrets.For(on); err != nil {
		return err
	}
	m.verdict, m.receipt, err = r.client.Check(ctx, m.Message)
	// A byte order mark may be the file's, or may have been logged with its first line.
	if rest, marked := bytes.CutPrefix(m.Body, byteOrderMark); err == nil && marked && m.firstLine && !m.verdict.OK() {
		m.Body, m.firstLine = rest, false
		return r.verify(ctx, m)
	}
	return err
}

func (r *reconciler) record(m *heldMessage) error {
	digest := api.Digest(sha256.Sum256(m.Body))
	r.held[digest] = struct{}{}
	if m.agreement != 0 {
		r.agreements[m.agreement] = struct{}{}
	}
	if m.receipt != nil {
		e, err := entry.Parse(m.receipt.Entry)
		if err != nil {
			return err
		}
		// A node may answer for an agreement's terms with the receipt of that agreement.
		if e.Message != nil {
			if r.held[e.Message.Digest] = struct{}{}; m.agreement == 0 {
				r.topics[e.Message.Topic] = struct{}{}
			}
		}
	}
	switch v := m.verdict; v.Code {
	case receipt.Verified:
		r.totals.Verified++
	case receipt.LoggedUnsigned:
		r.totals.Unsigned++
	case receipt.NotLogged:
		r.totals.NotLogged++
	default:
		r.totals.Faulty++
	}
	if v := m.verdict; r.All || !v.OK() {
		return r.print(reconciled{Code: string(v.Code), Where: m.where, Index: v.Index, Topic: v.Topic, Digest: digest.String(), Reason: v.Reason})
	}
	return nil
}

func (r *reconciler) print(found reconciled) error {
	if r.app.JSON {
		return r.app.printJSONLine(found)
	}
	if found.Where == "" {
		found.Where = fmt.Sprint("entry ", found.Index)
	}
	r.app.printf("%s: %s", found.Where, found.Reason)
	return r.app.stdout.failure()
}

// scope returns the queries for what should be in hand.
func (r *reconciler) scope(q api.Query) (queries []api.Query) {
	window := r.Select.Window.describe(q)
	if q.Topic+q.Member+q.Subject+q.Signer+q.Observer+q.Conversation != "" || q.Agreement != 0 || q.Key != (pki.KeyID{}) {
		r.app.sayf("comparing with what the flags select; %s", window)
		return []api.Query{q}
	}
	if len(r.topics)+len(r.agreements) == 0 {
		r.app.sayf("warning: no message in hand is logged, so there is no telling what is absent; say what you should hold with --topic")
		return nil
	}
	r.app.sayf("comparing with %s and %s; %s", counted(len(r.topics), "topic"), counted(len(r.agreements), "agreement"), window)
	for _, name := range slices.Sorted(maps.Keys(r.topics)) {
		queries = append(queries, q)
		queries[len(queries)-1].Topic = name
	}
	for _, q.Agreement = range slices.Sorted(maps.Keys(r.agreements)) {
		queries = append(queries, q)
	}
	return queries
}

// findAbsent reports each absent message once, however many observers logged it.
func (r *reconciler) findAbsent(ctx context.Context, q api.Query) error {
	for _, q := range r.scope(q) {
		for e, err := range r.client.Query(ctx, q) {
			if err != nil {
				return err
			}
			if _, held := r.held[e.Digest]; held {
				continue
			}
			r.held[e.Digest] = struct{}{}
			r.totals.Absent++
			reason := fmt.Sprintf("logged but absent: %s logged sha256:%s on %s at %s", e.Observer, e.Digest, e.Topic, r.Select.Window.Zone.stamp(e.Logged))
			if e.Secret != "" {
				reason += ", under secret " + e.Secret
			}
			if err := r.print(reconciled{Code: absentCode, Index: e.Index, Topic: e.Topic, Digest: e.Digest.String(), Reason: reason}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reconciler) finish() (err error) {
	t := r.totals
	if t.Code = "totals"; r.app.JSON {
		err = r.app.printJSONLine(t)
	} else {
		r.app.printf("%d verified, %d logged but unsigned, %d not logged, %d with another fault, %d logged but absent",
			t.Verified, t.Unsigned, t.NotLogged, t.Faulty, t.Absent)
	}
	switch {
	case err != nil:
		return err
	case t.NotLogged+t.Faulty+t.Absent > 0:
		return errNo
	case t.Verified+t.Unsigned == 0:
		// An empty folder is more often a wrong path than a clean bill.
		return withStatus(statusNo, errors.New("there was no message to reconcile"))
	}
	return nil
}

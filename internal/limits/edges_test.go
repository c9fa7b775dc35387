package limits

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/abe"
	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/internal/termsfile"
	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/networks/card"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/keyfile"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/policy/payload"
	"github.com/counterfoil/counterfoil/policy/template"
	"github.com/counterfoil/counterfoil/tap/cxl"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func failure[T any](_ T, err error) error { return err }

func text(n int) string { return strings.Repeat("a", n) }

// padded is start, filled up to n bytes.
func padded(start string, n int) []byte { return []byte(start + strings.Repeat(" ", n-len(start))) }

func nested(open, inner, shut string, n int) string {
	return strings.Repeat(open, n) + inner + strings.Repeat(shut, n)
}

// numbered returns n different strings, in order.
func numbered(format string, n int) (all []string) {
	for i := range n {
		all = append(all, fmt.Sprintf(format, 1000+i))
	}
	return all
}

func keyed[V any](n int, value V) map[string]V {
	all := map[string]V{}
	for _, key := range numbered("k%d", n) {
		all[key] = value
	}
	return all
}

var signer = must(pki.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))

func statement(id string, body contracts.Body) error {
	return failure(contracts.Statement{Ledger: "ledger", ID: id, Expires: time.Unix(2e9, 0), Body: body}.Sign(signer))
}

func terms(change func(*contracts.Terms)) error {
	t := contracts.Terms{Topics: []string{"factory/#"}, To: []string{"recycler"}, Purpose: "testing", DurationSeconds: 1, Observer: "factory"}
	change(&t)
	return t.Check()
}

func contract(parties, topics int) error {
	o := contracts.OpenContract{Template: "t", TemplateHash: contracts.Digest{1}, Parties: map[string]string{}, Topics: numbered("m1000/%d", topics), Until: time.Unix(2e9, 0).UTC()}
	for _, member := range numbered("m%d", parties) {
		o.Parties[member] = member
	}
	return statement("id", o)
}

func rule(name string, value any) error {
	return failure(payload.Compile(contracts.Terms{Rules: must(json.Marshal(map[string]any{name: value}))}))
}

func access(source string) error { return policy.Check("package p\n"+source, false) }

func decide(source string, values map[string]any) error {
	request := api.AccessRequest{Subject: "recycler", Action: api.ActionRead, Kind: api.KindTopic, Resource: "factory/x", Context: values}
	if d := policy.Try(context.Background(), "p", "package p\n"+source, false, policy.Scenario{AccessRequest: request}); !d.Permit {
		return errors.New(d.Reason)
	}
	return nil
}

// An edge tries an input of size n, which is in seconds if the limit is a duration.
type edge struct {
	constant, mention string
	try               func(n int) error
}

var edges = []edge{
	{"internal/topic.MaxMember", "the limit is 63", func(n int) error { return topic.CheckMember(text(n)) }},
	{"internal/topic.MaxSubject", "the limit is 255", func(n int) error { return topic.CheckSubject("a/" + text(n-2)) }},
	{"internal/checkpoint.MaxSize", "the limit is 16384", func(n int) error { _, _, err := checkpoint.Split(padded("", n)); return err }},
	{"pki.maxJWK", "larger than 16384", func(n int) error {
		return new(pki.PublicKey).UnmarshalJSON(padded(string(must(json.Marshal(signer.Public()))), n))
	}},
	{"pki.maxJWE", "larger than 1048576", func(n int) error {
		return failure(must(pki.NewSigner(must(pki.GenerateKey("ES256")))).Decrypt("t", text(n)))
	}},
	{"chain/entry.MaxDetail", "2048", func(n int) error {
		return failure((&entry.Notice{Seen: time.Unix(2e9, 0), Event: "e", Detail: text(n)}).AppendClaim(nil))
	}},
	{"chain/entry.MaxNodes", "the limit is 64", func(n int) error { return make(entry.Roster, n).Check() }},
	{"chain/receipt.maxTlogProof", "at most 131072", func(n int) error {
		return failure(receipt.Parse([]byte("c2sp.org/tlog-proof@v1\n" + text(n-23))))
	}},

	{"contracts.MaxID", "1 to 64", func(n int) error { return statement(text(n), contracts.SetSubject{Subject: "a/b"}) }},
	{"contracts.MaxLabel", "1 to 64", func(n int) error { return contracts.CheckRoles([]string{text(n)}) }},
	{"contracts.MaxURL", "at most 512", func(n int) error {
		return statement("id", contracts.PinContext{URL: "x:" + text(n-2), SHA256: contracts.Digest{1}})
	}},
	{"contracts.MaxOverlap", "366 days", func(n int) error { return statement("id", contracts.RotateKey{OverlapSeconds: int64(n)}) }},
	{"contracts.MaxContractParties", "the limit is 8", func(n int) error { return contract(n, 0) }},
	{"contracts.MaxContractTopics", "the limit is 16", func(n int) error { return contract(2, n) }},
	{"contracts.MaxOfferees", "the limit is 32", func(n int) error { return terms(func(t *contracts.Terms) { t.To = numbered("m%d", n) }) }},
	{"contracts.MaxAttributes", "the limit is 32", func(n int) error { return terms(func(t *contracts.Terms) { t.Attributes = keyed(n, "v") }) }},
	{"contracts.MaxPrices", "the limit is 32", func(n int) error {
		return terms(func(t *contracts.Terms) { t.Prices = keyed(n, contracts.Credits(1)) })
	}},
	{"contracts.MaxEncryption", "more than 2048", func(n int) error { return terms(func(t *contracts.Terms) { t.Encryption = text(n) }) }},
	{"contracts.MaxDuration", "36600 days", func(n int) error { return terms(func(t *contracts.Terms) { t.DurationSeconds = int64(n) }) }},
	{"internal/termsfile.MaxSize", "the limit is 262144", func(n int) error { return failure(termsfile.ParseData(padded("{}", n))) }},

	{"abe.MaxName", "1 to 64", func(n int) error { return failure(abe.ParseAttribute(text(n) + "=v")) }},
	{"abe.maxClosed", "do not open", func(n int) error { return openFields(n, 1) }},
	{"abe.maxPath", "over 1024 bytes", func(n int) error { return openFields(1, n-3) }},

	{"policy/internal/sandbox.maxNesting", "more than 8 deep", func(n int) error { return access("x := " + nested("[", "1", "]", n)) }},
	{"policy/internal/sandbox.maxTokens", "more than 2000 tokens", func(n int) error { return access(strings.Repeat("; ", n-2)) }},
	{"policy/internal/sandbox.maxBranches", "more than 128 rules", func(n int) error { return access(strings.Join(numbered("r%d := 1\n", n), "")) }},
	{"policy/internal/sandbox.maxBranchSteps", "more than 128 lines", func(n int) error { return access("r if {\n" + strings.Repeat("true\n", n) + "}") }},
	{"policy/internal/sandbox.maxPieces", "at most 32 pieces", func(n int) error {
		return decide(`deny contains "no" if count(split(input.context.list, ",")) == 0`, map[string]any{"list": strings.Repeat(",", n-1)})
	}},
	{"policy/internal/sandbox.MaxString", "1024 bytes", func(n int) error {
		return decide(`deny contains "no" if input.action == ""`, map[string]any{"k": text(n)})
	}},
	{"policy.maxContext", "more than 32", func(n int) error { return decide(`deny contains "no" if input.action == ""`, keyed[any](n, true)) }},
	{"policy/template.maxNesting", "more than 8 deep", func(n int) error { return template.New().Check("package p\noutcome := " + nested("[", "1", "]", n)) }},
	{"policy/template.maxTokens", "more than 1280 tokens", func(n int) error { return template.New().Check("package p\n" + strings.Repeat("; ", n-2)) }},

	{"policy/payload.maxCondition", "more than 2048", func(n int) error { return rule("when", `x == "`+text(n-7)+`"`) }},
	{"policy/payload.maxPattern", "at most 512", func(n int) error { return rule("schema", map[string]any{"pattern": text(n)}) }},
	{"policy/payload.maxPlaces", "from -30 to 30", func(n int) error { return rule("round", map[string]any{"x": n}) }},
	{"policy/payload.maxTokens", "more than 1500 tokens", func(n int) error { return rule("rego", strings.Repeat("; ", n)) }},
	{"policy/payload.maxNesting", "more than 8 deep", func(n int) error { return rule("rego", "output := "+nested("[", "1", "]", n)) }},

	{"policy/login.MaxUser", "1 to 255", func(n int) error {
		_, hash := login.NewPassword()
		return login.Users{}.Set(text(n), login.User{Subject: "a/b", Hash: hash})
	}},
	{"policy/login.MaxTokenLife", "60 minutes", func(n int) error { return failure(login.Token(signer, "mq", time.Duration(n)*time.Second)) }},
	{"tap/cxl.MaxSize", "the limit is 16777216", func(n int) error { return failure(cxl.Parse(padded("{}", n))) }},
}

// sealedField is a value that no key here opens.
var sealedField = sync.OnceValue(func() []byte {
	key := must(must(abe.Setup()).Public().NewDataKey(must(abe.ParsePolicy("a:b")), ""))
	return must(key.SealField(nil, "t", "/x", []byte("1")))
})

// openFields opens a list of such values, under a name of some length.
func openFields(count, name int) error {
	list := bytes.Join(slices.Repeat([][]byte{sealedField()}, count), []byte(","))
	_, _, err := abe.OpenFields("t", fmt.Appendf(nil, `{"%s":[%s]}`, text(name), list), func(abe.ID) (*abe.OpeningKey, error) { return nil, abe.ErrNotAllowed })
	return err
}

// An input of exactly the limit may be refused for another fault, but not for its size.
func TestJustPastALimitIsRefused(t *testing.T) {
	all := readConstants(t)
	for _, e := range edges {
		limit, _ := all.number(e.constant)
		limit = cmp.Or(limit/int64(time.Second), limit)
		if err := e.try(int(limit)); err != nil && strings.Contains(err.Error(), e.mention) {
			t.Errorf("%s, at %d: %.300v", e.constant, limit, err)
		}
		if err := e.try(int(limit) + 1); err == nil || !strings.Contains(err.Error(), e.mention) {
			t.Errorf("%s, at %d: got %.300v, want a word on %q", e.constant, limit+1, err, e.mention)
		}
	}
}

func TestAHugeFileIsNotReadWhole(t *testing.T) {
	all, path := readConstants(t), filepath.Join(t.TempDir(), "public.pem")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<30)); err != nil {
		t.Fatal(err)
	}
	for name, read := range map[string]func() error{
		"internal/tomlfile.MaxSize": func() error { return failure(tomlfile.Read(path, new(struct{}))) },
		"pki/keyfile.MaxSize":       func() error { return failure(keyfile.ReadSigner(path, nil)) },
		"networks/card.MaxSize":     func() error { return failure(card.Read(path)) },
		"policy/login.MaxFile":      func() error { return failure(login.ReadUsers(path)) },
		"abe.MaxEncoded":            func() error { return failure(abe.LoadPublic(filepath.Dir(path))) },
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := read()
		runtime.ReadMemStats(&after)
		limit, _ := all.number(name)
		// A buffer that grows is allocated a few times over.
		if spent := int64(after.TotalAlloc - before.TotalAlloc); err == nil || !strings.Contains(err.Error(), "larger than") || spent > 8*limit {
			t.Errorf("%s: %d bytes were allocated, and the error is %v", name, spent, err)
		}
	}
}

func TestASparseFileInABackupIsNotWrittenOut(t *testing.T) {
	// Package tar reads such records and will not write them, so they go in disguise.
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	holes := map[string]string{"GNX.sparse.major": "0", "GNX.sparse.minor": "1", "GNX.sparse.size": "1048576", "GNX.sparse.numblocks": "0"}
	must(0, errors.Join(w.WriteHeader(&tar.Header{Name: "log/entries", PAXRecords: holes}), w.Close()))
	_, err := chain.OpenBackup("backup.tar", strings.NewReader(strings.ReplaceAll(archive.String(), "GNX.", "GNU.")))
	if err == nil || !strings.Contains(err.Error(), "sparse file") {
		t.Errorf("got %v", err)
	}
}

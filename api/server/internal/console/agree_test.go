package console_test

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api/server/internal/console"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/pki"
)

const (
	frozenDir  = "../../../../chain/receipt/testdata/v1"
	unreadable = "unreadable"
)

func frozen(name string) []byte {
	if name == "" {
		return nil
	}
	return must(os.ReadFile(filepath.Join(frozenDir, name)))
}

// A vector is what a verifier is handed. Want may be empty, since Go's verdict is the measure.
type vector struct {
	name, want     string
	trust, receipt []byte
	message        receipt.Message
	secretFile     []byte
}

// An outcome is the part of a verdict that programs read.
type outcome struct {
	Code, Ledger, Observer, Topic, Subject, Key, Run string
	Source, Sealed, Secret, Difference               string
	Index, Seq, Under, Logged, Signed                float64
	Discrepancy                                      present
	Canonical                                        bool
	Agreement                                        struct{ Hash string }
}

// present is whether a text is not empty.
type present bool

func (p *present) UnmarshalText(text []byte) error {
	*p = len(text) > 0
	return nil
}

func (v vector) inGo() outcome {
	trust, trustErr := receipt.ParseTrust(v.trust)
	r, receiptErr := receipt.Parse(v.receipt)
	if trustErr != nil || receiptErr != nil {
		return outcome{Code: unreadable}
	}
	if v.secretFile != nil {
		var file struct{ Secret string }
		must(0, json.Unmarshal(v.secretFile, &file))
		v.message.Secrets = []entry.Secret{entry.Secret(must(hex.DecodeString(file.Secret)))}
	}
	verdict := receipt.Verify(v.message, r, trust)
	logged, signed := verdict.Logged, verdict.Signed
	verdict.Logged, verdict.Signed = time.Time{}, time.Time{}
	var o outcome
	must(0, json.Unmarshal(must(json.Marshal(verdict)), &o))
	if o.Ledger != "" {
		o.Logged = float64(logged.UnixMilli())
	}
	if o.Subject != "" {
		o.Signed = float64(signed.UnixMilli())
	}
	return o
}

func inBrowser(b *tab, vectors []vector) (outcomes []outcome) {
	files, known, cases := [][]byte{{}}, map[string]int{"": 0}, []map[string]any{}
	file := func(data []byte) int {
		if _, ok := known[string(data)]; !ok {
			known[string(data)], files = len(files), append(files, data)
		}
		return known[string(data)]
	}
	for _, v := range vectors {
		c := map[string]any{
			"trust": file(v.trust), "receipt": file(v.receipt), "body": file(v.message.Body), "secret": file(v.secretFile),
			"signature": v.message.Signature, "topic": v.message.Topic,
		}
		if v.message.Digest != nil {
			c["digest"] = file(v.message.Digest[:])
		}
		cases = append(cases, c)
	}
	mux := http.NewServeMux()
	mux.Handle("/web/", http.StripPrefix("/web", console.Handler()))
	mux.Handle("/testdata/", http.FileServer(http.Dir(".")))
	mux.HandleFunc("/cases", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]any{"files": files, "cases": cases})
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	b.visit(server.URL + "/testdata/")
	must(0, json.Unmarshal([]byte(eval[string](b, `import("./agree.js").then((m) => m.judgeAll("/cases"))`)), &outcomes))
	return outcomes
}

func TestVerifiersAgree(t *testing.T) {
	b := openTab(t)
	for _, group := range []struct {
		name    string
		vectors func() []vector
		// reaches are verdicts without which the group would show little.
		reaches string
	}{
		{"frozen", frozenVectors, "verified unreadable retired-validators secret-needed"},
		{"algorithms", algorithmVectors, "verified bad-signature"},
		{"keys", keyVectors, "other-bytes damaged-receipt"},
		{"headers", headerVectors, "verified bad-signature logged-unsigned"},
		{"messages", messageVectors, "verified wrong-topic other-bytes secret-needed logged-unsigned"},
		{"agreements", agreementVectors, "verified bad-signature other-bytes"},
		{"trees", treeVectors, "logged-unsigned damaged-receipt retired-validators"},
		{"spellings", spellingVectors, "verified unreadable damaged-receipt"},
		{"damaged files", damagedFileVectors, "unreadable damaged-receipt another-ledger too-few-validators"},
		{"damaged entries", damagedEntryVectors, "verified damaged-receipt newer-format other-bytes wrong-topic bad-signature"},
	} {
		t.Run(group.name, func(t *testing.T) {
			vectors := group.vectors()
			outcomes, tally := []outcome{}, map[string]int{}
			// In parts, so that a long run needs no more patience than a short one.
			for part := range slices.Chunk(vectors, 500) {
				outcomes = append(outcomes, inBrowser(b.in(t), part)...)
			}
			for i, v := range vectors {
				want := v.inGo()
				if tally[want.Code]++; v.want != "" && want.Code != v.want {
					t.Errorf("%s: Go says %s, want %s", v.name, want.Code, v.want)
				}
				if outcomes[i] != want {
					t.Errorf("%s:\nbrowser %+v\n     Go %+v", v.name, outcomes[i], want)
				}
			}
			for code := range strings.FieldsSeq(group.reaches) {
				if tally[code] == 0 {
					t.Errorf("no vector gives %s", code)
				}
			}
			t.Log(len(vectors), "vectors:", tally)
		})
	}
}

func frozenVectors() (all []vector) {
	var cases []struct{ Want, Trust, Receipt, Message, Signature, Secret, Topic string }
	must(0, json.Unmarshal(frozen("cases.json"), &cases))
	for _, c := range cases {
		all = append(all, vector{
			name: fmt.Sprint(c), want: c.Want, trust: frozen(c.Trust), receipt: frozen(c.Receipt), secretFile: frozen(c.Secret),
			message: receipt.Message{Body: frozen(c.Message), Signature: string(frozen(c.Signature)), Topic: c.Topic},
		})
	}
	return all
}

const (
	pressTopic = "factory/press-7/temperature"
	reading    = `{"celsius":71.5}`
)

var pressHeader = pki.MessageHeader{Topic: pressTopic, Time: founded, Run: pki.RunID([]byte("a run of a press")), Seq: 7}

func (f forge) vector(name, want string, r *receipt.Receipt, m receipt.Message) vector {
	return vector{name: name, want: want, trust: f.trust.Marshal(), receipt: r.Marshal(), message: m}
}

// sighted has an observer log a message, after any lies have changed its claim.
func (f forge) sighted(name, want string, key *pki.PublicKey, m receipt.Message, lies ...func(*entry.Message)) vector {
	claim := entry.Sighting(pressTopic, m.Body, m.Signature, founded)
	for _, lie := range lies {
		lie(claim)
	}
	if claim.Signature == nil {
		return f.vector(name, want, f.with(messageEntry(claim)).receipt(), m)
	}
	return f.vector(name, want, f.receiptWithKey(keyEntry(key), messageEntry(claim)), m)
}

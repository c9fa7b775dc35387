package contracts

import (
	"crypto/elliptic"
	"encoding/base64"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/internal/checkpoint"
	"github.com/counterfoil/counterfoil/pki"
)

// fill puts real values in place of the upper-case words in JSON.
func (w *world) fill(text string) []byte {
	k := w.proven("factory/new")
	return []byte(strings.NewReplacer(
		"LEDGER", w.ledger, "EXP", fmt.Sprint(w.now.Unix()+60), "PROOF", k.Proof,
		"JWK", string(must(k.Key.MarshalJSON())), "KID", idOf("factory").String(),
	).Replace(text))
}

// raw signs claims as the factory, unchecked.
func (w *world) raw(claims string) string {
	return must(keyOf("factory").SignToken(pki.TypeStatement, w.fill(claims)))
}

const (
	eraseBody = `"type":"erase","body":{"secret":"01000000000000000000000000000000"}`
	envelope  = `{"aud":"LEDGER","jti":"a","exp":EXP,`
)

// malformed maps claims to a word that their refusal must hold.
var malformed = map[string]string{
	`[]`: "object",
	`{"jti":"a","exp":EXP,` + eraseBody + `}`:                                         "aud",
	`{"aud":["LEDGER","other"],"jti":"a","exp":EXP,` + eraseBody + `}`:                "exactly one ledger",
	`{"aud":"LEDGER","exp":EXP,` + eraseBody + `}`:                                    "jti",
	`{"aud":"LEDGER","jti":"a b","exp":EXP,` + eraseBody + `}`:                        "jti",
	`{"aud":"LEDGER","jti":"a",` + eraseBody + `}`:                                    "exp",
	`{"aud":"LEDGER","jti":"a","exp":EXP.5,` + eraseBody + `}`:                        "whole number",
	`{"aud":"LEDGER","jti":"a","exp":EXP000,` + eraseBody + `}`:                       "seconds",
	envelope + `"jti":"b",` + eraseBody + `}`:                                         "duplicate",
	envelope + `"Jti":"b",` + eraseBody + `}`:                                         "unknown",
	envelope + `"nbf":EXP,` + eraseBody + `}`:                                         "unknown",
	envelope + `"type":"erase"}`:                                                      "object",
	envelope + `"type":"erase","body":null}`:                                          "object",
	envelope + `"type":"erase","body":{}}`:                                            "missing",
	envelope + `"type":"vote","body":{"proposal":5}}`:                                 "approve",
	envelope + `"type":"vote","body":{"proposal":5,"approve":true,"weight":2}}`:       "unknown",
	envelope + `"type":"revoke-key","body":{"key":"KID","reason":"a\u001b[2J"}}`:      "control character",
	envelope + `"type":"revoke-key","body":{"key":"KID","reason":"a\u202eb"}}`:        "control character",
	envelope + `"type":"rotate-key","body":{"old":"KID","overlap_seconds":-1}}`:       "overlap",
	envelope + `"type":"set-subject","body":{"subject":"factory"}}`:                   "is a member",
	envelope + `"type":"set-subject","body":{"subject":"factory/a","scope":["a.*"]}}`: `"a/+"`,
	envelope + `"type":"log-batch","body":{"spool":"s","count":0}}`:                   "claims",
	envelope + `"type":"log-batch","body":{"spool":"s","count":1}}`:                   "claims are missing",

	envelope + `"type":"register-key","body":{"subject":"factory/new","proof":"PROOF"}}`:                                                   "key is missing",
	envelope + `"type":"register-key","body":{"subject":"factory/new","key":JWK}}`:                                                         "no proof",
	envelope + `"type":"register-key","body":{"subject":"factory/new","key":{"kty":"oct","k":"AA"},"proof":"PROOF"}}`:                      "HMAC",
	envelope + `"type":"register-key","body":{"subject":"factory/new","key":JWK,"proof":"PROOF","purposes":["admin"]}}`:                    "member itself",
	envelope + `"type":"register-key","body":{"subject":"factory/new","key":JWK,"proof":"PROOF","purposes":["sign","sign"]}}`:              "twice",
	envelope + `"type":"register-key","body":{"subject":"factory/new","key":JWK,"proof":"PROOF","not_after":"9999-12-31T23:00:00-05:00"}}`: "years",

	envelope + `"type":"propose","body":{}}`:                                                                               "exactly one change",
	envelope + `"type":"propose","body":{"change":{"suspend":"a","remove":"b"}}}`:                                          "exactly one change",
	envelope + `"type":"propose","body":{"change":{"admit":{"member":"a","admins":[null]}}}}`:                              "key is missing",
	envelope + `"type":"propose","body":{"change":{"recover":{"member":"a","admins":[]}}}}`:                                "admin key",
	envelope + `"type":"propose","body":{"change":{"add_node":{"name":"a","member":"a"}}}}`:                                "key is missing or unusable",
	envelope + `"type":"propose","body":{"change":{"certify":{"member":"a","grant_roles":["x"],"withdraw_roles":["x"]}}}}`: "twice",
}

func TestMalformedStatementsNameTheirFault(t *testing.T) {
	w := newWorld(t)
	for claims, word := range malformed {
		_, err := ParseTx(w.raw(claims), nil)
		if err == nil || w.codeOf(err) != CodeMalformed || !strings.Contains(err.Error(), word) {
			t.Errorf("%s: got %v, want a refusal that says %q", claims, err, word)
		}
	}
}

func TestClaimsAsOtherLibrariesWriteThem(t *testing.T) {
	w := newWorld(t)
	claims := "{ \"iat\": 5,\n" + eraseBody + `, "exp": EXP, "jti": "0b0e5a4c-6f0e-4c1e-9d55-0d7f3a1c2b9e", "aud": ["LEDGER"] }`
	statement := w.raw(claims)
	if r := w.offerStatement(statement); r.code != OK || w.entry(r.index).Statement.JWS != statement {
		t.Errorf("got %+v, want it logged as received", r)
	}
}

func TestOneKindOfTokenIsNotAnother(t *testing.T) {
	w := newWorld(t)
	for _, typ := range []string{pki.TypeAccess, pki.TypePossession, pki.TypeMessage, "JWT"} {
		if r := w.offerStatement(must(keyOf("factory").SignToken(typ, w.fill(envelope+eraseBody+"}")))); r.code != CodeMalformed {
			t.Errorf("a statement of typ %s: got %s", typ, r.code)
		}
	}
	r := w.registration("factory/new")
	r.Proof = must(keyOf("factory/new").SignToken(pki.TypeAccess, w.fill(`{"aud":"LEDGER","sub":"factory/new"}`)))
	if _, err := Sign(keyOf("factory"), w.ledger, r, w.now); w.codeOf(err) != CodeMalformed {
		t.Errorf("an access token as a proof: got %v", err)
	}
}

func TestMalformedTransactions(t *testing.T) {
	w := newWorld(t)
	plain, batch := w.tx("factory", Vote{Proposal: 1}).Bytes(), w.tx("factory", w.batch(sighting("a", ""))).Bytes()
	for name, c := range map[string]struct {
		encoded []byte
		want    Code
	}{
		"empty":            {nil, CodeMalformed},
		"unknown kind":     {append([]byte{9}, plain[1:]...), CodeMalformed},
		"cut statement":    {plain[:len(plain)-1], CodeMalformed},
		"claims on a vote": {append(slices.Clone(plain), 0), CodeMalformed},
		"cut claims":       {batch[:len(batch)-1], CodeBadBatch},
		"huge claims":      {append(slices.Clone(batch), make([]byte, entry.MaxPackedBytes)...), CodeTooLarge},
		"huge seal":        {SealTx(make([]byte, checkpoint.MaxSize+1)).Bytes(), CodeTooLarge},
	} {
		if r := w.offerBytes(c.encoded); r.code != c.want || r.logged {
			t.Errorf("%s: got %+v, want %s", name, r, c.want)
		}
	}
	if r := w.offerBytes(batch); r.code != OK {
		t.Errorf("damaged copies spoilt the batch: %s", r.code)
	}
}

func TestARepeatGetsTheFirstOutcome(t *testing.T) {
	w := newWorld(t)
	w.register("factory/press")
	refused := w.tx("factory", RevokeKey{Key: idOf("factory/oven")})
	ownRevocation := w.tx("factory/press", RevokeKey{Key: idOf("factory/press")})
	first := []result{w.offer(refused), w.offer(ownRevocation)}
	if first[0].code != CodeUnknownKey || first[1].code != OK {
		t.Fatalf("first outcomes: %+v", first)
	}
	w.register("factory/oven") // The refused statement would now succeed.
	for _, wait := range []time.Duration{0, 24 * time.Hour} {
		w.wait(wait)
		for i, tx := range []*Tx{refused, ownRevocation} {
			if again := w.offerBytes(tx.Bytes()); again != first[i] {
				t.Errorf("after %s: got %+v, want %+v", wait, again, first[i])
			}
		}
	}
}

func TestIDsBelongToTheirSubject(t *testing.T) {
	w := newWorld(t)
	s := w.statement(Erase{Secret: entry.SecretID{1}})
	for _, by := range []string{"recycler", "factory"} {
		if r := w.offerStatement(must(s.Sign(keyOf(by)))); r.code != OK || r.index != w.l.Size()-1 {
			t.Errorf("%s: got %+v", by, r)
		}
	}
	if got := w.Erasures(entry.SecretID{1}); len(got) != 2 || got[0].Subject != "factory" || got[0].Index != w.l.Size()-1 {
		t.Errorf("erasures: %+v", got)
	}
}

func TestAnAlteredECDSASignatureIsARepeat(t *testing.T) {
	w := newWorld(t)
	device := must(pki.NewSigner(must(pki.GenerateKey("ES256"))))
	w.do("factory", RegisterKey{Subject: "factory/ec", Key: device.Public(), Proof: must(ProvePossession(device, w.ledger, "factory/ec"))})
	original := must(w.statement(Erase{Secret: entry.SecretID{1}}).Sign(device))

	dot := strings.LastIndex(original, ".") + 1
	signature := must(base64.RawURLEncoding.DecodeString(original[dot:]))
	s := new(big.Int).SetBytes(signature[32:])
	s.Sub(elliptic.P256().Params().N, s).FillBytes(signature[32:])
	a, b := must(ParseTx(original, nil)), must(ParseTx(original[:dot]+base64.RawURLEncoding.EncodeToString(signature), nil))

	if first, second := w.offer(b), w.offer(a); first.code != OK || second != first || a.ID() != b.ID() {
		t.Errorf("got %+v and then %+v", first, second)
	}
}

func TestTimeNeverRunsBackwards(t *testing.T) {
	w := newWorld(t)
	tx := w.tx("factory", Erase{Secret: entry.SecretID{1}})
	w.wait(time.Hour + 1500*time.Microsecond)
	latest := w.entry(w.do("factory", Erase{Secret: entry.SecretID{2}})).Time
	w.wait(-time.Hour)
	if r := w.offer(tx); r.code != CodeExpired {
		t.Errorf("an earlier clock revived a statement: %+v", r)
	}
	w.wait(59 * time.Minute)
	if at := w.entry(w.do("factory", Erase{Secret: entry.SecretID{3}})).Time; !at.Equal(latest) {
		t.Errorf("logged at %s, after an entry of %s", at, latest)
	}
}

func TestAdmitIsSafeForConcurrentUse(t *testing.T) {
	w := newWorld(t)
	tx := w.tx("factory", w.batch(slices.Repeat([]entry.Claim{sighting("factory/bins", "")}, 100)...))
	var group sync.WaitGroup
	for range 4 {
		state := w.l.clone()
		group.Go(func() {
			if a, err := tx.Admit(state, w.now); err != nil || a.Member != "factory" || tx.Weight() <= len(tx.Bytes()) {
				t.Errorf("got %+v, %v, weight %d", a, err, tx.Weight())
			}
		})
	}
	group.Wait()
}

// FuzzApply offers bytes as a transaction and, since a fuzzer cannot sign, also
// as the claims of a statement by an admin. offer makes the assertions.
func FuzzApply(f *testing.F) {
	base := newWorld(f)
	base.do("recycler", Propose{Change: Change{Remove: "carrier"}})
	f.Add(sealBy(base.tree(), base.Roster()...).Bytes())
	for _, body := range []Body{
		base.registration("factory/new"), base.rotation("factory", "factory#2", 0), RevokeKey{Key: idOf("factory")},
		SetSubject{Subject: "factory/a", Scope: []string{"factory/#"}}, base.batch(sighting("factory/a", "factory")),
		Propose{Change: base.admission("bank", nodeOf("bank", "bank", true))}, Vote{Proposal: base.l.Size() - 1},
	} {
		tx := base.tx("factory", body)
		f.Add(tx.Bytes())
		f.Add(tx.statement.token.Payload)
	}
	for claims := range malformed {
		f.Add(base.fill(claims))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		base.fork(t).offerBytes(data)
		if statement, err := keyOf("factory").SignToken(pki.TypeStatement, data); err == nil {
			base.fork(t).offerStatement(statement)
		}
	})
}

func TestSignRefusesWhatNoLedgerWouldTake(t *testing.T) {
	w := newWorld(t)
	backwards := w.registration("factory/new")
	backwards.NotBefore, backwards.NotAfter = w.now, w.now
	twice := w.recovery("factory#2")
	twice.Recover.Admins = slices.Repeat(twice.Recover.Admins, 2)
	for word, body := range map[string]Body{
		"no body":               nil,
		"later than":            backwards,
		"sign, encrypt":         w.registration("factory/new", "root"),
		"the limit is 256":      RevokeKey{Key: idOf("factory"), Reason: strings.Repeat("a", MaxText+1)},
		"UTF-8":                 RevokeKey{Key: idOf("factory"), Reason: "\xff"},
		"the limit is 32 ":      SetSubject{Subject: "factory/a", Roles: numbered("role", MaxRoles+1)},
		"the limit is 32768":    SetSubject{Subject: "factory/a", Scope: numbered(strings.Repeat("a", 1000), MaxScope)},
		"twice":                 Propose{Change: twice},
		"not to bank":           Propose{Change: w.admission("bank", nodeOf("bank", "factory", false))},
		"no role":               Propose{Change: Change{Certify: &Certify{Member: "factory"}}},
		"no value":              Propose{Change: Change{Certify: &Certify{Member: "factory", Set: map[string]string{"a": ""}}}},
		"version must be 2":     Propose{Change: Change{Rules: -1}},
		"the proposal's number": Vote{},
	} {
		if _, err := Sign(keyOf("factory"), w.ledger, body, w.now); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want %q", err, word)
		}
	}
}

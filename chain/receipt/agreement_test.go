package receipt

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/pki"
)

// Even validators who log such an entry cannot make a party seem to have signed.
func TestAnAgreementNeedsBothSignaturesOnTheSameTerms(t *testing.T) {
	sign := func(subject, ledger, kind, body string) entry.Signing {
		seed := sha256.Sum256([]byte(subject))
		key, err := pki.NewSigner(ed25519.NewKeyFromSeed(seed[:]))
		if err != nil {
			t.Fatal(err)
		}
		jws, err := key.SignToken(pki.TypeStatement, fmt.Appendf(nil, `{"aud":%q,"type":%q,"body":%s}`, ledger, kind, body))
		if err != nil {
			t.Fatal(err)
		}
		return entry.Signing{Subject: subject, Key: key.Public(), JWS: jws}
	}
	const terms = `{"a":1,"b":"x"}`
	hash := fmt.Sprintf(`{"hash":"%x"}`, sha256.Sum256([]byte(terms)))
	offer, accept := sign("factory", "ours", "offer", `{"terms":{"b":"x", "a":1}}`), sign("recycler", "ours", "accept", hash)
	forged := sign("factory", "ours", "accept", hash)
	forged.Subject, forged.Key = accept.Subject, accept.Key
	for name, c := range map[string]struct {
		first, second entry.Signing
		inHand        string
		want          Code
	}{
		"good":           {offer, accept, "\ufeff{\r\n \"b\": \"x\", \"a\": 1}\r\n", Verified},
		"other terms":    {offer, accept, `{"a":2,"b":"x"}`, OtherBytes},
		"edited offer":   {sign("factory", "ours", "offer", `{"terms":{"a":2}}`), accept, `{"a":2}`, BadSignature},
		"forged":         {offer, forged, terms, BadSignature},
		"one party":      {offer, sign("factory", "ours", "accept", hash), terms, BadSignature},
		"another ledger": {offer, sign("recycler", "theirs", "accept", hash), terms, BadSignature},
		"no acceptance":  {offer, sign("recycler", "ours", "reject", hash), terms, BadSignature},
		"no terms":       {accept, accept, terms, BadSignature},
	} {
		e := &entry.Entry{Agreement: &entry.Agreement{ID: 9, Version: 1, Provider: "factory", Consumer: "recycler", Signatures: []entry.Signing{c.first, c.second}}}
		if v := judgeAgreement(Message{Body: []byte(c.inHand)}, opened{entry: e}, "ours"); v.Code != c.want || (v.Agreement != nil) != v.OK() {
			t.Errorf("%s: got %s, want %s", name, v.Reason, c.want)
		}
	}
}

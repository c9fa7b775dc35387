package server_test

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

func TestEveryRouteAgainstEveryCaller(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	press, revoked := r.register("factory", "press"), r.register("factory", "old")
	must(r.as("factory").RevokeKey(ctx, revoked.ID(), ""))
	clerk := r.register("auditor", "clerk")
	offer := must(r.as("factory").Offer(ctx, binTerms("carrier")))
	contract := r.openContract("factory", "carrier")
	must(r.as("factory").Submit(ctx, contracts.RegisterAsset{Asset: "factory/pallet"}))
	group := contracts.SealScope{Group: "g"}
	for _, body := range []contracts.Body{
		contracts.PublishPolicy{Name: "own", Source: "package x"}, contracts.PublishAuthority{Parameters: []byte{1}},
		contracts.TurnEpoch{SealScope: group, Epoch: 1}, contracts.PublishDataKey{ID: contracts.DataKeyID{1}, SealScope: group, Epoch: 1, Wrapped: []byte{1}},
	} {
		must(r.as("factory").Submit(ctx, body))
	}
	proposal := r.pass(contracts.Change{Suspend: "carrier"})
	message := r.log(r.as("factory"), seen("factory/line", []byte("x")))[0]
	digest := fmt.Appendf(nil, `{"digest":"%x"}`, sha256.Sum256([]byte("x")))

	callers := []struct {
		name string
		key  *pki.Signer
		// refusal is the code of its 401.
		refusal string
	}{
		{"nobody", nil, "bad-token"},
		{"stranger", newKey(), "unknown-signer"},
		{"suspended", r.Admin("carrier"), "signer-suspended"},
		{"revoked", revoked, "signer-revoked"},
		{"other member", r.Admin("recycler"), ""},
		{"auditor's subject without the role", clerk, ""},
		{"subject", press, ""},
		{"admin", r.Admin("factory"), ""},
		{"auditor", r.Admin("auditor"), ""},
	}
	// A letter for each caller: y is 200, u 401, f 403, n 404, and s 428: it must sign.
	const anyone, members, parties, operators, auditors = "yyyyyyyyy", "uuuuyyyyy", "uuuuffyyy", "uuuufffyy", "uuuuffffy"
	fixed := func(body []byte) func(*pki.Signer) []byte { return func(*pki.Signer) []byte { return body } }
	rows := map[string]struct {
		path, want string
		body       func(*pki.Signer) []byte
	}{
		"live":         {path: "/v1/health/live", want: anyone},
		"ready":        {path: "/v1/health/ready", want: anyone},
		"openapi":      {path: "/v1/openapi.json", want: members},
		"status":       {path: "/v1/status", want: members},
		"metrics":      {path: "/v1/metrics", want: members},
		"backup":       {path: "/v1/backup", want: operators},
		"find-receipt": {path: "/v1/receipts", want: members, body: fixed(digest)},
		"receipt":      {path: fmt.Sprint("/v1/receipts/", message), want: parties},
		"verify":       {path: "/v1/verify", want: members, body: fixed(digest)},
		"self":         {path: "/v1/self", want: members},
		"members":      {path: "/v1/members", want: members},
		"subjects":     {path: "/v1/subjects?member=factory", want: members},
		"keys":         {path: "/v1/keys?subject=factory/press", want: members},
		"key":          {path: "/v1/keys/" + press.ID().String(), want: members},
		"jwks":         {path: "/v1/jwks/factory/press", want: members},
		"key-changes":  {path: "/v1/key-changes", want: members},
		"proposals":    {path: "/v1/proposals", want: members},
		"proposal":     {path: fmt.Sprint("/v1/proposals/", proposal), want: members},
		"agreements":   {path: "/v1/agreements", want: members},
		"agreement":    {path: fmt.Sprint("/v1/agreements/", offer), want: "uuuunnyyy"},
		"books":        {path: fmt.Sprint("/v1/agreements/", offer, "/books"), want: "uuuunnyyy"},
		"accounts":     {path: "/v1/accounts", want: members},
		"entries":      {path: "/v1/entries", want: members},
		"entry-stream": {path: "/v1/entries/stream", want: members},
		"state":        {path: "/v1/state?index=3", want: members},
		"counts":       {path: "/v1/counts", want: members},
		"gaps":         {path: "/v1/gaps", want: members},
		"compare":      {path: "/v1/compare?a=factory&b=recycler", want: members},
		"trust":        {path: "/v1/trust", want: members},
		"consistency":  {path: "/v1/consistency?older=1&newer=3", want: members},
		"checkpoint":   {path: "/checkpoint", want: members},
		"tile":         {path: "/tile/0/000.p/3", want: members},
		"entry-bundle": {path: "/tile/entries/000.p/3", want: auditors},

		"templates":       {path: "/v1/templates", want: members},
		"template":        {path: "/v1/templates/authorisation", want: members},
		"contracts":       {path: "/v1/contracts", want: members},
		"contract":        {path: fmt.Sprint("/v1/contracts/", contract), want: parties},
		"contract-steps":  {path: fmt.Sprint("/v1/contracts/", contract, "/steps"), want: parties},
		"contract-grants": {path: "/v1/contract-grants", want: members},
		"dry-run":         {path: "/v1/dry-run", want: members, body: fixed(fmt.Appendf(nil, `{"type":"close-contract","body":{"contract":%d}}`, contract))},
		"reputations":     {path: "/v1/reputations", want: members},
		"reputation":      {path: "/v1/reputations/factory", want: members},
		"assets":          {path: "/v1/assets", want: members},
		"asset":           {path: "/v1/asset?id=factory/pallet", want: parties},
		"asset-events":    {path: "/v1/asset/events?id=factory/pallet", want: parties},
		"custody":         {path: "/v1/asset/custody?id=factory/pallet", want: parties},

		"policies":       {path: "/v1/policies", want: members},
		"policy-history": {path: "/v1/policies/own?owner=factory", want: parties},
		"contexts":       {path: "/v1/contexts/factory", want: members},
		"authority":      {path: "/v1/sealing/factory/authority", want: members},
		"data-key":       {path: "/v1/sealing/factory/data-keys/01000000000000000000000000000000", want: members},
		"recipients":     {path: "/v1/recipients?member=factory", want: members},
		"epoch":          {path: "/v1/sealing/factory/epoch?group=g", want: members},
		"issued-keys":    {path: "/v1/sealing/factory/issued-keys?group=g&epoch=1", want: members},
		"issued-key":     {path: "/v1/sealing/factory/issued-keys/" + press.ID().String() + "?group=g&epoch=1", want: "uuuunnnnn"},

		"catalogue":  {path: "/v1/catalogue", want: members},
		"listings":   {path: "/v1/listings?term=steel", want: members},
		"suppliers":  {path: "/v1/suppliers?term=steel", want: members},
		"markets":    {path: "/v1/markets", want: members},
		"vocabulary": {path: "/v1/vocabularies/factory", want: members},

		"ngsi-create":   {path: registrations, want: "uuuusssss", body: fixed([]byte(binRegistration))},
		"ngsi-query":    {path: registrations + "?type=Bin", want: members},
		"ngsi-retrieve": {path: registrations + "/urn:none", want: "uuuunnnnn"},

		"facts":  {path: "/v1/facts", want: members},
		"decide": {path: "/v1/decide", want: parties, body: fixed([]byte(`{"subject":"factory","action":"read","resource":"factory/x"}`))},
		"xacml": {path: "/v1/xacml", want: parties, body: fixed([]byte(`{"Request":{
			"AccessSubject":{"Attribute":[{"AttributeId":"urn:oasis:names:tc:xacml:1.0:subject:subject-id","Value":"factory"}]},
			"Action":{"Attribute":[{"AttributeId":"urn:oasis:names:tc:xacml:1.0:action:action-id","Value":"read"}]},
			"Resource":{"Attribute":[{"AttributeId":"urn:oasis:names:tc:xacml:1.0:resource:resource-id","Value":"factory/x"}]}}}`))},

		"console-link": {path: "/v1/console-links", want: members, body: func(key *pki.Signer) []byte {
			return []byte(must(key.SignToken(api.TypeConsole, must(json.Marshal(r.claims())))))
		}},
		"submit-statement": {path: "/v1/statements", want: members, body: func(key *pki.Signer) []byte {
			return r.statement(key, contracts.Erase{Secret: entry.NewSecret().ID()})
		}},
		"submit-batch": {path: "/v1/batches", want: members, body: func(key *pki.Signer) []byte {
			return r.batch(key, rand.Text(), seen("factory/line", nil))
		}},
	}

	var document struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	must(0, json.Unmarshal(r.call(r.token(press), "/v1/openapi.json", nil).body, &document))
	routes := 0
	for path, methods := range document.Paths {
		for method, op := range methods {
			routes++
			prefix, _, _ := strings.Cut(path, "{")
			if row, ok := rows[op.OperationID]; !ok || !strings.HasPrefix(row.path, prefix) {
				t.Errorf("%s %s (%s) has no row", method, path, op.OperationID)
			}
		}
	}
	if routes != len(rows) {
		t.Errorf("there are %d routes and %d rows", routes, len(rows))
	}

	statuses := map[byte]int{'y': http.StatusOK, 'u': http.StatusUnauthorized, 'f': http.StatusForbidden, 'n': http.StatusNotFound, 's': http.StatusPreconditionRequired}
	for id, row := range rows {
		for i, caller := range callers {
			// With no token, even an admin's own statement gets nowhere.
			token, signer := "", r.Admin("factory")
			if caller.key != nil {
				token, signer = r.token(caller.key), caller.key
			}
			var body []byte
			if row.body != nil {
				body = row.body(signer)
			}
			got, want := r.call(token, row.path, body), statuses[row.want[i]]
			if got.status != want || want == http.StatusUnauthorized && got.problem.Code != caller.refusal {
				t.Errorf("%s for %s: got %d %s %s, want %d", id, caller.name, got.status, got.problem.Code, got.problem.Detail, want)
			}
		}
	}
}

func TestTokens(t *testing.T) {
	r := newRig(t)
	key, now := r.register("factory", "press"), time.Now().Unix()
	with := func(changes map[string]any) string {
		claims := r.claims()
		for name, value := range changes {
			if claims[name] = value; value == nil {
				delete(claims, name)
			}
		}
		return must(key.SignToken(pki.TypeAccess, must(json.Marshal(claims))))
	}
	good := r.token(key)
	other := r.token(newKey())
	for name, c := range map[string]struct{ token, code string }{
		"good":             {good, ""},
		"audience in list": {with(map[string]any{"aud": []string{r.Trust().Ledger()}}), ""},
		"fractions":        {with(map[string]any{"iat": float64(now) + 0.5, "jti": "x"}), ""},
		"clock ahead":      {with(map[string]any{"iat": now + 40, "exp": now + 340}), ""},
		"another ledger":   {with(map[string]any{"aud": "other"}), "wrong-ledger"},
		"two ledgers":      {with(map[string]any{"aud": []string{r.Trust().Ledger(), "other"}}), "wrong-ledger"},
		"no audience":      {with(map[string]any{"aud": nil}), "wrong-ledger"},
		"no exp":           {with(map[string]any{"exp": nil}), "bad-token"},
		"no iat":           {with(map[string]any{"iat": nil}), "bad-token"},
		"expired":          {with(map[string]any{"iat": now - 300, "exp": now - 100}), "bad-token"},
		"too long":         {with(map[string]any{"iat": now, "exp": now + 302}), "bad-token"},
		"for later":        {with(map[string]any{"iat": now + 3600, "exp": now + 3700}), "bad-token"},
		"not before":       {with(map[string]any{"nbf": now + 3600}), "bad-token"},
		"milliseconds":     {with(map[string]any{"iat": now * 1000, "exp": now*1000 + 100}), "bad-token"},
		"a statement":      {must(key.SignToken(pki.TypeStatement, must(json.Marshal(r.claims())))), "bad-token"},
		"forged":           {good[:strings.LastIndex(good, ".")] + other[strings.LastIndex(other, "."):], "bad-token"},
		"rubbish":          {"a.b.c", "bad-token"},
	} {
		if got := r.call(c.token, "/v1/self", nil); got.problem.Code != c.code {
			t.Errorf("%s: got %d %q, want %q", name, got.status, got.problem.Code, c.code)
		}
	}

	must(r.as("factory").RevokeKey(t.Context(), key.ID(), ""))
	if got := r.call(good, "/v1/self", nil); got.problem.Code != "signer-revoked" {
		t.Errorf("a remembered token after its key's revocation: got %d %q", got.status, got.problem.Code)
	}
}

func TestATokenOpensNoWrite(t *testing.T) {
	r := newRig(t)
	size := r.Node(0).Status().Size
	token := r.token(r.Admin("factory"))
	theirs := r.statement(r.Admin("recycler"), contracts.Erase{Secret: entry.NewSecret().ID()})
	ours := r.statement(r.Admin("factory"), contracts.Erase{Secret: entry.NewSecret().ID()})
	forged := slices.Concat(ours[:bytes.LastIndexByte(ours, '.')], theirs[bytes.LastIndexByte(theirs, '.'):])
	for code, body := range map[string][]byte{"forbidden": theirs, "bad-signature": forged, "malformed": []byte(token)} {
		if got := r.call(token, "/v1/statements", body); got.problem.Code != code {
			t.Errorf("got %d %q, want %q", got.status, got.problem.Code, code)
		}
	}
	if now := r.Node(0).Status().Size; now != size {
		t.Errorf("the log grew from %d to %d entries", size, now)
	}
}

func TestEntriesAreShownToTheirParties(t *testing.T) {
	r := newRig(t)
	ctx := t.Context()
	body := signed(r.register("carrier", "lorry"), "carrier/position", pki.NewRunID(), 1)
	talk := seen("factory/orders", []byte("cfp"))
	talk.Conversation = "c1"
	at := r.log(r.as("recycler"),
		talk,
		seen("factory/moved", body),
		seen("recycler/own", []byte("private")),
		&entry.Notice{Seen: time.Now(), Event: "started"})
	batch := at[0] - 1
	for member, want := range map[string][]uint64{
		"recycler": {batch, at[0], at[1], at[2], at[3]},
		"auditor":  {batch, at[0], at[1], at[2], at[3]},
		"factory":  {at[0], at[1]},
		"carrier":  {at[1]},
	} {
		client := r.as(member)
		var byIndex, listed []uint64
		for index := batch; index <= at[3]; index++ {
			if _, err := client.ReceiptAt(ctx, index); err == nil {
				byIndex = append(byIndex, index)
			}
		}
		for e, err := range client.Query(ctx, api.Query{From: batch}) {
			listed = append(listed, must(e, err).Index)
		}
		if !slices.Equal(byIndex, want) || !slices.Equal(listed, want) {
			t.Errorf("%s: got %v by index and %v in lists, want %v", member, byIndex, listed, want)
		}
		if got := must(client.Conversation(ctx, "c1")); (len(got) == 1) != slices.Contains(want, at[0]) {
			t.Errorf("%s: the conversation is %v", member, got)
		}
	}

	proposal := must(r.as("factory").Submit(ctx, contracts.Propose{Change: contracts.Change{Suspend: "recycler"}})).Index
	if _, err := r.as("carrier").ReceiptAt(ctx, proposal); err != nil {
		t.Errorf("a voter cannot prove a proposal: %v", err)
	}
	token := r.token(r.Admin("carrier"))
	for _, path := range []string{"/tile/data/000.p/3", "/tile/-1/000.p/3", "/tile/%65ntries/000.p/3", "/tile/0/..%2Fdata%2F000.p%2F3"} {
		if got := r.call(token, path, nil); got.status < 400 {
			t.Errorf("%s gave entries to a member that is no auditor", path)
		}
	}
}

func TestBadRequestsAreNamed(t *testing.T) {
	r := newRig(t)
	token := r.token(r.Admin("factory"))
	digest := strings.Repeat("ab", 32)
	for _, c := range []struct{ path, body, code, mention string }{
		{"/v1/nothing", "", "no-route", "openapi"},
		{"/v1/batches", "", "method-not-allowed", "POST"},
		{"/v1/statements", strings.Repeat("x", 40<<10), "request-too-large", "at most"},
		{"/v1/batches", "a.b.c", "bad-request", "line feed"},
		{"/v1/receipts", "{", "bad-request", "JSON"},
		{"/v1/receipts", "{}", "bad-request", "digest"},
		{"/v1/receipts", `{"digest":"abc"}`, "bad-request", "64 hex"},
		{"/v1/receipts", `{"digest":"` + digest + `","topik":"a"}`, "bad-request", "topik"},
		{"/v1/receipts", `{"digest":"` + digest + `","wait_ms":99999}`, "bad-request", "wait_ms"},
		{"/v1/receipts", `{"digest":"` + digest + `"}`, "not-found", "no observer"},
		{"/v1/verify", `{"body":"","digest":"` + digest + `"}`, "bad-request", "either"},
		{"/v1/receipts/999999", "", "not-found", "999999"},
		{"/v1/receipts/18446744073709551615", "", "bad-request", "index"},
		{"/v1/keys/abc", "", "bad-request", "id"},
		{"/v1/jwks/factory/nobody", "", "not-found", "factory/nobody"},
		{"/v1/entries?topik=a", "", "bad-request", "topik"},
		{"/v1/entries?topic=a/%23/b", "", "bad-request", "last level"},
		{"/v1/entries?kind=message,", "", "bad-request", "none of message"},
		{"/v1/entries?type=offers", "", "bad-request", "type"},
		{"/v1/entries?outcome=denied", "", "bad-request", "permit, deny"},
		{"/v1/entries?member=factory/press", "", "bad-request", "member"},
		{"/v1/entries?derived_from=abc", "", "bad-request", "64 hex"},
		{"/v1/entries?from=9&to=3", "", "bad-request", "from"},
		{"/v1/entries/stream?newest=true", "", "bad-request", "newest"},
		{"/v1/counts?by=colour", "", "bad-request", "by"},
		{"/v1/counts?until=9999-01-01T00:00:00Z", "", "bad-request", "years"},
		{"/v1/state?index=1&time=2020-01-01T00:00:00Z", "", "bad-request", "not both"},
		{"/v1/state?time=2999-01-01T00:00:00Z", "", "bad-request", "future"},
		{"/v1/state?member=nobody", "", "not-found", "nobody"},
		{"/v1/gaps?since=yesterday", "", "bad-request", "since"},
		{"/v1/gaps?since=2030-01-01T00:00:00Z&until=2020-01-01T00:00:00Z", "", "bad-request", "before"},
		{"/v1/compare?a=factory&b=factory", "", "bad-request", "different"},
		{"/v1/consistency?older=3&newer=1", "", "bad-request", "larger"},
		{"/v1/consistency?older=1&newer=999999", "", "not-found", "reach"},
		{"/tile/0/000", "", "not-found", "reach"},
		{"/tile/63/x999/x999/x999/x999/x999/x999/999", "", "not-found", ""},
	} {
		var body []byte
		if c.body != "" {
			body = []byte(c.body)
		}
		if got := r.call(token, c.path, body).problem; got.Code != c.code || !strings.Contains(got.Detail, c.mention) {
			t.Errorf("%s %.80s: got %q %q, want %q and a word on %q", c.path, c.body, got.Code, got.Detail, c.code, c.mention)
		}
	}
}

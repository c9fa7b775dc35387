package server_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/pki"
)

// verdict asks both the client and POST /v1/verify, which must agree.
func (r *rig) verdict(m receipt.Message) receipt.Verdict {
	r.t.Helper()
	local := must(r.as("carrier").Verify(r.t.Context(), m))
	question := map[string]any{"body": append([]byte{}, m.Body...), "signature": m.Signature, "topic": m.Topic}
	if m.Digest != nil {
		question = map[string]any{"digest": api.Digest(*m.Digest), "topic": m.Topic}
	}
	var remote struct {
		OK      bool
		Verdict receipt.Verdict
		Payload []byte
		Receipt *receipt.Receipt
	}
	body := r.call(r.token(r.Admin("carrier")), "/v1/verify", must(json.Marshal(question))).body
	must(0, json.Unmarshal(body, &remote))
	if remote.Verdict.Reason != local.Reason || remote.Verdict.Index != local.Index || remote.OK != local.OK() {
		r.t.Errorf("the client says %q, and the node %s", local, body)
	}
	want := ""
	if local.Code == receipt.Verified {
		want = string(local.Payload)
	}
	if string(remote.Payload) != want {
		r.t.Errorf("with the verdict %s the node gives the payload %q, want %q", local.Code, remote.Payload, want)
	}
	if remote.OK && !receipt.Verify(m, remote.Receipt, r.Trust()).OK() {
		r.t.Errorf("the node's receipt does not bear out %q", remote.Verdict)
	}
	return local
}

func TestFalseEarlierSightingsSpoilNothing(t *testing.T) {
	r := newRig(t)
	key := r.register("factory", "press")
	body, plain := signed(key, "factory/line", pki.NewRunID(), 1), []byte("unsigned")
	lie := func(on string, of []byte, change func(*entry.Message)) entry.Claim {
		m := seen(on, of)
		change(m)
		return m
	}
	elsewhere := r.log(r.as("recycler"),
		seen("recycler/line", body),
		lie("factory/line", body, func(m *entry.Message) { m.Signature = nil }),
		lie("factory/line", body, func(m *entry.Message) { m.Signature.Seq++ }),
		lie("factory/line", body, func(m *entry.Message) { m.Signature.Key = r.Admin("recycler").ID() }),
		lie("factory/line", plain, func(m *entry.Message) { m.Signature = seen("a", body).Signature }),
		seen("recycler/line", plain))[0]
	if v := r.verdict(receipt.Message{Body: body}); v.Code != receipt.WrongTopic || v.Index != elsewhere {
		t.Errorf("with only false sightings: %v at %d", v, v.Index)
	}

	truth := r.log(r.as("factory"), seen("factory/line", body), seen("factory/line", plain), seen("factory/line", body))
	if v := r.verdict(receipt.Message{Body: body}); v.Code != receipt.Verified || v.Index != truth[0] || v.Subject != "factory/press" {
		t.Errorf("the signed message: %v at %d, want entry %d", v, v.Index, truth[0])
	}
	if v := r.verdict(receipt.Message{Body: plain, Topic: "factory.line"}); v.Code != receipt.LoggedUnsigned || v.Index != truth[1] {
		t.Errorf("the unsigned message: %v at %d, want entry %d", v, v.Index, truth[1])
	}
}

func TestASightingBeforeRegistrationGivesWay(t *testing.T) {
	r := newRig(t)
	key := newKey()
	body := signed(key, "factory/line", pki.NewRunID(), 1)
	r.log(r.as("recycler"), seen("factory/line", body))
	must(r.as("factory").RegisterKey(t.Context(), "factory/press", key))
	if v := r.verdict(receipt.Message{Body: body}); v.Code != receipt.UnknownKey {
		t.Errorf("before the good sighting: %v", v)
	}
	good := r.log(r.as("factory"), seen("factory/line", body))[0]
	if v := r.verdict(receipt.Message{Body: body}); v.Code != receipt.Verified || v.Index != good {
		t.Errorf("after it: %v", v)
	}
}

func TestOnlineVerdicts(t *testing.T) {
	r := newRig(t)
	const on = "factory/line"
	key, stolen, run := r.register("factory", "press"), r.register("factory", "saw"), pki.NewRunID()
	good, unlogged, early, late, after := signed(key, on, run, 1), signed(key, on, run, 2), signed(stolen, on, run, 1), signed(stolen, on, run, 2), signed(stolen, on, run, 3)
	detached := must(key.SignDetached(pki.MessageHeader{Topic: on, Run: run, Seq: 3}, []byte("beside")))
	tap := r.as("factory")
	first := r.log(tap, seen(on, good), seen(on, early), seen(on, []byte("a\nb")), seen(on, nil), entry.Sighting(on, []byte("beside"), detached, time.Now()))[0]
	before := must(entry.Parse(must(tap.ReceiptAt(t.Context(), first)).Entry)).Time
	var since time.Time
	eventually(t, "the ledger's time moves on", func() bool {
		since = must(tap.Submit(t.Context(), contracts.Erase{Secret: entry.NewSecret().ID()})).Logged
		return since.After(before)
	})
	r.log(tap, seen(on, late))
	must(tap.Submit(t.Context(), contracts.RevokeKey{Key: stolen.ID(), CompromisedSince: since}))
	r.log(tap, seen(on, after))
	cut := bytes.LastIndexByte(good, '.')
	forged := slices.Concat(good[:cut], unlogged[bytes.LastIndexByte(unlogged, '.'):])

	for name, c := range map[string]struct {
		m                        receipt.Message
		code                     receipt.Code
		nearMiss, saysCompromise bool
	}{
		"good":                  {m: receipt.Message{Body: good, Topic: on}, code: receipt.Verified},
		"detached":              {m: receipt.Message{Body: []byte("beside"), Signature: detached}, code: receipt.Verified},
		"empty":                 {m: receipt.Message{}, code: receipt.LoggedUnsigned},
		"digest":                {m: receipt.Message{Digest: new(sha256.Sum256(good))}, code: receipt.LoggedUnsigned},
		"moved":                 {m: receipt.Message{Body: good, Topic: "factory/other"}, code: receipt.WrongTopic},
		"merely not logged":     {m: receipt.Message{Body: unlogged}, code: receipt.NotLogged},
		"unsigned, not logged":  {m: receipt.Message{Body: []byte("never")}, code: receipt.NotLogged},
		"unsigned, other topic": {m: receipt.Message{Body: []byte("a\nb"), Topic: "factory/other"}, code: receipt.NotLogged},
		"forged":                {m: receipt.Message{Body: forged}, code: receipt.BadSignature},
		"stranger's":            {m: receipt.Message{Body: signed(newKey(), on, run, 1)}, code: receipt.UnknownKey},
		"signed, with newline":  {m: receipt.Message{Body: append(slices.Clone(good), '\n')}, code: receipt.NotLogged, nearMiss: true},
		"with CRLF":             {m: receipt.Message{Body: []byte("a\r\nb\r\n")}, code: receipt.NotLogged, nearMiss: true},
		"before the compromise": {m: receipt.Message{Body: early}, code: receipt.Verified, saysCompromise: true},
		"after the compromise":  {m: receipt.Message{Body: late}, code: receipt.KeyCompromised, saysCompromise: true},
		"after the revocation":  {m: receipt.Message{Body: after}, code: receipt.KeyRevoked, saysCompromise: true},
	} {
		v := r.verdict(c.m)
		if v.Code != c.code || (v.Difference != "") != c.nearMiss || v.CompromisedSince.Equal(since) != c.saysCompromise {
			t.Errorf("%s: got %+v, want %s", name, v, c.code)
		}
	}
}

func TestChoosingASighting(t *testing.T) {
	r := newRig(t)
	ctx, client, beat := t.Context(), r.as("carrier"), receipt.Message{Body: []byte("beat")}
	later := seen("factory/pulse", beat.Body)
	later.Seen = later.Seen.Add(30 * time.Second)
	ours := r.log(r.as("factory"), seen("factory/pulse", beat.Body), later)
	theirs := r.log(r.with(r.register("recycler", "tap")), seen("factory/pulse", beat.Body))
	for want, opts := range map[uint64][]api.LookupOption{
		ours[0]:   nil,
		ours[1]:   {api.At(later.Seen)},
		theirs[0]: {api.Observer("recycler")},
	} {
		if got := must(client.Receipt(ctx, beat, opts...)); got.Index != want {
			t.Errorf("got entry %d, want %d", got.Index, want)
		}
	}
	if _, err := client.Receipt(ctx, beat, api.Observer("recycler/other"), api.Wait(50*time.Millisecond)); !errors.Is(err, api.ErrNotFound) {
		t.Errorf("an observer that saw nothing: %v", err)
	}
}

func TestWaitingForTheTap(t *testing.T) {
	r := newRig(t)
	body := signed(r.register("factory", "press"), "factory/line", pki.NewRunID(), 1)
	r.log(r.as("recycler"), seen("recycler/line", body))
	client, verdict := r.as("carrier"), make(chan receipt.Verdict)
	go func() {
		verdict <- must(client.Verify(t.Context(), receipt.Message{Body: body}, api.Wait(time.Minute)))
	}()
	for range 5 {
		r.log(r.as("factory"), seen("factory/noise", nil))
	}
	r.log(r.as("factory"), seen("factory/line", body))
	if v := <-verdict; v.Code != receipt.Verified {
		t.Errorf("got %v", v)
	}
}

func TestFloodsOfFalseSightings(t *testing.T) {
	r := newRig(t)
	ctx, client, key := t.Context(), r.as("carrier"), newKey()
	flood := func(on string, body []byte) {
		r.log(r.as("recycler"), slices.Repeat([]entry.Claim{seen(on, body)}, 100_001)...)
	}
	early := receipt.Message{Body: signed(key, "factory/line", pki.NewRunID(), 1)}
	flood("factory/line", early.Body)
	must(r.as("factory").RegisterKey(ctx, "factory/press", key))
	r.log(r.as("factory"), seen("factory/line", early.Body))
	if v, err := client.Verify(ctx, early); !strings.Contains(fmt.Sprint(err), "query-too-wide") {
		t.Errorf("with the good sighting unread: %v, %v", v, err)
	}
	if v, err := client.Verify(ctx, early, api.Observer("factory")); v.Code != receipt.Verified {
		t.Errorf("by its observer: %v, %v", v, err)
	}

	moved := receipt.Message{Body: signed(key, "factory/line", pki.NewRunID(), 1)}
	flood("recycler/line", moved.Body)
	verdict := make(chan receipt.Verdict)
	go func() { verdict <- must(client.Verify(ctx, moved, api.Wait(time.Minute))) }()
	for range 5 {
		r.log(r.as("factory"), seen("factory/noise", nil))
	}
	r.log(r.as("factory"), seen("factory/line", moved.Body))
	if v := <-verdict; v.Code != receipt.Verified {
		t.Errorf("waiting for the tap: %v", v)
	}
}

func TestKeyedSightings(t *testing.T) {
	r := newRig(t)
	ctx, client, secret := t.Context(), r.as("carrier"), entry.NewSecret()
	key := r.register("factory", "door")
	for i, how := range []entry.Keyed{{Digest: true}, {Levels: 2}, {Digest: true, Levels: 2}} {
		how.Secret = secret.ID()
		for _, body := range [][]byte{{byte(i)}, signed(key, "factory/ada/door", pki.NewRunID(), 1)} {
			decoy, claim := seen("factory/bob/door", body), seen("factory/ada/door", body)
			must(0, errors.Join(secret.Conceal(decoy, how.Digest, how.Levels), secret.Conceal(claim, how.Digest, how.Levels)))
			want := r.log(r.as("factory"), decoy, claim)[1]

			m := receipt.Message{Body: body, Topic: "factory/ada/door"}
			if v := must(client.Verify(ctx, m)); v.OK() {
				t.Errorf("%+v without the secret: %v", how, v)
			}
			m.Secrets = []entry.Secret{entry.NewSecret(), secret}
			for _, opts := range [][]api.LookupOption{nil, {api.Concealed(how)}} {
				if v := must(client.Verify(ctx, m, opts...)); !v.OK() || v.Index != want {
					t.Errorf("%+v: %v at %d, want entry %d", how, v, v.Index, want)
				}
			}
		}
	}
}

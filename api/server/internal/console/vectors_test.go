package console_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"math/big"
	"os"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/counterfoil/counterfoil/chain/entry"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/internal/jcs"
	"github.com/counterfoil/counterfoil/pki"
)

var b64 = base64.RawURLEncoding.EncodeToString

func headerJSON(alg string, key pki.KeyID) string {
	return fmt.Sprintf(`{"alg":%q,"kid":"%s","typ":"foil-message+jws","topic":%q,"time":"2026-12-01T08:00:00.000Z","run":"%s","seq":7}`,
		alg, key, pressTopic, pressHeader.Run)
}

// compact signs a header as it is written, which package pki would not.
func compact(header string, sign func(input []byte) []byte) receipt.Message {
	input := b64([]byte(header)) + "." + b64([]byte(reading))
	return receipt.Message{Body: []byte(input + "." + b64(sign([]byte(input))))}
}

func signAsPress(input []byte) []byte { return ed25519.Sign(seededKey("press"), input) }

func digestOf(hash crypto.Hash, input []byte) []byte {
	h := hash.New()
	h.Write(input)
	return h.Sum(nil)
}

func algorithmVectors() (all []vector) {
	f := newForge()
	// add tries a true signature, attached and detached, and the same with a bit changed.
	add := func(name, alg string, private crypto.Signer, sign func([]byte) []byte) {
		key := must(pki.NewPublicKey(private.Public()))
		m := compact(headerJSON(alg, key.ID()), sign)
		parts := strings.Split(string(m.Body), ".")
		all = append(all,
			f.sighted(name, "verified", key, m),
			f.sighted(name+", detached", "verified", key, receipt.Message{Body: []byte(reading), Signature: parts[0] + ".." + parts[2]}),
			f.sighted(name+", false", "bad-signature", key, compact(headerJSON(alg, key.ID()), func(input []byte) []byte {
				signature := sign(input)
				signature[20] ^= 1
				return signature
			})))
		for _, other := range []string{"EdDSA", "ES256", "ES384", "RS256", "PS256", "PS512", "HS256", "none", "eddsa"} {
			all = append(all, f.sighted(name+" as "+other, "", key, compact(headerJSON(other, key.ID()), sign)))
		}
	}
	add("EdDSA", "EdDSA", seededKey("press"), signAsPress)
	add("Ed25519", "Ed25519", seededKey("press"), signAsPress)
	for alg, hash := range map[string]crypto.Hash{"ES256": crypto.SHA256, "ES384": crypto.SHA384, "ES512": crypto.SHA512} {
		key := must(pki.GenerateKey(alg)).(*ecdsa.PrivateKey)
		size, order := (key.Params().BitSize+7)/8, key.Params().N
		for _, high := range []bool{false, true} {
			add(fmt.Sprint(alg, ", high s ", high), alg, key, func(input []byte) []byte {
				r, s, err := ecdsa.Sign(rand.Reader, key, digestOf(hash, input))
				if other := new(big.Int).Sub(order, must(s, err)); (other.Cmp(s) > 0) == high {
					s = other
				}
				return append(r.FillBytes(make([]byte, size)), s.FillBytes(make([]byte, size))...)
			})
		}
	}
	// A modulus of 2,049 bits makes the encoded message a byte shorter than the signature.
	for _, bits := range []int{2048, 2049} {
		key := must(rsa.GenerateKey(rand.Reader, bits))
		add(fmt.Sprint("RS256 of ", bits), "RS256", key, func(input []byte) []byte {
			return must(rsa.SignPKCS1v15(nil, key, crypto.SHA256, digestOf(crypto.SHA256, input)))
		})
		for alg, hash := range map[string]crypto.Hash{"PS256": crypto.SHA256, "PS384": crypto.SHA384, "PS512": crypto.SHA512} {
			for _, salt := range []int{rsa.PSSSaltLengthEqualsHash, rsa.PSSSaltLengthAuto, 5} {
				add(fmt.Sprint(alg, " of ", bits, ", salt ", salt), alg, key, func(input []byte) []byte {
					return must(rsa.SignPSS(rand.Reader, key, hash, digestOf(hash, input), &rsa.PSSOptions{SaltLength: salt}))
				})
			}
		}
	}
	return all
}

// keyVectors prove key entries. One that is sound gives other-bytes, since it is no message.
func keyVectors() (all []vector) {
	f := newForge()
	add := func(want, format string, args ...any) {
		jwk := fmt.Sprintf(format, args...)
		encoded := fmt.Appendf(keyEntry(seededSigner("press").Public())[:10], `{"subject":"factory/x","key":%s}`, jwk)
		all = append(all, f.vector(fmt.Sprintf("%.150s", jwk), want, f.with(encoded).receipt(), receipt.Message{}))
	}
	const sound, refused, okp = "other-bytes", "damaged-receipt", `{"kty":"OKP","crv":"Ed25519","x":%q%s}`
	x := b64(seededKey("press")[32:])
	for extra, want := range map[string]string{
		`,"use":"sig"`: sound, `,"y":null`: sound, `,"y":""`: sound, `,"y":"AA"`: refused, `,"d":null`: refused, `,"n":1`: refused,
		`,"x5c":"` + strings.Repeat("a", 16<<10) + `"`: refused,
	} {
		add(want, okp, x, extra)
	}
	add(refused, okp, x+"=", "")
	add(refused, okp, x[:40], "")
	for _, smallOrder := range []string{
		"01" + strings.Repeat("00", 31), strings.Repeat("00", 32), "ec" + strings.Repeat("ff", 30) + "7f", "01" + strings.Repeat("00", 30) + "80",
		"c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a", "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc85",
	} {
		add(refused, okp, b64(must(hex.DecodeString(smallOrder))), "")
	}
	for y := range byte(19) {
		add("", okp, b64(append([]byte{y}, make([]byte, 31)...)), "")
		add(refused, okp, b64(slices.Concat([]byte{0xed + y}, bytes.Repeat([]byte{0xff}, 30), []byte{0x7f})), "")
	}
	point := must(must(pki.GenerateKey("ES256")).(*ecdsa.PrivateKey).PublicKey.Bytes())
	const ec = `{"kty":"EC","crv":%q,"x":%q,"y":%q}`
	add(sound, ec, "P-256", b64(point[1:33]), b64(point[33:]))
	add(refused, ec, "P-256", b64(point[33:]), b64(point[1:33]))
	add(refused, ec, "P-384", b64(point[1:33]), b64(point[33:]))
	add(refused, ec, "secp256k1", b64(point[1:33]), b64(point[33:]))
	modulus := func(first byte, length int, last byte) string {
		return b64(slices.Concat([]byte{first}, bytes.Repeat([]byte{0xa5}, length-2), []byte{last}))
	}
	for n, want := range map[string]string{
		modulus(0x80, 256, 1): sound, modulus(0xff, 1024, 1): sound,
		modulus(0x7f, 256, 1): refused, modulus(1, 1025, 1): refused, modulus(0x80, 256, 2): refused, modulus(0, 300, 1): refused,
	} {
		add(want, `{"kty":"RSA","n":%q,"e":"AQAB"}`, n)
	}
	for e, want := range map[string]string{"Aw": sound, "f____w": sound, "AQ": refused, "BA": refused, "gAAAAQ": refused, "AAEAAQ": refused} {
		add(want, `{"kty":"RSA","e":%q,"n":%q}`, e, modulus(0x80, 256, 1))
	}
	add(refused, `{"kty":"oct","k":"AA"}`)
	add(refused, `null`)
	return all
}

// flips yields data with one bit changed, at each place in turn. A usual run takes
// one bit of every few bytes, and a long one three bits of each.
func flips(data []byte, stride int) iter.Seq2[string, []byte] {
	masks, tries := []byte{0x01, 0x20, 0x80}, 1
	if os.Getenv("FOIL_LONG") == "1" {
		stride, tries = 1, len(masks)
	}
	return func(yield func(string, []byte) bool) {
		for at := 0; at < len(data); at += stride {
			for try := range tries {
				damaged, mask := bytes.Clone(data), masks[(at/stride+try)%len(masks)]
				damaged[at] ^= mask
				if !yield(fmt.Sprintf("byte %d ^ %#x, after %q", at, mask, data[max(0, at-20):at]), damaged) {
					return
				}
			}
		}
	}
}

func headerVectors() (all []vector) {
	f, key := newForge(), seededSigner("press").Public()
	header := headerJSON("EdDSA", key.ID())
	add := func(name string, m receipt.Message) { all = append(all, f.sighted(name, "", key, m)) }
	edit := func(old string, replacements ...string) {
		for _, replacement := range replacements {
			add(fmt.Sprintf("%.80q", replacement), compact(strings.Replace(header, old, replacement, 1), signAsPress))
		}
	}
	edit(`2026-12-01T08:00:00.000Z`, "2026-12-01T8:00:00Z", "2026-12-01T08:00:00,1239Z", "2026-12-01t08:00:00z", "2026-12-01 08:00:00Z",
		"2026-02-29T08:00:00Z", "2028-02-29T08:00:00Z", "2026-12-01T24:00:00Z", "2026-12-01T23:59:60Z", "2026-12-01T08:00:00", "2026-12-01T08:00:00.Z",
		"2026-12-01T08:00:00+24:00", "2026-12-01T08:00:00-00:60", "2026-12-01T08:00:00+25:00", "2026-12-01T08:00:00+0100", "2026-12-01",
		"1970-01-01T00:00:00Z", "1970-01-01T00:00:00+00:01", "1969-12-31T23:59:00-00:01", "9999-12-31T23:59:59.9999999999Z", "9999-12-31T23:59:59-00:01")
	edit(`7}`, "0}", "-7}", "7.0}", "7e0}", "07}", `"7"}`, "null}", "9007199254740992}", "9007199254740993}", "18446744073709551616}", "7,}", "7}}", "7} \n", "7")
	for _, member := range []string{
		`"crit":[]`, `"crit":null`, `"b64":true`, `"seq":7`, `"s\u0065q":7`, `"Seq":8`, `"__proto__":{"crit":1}`, `"x":{"a":1,"a":2}`, `"x":1e999`,
		`"x":"\ud800"`, `"x":"\ud83d\ude00"`, "\"x\":\"\xff\"", "\"x\":\"\t\"", `"x":"\q"`, `"x":tru`, `"x":[1,]`, `"x":"` + strings.Repeat("x", 8192-len(header)-7) + `"`,
		`"x":"` + strings.Repeat("x", 8192-len(header)-6) + `"`, `"x":` + strings.Repeat("[", 31) + strings.Repeat("]", 31), `"x":` + strings.Repeat("[", 32) + strings.Repeat("]", 32),
		`"source":"factory/boiler"`, `"source":"a.b"`, `"source":null`, `"redelivered":true`, `"redelivered":1`, `"sealed":"fields"`, `"sealed":"half"`,
		`"agreement":4,"number":2,"data_type":"fill"`, `"number":2`, `"data_type":"fill"`, `"agreement":4,"data_type":"Fill"`, `"agreement":9007199254740992`,
		`"derived_from":"` + strings.Repeat("ab", 32) + `"`, `"derived_from":"` + strings.Repeat("AB", 32) + `"`,
	} {
		edit("7}", "7,"+member+"}")
	}
	edit(`"foil-message+jws"`, `"JWT"`, `"foil-message\u002bjws"`, `"foil-message\u002bjws",,`, `"JWT","x":"foil-message+jws"`, `"JWT",,"foil-message+jws"`, `["foil-message+jws"]`)
	edit(`{`, ` {`, "{ ", "\ufeff{", `{,`)
	edit(pressTopic, "", "factory/+", `factory/\u0085`, `factory/\u202e`, "factory/<b>\u00e9", strings.Repeat("\u00e9", 512), strings.Repeat("\u00e9", 513))
	for name, damaged := range flips([]byte(header), 1) {
		add("header "+name, compact(string(damaged), signAsPress))
	}
	body := compact(header, signAsPress).Body
	for name, damaged := range flips(body, 2) {
		add("body "+name, receipt.Message{Body: damaged})
	}
	for at := 0; at <= len(body); at += 7 {
		add(fmt.Sprint("cut at ", at), receipt.Message{Body: body[:at]})
		for _, inserted := range []string{"\n", "=", "."} {
			add(fmt.Sprintf("%q at %d", inserted, at), receipt.Message{Body: slices.Concat(body[:at], []byte(inserted), body[at:])})
		}
	}
	add("attached and detached", receipt.Message{Body: []byte(reading), Signature: string(body)})
	return all
}

func inUTF16(text string, order binary.AppendByteOrder) (encoded []byte) {
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return encoded
}

// resaved yields a text as editors and shells leave it.
func resaved(text string) iter.Seq2[int, []byte] {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return slices.All([][]byte{
		[]byte(text), []byte(text + "\n"), []byte(strings.TrimSpace(text)), []byte(crlf), []byte("\ufeff" + crlf + "\r\n"), []byte("\ufeff\ufeff" + text),
		[]byte(strings.ReplaceAll(text, "\r\n", "\n")), []byte(strings.ReplaceAll(text, "\n", "\r")), []byte(strings.ReplaceAll(text, "\n", " \n\t")),
		inUTF16("\ufeff"+crlf, binary.LittleEndian), inUTF16("\ufeff"+text, binary.BigEndian), inUTF16(text, binary.LittleEndian), inUTF16(text, binary.BigEndian),
		append(inUTF16("\ufeff"+text, binary.LittleEndian), 0), []byte(text + "\x00"), []byte(text + "\u00a0"), nil,
	})
}

func messageVectors() (all []vector) {
	f, press := newForge(), seededSigner("press")
	secret := entry.Secret([]byte("a secret for the golden files..."))
	source := sha256.Sum256([]byte("source"))
	header := pressHeader
	header.Agreement, header.Number, header.DataType, header.DerivedFrom = 4, 2, "fill", &source
	conceal := func(digest bool, levels uint32) func(*entry.Message) {
		return func(c *entry.Message) { c.DerivedFrom = &source; must(0, secret.Conceal(c, digest, levels)) }
	}
	lies := []func(*entry.Message){
		func(*entry.Message) {}, conceal(true, 0), conceal(false, 1<<1|1<<31), conceal(true, 1<<2),
		func(c *entry.Message) { c.Topic = "factory/press-8" }, func(c *entry.Message) { c.Signature = nil },
		func(c *entry.Message) { c.Agreement = 5 }, func(c *entry.Message) { c.Agreement, c.Number = 4, 3 },
		func(c *entry.Message) { c.Agreement, c.DataType = 4, "weight" }, func(c *entry.Message) { c.DerivedFrom = &[32]byte{1} },
	}
	for kind, m := range map[string]receipt.Message{
		"signed":   {Body: must(press.SignMessage(header, []byte(reading)))},
		"detached": {Body: []byte(reading), Signature: must(press.SignDetached(header, []byte(reading)))},
		"empty":    {Signature: must(press.SignDetached(header, nil))},
		"unsigned": {Body: []byte(reading)},
	} {
		for i, lie := range lies {
			v := f.sighted("", "", press.Public(), m, lie)
			for j, inHand := range []receipt.Message{m, {Body: m.Body}, {Digest: new(sha256.Sum256(m.Body))}} {
				for _, inHand.Topic = range []string{"", "factory.press-7.temperature", "factory/press-8"} {
					for _, v.secretFile = range [][]byte{nil, frozen("keyed.secret")} {
						v.name, v.message = fmt.Sprintf("%s, lie %d, form %d, on %q, secret %t", kind, i, j, inHand.Topic, v.secretFile != nil), inHand
						all = append(all, v)
					}
				}
			}
		}
	}
	long := "factory/" + strings.Repeat("\u20ac", 400)
	for arrived, logged := range map[string]string{
		"factory.a#\u2028\x7f": "factory/a%23%E2%80%A8%7F", long: fmt.Sprintf("%s%%~%.16x", long[:989], sha256.Sum256([]byte(long))),
	} {
		all = append(all, f.sighted("arrival on "+logged, "logged-unsigned", nil, receipt.Message{Topic: arrived}, func(c *entry.Message) { c.Topic = logged }))
	}
	for _, text := range []string{"a\nb", "a\nb\n", "a\r\nb\r\n", "\ufeffa\nb"} {
		v := f.sighted("", "", nil, receipt.Message{Body: []byte(text)})
		for i, body := range resaved(text) {
			v.name, v.message.Body = fmt.Sprintf("%q, resaved %d", text, i), body
			all = append(all, v)
		}
	}
	const document = `{"b":[0.1,9007199254740992,0],"\u00e9":1e21}`
	canonical := func(c *entry.Message) { c.Canonical = jcs.Digest([]byte(document)) }
	for _, lie := range lies[:2] {
		v := f.sighted("", "", nil, receipt.Message{Body: []byte(document)}, canonical, lie)
		v.secretFile = frozen("keyed.secret")
		for body, want := range map[string]string{
			"\ufeff{\"é\":10E20,\r\n\"b\":[0.10000000000000001,9007199254740992.0,-0]}\r\n": "logged-unsigned",
			`{"é":1e21,"b":[0.1,9007199254740993,0]}`:                                       "other-bytes",
			`{"é":1e21,"b":[0.1,9007199254740992,1e-999]}`:                                  "other-bytes",
			`{"é":1,"é":1e21,"b":[0.1,9007199254740992,0]}`:                                 "other-bytes",
		} {
			v.name, v.want, v.message = body, want, receipt.Message{Body: []byte(body)}
			all = append(all, v)
		}
		v.name, v.want, v.message = "a canonical digest", "logged-unsigned", receipt.Message{Digest: jcs.Digest([]byte(document))}
		all = append(all, v)
	}
	return all
}

func signing(subject, claims string) entry.Signing {
	key := seededSigner(subject)
	return entry.Signing{Subject: subject, Key: key.Public(), JWS: must(key.SignToken(pki.TypeStatement, []byte(claims)))}
}

const (
	// The names differ in their order by UTF-16 and by code point.
	terms      = "{\"a\":1.50,\"b\":[\"\\u001f\u2028\",-0,12345678901234567890],\"\U0001F600\":null,\"\uff21\":true}"
	looseTerms = `{"\uff21":true, "\ud83d\ude00":null,` + "\n" + ` "b":["\u001F\u2028", -0, 12345678901234567890], "a":1.50}`
)

func (f forge) offerAndAcceptance() (offer, acceptance string) {
	return fmt.Sprintf(`{"aud":%q,"type":"offer","body":{"terms":%s}}`, f.trust.Ledger(), looseTerms),
		fmt.Sprintf(`{"aud":[%q],"type":"accept","body":{"hash":"%X"}}`, f.trust.Ledger(), sha256.Sum256([]byte(terms)))
}

func agreementEntry(signatures ...entry.Signing) []byte {
	return encode(entry.Entry{Kind: entry.KindAgreement, Agreement: &entry.Agreement{ID: 9, Version: 1, Provider: "factory", Consumer: "recycler", Signatures: signatures}})
}

func agreementVectors() (all []vector) {
	f := newForge()
	offered, accepted := f.offerAndAcceptance()
	offer, accept := signing("factory", offered), signing("recycler", accepted)
	add := func(name, want string, m receipt.Message, signatures ...entry.Signing) {
		all = append(all, f.vector(name, want, f.with(agreementEntry(signatures...)).receipt(), m))
	}
	inHand := receipt.Message{Body: []byte(terms)}
	add("canonical", "verified", inHand, offer, accept)
	add("approved", "verified", inHand, offer, accept, signing("factory", accepted))
	add("by digest", "verified", receipt.Message{Digest: new(sha256.Sum256([]byte(terms)))}, offer, accept)
	add("by another digest", "other-bytes", receipt.Message{Digest: &[32]byte{}}, offer, accept)
	add("a number respelt", "other-bytes", receipt.Message{Body: []byte(strings.Replace(terms, "1.50", "1.5", 1))}, offer, accept)
	add("one party", "bad-signature", inHand, offer, signing("factory", accepted))
	add("no terms", "bad-signature", inHand, signing("factory", accepted), accept)
	add("forged", "bad-signature", inHand, offer, entry.Signing{Subject: "recycler", Key: accept.Key, JWS: signing("factory", accepted).JWS})
	for i, body := range resaved(looseTerms) {
		add(fmt.Sprint("resaved ", i), "", receipt.Message{Body: body}, offer, accept)
	}
	for name, damaged := range flips([]byte(offered), 2) {
		add("offer "+name, "", inHand, signing("factory", string(damaged)), accept)
	}
	for name, damaged := range flips([]byte(accepted), 2) {
		add("acceptance "+name, "", inHand, offer, signing("recycler", string(damaged)))
	}
	return all
}

// treeVectors take every shape of proof in small trees: each entry under each
// checkpoint, tied to each later handover. They also move the entry and cut the proofs.
func treeVectors() (all []vector) {
	m := receipt.Message{Body: []byte(reading)}
	sighting := messageEntry(entry.Sighting(pressTopic, m.Body, "", founded))
	for older := newForge().with(sighting); len(older.entries) <= 9; older = older.with(sighting) {
		size := len(older.entries)
		for index := 1; index < size; index++ {
			r := older.receipt()
			r.Proved = older.proved(index)
			all = append(all, older.vector(fmt.Sprint(index, " of ", size), "logged-unsigned", r, m))
			r.Index += 1 << 32
			all = append(all, older.vector(fmt.Sprint(index, " of ", size, ", moved"), "damaged-receipt", r, m))
		}
		for later := older; len(later.entries) <= 9; later = later.with(sighting) {
			pinned := later.handOver("mill", later.handoverEntry("mill"))
			pinned.trust = must(pinned.trust.Extend(pinned.handovers))
			path := must(pinned.tree().ConsistencyProof(uint64(size), uint64(len(pinned.entries))))
			for i, path := range [][][]byte{path, path[1:], append(slices.Clone(path), path[0]), append(slices.Clone(path[1:]), make([]byte, 32))} {
				r, want := older.receipt(), "retired-validators"
				if r.Consistency = path; i == 0 {
					want = "logged-unsigned"
				}
				all = append(all, pinned.vector(fmt.Sprint(size, " in ", len(pinned.entries), ", form ", i), want, r, m))
			}
		}
	}
	return all
}

func spellingVectors() (all []vector) {
	good := vector{trust: frozen("genesis.trust"), receipt: frozen("good.receipt"), message: receipt.Message{Body: frozen("reading.jws")}}
	add := func(name string, file []byte) {
		v := good
		v.name, v.receipt = name, file
		all = append(all, v)
	}
	for _, name := range []string{"good.receipt", "good.tlog-proof", "genesis.trust"} {
		for i, file := range resaved(string(frozen(name))) {
			v := good
			v.name, v.trust = fmt.Sprint(name, " as trust, resaved ", i), file
			all = append(all, v)
			add(fmt.Sprint(name, ", resaved ", i), file)
		}
	}
	edit := func(name, old string, replacements ...string) {
		for _, replacement := range replacements {
			add(fmt.Sprintf("%s with %.80q", name, replacement), bytes.Replace(frozen(name), []byte(old), []byte(replacement), 1))
		}
	}
	edit("good.receipt", `"index": 4`, `"index": 4.0`, `"index": "4"`, `"index": null`, `"Index": 4`, `"index": -4`, `"index": 18446744073709551615`,
		`"index": 18446744073709551620`, `"index": 4, "handovers": null`, `"index": 4, "handovers": [null]`, `"index": 4, "handovers": {}`,
		`"index": 4, "consistency": []`, `"index": 4, "consistency": [null]`, `"index": 4, "constructor": 1`)
	edit("good.receipt", `foil-receipt/1`, `foil-receipt\/1`, `foil-receipt/01`, ``)
	edit("good.receipt", `"AQYA`, `"AQ\nYA`, `" AQYA`, `"\u0041QYA`)
	witness := `\u2014 witness ` + base64.StdEncoding.EncodeToString(make([]byte, 8)) + `\n`
	for _, lines := range []string{
		witness, strings.Repeat(witness, 96), strings.Repeat(witness, 97), `\n` + witness, `\u2014 w AAAAAAB=\n`, `\u2014 w AAAAAA==\n`, `\u2014 w AAAAAAA\n`,
		`\u2014 w+ AAAAAAAA\n`, `\u2014 w\u00a0 AAAAAAAA\n`, `\u2014 w\ufeff\ud83d\ude00\u007f AAAAAAAA\n`, `\u2014  AAAAAAAA\n`, `\u2014 w\t AAAAAAAA\n`,
		`\u2014 factory AAAAAAAA\n`, `\u2014 factory Kdc8tAAA\n`, `- w AAAAAAAA\n`, `\u2014 ` + strings.Repeat("w", 16<<10) + ` AAAAAAAA\n`,
	} {
		edit("good.receipt", `=\n\n`, `=\n\n`+lines)
	}
	edit("good.receipt", `\n5\n`, `\n05\n`, `\n+5\n`, `\n0\n`, `\n9223372036854775808\n`, `\n5\nextension\n`)
	edit("good.receipt", `llsCA==`, `llsCB==`)
	edit("good.tlog-proof", "index 4", "index 04", "index  4", "index 4.0", "index 18446744073709551620", "", "4")
	edit("good.tlog-proof", "@v1", "@v2", "@v01", "@v")
	return all
}

func damagedFileVectors() (all []vector) {
	m := receipt.Message{Body: frozen("reading.jws")}
	for name, damaged := range flips(frozen("good.receipt"), 2) {
		all = append(all, vector{name: "receipt " + name, trust: frozen("genesis.trust"), receipt: damaged, message: m})
	}
	for name, damaged := range flips(frozen("good.tlog-proof"), 7) {
		all = append(all, vector{name: "tlog-proof " + name, trust: frozen("genesis.trust"), receipt: damaged, message: m})
	}
	for name, damaged := range flips(frozen("anchored.receipt"), 97) {
		all = append(all, vector{name: "anchored " + name, trust: frozen("extended.trust"), receipt: damaged, message: m})
	}
	for name, damaged := range flips(frozen("extended.trust"), 97) {
		all = append(all, vector{name: "trust " + name, trust: damaged, receipt: frozen("good.receipt"), message: m})
	}
	return all
}

func damagedEntryVectors() (all []vector) {
	f, press := newForge(), seededSigner("press")
	m := receipt.Message{Body: must(press.SignMessage(pressHeader, []byte(reading)))}
	claim := entry.Sighting(pressTopic, m.Body, "", founded)
	claim.Fields = entry.Fields{
		BrokerUser: "u", Vhost: "/", Queue: "q", Delivery: true, Redelivered: true, Conversation: "\u00e9", DerivedFrom: &[32]byte{1}, Canonical: &[32]byte{2},
		Agreement: 1, DataType: "fill", Number: 1, Checked: entry.CheckedGood,
	}
	key, message := keyEntry(press.Public()), messageEntry(claim)
	for name, damaged := range flips(message, 1) {
		all = append(all, f.vector("message "+name, "", f.receiptWithKey(key, damaged), m))
	}
	for length := 1; length < len(message); length += 3 {
		all = append(all, f.vector(fmt.Sprint("message cut at ", length), "", f.receiptWithKey(key, message[:length]), m))
	}
	for _, field := range []string{"7f0001ff", "800000", "810015" + strings.Repeat("00", 21), "810015" + strings.Repeat("00", 20) + "02", "810015" + strings.Repeat("01", 21)} {
		all = append(all, f.vector("field "+field, "", f.receiptWithKey(key, slices.Concat(message, must(hex.DecodeString(field)))), m))
	}
	for name, damaged := range flips(key, 1) {
		all = append(all, f.vector("key "+name, "", f.receiptWithKey(damaged, message), m))
	}
	for name, damaged := range flips(f.handoverEntry("mill"), 2) {
		all = append(all, f.vector("handover "+name, "", f.handOver("mill", damaged).receiptWithKey(key, message), m))
	}
	offer, acceptance := f.offerAndAcceptance()
	for _, sound := range [][]byte{
		f.entries[0], agreementEntry(signing("factory", offer), signing("recycler", acceptance)),
		encode(entry.Entry{Kind: entry.KindStatement, Statement: &entry.Statement{Subject: "factory/a", JWS: "x"}}),
		encode(entry.Entry{Kind: entry.KindNotice, Observer: "factory", Notice: &entry.Notice{Seen: founded, Event: "tap-started", Detail: "\u00e9"}}),
		encode(entry.Entry{Kind: entry.KindDecision, Observer: "factory", Decision: &entry.Decision{
			First: founded, Last: founded, Count: 1, Subject: "carrier", Action: "read", Kind: "topic", Resource: "a", Code: "no", Reason: "b", Policy: "c",
		}}),
	} {
		for name, damaged := range flips(sound, 1+len(sound)/200) {
			all = append(all, f.vector(fmt.Sprint(entry.Kind(sound[1]), " ", name), "", f.with(damaged).receipt(), receipt.Message{Body: []byte(terms)}))
		}
	}
	return all
}

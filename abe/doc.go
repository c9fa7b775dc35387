// Package abe seals data so that it opens only with a key whose attributes satisfy
// a policy. It needs no ledger; package authority puts it on one.
//
// Ciphertext-policy attribute-based encryption (CIRCL's tkn20) is too slow for
// messages, so it wraps a random [DataKey], and AES-256-GCM does the rest. Sealing
// hides data and detects changes, but does not say who sealed: sign what you seal.
//
// # Policies
//
//	policy    = all { "or" all }
//	all       = term { "and" term }
//	term      = "not" term | "(" policy ")" | condition
//	condition = name ":" value
//
// Keywords and names are read in any case, and values exactly. A name has letters,
// digits and - _ . and a value also / @ + #, or else is in quotes, within which a
// backslash goes before the closing quote or a backslash.
//
// "not a:x" holds for a key that has another value of a, and so not for one that
// lacks a. "not" before parentheses applies to each condition in them, by De
// Morgan's laws. It cannot apply to an attribute that is multi-valued.
//
// # Format, version 1
//
// Numbers are big-endian, || joins, and id(x) is the first 16 bytes of SHA-256(x).
//
//	prefix(kind)  = F5 53 01 || kind
//	record(kind)  = body || id(body)
//	body          = prefix(kind) || { uint24 length || field }
//
//	parameters    = record("p") of: multi-valued names, CIRCL's public key
//	master key    = record("s") of: parameters, CIRCL's secret key
//	attribute key = record("k") of: authority, grant, name=value lines, CIRCL's key
//	wrapped key   = record("w") of: authority, grant, policy, CIRCL's ciphertext
//
// Lists have a line feed between items. The authority is the last 16 bytes of the
// parameters. On disk the first three are in PEM.
//
// CIRCL sees W(name):W(value) for a single-valued attribute, W(name || 00 || value):1
// for a multi-valued one and grant:W(grant) for a grant, where W is SHA-256 in base32
// without padding. Its ciphertext is under "(policy) and grant", and holds a random
// 32-byte secret and the SHA-256 of record("w") of the first three fields alone.
//
//	key     = HKDF-SHA-256(secret, salt SHA-256(wrapped key), info "counterfoil sealing 1")
//
//	message = header("m") || GCM(key, nonce, payload, header || topic)
//	field   = header("v") || GCM(key, nonce, JSON value, header || topic || JSON pointer)
//	header  = prefix(kind) || id(wrapped key) || uint64 counter
//	nonce   = 00 00 00 00 || counter
//	topic   = uint32 length || its bytes
//
//	file    = prefix("f") || uint32 length || wrapped key || { chunk }
//	chunk   = GCM(key, uint88 number || uint8 last, 65,536 bytes, prefix("f"))
//
// GCM's last argument is the additional data. The counter only rises, and a key's is
// in one process. A field stands in its document as a JSON string: "foil-sealed:" and
// its base64url without padding. Chunks count from 0, and the last, with last = 1, is
// the one with fewer than 65,536 bytes, perhaps none.
//
// A reader checks that:
//
//  1. the prefix has version 1 and the kind that it expects;
//  2. the wrapped key has the id that the message names;
//  3. the hash inside CIRCL's ciphertext is that of the wrapped key's first fields;
//  4. GCM's tag is good for the topic and pointer where it found the data;
//  5. a field's value is exactly one JSON value, and a file ends with its last chunk.
//
// This is testdata/v1/message.bin, {"celsius":21.5} on factory/weather:
//
//	f553016d                          prefix
//	1737281e9087cfb5a604812a28bc541f  id of wrapped.bin
//	0000000000000003                  counter
//	d918acf990ae6b622226bc695a8ce5a2  payload
//	6251546dbb33d67b966c3cf087a52519  tag
package abe

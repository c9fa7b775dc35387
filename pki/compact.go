package pki

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// MaxHeader is the size limit, in bytes of JSON, of a protected header.
const MaxHeader = 8 << 10

// Tokens and messages are taken apart here rather than by go-jose. It forgives
// spaces and stray bits, so that one signature has many spellings; it parses
// certificates in the header, with results that vary between versions of Go;
// and it copies the payload several times.

var b64 = base64.RawURLEncoding.Strict()

// decode accepts only canonical base64url. Even the strict decoder skips line
// ends, which comparing lengths catches.
func decode(dst, text []byte) ([]byte, bool) {
	data, err := b64.AppendDecode(dst, text)
	return data, err == nil && b64.EncodedLen(len(data)-len(dst)) == len(text)
}

// decodeFixed fills dst, or leaves it alone and reports false.
func decodeFixed(dst, text []byte) bool {
	if len(text) != b64.EncodedLen(len(dst)) {
		return false
	}
	data, ok := decode(nil, text)
	if ok {
		copy(dst, data)
	}
	return ok
}

// decodable reports whether decode would succeed, in constant memory.
func decodable(text []byte) bool {
	var scratch [3 << 10]byte
	for len(text) > 0 {
		n := min(len(text), 4<<10)
		if _, ok := decode(scratch[:0], text[:n]); !ok {
			return false
		}
		text = text[n:]
	}
	return true
}

// commonHeader is what every protected header holds, and what none may.
type commonHeader struct {
	Algorithm string         `json:"alg"`
	Key       string         `json:"kid"`
	Type      string         `json:"typ"`
	Critical  strictjson.Raw `json:"crit,omitzero"`
	Base64    strictjson.Raw `json:"b64,omitzero"`
}

func (s *Signer) header(typ string) commonHeader {
	return commonHeader{Algorithm: s.alg.name, Key: s.ID().String(), Type: typ}
}

// parts is a compact JWS cut at its dots. The slices share its memory.
type parts struct {
	header, payload, signature []byte
	input                      []byte // Header, dot and payload.
}

func split(jws []byte) (parts, error) {
	first, last := bytes.IndexByte(jws, '.'), bytes.LastIndexByte(jws, '.')
	if first == last || bytes.IndexByte(jws[first+1:last], '.') >= 0 {
		return parts{}, errors.New("a compact JWS is three parts joined by dots")
	}
	return parts{header: jws[:first], payload: jws[first+1 : last], signature: jws[last+1:], input: jws[:last]}, nil
}

// readHeader decodes a protected header into v.
func readHeader(text []byte, v any) error {
	if len(text) > b64.EncodedLen(MaxHeader) {
		return fmt.Errorf("the header is larger than %d bytes", MaxHeader)
	}
	data, ok := decode(nil, text)
	if !ok {
		return notBase64("header")
	}
	if err := strictjson.UnmarshalOpen(data, v); err != nil {
		return fmt.Errorf("in the header: %w", err)
	}
	return nil
}

func notBase64(part string) error {
	return fmt.Errorf("the %s is not base64url without padding, spaces or line ends", part)
}

// signed is a signature and what it covers, well formed but not yet verified.
type signed struct {
	alg       *algorithm
	key       KeyID
	input     signingInput
	signature []byte
}

func newSigned(h *commonHeader, typ string, p parts) (s signed, err error) {
	if s.alg, err = findAlgorithm(h.Algorithm); err != nil {
		return signed{}, err
	}
	if h.Type != typ {
		return signed{}, fmt.Errorf("the header's typ is %.60q, and must be %q", h.Type, typ)
	}
	if h.Critical != nil || h.Base64 != nil {
		return signed{}, errors.New("the header has crit or b64, and no extension of JWS is supported")
	}
	if s.key, err = ParseKeyID(h.Key); err != nil {
		return signed{}, fmt.Errorf("the header's kid: %w", err)
	}
	if len(p.signature) > b64.EncodedLen(maxRSABits/8) {
		return signed{}, errors.New("the signature is too long")
	}
	var ok bool
	if s.signature, ok = decode(nil, p.signature); !ok {
		return signed{}, notBase64("signature")
	}
	if !s.alg.allowsLength(len(s.signature)) {
		return signed{}, fmt.Errorf("a signature of %d bytes is not one of %s", len(s.signature), s.alg.name)
	}
	s.input = wholeInput(p.input)
	return s, nil
}

func (s *signed) verify(key *PublicKey) error {
	switch {
	case key == nil || key.key == nil:
		return errNoKey
	case s.alg == nil:
		return fmt.Errorf("%w: nothing was parsed", ErrBadSignature)
	case s.key != key.id:
		return fmt.Errorf("%w: it names key %s, not %s", ErrBadSignature, s.key, key.id)
	}
	return s.alg.verify(key, s.input, s.signature)
}

// wholeInput is a signing input as it was received.
type wholeInput []byte

func (in wholeInput) bytes() []byte { return in }

func (in wholeInput) writeTo(hash io.Writer) { _, _ = hash.Write(in) }

// detachedInput is a signing input whose payload has yet to be encoded.
type detachedInput struct{ headerAndDot, payload []byte }

func (in detachedInput) bytes() []byte {
	whole := make([]byte, 0, len(in.headerAndDot)+b64.EncodedLen(len(in.payload)))
	return b64.AppendEncode(append(whole, in.headerAndDot...), in.payload)
}

// writeTo ignores errors because writing to a hash has none.
func (in detachedInput) writeTo(hash io.Writer) {
	_, _ = hash.Write(in.headerAndDot)
	encoder := base64.NewEncoder(b64, hash)
	_, _ = encoder.Write(in.payload)
	_ = encoder.Close()
}

package pki

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// ErrRefusedAlgorithm is matched by VerifyJWS's error when a JWS uses none,
// HMAC or another algorithm that is not supported.
var ErrRefusedAlgorithm = errors.New("not verified")

// VerifyJWS checks that one of keys signed a JWS of any type, in the compact,
// flattened or general serialisation, and returns its payload. One good
// signature among several is enough, and kid is not consulted.
//
// detachedPayload is nil unless the JWS was sent without its payload.
func VerifyJWS(jws, detachedPayload []byte, keys ...*PublicKey) (payload []byte, err error) {
	payload, _, err = FindSigner(jws, detachedPayload, keys...)
	return payload, err
}

// FindSigner is VerifyJWS that also says which key signed.
func FindSigner(jws, detachedPayload []byte, keys ...*PublicKey) (payload []byte, signer *PublicKey, err error) {
	if len(keys) == 0 {
		return nil, nil, errNoKey
	}
	envelope, payload, err := detach(bytes.TrimSpace(jws))
	if err != nil {
		return nil, nil, fmt.Errorf("not a JWS: %w", err)
	}
	parsed, err := parseAny(envelope)
	if err != nil {
		return nil, nil, err
	}
	if detachedPayload != nil {
		if len(payload) > 0 {
			return nil, nil, errors.New("the JWS has a payload of its own, so no other can be given")
		}
		payload = detachedPayload
	}
	v := &verifier{keys: keys}
	if _, _, err := parsed.DetachedVerifyMulti(payload, v); err == nil {
		return payload, v.signer, nil
	}
	switch {
	case v.tried && len(payload) == 0 && detachedPayload == nil:
		return nil, nil, fmt.Errorf("%w: the JWS has no payload; if it is detached, give the payload too", ErrBadSignature)
	case v.tried:
		return nil, nil, ErrBadSignature
	case v.refusal != nil:
		return nil, nil, fmt.Errorf("%w: %v", ErrRefusedAlgorithm, v.refusal)
	}
	return nil, nil, errors.New("the JWS has no signature that can be checked: look for an unknown extension in crit")
}

// detach returns a JWS with its payload taken out, and that payload. go-jose
// cannot read one that is absent from JSON, or present but unencoded (RFC 7797).
func detach(jws []byte) (envelope, payload []byte, err error) {
	if bytes.HasPrefix(jws, []byte("{")) {
		return detachJSON(jws)
	}
	p, err := split(jws)
	if err != nil {
		return nil, nil, err
	}
	payload, err = readPayload(string(p.payload), string(p.header))
	return slices.Concat(p.header, []byte(".."), p.signature), payload, err
}

func detachJSON(jws []byte) (envelope, payload []byte, err error) {
	var members map[string]strictjson.Raw
	var form struct {
		Payload    string `json:"payload"`
		Protected  string `json:"protected"`
		Signatures []struct {
			Protected string `json:"protected"`
		} `json:"signatures"`
	}
	if err := cmp.Or(strictjson.Unmarshal(jws, &members), strictjson.UnmarshalOpen(jws, &form)); err != nil {
		return nil, nil, err
	}
	if members["signature"] == nil && len(form.Signatures) == 0 {
		return nil, nil, errors.New("the JSON has no signature")
	}
	for i, signature := range form.Signatures {
		if i > 0 && unencoded(signature.Protected) != unencoded(form.Protected) {
			return nil, nil, errors.New("its signatures disagree about b64")
		}
		form.Protected = signature.Protected
	}
	if payload, err = readPayload(form.Payload, form.Protected); err != nil {
		return nil, nil, err
	}
	members["payload"] = strictjson.Raw(`""`)
	envelope, err = strictjson.Marshal(members)
	return envelope, payload, err
}

// unencoded reports whether a protected header says b64 is false.
func unencoded(protected string) bool {
	var h commonHeader
	header, _ := base64.RawURLEncoding.DecodeString(withoutSpaces(protected))
	_ = strictjson.UnmarshalOpen(header, &h) // Judging the header is left to go-jose.
	return string(h.Base64) == "false"
}

func readPayload(text, protected string) ([]byte, error) {
	if unencoded(protected) {
		return []byte(text), nil
	}
	payload, ok := decode(nil, []byte(withoutSpaces(text)))
	if !ok {
		return nil, notBase64("payload")
	}
	return payload, nil
}

// withoutSpaces undoes the wrapping of a JWS that was printed or mailed.
func withoutSpaces(text string) string { return strings.Join(strings.Fields(text), "") }

func parseAny(jws []byte) (*jose.JSONWebSignature, error) {
	// Refused algorithms are let through to the verifier, which refuses them by
	// name, so that they do not hide a good signature beside them.
	names := []jose.SignatureAlgorithm{"none", jose.HS256, jose.HS384, jose.HS512, jose.RS384, jose.RS512}
	for _, a := range algorithms {
		names = append(names, jose.SignatureAlgorithm(a.name))
	}
	parse, text := jose.ParseSignedJSON, string(jws)
	if !strings.HasPrefix(text, "{") {
		parse, text = jose.ParseSignedCompact, withoutSpaces(text)
	}
	parsed, err := parse(text, names)
	if unexpected, ok := errors.AsType[*jose.ErrUnexpectedSignatureAlgorithm](err); ok {
		_, refusal := findAlgorithm(string(unexpected.Got))
		return nil, fmt.Errorf("%w: %v", ErrRefusedAlgorithm, refusal)
	}
	if err != nil {
		return nil, fmt.Errorf("not a JWS: %s", joseReason(err))
	}
	return parsed, nil
}

// verifier is a jose.OpaqueVerifier that remembers why it failed, which go-jose
// does not pass on.
type verifier struct {
	keys    []*PublicKey
	signer  *PublicKey
	tried   bool
	refusal error
}

func (v *verifier) VerifyPayload(input, signature []byte, name jose.SignatureAlgorithm) error {
	alg, err := findAlgorithm(string(name))
	if err != nil {
		v.refusal = err
		return err
	}
	v.tried = true
	for _, key := range v.keys {
		if key != nil && alg.verify(key, wholeInput(input), signature) == nil {
			v.signer = key
			return nil
		}
	}
	return ErrBadSignature
}

// joseReason is the text of one of go-jose's errors, made short and printable:
// some quote their input.
func joseReason(err error) string {
	quoted := fmt.Sprintf("%.200q", strings.ReplaceAll(err.Error(), "go-jose/go-jose: ", ""))
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

package abe

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cloudflare/circl/abe/cpabe/tkn20"
)

// Public holds an authority's public parameters, which are all that sealing needs.
// Like [Master] and [Key], it is immutable and safe for concurrent use.
type Public struct {
	record []byte
	id     ID
	schema Schema
	key    tkn20.PublicKey
}

// A Master issues keys, and so can open all that is sealed under its parameters.
type Master struct {
	record []byte
	public *Public
	key    tkn20.SystemSecretKey
}

// A Key opens what was sealed under a policy that its attributes satisfy.
type Key struct {
	record     []byte
	authority  ID
	grant      string
	attributes []Attribute
	key        tkn20.AttributeKey
}

// Setup makes a new authority. A key may hold several values of the attributes
// that multi names, and one value of any other.
func Setup(multi ...string) (*Master, error) {
	schema, err := newSchema(multi)
	if err != nil {
		return nil, err
	}
	public, secret, err := tkn20.Setup(rand.Reader)
	if err != nil {
		return nil, err
	}
	publicBytes, err := public.MarshalBinary()
	if err != nil {
		return nil, err
	}
	secretBytes, err := secret.MarshalBinary()
	if err != nil {
		return nil, err
	}
	return ParseMaster(kindMaster.encode(kindPublic.encode([]byte(strings.Join(schema, "\n")), publicBytes), secretBytes))
}

// ParsePublic reads what [Public.Bytes] or [Public.PEM] returns.
func ParsePublic(data []byte) (*Public, error) {
	fields, err := kindPublic.decodeFile(data, 2)
	if err != nil {
		return nil, err
	}
	p := &Public{record: kindPublic.encode(fields...)}
	p.id = ID(p.record[len(p.record)-len(p.id):])
	p.schema, err = newSchema(strings.Fields(string(fields[0])))
	if err != nil || !survives(func() error { return p.key.UnmarshalBinary(fields[1]) }) {
		return nil, kindPublic.damaged()
	}
	return p, nil
}

// ID names the authority.
func (p *Public) ID() ID { return p.id }

// Schema returns the names that were declared multi-valued.
func (p *Public) Schema() Schema { return slices.Clone(p.schema) }

// Bytes returns the parameters in binary.
func (p *Public) Bytes() []byte { return slices.Clone(p.record) }

// PEM returns the parameters as text.
func (p *Public) PEM() []byte { return kindPublic.armour(p.record) }

// ParseMaster reads what [Master.PEM] returns.
func ParseMaster(data []byte) (*Master, error) {
	fields, err := kindMaster.decodeFile(data, 2)
	if err != nil {
		return nil, err
	}
	m := &Master{record: kindMaster.encode(fields...)}
	m.public, err = ParsePublic(fields[0])
	if err != nil || !survives(func() error { return m.key.UnmarshalBinary(fields[1]) }) {
		return nil, kindMaster.damaged()
	}
	return m, nil
}

// Public returns the part that anyone may have.
func (m *Master) Public() *Public { return m.public }

// PEM returns the master key, unprotected, as text.
func (m *Master) PEM() []byte { return kindMaster.armour(m.record) }

// String names the key, so that printing it gives nothing away.
func (m *Master) String() string { return "master key of authority " + m.public.id.String() }

// NewKey issues a key. Unless grant is empty, the key also opens what was sealed
// under that grant: see [Public.NewDataKey].
func (m *Master) NewKey(attributes []Attribute, grant string) (*Key, error) {
	set, err := m.public.schema.set(attributes)
	if err != nil {
		return nil, err
	}
	if err := checkGrant(grant); err != nil {
		return nil, err
	}
	k := &Key{authority: m.public.id, grant: grant, attributes: set}
	var encoded []byte
	if !survives(func() (err error) {
		if k.key, err = m.key.KeyGen(rand.Reader, m.public.schema.attributes(set, grant)); err == nil {
			encoded, err = k.key.MarshalBinary()
		}
		return err
	}) {
		return nil, kindMaster.damaged()
	}
	k.record = kindKey.encode(k.authority[:], []byte(grant), []byte(joinAttributes(set, "\n")), encoded)
	return k, nil
}

func checkGrant(grant string) error {
	if len(grant) > MaxValue || strings.ContainsFunc(grant, isControl) {
		return fmt.Errorf("a grant is one line of at most %d bytes", MaxValue)
	}
	return nil
}

func joinAttributes(attributes []Attribute, separator string) string {
	texts := make([]string, len(attributes))
	for i, a := range attributes {
		texts[i] = a.String()
	}
	return strings.Join(texts, separator)
}

// ParseKey reads what [Key.Bytes] or [Key.PEM] returns.
func ParseKey(data []byte) (*Key, error) {
	fields, err := kindKey.decodeFile(data, 4)
	if err != nil {
		return nil, err
	}
	k := &Key{record: kindKey.encode(fields...), grant: string(fields[1])}
	for line := range strings.SplitSeq(string(fields[2]), "\n") {
		name, value, _ := strings.Cut(line, "=")
		a, err := Attribute{name, value}.Normal()
		if err != nil || len(k.attributes) == MaxAttributes {
			return nil, kindKey.damaged()
		}
		k.attributes = append(k.attributes, a)
	}
	if len(fields[0]) != len(k.authority) || checkGrant(k.grant) != nil || !survives(func() error { return k.key.UnmarshalBinary(fields[3]) }) {
		return nil, kindKey.damaged()
	}
	k.authority = ID(fields[0])
	return k, nil
}

// Authority returns the id of the public parameters that the key belongs to.
func (k *Key) Authority() ID { return k.authority }

// Attributes returns the key's, in order.
func (k *Key) Attributes() []Attribute { return slices.Clone(k.attributes) }

// Bytes returns the key, unprotected, in binary.
func (k *Key) Bytes() []byte { return slices.Clone(k.record) }

// PEM returns the key, unprotected, as text.
func (k *Key) PEM() []byte { return kindKey.armour(k.record) }

// String describes the key, so that printing it gives nothing away.
func (k *Key) String() string { return "key for " + joinAttributes(k.attributes, ", ") }

// refusal says in plain terms why unwrapping would fail. It guards nothing: the
// scheme does that.
func (k *Key) refusal(w *Wrapped) (why error) {
	switch {
	case k.authority != w.Authority:
		why = fmt.Errorf("it is from authority %s, and the data is sealed for authority %s", k.authority, w.Authority)
	case w.Grant != "" && k.grant == "":
		why = errors.New("the data is sealed for " + w.Grant)
	case w.Grant != "" && k.grant != w.Grant:
		why = fmt.Errorf("it is for %s, and the data is sealed for %s", k.grant, w.Grant)
	case w.Policy != nil && !w.Policy.Allows(k.attributes):
		why = fmt.Errorf("it holds %s, and the policy is %s", joinAttributes(k.attributes, ", "), strings.Join(strings.Fields(w.Policy.text), " "))
	default:
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotAllowed, why)
}

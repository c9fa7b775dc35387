package doc

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/pki"
)

const (
	// sealName is the sub-property in which NGSI-LD has an attribute carry its proof.
	sealName = "ngsildproof"
	// manifestName is the aggregator's attribute. Its value is the digests of all
	// the others, and it is sealed like any of them. So it still verifies, and still
	// tells what was added, when some of the others have been dropped.
	manifestName = "entityProof"
)

// ErrNotVerified is matched by the error of a merge that a fragment's verdict stops.
var ErrNotVerified = errors.New("not merged")

// SignAttributes returns an NGSI-LD entity, in normalised form, with a proof in
// each instance of each attribute. A proof binds the instance to the entity's id,
// type and context, and to nothing else in it.
//
// The suite is always JCS, since RDF would leave the order of a value's array unsigned.
func SignAttributes(entity []byte, key *pki.Signer, o Options) ([]byte, error) {
	e, err := parseObject(entity)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"proof", manifestName, sealName} {
		if _, taken := e[name]; taken {
			return nil, fmt.Errorf("%q is a name that is kept for proofs", "/"+name)
		}
	}
	if err := checkEntity(e); err != nil {
		return nil, err
	}
	for _, in := range instances(e) {
		if in.members[sealName] != nil {
			return nil, fmt.Errorf("%.120q is signed already; sign your own attributes apart, and merge the two", "/"+in.name)
		}
		if err := seal(e, in, key, o); err != nil {
			return nil, err
		}
	}
	return write(e)
}

// atom returns what an instance's proof signs: an entity with that instance alone.
func atom(id, kind any, in instance) object {
	return object{"id": id, "type": kind, in.name: with(steady(in.members), sealName, nil)}
}

func seal(entity object, in instance, key *pki.Signer, o Options) error {
	if cmp.Or(o.Suite, JCS) != JCS || o.Chain || o.ID != "" {
		return fmt.Errorf("an attribute's proof uses %s, and has no id or chain", JCS)
	}
	options, err := o.members(key)
	if err != nil {
		return err
	}
	context, err := canonical(list(entity["@context"]))
	if err != nil {
		return err
	}
	options[sealedContext] = string(context)
	id, kind := entity["id"], typeOf(entity["type"])
	err = addSignature(nil, key, options, atom(id, kind, in))
	in.members[sealName] = object{"type": "Property", "entityIdSealed": id, "entityTypeSealed": kind, "value": options}
	return err
}

// digest stands for an instance in the manifest. It covers the producer's signature,
// so a value that has been dropped cannot be found by guessing at it.
func (in instance) digest() (string, error) {
	text, err := canonical(object{in.name: steady(in.members)})
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// A Fragment is one producer's part of an entity, from [SignAttributes].
type Fragment struct {
	// Name stands for the fragment in errors.
	Name string
	JSON []byte
}

// Merge verifies fragments of one entity, joins them, and signs the whole with the
// aggregator's key. A fragment may itself have been merged: its producers' proofs
// are kept, and its aggregator's is replaced. A proof over a whole fragment is left out.
func (v *Verifier) Merge(ctx context.Context, fragments []Fragment, key *pki.Signer, o Options) ([]byte, error) {
	merged := object{}
	for _, f := range fragments {
		if err := v.join(ctx, merged, f.JSON); err != nil {
			return nil, fmt.Errorf("%s: %w", f.Name, err)
		}
	}
	if len(merged) == 0 {
		return nil, errors.New("there is nothing to merge")
	}
	// One producer's context may redefine a term of another's.
	if err := v.require(ctx, merged); err != nil {
		return nil, fmt.Errorf("the fragments together: %w", err)
	}
	var digests []string
	for _, in := range instances(merged) {
		digest, err := in.digest()
		if err != nil {
			return nil, err
		}
		digests = append(digests, digest)
	}
	slices.Sort(digests)
	manifest := object{"type": "Property", "value": strings.Join(digests, " ")}
	merged[manifestName] = manifest
	if err := errors.Join(checkEntity(merged), seal(merged, instance{name: manifestName, members: manifest}, key, o)); err != nil {
		return nil, err
	}
	return write(merged)
}

func (v *Verifier) require(ctx context.Context, entity object) error {
	if err := checkEntity(entity); err != nil {
		return err
	}
	switch report, err := v.verify(ctx, entity); {
	case err != nil:
		return err
	case len(report.Attributes) == 0:
		return fmt.Errorf("%w: its attributes are not signed", ErrNotVerified)
	case !report.OK():
		return fmt.Errorf("%w: %s", ErrNotVerified, report.Reason)
	}
	return nil
}

func (v *Verifier) join(ctx context.Context, merged object, fragment []byte) error {
	e, err := parseObject(fragment)
	if err != nil {
		return err
	}
	if err := v.require(ctx, e); err != nil {
		return err
	}
	id, kind := e["id"], typeOf(e["type"])
	if len(merged) > 0 && (id != merged["id"] || !same(kind, merged["type"])) {
		return fmt.Errorf("%w: it is of %s, and those before it are of %s", ErrNotVerified, describe(id, kind), describe(merged["id"], merged["type"]))
	}
	merged["id"], merged["type"] = id, kind
	context, err := joinContexts(list(merged["@context"]), list(e["@context"]))
	if err != nil {
		return err
	}
	if len(context) > 0 {
		merged["@context"] = context
	}
	for _, in := range instances(e) {
		if in.name == manifestName {
			continue
		}
		earlier := list(merged[in.name])
		if slices.ContainsFunc(earlier, func(item any) bool { return datasetOf(item) == in.dataset }) {
			return fmt.Errorf("%.120q is in an earlier fragment too; each producer must give its own a datasetId", "/"+in.name)
		}
		merged[in.name] = compact(append(earlier, in.members))
	}
	return nil
}

// joinContexts returns each context once, with one core context at the end.
func joinContexts(a, b []any) (joined []any, _ error) {
	var core []any
	seen := map[string]bool{}
	for _, context := range slices.Concat(a, b) {
		switch text, err := canonical(context); {
		case err != nil:
			return nil, err
		case isCore(context):
			core = []any{context}
		case !seen[string(text)]:
			seen[string(text)], joined = true, append(joined, context)
		}
	}
	return append(joined, core...), nil
}

func describe(id, kind any) string {
	return fmt.Sprintf("%.120s (%.120s)", fmt.Sprint(cmp.Or(id, "no id")), fmt.Sprint(cmp.Or(kind, "no type")))
}

// hasSeals reports whether v is an entity in which some attribute has a proof.
func hasSeals(v any) bool {
	e, _ := v.(object)
	return slices.ContainsFunc(instances(e), func(in instance) bool { return in.members[sealName] != nil })
}

// A frame is what each instance of an entity is held to. It is worked out once,
// since it may be most of the document.
type frame struct {
	id, kind any
	name     string
	// context is as a broker applies it, and nil if the entity has none.
	context []any
}

// entity checks both layers, if any attribute has a proof.
func (c *check) entity(e object) {
	if !hasSeals(e) {
		return
	}
	all := instances(e)
	if len(all) > MaxAttributes {
		c.err = fmt.Errorf("the entity has %d attribute instances, and may have %d", len(all), MaxAttributes)
		return
	}
	whole := frame{id: e["id"], kind: typeOf(e["type"]), name: describe(e["id"], e["type"])}
	if context, present := e["@context"]; present {
		whole.context = inBroker(list(context))
	}
	if hasBrokersTimes(e) {
		c.report.note("createdAt and modifiedAt are a context broker's, and no attribute's proof covers them")
	}
	var manifest string
	var digests []string
	for i, in := range all {
		f := c.instance(whole, in)
		if i > 0 && all[i-1].name == in.name && (all[i-1].dataset == in.dataset || in.name == manifestName) && f.Code.OK() {
			f = f.because(Injected, "it is one of two instances that claim the same place")
		}
		if in.name == manifestName && c.report.Aggregator == nil {
			c.report.Aggregator = &f
			manifest, _ = in.members["value"].(string)
			continue
		}
		digest, err := in.digest()
		c.err = cmp.Or(c.err, err)
		c.report.Attributes, digests = append(c.report.Attributes, f), append(digests, digest)
	}
	if aggregator := c.report.Aggregator; aggregator != nil && aggregator.Code.OK() {
		c.compare(digests, manifest, aggregator.Signer)
	}
}

// compare holds the attributes, which have these digests, to the aggregator's list.
func (c *check) compare(digests []string, manifest, aggregator string) {
	listed := map[string]bool{}
	for digest := range strings.FieldsSeq(manifest) {
		listed[digest] = true
	}
	missing := maps.Clone(listed)
	for i, f := range c.report.Attributes {
		delete(missing, digests[i])
		switch {
		case listed[digests[i]]:
		case f.Code.OK():
			c.report.Attributes[i] = f.because(Injected, "%s signed it, but it is not among what %s merged", f.Signer, aggregator)
		case f.Code == Unsigned:
			c.report.Attributes[i] = f.because(Injected, "it has no proof, and is not among what %s merged", aggregator)
		}
	}
	c.report.Missing = len(missing)
}

func (c *check) instance(e frame, in instance) Finding {
	f := in.finding()
	if in.members[sealName] == nil {
		return f.because(Unsigned, "it has no proof")
	}
	// Nothing signs the seal's own members, so it may have only those that are checked.
	wrapper, _ := steady(in.members)[sealName].(object)
	id, _ := wrapper["entityIdSealed"].(string)
	kind := typeOf(wrapper["entityTypeSealed"])
	if len(wrapper) != 4 || wrapper["type"] != "Property" || id == "" || kind == nil {
		return f.because(Malformed, "its %s must be a Property with a value, entityIdSealed, entityTypeSealed and nothing else", sealName)
	}
	p, err := parseProof(wrapper["value"])
	if err != nil {
		return f.because(Malformed, "%v", err)
	}
	then, err := parse([]byte(p.sealed))
	if err != nil || p.suite != JCS || p.previous != nil {
		return f.because(Malformed, "an attribute's proof must use %s, hold %s and be in no chain", JCS, sealedContext)
	}
	signed := atom(id, kind, in)
	f, registration := c.signature(f, p, signed)
	switch {
	case f.Code != "":
	case e.id != id || !same(e.kind, kind):
		f = f.because(Moved, "%s signed it for %s, not for %s", f.Signer, describe(id, kind), e.name)
	case e.context != nil:
		f = c.meaning(f, signed, inBroker(list(then)), e.context)
	case len(list(then)) > 0:
		c.report.note(fmt.Sprintf("the entity has no @context; what was signed is to be read under %.400s", p.sealed))
	}
	return c.authority(f, p, registration)
}

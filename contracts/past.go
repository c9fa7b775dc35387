package contracts

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/pki"
)

// Each version of a member, a subject, a key's terms and an agreement's outline is
// kept under inPast, the record's own key and the index of the input that wrote it.
const inPast = "was "

// remember keeps the versions that the draft writes over a state.
func (d *draft) remember(before State) {
	for _, key := range slices.Collect(maps.Keys(d.writes)) {
		switch space, name, _ := strings.Cut(key, " "); space + " " {
		case inMembers, inSubjects, inKeys:
			d.writes[inPast+key+" "+padded(d.index)] = d.writes[key]
		case inAgreements:
			d.rememberAgreement(name)
		case inMeters:
			if exhausted(key, d.writes[key]) && !exhausted(key, before.Get(key)) {
				d.rememberAgreement(name)
			}
		}
	}
}

const (
	inKeys   = "key "
	inMeters = "meter "
)

// exhausted spares most batches the decoding of their meters.
func exhausted(key string, meter []byte) bool {
	return bytes.Contains(meter, []byte(`"exhausted"`)) && !decode[Meter](key, meter).Exhausted.IsZero()
}

func (d *draft) rememberAgreement(paddedID string) {
	a, _ := load[Agreement](d, inAgreements+paddedID)
	meter, _ := load[Meter](d, inMeters+paddedID)
	// The terms may be large, and a small statement must not store them again.
	a.Terms, a.Meter = Terms{Attributes: a.Terms.Attributes, Until: a.Terms.Until}, Meter{Exhausted: meter.Exhausted}
	if a.Pending != nil {
		a.Pending.Amendment = nil
	}
	d.put(inPast+inAgreements+paddedID+" "+padded(d.index), a)
}

// A Past reads the state as it was when the log had Size entries. An input counts
// from its first entry on.
type Past struct {
	State State
	Size  uint64
}

// versions yields the name and the version then current of each record that has the prefix.
func (p Past) versions(space, prefix string) iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		var held string
		var version []byte
		for key, value := range p.State.Scan(inPast + space + prefix) {
			name, place, _ := strings.Cut(key[len(inPast+space):], " ")
			if index, _ := strconv.ParseUint(place, 16, 64); index >= p.Size {
				continue
			}
			if name != held && version != nil && !yield(held, version) {
				return
			}
			held, version = name, slices.Clone(value)
		}
		if version != nil {
			yield(held, version)
		}
	}
}

// Members returns all members by name, also the removed ones.
func (p Past) Members() (all []Member) {
	for name, version := range p.versions(inMembers, "") {
		all = append(all, decode[Member](name, version))
	}
	return all
}

// Subject returns a subject, if it had been set or given a key.
func (p Past) Subject(name string) (Subject, bool) {
	for _, version := range p.versions(inSubjects, name+" ") {
		return decode[Subject](name, version), true
	}
	return Subject{}, false
}

// Key returns a key's terms, if it had been registered.
func (p Past) Key(id pki.KeyID) (KeyTerms, bool) {
	for name, version := range p.versions(inKeys, id.String()+" ") {
		return decode[KeyTerms](name, version), true
	}
	return KeyTerms{}, false
}

// KeysOf returns the ids of a subject's keys, oldest first.
func (p Past) KeysOf(subject string) []pki.KeyID {
	return slices.DeleteFunc(loadAll[pki.KeyID](p.State, inKeysOf(subject)), func(id pki.KeyID) bool {
		_, registered := p.Key(id)
		return !registered
	})
}

// Agreements yields every offer and agreement, oldest first, in outline: Barred and
// [Agreement.StateAt] hold, but of the terms and the meter nothing else is set. Signed
// terms have their Topics too.
func (p Past) Agreements() iter.Seq[Agreement] {
	return func(yield func(Agreement) bool) {
		members := newMemberCache(View{p.State})
		for _, m := range p.Members() {
			members.known[m.Name] = m
		}
		for name, version := range p.versions(inAgreements, "") {
			a := decode[Agreement](name, version)
			if signed, ok := load[SignedTerms](p.State, inVersions(a.ID)+padded(uint64(a.Version))); ok {
				a.Terms.Topics = signed.Terms.Topics
				a.Barred = members.barred(a.Provider, a.Consumer, a.Terms.Attributes)
			}
			if !yield(a) {
				return
			}
		}
	}
}

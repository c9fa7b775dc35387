package doc

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/pki/doc/internal/rdf"
)

// This file is what the two layers need to know of NGSI-LD.

// contents names the member that holds the content of each type of attribute.
var contents = map[string]string{
	"Property": "value", "GeoProperty": "value", "Relationship": "object", "LanguageProperty": "languageMap",
	"JsonProperty": "json", "VocabProperty": "vocab", "ListProperty": "valueList", "ListRelationship": "objectList",
}

// plainMembers are the other members of an attribute that are not attributes in turn.
var plainMembers = []string{
	"type", "datasetId", "observedAt", "unitCode", "objectType", "valueType", "lang", "expiresAt", "instanceId",
	"entityIdSealed", "entityTypeSealed",
}

// An instance is one of an entity's attributes, or one of several with that name.
type instance struct {
	name, dataset string
	// members is nil if what stands in the attribute's place is not an object.
	members object
}

func (in instance) finding() Finding { return Finding{Attribute: in.name, Dataset: in.dataset} }

// instances returns, by name and dataset, all of an entity that is not its frame.
func instances(entity object) (all []instance) {
	for name, member := range entity {
		if name == "id" || name == "type" || name == "@context" || name == "proof" || isBrokers(name, member) {
			continue
		}
		items := list(member)
		if len(items) == 0 {
			items = []any{nil}
		}
		for _, item := range items {
			members, _ := item.(object)
			all = append(all, instance{name, datasetOf(item), members})
		}
	}
	slices.SortStableFunc(all, func(a, b instance) int {
		return cmp.Or(strings.Compare(a.name, b.name), strings.Compare(a.dataset, b.dataset))
	})
	return all
}

func datasetOf(item any) string {
	members, _ := item.(object)
	id, _ := members["datasetId"].(string)
	return id
}

// isBrokers reports whether a member is one of the times that a context broker adds.
func isBrokers(name string, value any) bool {
	if name != "createdAt" && name != "modifiedAt" {
		return false
	}
	text, _ := value.(string)
	_, err := time.Parse(time.RFC3339, text)
	return err == nil && len(text) <= len(time.RFC3339Nano)
}

// hasBrokersTimes reports whether an entity or an attribute has such a time, at any depth.
func hasBrokersTimes(o object) bool {
	kind, _ := o["type"].(string)
	for name, member := range o {
		if isBrokers(name, member) || name != contents[kind] && slices.ContainsFunc(list(member), func(item any) bool {
			return !notAttribute(item) && hasBrokersTimes(item.(object))
		}) {
			return true
		}
	}
	return false
}

// steady returns an attribute without what a context broker may change: its times,
// and the order and wrapping of sub-attributes' instances. Content is left as it is.
func steady(attribute object) object {
	kind, _ := attribute["type"].(string)
	result := object{}
	for name, member := range attribute {
		items := slices.Clone(list(member))
		switch {
		case isBrokers(name, member):
		case name == contents[kind] || len(items) == 0 || slices.ContainsFunc(items, notAttribute):
			result[name] = member
		default:
			for i, item := range items {
				items[i] = steady(item.(object))
			}
			slices.SortStableFunc(items, func(a, b any) int { return strings.Compare(datasetOf(a), datasetOf(b)) })
			result[name] = compact(items)
		}
	}
	return result
}

func notAttribute(v any) bool {
	members, _ := v.(object)
	kind, _ := members["type"].(string)
	return contents[kind] == ""
}

// typeOf returns an entity's type, or its types in order. It is nil if there is none.
func typeOf(v any) any {
	names, ok := stringSet(v)
	if !ok {
		return nil
	}
	var types []any
	for _, name := range slices.Sorted(slices.Values(names)) {
		types = append(types, name)
	}
	return compact(types)
}

// checkEntity says why an entity is not NGSI-LD in its normalised form.
func checkEntity(entity object) error {
	if id, _ := entity["id"].(string); !rdf.IsIRI(id) {
		return errors.New(`"/id" must be the entity's URI, such as urn:ngsi-ld:Street:7`)
	}
	if typeOf(entity["type"]) == nil {
		return errors.New(`"/type" must be the entity's type`)
	}
	all := instances(entity)
	if len(all) == 0 || len(all) > MaxAttributes {
		return fmt.Errorf("an entity must have 1 to %d attribute instances, and this has %d", MaxAttributes, len(all))
	}
	for _, in := range slices.CompactFunc(all, func(a, b instance) bool { return a.name == b.name }) {
		if err := checkAttribute(entity[in.name], "", in.name); err != nil {
			return err
		}
	}
	return nil
}

func checkAttribute(attribute any, parent, name string) error {
	path, items, datasets := parent+"/"+name, list(attribute), map[string]bool{}
	if name == "" || name[0] == '@' || len(items) == 0 || slices.ContainsFunc(items, notAttribute) {
		return fmt.Errorf(`%.120q is not an attribute in normalised form, such as {"type": "Property", "value": 1}, so it cannot carry a proof; %s`, path,
			"`foil convert --from ngsi-ld --to ngsi-ld` writes that form")
	}
	for _, item := range items {
		members, dataset := item.(object), datasetOf(item)
		content := contents[members["type"].(string)]
		_, hasDataset := members["datasetId"]
		switch {
		case members[content] == nil:
			return fmt.Errorf("%.120q is missing or null", path+"/"+content)
		case hasDataset && !rdf.IsIRI(dataset):
			return fmt.Errorf("%.120q must be a URI", path+"/datasetId")
		case datasets[dataset]:
			return fmt.Errorf("%.120q has two instances that no datasetId tells apart", path)
		}
		datasets[dataset] = true
		for _, sub := range slices.Sorted(maps.Keys(members)) {
			if sub == content || slices.Contains(plainMembers, sub) || isBrokers(sub, members[sub]) {
				continue
			}
			if err := checkAttribute(members[sub], path, sub); err != nil {
				return err
			}
		}
	}
	return nil
}

var coreContextURL = regexp.MustCompile(`^https://uri\.etsi\.org/ngsi-ld/v1/ngsi-ld-core-context(-v1\.\d+)?\.jsonld$`)

func isCore(context any) bool {
	url, _ := context.(string)
	return coreContextURL.MatchString(url)
}

// inBroker returns a context as a broker applies it: with the core context last,
// whether or not it is named. Contexts are only ever compared in this form, so the
// core's place can be taken by the terms that give an entity its structure.
func inBroker(context []any) []any {
	const ns = "https://uri.etsi.org/ngsi-ld/"
	core := object{"@vocab": ns + "default-context/", "id": "@id", "type": "@type"}
	for term, kind := range map[string]string{
		"object": "@id", "datasetId": "@id", "vocab": "@vocab", "objectType": "@vocab", "json": "@json",
		"value": "@none", "unitCode": "@none", "observedAt": "@none", "location": "@none", "coordinates": "@none",
	} {
		core[term] = object{"@id": ns + term, "@type": kind}
	}
	return append(slices.DeleteFunc(slices.Clone(context), isCore), core)
}

package translate

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/policy/translate/internal/tree"
)

// Labels of these forms say what a resource's name and place cannot.
const (
	kindLabel = "ngsi-ld:"
	nameLabel = "ngsi-ld:name="
)

const (
	ownAPI = "Ncounterfoil"
	// jsonLDDescriptor is JSON-LD's number among the formats of a semantic descriptor.
	jsonLDDescriptor = "7"
	bookkeeping      = "NGSI-LD has no place for this attribute of a oneM2M resource"
)

// children returns the resources of one type within another.
func (j *job) children(v *tree.Value, short string) []*tree.Value {
	all := append(v.Get("m2m:"+short).Items(), v.Get(short).Items()...)
	return slices.DeleteFunc(all, func(child *tree.Value) bool { return !j.is(child, tree.Object, "a resource") })
}

// levels returns the names in a resource's address.
func levels(address string) []string {
	address, _, _ = strings.Cut(address, "?")
	names := strings.FieldsFunc(address, func(r rune) bool { return r == '/' })
	if n := len(names); n > 0 && slices.Contains([]string{"la", "latest", "ol", "oldest"}, names[n-1]) {
		return names[:n-1]
	}
	return names
}

// fromEnd returns a level of an address, where the last is 1.
func fromEnd(place []string, n int) string {
	if n > len(place) {
		return ""
	}
	return place[len(place)-n]
}

// bindingTopic is one of oneM2M's own on MQTT, which names two parties and no container.
var bindingTopic = regexp.MustCompile(`(?i)(?:^|/)oneM2M/(?:reg_)?(?:req|resp)/`)

func (j *job) readM2M(root *tree.Value) {
	place := levels(j.Topic)
	if bindingTopic.MatchString(j.Topic) {
		place = nil
	}
	for _, v := range root.Items() {
		j.resourceM2M(v, place)
	}
}

// resourceM2M reads a resource, or what wraps one. The place is its parent's address, if that is known.
func (j *job) resourceM2M(v *tree.Value, place []string) {
	if !j.is(v, tree.Object, "a oneM2M body") {
		return
	}
	if content := v.Get("pc"); content != nil { // A request or a response.
		if to := levels(v.Get("to").Text()); len(to) > 1 {
			place = to
		}
		j.loseOthers(v, envelope, "pc", "to")
		j.resourceM2M(content, place)
		return
	}
	found := false
	for _, m := range v.Members() {
		short := strings.TrimPrefix(m.Name, "m2m:")
		if !slices.Contains([]string{"ae", "cnt", "cin", "sgn", "agn", "rqp", "rsp", "cb"}, short) {
			j.lose(m.Value, "only AEs, containers and content instances are translated")
			continue
		}
		for _, inner := range m.Value.Items() {
			if found = true; !j.is(inner, tree.Object, "a resource") {
				return
			}
			switch short {
			case "ae":
				j.applicationM2M(inner)
			case "cnt":
				j.entityM2M(inner, fromEnd(place, 1))
			case "cin":
				j.loneInstanceM2M(inner, place)
			case "sgn":
				j.notificationM2M(inner, place)
			default:
				j.resourceM2M(inner, place)
			}
		}
	}
	if !found {
		j.fail(v, "expected m2m:ae, m2m:cnt or m2m:cin, or a notification, request or response that holds one")
	}
}

func (j *job) notificationM2M(v *tree.Value, place []string) {
	event := v.Get("nev", "m2m:nev")
	if event.Get("rep", "m2m:rep") == nil {
		j.fail(v, "the notification holds no resource, in nev and rep")
		return
	}
	if subscription := levels(v.Get("sur").Text()); len(subscription) > 2 {
		place = subscription[:len(subscription)-1]
	}
	j.loseOthers(v, envelope, "nev", "m2m:nev", "sur")
	j.loseOthers(event, envelope, "rep", "m2m:rep")
	j.resourceM2M(event.Get("rep", "m2m:rep"), place)
}

func (j *job) applicationM2M(v *tree.Value) {
	containers := j.children(v, "cnt")
	if len(containers) == 0 {
		j.fail(v, "an AE is only a type of entity, and this one holds no container; retrieve it with its children (rcn=4)")
	}
	n := j.notesM2M(nil, v, inAttribute)
	for _, a := range n.attributes {
		j.lose(a.at, "an AE is a type of entity, which has no attributes")
	}
	read := []string{"rn", "ty", "lbl", "cnt", "m2m:cnt", "smd", "m2m:smd"}
	if v.Get("api").Text() == ownAPI {
		read = append(read, "api", "rr")
	}
	j.loseOthers(v, bookkeeping, read...)
	typ := cmp.Or(n.name, j.need(v, "an AE's name", "rn"))
	for _, container := range containers {
		j.entityM2M(container, typ)
	}
}

var containerMembers = []string{"rn", "ty", "lbl", "cnt", "m2m:cnt", "cin", "m2m:cin", "smd", "m2m:smd"}

func (j *job) entityM2M(v *tree.Value, typ string) {
	n := j.notesM2M(nil, v, inEntity)
	e, target := j.entityFor(cmp.Or(n.name, j.need(v, "a container's name", "rn")), typ, v)
	e.attributes = append(e.attributes, n.attributes...)
	j.loseOthers(v, bookkeeping, containerMembers...)
	for _, instance := range j.children(v, "cin") {
		if a := j.instanceM2M(e, instance, notes{name: cmp.Or(target.Attribute, "reading"), kind: n.kind}); a != nil {
			j.record(e, target, a)
		}
	}
	for _, container := range j.children(v, "cnt") {
		for _, a := range j.containerM2M(e, container) {
			j.record(e, target, a)
		}
	}
}

func (j *job) loneInstanceM2M(v *tree.Value, place []string) {
	source, name := fromEnd(place, 2), fromEnd(place, 1)
	if source == "" {
		source = v.Get("pi").Text()
	}
	e, target := j.entityFor(source, fromEnd(place, 3), v)
	if a := j.instanceM2M(e, v, notes{name: cmp.Or(name, target.Attribute, "reading")}); a != nil {
		j.record(e, target, a)
	}
}

// containerM2M returns a sub-container's readings.
func (j *job) containerM2M(e *entity, v *tree.Value) (all []*attribute) {
	n := j.notesM2M(e, v, inAttribute)
	n.name = cmp.Or(n.name, j.need(v, "a container's name", "rn"))
	instances := j.children(v, "cin")
	if len(instances) == 0 {
		j.lose(v, "the container has no content instance, and an attribute needs a value")
		return nil
	}
	j.loseOthers(v, bookkeeping, containerMembers...)
	for _, inner := range j.children(v, "cnt") {
		for _, a := range j.containerM2M(e, inner) {
			n.attributes = append(n.attributes, j.fit(a, inAttribute))
		}
	}
	for _, instance := range instances {
		if a := j.instanceM2M(e, instance, n); a != nil {
			all = append(all, a)
		}
	}
	return all
}

func (j *job) instanceM2M(e *entity, v *tree.Value, container notes) *attribute {
	own, value := j.notesM2M(e, v, inAttribute), j.contentM2M(v)
	if !j.spend(v, len(container.name)) {
		return nil
	}
	a := &attribute{container.name, cmp.Or(own.kind, container.kind, guessKind("", value)), value, own.attributes, v}
	j.share(a, container.attributes)
	read := []string{"ty", "lbl", "con", "cnf", "cs", "smd", "m2m:smd"}
	if created := v.Get("ct"); created != nil && a.find(observedAt) == nil {
		instant, ok := inUTC(created.Text())
		if !ok {
			j.fail(created, "%.60q is not a time like 20310304T143000", created.Literal())
		}
		a.nested, read = append(a.nested, bareText(observedAt, instant, created)), append(read, "ct")
	}
	j.loseOthers(v, bookkeeping, read...)
	if a.kind == dateTime {
		j.is(value, tree.Text, "a time")
	}
	if j.checked(a); a.kind == relationship {
		e.link(a)
	}
	return a
}

// contentM2M decodes content as its cnf says: a media type, a colon, and 0 if it is not in base64.
func (j *job) contentM2M(instance *tree.Value) *tree.Value {
	content, info := instance.Get("con"), instance.Get("cnf")
	if content == nil {
		j.fail(instance, `a content instance needs "con"`)
	}
	if content.Kind() != tree.Text {
		return content
	}
	parts := append(strings.Split(strings.ToLower(info.Text()), ":"), "0")
	media, _, _ := strings.Cut(parts[0], ";")
	isJSON, data := strings.HasSuffix(media, "json"), []byte(content.Text())
	if !isJSON && media != "" && !strings.HasPrefix(media, "text/plain") {
		j.lose(info, "the content is carried as it is written, without its media type")
		return content
	}
	if parts[1] != "0" {
		var err error
		if data, err = base64.StdEncoding.DecodeString(content.Text()); err != nil || !utf8.Valid(data) {
			j.fail(content, "cnf says that this is text in base64, and it is not")
		}
	}
	if !isJSON {
		return tree.String(string(data))
	}
	value, err := tree.Parse(data, content, &j.budget)
	if err != nil {
		j.fail(content, "cnf says that this is JSON: %v", err)
	}
	return value
}

// notes are what a resource's labels and semantic descriptors say of it.
type notes struct {
	name, kind string
	attributes []*attribute
}

var (
	kindMark  = regexp.MustCompile(`^(?i:ngsi-?ld[:/])?(?i:type[:=])?(\w+)$`)
	pairLabel = regexp.MustCompile(`^([^=]+)=(.+)$|^([\pL\pN_-]+):([^/].*)$`)
	rdfMark   = regexp.MustCompile(`ngsi-?ld[:/#]Relationship\b`)
)

func kindNamed(name string) string {
	for kind := range valueNames {
		if strings.EqualFold(name, kind) {
			return kind
		}
	}
	return map[string]string{dateTime: dateTime}[name]
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil && utf8.ValidString(plain) {
		return plain
	}
	return text
}

// notesM2M takes no entity for a resource that is above attributes.
func (j *job) notesM2M(e *entity, v *tree.Value, l level) (n notes) {
	others := tree.New(tree.List)
	for _, label := range v.Get("lbl").Items() {
		j.is(label, tree.Text, "a label")
		name, isName := strings.CutPrefix(label.Text(), nameLabel)
		mark, pair := kindMark.FindStringSubmatch(label.Text()), pairLabel.FindStringSubmatch(label.Text())
		switch {
		case isName:
			n.name = unescape(name)
		case mark != nil && kindNamed(mark[1]) != "":
			n.kind = kindNamed(mark[1])
		case pair != nil:
			a := &attribute{name: unescape(pair[1] + pair[3]), kind: property, value: tree.String(unescape(pair[2] + pair[4])), at: label}
			n.attributes = append(n.attributes, j.fit(a, l))
		default:
			others.Add("", label)
		}
	}
	if len(others.Items()) > 0 {
		n.attributes = append(n.attributes, &attribute{name: "labels", kind: property, value: others, at: v.Get("lbl")})
	}
	for _, descriptor := range j.children(v, "smd") {
		j.descriptorM2M(cmp.Or(e, new(entity)), descriptor, l, &n)
	}
	return n
}

// descriptorM2M reads one in JSON-LD as part of an attribute. In other RDF it finds only the mark of a relationship.
func (j *job) descriptorM2M(e *entity, v *tree.Value, l level, n *notes) {
	described := v.Get("dsp")
	if described.Kind() == tree.Text {
		data, err := base64.StdEncoding.DecodeString(described.Text())
		if err != nil {
			data = []byte(described.Text())
		}
		if described, _ = tree.Parse(data, described, &j.budget); described == nil && rdfMark.Match(data) {
			n.kind = relationship
		}
	}
	if described.Kind() != tree.Object {
		j.lose(v, "of a semantic descriptor that is not a JSON-LD object, only the mark of a relationship is read")
		return
	}
	j.loseOthers(v, bookkeeping, "rn", "ty", "dsp", "dcrp")
	rest := tree.New(tree.Object)
	for _, m := range described.Members() {
		switch kind := kindNamed(strings.TrimPrefix(m.Value.Text(), kindLabel)); {
		case (m.Name == "type" || m.Name == "@type") && kind != "":
			n.kind = kind
		case m.Name == "@context" && j.impliedContext(m.Value):
		case slices.Contains(l.taken, m.Name) || strings.HasPrefix(m.Name, "@"):
			j.lose(m.Value, "a semantic descriptor can give only a type of attribute, and nested attributes")
		default:
			rest.Add(m.Name, m.Value)
		}
	}
	n.attributes = append(n.attributes, j.membersLD(e, rest, l)...)
}

// siblings gives resources their names, which have few characters and must differ.
type siblings map[string]int

var notInResourceName = regexp.MustCompile(`^[^A-Za-z0-9]|[^A-Za-z0-9._-]`)

// resource starts one. If its name cannot be the exact one, a label has that.
func (s siblings) resource(wanted, exact string, labels ...*tree.Value) *tree.Value {
	stem := notInResourceName.ReplaceAllString(wanted, "x")
	if slices.Contains([]string{"", "la", "ol", "latest", "oldest"}, stem) {
		stem += "x"
	}
	name := stem
	for s[name] > 0 {
		s[stem]++
		name = stem + "-" + strconv.Itoa(s[stem])
	}
	if s[name] = 1; name != exact {
		labels = append(labels, tree.String(nameLabel+escape(exact, "")))
	}
	return withList(tree.New(tree.Object).Add("rn", tree.String(name)), "lbl", labels)
}

func withList(object *tree.Value, name string, items []*tree.Value) *tree.Value {
	if len(items) > 0 {
		object.Add(name, tree.ListOf(items...))
	}
	return object
}

func (j *job) writeM2M() *tree.Value {
	var types []string
	containers, names := map[string][]*tree.Value{}, map[string]siblings{}
	for _, e := range j.entities {
		if names[e.typ] == nil {
			types, names[e.typ] = append(types, e.typ), siblings{}
		}
		labels, rest := labelsM2M(e.attributes)
		container := names[e.typ].resource(strings.ReplaceAll(fromURI(e.typ, e.id), ":", "_"), e.name(), labels...)
		containers[e.typ] = append(containers[e.typ], withList(container, "m2m:cnt", j.containersM2M(e, rest)))
	}
	var all []*tree.Value
	applications := siblings{}
	for _, typ := range types {
		ae := applications.resource(typ, typ).Add("api", tree.String(ownAPI)).Add("rr", tree.Scalar(tree.Bool, "false"))
		all = append(all, tree.New(tree.Object).Add("m2m:ae", withList(ae, "m2m:cnt", containers[typ])))
	}
	j.several = false
	return j.oneOrList(all)
}

// labelsM2M writes members such as unitCode as labels, and returns the other attributes.
func labelsM2M(attributes []*attribute) (labels []*tree.Value, rest []*attribute) {
	for _, a := range attributes {
		if a.kind == bare && a.value.Kind() == tree.Text {
			labels = append(labels, tree.String(a.name+"="+escape(a.value.Text(), "")))
		} else {
			rest = append(rest, a)
		}
	}
	return labels, rest
}

func (j *job) containersM2M(e *entity, attributes []*attribute) (all []*tree.Value) {
	names := siblings{}
	for _, series := range j.series(attributes) {
		var marks, instances, inner []*tree.Value
		kind := cmp.Or(series[0].kind, property)
		if kind != property {
			marks = append(marks, tree.String(kindLabel+kind))
		}
		for _, a := range series {
			labels, nested := labelsM2M(a.nested)
			if own := cmp.Or(a.kind, property); own != kind || len(marks) == 0 && own != guessKind("", a.value) {
				labels = append(labels, tree.String(kindLabel+own))
			}
			content, info := e.plain(a), "text/plain:0"
			if content.Kind() != tree.Text {
				content, info = tree.String(string(embed(content))), "application/json:0"
			}
			instance := withList(tree.New(tree.Object).Add("cnf", tree.String(info)).Add("con", content), "lbl", labels)
			// A content instance holds no container, so what differs between readings goes in a descriptor.
			if len(series) == 1 {
				inner = j.containersM2M(e, nested)
			} else if len(nested) > 0 {
				described := embed(j.addLD(tree.New(tree.Object).Add("@context", tree.String(coreContext)), nested))
				instance.Add("m2m:smd", tree.ListOf(tree.New(tree.Object).Add("rn", tree.String("nested")).
					Add("dcrp", tree.Scalar(tree.Number, jsonLDDescriptor)).Add("dsp", tree.String(base64.StdEncoding.EncodeToString(described)))))
			}
			instances = append(instances, instance)
		}
		container := names.resource(series[0].name, series[0].name, marks...)
		all = append(all, withList(withList(container, "m2m:cin", instances), "m2m:cnt", inner))
	}
	return all
}

// embed writes JSON that goes within a string. One that is cut short is over the result's limit too.
func embed(v *tree.Value) []byte {
	data, _ := v.JSON(MaxResult)
	return data
}

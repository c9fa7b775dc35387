package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/api"
)

// recall prints the state at a past moment.
func (c *queryCmd) recall(a *app, q api.Query) error {
	name, zone := cmp.Or(q.Subject, q.Member), c.Select.Window.Zone
	if len(q.Values()) > min(len(name), 1) || c.Limit != nil {
		return errors.New("a past state can be narrowed only by one of --member and --subject")
	}
	at, err := zone.parse("--as-of", c.AsOf)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	state, err := client.StateAt(a.context(), api.Moment{Index: c.After, Time: at}, name)
	if err != nil {
		return err
	}
	a.sayf("as of %s (%s), when the log had %d entries", zone.stamp(state.Time), zone, state.Size)
	if c.Format == "jsonl" {
		err = a.printJSONLine(state)
	} else {
		err = a.printSheet(c.Format, stateSheet(state, zone))
	}
	if err == nil && len(state.Members) == 0 {
		a.sayf("found no such member then")
		return errNo
	}
	return err
}

func stateSheet(state *api.State, zone timeZone) sheet {
	s := sheet{columns: []string{"what", "id", "whose", "standing", "detail"}}
	add := func(what string, id any, whose, standing string, details ...string) {
		details = slices.DeleteFunc(details, func(d string) bool { return d == "" })
		s.rows = append(s.rows, []any{what, id, whose, standing, strings.Join(details, "; ")})
	}
	for _, m := range state.Members {
		var attributes []string
		for _, name := range slices.Sorted(maps.Keys(m.Attributes)) {
			attributes = append(attributes, name+"="+m.Attributes[name])
		}
		add("member", m.Name, "", string(m.Status), labelled("roles", m.Roles...), labelled("attributes", attributes...))
	}
	for _, subject := range state.Subjects {
		if member, _, own := strings.Cut(subject.Name, "/"); own {
			add("subject", subject.Name, member, "", labelled("roles", subject.Roles...), labelled("scope", subject.Scope...))
		}
	}
	for _, k := range state.Keys {
		var purposes []string
		for _, p := range k.Purposes {
			purposes = append(purposes, string(p))
		}
		add("key", k.ID.String(), k.Subject, k.Standing, labelled("for", purposes...), labelled("until", zone.stamp(k.NotAfter)),
			labelled("now known to be compromised since", zone.stamp(k.CompromisedSince)))
	}
	for _, g := range state.Agreements {
		version := ""
		if g.Version > 0 {
			version = fmt.Sprintf("version %d, in entry %d", g.Version, g.Entry)
		}
		standing := string(g.State)
		if g.Barred != "" {
			standing += ", barred"
		}
		add("agreement", g.ID, g.Provider, standing, labelled("to", g.Consumer), version, labelled("topics", g.Topics...),
			labelled("until", zone.stamp(g.Ends)), g.Barred)
	}
	return s
}

// labelled lists values after a label, or returns "" if there are none.
func labelled(label string, values ...string) string {
	if list := strings.Join(values, ", "); list != "" {
		return label + " " + list
	}
	return ""
}

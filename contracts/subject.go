package contracts

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// A Subject is a device, agent or person of a member, or the member itself.
type Subject struct {
	Name string `json:"name"`
	// Roles are the member's own word, and count only under its name.
	Roles []string `json:"roles,omitempty"`
	// Scope lists the topic patterns that the subject may sign for and log.
	// Empty means no limit. It never gives a right to sign for another member.
	Scope []string `json:"scope,omitempty"`
}

// Subject returns a subject that has been set or given a key.
func (v View) Subject(name string) (Subject, bool) { return load[Subject](v, atSubject(name)) }

// Subjects returns a member's subjects by name, beginning with the member itself.
func (v View) Subjects(member string) []Subject {
	own, exists := v.Subject(member)
	if !exists {
		return nil
	}
	return append([]Subject{own}, loadAll[Subject](v, atSubject(member+"/"))...)
}

// SetSubject replaces a subject's roles, its scope or both, and creates the subject
// if it is new. It needs an admin of the subject's member.
//
// A nil list is kept as it is, and an empty one is cleared. So an admin never has
// to sign what a node says that the subject has now.
type SetSubject struct {
	Subject string   `json:"subject"`
	Roles   []string `json:"roles,omitzero"`
	// Scope holds patterns in MQTT's spelling, such as "factory/press-7/#".
	Scope []string `json:"scope,omitzero"`
}

// Type implements [Body].
func (SetSubject) Type() string { return "set-subject" }

func (s SetSubject) check() error {
	if err := topic.CheckSubject(s.Subject); err != nil {
		return err
	}
	if s.Subject == topic.Owner(s.Subject) {
		return fmt.Errorf("%s is a member, whose roles the consortium certifies; name a subject such as %s/press-7", s.Subject, s.Subject)
	}
	return cmp.Or(CheckRoles(s.Roles), checkSet("scope patterns", s.Scope, MaxScope, checkPattern))
}

func checkPattern(pattern string) error {
	canonical, err := topic.ParsePattern(pattern)
	if err == nil && canonical != pattern {
		return fmt.Errorf("pattern %q must be spelt %q", pattern, canonical)
	}
	return err
}

func (s SetSubject) apply(d *draft, by Caller) Code {
	if code := by.administers(s.Subject); code != OK {
		return code
	}
	was, exists := d.Subject(s.Subject)
	next := Subject{Name: s.Subject, Roles: replaced(was.Roles, s.Roles), Scope: replaced(was.Scope, s.Scope)}
	if exists && slices.Equal(next.Roles, was.Roles) && slices.Equal(next.Scope, was.Scope) {
		return CodeNoChange
	}
	d.put(atSubject(s.Subject), next)
	return OK
}

func replaced(present, given []string) []string {
	if given == nil {
		return present
	}
	return sorted(given)
}

package topic

import (
	"fmt"
	"regexp"
	"strings"
)

// Limits on names, in bytes.
const (
	MaxMember  = 63
	MaxSubject = 255
)

// Names are ASCII so that no two of them look alike, and a member's is lower
// case so that it survives host names and case-blind file systems.
var (
	memberName  = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)
	subjectPath = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:-]*(/[A-Za-z0-9][A-Za-z0-9_.:-]*)*$`)
)

// CheckMember reports why name cannot name a member, a node or a ledger.
func CheckMember(name string) error {
	if len(name) > MaxMember {
		return fmt.Errorf("the name has %d bytes; the limit is %d", len(name), MaxMember)
	}
	if !memberName.MatchString(name) {
		return fmt.Errorf("name %q must be lower-case letters, digits, - and _, and begin with a letter or digit", name)
	}
	return nil
}

// CheckSubject reports why name cannot name a subject: member/path, or the
// member alone, which is the subject of its admin keys.
func CheckSubject(name string) error {
	if len(name) > MaxSubject {
		return fmt.Errorf("the subject has %d bytes; the limit is %d", len(name), MaxSubject)
	}
	member, path, hasPath := strings.Cut(name, "/")
	if err := CheckMember(member); err != nil {
		return fmt.Errorf("subject %q must begin with its member: %w", name, err)
	}
	if hasPath && !subjectPath.MatchString(path) {
		return fmt.Errorf("subject %q must be member/name, each part made of letters, digits and _ . : - and beginning with a letter or digit", name)
	}
	return nil
}

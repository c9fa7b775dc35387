package login

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/counterfoil/counterfoil/internal/disk"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Limits on a password file and on what it holds, in bytes.
const (
	MaxFile     = 64 << 20
	MaxUser     = 255
	MaxPassword = 1024
)

const fileHeader = "# Counterfoil passwords, version 1: hash, subject, user name\n"

// A User is a line of a password file.
type User struct {
	Subject string
	Hash    Hash
}

// Users are a password file's lines, by user name.
type Users map[string]User

// Set adds or replaces a user.
func (u Users) Set(name string, user User) error {
	if name == "" || len(name) > MaxUser || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || name != strings.TrimSpace(name) {
		return fmt.Errorf("a user name is 1 to %d bytes of printable text, with no space at either end", MaxUser)
	}
	if strings.Contains(name, "/") && name != user.Subject {
		// It would take that name from a subject that logs in with a token.
		return fmt.Errorf("the user name %q has a slash, so it can only stand for the subject of that name", name)
	}
	if err := topic.CheckSubject(user.Subject); err != nil {
		return err
	}
	if _, _, err := user.Hash.split(); err != nil {
		return err
	}
	u[name] = user
	return nil
}

// ReadUsers reads a password file.
func ReadUsers(path string) (Users, error) {
	text, err := textfile.Read(path, MaxFile)
	if err != nil {
		return nil, err
	}
	users, err := parseUsers(string(text))
	if err != nil {
		return nil, fmt.Errorf("%s:%w", path, err)
	}
	return users, nil
}

func parseUsers(text string) (Users, error) {
	users := Users{}
	for i, line := range strings.Split(text, "\n") {
		hash, rest := firstWord(line)
		if hash == "" || hash[0] == '#' {
			continue
		}
		subject, name := firstWord(rest)
		_, repeated := users[name]
		err := users.Set(name, User{subject, Hash(hash)})
		if repeated {
			err = errors.New("this user name is listed twice")
		}
		if err != nil {
			return nil, fmt.Errorf("%d: %w", i+1, err)
		}
	}
	return users, nil
}

func firstWord(s string) (word, rest string) {
	s = strings.TrimSpace(s)
	if end := strings.IndexFunc(s, unicode.IsSpace); end >= 0 {
		return s[:end], strings.TrimSpace(s[end:])
	}
	return s, ""
}

// Write replaces the file at path, which only its owner can then read.
func (u Users) Write(path string) error { return disk.Replace(path, u.text(), 0o600) }

func (u Users) text() []byte {
	text := []byte(fileHeader)
	for _, name := range slices.Sorted(maps.Keys(u)) {
		text = fmt.Appendf(text, "%s %s %s\n", u[name].Hash, u[name].Subject, name)
	}
	return text
}

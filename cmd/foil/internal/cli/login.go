package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/policy/login"
)

type brokerTokenCmd struct {
	Broker   string        `required:"" placeholder:"NAME" help:"The broker's name, as its backend's settings give it."`
	ValidFor time.Duration `default:"5m" placeholder:"DURATION" help:"How long it can open connections; an hour at most."`
}

func (*brokerTokenCmd) Help() string {
	return `Signs with --key and asks no node. Use the token as the password, with the key's subject as the user name. It is good at that broker and nowhere else.

Example:

	foil broker token --broker mq.example --key press-7.key`
}

func (c *brokerTokenCmd) Run(a *app) error {
	signer, err := a.signer()
	if err != nil {
		return err
	}
	token, err := login.Token(signer, c.Broker, c.ValidFor)
	if err != nil {
		return err
	}
	return a.result(map[string]string{"token": token}, "%s", token)
}

type brokerPasswordCmd struct {
	Set    passwordSetCmd    `cmd:"" help:"Give a device a password."`
	Import passwordImportCmd `cmd:"" help:"Take over RabbitMQ's own users, with their passwords."`
	Remove passwordRemoveCmd `cmd:"" help:"Take a password away."`
	List   passwordListCmd   `cmd:"" help:"List who has a password."`
}

type passwordFileFlag struct {
	File string `required:"" placeholder:"FILE" help:"The backend's password file."`
}

// change edits the file, which is made if it is missing. Commands that run at
// once take turns, so that neither undoes the other.
func (f passwordFileFlag) change(edit func(login.Users) error) error {
	lock := flock.New(f.File + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	users, err := login.ReadUsers(f.File)
	if errors.Is(err, fs.ErrNotExist) {
		users, err = login.Users{}, nil
	}
	if err == nil {
		err = edit(users)
	}
	if err != nil {
		return err
	}
	return users.Write(f.File)
}

type passwordSetCmd struct {
	passwordFileFlag
	User    string `placeholder:"NAME" help:"The name that the device logs in with, if that is not its subject."`
	From    string `placeholder:"FILE" help:"Read the password from this file, or - for the standard input."`
	Subject string `arg:"" help:"The subject that the device is on the ledger."`
}

func (*passwordSetCmd) Help() string {
	return `Without --from, makes a random password and prints it, this once. The file keeps only a hash, and the ledger nothing. A running backend sees the change at once.

Example:

	foil broker password set --file passwords factory/meter-3
	foil broker password set --file passwords --user meter --from old.txt factory/meter-4`
}

func (c *passwordSetCmd) Run(a *app) error {
	result := struct {
		User     string `json:"user"`
		Subject  string `json:"subject"`
		Password string `json:"password,omitzero"`
	}{User: c.User, Subject: c.Subject}
	if c.User == "" {
		result.User = c.Subject
	}
	var hash login.Hash
	if c.From == "" {
		result.Password, hash = login.NewPassword()
	} else {
		password, err := c.read(a)
		if err != nil {
			return err
		}
		hash = login.HashPassword(password)
	}
	err := c.change(func(users login.Users) error {
		return users.Set(result.User, login.User{Subject: c.Subject, Hash: hash})
	})
	if err != nil {
		return err
	}
	a.sayf("the user %s now logs in as %s", result.User, c.Subject)
	if c.From != "" && !a.JSON {
		return nil
	}
	return a.result(result, "%s", result.Password)
}

func (c *passwordSetCmd) read(a *app) (string, error) {
	data, err := a.read(c.From, login.MaxPassword)
	if err != nil {
		return "", err
	}
	if data, err = textfile.Clean(data); err != nil {
		return "", inFile(c.From, err)
	}
	password := strings.TrimRight(string(data), "\n")
	if password == "" || strings.Contains(password, "\n") {
		return "", inFile(c.From, errors.New("it must hold the password, on one line"))
	}
	return password, nil
}

type passwordRemoveCmd struct {
	passwordFileFlag
	User string `arg:"" help:"The user's name."`
}

func (*passwordRemoveCmd) Help() string {
	return `Example:

	foil broker password remove --file passwords factory/meter-3`
}

func (c *passwordRemoveCmd) Run(a *app) error {
	err := c.change(func(users login.Users) error {
		if _, listed := users[c.User]; !listed {
			return withStatus(statusNo, fmt.Errorf("%s has no user %q", c.File, c.User))
		}
		delete(users, c.User)
		return nil
	})
	if err != nil {
		return err
	}
	return a.result(map[string]string{"removed": c.User}, "removed %s", c.User)
}

type passwordListCmd struct{ passwordFileFlag }

func (*passwordListCmd) Help() string {
	return `Example:

	foil broker password list --file passwords`
}

func (c *passwordListCmd) Run(a *app) error {
	users, err := login.ReadUsers(c.File)
	if err != nil {
		return err
	}
	var listed []map[string]string
	var rows [][]string
	for _, name := range slices.Sorted(maps.Keys(users)) {
		listed = append(listed, map[string]string{"user": name, "subject": users[name].Subject})
		rows = append(rows, []string{name, users[name].Subject})
	}
	if a.JSON {
		return a.printJSON(listed)
	}
	return a.table([]string{"USER", "SUBJECT"}, rows)
}

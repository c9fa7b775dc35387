package cli

import (
	"errors"
	"fmt"

	"github.com/counterfoil/counterfoil/internal/strictjson"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/policy/login"
)

type passwordImportCmd struct {
	passwordFileFlag
	Member      string `required:"" placeholder:"MEMBER" help:"The member whose devices they are."`
	Definitions string `arg:"" help:"The output of rabbitmqctl export_definitions, or - for the standard input."`
}

func (*passwordImportCmd) Help() string {
	return `The user NAME becomes the subject MEMBER/NAME, and keeps its name and password, so no device changes. Users with tags, such as administrators, are left to RabbitMQ. Once RabbitMQ's own copy of a user is deleted, the ledger's policies govern it.

Example:

	rabbitmqctl export_definitions users.json
	foil broker password import --file passwords --member factory users.json`
}

type rabbitUser struct {
	Name      string `json:"name"`
	Hash      string `json:"password_hash"`
	Algorithm string `json:"hashing_algorithm"`
	// Tags are a list, or in older exports one string.
	Tags any `json:"tags"`
}

func (u rabbitUser) tagged() bool {
	list, _ := u.Tags.([]any)
	text, _ := u.Tags.(string)
	return len(list) > 0 || text != ""
}

func (u rabbitUser) addTo(users login.Users, subject string) error {
	if u.Algorithm != "rabbit_password_hashing_sha256" || u.Hash == "" {
		return errors.New("it has no password hashed with SHA-256; use `foil broker password set`")
	}
	hash, err := login.RabbitMQHash(u.Hash)
	if err != nil {
		return err
	}
	imported := login.User{Subject: subject, Hash: hash}
	if old, listed := users[u.Name]; listed && old != imported {
		return errors.New("the file has another user of this name; remove that first")
	}
	return users.Set(u.Name, imported)
}

func (c *passwordImportCmd) read(a *app) ([]rabbitUser, error) {
	data, err := a.read(c.Definitions, login.MaxFile)
	if err != nil {
		return nil, err
	}
	var definitions struct {
		Users []rabbitUser `json:"users"`
	}
	if data, err = textfile.Clean(data); err == nil {
		err = strictjson.UnmarshalOpen(data, &definitions)
	}
	if err == nil && len(definitions.Users) == 0 {
		err = errors.New("it lists no users; export the whole broker's definitions, not one virtual host's")
	}
	return definitions.Users, inFile(c.Definitions, err)
}

func (c *passwordImportCmd) Run(a *app) error {
	if err := topic.CheckMember(c.Member); err != nil {
		return fmt.Errorf("--member: %w", err)
	}
	exported, err := c.read(a)
	if err != nil {
		return err
	}
	type result struct {
		User    string `json:"user"`
		Subject string `json:"subject,omitzero"`
		Result  string `json:"result"`
	}
	var results []result
	var rows [][]string
	var failed error
	err = c.change(func(users login.Users) error {
		for _, u := range exported {
			r := result{u.Name, c.Member + "/" + u.Name, "imported"}
			if u.tagged() {
				r = result{User: u.Name, Result: "left: it has tags"}
			} else if err := u.addTo(users, r.Subject); err != nil {
				r, failed = result{User: u.Name, Result: "failed: " + err.Error()}, errNo
			}
			results, rows = append(results, r), append(rows, []string{r.User, r.Subject, r.Result})
		}
		return nil
	})
	if err != nil {
		return err
	}
	if a.JSON {
		return errors.Join(a.printJSON(results), failed)
	}
	return errors.Join(a.table([]string{"USER", "SUBJECT", "RESULT"}, rows), failed)
}

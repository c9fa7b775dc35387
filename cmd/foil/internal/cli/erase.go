package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/tap/privacy"
)

type eraseCmd struct {
	Secret secretChoice `embed:""`
}

func (*eraseCmd) Help() string {
	return `This cannot be undone. The secret is destroyed first, even if the ledger is down, and running taps stop using it at once. The act is then logged, with any earlier one that could not be. The entries stay and the log still verifies, but without the secret nobody can match them to a message or a name.

Example:

  foil erase --keyring private --person alice`
}

func (c *eraseCmd) Run(a *app) error {
	k, err := c.Secret.open()
	if err != nil {
		return err
	}
	// Settings that could never log the act are found before anything is destroyed.
	client, err := a.client()
	if err != nil {
		return err
	}
	id, missing := c.Secret.find(k)
	if missing == nil {
		_, missing = k.Erase(id)
	}
	if missing != nil && !errors.Is(missing, privacy.ErrNoSecret) {
		return missing
	}
	erasures, err := k.Erasures()
	if err != nil {
		return err
	}
	erasures = slices.DeleteFunc(erasures, func(e privacy.Erasure) bool { return e.Index != 0 && e.ID != id })
	if len(erasures) == 0 {
		return explainNoSecret(missing)
	}
	err = errors.Join(logErasures(a, client, k, erasures), printErasures(a, k, erasures))
	if err != nil && missing != nil {
		a.sayf("warning: %v", explainNoSecret(missing))
	}
	// Logging an earlier erasure does not make this one a success.
	return cmp.Or(err, explainNoSecret(missing))
}

func logErasures(a *app, client *api.Client, k *privacy.Keyring, erasures []privacy.Erasure) error {
	for i, e := range erasures {
		if e.Index != 0 {
			continue
		}
		ack, err := client.Submit(a.context(), contracts.Erase{Secret: e.ID})
		// An earlier attempt got through, and its answer was lost.
		if refusal, ok := errors.AsType[*contracts.Refusal](err); ok && refusal.Code == contracts.CodeAlreadyErased && ack != nil {
			err = nil
		}
		if err != nil {
			return fmt.Errorf("secret %s is destroyed, but the act is not logged: %w\nto log it, run this again with --id %[1]s", e.ID, err)
		}
		erasures[i].Index = ack.Index
		if err := k.MarkLogged(e.ID, ack.Index); err != nil {
			return err
		}
	}
	return nil
}

func printErasures(a *app, k *privacy.Keyring, erasures []privacy.Erasure) error {
	remains := whatRemains(k, erasures)
	if a.JSON {
		return a.printJSON(map[string]any{"erased": erasures, "remains": remains})
	}
	for _, e := range erasures {
		if e.Index == 0 {
			a.printf("erased secret %s; not yet logged", e.ID)
		} else {
			a.printf("erased secret %s; logged as entry %d", e.ID, e.Index)
		}
	}
	a.printf("What remains:")
	for _, text := range remains {
		a.printf("  - %s", text)
	}
	return nil
}

func whatRemains(k *privacy.Keyring, erasures []privacy.Erasure) []string {
	remains := []string{
		"the entries, which still count as one group: their times, observer, the secret's id and the topic levels that were not keyed",
		"for signed messages, the signer's key and subject, run and sequence number; and a hash by which a holder of the message can find its entry",
	}
	if k.PlainDigests() {
		remains = append(remains, "plain digests and sizes, wherever a rule has plain_digest")
	}
	for _, e := range erasures {
		if e.Exported {
			remains = append(remains, fmt.Sprintf("an exported copy of secret %s, which works until its holder destroys it", e.ID))
		}
	}
	return append(remains,
		"any backup or snapshot of the keyring, and what the disk keeps of an overwritten file",
		"entries that were logged before the rule, or by an observer without this keyring",
		"the person's entries under another secret: another spelling of the name, or a topic on which a rule hides it or gives the secret to someone else",
		"any binding key or MQTT filter that names the person, in a tap's settings and the bound.json in its directory",
		"the messages themselves, wherever brokers and subscribers keep them",
	)
}

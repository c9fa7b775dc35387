package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api"
)

type statusCmd struct{}

func (statusCmd) Help() string {
	return `Shows the view of the first node in --url that answers. The exit status is 0 if that node could get a write acknowledged, 1 if it could not, and 3 if none answers.

Example:

	foil status --url https://node.factory.example:26601`
}

func (statusCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	status, err := client.Status(a.context())
	if err != nil {
		return err
	}
	if a.JSON {
		err = a.printJSON(status)
	} else {
		err = a.printStatus(status, time.Now())
	}
	if err == nil && !status.Ready {
		return errNo
	}
	return err
}

func (a *app) printStatus(s *api.Status, now time.Time) error {
	longest, validators, connected := s.Size, 0, 0
	for _, n := range s.Nodes {
		longest = max(longest, n.Size)
		if n.Validator {
			validators++
			if n.Connected {
				connected++
			}
		}
	}
	checkpoint := "none yet"
	if c := s.Checkpoint; c.Size > 0 {
		checkpoint = fmt.Sprintf("%d entries, signed %s, root %x", c.Size, ago(c.Time, now), c.Root[:])
	}
	err := a.table(nil, [][]string{
		{"ledger", s.Ledger},
		{"node", fmt.Sprintf("%s at %s is %s", cmp.Or(s.Node, "the node"), s.URL, readiness(s))},
		{"validators", fmt.Sprintf("%d of %d connected; a write needs %d", connected, validators, validators*2/3+1)},
		{"checkpoint", checkpoint},
		{"log", fmt.Sprintf("%d entries, block %d, rules version %d, %d bytes waiting", s.Size, s.Height, s.Rules, s.PoolBytes)},
	})
	if err != nil {
		return err
	}
	var rows [][]string
	for _, n := range s.Nodes {
		link, lag := "down", ""
		if n.Connected {
			link, lag = "up", strconv.FormatUint(longest-n.Size, 10)
		}
		rows = append(rows, []string{n.Name, n.Member, nodeKind(n.Validator), link, lag, ago(n.Signed, now)})
	}
	a.printf("")
	return a.table([]string{"NODE", "MEMBER", "ROLE", "LINK", "LAG", "SIGNED"}, rows)
}

func readiness(s *api.Status) string {
	switch {
	case s.Ready:
		return "ready"
	case s.CatchingUp:
		return "not ready: catching up"
	case s.Node == "":
		return "not ready: it is not on the roster"
	}
	return "not ready: too few validators are taking part"
}

// ago is empty for the zero time.
func ago(t, now time.Time) string {
	if t.IsZero() {
		return ""
	}
	return max(now.Sub(t), 0).Round(time.Second).String() + " ago"
}

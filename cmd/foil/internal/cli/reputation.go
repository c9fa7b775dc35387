package cli

import (
	"fmt"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

type rateCmd struct {
	ID     uint64 `arg:"" help:"The id of a concluded agreement or contract."`
	Stars  int    `arg:"" help:"From 1, the worst, to 5."`
	Member string `placeholder:"MEMBER" help:"Whom to rate, if there are several other parties."`
	Note   string `placeholder:"TEXT" help:"One line, which every member can read for ever."`
}

func (*rateCmd) Help() string {
	return `Needs an admin key of a party. Each party rates each other party once, and cannot change it.

Example:

	foil rate 42 5 --note "complete and on time"`
}

func (c *rateCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	ack, err := client.Submit(a.context(), contracts.Rate{Deal: c.ID, Member: c.Member, Stars: c.Stars, Note: c.Note})
	if err != nil {
		return err
	}
	return a.result(ack, "rated %d with %s in entry %d", c.ID, counted(c.Stars, "star"), ack.Index)
}

type reputationCmd struct {
	Member string `arg:"" optional:"" help:"The default is every member, without the ratings."`
}

func (*reputationCmd) Help() string {
	return `A score is from 0 to 1000, and 500 with no ratings. Confidence is the share of it that rests on ratings. One member's score is computed here from the ratings shown.

Example:

	foil reputation carrier`
}

func (c *reputationCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	if c.Member == "" {
		return listReputations(a, client)
	}
	r, err := client.Reputation(a.context(), c.Member)
	if err != nil {
		return err
	}
	err = a.result(r, "%s scores %d of 1000 with %d%% confidence, from %s by %s, at %s",
		r.Member, r.Score, r.Confidence, counted(r.Count, "rating"), counted(r.Raters, "member"), stamp(r.At))
	if err != nil || a.JSON || r.Count == 0 {
		return err
	}
	var rows [][]string
	for _, rating := range r.Ratings {
		rows = append(rows, []string{
			fmt.Sprint(rating.Index), stamp(rating.Time), rating.By, fmt.Sprint(rating.Deal), fmt.Sprint(rating.Stars), fmt.Sprint(rating.Weight(r.At)), rating.Note,
		})
	}
	return a.table([]string{"ENTRY", "TIME", "BY", "FOR", "STARS", "WEIGHT", "NOTE"}, rows)
}

func listReputations(a *app, client *api.Client) error {
	all, err := client.Reputations(a.context())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(all)
	}
	var rows [][]string
	for _, r := range all {
		rows = append(rows, []string{r.Member, fmt.Sprint(r.Score), fmt.Sprint(r.Confidence, "%"), fmt.Sprint(r.Count), fmt.Sprint(r.Raters)})
	}
	return a.table([]string{"MEMBER", "SCORE", "CONFIDENCE", "RATINGS", "RATERS"}, rows)
}

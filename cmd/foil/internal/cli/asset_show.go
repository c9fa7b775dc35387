package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

func describePosition(p *contracts.Position) string {
	switch {
	case p == nil:
		return ""
	case p.Latitude == nil || p.Longitude == nil:
		return p.Place
	}
	return strings.TrimSpace(fmt.Sprintf("%s %.6f,%.6f", p.Place, float64(*p.Latitude)/1e6, float64(*p.Longitude)/1e6))
}

func describeObservation(o contracts.Observation) string {
	parts := []string{describePosition(o.Position), o.Note}
	if !o.At.IsZero() {
		parts = append(parts, "as of "+stamp(o.At))
	}
	if o.Document != (contracts.Digest{}) {
		parts = append(parts, digestText(o.Document))
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

func assetStatus(asset contracts.Asset) string {
	switch {
	case asset.Retired != 0:
		return "retired"
	case asset.Release != nil && time.Now().Before(asset.Release.Expires):
		return "released-to:" + asset.Release.To
	}
	return "held"
}

type assetListCmd struct {
	Holder string `placeholder:"MEMBER" help:"List only those that this member holds now."`
}

func (*assetListCmd) Help() string {
	return `An auditor sees every asset.

Example:

	foil asset list --holder carrier`
}

func (c *assetListCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	all, err := gathered(client.Assets(a.context()))
	if err != nil {
		return err
	}
	all = slices.DeleteFunc(all, func(asset contracts.Asset) bool {
		return c.Holder != "" && (asset.Holder != c.Holder || asset.Retired != 0)
	})
	if a.JSON {
		return a.printJSON(all)
	}
	var rows [][]string
	for _, asset := range all {
		rows = append(rows, []string{asset.ID, asset.Holder, assetStatus(asset), describePosition(asset.Position)})
	}
	return a.table([]string{"ASSET", "HOLDER", "STATUS", "POSITION"}, rows)
}

type assetShowCmd struct {
	Asset assetArg `embed:""`
}

func (*assetShowCmd) Help() string {
	return `This is the node's word. "foil asset custody" proves the changes of holder.

Example:

	foil asset show factory/pallet-17`
}

func (c *assetShowCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	asset, err := client.Asset(a.context(), c.Asset.ID)
	if err != nil {
		return err
	}
	events, err := gathered(client.AssetEvents(a.context(), c.Asset.ID))
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(map[string]any{"asset": asset, "events": events})
	}
	rows := [][]string{
		{"asset", asset.ID}, {"description", asset.Description}, {"attributes", strings.Join(attributePairs(asset.Attributes), ", ")},
		{"holder", asset.Holder}, {"status", assetStatus(*asset)}, {"position", describePosition(asset.Position)}, {"position at", stamp(asset.PositionAt)},
	}
	for _, e := range events {
		did := []string{stamp(e.Time), e.Subject, e.Action, e.Event}
		if e.From != "" && e.To != "" {
			did = append(did, e.From, "->", e.To)
		}
		line := strings.Join(strings.Fields(strings.Join(did, " ")), " ")
		rows = append(rows, []string{fmt.Sprint("entry ", e.Index), strings.TrimSuffix(line+": "+describeObservation(e.Observation), ": ")})
	}
	return a.table(nil, rows)
}

type assetCustodyCmd struct {
	Asset assetArg `embed:""`
}

func (*assetCustodyCmd) Help() string {
	return `Every signature shown is proved against the trust file. That none is left out is the node's word.

Example:

	foil asset custody factory/pallet-17`
}

func (c *assetCustodyCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	chain, err := client.Custody(a.context(), c.Asset.ID)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(chain)
	}
	var rows [][]string
	for i, h := range chain {
		add := func(action string, s *api.CustodySignature) {
			if s != nil {
				rows = append(rows, []string{h.Holder, action, stamp(s.Time), s.Subject, fmt.Sprint(s.Index), describeObservation(s.Observation)})
			}
		}
		began, ended := "received", "released"
		if i == 0 {
			began = "registered"
		}
		if i == len(chain)-1 {
			ended = "retired"
		}
		add(began, &h.Began)
		add(ended, h.Ended)
	}
	return a.table([]string{"HOLDER", "ACTION", "TIME", "SIGNER", "ENTRY", "OBSERVED"}, rows)
}

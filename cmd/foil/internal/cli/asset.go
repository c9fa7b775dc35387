package cli

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/contracts"
)

type assetCmd struct {
	Register assetRegisterCmd `cmd:"" help:"Register an asset that your member holds."`
	Record   assetRecordCmd   `cmd:"" help:"Log an asset's position, or an event."`
	Release  assetReleaseCmd  `cmd:"" help:"Sign the handover of an asset to another member."`
	Receive  assetReceiveCmd  `cmd:"" help:"Sign for an asset that is released to your member."`
	Cancel   assetCancelCmd   `cmd:"" help:"Withdraw or decline a release."`
	Retire   assetRetireCmd   `cmd:"" help:"End an asset's history."`
	List     assetListCmd     `cmd:"" help:"List the assets that your member holds, has held or may receive."`
	Show     assetShowCmd     `cmd:"" help:"Show an asset and its history."`
	Custody  assetCustodyCmd  `cmd:"" help:"Show an asset's chain of custody, proved."`
}

func (*assetCmd) Help() string {
	return `Any subject of the holder can record. The other changes need an admin key, or a subject with the role "custody".

Example:

	foil asset custody factory/pallet-17`
}

// assetArg is the first argument of a command about one asset.
type assetArg struct {
	ID string `arg:"" name:"asset" help:"The asset's id, such as factory/pallet-17."`
}

// observationFlags are what any statement about an asset can say.
type observationFlags struct {
	At       time.Time `placeholder:"TIME" help:"When it was so. The default is now."`
	Place    string    `placeholder:"TEXT" help:"Where the asset is, by name."`
	Position string    `placeholder:"LAT,LON" help:"Where it is, in decimal degrees. Write --position=-33.9,18.4 if it begins with a minus."`
	Note     string    `placeholder:"TEXT" help:"One line, such as its condition. The ledger keeps it for ever."`
	Document string    `placeholder:"FILE" help:"A photograph or waybill. Only its hash is logged."`
}

const maxAssetDocument = 256 << 20

func (f observationFlags) observation(a *app) (o contracts.Observation, err error) {
	o = contracts.Observation{At: f.At, Note: f.Note}
	if f.Place != "" || f.Position != "" {
		o.Position = &contracts.Position{Place: f.Place}
	}
	if f.Position != "" {
		if o.Position.Latitude, o.Position.Longitude, err = parseDegrees(f.Position); err != nil {
			return o, err
		}
	}
	if f.Document != "" {
		data, err := a.read(f.Document, maxAssetDocument)
		if err != nil {
			return o, err
		}
		o.Document = sha256.Sum256(data)
	}
	return o, nil
}

var degreesPair = regexp.MustCompile(`^\s*([-+]?\d{1,3}(?:\.\d+)?)\s*[,; ]\s*([-+]?\d{1,3}(?:\.\d+)?)\s*$`)

// parseDegrees rounds to millionths of a degree, which is about 11 cm.
func parseDegrees(text string) (latitude, longitude *int32, _ error) {
	parts := degreesPair.FindStringSubmatch(text)
	if parts == nil {
		return nil, nil, fmt.Errorf("--position %.60q must be latitude and longitude with decimal points, such as 52.3791,4.9003", text)
	}
	millionths := func(degrees string) *int32 {
		value, _ := strconv.ParseFloat(degrees, 64) // The pattern admits only numbers below 1000.
		return new(int32(math.Round(value * 1e6)))
	}
	return millionths(parts[1]), millionths(parts[2]), nil
}

// submit logs the statement that body makes of the observation.
func (f observationFlags) submit(a *app, done string, body func(*api.Client, contracts.Observation) (contracts.AssetBody, error)) error {
	seen, err := f.observation(a)
	if err != nil {
		return err
	}
	client, err := a.client()
	if err != nil {
		return err
	}
	statement, err := body(client, seen)
	if err != nil {
		return err
	}
	ack, err := client.Submit(a.context(), statement)
	if err != nil {
		return fmt.Errorf("%s: %w", statement.AssetID(), err)
	}
	return a.result(ack, "%s: %s in entry %d", statement.AssetID(), done, ack.Index)
}

type assetRegisterCmd struct {
	Asset       assetArg         `embed:""`
	Description string           `placeholder:"TEXT" help:"What it is."`
	Attr        []string         `sep:"none" placeholder:"NAME=VALUE" help:"A lasting fact, such as its serial number. May be repeated."`
	Seen        observationFlags `embed:""`
}

func (*assetRegisterCmd) Help() string {
	return `The id begins with your member's name, and stays the same whoever holds the asset.

Example:

	foil asset register factory/pallet-17 --description "40 battery packs" --place "dock 2"`
}

func (c *assetRegisterCmd) Run(a *app) error {
	attributes, err := parsePairs("--attr", c.Attr)
	if err != nil {
		return err
	}
	return c.Seen.submit(a, "registered", func(_ *api.Client, seen contracts.Observation) (contracts.AssetBody, error) {
		return contracts.RegisterAsset{Asset: c.Asset.ID, Description: c.Description, Attributes: attributes, Observation: seen}, nil
	})
}

type assetRecordCmd struct {
	Asset assetArg         `embed:""`
	Event string           `arg:"" optional:"" help:"One word for what happened, such as loaded."`
	Seen  observationFlags `embed:""`
}

func (*assetRecordCmd) Help() string {
	return `Give an event, a position or both.

Example:

	foil asset record factory/pallet-17 loaded --position 52.3791,4.9003`
}

func (c *assetRecordCmd) Run(a *app) error {
	return c.Seen.submit(a, "recorded", func(_ *api.Client, seen contracts.Observation) (contracts.AssetBody, error) {
		return contracts.RecordAsset{Asset: c.Asset.ID, Event: c.Event, Observation: seen}, nil
	})
}

type assetReleaseCmd struct {
	Asset   assetArg         `embed:""`
	To      string           `required:"" placeholder:"MEMBER" help:"The next holder."`
	Expires time.Time        `placeholder:"TIME" help:"When the release lapses, if it is not received. The default is in 7 days."`
	Seen    observationFlags `embed:""`
}

func (*assetReleaseCmd) Help() string {
	return `Your member holds the asset until the other runs "foil asset receive".

Example:

	foil asset release factory/pallet-17 --to carrier --note "seal 0815 intact"`
}

func (c *assetReleaseCmd) Run(a *app) error {
	return c.Seen.submit(a, "released to "+c.To, func(_ *api.Client, seen contracts.Observation) (contracts.AssetBody, error) {
		return contracts.ReleaseAsset{Asset: c.Asset.ID, To: c.To, Expires: c.Expires, Observation: seen}, nil
	})
}

// openRelease returns the index of the release that waits for an answer.
func openRelease(a *app, client *api.Client, id string) (uint64, error) {
	asset, err := client.Asset(a.context(), id)
	if err != nil {
		return 0, err
	}
	if asset.Release == nil {
		return 0, withStatus(statusNo, errors.New(id+" is not released to anyone; its holder, "+asset.Holder+", does that with `foil asset release`"))
	}
	return asset.Release.Index, nil
}

type assetReceiveCmd struct {
	Asset   assetArg         `embed:""`
	Release uint64           `placeholder:"INDEX" help:"The release that you have read. Without it, the open one is shown and nothing is signed."`
	Seen    observationFlags `embed:""`
}

func (*assetReceiveCmd) Help() string {
	return `Makes your member the holder. A release can be replaced at any moment, so name the one that you have read; say in --note where you differ.

Example:

	foil asset receive factory/pallet-17 --release 42 --note "one corner dented"`
}

func (c *assetReceiveCmd) Run(a *app) error {
	return c.Seen.submit(a, "received", func(client *api.Client, seen contracts.Observation) (_ contracts.AssetBody, err error) {
		named := c.Release != 0
		if !named {
			if c.Release, err = openRelease(a, client, c.Asset.ID); err != nil {
				return nil, err
			}
		}
		release, released, err := client.Release(a.context(), c.Release)
		if err != nil {
			return nil, err
		}
		if release.Asset != c.Asset.ID {
			return nil, fmt.Errorf("entry %d releases %s, not %s", c.Release, release.Asset, c.Asset.ID)
		}
		a.sayf("released by %s in entry %d. %s", released.Subject, released.Index, describeObservation(released.Observation))
		if !named {
			return nil, fmt.Errorf("nothing is signed yet: to sign for this release, run the command again with --release %d", c.Release)
		}
		return contracts.ReceiveAsset{Asset: c.Asset.ID, Release: c.Release, Observation: seen}, nil
	})
}

type assetCancelCmd struct {
	Asset assetArg `embed:""`
	Note  string   `placeholder:"TEXT" help:"Why. The ledger keeps it for ever."`
}

func (*assetCancelCmd) Help() string {
	return `Either side can. The holder stays the same.

Example:

	foil asset cancel factory/pallet-17 --note "the seal is broken"`
}

func (c *assetCancelCmd) Run(a *app) error {
	return observationFlags{}.submit(a, "release cancelled", func(client *api.Client, _ contracts.Observation) (contracts.AssetBody, error) {
		release, err := openRelease(a, client, c.Asset.ID)
		return contracts.CancelRelease{Asset: c.Asset.ID, Release: release, Note: c.Note}, err
	})
}

type assetRetireCmd struct {
	Asset assetArg         `embed:""`
	Seen  observationFlags `embed:""`
}

func (*assetRetireCmd) Help() string {
	return `This is final, and the id is never used again.

Example:

	foil asset retire factory/pallet-17 --note "shredded"`
}

func (c *assetRetireCmd) Run(a *app) error {
	return c.Seen.submit(a, "retired", func(_ *api.Client, seen contracts.Observation) (contracts.AssetBody, error) {
		return contracts.RetireAsset{Asset: c.Asset.ID, Observation: seen}, nil
	})
}

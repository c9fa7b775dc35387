package contracts

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
)

// RoleCustody lets a subject register, release, receive and retire assets for its
// member. Any of the holder's subjects can record what happens to one.
const RoleCustody = "custody"

// Limits on how long a release waits for its receiver.
const (
	DefaultReleasePeriod = 7 * 24 * time.Hour
	MaxReleasePeriod     = 366 * 24 * time.Hour
)

// An Asset is a thing that one member at a time answers for.
type Asset struct {
	// ID is spelt like a topic of the member that registered it, such as
	// "factory/pallet/17", and stays the same whoever holds it.
	ID          string            `json:"id"`
	Description string            `json:"description,omitzero"`
	Attributes  map[string]string `json:"attributes,omitempty"`
	Holder      string            `json:"holder"`
	// Holders lists, by name, every member that has held it.
	Holders []string `json:"holders"`
	// Position is the one observed last, which is not always the one logged last.
	Position   *Position `json:"position,omitzero"`
	PositionAt time.Time `json:"position_at,omitzero"`
	// Release is the newest one that is neither received nor cancelled.
	Release *AssetRelease `json:"release,omitzero"`
	// Registered and Retired are the indexes of those statements.
	Registered uint64 `json:"registered"`
	Retired    uint64 `json:"retired,omitzero"`
}

// An AssetRelease is the holder's half of a handover.
type AssetRelease struct {
	Index   uint64    `json:"index"`
	Key     pki.KeyID `json:"key"`
	To      string    `json:"to"`
	Expires time.Time `json:"expires"`
}

// Concerns reports whether a member holds or has held the asset, or is invited to.
func (a Asset) Concerns(member string, now time.Time) bool {
	return slices.Contains(a.Holders, member) || a.Release != nil && a.Release.To == member && now.Before(a.Release.Expires)
}

// A Position is a named place, a point on the Earth, or both.
type Position struct {
	Place string `json:"place,omitzero"`
	// Latitude and Longitude are WGS 84 in millionths of a degree.
	Latitude  *int32 `json:"latitude_e6,omitzero"`
	Longitude *int32 `json:"longitude_e6,omitzero"`
}

func (p *Position) check() error {
	beyond := func(e6 *int32, degrees int32) bool { return e6 != nil && (*e6 < -degrees*1e6 || *e6 > degrees*1e6) }
	switch {
	case p == nil:
		return nil
	case (p.Latitude == nil) != (p.Longitude == nil):
		return errors.New("a position needs both latitude and longitude, or neither")
	case p.Latitude == nil && p.Place == "":
		return errors.New("the position is empty")
	case beyond(p.Latitude, 90) || beyond(p.Longitude, 180):
		return errors.New("latitude must be within 90 degrees of zero, and longitude within 180")
	}
	return checkText("the place", p.Place)
}

// An Observation is what the signer of a statement says about an asset.
type Observation struct {
	// At is when it was so. The default is the ledger's time.
	At       time.Time `json:"at,omitzero"`
	Position *Position `json:"position,omitzero"`
	// Note is one line, which every node keeps for ever: name no person in it.
	Note string `json:"note,omitzero"`
	// Document is the hash of a photograph, waybill or the like, kept elsewhere.
	Document Digest `json:"document,omitzero"`
}

func (o Observation) check(asset string) error {
	return cmp.Or(checkAssetID(asset), checkTime("at", o.At), o.Position.check(), checkText("the note", o.Note))
}

func checkAssetID(id string) error {
	if topic.CheckSubject(id) != nil || id == topic.Owner(id) {
		return fmt.Errorf("asset %.80q must be spelt like a subject of the member that registers it, such as factory/pallet-17", id)
	}
	return nil
}

// An AssetEvent is one link in an asset's history.
type AssetEvent struct {
	Index   uint64    `json:"index"`
	Time    time.Time `json:"time"`
	Subject string    `json:"subject"`
	// Action is register, record, release, cancel, receive or retire.
	Action string `json:"action"`
	// Event is the signer's own name for what a record is about.
	Event string `json:"event,omitzero"`
	// From, To and Release describe the handover that the action belongs to.
	From        string      `json:"from,omitzero"`
	To          string      `json:"to,omitzero"`
	Release     uint64      `json:"release,omitzero"`
	Observation Observation `json:"observation,omitzero"`
}

const inAssets = "asset " // Asset

func inAssetEvents(id string) string { return "asset-event " + id + " " }   // AssetEvent, by index
func inCustody(id string) string     { return "asset-custody " + id + " " } // the same, but only changes of holder

// Asset returns an asset, also a retired one.
func (v View) Asset(id string) (Asset, bool) { return load[Asset](v, inAssets+id) }

// Assets returns, by id, up to limit of the assets after the given id that match.
func (v View) Assets(after string, limit int, match func(Asset) bool) []Asset {
	var page []Asset
	for key, value := range v.Scan(inAssets) {
		if len(page) >= limit {
			break
		}
		if key <= inAssets+after {
			continue
		}
		if a := decode[Asset](key, value); match(a) {
			page = append(page, a)
		}
	}
	return page
}

// AssetEvents returns up to limit of an asset's events with indexes above after.
func (v View) AssetEvents(id string, after uint64, limit int) []AssetEvent {
	return loadAfter[AssetEvent](v, inAssetEvents(id), after, limit)
}

// Custody returns an asset's registration, each receipt of it, and its retirement.
func (v View) Custody(id string) []AssetEvent { return loadAll[AssetEvent](v, inCustody(id)) }

// note adds an event to an asset's history, and writes the asset.
func (d *draft) note(a Asset, e AssetEvent, by Caller) Code {
	seen := &e.Observation
	if seen.At = seen.At.UTC(); seen.At.After(d.now.Add(MaxClockSkew)) {
		return CodeFutureObservation
	}
	if at := cmp.Or(seen.At, d.now); seen.Position != nil && !at.Before(a.PositionAt) {
		a.Position, a.PositionAt = seen.Position, at
	}
	e.Index, e.Time, e.Subject = d.index, d.now, by.Subject
	d.put(inAssets+a.ID, a)
	d.put(inAssetEvents(a.ID)+padded(d.index), e)
	if e.Action == "register" || e.Action == "receive" || e.Action == "retire" {
		d.put(inCustody(a.ID)+padded(d.index), e)
	}
	return OK
}

func (v View) liveAsset(id string) (Asset, Code) {
	a, exists := v.Asset(id)
	switch {
	case !exists:
		return a, CodeUnknownAsset
	case a.Retired != 0:
		return a, CodeAssetRetired
	}
	return a, OK
}

// heldAsset returns an asset that the caller can dispose of for its holder.
func (v View) heldAsset(id string, by Caller) (Asset, Code) {
	a, code := v.liveAsset(id)
	switch {
	case code != OK:
		return a, code
	case a.Holder != by.Member:
		return a, CodeNotHolder
	case !v.delegated(by, RoleCustody):
		return a, CodeNeedsRole
	}
	return a, OK
}

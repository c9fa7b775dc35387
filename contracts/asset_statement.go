package contracts

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/counterfoil/counterfoil/internal/topic"
)

// An AssetBody is a statement about an asset.
type AssetBody interface {
	Body
	// AssetID returns the asset's id.
	AssetID() string
}

// RegisterAsset makes the signer's member the first holder of a new asset. It
// needs an admin, or a subject with [RoleCustody].
type RegisterAsset struct {
	Asset       string            `json:"asset"`
	Description string            `json:"description,omitzero"`
	Attributes  map[string]string `json:"attributes,omitempty"`
	Observation
}

// Type implements [Body].
func (RegisterAsset) Type() string { return "register-asset" }

// AssetID implements [AssetBody].
func (r RegisterAsset) AssetID() string { return r.Asset }

func (r RegisterAsset) check() error {
	return cmp.Or(r.Observation.check(r.Asset), checkText("the description", r.Description), checkAttributes(r.Attributes))
}

func (r RegisterAsset) apply(d *draft, by Caller) Code {
	switch _, exists := d.Asset(r.Asset); {
	case topic.Owner(r.Asset) != by.Member:
		return CodeAssetNamespace
	case !d.delegated(by, RoleCustody):
		return CodeNeedsRole
	case exists:
		return CodeAssetExists
	}
	a := Asset{ID: r.Asset, Description: r.Description, Attributes: r.Attributes, Holder: by.Member, Holders: []string{by.Member}, Registered: d.index}
	return d.note(a, AssetEvent{Action: "register", To: by.Member, Observation: r.Observation}, by)
}

// RecordAsset logs a position or an event. Any subject of the holder may, so that
// a tracker needs no more power than that.
type RecordAsset struct {
	Asset string `json:"asset"`
	// Event is a label such as "loaded". It may be left out if there is a position.
	Event string `json:"event,omitzero"`
	Observation
}

// Type implements [Body].
func (RecordAsset) Type() string { return "record-asset" }

// AssetID implements [AssetBody].
func (r RecordAsset) AssetID() string { return r.Asset }

func (r RecordAsset) check() error {
	switch {
	case r.Event != "":
		return cmp.Or(r.Observation.check(r.Asset), checkLabel("the event", r.Event))
	case r.Position == nil:
		return errors.New("a record needs an event or a position")
	}
	return r.Observation.check(r.Asset)
}

func (r RecordAsset) apply(d *draft, by Caller) Code {
	a, code := d.liveAsset(r.Asset)
	switch {
	case code != OK:
		return code
	case a.Holder != by.Member:
		return CodeNotHolder
	}
	return d.note(a, AssetEvent{Action: "record", Event: r.Event, Observation: r.Observation}, by)
}

// ReleaseAsset is the holder's signature to a handover. The holder answers for
// the asset until [ReceiveAsset]. It needs an admin, or a subject with [RoleCustody].
type ReleaseAsset struct {
	Asset string `json:"asset"`
	To    string `json:"to"`
	// Expires defaults to [DefaultReleasePeriod] from now.
	Expires time.Time `json:"expires,omitzero"`
	Observation
}

// Type implements [Body].
func (ReleaseAsset) Type() string { return "release-asset" }

// AssetID implements [AssetBody].
func (r ReleaseAsset) AssetID() string { return r.Asset }

func (r ReleaseAsset) check() error {
	return cmp.Or(r.Observation.check(r.Asset), topic.CheckMember(r.To), checkTime("expires", r.Expires))
}

func (r ReleaseAsset) apply(d *draft, by Caller) Code {
	a, code := d.heldAsset(r.Asset, by)
	expires := cmp.Or(r.Expires.UTC(), d.now.Add(DefaultReleasePeriod))
	switch {
	case code != OK:
		return code
	case a.Release != nil && d.now.Before(a.Release.Expires):
		return CodeReleasePending
	case r.To == a.Holder:
		return CodeAlreadyHolder
	case !expires.After(d.now) || expires.After(d.now.Add(MaxReleasePeriod)):
		return CodeBadReleasePeriod
	}
	if code := d.checkActive(r.To); code != OK {
		return code
	}
	a.Release = &AssetRelease{Index: d.index, Key: by.Key.ID(), To: r.To, Expires: expires}
	return d.note(a, AssetEvent{Action: "release", From: a.Holder, To: r.To, Observation: r.Observation}, by)
}

// ReceiveAsset is the receiver's signature to a handover, and makes it the holder.
// It needs an admin, or a subject with [RoleCustody].
type ReceiveAsset struct {
	Asset string `json:"asset"`
	// Release is the index of the [ReleaseAsset] that the receiver has read, so that
	// another, with another account of the asset's condition, cannot take its place.
	Release uint64 `json:"release"`
	Observation
}

// Type implements [Body].
func (ReceiveAsset) Type() string { return "receive-asset" }

// AssetID implements [AssetBody].
func (r ReceiveAsset) AssetID() string { return r.Asset }

func (r ReceiveAsset) check() error { return checkAnswer(r.Asset, r.Release, r.Observation) }

func checkAnswer(asset string, release uint64, o Observation) error {
	if release == 0 {
		return errors.New("the release's number is missing")
	}
	return o.check(asset)
}

// released returns an asset whose open release is the one named.
func (d *draft) released(id string, release uint64) (Asset, Code) {
	a, code := d.liveAsset(id)
	if code == OK && (a.Release == nil || a.Release.Index != release || !d.now.Before(a.Release.Expires)) {
		code = CodeNoRelease
	}
	return a, code
}

func (r ReceiveAsset) apply(d *draft, by Caller) Code {
	a, code := d.released(r.Asset, r.Release)
	switch {
	case code != OK:
		return code
	case a.Release.To != by.Member:
		return CodeNotReceiver
	case !d.delegated(by, RoleCustody):
		return CodeNeedsRole
	case d.revoked(a.Release.Key):
		// Revocation and suspension are the remedies for a stolen key, and the
		// thief's release must not outlive them.
		return CodeSignatureVoid
	}
	if code := d.checkActive(a.Holder); code != OK {
		return code
	}
	e := AssetEvent{Action: "receive", From: a.Holder, To: by.Member, Release: r.Release, Observation: r.Observation}
	a.Holder, a.Release = by.Member, nil
	a.Holders = slices.Compact(sorted(append(a.Holders, by.Member)))
	return d.note(a, e, by)
}

// CancelRelease withdraws a release for the holder, or declines it for the
// receiver. It needs an admin, or a subject with [RoleCustody].
type CancelRelease struct {
	Asset   string `json:"asset"`
	Release uint64 `json:"release"`
	// Note is one line, which every node keeps for ever.
	Note string `json:"note,omitzero"`
}

// Type implements [Body].
func (CancelRelease) Type() string { return "cancel-release" }

// AssetID implements [AssetBody].
func (c CancelRelease) AssetID() string { return c.Asset }

func (c CancelRelease) check() error {
	return checkAnswer(c.Asset, c.Release, Observation{Note: c.Note})
}

func (c CancelRelease) apply(d *draft, by Caller) Code {
	a, code := d.released(c.Asset, c.Release)
	switch {
	case code != OK:
		return code
	case by.Member != a.Holder && by.Member != a.Release.To:
		return CodeNotHolder
	case !d.delegated(by, RoleCustody):
		return CodeNeedsRole
	}
	e := AssetEvent{Action: "cancel", From: a.Holder, To: a.Release.To, Release: c.Release, Observation: Observation{Note: c.Note}}
	a.Release = nil
	return d.note(a, e, by)
}

// RetireAsset ends an asset's history, as when it is used up or recycled. It needs
// an admin of the holder, or a subject with [RoleCustody].
type RetireAsset struct {
	Asset string `json:"asset"`
	Observation
}

// Type implements [Body].
func (RetireAsset) Type() string { return "retire-asset" }

// AssetID implements [AssetBody].
func (r RetireAsset) AssetID() string { return r.Asset }

func (r RetireAsset) check() error { return r.Observation.check(r.Asset) }

func (r RetireAsset) apply(d *draft, by Caller) Code {
	a, code := d.heldAsset(r.Asset, by)
	switch {
	case code != OK:
		return code
	case a.Release != nil && d.now.Before(a.Release.Expires):
		return CodeReleasePending
	}
	a.Retired, a.Release = d.index, nil
	return d.note(a, AssetEvent{Action: "retire", From: a.Holder, Observation: r.Observation}, by)
}

package contracts

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestAHandoverNeedsBothSignatures(t *testing.T) {
	w := newWorld(t)
	const id = "factory/pallet"
	w.register("carrier/dock")
	w.do("carrier", SetSubject{Subject: "carrier/dock", Roles: []string{RoleCustody}})
	w.do("factory", RegisterAsset{Asset: id})
	w.do("factory", RegisterAsset{Asset: id + "/lid"})
	release := ReleaseAsset{Asset: id, To: "carrier"}
	receive := func(release uint64) ReceiveAsset { return ReceiveAsset{Asset: id, Release: release} }

	withdrawn := w.do("factory", release)
	w.expect(CodeNotHolder, "carrier", RecordAsset{Asset: id, Event: "loaded"})
	w.expect(CodeReleasePending, "factory", RetireAsset{Asset: id})
	w.do("factory", CancelRelease{Asset: id, Release: withdrawn})
	lapsed := w.do("factory", release)
	w.expect(CodeNoRelease, "carrier", receive(withdrawn))
	w.wait(DefaultReleasePeriod)
	w.expect(CodeNoRelease, "carrier", receive(lapsed))
	if a, _ := w.Asset(id); a.Concerns("carrier", w.now) {
		t.Error("a lapsed release still shows the asset to its receiver")
	}

	good := w.do("factory", release)
	w.pass(Change{Suspend: "factory"})
	w.expect(CodeMemberSuspended, "carrier/dock", receive(good))
	w.pass(Change{Reinstate: "factory"})
	w.do("carrier/dock", receive(good))
	w.expect(CodeNoRelease, "carrier/dock", receive(good))
	w.expect(CodeNotHolder, "factory", ReleaseAsset{Asset: id, To: "recycler"})
	w.do("recycler", receive(w.do("carrier/dock", ReleaseAsset{Asset: id, To: "recycler"})))
	w.do("recycler", RetireAsset{Asset: id})

	var got []string
	for _, e := range w.Custody(id) {
		got = append(got, fmt.Sprintf("%s %s>%s", e.Action, e.From, e.To))
	}
	if want := []string{"register >factory", "receive factory>carrier", "receive carrier>recycler", "retire recycler>"}; !slices.Equal(got, want) {
		t.Errorf("the chain of custody is %q", got)
	}
	if events := w.AssetEvents(id, good, 2); len(events) != 2 || events[0].Release != good || events[1].To != "recycler" {
		t.Errorf("the two events after the release are %+v", events)
	}
}

func TestAnUnansweredSignatureDiesWithItsKey(t *testing.T) {
	w := newWorld(t)
	w.register("factory#stolen", PurposeAdmin)
	w.do("factory", RegisterAsset{Asset: "factory/pallet"})
	release := w.do("factory#stolen", ReleaseAsset{Asset: "factory/pallet", To: "carrier"})
	w.pass(Change{AdmitTemplate: puppetTemplate})
	o := w.puppetOffer()
	contract := w.do("factory#stolen", o)
	w.do("factory", RevokeKey{Key: idOf("factory#stolen")})
	w.expect(CodeSignatureVoid, "carrier", ReceiveAsset{Asset: "factory/pallet", Release: release})
	w.expect(CodeSignatureVoid, "recycler", JoinContract{Contract: contract, Hash: o.Hash()})
}

func TestALateReportDoesNotMoveAnAssetBack(t *testing.T) {
	w := newWorld(t)
	w.do("factory", RegisterAsset{Asset: "factory/pallet", Observation: Observation{Position: &Position{Place: "dock"}}})
	w.wait(time.Hour)
	for _, c := range []struct {
		place string
		age   time.Duration
		want  string
	}{{"road", 10 * time.Minute, "road"}, {"gate", 50 * time.Minute, "road"}, {"yard", 0, "yard"}} {
		w.do("factory", RecordAsset{Asset: "factory/pallet", Observation: Observation{At: w.now.Add(-c.age), Position: &Position{Place: c.place}}})
		if a, _ := w.Asset("factory/pallet"); a.Position.Place != c.want {
			t.Errorf("after a report from the %s, it is at the %s", c.place, a.Position.Place)
		}
	}
	for _, bad := range []*Position{nil, {}, {Latitude: new(int32(0))}, {Latitude: new(int32(90_000_001)), Longitude: new(int32(0))}} {
		if (RecordAsset{Asset: "factory/pallet", Observation: Observation{Position: bad}}).check() == nil {
			t.Errorf("position %+v passes", bad)
		}
	}
}

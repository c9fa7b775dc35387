package cli

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
)

// These are the findings that testdata/doctor.txtar cannot bring about on a real ledger.
func TestDoctorsJudgement(t *testing.T) {
	now := time.Date(2031, 3, 1, 12, 0, 0, 0, time.UTC)
	clock := func(signed time.Duration, ready bool) check {
		return judgeClock(visit{status: &api.Status{Ready: ready}, head: receipt.Checkpoint{Time: now.Add(signed)}, asked: now, answered: now.Add(20 * time.Second)})
	}
	certificate := func(from, to time.Duration) check {
		return judgeCertificate("c", &x509.Certificate{NotBefore: now.Add(from), NotAfter: now.Add(to)}, now)
	}
	late := visit{url: "a", err: &api.Problem{Status: 401, Code: "bad-token", Detail: "not valid at the node's time"}}
	sound := visit{url: "b", status: &api.Status{Ready: true, Size: 9}}
	lagging := visit{url: "c", status: &api.Status{CatchingUp: true, Size: 2}}
	const day = 24 * time.Hour
	for _, c := range []struct {
		got          check
		result, says string
	}{
		{clock(-2*time.Second, true), checkOK, "within 15s"},
		{clock(19*time.Second, true), checkOK, "within 15s"}, // The answer was slow.
		{clock(-30*time.Second, true), checkWarning, "30s ahead of"},
		{clock(50*time.Second, true), checkWarning, "30s behind"},
		{clock(-3*time.Minute, true), checkFailed, "3m0s ahead of"},
		{clock(-3*time.Minute, false), checkSkipped, "no fresh cosignatures"},
		{clock(time.Hour, false), checkFailed, "behind"},
		{judgeRefusals([]visit{{err: errors.New("down")}, late})[0], checkFailed, "set this machine's clock"},
		{judgeNodes([]visit{late, sound})[0], checkWarning, "check its clock"},
		{judgeNodes([]visit{lagging, sound})[0], checkWarning, "catching up, with 2 entries and a lag of 7"},
		{judgeRules(contracts.Version), checkOK, "knows"},
		{judgeRules(contracts.Version + 1), checkFailed, "install a newer foil"},
		{certificate(-day, 31*day), checkOK, "valid until 2031-04-01"},
		{certificate(-day, 29*day), checkWarning, "expires at 2031-03-30"},
		{certificate(-2*day, -day), checkFailed, "expired at 2031-02-28"},
		{certificate(day, 90*day), checkFailed, "not valid before"},
	} {
		if c.got.Result != c.result || !strings.Contains(c.got.String(), c.says) {
			t.Errorf("got %q, want %s with %q", c.got, c.result, c.says)
		}
	}
}

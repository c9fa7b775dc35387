//go:build linux

package faults

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// The parties, as in testdata/five.toml.
const (
	theTap      = "tap"
	theRelay    = "relay"
	theBroker   = "broker"
	theFollower = "auditor-follower-1"
)

var (
	nodeNames   = []string{"factory", "recycler", "carrier", "retailer", theFollower}
	brokerNames = []string{"rabbit-1", "rabbit-2", "rabbit-3"}
)

type kind string

const (
	kill       kind = "kill"
	powerCut   kind = "power-cut" // kill -9, which also loses what the stores had not synced
	restart    kind = "restart"   // SIGTERM
	pause      kind = "pause"     // SIGSTOP
	wipe       kind = "wipe"
	skew       kind = "skew"
	partition  kind = "partition" // Silence between these parties and the rest.
	sever      kind = "sever"     // The same, but connections are closed.
	cutLink    kind = "cut-link"  // Two nodes lose each other, and keep the rest.
	delay      kind = "delay"
	changeRole kind = "change-role" // By vote, a validator becomes a follower or the reverse.
	killBroker kind = "kill-broker" // One node of the cluster.
)

var kinds = []kind{kill, powerCut, restart, pause, wipe, skew, partition, sever, cutLink, delay, changeRole, killBroker}

type fault struct {
	kind kind
	on   []string
	by   time.Duration // Of a skew or a delay.
}

func (f fault) String() string {
	text := fmt.Sprint(f.kind, " ", strings.Join(f.on, "+"))
	if f.by != 0 {
		text += fmt.Sprint(" by ", f.by)
	}
	return text
}

// A step injects its faults together, and heals them after hold.
type step struct {
	hold   time.Duration
	faults []fault
}

func (s step) String() string { return fmt.Sprintf("%v for %v", s.faults, s.hold) }

func (s step) has(k kind) bool {
	return slices.ContainsFunc(s.faults, func(f fault) bool { return f.kind == k })
}

// tolerable reports whether the step leaves at most one node faulty, so that writes
// must go on before it is healed.
func (s step) tolerable() bool {
	faulty := map[string]bool{}
	for _, f := range s.faults {
		on := f.on
		switch {
		case f.kind == delay, f.kind == changeRole, f.kind == skew && f.by.Abs() < 5*time.Second:
			on = nil
		case f.kind == cutLink:
			on = on[:1]
		}
		for _, name := range on {
			if slices.Contains(nodeNames, name) {
				faulty[name] = true
			}
		}
	}
	return len(faulty) <= 1
}

// A planner draws steps. The seed fixes them, though not the timing of what they hit.
type planner struct {
	*rand.Rand
	// follower is empty while all five nodes validate.
	follower string
	// spared processes are not ended, and busy ones are already in this step.
	spared, busy []string
}

// shortSchedule has each kind of fault once, but for the loss of a broker's node.
// The seed casts the nodes.
func shortSchedule(seed uint64) []step {
	v := slices.Clone(nodeNames[:4])
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(v), reflect.Swapper(v))
	const hold = 500 * time.Millisecond
	return []step{
		{hold, []fault{{kind: powerCut, on: nodeNames}, {kind: kill, on: []string{theTap, theRelay}}}},
		{hold, []fault{{kind: partition, on: v[:2]}, {kind: sever, on: []string{theBroker}}}},
		{hold, []fault{{kind: wipe, on: v[:1]}, {kind: skew, on: v[1:2], by: 4 * time.Second}, {kind: delay, on: v[2:3], by: 50 * time.Millisecond}}},
		{hold, []fault{{kind: changeRole, on: []string{theFollower}}, {kind: kill, on: v[3:]}}},
		{hold, []fault{{kind: pause, on: v[1:2]}, {kind: restart, on: v[2:3]}, {kind: cutLink, on: []string{v[0], v[3]}}}},
	}
}

// soakSchedule has at least so many faults, and every kind. A process that is often
// killed can hide a leak. So after the first steps one node is never ended again, and
// after a third of the faults nor are the tap and the relay.
func soakSchedule(seed uint64, faults int) []step {
	p := &planner{Rand: rand.New(rand.NewPCG(seed, 1)), follower: theFollower}
	steps := []step{
		{p.hold(), []fault{{kind: powerCut, on: nodeNames}}},
		{p.hold(), []fault{{kind: kill, on: append([]string{theTap, theRelay}, nodeNames...)}}},
	}
	p.spared = p.pick(1, nodeNames)
	var deck []kind
	for count := len(steps); count < faults; {
		if count >= faults/3 && len(p.spared) == 1 {
			p.spared = append(p.spared, theTap, theRelay)
		}
		s := step{hold: p.hold()}
		p.busy = nil
		for range 1 + p.IntN(3) {
			if len(deck) == 0 {
				deck = append([]kind{kill, powerCut, partition}, kinds...)
				p.Shuffle(len(deck), reflect.Swapper(deck))
			}
			f, ok := p.fault(deck[0], s)
			if !ok {
				break
			}
			deck, s.faults = deck[1:], append(s.faults, f)
		}
		steps, count = append(steps, s), count+len(s.faults)
	}
	return steps
}

// hold is sometimes long enough for connections to be given up, and blocks pruned.
func (p *planner) hold() time.Duration {
	if p.IntN(8) == 0 {
		return 12 * time.Second
	}
	return time.Duration(2+p.IntN(25)) * 100 * time.Millisecond
}

// pick returns up to n of the names, and none that is in any of the other lists.
func (p *planner) pick(n int, names []string, except ...[]string) []string {
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(slices.Concat(except...), name) })
	p.Shuffle(len(names), reflect.Swapper(names))
	return names[:min(n, len(names))]
}

func (p *planner) fault(k kind, s step) (f fault, ok bool) {
	// Two wiped validators or two false clocks are beyond what is promised.
	if s.has(k) {
		return f, false
	}
	f.kind = k
	processes := append([]string{theTap, theRelay}, nodeNames...)
	few := []int{1, 1, 1, 2, 2, 4}[p.IntN(6)]
	switch k {
	case kill, restart:
		f.on = p.pick(few, processes, p.busy, p.spared)
	case powerCut:
		f.on = p.pick(few, nodeNames, p.busy, p.spared)
	case wipe:
		f.on = p.pick(1, nodeNames, p.busy, p.spared)
	case pause:
		f.on = p.pick(few, processes, p.busy)
	case skew:
		f.on, f.by = p.pick(1, nodeNames, p.busy), []time.Duration{4 * time.Second, time.Minute, time.Hour}[p.IntN(3)]*time.Duration(1-2*p.IntN(2))
	case partition, sever:
		return fault{k, p.pick(1+p.IntN(3), append(processes, theBroker)), 0}, true
	case cutLink:
		return fault{k, p.pick(2, nodeNames), 0}, true
	case delay:
		return fault{k, p.pick(1+p.IntN(2), append(processes, theBroker)), time.Duration(1+p.IntN(6)) * 50 * time.Millisecond}, true
	case killBroker:
		return fault{k, p.pick(1, brokerNames), 0}, true
	case changeRole:
		if f.on, p.follower = []string{p.follower}, ""; f.on[0] == "" {
			f.on = p.pick(1, nodeNames)
			p.follower = f.on[0]
		}
		return f, true
	}
	p.busy = append(p.busy, f.on...)
	return f, len(f.on) > 0
}

func TestSchedules(t *testing.T) {
	for seed := range uint64(200) {
		steps, count := soakSchedule(seed, faultsPerSeed), 0
		if !reflect.DeepEqual(steps, soakSchedule(seed, faultsPerSeed)) || reflect.DeepEqual(steps, soakSchedule(seed+1, faultsPerSeed)) {
			t.Fatalf("seed %d does not fix a schedule of its own", seed)
		}
		for _, s := range steps {
			count += len(s.faults)
		}
		for _, k := range kinds {
			has := func(s step) bool { return s.has(k) }
			if count < faultsPerSeed || !slices.ContainsFunc(steps, has) || k != killBroker && !slices.ContainsFunc(shortSchedule(seed), has) {
				t.Fatalf("seed %d has %d faults, or none of the kind %s", seed, count, k)
			}
		}
	}
}

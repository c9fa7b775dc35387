package server

import (
	"slices"
	"time"
	_ "time/tzdata" // A node's machine may have no zones of its own.

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/textfile"
)

const (
	maxBuckets = 1000
	// usualBuckets is the most that a step of the node's choice gives.
	usualBuckets = 100

	day = 24 * time.Hour
)

// A step is a length on the clock that divides a day, or one of the calendar.
type step struct {
	name         string
	clock        time.Duration
	days, months int
}

// roundSteps are those that have names, or that the node may choose, shortest first.
var roundSteps = []step{
	{name: "second", clock: time.Second}, {name: "5s", clock: 5 * time.Second}, {name: "15s", clock: 15 * time.Second},
	{name: "minute", clock: time.Minute}, {name: "5m", clock: 5 * time.Minute}, {name: "15m", clock: 15 * time.Minute},
	{name: "hour", clock: time.Hour}, {name: "3h", clock: 3 * time.Hour}, {name: "6h", clock: 6 * time.Hour},
	{name: "day", days: 1}, {name: "week", days: 7}, {name: "month", months: 1}, {name: "year", months: 12},
}

func parseStep(text string) (step, error) {
	// A word is not a length, and leaves this zero.
	length, _ := textfile.ParseDuration(text)
	named := slices.IndexFunc(roundSteps, func(s step) bool {
		return s.name == text || length != 0 && length == s.clock+time.Duration(s.days)*day
	})
	switch {
	case named >= 0:
		return roundSteps[named], nil
	case length < time.Second || length%time.Second != 0 || day%length != 0:
		return step{}, badRequest("step: %q is not second, minute, hour, day, week, month, year or a time that divides a day, such as 15m", text)
	}
	return step{name: text, clock: length}, nil
}

// floor returns when the bucket that holds t begins. Weeks begin on Monday.
func (s step) floor(t time.Time) time.Time {
	year, month, date := t.Date()
	switch {
	case s.months > 0:
		return textfile.Midnight(year, month-(month-1)%time.Month(s.months), 1, t.Location())
	case s.days > 0:
		return textfile.Midnight(year, month, date-(int(t.Weekday())+6)%s.days, t.Location())
	}
	_, offset := t.Zone()
	ahead := time.Duration(offset) * time.Second
	return t.Add(ahead).Truncate(s.clock).Add(-ahead)
}

// after returns when the next bucket begins. Where the clocks change, one is longer
// or shorter than the rest.
func (s step) after(start time.Time) time.Time {
	if s.clock == 0 {
		year, month, date := start.Date()
		return textfile.Midnight(year, month+time.Month(s.months), date+s.days, start.Location())
	}
	next := start.Add(s.clock)
	if aligned := s.floor(next.Add(s.clock / 2)); aligned.After(start) {
		return aligned
	}
	return next
}

// buckets covers a period, or reports that it takes more than limit.
func (s step) buckets(since, until time.Time, limit int) (buckets []api.Bucket, ok bool) {
	buckets = []api.Bucket{}
	for start := s.floor(since); since.Before(until) && start.Before(until); start = s.after(start) {
		if len(buckets) == limit {
			return nil, false
		}
		buckets = append(buckets, api.Bucket{Start: start, End: s.after(start)})
	}
	return buckets, true
}

// divide returns a period's buckets, with nothing counted yet.
func divide(since, until time.Time, stepName, zoneName string) (api.Counts, error) {
	zone, err := time.LoadLocation(zoneName)
	if err != nil || zone == time.Local {
		return api.Counts{}, badRequest("zone: %q is not the name of a time zone, such as UTC or Europe/Berlin", zoneName)
	}
	// RFC 3339 has no way to write a bucket beyond these.
	if since.Year() < 1900 || until.Year() > 9000 {
		return api.Counts{}, badRequest("since and until must lie in the years 1900 to 9000")
	}
	steps, limit := roundSteps, usualBuckets
	if stepName != "" {
		asked, err := parseStep(stepName)
		if err != nil {
			return api.Counts{}, err
		}
		steps, limit = []step{asked}, maxBuckets
	}
	for _, s := range steps {
		if buckets, ok := s.buckets(since.In(zone), until, limit); ok {
			return api.Counts{Step: s.name, Zone: zone.String(), Buckets: buckets}, nil
		}
	}
	return api.Counts{}, tooWide("that time takes more than %d buckets; give a longer step or a shorter time", limit)
}

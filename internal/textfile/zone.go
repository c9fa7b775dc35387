package textfile

import (
	"fmt"
	"strings"
	"time"
)

// ParseTimeIn is like [ParseTime], but takes a time that names no zone to be in the
// given one. It refuses a time of day that the zone's clocks skip or show twice.
func ParseTimeIn(s string, zone *time.Location) (time.Time, error) {
	read, err := ParseTime(s)
	if err != nil {
		return read, err
	}
	text := strings.ToUpper(strings.Join(strings.Fields(s), " "))
	clock := clockPart.FindStringSubmatch(text)
	if _, err := time.Parse("20060102T150405Z0700", text); err == nil || unixTime.MatchString(text) || clock != nil && strings.ContainsAny(clock[2], "+-ZT") {
		return read, nil
	}
	if clock == nil {
		return Midnight(read.Year(), read.Month(), read.Day(), zone).UTC(), nil
	}
	var moments []time.Time
	for _, near := range []time.Time{read.Add(-day), read.Add(day)} {
		_, offset := near.In(zone).Zone()
		t := read.Add(-time.Duration(offset) * time.Second)
		if _, then := t.In(zone).Zone(); then == offset {
			moments = append(moments, t)
		}
	}
	switch {
	case len(moments) == 0:
		return time.Time{}, fmt.Errorf("there is no %.60q in %s, whose clocks skip it", s, zone)
	case !moments[0].Equal(moments[len(moments)-1]):
		return time.Time{}, fmt.Errorf("%.60q is ambiguous: the clocks of %s show it twice; add %s or %s",
			s, zone, moments[0].In(zone).Format("-07:00"), moments[1].In(zone).Format("-07:00"))
	}
	return moments[0], nil
}

// Midnight returns a day's first moment, also where the clocks skip 00:00. A month or
// date that is out of range carries over, as in [time.Date].
func Midnight(year int, month time.Month, date int, zone *time.Location) time.Time {
	t := time.Date(year, month, date, 0, 0, 0, 0, zone)
	if t.Hour() > 12 {
		_, t = t.ZoneBounds()
	}
	return t
}

// ParseMonth reads a month such as 2027-03 or March 2027, and returns its first
// moment in a zone and that of the next.
func ParseMonth(s string, zone *time.Location) (from, until time.Time, err error) {
	for _, layout := range []string{"2006-1", "2006/1", "1/2006", "1.2006", "Jan 2006", "January 2006"} {
		if t, err := time.Parse(layout, strings.Join(strings.Fields(s), " ")); err == nil {
			return Midnight(t.Year(), t.Month(), 1, zone).UTC(), Midnight(t.Year(), t.Month()+1, 1, zone).UTC(), nil
		}
	}
	return from, until, fmt.Errorf("%.60q is not a month; write it like 2027-03 or March 2027", s)
}

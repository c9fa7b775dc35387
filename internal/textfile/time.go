package textfile

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	// clockPart finds the time of day, and what follows it, after a date.
	clockPart   = regexp.MustCompile(`^(.*?)(?:T|,? |, ?)(\d{1,2}:\d\d.*)$`)
	numericDate = regexp.MustCompile(`^(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(\d{4})$`)
	unixTime    = regexp.MustCompile(`^@?(\d{10}|\d{13})$`)

	dateLayouts = []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "20060102",
		"2 Jan 2006", "2 January 2006", "2-Jan-2006", "Mon, 2 Jan 2006", "Monday, 2 January 2006",
		"Jan 2, 2006", "January 2, 2006", "Jan 2 2006", "January 2 2006", "Monday, January 2, 2006",
	}
	clockLayouts = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM"}
	zoneLayouts  = []string{"", "Z07:00", "Z0700", "Z07"}
)

// ParseTime reads a date, with or without a time of day, and returns it in UTC.
//
// It takes ISO 8601, dates with the month's name, 31.12.2027, and Unix seconds
// or milliseconds. With no zone a time is in UTC, so that a file means the same
// on every machine. It refuses 03/04/2027, two-digit years and zones such as
// CST, which different people read differently.
func ParseTime(s string) (time.Time, error) {
	text := strings.ToUpper(strings.Join(strings.Fields(s), " "))
	if m := unixTime.FindStringSubmatch(text); m != nil {
		n, _ := strconv.ParseInt(m[1], 10, 64) // At most 13 digits.
		if len(m[1]) == 10 {
			n *= 1000
		}
		return time.UnixMilli(n).UTC(), nil
	}
	if t, err := time.Parse("20060102T150405Z0700", text); err == nil {
		return t.UTC(), nil
	}
	date, clock := text, "00:00"
	if m := clockPart.FindStringSubmatch(text); m != nil {
		date, clock = m[1], m[2]
	}
	date, ok := yearFirst(date)
	if !ok {
		return time.Time{}, fmt.Errorf("the date %.60q is ambiguous: day or month could come first; write it as YYYY-MM-DD", s)
	}
	clock = strings.NewReplacer(" ", "", "UTC+", "+", "UTC-", "-", "GMT+", "+", "GMT-", "-", "UTC", "Z", "GMT", "Z").Replace(clock)
	for _, dateLayout := range dateLayouts {
		for _, clockLayout := range clockLayouts {
			for _, zoneLayout := range zoneLayouts {
				if t, err := time.Parse(dateLayout+" "+clockLayout+zoneLayout, date+" "+clock); err == nil {
					return t.UTC(), nil
				}
			}
		}
	}
	return time.Time{}, fmt.Errorf("%.60q is not a time; write it like 2027-03-31, 2027-03-31 14:30 (UTC) or 2027-03-31T14:30:00+02:00", s)
}

// yearFirst reorders a numeric date that ends in its year, and reports false
// if that takes a guess. Nobody who writes dots puts the month first.
func yearFirst(date string) (string, bool) {
	m := numericDate.FindStringSubmatch(date)
	if m == nil {
		return date, true
	}
	day, _ := strconv.Atoi(m[1])
	month, _ := strconv.Atoi(m[3])
	switch {
	case m[2] == "." || day > 12 || day == month:
	case month > 12:
		day, month = month, day
	default:
		return "", false
	}
	return fmt.Sprintf("%s-%d-%d", m[4], month, day), true
}

const day = 24 * time.Hour

var (
	durationTerm = regexp.MustCompile(`^(\d+(?:\.\d+)?|\.\d+) ?([a-zµ]+),? ?`)
	isoDuration  = regexp.MustCompile(`^p((?:[\d.]+[wd])*)(?:t((?:[\d.]+[hms])+))?$`)

	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond,
		"ms": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
		"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
		"y": 365 * day, "year": 365 * day, "years": 365 * day,
	}
)

// ParseDuration reads a length of time such as 90s, 1h30m, "2 weeks" or PT15M.
// A day is 24 hours and a year 365 days. It refuses months, negative lengths
// and numbers other than 0 that have no unit.
func ParseDuration(s string) (time.Duration, error) {
	text := strings.ToLower(strings.Join(strings.Fields(s), " "))
	if text == "0" {
		return 0, nil
	}
	if m := isoDuration.FindStringSubmatch(text); m != nil {
		text = m[1] + m[2]
	} else if strings.HasSuffix(strings.TrimSpace(s), "M") && !strings.Contains(text, "h") {
		return 0, fmt.Errorf("%.60q is ambiguous: write min for minutes, or give months in days", s)
	}
	var total time.Duration
	for {
		m := durationTerm.FindStringSubmatch(text)
		if m == nil || durationUnits[m[2]] == 0 {
			return 0, fmt.Errorf("%.60q is not a length of time; give a number and a unit, like 500ms, 90s, 15m, 12h, 30d or 1y", s)
		}
		number, _ := strconv.ParseFloat(m[1], 64) // Too large gives infinity, refused below.
		term := math.Round(number * float64(durationUnits[m[2]]))
		if term+float64(total) >= float64(290*365*day) {
			return 0, fmt.Errorf("%.60q is too long; the limit is 290 years", s)
		}
		total += time.Duration(term)
		if text = text[len(m[0]):]; text == "" {
			return total, nil
		}
	}
}

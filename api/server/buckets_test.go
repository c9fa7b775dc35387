package server

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestBucketsFollowTheCalendar(t *testing.T) {
	for _, c := range []struct{ zone, step, since, until, want string }{
		{"UTC", "", "2031-03-01T00:00:00Z", "2031-04-01T00:00:00Z", "31 of day from 2031-03-01T00:00:00Z"},
		{"UTC", "", "2031-03-01T10:07:00Z", "2031-03-02T10:07:00Z", "97 of 15m from 2031-03-01T10:00:00Z"},
		{"UTC", "1d", "2031-03-01T10:00:00Z", "2031-03-01T11:00:00Z", "1 of day from 2031-03-01T00:00:00Z: 24h"},
		{"UTC", "week", "2031-03-16T10:00:00Z", "2031-03-18T00:00:00Z", "2 of week from 2031-03-10T00:00:00Z: 168h 168h"},
		{"UTC", "month", "2032-01-31T00:00:00Z", "2032-03-01T00:00:00Z", "2 of month from 2032-01-01T00:00:00Z: 744h 696h"},
		{"UTC", "year", "2032-06-30T00:00:00Z", "2032-07-01T00:00:00Z", "1 of year from 2032-01-01T00:00:00Z: 8784h"},
		{"Asia/Kolkata", "hour", "2031-03-01T00:00:00Z", "2031-03-01T01:00:00Z", "2 of hour from 2031-03-01T05:00:00+05:30: 1h 1h"},
		// The clocks go forward, back, and forward at midnight.
		{"Europe/Berlin", "day", "2024-03-30T12:00:00Z", "2024-04-01T12:00:00Z", "3 of day from 2024-03-30T00:00:00+01:00: 24h 23h 24h"},
		{"Europe/Berlin", "hour", "2024-10-27T00:00:00Z", "2024-10-27T03:00:00Z", "3 of hour from 2024-10-27T02:00:00+02:00: 1h 1h 1h"},
		{"Europe/Berlin", "6h", "2024-10-26T22:00:00Z", "2024-10-27T10:00:00Z", "2 of 6h from 2024-10-27T00:00:00+02:00: 7h 6h"},
		{"America/Santiago", "day", "2024-09-07T12:00:00Z", "2024-09-08T12:00:00Z", "2 of day from 2024-09-07T00:00:00-04:00: 24h 23h"},

		{"UTC", "7m", "2031-03-01T00:00:00Z", "2031-03-02T00:00:00Z", "divides a day"},
		{"UTC", "second", "2031-03-01T00:00:00Z", "2031-03-02T00:00:00Z", "more than 1000 buckets"},
		{"Local", "", "2031-03-01T00:00:00Z", "2031-03-02T00:00:00Z", "not the name of a time zone"},
		{"../etc/passwd", "", "2031-03-01T00:00:00Z", "2031-03-02T00:00:00Z", "not the name of a time zone"},
	} {
		since, _ := time.Parse(time.RFC3339, c.since)
		until, _ := time.Parse(time.RFC3339, c.until)
		counts, err := divide(since, until, c.step, c.zone)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprintf("%d of %s from %s:", len(counts.Buckets), counts.Step, counts.Buckets[0].Start.Format(time.RFC3339))
			for _, b := range counts.Buckets {
				got += fmt.Sprintf(" %gh", b.End.Sub(b.Start).Hours())
			}
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %.200s", c, got)
		}
	}
}

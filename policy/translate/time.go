package translate

import (
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// isoTime is ISO 8601, extended or, as oneM2M has it, basic.
var isoTime = regexp.MustCompile(`^(\d{4})-?(\d\d)-?(\d\d)[Tt ](\d\d):?(\d\d)(?::?(\d\d)(?:[.,](\d{1,64}))?)?(?:[Zz]|([+-]\d\d)(?::?(\d\d))?)?$`)

const wholeSeconds = "2006-01-02T15:04:05"

// parseTime keeps the fraction of a second as its digits, so that none is lost. A time with no zone is in UTC.
func parseTime(text string) (t time.Time, fraction string, ok bool) {
	m := isoTime.FindStringSubmatch(text)
	if m == nil {
		return t, "", false
	}
	for i, absent := range map[int]string{6: "00", 8: "+00", 9: "00"} {
		if m[i] == "" {
			m[i] = absent
		}
	}
	t, err := time.Parse("20060102150405-0700", strings.Join(m[1:7], "")+m[8]+m[9])
	t = t.UTC()
	return t, m[7], err == nil && t.Year() >= 0 && t.Year() <= 9999
}

func withFraction(whole, fraction string) string { return strings.TrimSuffix(whole+"."+fraction, ".") }

// inUTC spells a time as NGSI-LD demands.
func inUTC(text string) (string, bool) {
	t, fraction, ok := parseTime(text)
	if !ok {
		return "", false
	}
	return withFraction(t.Format(wholeSeconds), fraction) + "Z", true
}

// toUnix returns a time as SenML's seconds. It reports false for one so early that it would be read as relative.
func toUnix(text string) (string, bool) {
	t, fraction, ok := parseTime(text)
	return withFraction(strconv.FormatInt(t.Unix(), 10), strings.TrimRight(fraction, "0")), ok && t.Unix() >= firstAbsolute
}

// fromUnix undoes toUnix. It reports false after the year 9999.
func fromUnix(seconds *big.Rat) (string, bool) {
	whole, fraction, _ := strings.Cut(decimal(seconds), ".")
	n, err := strconv.ParseInt(whole, 10, 40)
	t := time.Unix(n, 0).UTC()
	return withFraction(t.Format(wholeSeconds), fraction) + "Z", err == nil && t.Year() <= 9999 && len(fraction) <= maxDigits
}

// decimal writes a sum of decimal numbers, which has an end.
func decimal(n *big.Rat) string {
	places, _ := n.FloatPrec()
	return n.FloatString(places)
}

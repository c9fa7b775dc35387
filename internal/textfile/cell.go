package textfile

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	// notText matches what a spreadsheet might take for a formula, number, date or truth value.
	notText = regexp.MustCompile(`(?i)^(\PL|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ ./-]*\d[\d ,./-]*$)`)
	// laterFormula would begin a cell where a spreadsheet splits at semicolons.
	laterFormula = regexp.MustCompile(`;([\s"]*[=+@-])`)
)

// Cell returns someone's text as a cell of a CSV file that stays text in a spreadsheet.
func Cell(s string) string {
	s = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
	if notText.MatchString(s) {
		s = "'" + s
	}
	if s = laterFormula.ReplaceAllString(s, ";'$1"); strings.ContainsAny(s, `",`) {
		return `"` + strings.ReplaceAll(s, `"`, `""`) + `"`
	}
	return s
}

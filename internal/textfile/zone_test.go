package textfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

func zoneNamed(t testing.TB, name string) *time.Location {
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return zone
}

func TestTimesInAZone(t *testing.T) {
	berlin := zoneNamed(t, "Europe/Berlin")
	for text, want := range map[string]string{
		"2024-03-01":              "2024-02-29 23:00:00",
		"1 July 2024, 2:30 pm":    "2024-07-01 12:30:00",
		"2024-07-01T14:30:00":     "2024-07-01 12:30:00",
		"2024-07-01 14:30 utc":    "2024-07-01 14:30:00",
		"2024-07-01T14:30:00Z":    "2024-07-01 14:30:00",
		"2024-07-01 14:30 -04:00": "2024-07-01 18:30:00",
		"20240701T143000Z":        "2024-07-01 14:30:00",
		"1719844200":              "2024-07-01 14:30:00",
		"2024-03-31 03:00":        "2024-03-31 01:00:00",
		"2024-03-31 02:30":        "whose clocks skip it",
		"2024-10-27 02:30":        "add +02:00 or +01:00",
		"03/04/2024":              "ambiguous",
	} {
		if got := fmt.Sprint(textfile.ParseTimeIn(text, berlin)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
	if got, _ := textfile.ParseTimeIn("2024-09-08", zoneNamed(t, "America/Santiago")); got.Format(time.DateTime) != "2024-09-08 04:00:00" {
		t.Errorf("a day without a midnight begins at %s", got)
	}
	for _, text := range []string{"2024-03", "march 2024", "03/2024"} {
		if from, until, err := textfile.ParseMonth(text, berlin); err != nil || from.Format(time.DateTime) != "2024-02-29 23:00:00" || until.Sub(from) != 743*time.Hour {
			t.Errorf("%s: from %s until %s, %v", text, from, until, err)
		}
	}
}

// FuzzParseTimeIn checks that UTC changes nothing.
func FuzzParseTimeIn(f *testing.F) {
	for _, seed := range []string{"2024-03-31 02:30", "31.3.2024", "2024-07-01T14:30:00+02:00", "@1719844200"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, wantErr := textfile.ParseTime(text)
		if got, err := textfile.ParseTimeIn(text, time.UTC); !got.Equal(want) || (err == nil) != (wantErr == nil) {
			t.Errorf("got %s and %v, want %s and %v", got, err, want, wantErr)
		}
	})
}

func TestCellsStayText(t *testing.T) {
	for text, want := range map[string]string{
		"factory/line": "factory/line", "=1+1": "'=1+1", "\t@A1": "' @A1", "007": "'007", "TRUE": "'TRUE", "Mar 3": "'Mar 3",
		"a;=B1": "a;'=B1", "a,\"b\"\n": `"a,""b"" "`,
	} {
		if got := textfile.Cell(text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

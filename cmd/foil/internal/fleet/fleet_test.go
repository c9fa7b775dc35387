package fleet_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/counterfoil/counterfoil/cmd/foil/internal/fleet"
)

const clean = `subject,key,not_after,roles,scope
factory/press-7,press-7.key,2031-03-31,"sensor,press",factory/press-7/#
factory/oven,oven.key,,,factory/hall 1/# | factory.oven.*
`

var cleanRows = []fleet.Row{
	{
		Subject: "factory/press-7", Key: "press-7.key", NotAfter: time.Date(2031, 3, 31, 0, 0, 0, 0, time.UTC),
		Roles: []string{"press", "sensor"}, Scope: []string{"factory/press-7/#"},
	},
	{Subject: "factory/oven", Key: "oven.key", Scope: []string{"factory/hall 1/#", "factory/oven/+"}},
}

func TestSpreadsheetForms(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(clean, ",", "\t"))
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		file  string
		lines [2]int
	}{
		"clean":        {clean, [2]int{2, 3}},
		"old Mac":      {strings.ReplaceAll(clean, "\n", "\r"), [2]int{2, 3}},
		"Unicode text": {utf16, [2]int{2, 3}},
		"German Excel": {"\uFEFFsep=;\r\nDevice list, hall 1;;;;\r\nSubject;;;;\r\n;;;;\r\nSUBJECT;Key File;Valid until (UTC);Roles;Topic scope\r\n" +
			"factory/press-7;press-7.key;31.03.2031;\"sensor;press\";factory/press-7/#\r\n;;;;\r\n\r\n" +
			"factory/oven;oven.key;;;factory/hall 1/#,factory/oven/+\r\n;;;;\r\n", [2]int{6, 9}},
		"code page and notes": {"Ger\xe4te\n,Scope,Notes,Subject,Roles,Key,Expires\n" +
			",factory/press-7/#,7\" screen \xfc,factory/press-7\u00a0,press sensor,press-7.key,3/31/2031 0:00\n" +
			",\"factory/hall 1/#\nfactory/oven/+\",, factory/oven ,-,oven.key,N/A,,\n", [2]int{3, 4}},
		"comment and repeated header": {strings.Replace(clean, "\nfactory/oven", "\n# hall 1\nsubject,key,not_after,roles,scope\nfactory/oven", 1), [2]int{2, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			table, err := fleet.Parse([]byte(c.file))
			if err != nil {
				t.Fatal(err)
			}
			want := []fleet.Row{cleanRows[0], cleanRows[1]}
			want[0].Line, want[1].Line = c.lines[0], c.lines[1]
			if !reflect.DeepEqual(table.Rows, want) {
				t.Errorf("got  %+v\nwant %+v", table.Rows, want)
			}
		})
	}
}

func TestUnreadableTables(t *testing.T) {
	for file, want := range map[string]string{
		"":                                       "no header",
		"factory/a,a.key\n":                      "no header",
		"subject,key\n,\n":                       "no rows",
		"PK\x03\x04":                             "workbook",
		"subject,key,file\na,b,c":                "two columns",
		"subject,key,scpoe\na,b,c":               `"scpoe" looks like "scope"`,
		"subject,key,Expiration date\na,b,c":     `looks like "not_after"`,
		"subject,key,Allowed topics\na,b,c":      `looks like "scope"`,
		"subject,key,notes\na,b,\"open\nc,d,e\n": "line 2",
		"subject,key,notes\na,b,7\"\nc,d,\"open\ne,f,g\n":    "line 3",
		"subject\n" + strings.Repeat("a\n", fleet.MaxRows+1): "split the file",
	} {
		if _, err := fleet.Parse([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %s", file, err, want)
		}
	}
}

func TestBadRowSpoilsNoOther(t *testing.T) {
	for row, want := range map[string]string{
		",a.key":                       "subject is empty",
		"factory/../x,a.key":           "member/name",
		"factory/a,caf\xe9.key":        "not UTF-8",
		"factory/a,a.key,03/04/2031":   "ambiguous",
		"factory/a,a.key,,,a/#/b":      "scope",
		"factory/a,a.key,,one,two,a/#": "more cells",
	} {
		table, err := fleet.Parse([]byte(strings.Replace(clean, "\n", "\n"+row+"\n", 1)))
		if err != nil || len(table.Rows) != 3 {
			t.Fatalf("%q: got %v, %v", row, table, err)
		}
		if err := table.Rows[0].Err; err == nil || !strings.Contains(err.Error(), want) || table.Rows[1].Err != nil {
			t.Errorf("%q: got %v, then %v", row, err, table.Rows[1].Err)
		}
	}
}

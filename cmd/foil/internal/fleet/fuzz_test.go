package fleet_test

import (
	"strings"
	"testing"

	"github.com/counterfoil/counterfoil/cmd/foil/internal/fleet"
	"github.com/counterfoil/counterfoil/internal/topic"
)

func FuzzParse(f *testing.F) {
	f.Add([]byte(clean))
	f.Add([]byte("\ufeffDevices\r\n\r\n" + strings.ReplaceAll(clean, ",", ";")))
	f.Add([]byte("sep=|\nSubject|Public key|note\nfactory/a|a.key|7\" screen\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		table, err := fleet.Parse(data)
		if err != nil {
			return
		}
		line := 0
		for _, row := range table.Rows {
			if row.Line <= line {
				t.Errorf("a row on line %d follows one on line %d", row.Line, line)
			}
			if line = row.Line; row.Err != nil {
				continue
			}
			if err := topic.CheckSubject(row.Subject); err != nil {
				t.Error(err)
			}
			for _, pattern := range row.Scope {
				if again, err := topic.ParsePattern(pattern); again != pattern {
					t.Errorf("the scope %q is not canonical: %v", pattern, err)
				}
			}
		}
	})
}

// Package limits holds docs/limits.md to the code, and tries inputs at and just past
// the limits that their own packages' tests leave out.
package limits

import (
	"fmt"
	"go/constant"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/testneed"
)

var (
	// limitName matches the constants that must be on the page. Others may be.
	limitName = regexp.MustCompile(`\.([mM]ax([A-Z]\w*)?|\w+(PerSecond|Burst|Limit))$`)
	// notProduct matches directories whose constants bind no user.
	notProduct = regexp.MustCompile(`^[._]|test$|^(testdata|testneed|node_modules|vendor|bench|demo|peers|faults|faultfs)$`)
)

// notLimits are named like limits, and refuse nothing that anyone can send.
var notLimits = []string{
	// They follow from limits that are on the page.
	"api/server.maxBatchBody", "api/server.maxStatementBody", "chain/entry.MaxPackedBytes", "contracts.MaxTx",
	"cmd/foil/internal/cli.maxPayload", "chain/internal/store.MaxEntrySize", "chain/internal/store.maxFrame", "tap/relay.maxLine",
	"tap/tunnel.maxMessage",
	// They say when a file is begun afresh, or a cache emptied.
	"chain/internal/search.maxLikeBytes", "chain/internal/store.maxCachedReads", "chain/internal/store.maxKeptBuffer", "contracts.maxLines",
	"tap/internal/replay.maxMarks", "tap/internal/spool.maxRecordBytes", "tap/internal/spool.maxRecordClaims", "tap/internal/spool.maxSegment",
	"tap/internal/tally.maxAppended", "tap/relay.maxShelfFile",
	// They pace work, or choose between two ways to the same result.
	"api/server.maxReaderAgreements", "chain/internal/search.maxDepth", "tap.maxAcknowledgePause", "tap.maxPause", "tap.maxRefusalPause",
	"tap/relay.maxAgreements", "tap/relay.maxPause", "chain/fabric/internal/bridge.maxConflicts", "cmd/foil/internal/cli.tableLimit",
	// They are parts of the index's format.
	"chain/internal/index.MaxTag", "chain/internal/index.maxManifest",
}

var (
	// A figure is in bold, like **16 KiB**, **10,000** or **2^53 - 1**.
	figureSyntax = regexp.MustCompile(`\*\*(.*?)\*\*`)
	numberSyntax = regexp.MustCompile(`^(?:([\d,]+)|(2|10)\^(\d+)( - 1)?)(?: (\w+))?$`)
	// A constant without a package is in that of the one before it.
	constantSyntax = regexp.MustCompile("`(?:([\\w/]+)\\.)?(\\w+)`")

	units = map[string]int64{
		"": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "million": 1e6, "ms": int64(time.Millisecond),
		"s": int64(time.Second), "min": int64(time.Minute), "h": int64(time.Hour), "days": int64(24 * time.Hour),
	}
)

func parseFigure(figure string) (n int64, ok bool) {
	m := numberSyntax.FindStringSubmatch(figure)
	if m == nil {
		return 0, false
	}
	n, _ = strconv.ParseInt(strings.ReplaceAll(m[1], ",", ""), 10, 64)
	if base, err := strconv.ParseInt(m[2], 10, 64); err == nil {
		n = 1
		for exponent, _ := strconv.Atoi(m[3]); exponent > 0; exponent-- {
			n *= base
		}
	}
	if m[4] != "" {
		n--
	}
	unit, ok := units[m[5]]
	return n * unit, ok
}

// checkPage returns what is wrong with a page. A row's figures are in its second
// cell, and their constants, in the same order, in its fourth.
func checkPage(page string, all constants, exempt []string) (faults []string) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	accounted := map[string]bool{}
	for _, name := range exempt {
		if _, exists := all[name]; !exists {
			fault("%s is in notLimits, and no longer in the code", name)
		}
		accounted[name] = true
	}
	for line := range strings.Lines(page) {
		cells := strings.Split(line, "|")
		if len(cells) != 6 {
			continue
		}
		figures, names := figureSyntax.FindAllStringSubmatch(cells[2], -1), constantSyntax.FindAllStringSubmatch(cells[4], -1)
		if len(figures) != len(names) || strings.TrimSpace(cells[3]) == "" {
			fault("the row%smust have a constant for each figure, and say what happens past it", cells[1])
			continue
		}
		pkg := ""
		for i, figure := range figures {
			if names[i][1] != "" {
				pkg = names[i][1]
			}
			name := pkg + "." + names[i][2]
			stated, readable := parseFigure(figure[1])
			switch actual, known := all.number(name); {
			case !known:
				fault("the code has no number named %s", name)
			case !readable || stated != actual:
				fault("%s is %d, and the page says %s", name, actual, figure[1])
			case accounted[name]:
				fault("%s is accounted for twice", name)
			}
			accounted[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if limitName.MatchString(name) && !accounted[name] && all.value(name).Kind() != constant.String {
			n, _ := all.number(name)
			fault("%s = %d is missing: give it a row in docs/limits.md, or a reason in notLimits", name, n)
		}
	}
	return faults
}

func readPage(t *testing.T) string {
	page, err := os.ReadFile(filepath.Join(testneed.Root(t), "docs", "limits.md"))
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestThePageMatchesTheCode(t *testing.T) {
	for _, fault := range checkPage(readPage(t), readConstants(t), notLimits) {
		t.Error(fault)
	}
}

func TestAWrongPageIsCaught(t *testing.T) {
	all := readConstants(t)
	const row = "| A statement | **32 KiB** | Refused | `contracts.MaxStatement` |\n"
	for page, want := range map[string]string{
		row:                                  "contracts.MaxTerms = 12288 is missing",
		row + row:                            "accounted for twice",
		strings.Replace(row, "32", "33", 1):  "is 32768, and the page says 33 KiB",
		strings.Replace(row, "KiB", "KB", 1): "the page says 32 KB",
		strings.Replace(row, "MaxStatement", "MaxStmt", 1):  "no number named contracts.MaxStmt",
		strings.Replace(row, "KiB**", "KiB** and **2**", 1): "a constant for each figure",
	} {
		if !slices.ContainsFunc(checkPage(page, all, nil), func(fault string) bool { return strings.Contains(fault, want) }) {
			t.Errorf("no fault mentions %q in:\n%s", want, page)
		}
	}
}

package peers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"text/tabwriter"
	"time"
)

// window is how long each rate is measured, and rounds how often. The systems of
// one comparison take turns, and each figure is the median of its rounds.
const (
	window = 6 * time.Second
	rounds = 3
)

var (
	scratch string
	rows    [][3]string
)

// foil returns the program, which is built for the first benchmark that needs it.
var foil = sync.OnceValue(func() string {
	path := filepath.Join(scratch, "foil")
	build := exec.CommandContext(context.Background(), "go", "build", "-o", path, "./cmd/foil")
	build.Dir, build.Stderr = "../..", os.Stderr
	return must(path, build.Run())
})

func TestMain(m *testing.M) {
	scratch = must(os.MkdirTemp("", "foil-peers"))
	status := m.Run()
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		fmt.Fprintf(w, "%s\t%s\t%s\n", row[0], row[1], row[2])
	}
	must(0, w.Flush())
	must(0, os.RemoveAll(scratch))
	os.Exit(status)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func figure(name, format string, args ...any) { record(name, fmt.Sprintf(format, args...), "") }

func record(name, value, target string) {
	rows = append(rows, [3]string{name, value, target})
	fmt.Fprintln(os.Stderr, "  ", name+":", value, target)
}

// A missed target is a result, not a failure.
func target(name string, value float64, bound string, limit float64, met bool) {
	record(name, fmt.Sprintf("%.4g", value), fmt.Sprintf("%s %g: %s", bound, limit, map[bool]string{true: "met", false: "MISSED"}[met]))
}

func atLeast(name string, value, limit float64) {
	target(name, value, "at least", limit, value >= limit)
}
func atMost(name string, value, limit float64) { target(name, value, "at most", limit, value <= limit) }

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// inTurn returns the median of each measurement.
func inTurn(measurements ...func() float64) []float64 {
	all := make([][]float64, len(measurements))
	for range rounds {
		for i, measure := range measurements {
			all[i] = append(all[i], measure())
		}
	}
	medians := make([]float64, len(all))
	for i := range all {
		medians[i] = median(all[i])
	}
	return medians
}

func millis(since time.Time) float64 { return time.Since(since).Seconds() * 1000 }

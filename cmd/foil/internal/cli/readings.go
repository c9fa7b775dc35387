package cli

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

// readings are what a device measures, by name and unit.
type readings map[[2]string]float64

func (r readings) get(name, unit string) (float64, bool) {
	value, ok := r[[2]string{name, unit}]
	return value, ok
}

var readingLine = regexp.MustCompile(`^([^\s=]+)[\s=]+([-+]?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)\s*([^\s\d.,]\S*)?$`)

func parseReadings(lines []string) (readings, error) {
	all := readings{}
	for _, line := range lines {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		parts := readingLine.FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("%.80q is not a reading like temperature=22.5 Cel, with a point for decimals", line)
		}
		value, err := strconv.ParseFloat(parts[2], 64)
		if err != nil {
			return nil, fmt.Errorf("the value of %.80q is out of range", line)
		}
		if _, repeated := all.get(parts[1], parts[3]); repeated {
			return nil, fmt.Errorf("the reading %.80q is given twice", parts[1])
		}
		all[[2]string{parts[1], parts[3]}] = value
	}
	return all, nil
}

const maxReadingsFile = 64 << 10

func readReadings(path string) (readings, error) {
	text, err := textfile.Read(path, maxReadingsFile)
	if err != nil {
		return nil, err
	}
	all, err := parseReadings(strings.Split(string(text), "\n"))
	return all, inFile(path, err)
}

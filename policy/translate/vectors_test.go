package translate_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/policy/translate"
)

func vectors(t *testing.T, set, pattern string, count int) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(testneed.Vectors(t, set), pattern))
	if err != nil || len(files) != count {
		t.Fatalf("found %d of %d files: %v", len(files), count, err)
	}
	return files
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestSenMLResolvesToThePublishedValues(t *testing.T) {
	for _, file := range vectors(t, "senml", "*.gen.resolved.json", 8) {
		var got, want []object
		o := translate.Options{From: senml, To: senml, Now: time.Unix(1498780179, 0)}
		if strings.Contains(file, "ex7.") {
			o.Now = time.Unix(1499109309, 0)
		}
		result, err := translate.Translate([]byte(read(t, strings.Replace(file, ".gen.resolved", "", 1))), o)
		if err != nil || json.Unmarshal(result.JSON, &got) != nil || json.Unmarshal([]byte(read(t, file)), &want) != nil {
			t.Fatalf("%s: %v", file, err)
		}
		if strings.Contains(file, "ex7.") { // The published form has lost this record.
			want = append(want, object{"n": "urn:dev:ow:10e2073a01080063:nfv-reader", "t": 1499109309.0, "vd": "aGkgCg"})
		}
		if !reflect.DeepEqual(got, want) || len(result.Losses) > 0 {
			t.Errorf("%s: got %s, and lost %q", file, result.JSON, result.Losses)
		}
	}
}

func TestSenMLExamplesComeBack(t *testing.T) {
	records := func(pack string) (all []string) {
		var parsed []object
		if err := json.Unmarshal([]byte(convert(t, senml, senml, pack)), &parsed); err != nil {
			t.Fatal(err)
		}
		for _, r := range parsed {
			all = append(all, encode(t, r))
		}
		return slices.Sorted(slices.Values(all))
	}
	for _, file := range vectors(t, "senml", "*.json", 17) {
		for _, middle := range formats[:4] {
			pack := read(t, file)
			if back := convert(t, middle, senml, convert(t, senml, middle, pack)); !slices.Equal(records(back), records(pack)) {
				t.Errorf("%s by %s comes back as %s", file, middle, back)
			}
		}
	}
}

func TestSmartDataModelsComeBack(t *testing.T) {
	for _, file := range vectors(t, "smart-data-models", "*/example-normalized.json", 8) {
		// Two things are spelt out on the way: a relationship's type, and a unit code's.
		want := decode(t, read(t, file)).(object)
		for name, a := range want {
			if a, ok := a.(object); ok && strings.HasPrefix(name, "ref") {
				a["type"] = "Relationship"
			} else if metadata, _ := a["metadata"].(object); metadata["unitCode"] != nil {
				metadata["unitCode"].(object)["type"] = "Text"
			}
		}
		travel(t, read(t, file), encode(t, want), v2, ld, v2)
		travel(t, read(t, file), encode(t, want), v2, m2m, v2)

		bare := read(t, strings.Replace(file, "-normalized", "", 1))
		back, err := translate.Translate([]byte(convert(t, v2, ld, bare)), translate.Options{From: ld, To: v2, KeyValues: true})
		if err != nil || len(back.Losses) > 0 || !reflect.DeepEqual(decode(t, string(back.JSON)), decode(t, bare)) {
			t.Errorf("%s as key-values comes back as %s: %v, lost %q", file, back.JSON, err, back.Losses)
		}
	}
}

func TestSmartDataModelsMatchThePublishedNGSILD(t *testing.T) {
	// In these the published forms differ in value, in type or by metadata that NGSIv2's lacks.
	differ := map[string]string{
		"AirQualityObserved":   "address dateObserved precipitation windDirection",
		"ManufacturingMachine": "batteryLevel building current machineModel online owner power rotationalSpeed status subscriptionService supportedProtocol voltage",
		"OffStreetParking":     "address dateModified occupancyModified",
		"Streetlight":          "lifetimeMotionDetected lifetimePowerConsumption municipalityInfo",
		"TrafficFlowObserved":  "dateObserved",
		"WasteContainer":       "binLoggedTime",
		"WeatherForecast":      "id validity",
	}
	for _, file := range vectors(t, "smart-data-models", "*/example-normalized.json", 8) {
		published := decode(t, read(t, file+"ld")).(object)
		var names []string
		for name, value := range decode(t, convert(t, v2, ld, read(t, file))).(object) {
			if name != "@context" && !reflect.DeepEqual(value, published[name]) {
				names = append(names, name)
			}
		}
		if slices.Sort(names); strings.Join(names, " ") != differ[filepath.Base(filepath.Dir(file))] {
			t.Errorf("%s differs in %s", file, names)
		}
	}
}

// leaves returns every number, text and truth value, with its path.
func leaves(v any, path string, into map[string]any) map[string]any {
	switch v := v.(type) {
	case object:
		for name, inner := range v {
			leaves(inner, path+"/"+name, into)
		}
	case []any:
		for i, inner := range v {
			leaves(inner, path+"/"+strconv.Itoa(i), into)
		}
	default:
		into[path] = v
	}
	return into
}

// Each value of each example is in the result, or under the path of a loss, unless it only gives the input's form.
func TestNothingIsDroppedInSilence(t *testing.T) {
	form := []string{"type", "@type", "ty", "cs", "cnf", "encodingType", "unitCode", "observedAt", "phenomenonTime", "ct"}
	for from, files := range map[translate.Format][]string{
		ld:  vectors(t, "smart-data-models", "*/*.jsonld", 16),
		v2:  vectors(t, "smart-data-models", "*/*.json", 16),
		m2m: vectors(t, "onem2m", "*/*.json", 5),
		sta: vectors(t, "sensorthings", "*.json", 5),
	} {
		for _, file := range files {
			for _, to := range formats[:3] {
				result, err := translate.Translate([]byte(read(t, file)), translate.Options{From: from, To: to})
				if isAE := filepath.Base(file) == "ae.request.json"; isAE || err != nil {
					if !isAE || err == nil || !strings.Contains(err.Error(), "holds no container") {
						t.Errorf("%s to %s: %v", file, to, err)
					}
					continue
				}
				carried := encode(t, decode(t, string(result.JSON)))
				for path, value := range leaves(decode(t, read(t, file)), "", object{}) {
					reported := slices.ContainsFunc(result.Losses, func(l translate.Loss) bool { return l.Path != "" && strings.HasPrefix(path+"/", l.Path+"/") })
					if to == senml && value == "GQ" {
						value = "ug/m3"
					}
					if !reported && !slices.Contains(form, filepath.Base(path)) && !strings.Contains(carried, strings.Trim(encode(t, value), `"`)) {
						t.Errorf("%s to %s drops %s", file, to, path)
					}
				}
			}
		}
	}
}

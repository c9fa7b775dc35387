package translate_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/counterfoil/counterfoil/policy/translate"
)

type object = map[string]any

// convert demands that nothing is lost.
func convert(t rapid.TB, from, to translate.Format, input string) string {
	t.Helper()
	result, err := translate.Translate([]byte(input), translate.Options{From: from, To: to, Now: now})
	if err != nil || len(result.Losses) > 0 {
		t.Fatalf("%s to %s: %s: %v, lost %q", from, to, input, err, result.Losses)
	}
	return string(result.JSON)
}

// decode keeps numbers as they are written.
func decode(t rapid.TB, text string) (v any) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewBufferString(text))
	decoder.UseNumber()
	if err := decoder.Decode(&v); err != nil {
		t.Fatal(err)
	}
	return v
}

func encode(t rapid.TB, v any) string {
	t.Helper()
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// travel translates along a route, and demands to end with what it wants.
func travel(t rapid.TB, input, want string, route ...translate.Format) {
	t.Helper()
	got := input
	for i := range route[1:] {
		got = convert(t, route[i], route[i+1], got)
	}
	if !reflect.DeepEqual(decode(t, got), decode(t, want)) {
		t.Fatalf("%s by %s\n got %s\nwant %s", input, route, got, want)
	}
}

var (
	numbers = rapid.Map(rapid.StringMatching(`-?(0|[1-9][0-9]{0,22})(\.[0-9]{1,8})?(e-?[0-9])?`), func(s string) any { return json.Number(s) })
	scalars = rapid.OneOf(numbers, rapid.String().AsAny(), rapid.Bool().AsAny())
	words   = rapid.StringMatching(`[xyzé][a-cİ _.:/%=~-]{0,4}`)
	times   = rapid.StringMatching(`20[0-9]{2}-0[1-9]-1[0-9]T1[0-9]:30:[0-5]0(\.[0-9]{0,11}[1-9])?Z`)
	points  = rapid.Custom(func(t *rapid.T) any {
		return object{"type": "Point", "coordinates": []any{numbers.Draw(t, "lon"), numbers.Draw(t, "lat")}}
	})
	structures = rapid.OneOf(rapid.SliceOfN(scalars, 0, 3).AsAny(), rapid.MapOfN(words, scalars, 0, 3).AsAny())
	ids        = rapid.OneOf(words, rapid.StringMatching(`(urn:ngsi-ld:Room:|urn:x:|https://e\.example/)[a-c:]{1,3}`))
)

func maybe[T any](t *rapid.T, into object, name string, g *rapid.Generator[T]) {
	if rapid.Bool().Draw(t, "has "+name) {
		into[name] = g.Draw(t, name)
	}
}

func typedV2(typ string, g *rapid.Generator[any]) *rapid.Generator[object] {
	return rapid.Map(g, func(v any) object { return object{"type": typ, "value": v} })
}

func TestNGSIv2ComesBack(t *testing.T) {
	plain := rapid.OneOf(
		typedV2("Number", numbers), typedV2("Float", numbers), typedV2("Text", rapid.String().AsAny()), typedV2("Boolean", rapid.Bool().AsAny()),
		typedV2("None", rapid.Just[any](nil)), typedV2("StructuredValue", structures), typedV2("geo:json", points),
		typedV2("DateTime", times.AsAny()), typedV2("DateTime", words.AsAny()), typedV2("Relationship", ids.AsAny()), typedV2("Reference", rapid.SliceOfN(ids, 1, 2).AsAny()),
	)
	attributes := rapid.Custom(func(t *rapid.T) any {
		a, metadata := plain.Draw(t, "attribute"), rapid.MapOfN(words, rapid.Map(plain, func(o object) any { return o }), 0, 2).Draw(t, "metadata")
		maybe(t, metadata, "timestamp", typedV2("DateTime", times.AsAny()))
		maybe(t, metadata, "unitCode", typedV2("Text", words.AsAny()))
		if len(metadata) > 0 {
			a["metadata"] = metadata
		}
		return a
	})
	rapid.Check(t, func(t *rapid.T) {
		e := rapid.MapOfN(words, attributes, 0, 4).Draw(t, "attributes")
		e["id"], e["type"] = ids.Draw(t, "id"), rapid.OneOf(words, rapid.Just("Room")).Draw(t, "type")
		text := encode(t, e)
		travel(t, text, text, v2, ld, v2)
		travel(t, text, text, v2, m2m, v2)
	})
}

func attributesLD(depth int) *rapid.Generator[any] {
	return rapid.Custom(func(t *rapid.T) any {
		a := rapid.SampledFrom([]func() object{
			func() object {
				return object{"type": "Property", "value": rapid.OneOf(scalars, structures, points).Draw(t, "value")}
			},
			func() object { return object{"type": "GeoProperty", "value": points.Draw(t, "place")} },
			func() object { return object{"type": "Relationship", "object": "urn:ngsi-ld:Thing:1"} },
			func() object { return object{"type": "LanguageProperty", "languageMap": object{"tr": "oda"}} },
			func() object {
				return object{"type": "Property", "value": object{"@type": "DateTime", "@value": times.Draw(t, "time")}}
			},
		}).Draw(t, "kind")()
		maybe(t, a, "observedAt", times)
		maybe(t, a, "datasetId", ids)
		if depth > 0 {
			maybe(t, a, words.Draw(t, "nested"), attributesLD(depth-1))
		}
		return a
	})
}

func TestNGSILDComesBackFromOneM2M(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := rapid.MapOfN(words, rapid.OneOf(attributesLD(2), rapid.SliceOfN(attributesLD(2), 2, 3).AsAny()), 0, 3).Draw(t, "attributes")
		e["id"], e["type"], e["@context"] = "urn:ngsi-ld:Room:"+rapid.StringMatching(`[a-c:]{1,3}`).Draw(t, "id"), words.Draw(t, "type"), decode(t, "["+core+"]")
		maybe(t, e, "createdAt", times)
		text := encode(t, e)
		travel(t, text, text, ld, ld)
		travel(t, text, text, ld, m2m, ld)
	})
}

func TestSenMLComesBack(t *testing.T) {
	units := rapid.SampledFrom([]string{"Cel", "%RH", "%", "/", "lat", "lon", "count", "VAs", "furlong"})
	rapid.Check(t, func(t *rapid.T) {
		var pack []object
		for i := range rapid.IntRange(1, 6).Draw(t, "records") {
			// The times differ, so that there is one order to come back in.
			r := object{"t": json.Number(strconv.Itoa(i) + rapid.SampledFrom([]string{"", ".1", ".000000000025"}).Draw(t, "fraction"))}
			if i == 0 {
				r["bn"] = rapid.SampledFrom([]string{"urn:dev:ow:10e2:", "urn:dev:ow:10e2", "dev/", "/3303/0/", "2001:db8::"}).Draw(t, "bn")
				maybe(t, r, "bt", rapid.Just(json.Number("1.9e9")))
				maybe(t, r, "bv", numbers)
				maybe(t, r, "bu", units)
			}
			maybe(t, r, "n", rapid.StringMatching(`[a-c1][a-c/:.]{0,2}`))
			maybe(t, r, "u", units)
			maybe(t, r, "ut", numbers)
			maybe(t, r, "ct", scalars)
			maybe(t, r, "s", numbers)
			label := rapid.SampledFrom([]string{"v", "vs", "vb", "vd", "s"}).Draw(t, "label")
			r[label] = object{"v": numbers.Draw(t, "v"), "s": json.Number("2.50"), "vs": "é\n", "vb": true, "vd": "aGkgCg"}[label]
			pack = append(pack, r)
		}
		text := encode(t, pack)
		resolved := convert(t, senml, senml, text)
		travel(t, resolved, resolved, senml, senml)
		for _, middle := range formats[:4] {
			travel(t, text, resolved, senml, middle, senml, senml)
		}
	})
}

func TestBaseArithmeticIsExact(t *testing.T) {
	cents := func(n int64) string { return strconv.FormatFloat(float64(n)/100, 'f', -1, 64) }
	rapid.Check(t, func(t *rapid.T) {
		base, value := rapid.Int64Range(-1e9, 1e9).Draw(t, "base"), rapid.Int64Range(-1e9, 1e9).Draw(t, "value")
		travel(t, fmt.Sprintf(`[{"n":"a","bv":%s,"v":%s,"bt":1900000000.01,"t":%[2]s}]`, cents(base), cents(value)),
			fmt.Sprintf(`[{"n":"a","v":%s,"t":%s}]`, cents(base+value), cents(190000000001+value)), senml, senml)
	})
}

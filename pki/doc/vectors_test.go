package doc

import (
	"bytes"
	"crypto/ed25519"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/internal/testneed"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/pki/doc/internal/rdf"
)

func published(t *testing.T, path string) []byte {
	t.Helper()
	return must(os.ReadFile(testneed.Vectors(t, path)))
}

func publishedContexts(t *testing.T) Contexts {
	const models = "https://raw.githubusercontent.com/smart-data-models/"
	all := Contexts{}
	for url, file := range map[string]string{
		"https://www.w3.org/ns/credentials/v2":          "credentials-v2",
		"https://www.w3.org/ns/credentials/examples/v2": "credentials-examples-v2",
		integrityContext: "data-integrity-v2",
		coreURL:          "ngsi-ld-core-context-v1.8",
		models + "dataModel.Environment/master/context.jsonld":    "dataModel.Environment",
		models + "dataModel.Transportation/master/context.jsonld": "dataModel.Transportation",
	} {
		all[url] = published(t, "contexts/"+file+".jsonld")
	}
	return all
}

func TestRDFCanonVectors(t *testing.T) {
	inputs := must(filepath.Glob(filepath.Join(testneed.Vectors(t, "rdf-canon"), "test*-in.nq")))
	if len(inputs) < 41 {
		t.Fatalf("found %d vectors", len(inputs))
	}
	for _, path := range inputs {
		if filepath.Base(path) == "test075-in.nq" { // It uses SHA-384.
			continue
		}
		want := must(os.ReadFile(strings.TrimSuffix(path, "in.nq") + "rdfc10.nq"))
		for _, input := range [][]byte{must(os.ReadFile(path)), want} {
			if got, err := CanonicalRDF(input, nil); err != nil || !bytes.Equal(got, want) {
				t.Errorf("%s: %v\n%s", path, err, got)
			}
		}
	}
}

func publishedKey(pair any) *pki.Signer {
	private := fromMultibase(pair.(object)["privateKeyMultibase"].(string), 2+ed25519.SeedSize)
	return must(pki.NewSigner(ed25519.NewKeyFromSeed(private[2:])))
}

func TestEdDSAVectors(t *testing.T) {
	file := func(name string) []byte { return published(t, "vc-di-eddsa/"+name) }
	v := Verifier{Contexts: publishedContexts(t)}
	sign := func(document []byte, pair any, config []byte, want string) []byte {
		t.Helper()
		c := must(parseObject(config))
		id, _ := c["id"].(string)
		signed := must(Sign(document, publishedKey(pair), Options{
			Suite: Suite(c["cryptosuite"].(string)), Created: must(time.Parse(time.RFC3339, c["created"].(string))),
			ID: id, Chain: c["previousProof"] != nil, Contexts: v.Contexts,
		}))
		if !bytes.Equal(must(Canonical(signed)), must(Canonical(file(want)))) {
			t.Errorf("%s is not what was made:\n%s", want, signed)
		}
		expect(t, want, v, file(want), SignatureVerified, did(publishedKey(pair).Public()))
		expect(t, want, v, edit(file(want), "credentialSubject/alumniOf", `"Another School"`), Altered, "")
		return signed
	}
	pair := must(parse(file("keyPair.json")))
	for suite, names := range map[Suite][4]string{
		JCS:  {"proofConfigJCS.json", "signedJCS.json", "proofCanonJCS.txt", "canonDocJCS.txt"},
		RDFC: {"proofConfigDataInt.json", "signedDataInt.json", "proofCanonDataInt.txt", "canonDocDataInt.txt"},
	} {
		dir := string(suite) + "/"
		sign(file("unsigned.json"), pair, file(dir+names[0]), dir+names[1])
		options, document, err := forms(rdf.New(v.Contexts), suite, must(parseObject(file(dir+names[0]))), must(parseObject(file("unsigned.json"))))
		if err != nil || !bytes.Equal(options, file(dir+names[2])) || !bytes.Equal(document, file(dir+names[3])) {
			t.Errorf("%s: %v\n%s\n%s", suite, err, options, document)
		}
	}

	const dir = "proof-set-chain/"
	pairs := must(parseObject(file(dir + "multiKeyPairs.json")))
	document := sign(file(dir+"unsigned.json"), pairs["keyPair1"], file(dir+"proofSetConfig1.json"), dir+"signedProofSet1.json")
	document = sign(document, pairs["keyPair2"], file(dir+"proofSetConfig2.json"), dir+"signedProofSet2.json")
	sign(document, pairs["keyPair3"], file(dir+"proofChainConfig1.json"), dir+"signedProofChain1.json")
}

func TestSmartDataModels(t *testing.T) {
	examples := must(filepath.Glob(filepath.Join(testneed.Vectors(t, "smart-data-models"), "*", "example-normalized.jsonld")))
	if len(examples) == 0 {
		t.Fatal("found no examples")
	}
	v := Verifier{Keys: ledger(nil), Contexts: publishedContexts(t)}
	for _, path := range examples {
		signed, err := SignAttributes(must(os.ReadFile(path)), sensor, Options{})
		switch {
		case strings.Contains(path, "WeatherForecast"): // Its published id is not a URI.
			expectError(t, path, err, `"/id" must be`)
		case err != nil:
			t.Errorf("%s: %v", path, err)
		default:
			expect(t, path, v, signed, Verified, "")
		}
	}

	// Two models' own contexts, joined, leave each other's terms alone.
	var fragments []Fragment
	for model, attribute := range map[string]string{"TrafficFlowObserved": "intensity", "AirQualityObserved": "no2"} {
		example := published(t, "smart-data-models/"+model+"/example-normalized.jsonld")
		part := edit([]byte(`{"id": "urn:ngsi-ld:Street:7", "type": "Street"}`), attribute, member(example, attribute), "@context", member(example, "@context"))
		fragments = append(fragments, Fragment{model, must(SignAttributes(part, sensor, Options{}))})
	}
	merged := must(v.Merge(t.Context(), fragments, platform, Options{}))
	expect(t, "merged", v, merged, Verified, "the whole as city/platform merged it")

	// The real core context leaves no term of the result undefined.
	withCore := edit(merged, "@context", strings.TrimSuffix(member(merged, "@context"), "]")+`,"`+coreURL+`"]`)
	if quads, err := CanonicalRDF(withCore, v.Contexts); err != nil || !bytes.Contains(quads, []byte("dataModel.Environment/no2>")) {
		t.Errorf("%v\n%s", err, quads)
	}
}

package translate_test

import (
	"fmt"

	"github.com/counterfoil/counterfoil/policy/translate"
)

func Example() {
	pack := `[{"bn":"urn:dev:ow:10e2073a01080063:","bt":1900000000,"bv":20.1,"n":"temp","u":"Cel","v":0.2}]`
	result, err := translate.Translate([]byte(pack), translate.Options{
		From: translate.SenML, To: translate.NGSIv2, KeyValues: true,
		Mapping: translate.Mapping{Target: translate.Target{Type: "Room"}},
	})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Printf("%s\n", result.JSON)
	for _, loss := range result.Losses {
		fmt.Println(loss)
	}
	// Output:
	// {"id":"urn:dev:ow:10e2073a01080063","type":"Room","temp":20.3}
	// /0/u: key-values have nothing but the value
	// /0: key-values have nothing but the value
}

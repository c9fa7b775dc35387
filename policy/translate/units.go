package translate

import (
	"regexp"
	"strings"
)

var unitCodeSyntax = regexp.MustCompile(`^[A-Z0-9]{2,3}$`)

// Units of SenML's registries, each with its code in UN/CEFACT Recommendation 20.
// Those that have none are VAs, vars, varh, VAh, Wh/km and ppt.
var (
	// RFC 8428, RFC 8798 and ISO 7027-1.
	primaryUnits = pairs(`
		m MTR  kg KGM  g GRM  s SEC  A AMP  K KEL  cd CDL  mol C34  Hz HTZ  rad C81  sr D27
		N NEW  Pa PAL  J JOU  W WTT  C COU  V VLT  F FAR  Ohm OHM  S SIE  Wb WEB  T D33  H 81
		Cel CEL  lm LUM  lx LUX  Bq BQL  Gy A95  Sv D13  kat KAT  m2 MTK  m3 MTQ  l LTR
		m/s MTS  m/s2 MSK  m3/s MQS  l/s G51  W/m2 D54  cd/m2 A24  bit A99  bit/s B10
		pH Q30  dB 2N  dBW DBW  / C62  1/s C97  1/min C94  beat/min BPM  S/m D10
		B AD  VA D46  var D44  J/m B12  kg/m3 KMQ  deg DD  NTU NTU`)
	secondaryUnits = pairs(`
		ms C26  min MIN  h HUR  MHz MHZ  kW KWT  kVA KVA  kvar KVR  Ah AMH  Wh WHR  kWh KWH
		kvarh K3  kVAh C79  KiB E64  GB E34  Mbit/s E20  B/s P93  MB/s P95  mV 2Z  mA 4K
		dBm DBM  ug/m3 GQ  mm/h H67  m/h M60  ppm 59  /100 P1  /1000 NX  hPa A97
		mm MMT  cm CMT  km KMT  km/h KMH  ppb 61  mg/l M1  ug/l H29  g/l GL`)
	// These say more than their code does, so the code does not lead back to them.
	// SenML's % is a ratio from 0 to 1, whatever it looks like.
	narrowUnits = pairs(`%RH P1  %EL P1  EL SEC  lat DD  lon DD  count C62  beats C62  % C62  Bspl M72`)

	unitsByCode = func() map[string]string {
		units := map[string]string{"RPM": "1/min"}
		for _, table := range []map[string]string{primaryUnits, secondaryUnits} {
			for unit, code := range table {
				units[code] = unit
			}
		}
		return units
	}()

	// symbols are how SensorThings' users spell units, where that is not SenML's
	// way. A bare C or F is more often a temperature than a charge or a capacitance.
	symbols = pairs(`°C CEL  degC CEL  °F FAH  [degF] FAH  % P1  ° DD  Ω OHM  L LTR  µg/m³ GQ  μg/m³ GQ  µg/m3 GQ
		mg/m³ GP  mg/m3 GP  m² MTK  m³ MTQ  mbar MBR  bar BAR  kPa KPA  C -  F -  B -  T -`)
)

func pairs(text string) map[string]string {
	table := map[string]string{}
	for words := strings.Fields(text); len(words) > 0; words = words[2:] {
		table[words[0]] = words[1]
	}
	return table
}

// codeOf returns the code of a SenML unit, if it has one.
func codeOf(unit string) string { return primaryUnits[unit] + secondaryUnits[unit] + narrowUnits[unit] }

func codeOfSymbol(symbol string) string {
	if code, listed := symbols[symbol]; listed {
		return strings.TrimPrefix(code, "-")
	}
	return codeOf(symbol)
}

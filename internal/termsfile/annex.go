package termsfile

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/internal/strictjson"
)

// An Annex holds prices in a real currency. The parties keep it, and the ledger
// has only its hash.
type Annex struct {
	// Currency is an ISO 4217 code.
	Currency string `json:"currency"`
	// Price and Prices are as in [contracts.Terms], but decimal: "0.0025".
	Price  string            `json:"price,omitzero"`
	Prices map[string]string `json:"prices,omitempty"`
	// Salt keeps anyone who has the hash from trying prices until one fits.
	Salt string `json:"salt"`
}

// minSalt is the length of 128 random bits in base64.
const minSalt = 22

// ParseAnnex reads and checks an annex, in YAML or JSON.
func ParseAnnex(data []byte) (*Annex, error) {
	a := new(Annex)
	_, err := readFields(data, map[string]field{
		"currency": into(&a.Currency, scalar(parseCurrency)),
		"price":    into(&a.Price, scalar(parseDecimal)),
		"prices":   into(&a.Prices, mapOf(parseDecimal)),
		"salt":     into(&a.Salt, scalar(parseText)),
	})
	switch {
	case err != nil:
		return nil, err
	case a.Currency == "":
		return nil, errors.New("currency is missing: give a code such as EUR")
	case a.Price == "" && len(a.Prices) == 0:
		return nil, errors.New("price is missing: give one, or prices by type")
	case len(a.Salt) < minSalt:
		return nil, fmt.Errorf("without a salt of %d or more random characters, the prices could be guessed from their hash; use this line, which is fresh: salt: %s", minSalt, rand.Text())
	}
	return a, nil
}

// Hash returns what the terms name the annex by: the SHA-256 of its JSON, with
// sorted names and no spaces. It is zero if the annex holds invalid UTF-8.
func (a *Annex) Hash() contracts.Digest {
	encoded, err := strictjson.Marshal(a)
	if err != nil {
		return contracts.Digest{}
	}
	return sha256.Sum256(encoded)
}

var (
	currencyCode = regexp.MustCompile(`^[A-Za-z]{3}$`)
	decimal      = regexp.MustCompile(`^\d{1,15}(\.\d{1,12})?$`)
)

func parseCurrency(text string) (string, error) {
	if !currencyCode.MatchString(text) {
		return "", fmt.Errorf("%.60q must be a code of three letters, such as EUR", text)
	}
	return strings.ToUpper(text), nil
}

// parseDecimal drops needless zeros, which editors add and remove.
func parseDecimal(text string) (string, error) {
	if !decimal.MatchString(text) {
		return "", fmt.Errorf("%.60q must be a number like 0.0025, with a point and at most 12 decimals", text)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	whole = strings.TrimLeft(whole[:len(whole)-1], "0") + whole[len(whole)-1:]
	return strings.TrimSuffix(whole+"."+strings.TrimRight(fraction, "0"), "."), nil
}

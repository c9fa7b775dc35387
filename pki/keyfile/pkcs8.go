package keyfile

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"

	"github.com/youmark/pkcs8"
)

// A file says how much work opens it. These limits, far above what any tool
// writes, keep one from a stranger from costing hours or gigabytes.
const (
	maxPBKDF2Rounds = 10_000_000
	maxScryptBytes  = 256 << 20 // Memory, times the number of passes over it.
	maxBcryptRounds = 1000
)

const convertPKCS8 = "convert it with: openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD -out NEW"

var (
	oidPBES2  = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 13}
	oidPBKDF2 = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 12}
	oidScrypt = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 11591, 4, 11}

	errDamaged = errors.New("the encrypted key is damaged")
)

func fromEncryptedPKCS8(der []byte) ([]key, error) {
	var info struct {
		Scheme     pkix.AlgorithmIdentifier
		Ciphertext []byte
	}
	if _, err := asn1.Unmarshal(der, &info); err != nil {
		return nil, errNotAKey
	}
	var params struct{ KDF, Cipher pkix.AlgorithmIdentifier }
	if _, err := asn1.Unmarshal(info.Scheme.Parameters.FullBytes, &params); err != nil || !info.Scheme.Algorithm.Equal(oidPBES2) {
		return nil, errors.New("the key's encryption is older than PBES2; " + convertPKCS8)
	}
	if err := checkCipher(params.Cipher, info.Ciphertext); err != nil {
		return nil, err
	}
	if err := checkKDF(params.KDF); err != nil {
		return nil, err
	}
	return []key{locked(nil, func(passphrase []byte) (any, error) {
		k, _, err := pkcs8.ParsePrivateKey(der, passphrase)
		if err != nil {
			return nil, ErrWrongPassphrase
		}
		return k, nil
	})}, nil
}

// checkCipher also checks the lengths on which the decrypter would panic.
func checkCipher(id pkix.AlgorithmIdentifier, ciphertext []byte) error {
	for _, c := range []pkcs8.Cipher{pkcs8.AES256CBC, pkcs8.AES192CBC, pkcs8.AES128CBC, pkcs8.TripleDESCBC} {
		if !c.OID().Equal(id.Algorithm) {
			continue
		}
		var iv []byte
		if _, err := asn1.Unmarshal(id.Parameters.FullBytes, &iv); err != nil || len(iv) != c.IVSize() || len(ciphertext)%len(iv) != 0 {
			return errDamaged
		}
		return nil
	}
	return errors.New("the key's cipher is not supported; " + convertPKCS8)
}

func checkKDF(id pkix.AlgorithmIdentifier) error {
	switch {
	case id.Algorithm.Equal(oidPBKDF2):
		return checkPBKDF2(id.Parameters.FullBytes)
	case id.Algorithm.Equal(oidScrypt):
		return checkScrypt(id.Parameters.FullBytes)
	}
	return errors.New("the key's passphrase function is not supported; " + convertPKCS8)
}

func checkPBKDF2(der []byte) error {
	const hmacSHA1, hmacSHA256 = "1.2.840.113549.2.7", "1.2.840.113549.2.9"
	var p struct {
		Salt   []byte
		Rounds int
		Length int                      `asn1:"optional"`
		Hash   pkix.AlgorithmIdentifier `asn1:"optional"`
	}
	if _, err := asn1.Unmarshal(der, &p); err != nil || p.Rounds < 1 {
		return errDamaged
	}
	if p.Rounds > maxPBKDF2Rounds {
		return fmt.Errorf("opening the key takes %d rounds of PBKDF2; the limit is %d", p.Rounds, maxPBKDF2Rounds)
	}
	// The decrypter takes any file that states a length to use SHA-1.
	if hash := p.Hash.Algorithm.String(); hash != "" && hash != hmacSHA1 && (hash != hmacSHA256 || p.Length != 0) {
		return errors.New("the key's form of PBKDF2 is not supported; " + convertPKCS8)
	}
	return nil
}

func checkScrypt(der []byte) error {
	var p struct {
		Salt    []byte
		N, R, P int
	}
	if _, err := asn1.Unmarshal(der, &p); err != nil || p.N < 2 || p.R < 1 || p.P < 1 {
		return errDamaged
	}
	if p.N > maxScryptBytes/128/p.R/p.P {
		return fmt.Errorf("opening the key takes scrypt with N=%d, r=%d, p=%d; the limit is %d MiB", p.N, p.R, p.P, maxScryptBytes>>20)
	}
	return nil
}

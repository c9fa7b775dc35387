// Package password reads a password from where a setting says that it is kept.
package password

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

const maxFile = 4 << 10

// Read returns the password in a file, less its line end, or in an
// environment variable. With neither named it returns "".
func Read(file, variable string) (string, error) {
	switch {
	case file != "" && variable != "":
		return "", errors.New("the password comes from a file or from a variable, not both")
	case file != "":
		text, err := textfile.Read(file, maxFile)
		if err != nil {
			return "", fmt.Errorf("password file: %w", err)
		}
		password := strings.Trim(string(text), "\n")
		if password == "" || strings.Contains(password, "\n") {
			return "", fmt.Errorf("%s must hold the password alone, on one line", file)
		}
		return password, nil
	case variable != "" && os.Getenv(variable) == "":
		return "", fmt.Errorf("the variable %s, which should hold a password, is empty", variable)
	}
	return os.Getenv(variable), nil
}

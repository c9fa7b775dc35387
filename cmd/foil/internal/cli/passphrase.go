package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/term"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

// A passphrase is never an argument or a variable, which other processes and
// the shell's history can see.

// passphrase returns the way to get the passphrase of the key in path.
func (a *app) passphrase(path string) func() ([]byte, error) {
	if a.PassphraseFile != "" {
		return a.storedPassphrase
	}
	return func() ([]byte, error) { return a.prompt("Passphrase for " + path) }
}

// newPassphrase returns the passphrase for a key that is about to be written.
func (a *app) newPassphrase() ([]byte, error) {
	if a.PassphraseFile != "" {
		return a.storedPassphrase()
	}
	first, err := a.prompt("New passphrase")
	if err != nil {
		return nil, err
	}
	if len(first) == 0 {
		return nil, errors.New("the passphrase is empty")
	}
	second, err := a.prompt("The same again")
	if err == nil && !bytes.Equal(first, second) {
		err = errors.New("the two passphrases differ")
	}
	return first, err
}

const maxPassphraseFile = 4 << 10

func (a *app) readPassphraseFile() ([]byte, error) {
	data, err := a.read(a.PassphraseFile, maxPassphraseFile)
	if err == nil {
		data, err = textfile.Clean(data)
	}
	if err != nil {
		return nil, fmt.Errorf("--passphrase-file: %w", err)
	}
	line, _, _ := bytes.Cut(data, []byte("\n"))
	if len(line) == 0 {
		return nil, fmt.Errorf("--passphrase-file: the first line of %s is empty", a.PassphraseFile)
	}
	return line, nil
}

// prompt asks on the terminal itself, since stdin may be carrying a message.
func (a *app) prompt(question string) ([]byte, error) {
	noTerminal := errors.New("a passphrase is needed, and there is no terminal to ask on; give --passphrase-file FILE or set FOIL_PASSPHRASE_FILE")
	if !a.stderr.isTerminal() && !isTerminal(a.stdin) {
		return nil, noTerminal
	}
	name := "/dev/tty"
	if runtime.GOOS == "windows" {
		name = "CONIN$"
	}
	tty, err := os.OpenFile(name, os.O_RDWR, 0)
	if err != nil {
		return nil, noTerminal
	}
	defer tty.Close()
	fmt.Fprintf(a.stderr, "%s: ", printable(question))
	defer fmt.Fprintln(a.stderr)
	return readUnechoed(int(tty.Fd()))
}

// readUnechoed turns the echo back on even if it is interrupted.
func readUnechoed(fd int) ([]byte, error) {
	state, err := term.GetState(fd)
	if err != nil {
		return nil, err
	}
	interrupted := make(chan os.Signal, 1)
	signal.Notify(interrupted, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(interrupted)
	var line []byte
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return line, err
	case <-interrupted:
		return nil, errors.Join(errors.New("interrupted"), term.Restore(fd, state))
	}
}

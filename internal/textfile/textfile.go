// Package textfile reads files, times and durations as people have them: saved
// by Notepad, redirected by PowerShell, exported from a spreadsheet.
//
// It is never used on a message, whose bytes are what they are.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

// ErrNotUTF8 is matched by errors about text in an unknown encoding.
var ErrNotUTF8 = errors.New("not UTF-8 or UTF-16 text")

// Read returns the cleaned text of a file of at most limit bytes. Errors name
// the file.
func Read(path string, limit int64) ([]byte, error) {
	data, err := ReadRaw(path, limit)
	if err != nil {
		return nil, err
	}
	if data, err = Clean(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// ReadRaw returns the exact bytes of a file of at most limit bytes.
func ReadRaw(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, nameFile(path, err)
	}
	defer f.Close()
	data, err := ReadAll(f, limit)
	if err != nil {
		return nil, nameFile(path, err)
	}
	return data, nil
}

// ReadAll reads r to its end, which must come within limit bytes.
func ReadAll(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("larger than the limit of %d bytes", limit)
	}
	return data, nil
}

// nameFile leaves out the name of the system call.
func nameFile(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

// Clean returns text as UTF-8 with no byte order mark and with LF line ends.
// It does not change data, but may return part of it.
func Clean(data []byte) ([]byte, error) {
	if order := utf16Order(data); order != nil {
		var err error
		if data, err = fromUTF16(data, order); err != nil {
			return nil, err
		}
	}
	data = bytes.TrimLeft(data, "\uFEFF")
	if bytes.ContainsRune(data, '\r') {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is %w; save the file as UTF-8", number, ErrNotUTF8)
		}
	}
	return data, nil
}

// utf16Order recognises UTF-16 by its mark or, without one, by the zero bytes
// in two leading ASCII characters.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		return binary.BigEndian
	case len(data) < 4:
		return nil
	case data[0] != 0 && data[1] == 0 && data[2] != 0 && data[3] == 0:
		return binary.LittleEndian
	case data[0] == 0 && data[1] != 0 && data[2] == 0 && data[3] != 0:
		return binary.BigEndian
	}
	return nil
}

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	damaged := fmt.Errorf("%w: it begins as UTF-16 but is damaged; save the file as UTF-8", ErrNotUTF8)
	if len(data)%2 != 0 {
		return nil, damaged
	}
	text := make([]byte, 0, len(data)/2)
	for ; len(data) > 0; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if data = data[2:]; len(data) == 0 {
				return nil, damaged
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data))); r == utf8.RuneError {
				return nil, damaged
			}
		}
		text = utf8.AppendRune(text, r)
	}
	return text, nil
}

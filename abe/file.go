package abe

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// chunkSize is that of every chunk but the last, which is shorter.
const chunkSize = 64 << 10

var errCutShort = fmt.Errorf("the sealed file is %w: it is cut short", ErrDamaged)

// Encrypt seals all of src to dst in constant memory, under a new data key that
// goes in the file.
func (p *Public) Encrypt(dst io.Writer, src io.Reader, policy *Policy) error {
	d, err := p.NewDataKey(policy, "")
	if err != nil {
		return err
	}
	// The header waits for the first read, so that unreadable input writes nothing.
	out := append(binary.BigEndian.AppendUint32(kindFile.appendPrefix(nil), uint32(len(d.wrapped))), d.wrapped...)
	buffer, bound := make([]byte, chunkSize), kindFile.appendPrefix(nil)
	for number, last := uint64(0), false; !last; number, out = number+1, out[:0] {
		chunk, err := fill(src, buffer)
		if err != nil {
			return err
		}
		last = len(chunk) < len(buffer)
		out = d.key.aead.Seal(out, chunkNonce(number, last), chunk, bound)
		if _, err := dst.Write(out); err != nil {
			return err
		}
	}
	return nil
}

// Decrypt opens a sealed file in constant memory. It writes only chunks that it has
// checked, but damage further on shows only when it is reached: after an error,
// discard what was written.
func (k *Key) Decrypt(dst io.Writer, src io.Reader) error {
	w, err := readFileHeader(src)
	if err != nil {
		return err
	}
	key, err := k.Unwrap(w)
	if err != nil {
		return err
	}
	buffer, bound := make([]byte, chunkSize+tagSize), kindFile.appendPrefix(nil)
	for number, last := uint64(0), false; !last; number++ {
		chunk, err := fill(src, buffer)
		if err != nil {
			return err
		}
		if last = len(chunk) < len(buffer); len(chunk) < tagSize {
			return errCutShort
		}
		if chunk, err = key.aead.Open(chunk[:0], chunkNonce(number, last), chunk, bound); err != nil {
			return fmt.Errorf("the sealed file is %w or cut short, after %d good bytes", ErrDamaged, number*chunkSize)
		}
		if _, err := dst.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}

func readFileHeader(src io.Reader) (*Wrapped, error) {
	head, err := fill(src, make([]byte, prefixSize+4))
	if err != nil {
		return nil, err
	}
	if err := kindFile.check(head); err != nil {
		return nil, err
	}
	if len(head) < prefixSize+4 {
		return nil, errCutShort
	}
	size := binary.BigEndian.Uint32(head[prefixSize:])
	if size > MaxEncoded {
		return nil, kindFile.damaged()
	}
	wrapped, err := fill(src, make([]byte, size))
	if err != nil {
		return nil, err
	}
	if len(wrapped) < int(size) {
		return nil, errCutShort
	}
	w, err := ParseWrapped(wrapped)
	if err != nil {
		return nil, kindFile.damaged()
	}
	return w, nil
}

// fill reads until the buffer is full or src ends. Unlike io.ReadFull, it does not
// take a source that broke off with io.ErrUnexpectedEOF for one that ended.
func fill(src io.Reader, buffer []byte) ([]byte, error) {
	for filled := 0; filled < len(buffer); {
		n, err := src.Read(buffer[filled:])
		if filled += n; errors.Is(err, io.EOF) {
			return buffer[:filled], nil
		}
		if err != nil {
			return nil, err
		}
	}
	return buffer, nil
}

// chunkNonce is that of the STREAM construction: no chunk opens in another's place,
// and none but the last can end the file.
func chunkNonce(number uint64, last bool) []byte {
	nonce := make([]byte, nonceSize)
	binary.BigEndian.PutUint64(nonce[nonceSize-9:], number)
	if last {
		nonce[nonceSize-1] = 1
	}
	return nonce
}

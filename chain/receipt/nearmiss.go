package receipt

import (
	"bytes"
	"slices"
	"strings"

	"github.com/counterfoil/counterfoil/internal/textfile"
)

// A NearMiss is what a message may have been before an editor, a shell or a
// checkout touched it. It explains a refusal and never turns one into a yes.
type NearMiss struct {
	Body []byte
	// Difference is what sets the bytes in hand apart: "an added final newline".
	Difference string
}

// Verdict returns the refusal of a message whose near miss is what was logged.
func (n NearMiss) Verdict(code Code) Verdict {
	v := code.Verdict("this differs from the logged message only by " + n.Difference + "; a message must be kept byte for byte")
	v.Difference = n.Difference
	return v
}

const (
	bom  = "\xef\xbb\xbf"
	lf   = "\n"
	crlf = "\r\n"

	// maxNearMiss bounds the memory that is spent on a hint: a few copies of the body.
	maxNearMiss = 32 << 20
)

// NearMisses returns up to twelve variants of body that differ only in a final
// newline, line ends, a byte order mark or UTF-16, those with the fewest
// differences first. They share memory with each other, but not with body.
// A body of more than 32 MiB has none.
func NearMisses(body []byte) []NearMiss {
	if len(body) > maxNearMiss {
		return nil
	}
	var recoded []string
	text, hadBOM := bytes.CutPrefix(body, []byte(bom))
	if bytes.HasPrefix(body, []byte("\xff\xfe")) || bytes.HasPrefix(body, []byte("\xfe\xff")) {
		if decoded, err := textfile.Clean(body); err == nil {
			text, recoded = decoded, []string{"being saved as UTF-16"}
		}
	}
	ownEnd := lf
	if bytes.Contains(text, []byte(crlf)) {
		ownEnd = crlf
	}
	unix := bytes.ReplaceAll(text, []byte(crlf), []byte(lf))
	all := slices.Concat(
		variants(text, ownEnd, hadBOM, recoded),
		variants(unix, lf, hadBOM, append(recoded, "CRLF line ends in place of LF")),
		variants(bytes.ReplaceAll(unix, []byte(lf), []byte(crlf)), crlf, hadBOM, append(recoded, "LF line ends in place of CRLF")),
	)
	slices.SortStableFunc(all, func(a, b variant) int { return len(a.differences) - len(b.differences) })

	var misses []NearMiss
	for _, v := range all {
		repeated := slices.ContainsFunc(misses, func(n NearMiss) bool { return bytes.Equal(n.Body, v.body) })
		if !repeated && !bytes.Equal(v.body, body) {
			misses = append(misses, NearMiss{Body: v.body, Difference: strings.Join(v.differences, " and ")})
		}
	}
	return misses
}

type variant struct {
	body        []byte
	differences []string
}

// variants returns text with and without a byte order mark and a final newline.
// All four are cut from one copy, since a body may be large.
func variants(text []byte, lineEnd string, hadBOM bool, differences []string) []variant {
	whole := slices.Concat([]byte(bom), text, []byte(lineEnd))
	start, otherStart, mark := len(bom), 0, "a missing byte order mark"
	if hadBOM {
		start, otherStart, mark = 0, len(bom), "an added byte order mark"
	}
	end := len(bom) + len(text)
	otherEnd, newline := len(whole), "a missing final newline"
	if bytes.HasSuffix(text, []byte(crlf)) {
		otherEnd, newline = end-len(crlf), "an added final newline"
	} else if bytes.HasSuffix(text, []byte(lf)) {
		otherEnd, newline = end-len(lf), "an added final newline"
	}
	cut := func(from, to int, more ...string) variant {
		return variant{whole[from:to:to], slices.Concat(differences, more)}
	}
	return []variant{
		cut(start, end), cut(start, otherEnd, newline),
		cut(otherStart, end, mark), cut(otherStart, otherEnd, newline, mark),
	}
}

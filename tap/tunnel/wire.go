package tunnel

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/http/httpguts"

	"github.com/counterfoil/counterfoil/internal/strictjson"
)

const (
	// version begins a knock and an offer, and so covers the request and reply that follow.
	version = "foil-tunnel/1"
	// maxHead bounds the first line and the headers together.
	maxHead = 64 << 10
	// maxMessage is more than the largest parcel needs, once it is encoded and signed.
	maxMessage = (maxHead+maxBody)/3*4 + 16<<10
)

// A card is the payload of a knock or an offer: the version, a space and the sender's address.
var cardSyntax = regexp.MustCompile(`^` + version + ` ([A-Z2-7]{26})$`)

func card(address string) []byte { return []byte(version + " " + address) }

// parseCard returns the address, or "" for anything but a card of this version.
func parseCard(payload []byte) string {
	if found := cardSyntax.FindSubmatch(payload); found != nil {
		return string(found[1])
	}
	return ""
}

// A parcel is an HTTP request or response as a message's payload. It is not JSON,
// because a header's value need not be UTF-8.
//
//	parcel = line CRLF *(name ": " value CRLF) CRLF body
//	line   = method " " target | status
type parcel struct {
	line   string
	header http.Header
	body   []byte
}

var errLargeHead = fmt.Errorf("the headers are larger than %d bytes", maxHead)

func checkHeader(name, value string) error {
	if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return fmt.Errorf("the header %.40q is malformed", name)
	}
	return nil
}

func (p parcel) encode() ([]byte, error) {
	data := []byte(p.line)
	for _, name := range slices.Sorted(maps.Keys(p.header)) {
		for _, value := range p.header[name] {
			if err := checkHeader(name, value); err != nil {
				return nil, err
			}
			data = fmt.Appendf(data, "\r\n%s: %s", name, value)
		}
	}
	if len(data) > maxHead {
		return nil, errLargeHead
	}
	return slices.Concat(data, []byte("\r\n\r\n"), p.body), nil
}

func parseParcel(data []byte) (parcel, error) {
	head, body, whole := bytes.Cut(data, []byte("\r\n\r\n"))
	if !whole {
		return parcel{}, errors.New("no empty line ends the headers")
	}
	if len(head) > maxHead {
		return parcel{}, errLargeHead
	}
	lines := strings.Split(string(head), "\r\n")
	p := parcel{lines[0], http.Header{}, body}
	for _, line := range lines[1:] {
		name, value, found := strings.Cut(line, ": ")
		if !found {
			return parcel{}, errors.New("a line of the headers has no colon and space")
		}
		if err := checkHeader(name, value); err != nil {
			return parcel{}, err
		}
		p.header.Add(name, value)
	}
	return p, nil
}

// parseRequestLine returns a path and a query, and never a host. It refuses a path
// that the service might resolve to a place above its root.
func parseRequestLine(line string) (method string, target *url.URL, err error) {
	method, raw, _ := strings.Cut(line, " ")
	// Many services would take "delete" for the DELETE that a policy forbids.
	if !httpguts.ValidHeaderFieldName(method) || method != strings.ToUpper(method) || method == http.MethodConnect {
		return "", nil, fmt.Errorf("the method %.20q cannot pass: a tunnel takes those in capitals, except CONNECT", method)
	}
	target, err = url.ParseRequestURI(raw)
	if err != nil || raw[0] != '/' || strings.HasPrefix(raw, "//") || strings.ContainsAny(raw, " #") {
		return "", nil, errors.New("the target must be a path that begins with one slash, and may have a query")
	}
	if climbs(target.Path) {
		return "", nil, errors.New("the path may not have a level of dots")
	}
	return method, target, nil
}

// decodedAgain is what a proxy in front of the service may make of a decoded path.
var decodedAgain = strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", "/", `\`, "/")

// climbs reports whether any server might read a level of a decoded path as "." or "..".
func climbs(path string) bool {
	ends := func(r rune) bool { return r == ';' || r == '?' || r == '#' || r == 0 }
	for level := range strings.SplitSeq(decodedAgain.Replace(strings.ToLower(path)), "/") {
		if end := strings.IndexFunc(level, ends); end >= 0 {
			level = level[:end]
		}
		rest := strings.TrimFunc(level, func(r rune) bool { return r == '.' || r == ' ' || unicode.IsControl(r) })
		if rest == "" && strings.Contains(level, ".") {
			return true
		}
	}
	return false
}

func parseStatus(line string) (int, error) {
	status, err := strconv.Atoi(line)
	if err != nil || len(line) != 3 || status < 200 {
		return 0, fmt.Errorf("%.20q is not a final status", line)
	}
	return status, nil
}

// withheld are the headers that do not pass. One that ends in a hyphen is a prefix.
var withheld = []string{
	// These concern one connection.
	"connection", "proxy-connection", "keep-alive", "proxy-authenticate", "proxy-authorization",
	"te", "trailer", "transfer-encoding", "upgrade", "expect", "host",
	// With these, frameworks run another method or path than the one that was decided on.
	"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-original-uri", "x-original-method", "x-rewrite-url",
	// A service believes these from its own machine, where the worker is. CGI makes the last its HTTP_PROXY.
	"forwarded", "x-forwarded-", "x-real-ip", "remote-user", "x-remote-user", "proxy",
	// These are the tunnel's own word.
	"foil-",
}

// isWithheld takes any punctuation for a hyphen, as CGI and its heirs do.
func isWithheld(name string) bool {
	folded := strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return '-'
		}
		return unicode.ToLower(r)
	}, name)
	return slices.ContainsFunc(withheld, func(w string) bool {
		return folded == w || strings.HasSuffix(w, "-") && strings.HasPrefix(folded, w)
	})
}

// endToEnd returns the headers that pass through.
func endToEnd(h http.Header) http.Header {
	passed := http.Header{}
	for name, values := range h {
		if !isWithheld(name) && !httpguts.HeaderValuesContainsToken(h["Connection"], name) {
			passed[name] = values
		}
	}
	return passed
}

var errLargeBody = errors.New("larger than the tunnel's limit")

func readBody(r io.Reader, limit int) ([]byte, error) {
	body, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err == nil && len(body) > limit {
		err = errLargeBody
	}
	return body, err
}

// ErrorHeader marks a response that is the tunnel's and not the service's. Its value
// is a stable code, such as "denied" or "no-worker".
const ErrorHeader = "Foil-Tunnel-Error"

// problem returns a response of the tunnel's own, as RFC 9457 spells it.
func problem(status int, code, format string, args ...any) parcel {
	body, _ := strictjson.Marshal(map[string]any{ // Valid text always encodes.
		"title": http.StatusText(status), "status": status, "code": code,
		"detail": strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD"),
	})
	header := http.Header{"Content-Type": {"application/problem+json"}, "Cache-Control": {"no-store"}, ErrorHeader: {code}}
	return parcel{strconv.Itoa(status), header, append(body, '\n')}
}

// malformed is the answer to a request that cannot be carried.
func malformed(err error) parcel {
	if errors.Is(err, errLargeHead) {
		return problem(http.StatusRequestHeaderFieldsTooLarge, "too-large", "%v", err)
	}
	return problem(http.StatusBadRequest, "bad-request", "%v", err)
}

func largeRequest(limit int) parcel {
	return problem(http.StatusRequestEntityTooLarge, "too-large", "the request's body is larger than %d bytes", limit)
}

func largeResponse(limit int) parcel {
	return problem(http.StatusBadGateway, "too-large", "the service ran the request, but its response's body is larger than %d bytes", limit)
}

package tunnel

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"path"
	"reflect"
	"strings"
	"testing"
)

func FuzzParcel(f *testing.F) {
	f.Add([]byte("200\r\n\r\n"))
	f.Add([]byte("POST /a?b\r\nX-A: 1\r\nx-a: \xff\r\nEmpty: \r\n\r\n\x00\r\n\r\nbody"))
	f.Add([]byte("GET /\r\nA: b\nC: d\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := parseParcel(data)
		if err != nil {
			return
		}
		encoded, err := p.encode()
		if err != nil {
			t.Fatalf("what was read cannot be written: %v", err)
		}
		again, err := parseParcel(encoded)
		if err != nil || again.line != p.line || !reflect.DeepEqual(again.header, p.header) || !bytes.Equal(again.body, p.body) {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
	})
}

var strayLines = []string{
	"GET http://other.example/", "GET //other.example/", "GET @other.example/", "GET .other.example/", "GET :81/", "GET *", "GET ", "GET",
	"CONNECT /", "connect /", "CONNECT other.example:443", "G\nT /", " /", "GET /a HTTP/1.1\nHost: other.example", "GET /a?b c", "GET /a#b",
	"GET /..", "GET /a/../../b", "GET /%2e%2E/b", "GET /..%2fb", `GET /..\b`, "GET /..;x/b", "GET /./b", "GET /..%20/b", "GET /%zz",
	"delete /", "GET /%252e%252E/b", "GET /..%252fb", "GET /..%00x/b", "GET /.%09./b", "GET /%20../b", "GET /..%3Fx",
}

// No request line leads anywhere but below the configured URL.
func FuzzRequestLine(f *testing.F) {
	for _, line := range append(strayLines, "GET /", "PUT /a%2Fb/.well-known//c.d?e=/../&f", "GET /@other.example?") {
		f.Add(line)
	}
	u, err := newUpstream("http://127.0.0.1:8080/api/", 1)
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, line string) {
		_, target, err := parseRequestLine(line)
		if err != nil {
			return
		}
		to := u.locate(target)
		if !strings.HasPrefix(to.String(), "http://127.0.0.1:8080/api/") || !strings.HasPrefix(path.Clean(to.Path)+"/", "/api/") || strings.ContainsAny(to.RequestURI(), " \r\n") {
			t.Fatalf("%q leads to %s", line, to)
		}
	})
}

func TestStrayRequestLinesAreRefused(t *testing.T) {
	for _, line := range strayLines {
		if _, target, err := parseRequestLine(line); err == nil {
			t.Errorf("%q is read as %s", line, target)
		}
	}
	for _, line := range []string{"M-SEARCH /", "GET /.well-known/a..b/c./..d", "GET /100%25/%20/;./", "GET /a?up=../.."} {
		if _, _, err := parseRequestLine(line); err != nil {
			t.Errorf("%q: %v", line, err)
		}
	}
}

// These bytes are version 1, as docs/tunnel.md gives it.
func TestWireIsFrozen(t *testing.T) {
	const address, request = "KX3T7M2QWZ5RJ6HB4NDCYVPAEF", "PUT /north?wide=1\r\nAccept: */*\r\nX-A: 2\r\nX-A: 1\r\n\r\nopen"
	if got := string(card(address)); got != "foil-tunnel/1 "+address || parseCard([]byte(got)) != address {
		t.Errorf("the card is %q", got)
	}
	for _, payload := range []string{address, "foil-tunnel/2 " + address, "foil-tunnel/1 " + address + "\n", "foil-tunnel/1 #"} {
		if parseCard([]byte(payload)) != "" {
			t.Errorf("%q is taken for a card", payload)
		}
	}
	p := parcel{"PUT /north?wide=1", http.Header{"X-A": {"2", "1"}, "Accept": {"*/*"}}, []byte("open")}
	if got, err := p.encode(); string(got) != request {
		t.Errorf("written as %q, %v", got, err)
	}
	if got, err := parseParcel([]byte(request)); !reflect.DeepEqual(got, p) {
		t.Errorf("read as %q, %v", got, err)
	}
	e := &end{config: Config{Service: "m/s"}}
	if got := strings.Join([]string{e.knocks(), e.offers("C"), e.requests("W"), e.replies("C")}, " "); got != "m/s/knock m/s/offer/C m/s/request/W m/s/reply/C" {
		t.Errorf("the topics are %s", got)
	}
}

func TestHeadLimit(t *testing.T) {
	p := parcel{line: "200", header: http.Header{"A": {strings.Repeat("x", maxHead-len("200\r\nA: "))}}}
	fits, err := p.encode()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := parseParcel(fits); err != nil {
		t.Error(err)
	}
	p.header["A"][0] += "x"
	if _, err := p.encode(); !errors.Is(err, errLargeHead) {
		t.Errorf("writing one byte more: %v", err)
	}
	if _, err := parseParcel(append([]byte("2"), fits...)); !errors.Is(err, errLargeHead) {
		t.Errorf("reading one byte more: %v", err)
	}
}

func TestWhomTheHandlerAdmits(t *testing.T) {
	for _, c := range []struct {
		secret, from, host, header, value string
		admitted                          bool
	}{
		{"", "127.0.0.1:9", "localhost:8081", "", "", true},
		{"", "[::1]:9", "[::1]:8081", "", "", true},
		{"", "192.0.2.1:9", "localhost:8081", "", "", false},
		{"", "127.0.0.1:9", "rebound.example:8081", "", "", false},
		{"", "127.0.0.1:9", "127.0.0.1:8081", "Origin", "null", false},
		{"", "127.0.0.1:9", "127.0.0.1:8081", "Sec-Fetch-Site", "cross-site", false},
		{"s3cret", "192.0.2.1:9", "gate.example", SecretHeader, "s3cret", true},
		{"s3cret", "127.0.0.1:9", "localhost", SecretHeader, "s3cre", false},
		{"s3cret", "127.0.0.1:9", "localhost", "", "", false},
	} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr, r.Host, r.Header = c.from, c.host, http.Header{c.header: {c.value}}
		if why := turnAway(r, c.secret); (why == "") != c.admitted {
			t.Errorf("%+v: %q", c, why)
		}
	}
	for language, admitted := range map[string]bool{"Accept-Language": false, "Accept": true} {
		r := httptest.NewRequest(http.MethodGet, "http://[::ffff:7f00:1]:8081/", nil)
		r.RemoteAddr, r.Header = "127.0.0.1:9", http.Header{"User-Agent": {"Mozilla/5.0 (X11)"}, language: {""}}
		if why := turnAway(r, ""); (why == "") != admitted {
			t.Errorf("Mozilla with %s: %q", language, why)
		}
	}
}

func TestSettingsAreChecked(t *testing.T) {
	for _, to := range []string{"", "127.0.0.1:8080", "ftp://localhost", "http://user@localhost", "http://localhost/?a", "http://localhost/#a"} {
		if _, err := newUpstream(to, 1); err == nil {
			t.Errorf("%q is taken for a service's URL", to)
		}
	}
}

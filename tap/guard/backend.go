package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
)

const (
	// maxQuestion has room for the largest OIDC token, escaped.
	maxQuestion = 128 << 10
	// answerTime is within the 15 s that RabbitMQ waits.
	answerTime = 10 * time.Second
)

// The codes of the denials that are the guard's own word, and no policy's.
const (
	DenyLogin        = "bad-login"
	DenyInternalUser = "internal-user"
	DenyVhost        = "vhost"
	DenyTaken        = "taken"
	DenyLimit        = "limit"
)

// A question is one of RabbitMQ's.
type question struct {
	check          string // "user", "vhost", "resource" or "topic".
	user, password string
	tags           string
	vhost          string
	kind, name     string // Of a queue or an exchange. A topic's are those of its exchange.
	action         string
	key            string // A routing key, or a binding's pattern.
	// clientID is set for MQTT alone: no other protocol's client can supply one.
	clientID string

	who credential
}

func parseQuestion(check string, body []byte) (*question, error) {
	form, err := url.ParseQuery(string(body))
	if err != nil {
		return nil, errors.New("it is not a form") // The error could quote a password.
	}
	for _, values := range form {
		if len(values) > 1 {
			return nil, errors.New("it repeats a field")
		}
	}
	q := &question{
		check: check, user: form.Get("username"), password: form.Get("password"), tags: form.Get("tags"), vhost: form.Get("vhost"),
		kind: form.Get("resource"), name: form.Get("name"), action: form.Get("permission"), key: form.Get("routing_key"),
		clientID: cmp.Or(form.Get("client_id"), form.Get("variable_map.client_id")),
	}
	moves := q.action == api.ActionRead || q.action == api.ActionWrite
	switch {
	case check == "user", check == "vhost":
	case check == "resource" && (q.kind == kindQueue || q.kind == kindExchange) && (moves || q.action == api.ActionConfigure):
	case check == "topic" && q.kind == api.KindTopic && moves && form.Has("routing_key"):
	default:
		return nil, errors.New("it is about nothing that the guard knows")
	}
	return q, nil
}

// String says what is asked for, in the broker's own names.
func (q *question) String() string {
	switch {
	case q.check == "user":
		return "log in"
	case q.check == "vhost" && q.clientID != "":
		return fmt.Sprintf("enter as client %.255q", q.clientID)
	case q.check == "vhost":
		return "enter"
	case q.check == "topic":
		return fmt.Sprintf("%s %.255q on %.255q", q.action, q.key, q.name)
	}
	return fmt.Sprintf("%s %s %.255q", q.action, q.kind, q.name)
}

// serve answers with exactly allow or deny. Even a line end would make RabbitMQ
// drop the client's connection.
func (g *Guard) serve(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), answerTime)
	defer cancel()
	s, answer := g.siteOf(r.TLS), "deny"
	mode, check, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxQuestion))
	var q *question
	agreed := r.Method == http.MethodPost && mode == s.mode()
	switch {
	case !agreed:
		err = fmt.Errorf("the guard is set to %s and the broker is not: give it the output of `foil broker config`", s.mode())
	case err == nil:
		q, err = parseQuestion(check, body)
	}
	// Even what the guard cannot read worked before it came.
	observing := agreed && s.Observe
	if observing {
		answer = "allow"
	}
	switch {
	case err != nil:
		g.denials.add(Denial{Broker: s.Name, Asked: "a malformed question", Code: api.DenyBadRequest, Reason: err.Error(), Observed: observing})
	case observing:
		s.overhear(q)
	default:
		answer = s.answer(ctx, q)
	}
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, answer) // A broker that hears nothing denies.
}

func (s *site) answer(ctx context.Context, q *question) string {
	var r ruling
	allow := "allow"
	if q.check == "user" {
		var tag string
		r, tag = s.logIn(ctx, q)
		allow += " " + tag
	} else if err := s.recognise(q); err != nil {
		r = s.ruleOnLogin(q).deny(DenyLogin, "%v", err)
	} else if r = s.rule(ctx, q); r.Permit && r.fromPolicy {
		// What is not remembered could never be taken back.
		if err := s.remember(q.user, r); err != nil {
			r = r.fail(err)
		}
	}
	if s.report(q, r); !r.Permit {
		return "deny"
	}
	return allow
}

// report gives a ruling to the ledger and, if it denies, to the operator.
func (s *site) report(q *question, r ruling) {
	if !r.Permit {
		d := Denial{Broker: s.Name, Vhost: q.vhost, Subject: r.request.Subject, Asked: q.String(), Code: r.Code, Reason: cmp.Or(r.detail, r.Reason), Observed: s.Observe}
		if d.Subject != "" { // An unknown name may be a password in the wrong field.
			d.User = q.user
		} else {
			d.Vhost = ""
		}
		s.guard.denials.add(d)
	}
	switch {
	case r.request.Subject == "":
		r.Code = api.DenyUnknownSubject
	case s.Observe:
		r.Reason = "observed, not enforced: " + r.Reason
	}
	// The other permits are steps on the way to one of these.
	if !r.Permit || r.fromPolicy || q.check == "user" {
		s.guard.recorder.Record(r.request, r.Decision)
	}
}

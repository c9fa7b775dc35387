package guard_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/counterfoil/counterfoil/policy/login"
	"github.com/counterfoil/counterfoil/tap/guard"
	"github.com/counterfoil/counterfoil/tap/guard/internal/journal"
)

// post asks the guard as RabbitMQ does, with the certificate of the broker in
// those settings, or with none.
func (r rig) post(as *guard.Config, path, form string) (answer string, err error) {
	r.Helper()
	config := &tls.Config{ServerName: "foil-guard", RootCAs: x509.NewCertPool()}
	settings, err := r.config.Settings("", "")
	r.must(err)
	issuer, err := os.ReadFile(settings.Files[0])
	r.must(err)
	config.RootCAs.AppendCertsFromPEM(issuer)
	if as != nil {
		settings, err = as.Settings("", "")
		r.must(err)
		pair, err := tls.LoadX509KeyPair(settings.Files[1], settings.Files[1])
		r.must(err)
		config.Certificates = []tls.Certificate{pair}
	}
	client := http.Client{Timeout: patience, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Post("https://"+r.listen+path, "application/x-www-form-urlencoded", strings.NewReader(form))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (r rig) answer(path, form string) string {
	r.Helper()
	answer, err := r.post(&r.config, path, form)
	r.must(err)
	return answer
}

func (u user) form() string {
	return url.Values{"username": {u.name}, "password": {u.password}}.Encode()
}

func listener(r rig) {
	good := r.keyed("factory/listener").form()
	if answer := r.answer("/enforce/user", good); answer != "allow foil-login-0" {
		r.Errorf("the broker was told %q", answer)
	}
	namesake := r.config
	namesake.Dir = r.TempDir()
	for _, stranger := range []*guard.Config{nil, &namesake} {
		if answer, err := r.post(stranger, "/enforce/user", good); err == nil {
			r.Errorf("a stranger was told %q", answer)
		}
	}

	const topic = "username=factory/listener&vhost=shared&resource=topic&name=amq.topic&routing_key=factory.x"
	if answer := r.answer("/enforce/topic", topic+"&permission=write&tags=foil-login-0"); answer != "allow" {
		r.Errorf("a sound question was answered with %q", answer)
	}
	for what, question := range map[string][2]string{
		"the other mode":    {"/observe/user", good},
		"an unknown check":  {"/enforce/other", good},
		"a repeated field":  {"/enforce/user", good + "&username=factory"},
		"too much":          {"/enforce/user", good + "&more=" + strings.Repeat("x", 128<<10)},
		"an unknown action": {"/enforce/topic", topic + "&permission=configure&tags=foil-login-0"},
		"no login":          {"/enforce/topic", topic + "&permission=write&tags=foil-login-1"},
		"no tag":            {"/enforce/topic", topic + "&permission=write&tags="},
	} {
		if answer := r.answer(question[0], question[1]); answer != "deny" {
			r.Errorf("%s: %q", what, answer)
		}
	}
	r.denied("", "the guard is set to enforce and the broker is not")
}

// pausedLogin has a client wait between its login and its vhost, where no list of
// connections shows it, until its key is revoked and another has taken over.
func pausedLogin(r rig) {
	stolen := r.keyed("factory/paused-login")
	entry := "username=" + stolen.name + "&vhost=shared&tags=" + strings.TrimPrefix(r.answer("/enforce/user", stolen.form()), "allow ")
	if r.answer("/enforce/vhost", entry) != "allow" {
		r.Fatal("it could not enter before")
	}
	_, err := r.members["factory"].RevokeKey(r.Context(), stolen.key.ID(), "stolen")
	r.must(err)
	r.until("the cut-off being over", func() bool {
		type slot struct {
			User   string
			Number int
		}
		slots, err := journal.Read[slot, struct{}](filepath.Join(r.config.Dir, "brokers", brokerName, "enforce", "logins"))
		r.must(err)
		_, held := slots[slot{stolen.name, 0}]
		return !held
	})
	r.keyed(stolen.name)
	if r.answer("/enforce/vhost", entry) != "deny" {
		r.Error("it passed for the new key")
	}
}

func guessing(r rig) {
	target := user{name: "target", password: "chosen"}
	r.editPasswords(func(users login.Users) {
		r.must(users.Set(target.name, login.User{Subject: old(0).subject, Hash: login.HashPassword(target.password)}))
	})
	r.do(r.shared, target)
	for i := range 20 {
		r.answer("/enforce/user", user{name: target.name, password: fmt.Sprint("hunter", i)}.form())
	}
	r.denied(target.name, "too many wrong passwords")
}

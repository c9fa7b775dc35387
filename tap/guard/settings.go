package guard

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"
)

// Settings are what a broker needs in order to ask the guard.
type Settings struct {
	Broker string `json:"broker"`
	// AdvancedConfig is the text of RabbitMQ's advanced.config. Before version 4,
	// rabbitmq.conf cannot give the backend a client certificate.
	AdvancedConfig string `json:"advanced_config"`
	// Files are to be copied to each node, into the directory Certificates, where
	// nobody but RabbitMQ may read them.
	Files        []string `json:"files"`
	Certificates string   `json:"certificates"`
}

const advancedConfig = `%% RabbitMQ's advanced.config for the broker %[1]s.
%% It needs: rabbitmq-plugins enable rabbitmq_auth_backend_http rabbitmq_management
[
  {rabbit, [
    %[2]s
  ]},
  {rabbitmq_auth_backend_http, [
    {http_method, post},
    {user_path, "%[3]s/user"},
    {vhost_path, "%[3]s/vhost"},
    {resource_path, "%[3]s/resource"},
    {topic_path, "%[3]s/topic"},
    {ssl_options, [
      {verify, verify_peer},
      {server_name_indication, "%[4]s"},
      {cacertfile, %[5]s},
      {certfile, %[6]s},
      {keyfile, %[6]s}
    ]}
  ]}
].
`

const (
	enforcingBackends = `% Internal users come first, and never reach the guard.
    {auth_backends, [rabbit_auth_backend_internal, rabbit_auth_backend_http]}`
	// The guard says yes to everything here, so it must never be asked who someone is.
	observingBackends = `% Observing: only internal users log in, and the guard hears what they do.
    {auth_backends, [{rabbit_auth_backend_internal, [rabbit_auth_backend_internal, rabbit_auth_backend_http]}]}`
)

// Settings returns those of the named broker, and makes the certificates if there
// are none yet. The broker is to find its files in the directory certificates or,
// if that is empty, where they are made.
func (c Config) Settings(name, certificates string) (Settings, error) {
	if err := c.check(); err != nil {
		return Settings{}, err
	}
	b, err := c.broker(name)
	if err != nil {
		return Settings{}, err
	}
	server, err := c.serverCertificate()
	if err == nil {
		_, err = c.clientCertificate(b, server)
	}
	if err != nil {
		return Settings{}, err
	}
	made, err := filepath.Abs(c.dirOf(b, "tls"))
	if err != nil {
		return Settings{}, err
	}
	s := Settings{
		Broker: b.Name, Certificates: cmp.Or(certificates, made),
		Files: []string{filepath.Join(made, issuerFile), filepath.Join(made, clientFile)},
	}
	base, err := c.guardURL(b)
	backends := enforcingBackends
	if b.Observe {
		backends = observingBackends
	}
	// The broker's system may not be this one, and Erlang takes slashes on all.
	there := strings.TrimRight(s.Certificates, `/\`) + "/"
	s.AdvancedConfig = fmt.Sprintf(advancedConfig, b.Name, backends, base+"/"+b.mode(), serverName, erlangString(there+issuerFile), erlangString(there+clientFile))
	return s, err
}

// mode is the first element of the paths that the broker asks at. A broker and a
// guard that disagree on it admit nobody.
func (b Broker) mode() string {
	if b.Observe {
		return "observe"
	}
	return "enforce"
}

func erlangString(s string) string {
	var quoted strings.Builder
	for _, r := range s {
		if r < ' ' || r > '~' || r == '"' || r == '\\' {
			fmt.Fprintf(&quoted, `\x{%x}`, r)
		} else {
			quoted.WriteRune(r)
		}
	}
	return `"` + quoted.String() + `"`
}

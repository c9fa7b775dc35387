package oidc

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
)

// Config says which provider speaks for one member's people and programs.
type Config struct {
	// Issuer is the provider's URL, exactly as its tokens spell it.
	Issuer string `toml:"issuer"`
	// Audience must be among a token's aud. It is also the client id for signing in.
	Audience string `toml:"audience"`
	// Member is the only member whose subjects this provider can vouch for.
	Member string `toml:"member"`
	// Claim names the claim whose value V makes the subject MEMBER/V. The default,
	// sub, is a random id in Keycloak, and so keeps names off the ledger.
	Claim string `toml:"claim"`
	// Roles, if set, replaces Claim: it maps a role of the realm or of the
	// client Audience to a subject, which all who have that role share.
	Roles map[string]string `toml:"roles"`
	// SecretFile holds the client's secret, if it has one.
	SecretFile string `toml:"secret_file"`
	// CAFile holds certificates that vouch for the provider, in place of the system's.
	CAFile string `toml:"ca_file"`
}

func (c Config) check() error {
	issuer, err := url.Parse(c.Issuer)
	if err != nil || !safe(issuer) {
		return errors.New("issuer must be an https URL, like https://id.example/realms/plant")
	}
	if c.Audience == "" {
		return errors.New("audience is missing: give the id of the client at the provider")
	}
	if err := topic.CheckMember(c.Member); err != nil {
		return fmt.Errorf("member: %w", err)
	}
	if c.Claim != "" && len(c.Roles) > 0 {
		return errors.New("give claim or roles, not both")
	}
	for role, subject := range c.Roles {
		if err := c.checkSubject(subject); err != nil {
			return fmt.Errorf("role %q: %w", role, err)
		}
	}
	return nil
}

// checkSubject also refuses the member's own name, which stands for its admins.
func (c Config) checkSubject(subject string) error {
	if err := topic.CheckSubject(subject); err != nil {
		return err
	}
	if topic.Owner(subject) != c.Member || subject == c.Member {
		return fmt.Errorf("subject %q is not of the form %s/NAME", subject, c.Member)
	}
	return nil
}

func safe(u *url.URL) bool {
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && loopback.Is(u.Hostname())
}

const (
	maxFile      = 1 << 20
	fetchTimeout = 5 * time.Second
)

func (c Config) secret() (string, error) {
	if c.SecretFile == "" {
		return "", nil
	}
	text, err := textfile.Read(c.SecretFile, maxFile)
	if err != nil {
		return "", fmt.Errorf("secret_file: %w", err)
	}
	return string(bytes.TrimSpace(text)), nil
}

func (c Config) client(now func() time.Time) (*http.Client, error) {
	base := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	if c.CAFile != "" {
		certificates, err := textfile.Read(c.CAFile, maxFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		base.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
		if !base.TLSClientConfig.RootCAs.AppendCertsFromPEM(certificates) {
			return nil, fmt.Errorf("ca_file: %s holds no certificate in PEM form", c.CAFile)
		}
	}
	return &http.Client{Timeout: 2 * fetchTimeout, Transport: newTransport(base, now)}, nil
}

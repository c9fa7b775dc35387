package cli

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/tomlfile"
	"github.com/counterfoil/counterfoil/tap"
)

// A tapFile is the file of `foil tap --config`. Its settings mean what those of
// tap.Config do. Paths are relative to the file.
type tapFile struct {
	Dir        string          `toml:"dir"`
	Keyring    string          `toml:"keyring"`
	SpoolLimit string          `toml:"spool_limit"` // Such as "4 GiB".
	Watch      string          `toml:"watch"`       // Such as "5s".
	Sources    []tapFileSource `toml:"source"`

	NoSignatureCheck bool `toml:"no_signature_check"`
	Canonical        bool `toml:"canonical"`
}

type tapFileSource struct {
	URL          string   `toml:"url"`
	PasswordFile string   `toml:"password_file"`
	PasswordEnv  string   `toml:"password_env"` // The name of a variable.
	Login        bool     `toml:"login"`
	BrokerName   string   `toml:"broker_name"`
	CA           string   `toml:"ca"`
	Cert         string   `toml:"cert"`
	Key          string   `toml:"key"`
	Prefix       string   `toml:"prefix"`
	Include      []string `toml:"include"`
	Exclude      []string `toml:"exclude"`
	Temporary    bool     `toml:"temporary"`

	Exchanges []struct {
		Name   string   `toml:"name"`
		Keys   []string `toml:"keys"`
		Prefix string   `toml:"prefix"`
	} `toml:"exchange"`
	Follow     []string `toml:"follow"`
	Firehose   bool     `toml:"firehose"`
	Deliveries bool     `toml:"deliveries"`
	Management string   `toml:"management"`
	Queue      string   `toml:"queue"`
	Quorum     bool     `toml:"quorum"`

	Filters     []string `toml:"filters"`
	MQTTVersion string   `toml:"mqtt_version"`
	ClientID    string   `toml:"client_id"`
}

func (a *app) readTapFile(path string) (config tap.Config, keyring string, err error) {
	var settings tapFile
	file, err := tomlfile.Read(path, &settings)
	if err != nil {
		return config, "", err
	}
	beside := func(name string) string {
		if name == "" || filepath.IsAbs(name) {
			return name
		}
		return filepath.Join(filepath.Dir(path), name)
	}
	config.Dir, config.NoSignatureCheck, config.Canonical = beside(settings.Dir), settings.NoSignatureCheck, settings.Canonical
	if settings.SpoolLimit != "" {
		if config.SpoolLimit, err = parseSpoolLimit(settings.SpoolLimit); err != nil {
			return config, "", file.Errorf("spool_limit", "%v", err)
		}
	}
	if settings.Watch != "" {
		if config.Watch, err = textfile.ParseDuration(settings.Watch); err != nil || config.Watch < 100*time.Millisecond {
			return config, "", file.Errorf("watch", `%q is not a time of at least 100ms, such as "5s"`, settings.Watch)
		}
	}
	if len(settings.Sources) == 0 {
		return config, "", file.Errorf("source", "there is nothing to tap: add a [[source]] with a url")
	}
	for i, s := range settings.Sources {
		source, err := s.read(a, beside)
		if err != nil {
			return config, "", file.Errorf(fmt.Sprint("source.", i), "%v", err)
		}
		config.Sources = append(config.Sources, source)
	}
	return config, beside(settings.Keyring), nil
}

func (f tapFileSource) read(a *app, beside func(string) string) (s tap.Source, err error) {
	s = tap.Source{
		URL: f.URL, Prefix: f.Prefix, Include: f.Include, Exclude: f.Exclude, Temporary: f.Temporary,
		Follow: f.Follow, Firehose: f.Firehose, Deliveries: f.Deliveries, Management: f.Management, Queue: f.Queue, Quorum: f.Quorum,
		Filters: f.Filters, MQTTVersion: f.MQTTVersion, ClientID: f.ClientID,
	}
	for _, x := range f.Exchanges {
		s.Exchanges = append(s.Exchanges, tap.Exchange(x))
	}
	if s.Password, err = tap.ReadPassword(beside(f.PasswordFile), f.PasswordEnv); err != nil {
		return s, err
	}
	if f.Login {
		if s.Login, err = a.brokerLogin(f.URL, f.BrokerName); err != nil {
			return s, err
		}
	} else if f.BrokerName != "" {
		return s, errors.New("broker_name needs login = true")
	}
	if s.TLS, err = tap.ReadTLS(beside(f.CA), beside(f.Cert), beside(f.Key)); err != nil {
		return s, err
	}
	return s, s.Validate()
}

var spoolLimitSpelling = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([kmgt])(i?)b?$`)

func parseSpoolLimit(text string) (int64, error) {
	if m := spoolLimitSpelling.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text))); m != nil {
		base := 1000.0
		if m[3] == "i" {
			base = 1024
		}
		number, _ := strconv.ParseFloat(m[1], 64) // Too many digits give infinity.
		if size := number * math.Pow(base, float64(1+strings.Index("kmgt", m[2]))); size >= 1e6 && size < 1<<60 {
			return int64(size), nil
		}
	}
	return 0, fmt.Errorf(`%q is not a size of at least 1 MB, such as "500 MB" or "4 GiB"`, text)
}

package cli

import (
	"fmt"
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
	brokerSettings
	Include   []string `toml:"include"`
	Exclude   []string `toml:"exclude"`
	Temporary bool     `toml:"temporary"`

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
	beside := besideFile(path)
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
	b, err := f.brokerSettings.read(a, beside)
	if err != nil {
		return s, err
	}
	s = tap.Source{
		URL: b.URL, Password: b.Password, Login: b.Login, TLS: b.TLS, Prefix: b.Prefix,
		Include: f.Include, Exclude: f.Exclude, Temporary: f.Temporary,
		Follow: f.Follow, Firehose: f.Firehose, Deliveries: f.Deliveries, Management: f.Management, Queue: f.Queue, Quorum: f.Quorum,
		Filters: f.Filters, MQTTVersion: f.MQTTVersion, ClientID: f.ClientID,
	}
	for _, x := range f.Exchanges {
		s.Exchanges = append(s.Exchanges, tap.Exchange(x))
	}
	return s, s.Validate()
}

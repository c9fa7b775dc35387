package cli

import (
	"errors"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/counterfoil/counterfoil/policy/capability"
)

type proxyCmd struct {
	To       string `required:"" placeholder:"URL" help:"The service. Let nothing else reach it."`
	Resource string `required:"" placeholder:"NAME" help:"The service's name in its owner's namespace. Paths are levels below it."`
	issuerFlags
	Readings    string        `placeholder:"FILE" help:"Local readings for conditions, a line each, like: temperature 22.5 Cel. Read at each use."`
	ReadingsAge time.Duration `default:"1m" placeholder:"DURATION" help:"Readings count for this long after their file was written."`
	listenFlags
}

func (*proxyCmd) Help() string {
	return `Needs no ledger. GET, HEAD and OPTIONS take the right to read, and other methods the right to write. The service gets the caller's subject in the header Foil-Subject.

Example:

	foil proxy --to http://127.0.0.1:8080 --resource factory/gate --issuer issuer.pub --listen 127.0.0.1:8081`
}

func (c *proxyCmd) Run(a *app) error {
	service, err := url.Parse(c.To)
	if err != nil || service.Host == "" || service.Scheme != "http" && service.Scheme != "https" {
		return errors.New("--to is a URL like http://127.0.0.1:8080")
	}
	config, log := capability.GuardConfig{Resource: c.Resource}, a.messagingLog()
	if config.Issuers, err = c.keys(a); err != nil {
		return err
	}
	if c.Readings != "" {
		if _, err := readReadings(c.Readings); err != nil {
			return err
		}
		config.Readings = func(name, unit string) (float64, bool) {
			now, err := c.current()
			if err != nil {
				log.Warn("there are no readings, so no condition holds", "error", err)
			}
			return now.get(name, unit)
		}
	}
	return c.serve(a, func(url string) (http.Handler, error) {
		config.URL = url
		return capability.Guard(config, capability.Proxy(service, func(err error) { log.Warn("the service did not answer", "error", err) }))
	})
}

// current keeps a sensor that has died from vouching for ever.
func (c *proxyCmd) current() (readings, error) {
	info, err := os.Stat(c.Readings)
	if err != nil {
		return nil, err
	}
	if time.Since(info.ModTime()).Abs() > c.ReadingsAge {
		return nil, inFile(c.Readings, errors.New("it was not written within --readings-age of now"))
	}
	return readReadings(c.Readings)
}

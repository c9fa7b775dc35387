package cli

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/counterfoil/counterfoil/internal/loopback"
	"github.com/counterfoil/counterfoil/internal/password"
	"github.com/counterfoil/counterfoil/tap/tunnel"
)

type tunnelCmd struct {
	Serve  tunnelServeCmd  `cmd:"" help:"Answer calls to a name from a local HTTP service."`
	Listen tunnelListenCmd `cmd:"" help:"Offer a named service on a local port."`
}

// tunnelFlags are those of both ends.
type tunnelFlags struct {
	Service string         `arg:"" help:"The service's name in its owner's namespace, such as factory/gate."`
	Timeout time.Duration  `default:"30s" placeholder:"DURATION" help:"How long a call may take, up to 2m."`
	MaxBody byteSize       `placeholder:"SIZE" help:"Largest body of a request or a response. By default 4 MiB, and at most 8 MiB."`
	Broker  messagingFlags `embed:""`
}

func (f tunnelFlags) config(a *app) (c tunnel.Config, err error) {
	c = tunnel.Config{Service: f.Service, Timeout: f.Timeout, MaxBody: int(min(f.MaxBody, math.MaxInt32)), Logger: a.messagingLog()}
	if c.Broker, err = f.Broker.broker(a); err != nil {
		return c, err
	}
	if c.Ledger, err = a.client(); err != nil {
		return c, err
	}
	c.Signer, err = a.signer()
	return c, err
}

type tunnelServeCmd struct {
	To          string `required:"" placeholder:"URL" help:"The service. Every request goes to this host, below this path."`
	Dir         string `required:"" placeholder:"DIR" help:"Where calls wait to be logged. Each worker needs its own."`
	Concurrency int    `default:"16" placeholder:"N" help:"How many requests may run at once."`
	tunnelFlags
}

func (*tunnelServeCmd) Help() string {
	return `The service's owner runs it, and opens no port. Workers with one name share the calls. A caller of another member needs an agreement to publish on the topics below the name. The service gets the caller's subject in the header Foil-Subject, and each call is logged. It prints "ready" once calls can reach it, and runs until Ctrl-C.

Example:

  foil tunnel serve factory/gate --to http://127.0.0.1:8080 --amqp amqp://localhost --dir gate`
}

func (c *tunnelServeCmd) Run(a *app) error {
	config, err := c.config(a)
	if err != nil {
		return err
	}
	w, err := tunnel.Serve(a.context(), tunnel.WorkerConfig{Config: config, To: c.To, Dir: c.Dir, Concurrency: c.Concurrency})
	if err != nil {
		return tapStatus(err)
	}
	a.ready(map[string]any{"service": c.Service}, "serving %s", c.Service)
	select {
	case <-a.context().Done():
	case <-w.Done():
	}
	return tapStatus(w.Close())
}

type tunnelListenCmd struct {
	SecretFile string `placeholder:"FILE" help:"Admit only clients that send this file's line in the header Foil-Tunnel-Secret. Needed off loopback."`
	listenFlags
	tunnelFlags
}

func (*tunnelListenCmd) Help() string {
	return `Each request to the port becomes a call, signed with --key, so whoever can use the port acts as that key's subject. With no secret, that is any program on this machine but a web browser. It prints "ready" with its URL, and runs until Ctrl-C.

Example:

  foil tunnel listen factory/gate --amqp amqp://localhost --listen 127.0.0.1:8081`
}

// leastSecret keeps a secret from being guessed, since guesses are not rationed.
const leastSecret = 20

func (c *tunnelListenCmd) secret() (string, error) {
	secret, err := password.Read(c.SecretFile, "")
	host, _, malformed := net.SplitHostPort(c.Listen)
	switch {
	case err != nil:
		return "", fmt.Errorf("--secret-file: %w", err)
	case secret != "" && len(secret) < leastSecret:
		return "", fmt.Errorf("--secret-file: a secret has at least %d characters; `openssl rand -hex 16` makes one", leastSecret)
	case secret == "" && (malformed == nil && !loopback.Is(host) || c.PublicURL != ""):
		return "", errors.New("anyone who reaches the listener acts with your key, so beyond loopback it needs --secret-file")
	}
	return secret, nil
}

func (c *tunnelListenCmd) Run(a *app) error {
	secret, err := c.secret()
	if err != nil {
		return err
	}
	config, err := c.config(a)
	if err != nil {
		return err
	}
	caller, err := tunnel.NewCaller(a.context(), config)
	if err != nil {
		return tapStatus(err)
	}
	defer caller.Close()
	return c.serve(a, func(string) (http.Handler, error) { return caller.Handler(secret), nil })
}

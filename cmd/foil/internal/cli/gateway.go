package cli

import (
	"github.com/counterfoil/counterfoil/tap"
)

type gatewayCmd struct {
	Topic   []string     `required:"" sep:"none" placeholder:"PATTERN" help:"Unsigned traffic to sign. May be repeated."`
	Under   string       `required:"" placeholder:"TOPIC" help:"Where the signed copies go: with factory/signed, factory/a/b goes to factory/signed/a/b."`
	Queue   string       `placeholder:"NAME" help:"AMQP queue or MQTT session that collects messages while the gateway is away."`
	MaxBody byteSize     `placeholder:"SIZE" help:"Largest body to sign. The default is 8 MiB."`
	Flags   publishFlags `embed:""`
}

func (*gatewayCmd) Help() string {
	return `For devices that cannot sign. The gateway signs what they publish with --key, onto parallel topics, and verdicts say that it, not the device, vouches. It prints "ready" once it is subscribed, and runs until Ctrl-C.

Example:

  foil gateway --mqtt mqtt://localhost --key gateway.key --topic 'factory/old/#' --under factory/signed --queue gateway`
}

func (c *gatewayCmd) Run(a *app) error {
	publisher, err := c.Flags.read(a)
	if err != nil {
		return err
	}
	g, err := tap.NewGateway(a.context(), tap.GatewayConfig{
		PublisherConfig: publisher, Topics: c.Topic, Under: c.Under, Queue: c.Queue, MaxBody: int(c.MaxBody),
	})
	if err != nil {
		return tapStatus(err)
	}
	defer g.Close()
	if c.Queue == "" {
		a.sayf("warning: without --queue, what is published while the gateway is away will not be signed")
	}
	a.ready(nil, "unsigned messages are signed under %s", c.Under)
	err = g.Run(a.context())
	signed, passed := g.Counts()
	a.sayf("signed %d, passed over %d", signed, passed)
	return untilInterrupted(err)
}

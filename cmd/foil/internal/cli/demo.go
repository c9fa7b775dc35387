package cli

import (
	"errors"
	"os"

	"github.com/counterfoil/counterfoil/internal/demo"
)

type demoCmd struct {
	AMQP string `name:"amqp" placeholder:"URL" help:"Use this RabbitMQ in place of the embedded MQTT broker. FOIL_BROKER_PASSWORD stands in for the URL's password."`
	Exit bool   `help:"Stop when the story ends, even on a terminal."`
}

func (demoCmd) Help() string {
	return `Starts four validators, a broker and a tap; sends signed readings through them; and shows what a subscriber finds. On a terminal it then keeps serving until Ctrl-C. It leaves nothing behind. With --json, each line is an object.

Example:

	foil demo --exit`
}

func (c demoCmd) Run(a *app) error {
	scene := ""
	report := func(o demo.Observation) {
		if a.JSON {
			_ = a.printJSONLine(o) // A failed write is reported when the command ends.
			return
		}
		label := o.Scene
		if label == scene {
			label = ""
		}
		scene = o.Scene
		a.printf("%-9s %s", label, o.Text)
	}
	config := demo.Config{AMQP: c.AMQP, Password: os.Getenv("FOIL_BROKER_PASSWORD"), Report: report}
	if err := config.Validate(); err != nil {
		return err
	}
	d, err := demo.Run(a.context(), config)
	if err != nil {
		if errors.Is(err, demo.ErrWrong) {
			return withStatus(statusNo, err)
		}
		return withStatus(statusNoAnswer, err)
	}
	if !c.Exit && a.stdout.isTerminal() {
		err = a.serveDemo(d)
	}
	if err := errors.Join(err, d.Close()); err != nil {
		return withStatus(statusNoAnswer, err)
	}
	return nil
}

func (a *app) serveDemo(d *demo.Demo) error {
	link, err := d.Console(a.context())
	if err != nil {
		return err
	}
	a.sayf("Running until Ctrl-C. The console: %s", link)
	a.sayf("In another shell: %s && foil status", sourceLine(d.Dir(), "factory"))
	if url := d.MQTT(); url != "" {
		a.sayf("Whatever is published to %s is logged.", url)
	}
	return d.Serve(a.context())
}

package demo

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/chain/receipt"
	"github.com/counterfoil/counterfoil/contracts"
	"github.com/counterfoil/counterfoil/networks"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/tap"
)

type scene struct {
	name string
	play func(*Demo, context.Context) error
}

// scenes are played in order, and each may use what earlier ones set up. What
// they report must fit one screen together.
var scenes = []scene{
	{"Ledger", (*Demo).startLedger},
	{"Broker", (*Demo).startTap},
	{"Sensor", (*Demo).startSensor},
	{"Readings", (*Demo).sendReadings},
	{"Tampering", (*Demo).tamper},
	{"Replay", (*Demo).replay},
	{"Agreement", (*Demo).sell},
	{"Sharing", (*Demo).share},
	{"Access", (*Demo).endAccess},
	{"Outage", (*Demo).stopValidator},
	{"Revoking", (*Demo).revoke},
	{"Offline", (*Demo).verifyFiles},
}

const (
	// The broker is the factory's own, so its names lie in the factory's namespace.
	owner      = "factory"
	brokerName = "Composition/BMS/NXW_51/OGC/1_0/Datastreams/ds_1/Observations"
	fillTopic  = owner + "/" + brokerName
	sensorName = owner + "/bin-51"
	tapName    = owner + "/tap"
)

func (d *Demo) startLedger(ctx context.Context) (err error) {
	if d.ledger, err = networks.StartLocal(ctx, networks.LocalConfig{Dir: d.dir, Validators: 4}); err != nil {
		return err
	}
	d.onClose(d.ledger.Close)
	if d.factory, err = d.client(d.ledger.Admin(owner)); err != nil {
		return err
	}
	if d.auditor, err = d.client(d.ledger.Admin("auditor")); err != nil {
		return err
	}
	status, err := d.factory.Status(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, node := range status.Nodes {
		names = append(names, node.Name)
	}
	d.report("%d validators: %s", len(names), strings.Join(names, ", "))
	return nil
}

func (d *Demo) client(key *pki.Signer) (*api.Client, error) {
	c, err := api.NewClient(api.Config{URLs: d.ledger.URLs(), Signer: key, Trust: d.ledger.Trust()})
	if err == nil {
		d.onClose(func() error { c.Close(); return nil })
	}
	return c, err
}

// register gives a subject a new key, and returns its entry's index.
func register(ctx context.Context, admin *api.Client, subject, algorithm string, purposes ...contracts.Purpose) (*pki.Signer, uint64, error) {
	key, err := pki.GenerateKey(algorithm)
	if err != nil {
		return nil, 0, err
	}
	signer, err := pki.NewSigner(key)
	if err != nil {
		return nil, 0, err
	}
	proof, err := contracts.ProvePossession(signer, admin.Ledger(), subject)
	if err != nil {
		return nil, 0, err
	}
	ack, err := admin.Submit(ctx, contracts.RegisterKey{Subject: subject, Key: signer.Public(), Proof: proof, Purposes: purposes})
	if err != nil {
		return nil, 0, err
	}
	return signer, ack.Index, nil
}

// source is what the tap reads. On somebody's RabbitMQ, that is the demo's own key alone.
func (c Config) source(url string) tap.Source {
	s := tap.Source{URL: url, Prefix: owner, Temporary: true}
	if c.AMQP != "" {
		s.Password = c.Password
		s.Exchanges = []tap.Exchange{{Name: "amq.topic", Keys: []string{strings.ReplaceAll(brokerName, "/", ".")}}}
	}
	return s
}

func (d *Demo) startTap(ctx context.Context) (err error) {
	d.broker = tap.Broker{URL: d.config.AMQP, Password: d.config.Password, Prefix: owner}
	where := "RabbitMQ's exchange amq.topic"
	if d.config.AMQP == "" {
		d.broker.Password = ""
		if d.broker.URL, err = d.startMQTT(ctx, "sensors"); err != nil {
			return err
		}
		where = d.broker.URL
	}
	key, _, err := register(ctx, d.factory, tapName, "")
	if err != nil {
		return err
	}
	// A tap waits half a minute for a broker that is absent; a publisher says so at once.
	probe, err := tap.NewPublisher(ctx, tap.PublisherConfig{Broker: d.broker, Signer: key})
	if err != nil {
		return err
	}
	d.onClose(probe.Close)
	client, err := d.client(key)
	if err != nil {
		return err
	}
	t, err := tap.New(tap.Config{Dir: filepath.Join(d.dir, "spool"), Ledger: client, Sources: []tap.Source{d.config.source(d.broker.URL)}})
	if err != nil {
		return err
	}
	d.background("tap", t.Run)
	if _, err := await(ctx, d, t.Ready()); err != nil {
		return err
	}
	d.report("%s is listening to %s", tapName, where)
	return nil
}

func (d *Demo) startSensor(ctx context.Context) (err error) {
	var index uint64
	if d.sensor, index, err = register(ctx, d.factory, sensorName, ""); err != nil {
		return err
	}
	if d.publisher, err = tap.NewPublisher(ctx, tap.PublisherConfig{Broker: d.broker, Signer: d.sensor}); err != nil {
		return err
	}
	d.onClose(d.publisher.Close)
	d.report("%s has key %.8s..., registered in entry %d", sensorName, d.sensor.ID(), index)
	return nil
}

func (d *Demo) sendReadings(ctx context.Context) error {
	recycler, err := d.client(d.ledger.Admin(buyer))
	if err != nil {
		return err
	}
	d.deliveries, err = d.listen(ctx, tap.SubscriberConfig{Broker: d.broker, Topics: []string{fillTopic}, Ledger: recycler, Level: tap.LevelReceipt, Wait: sceneTime})
	if err != nil {
		return err
	}
	d.report("%s", fillTopic)
	for _, percent := range []int{41, 83} {
		got, err := d.publish(ctx, percent, receipt.Verified)
		if err != nil {
			return err
		}
		if d.first == nil {
			d.first = got
		}
		v := got.Verdict
		d.report("%s  %s, from %s, entry %d", got.Payload, v.Code.Words(), v.Subject, v.Index)
	}
	return nil
}

// listen runs a subscriber until Close.
func (d *Demo) listen(ctx context.Context, config tap.SubscriberConfig) (<-chan *tap.Delivery, error) {
	s, err := tap.Subscribe(ctx, config)
	if err != nil {
		return nil, err
	}
	d.onClose(s.Close)
	deliveries := make(chan *tap.Delivery)
	d.background("subscriber", func(ctx context.Context) error {
		return s.Receive(ctx, func(got *tap.Delivery) error {
			select {
			case deliveries <- got:
			case <-ctx.Done():
			}
			return nil
		})
	})
	return deliveries, nil
}

func reading(percent int) []byte { return fmt.Appendf(nil, `{"result":%d}`, percent) }

// publish has the sensor sign a reading, and returns it as the subscriber got it.
func (d *Demo) publish(ctx context.Context, percent int, want receipt.Code) (*tap.Delivery, error) {
	sent, err := d.publisher.Publish(ctx, fillTopic, reading(percent))
	if err != nil {
		return nil, err
	}
	got, err := d.receive(ctx, sent.Body)
	if err != nil {
		return nil, err
	}
	if got.OK() && !bytes.Equal(got.Payload, reading(percent)) {
		return nil, fmt.Errorf("%w: the sensor sent %s and the subscriber read %s", ErrWrong, reading(percent), got.Payload)
	}
	return got, expect(got, want)
}

// inject publishes bytes as they are, which anyone with access to the broker can do.
func (d *Demo) inject(ctx context.Context, body []byte) (*tap.Delivery, error) {
	if _, err := d.publisher.Forward(ctx, fillTopic, body); err != nil {
		return nil, err
	}
	return d.receive(ctx, body)
}

// receive waits for these bytes, passing over whatever else a shared broker carries.
func (d *Demo) receive(ctx context.Context, body []byte) (*tap.Delivery, error) {
	for {
		if got, err := await(ctx, d, d.deliveries); err != nil || bytes.Equal(got.Body, body) {
			return got, err
		}
	}
}

func expect(got *tap.Delivery, want receipt.Code) error {
	if got.Verdict.Code != want || got.OK() != (want == receipt.Verified) {
		return fmt.Errorf("%w: expected %q, and the subscriber found %s: %s", ErrWrong, want.Words(), got.Outcome, got.Verdict.Reason)
	}
	return nil
}

func (d *Demo) tamper(ctx context.Context) error {
	forged := reading(99)
	parts := bytes.Split(d.first.Body, []byte("."))
	parts[1] = base64.RawURLEncoding.AppendEncode(nil, forged)
	got, err := d.inject(ctx, bytes.Join(parts, []byte(".")))
	if err == nil {
		err = expect(got, receipt.BadSignature)
	}
	if err != nil {
		return err
	}
	d.report("the first reading, changed to %s on the way: %s", forged, got.Verdict.Code.Words())
	return nil
}

func (d *Demo) replay(ctx context.Context) error {
	got, err := d.inject(ctx, d.first.Body)
	if err != nil {
		return err
	}
	if got.OK() || got.Outcome != tap.Duplicate {
		return fmt.Errorf("%w: the subscriber took a replayed message for %s", ErrWrong, got.Outcome)
	}
	d.report("the first reading, sent again unchanged: %s", got.Outcome)
	return nil
}

func (d *Demo) stopValidator(ctx context.Context) error {
	const node = 2
	if err := d.ledger.StopNode(node); err != nil {
		return err
	}
	got, err := d.publish(ctx, 90, receipt.Verified)
	if err != nil {
		return err
	}
	d.report("with %s's validator stopped, the next reading: %s, entry %d", d.ledger.Nodes()[node].Member, got.Verdict.Code.Words(), got.Verdict.Index)
	if err := d.ledger.StartNode(node); err != nil {
		return err
	}
	return d.ledger.Ready(ctx)
}

func (d *Demo) revoke(ctx context.Context) error {
	ack, err := d.factory.RevokeKey(ctx, d.sensor.ID(), "the bin was stolen")
	if err != nil {
		return err
	}
	got, err := d.publish(ctx, 12, receipt.KeyRevoked)
	if err != nil {
		return err
	}
	d.report("entry %d revokes the sensor; its next reading: %s", ack.Index, got.Verdict.Code.Words())
	return nil
}

func (d *Demo) verifyFiles(context.Context) error {
	if d.first.Receipt == nil {
		return fmt.Errorf("%w: the first reading came with no receipt", ErrWrong)
	}
	files := map[string][]byte{"reading.jws": d.first.Body, "receipt.json": d.first.Receipt.Marshal(), "trust.json": d.ledger.Trust().Marshal()}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(d.dir, name), data, 0o600); err != nil {
			return err
		}
	}
	verdict, err := verifyFrom(d.dir)
	if err != nil {
		return err
	}
	if verdict.Code != receipt.Verified {
		return fmt.Errorf("%w: %s", ErrWrong, verdict.Reason)
	}
	d.report("from reading.jws, receipt.json (%d bytes) and trust.json alone:", len(files["receipt.json"]))
	d.report("%s  %s, from %s, logged %s", verdict.Payload, verdict.Code.Words(), verdict.Subject, verdict.Logged.Format(time.TimeOnly+" MST"))
	return nil
}

// verifyFrom is given a directory and nothing else.
func verifyFrom(dir string) (verdict receipt.Verdict, err error) {
	body, bodyErr := os.ReadFile(filepath.Join(dir, "reading.jws"))
	receiptFile, receiptErr := os.ReadFile(filepath.Join(dir, "receipt.json"))
	trustFile, trustErr := os.ReadFile(filepath.Join(dir, "trust.json"))
	if err := errors.Join(bodyErr, receiptErr, trustErr); err != nil {
		return verdict, err
	}
	r, receiptErr := receipt.Parse(receiptFile)
	trust, trustErr := receipt.ParseTrust(trustFile)
	if err := errors.Join(receiptErr, trustErr); err != nil {
		return verdict, err
	}
	return receipt.Verify(receipt.Message{Body: body}, r, trust), nil
}

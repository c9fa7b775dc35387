package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/counterfoil/counterfoil/api"
	"github.com/counterfoil/counterfoil/internal/textfile"
	"github.com/counterfoil/counterfoil/internal/topic"
	"github.com/counterfoil/counterfoil/pki"
	"github.com/counterfoil/counterfoil/policy"
	"github.com/counterfoil/counterfoil/policy/capability"
)

type capabilityCmd struct {
	Serve   capabilityServeCmd   `cmd:"" help:"Issue tokens for your member's resources."`
	Get     capabilityGetCmd     `cmd:"" help:"Get a token, bound to your key."`
	Headers capabilityHeadersCmd `cmd:"" help:"Print the headers for one request with a token."`
	Check   capabilityCheckCmd   `cmd:"" help:"Say offline whether a token allows something."`
}

type capabilityServeCmd struct {
	listenFlags
	Dir string `placeholder:"DIR" help:"Keep the ledger's facts here, so as to start while it is down."`
}

func (*capabilityServeCmd) Help() string {
	return `Signs with --key, so give devices that key's public part. Each decision goes onto the ledger. Prints a line holding "ready", and runs until Ctrl-C.

Example:

	foil capability serve --key issuer.key --dir issuer --listen 127.0.0.1:8090`
}

func (c *capabilityServeCmd) Run(a *app) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	signer, err := a.signer()
	if err != nil {
		return err
	}
	engine, err := policy.Follow(a.context(), policy.FollowConfig{Client: client, Dir: c.Dir, Logger: a.messagingLog()})
	if err != nil {
		return err
	}
	defer engine.Close()

	// The recorder outlives the listener, so that the last decision is logged too.
	recorder := policy.NewRecorder(policy.RecorderConfig{Client: client, Logger: a.messagingLog()})
	stop := recorder.Start()
	defer stop()

	issuer := capability.Issuer{
		Signer: signer,
		Key: func(id pki.KeyID) (string, time.Time, error) {
			key, known := engine.Key(id)
			if !known {
				return "", time.Time{}, fmt.Errorf("key %s is not on the ledger", id)
			}
			return key.Subject, key.NotAfter, key.Unusable
		},
		Decide: func(ctx context.Context, r api.AccessRequest) api.Decision {
			d := engine.Decide(ctx, r)
			recorder.Record(r, d)
			return d
		},
	}
	return c.serve(a, issuer.Handler)
}

type capabilityGetCmd struct {
	From  string   `required:"" placeholder:"URL" help:"The owner's issuer."`
	Read  []string `placeholder:"PATTERN" sep:"none" help:"Ask to read these resources. May be repeated."`
	Write []string `placeholder:"PATTERN" sep:"none" help:"Ask to write these. May be repeated."`
}

func (*capabilityGetCmd) Help() string {
	return `You get all the rights or none. The token is of no use without --key.

Example:

	foil capability get --key lorry.key --from https://issuer.example --read 'factory/gate/#' > gate.token`
}

func (c *capabilityGetCmd) Run(a *app) error {
	var rights []capability.Right
	for _, pattern := range c.Read {
		rights = append(rights, capability.Right{Action: api.ActionRead, Resource: pattern})
	}
	for _, pattern := range c.Write {
		rights = append(rights, capability.Right{Action: api.ActionWrite, Resource: pattern})
	}
	if len(rights) == 0 {
		return errors.New("give --read or --write")
	}
	signer, err := a.signer()
	if err != nil {
		return err
	}
	client, err := a.httpClient()
	if err != nil {
		return err
	}
	token, life, err := capability.Fetch(a.context(), client, c.From, signer, rights...)
	if err != nil {
		return err
	}
	a.sayf("the token lasts %s", life)
	return a.result(map[string]any{"token": token, "expires_in": life.Seconds()}, "%s", token)
}

func (a *app) readCapability(path string) (string, error) {
	data, err := a.read(path, 4*capability.MaxToken)
	if err != nil {
		return "", err
	}
	data, err = textfile.Clean(data)
	return string(bytes.TrimSpace(data)), inFile(path, err)
}

type capabilityHeadersCmd struct {
	Token  string `required:"" placeholder:"FILE" help:"The token, or - for the standard input."`
	Method string `default:"GET" placeholder:"METHOD" help:"The request's method."`
	Target string `arg:"" name:"url" help:"The request's URL."`
}

func (*capabilityHeadersCmd) Help() string {
	return `They are good for that request, once, within a minute.

Example:

	foil capability headers --key lorry.key --token gate.token https://gate.example/north | curl -H @- https://gate.example/north`
}

func (c *capabilityHeadersCmd) Run(a *app) error {
	r, err := http.NewRequest(strings.ToUpper(c.Method), c.Target, nil)
	if err != nil || r.URL.Host == "" {
		return errors.New("give a method like POST, and a URL like https://gate.example/north")
	}
	token, err := a.readCapability(c.Token)
	if err != nil {
		return err
	}
	signer, err := a.signer()
	if err != nil {
		return err
	}
	if err := capability.Authorize(r, token, signer); err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(map[string]string{"Authorization": r.Header.Get("Authorization"), "DPoP": r.Header.Get("DPoP")})
	}
	a.printf("Authorization: %s", r.Header.Get("Authorization"))
	a.printf("DPoP: %s", r.Header.Get("DPoP"))
	return nil
}

type issuerFlags struct {
	Issuer []string `required:"" placeholder:"FILE" sep:"none" help:"Public keys whose tokens count. May be repeated."`
}

func (f issuerFlags) keys(a *app) (all []*pki.PublicKey, _ error) {
	for _, path := range f.Issuer {
		keys, err := a.readPublicKeys(path)
		if err != nil {
			return nil, err
		}
		all = append(all, keys...)
	}
	return all, nil
}

type capabilityCheckCmd struct {
	issuerFlags
	Action   string   `required:"" enum:"read,write" placeholder:"ACTION" help:"read or write."`
	Resource string   `required:"" placeholder:"NAME" help:"What is acted on."`
	Reading  []string `placeholder:"NAME=VALUE" sep:"none" help:"A local reading with its unit, like temperature=22.5Cel. May be repeated."`
	Token    string   `arg:"" help:"The token's file, or - for the standard input."`
}

func (*capabilityCheckCmd) Help() string {
	return `Exits with 0 if it does and 1 if not. This shows what the token's holder may do, not that whoever sent it is the holder.

Example:

	foil capability check --issuer issuer.pub --action read --resource factory/gate/north --reading temperature=22Cel gate.token`
}

func (c *capabilityCheckCmd) Run(a *app) error {
	resource, err := topic.ParsePattern(c.Resource)
	if err != nil {
		return err
	}
	local, err := parseReadings(c.Reading)
	if err != nil {
		return err
	}
	issuers, err := c.keys(a)
	if err != nil {
		return err
	}
	compact, err := a.readCapability(c.Token)
	if err != nil {
		return err
	}
	token, err := capability.Verify(compact, issuers, time.Now())
	if err == nil {
		_, err = token.Allows(c.Action, resource, local.get)
	}
	if err != nil {
		return withStatus(statusNo, err)
	}
	return a.result(token, "permit: %s may %s %s with key %s until %s", token.Subject, c.Action, resource, token.Holder, stamp(token.Expires))
}

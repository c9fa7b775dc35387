package tap_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/counterfoil/counterfoil/internal/brokertest"
	"github.com/counterfoil/counterfoil/tap"
)

func TestTapCheck(t *testing.T) {
	rabbit, r := brokertest.SharedRabbitMQ(t), &tapRig{T: t}
	s := r.sender(rabbit.AMQP)
	s.exchange("orders", "direct")
	s.exchange("elsewhere", "fanout")
	r.must(s.ExchangeDeclare("events", "topic", false, false, false, false, amqp.Table{"alternate-exchange": "elsewhere"}))
	_, err := s.QueueDeclare("theirs", true, false, false, false, nil)
	r.must(err)
	r.must(s.QueueBind("theirs", "cancel", "orders", false, nil))
	rabbit.API(t, http.MethodPut, "policies/"+rabbit.Vhost+"/short", map[string]any{"pattern": "^foil", "definition": map[string]int{"max-length": 10}}, nil)

	for name, c := range map[string]struct {
		source tap.Source
		want   []string // A kind, a space, and part of the text.
	}{
		"managed": {
			tap.Source{URL: rabbit.AMQP, Management: rabbit.Management, Exchanges: []tap.Exchange{{Name: "events"}, {Name: "orders", Keys: []string{"place"}}}},
			[]string{`problem "short" sets max-length`, `missed ["cancel"]`, `missed exchange "elsewhere"`, "missed default exchange", `side-effect alternate exchange "elsewhere"`, `seen topic exchange "events"`},
		},
		"unmanaged": {
			tap.Source{URL: rabbit.AMQP, Exchanges: []tap.Exchange{{Name: "orders"}, {Name: "typo"}, {Name: "elsewhere"}}},
			[]string{"problem list its keys", "problem does not exist", "unknown management API", `seen fanout exchange "elsewhere"`},
		},
		"sound":    {tap.Source{URL: rabbit.AMQP, Management: rabbit.Management, Queue: "audit", Follow: []string{"e*"}}, []string{`seen "events", which is followed`}},
		"firehose": {tapOfFirehose(rabbit), []string{"problem tracing is off", "missed leaves no sign"}},
		"refused":  {tapOfTopics(rabbit.AMQP + "-typo"), []string{"problem refused the vhost"}},
		"mqtt":     {tap.Source{URL: rabbit.MQTT, MQTTVersion: "3.1.1"}, []string{"missed QoS 0", "missed detached", `seen "#"`}},
	} {
		findings, err := tap.Check(t.Context(), c.source)
		r.must(err)
		for _, want := range c.want {
			kind, text, _ := strings.Cut(want, " ")
			if !slices.ContainsFunc(findings, func(f tap.Finding) bool { return string(f.Kind) == kind && strings.Contains(f.Text, text) }) {
				t.Errorf("%s: no %q in %q", name, want, findings)
			}
		}
		if (findings[0].Kind == tap.FindingProblem) != strings.HasPrefix(c.want[0], "problem") {
			t.Errorf("%s: the gravest is %q", name, findings[0])
		}
	}
	var queues []struct{ Name string }
	rabbit.API(t, http.MethodGet, "queues/"+rabbit.Vhost, nil, &queues)
	for _, q := range queues {
		if strings.HasPrefix(q.Name, "foil") || q.Name == "audit" || q.Name == "trace" {
			t.Errorf("the check made the queue %s", q.Name)
		}
	}
}

func TestTapSourceValidate(t *testing.T) {
	x := []tap.Exchange{{Name: "x"}}
	for want, source := range map[string]tap.Source{
		"must start with amqp://": {URL: "localhost:5672"},
		"percent-encoded":         {URL: "amqp://user:12/hunter2@localhost"},
		"nothing to tap":          {URL: "amqp://localhost"},
		"names no user":           {URL: "mqtt://localhost", Password: "hunter2"},
		"not for MQTT":            {URL: "mqtt://localhost", Exchanges: x},
		"not for AMQP":            {URL: "amqp://localhost", Exchanges: x, ClientID: "c"},
		"not an MQTT filter":      {URL: "mqtt://localhost", Filters: []string{"a/#/b"}},
		"neither":                 {URL: "mqtt://localhost", MQTTVersion: "4"},
		"member's name":           {URL: "mqtt://localhost", Prefix: "No Member"},
		"whole level":             {URL: "mqtt://localhost", Include: []string{"a*"}},
		"need the management":     {URL: "amqp://localhost", Firehose: true},
		"only the firehose":       {URL: "amqp://localhost", Exchanges: x, Deliveries: true},
		"listed twice":            {URL: "amqp://localhost", Exchanges: append(x, x...)},
		"default exchange":        {URL: "amqp://localhost", Exchanges: []tap.Exchange{{}}},
		"a key cannot log in":     {URL: "amqp://localhost", Exchanges: x, Management: "http://localhost", Login: func(context.Context) (string, string, error) { return "", "", nil }},
		"in the clear":            {URL: "amqps://u:hunter2@broker.example", Exchanges: x, Management: "http://u:hunter2@broker.example"},
	} {
		if err := source.Validate(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

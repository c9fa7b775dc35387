package main

import (
	"strconv"
	"strings"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/counterfoil/counterfoil/internal/brokertest"
)

// ownrabbit sets AMQP, MQTT, MQTT_PORT and MANAGEMENT, with no credentials, for a
// RabbitMQ that has not started, and GUARD to an address for its backend.
// ownrabbit FILE starts it, with that file as its advanced.config.
func init() {
	scriptCommands["ownrabbit"] = func(ts *testscript.TestScript, negated bool, args []string) {
		s := scriptOf(ts)
		scriptUsage(ts, !negated && (len(args) == 0 || len(args) == 1 && s.rabbit != nil), "ownrabbit, and then ownrabbit FILE")
		if len(args) == 1 {
			s.rabbit.Configure(s.t, ts.ReadFile(args[0]))
			s.rabbit.Start(s.t)
			return
		}
		s.rabbit = brokertest.StoppedRabbitMQ(s.t, "rabbitmq_auth_backend_http")
		port := strconv.Itoa(s.rabbit.MQTTPort)
		for name, value := range map[string]string{
			"AMQP": s.rabbit.AMQP, "MANAGEMENT": s.rabbit.Management, "MQTT": "mqtt://127.0.0.1:" + port, "MQTT_PORT": port, "GUARD": brokertest.FreeAddress(s.t),
		} {
			ts.Setenv(name, strings.Replace(value, "guest:guest@", "", 1))
		}
	}
}

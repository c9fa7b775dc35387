package main

import (
	"strconv"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/counterfoil/counterfoil/internal/brokertest"
)

func init() {
	// tapbrokers sets AMQP, MANAGEMENT, MQTT_PORT and MQTT_USER for a vhost of a real
	// RabbitMQ, and MOSQUITTO and MOSQUITTO_PORT for a real Mosquitto.
	scriptCommands["tapbrokers"] = func(ts *testscript.TestScript, negated bool, args []string) {
		scriptUsage(ts, !negated && len(args) == 0, "tapbrokers")
		t := scriptOf(ts).t
		rabbit, mosquitto := brokertest.SharedRabbitMQ(t), brokertest.Mosquitto(t)
		for name, value := range map[string]string{
			"AMQP": rabbit.AMQP, "MANAGEMENT": rabbit.Management, "MQTT_PORT": strconv.Itoa(rabbit.MQTTPort), "MQTT_USER": rabbit.MQTTUser,
			"MOSQUITTO": mosquitto.MQTT, "MOSQUITTO_PORT": strconv.Itoa(mosquitto.Port),
		} {
			ts.Setenv(name, value)
		}
	}
}

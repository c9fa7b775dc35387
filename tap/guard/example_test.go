package guard_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/counterfoil/counterfoil/tap/guard"
)

// Before a guard can run, RabbitMQ must be told where to ask it, and with which certificate.
func ExampleConfig_Settings() {
	dir, err := os.MkdirTemp("", "guard")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	config := guard.Config{Dir: dir, Brokers: []guard.Broker{{
		Name:        "mq.example",
		Management:  []string{"http://localhost:15672"},
		User:        "foil",
		PasswordEnv: "RABBITMQ_PASSWORD",
		Vhosts:      []guard.Vhost{{Name: "/"}},
	}}}
	settings, err := config.Settings("mq.example", "/etc/rabbitmq/foil")
	if err != nil {
		log.Panic(err)
	}
	for _, file := range settings.Files {
		fmt.Println("copy", filepath.Base(file), "to", settings.Certificates)
	}
	// Output:
	// copy guard.crt to /etc/rabbitmq/foil
	// copy broker.pem to /etc/rabbitmq/foil
}

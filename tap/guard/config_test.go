package guard_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/counterfoil/counterfoil/tap/guard"
)

const twoBrokers = `dir = "guard"
stale_after = "2 minutes"

[[broker]]
name = "a.example"
management = ["http://localhost:15672"]
user = "foil"
password_file = "a.password"

[[broker.vhost]]
name = "/"

[[broker]]
name = "b.example"
observe = true
management = ["https://b.example:15671"]
user = "foil"
password_env = "B"

[[broker.vhost]]
name = "plant"
prefix = "factory"
`

func readConfig(t *testing.T, text string) (guard.Config, error) {
	path := filepath.Join(t.TempDir(), "guard.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return guard.ReadConfig(path)
}

func TestSettingsOfTwoBrokers(t *testing.T) {
	r := rig{T: t}
	c, err := readConfig(t, "\uFEFF"+strings.ReplaceAll(twoBrokers, "\n", "\r\n"))
	r.must(err)
	if c.StaleAfter != 2*time.Minute || c.Brokers[0].PasswordFile != filepath.Join(filepath.Dir(c.Dir), "a.password") {
		t.Errorf("got %+v", c)
	}
	certificate := func(broker, want string) []byte {
		s, err := c.Settings(broker, `C:\Rabbit "MQ"\`)
		r.must(err)
		if !strings.Contains(s.AdvancedConfig, want) || !strings.Contains(s.AdvancedConfig, `"C:\x{5c}Rabbit \x{22}MQ\x{22}/broker.pem"`) {
			t.Errorf("%s is given:\n%s", broker, s.AdvancedConfig)
		}
		data, err := os.ReadFile(s.Files[1])
		r.must(err)
		return data
	}
	a, b := certificate("a.example", "https://127.0.0.1:15680/enforce/user"), certificate("b.example", "/observe/user")
	if bytes.Equal(a, b) || !bytes.Equal(a, certificate("a.example", "")) {
		t.Error("each broker must have a certificate of its own, and keep it")
	}
	if _, err := c.Settings("", ""); err == nil {
		t.Error("one of two brokers was guessed")
	}
}

func TestMistakesInSettingsAreNamed(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{`dir = "guard"`, ``, `dir: name the directory`},
		{`dir = "guard"`, "dir = \"guard\"\nlisten = \"15680\"", `\b2\b.*is not HOST:PORT`},
		{`dir = "guard"`, "dir = \"guard\"\nlisten = \"0.0.0.0:15680\"", `guard_url: say where`},
		{`"2 minutes"`, `"1s"`, `\b2\b.*at least 2s`},
		{`observe`, `obsreve`, `\b15\b.*obsreve`},
		{`name = "b.example"`, `name = "a.example"`, `\b14\b.*good at one broker only`},
		{`name = "b.example"`, `name = "../b"`, `\b14\b.*like a host's name`},
		{`https://b`, `http://b`, `\b16\b.*in the clear`},
		{`https://b`, `https://foil:hunter2@b`, `\b16\b.*holds a user`},
		{`password_env = "B"`, ``, `one of password_file and password_env`},
		{`prefix = "factory"`, `prefix = "No Member"`, `\b20\b.*member's name`},
		{`prefix = "factory"`, `exchanges = ["amq.rabbitmq.trace"]`, `\b20\b.*cannot carry topics`},
		{`prefix = "factory"`, "[[broker.vhost]]\nname = \"plant\"", `\b22\b.*listed twice`},
	} {
		_, err := readConfig(t, strings.Replace(twoBrokers, c.old, c.new, 1))
		if err == nil || !regexp.MustCompile(`guard\.toml.*`+c.want).MatchString(err.Error()) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %s", c.new, err, c.want)
		}
	}
}

func TestTheManualsSettingsAreSound(t *testing.T) {
	manual, err := os.ReadFile("../../docs/broker.md")
	rig{T: t}.must(err)
	examples := regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllSubmatch(manual, -1)
	if len(examples) == 0 {
		t.Fatal("the manual has no example")
	}
	for _, example := range examples {
		if _, err := readConfig(t, string(example[1])); err != nil {
			t.Error(err)
		}
	}
}

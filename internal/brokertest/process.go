// Package brokertest starts real, private message brokers for tests.
//
// Each broker listens on free loopback ports, keeps its files in a directory of
// its own, and dies with the test binary, however that ends.
package brokertest

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// patience bounds each wait for a broker. It is long because tests run in
// parallel on small machines.
const patience = 3 * time.Minute

// startPatience is longer still. RabbitMQ computes for over ten seconds as it starts,
// and beside a soak on a busy machine it gets only a few percent of a processor.
const startPatience = 10 * time.Minute

// A sandbox is a directory and the processes whose ids are in its *.pid files.
type sandbox struct {
	dir   string
	sweep func()
}

// The janitor waits for its input to close, which the system does even when the
// test binary panics or is killed.
const janitor = `trap '' INT; read -r _; for f in "$1"/*.pid; do kill -9 "$(cat "$f")"; done; rm -rf "$1"`

func newSandbox() (*sandbox, error) {
	dir, err := os.MkdirTemp("", "foil-broker-")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("sh", "-c", janitor, "janitor", dir)
	cmd.SysProcAttr = ownSession() // It must outlast a signal to the tests' group, as the brokers do.
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &sandbox{dir: dir, sweep: func() {
		_ = input.Close()
		_ = cmd.Wait()
	}}, nil
}

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s *sandbox) write(files map[string]string) error {
	for name, text := range files {
		if err := os.WriteFile(s.path(name), []byte(text), 0o600); err != nil {
			return err
		}
	}
	return nil
}

type process struct {
	cmd    *exec.Cmd
	output string // The file that takes stdout and stderr.
	exited chan struct{}
}

func (s *sandbox) start(name string, env []string, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.Command(program, args...), output: s.path(name + ".out"), exited: make(chan struct{})}
	output, err := os.Create(p.output)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p.cmd.Dir, p.cmd.Env = s.dir, append(os.Environ(), env...)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = output, output, ownSession()
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	err = s.write(map[string]string{name + ".pid": strconv.Itoa(p.cmd.Process.Pid)})
	go func() {
		_ = p.cmd.Wait()
		_ = os.Remove(s.path(name + ".pid")) // The id may now be given to another process.
		close(p.exited)
	}()
	return p, err
}

// await waits until the process has printed text.
func (p *process) await(text string) error {
	deadline := time.After(startPatience)
	for {
		output, _ := os.ReadFile(p.output)
		if bytes.Contains(output, []byte(text)) {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-p.exited:
			output, _ = os.ReadFile(p.output)
			return fmt.Errorf("%s ended while starting:\n%s", p.cmd.Path, output)
		case <-deadline:
			return fmt.Errorf("%s did not start within %v:\n%s", p.cmd.Path, startPatience, output)
		}
	}
}

func (p *process) stop() error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("%s did not stop within %v", p.cmd.Path, patience)
	}
}

var handedOut sync.Map

// freePorts finds unused ports below the range that systems give to outgoing
// connections, so that none is taken while its broker starts or restarts.
func freePorts(ports ...*int) error {
	const low, span = 15000, 15000
	offset := int(time.Now().UnixMicro() % span)
	for try := 0; len(ports) > 0; try++ {
		if try == span {
			return fmt.Errorf("no free port from %d to %d", low, low+span)
		}
		port := low + (offset+try)%span
		if _, taken := handedOut.LoadOrStore(port, true); taken {
			continue
		}
		if l, err := net.Listen("tcp", address(port)); err == nil {
			_ = l.Close()
			*ports[0], ports = port, ports[1:]
		}
	}
	return nil
}

func address(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

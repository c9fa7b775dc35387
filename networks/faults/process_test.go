//go:build linux

package faults

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/counterfoil/counterfoil/internal/checkpoint"
)

// A process is a node, the tap or the relay, through all its lives.
type process struct {
	run  *run
	name string
	args []string
	env  []string
	// greeting is what it prints once it serves.
	greeting string
	// signed is the largest size that it has cosigned since its disk was new.
	signed atomic.Uint64

	lives int
	*life
}

// A life lasts from one start to the next end.
type life struct {
	cmd     *exec.Cmd
	probe   *os.File
	answers chan string
	// from is where this life's output begins.
	from int64
	// expected is set while an end would be no surprise.
	expected atomic.Bool
	ended    chan struct{}
}

func (p *process) logFile() string { return filepath.Join(p.run.dir, p.name+".log") }

func (p *process) launch() error {
	output, err := os.OpenFile(p.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	info, err := output.Stat()
	if err != nil {
		return err
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), p.name), os.NewFile(uintptr(pair[1]), "runner")
	defer theirs.Close()
	l := &life{cmd: exec.Command(p.run.program, p.args...), probe: ours, answers: make(chan string, 1), from: info.Size(), ended: make(chan struct{})}
	l.cmd.Env, l.cmd.ExtraFiles = append([]string{"FOIL_PROBE=1"}, p.env...), []*os.File{theirs}
	l.cmd.Stdout, l.cmd.Stderr = output, output
	l.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // None outlives the test.
	l.expected.Store(true)
	if err := l.cmd.Start(); err != nil {
		return errors.Join(err, ours.Close())
	}
	p.life, p.lives = l, p.lives+1
	go p.attend(l)
	return nil
}

// attend hears a life out, so that all its cosignatures are known once it has ended.
func (p *process) attend(l *life) {
	defer close(l.ended)
	defer l.probe.Close()
	for lines := bufio.NewScanner(l.probe); lines.Scan(); {
		var size uint64
		var root []byte
		if _, err := fmt.Sscanf(lines.Text(), "signed %d %x", &size, &root); err != nil {
			l.answers <- lines.Text()
			continue
		}
		p.signed.Store(max(p.signed.Load(), size))
		p.run.note(func(h *history) {
			h.cosigned = append(h.cosigned, cosignature{p.name, checkpoint.Tree{Size: size, Root: [32]byte(root)}})
		})
	}
	if _ = l.cmd.Wait(); !l.expected.Load() {
		_ = p.died(l)
	}
}

func (p *process) died(l *life) error {
	lines := strings.SplitAfter(string(p.output(l)), "\n")
	p.run.note(func(h *history) {
		h.deaths = append(h.deaths, fmt.Sprintf("%s ended with %s:\n%s", p.name, l.cmd.ProcessState, strings.Join(lines[max(len(lines)-8, 0):], "")))
	})
	p.run.abort(errBroken)
	return errBroken
}

func (p *process) output(l *life) []byte {
	all, _ := os.ReadFile(p.logFile())
	return all[min(l.from, int64(len(all))):]
}

func (p *process) running() bool {
	if p.life == nil {
		return false
	}
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// mayGiveUp reports whether it is a tap or relay that has ended for want of an answer.
// That is in order while it starts or stops, and its supervisor then starts it again.
func (p *process) mayGiveUp() bool {
	const noAnswer = 3
	return (p.name == theTap || p.name == theRelay) && p.cmd.ProcessState.ExitCode() == noAnswer
}

func (p *process) awaitGreeting() error {
	return p.run.await(p.name+" to start", func(context.Context) error {
		switch {
		case p.running() && bytes.Contains(p.output(p.life), []byte(p.greeting)):
			p.expected.Store(false)
			return nil
		case p.running():
			return errors.New("it has not said so")
		case p.mayGiveUp():
			return errors.Join(errors.New("it gave up"), p.launch())
		}
		return p.died(p.life)
	})
}

// signal ends the process with SIGKILL or SIGQUIT, or begins to with SIGTERM.
func (p *process) signal(s syscall.Signal) {
	if p.running() {
		p.expected.Store(true)
		_ = p.cmd.Process.Signal(s)
		_ = p.cmd.Process.Signal(syscall.SIGCONT)
	}
}

// stop expects a clean end.
func (p *process) stop() error {
	p.signal(syscall.SIGTERM)
	return p.run.await(p.name+" to stop", func(context.Context) error {
		if p.running() {
			return errors.New("it still runs")
		}
		if !p.cmd.ProcessState.Success() && !p.mayGiveUp() {
			return p.died(p.life)
		}
		return nil
	})
}

// order has the probe do something, and returns what the process then uses.
func (p *process) order(text string) (u usage, err error) {
	if _, err := fmt.Fprintln(p.probe, text); err != nil {
		return u, fmt.Errorf("telling %s to %s: %w", p.name, text, err)
	}
	ctx, cancel := context.WithTimeout(p.run.ctx, p.run.patience)
	defer cancel()
	select {
	case answer := <-p.answers:
		_, err = fmt.Sscanf(answer, "done %d %d %d", &u.goroutines, &u.heap, &u.buffers)
		u.heap -= u.buffers
	case <-ctx.Done():
		return u, fmt.Errorf("telling %s to %s: %w", p.name, text, context.Cause(ctx))
	}
	// Stacks and mapped files are not on Go's heap.
	status, readErr := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	_, scanErr := fmt.Sscan(rest, &u.resident)
	u.resident <<= 10
	return u, errors.Join(err, readErr, scanErr)
}

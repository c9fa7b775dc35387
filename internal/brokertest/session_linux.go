package brokertest

import "syscall"

// ownSession gives a process its own share of the processors, where Linux divides them
// by session. Erlang yields so often that among busy neighbours it gets almost none.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

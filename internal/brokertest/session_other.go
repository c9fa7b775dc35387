//go:build !linux

package brokertest

import "syscall"

func ownSession() *syscall.SysProcAttr { return nil }

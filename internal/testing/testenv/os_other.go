//go:build !linux

package testenv

import "syscall"

// Only Linux ties a child's life to its parent's; elsewhere test cleanup does.
func dieWithParent() *syscall.SysProcAttr { return nil }

func userOutput() string { return "/dev/tty" }

// Without /proc a stop cannot be observed, so it counts once it is sent.
func stopped(int) bool { return true }

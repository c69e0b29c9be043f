//go:build !linux

package vfs

import "golang.org/x/sys/unix"

const setLockCommand = unix.F_SETLK

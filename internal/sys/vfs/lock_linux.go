package vfs

import "golang.org/x/sys/unix"

// An open file description lock also excludes a second broker in this process.
const setLockCommand = unix.F_OFD_SETLK

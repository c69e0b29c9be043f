//go:build !linux

package vfs

import (
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// CacheID implements FS on macOS.
func (OS) CacheID(name string) (string, error) {
	boot, err := unix.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return "", err
	}
	var stat unix.Stat_t
	if err := unix.Stat(name, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return fmt.Sprint(boot, stat.Ino), nil
}

//go:build !linux

package vfs

import (
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// CacheID implements FS on macOS.
func (OS) CacheID(name string) (CacheID, error) {
	boot, err := unix.Sysctl("kern.bootsessionuuid")
	if err != nil {
		return CacheID{}, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(name, &stat); err != nil {
		return CacheID{}, &fs.PathError{Op: "stat", Path: name, Err: err}
	}
	return CacheID{boot, fmt.Sprint(stat.Ino)}, nil
}

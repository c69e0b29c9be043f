package vfs

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// CacheID implements FS. A copy can get the inode number of a file that was just
// removed, but not its time of birth.
func (OS) CacheID(name string) (CacheID, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return CacheID{}, err
	}
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, name, 0, unix.STATX_INO|unix.STATX_BTIME, &stat); err != nil {
		return CacheID{}, &fs.PathError{Op: "statx", Path: name, Err: err}
	}
	return CacheID{string(boot), fmt.Sprint(stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)}, nil
}

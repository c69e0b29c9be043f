package files

import (
	"os"

	"golang.org/x/sys/unix"
)

// readAheadTo sends the pages to the null device, which reads them without a copy.
// Before Linux 6.5 it cannot tell that they are missing, and does nothing.
func readAheadTo(fd int, from, target int64) {
	var pages unix.Cachestat_t
	if unix.Cachestat(uint(fd), &unix.CachestatRange{Off: uint64(target), Len: 1}, &pages, 0) != nil || pages.Cache > 0 {
		return
	}
	sink, err := unix.Open(os.DevNull, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(sink)
	var device unix.Stat_t
	if unix.Fstat(sink, &device) == nil && device.Mode&unix.S_IFMT == unix.S_IFCHR { // A broken system may have a file there.
		_, _ = unix.Sendfile(sink, fd, &from, int(target+1-from)) // The read that follows meets any error.
	}
}

package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// reserveMemory readies memory for the page cache, for as long as b runs.
//
// Some hypervisors take back every free block of 2 MiB within seconds. Filling the
// page cache then costs up to eight times as much, at random, and a round measures
// the hypervisor. So this uses the memory once, and frees all but a page in each MiB.
func reserveMemory(b *testing.B) {
	if *reservedGiB == 0 {
		return
	}
	memory, err := unix.Mmap(-1, 0, *reservedGiB<<30, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	harness.Must(b, err)
	b.Cleanup(func() { harness.Must(b, unix.Munmap(memory)) })
	for page := range slices.Chunk(memory, os.Getpagesize()) {
		page[0] = 1
	}
	for block := range slices.Chunk(memory, 1<<20) {
		harness.Must(b, unix.Madvise(block[os.Getpagesize():], unix.MADV_DONTNEED))
	}
}

// uncache drops the files that match a pattern from the page cache.
func uncache(b *testing.B, pattern string) {
	unix.Sync()
	files, err := filepath.Glob(pattern)
	harness.Must(b, err)
	if len(files) == 0 {
		b.Fatal("no file matches ", pattern)
	}
	for _, file := range files {
		harness.Must(b, exec.Command("dd", "if="+file, "iflag=nocache", "count=0").Run())
	}
}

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

// uncache drops a broker's segments of a topic from the page cache.
func uncache(b *testing.B, broker *harness.Broker, topic string) {
	unix.Sync()
	segments, err := filepath.Glob(filepath.Join(broker.Dir, topic+"-*", "*.log"))
	harness.Must(b, err)
	for _, segment := range segments {
		harness.Must(b, exec.Command("dd", "if="+segment, "iflag=nocache", "count=0").Run())
	}
}

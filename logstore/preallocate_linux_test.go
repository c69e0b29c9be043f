package logstore

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
)

func TestPreallocatedBlocksAreFreedWithoutChangingSizeOrAge(t *testing.T) {
	roll := func(r *fixture) {
		l := r.log(orders)
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		r.must(l.roll(l.offsets.End))
	}
	fillDisk := func(r *fixture) {
		r.tune(func(t *config.Broker) { t.LogDirReserveBytes = math.MaxInt64 / 2 })
		r.log(orders).logDir.Load().checkHealth()
	}
	for name, occasion := range map[string]func(*fixture){
		"at the roll":                  roll,
		"at a roll after a restart":    func(r *fixture) { r.restart(); roll(r) },
		"on a full disk":               fillDisk,
		"on a full disk after restart": func(r *fixture) { r.restart(); fillDisk(r) },
	} {
		t.Run(name, func(t *testing.T) {
			r := diskFixture(t).open()
			l := r.log(orders)
			for i := range 40 {
				r.commit(l, plain(fmt.Sprintf("k=%0100000d", i)))
			}
			path, size := filepath.Join(l.dir.Path(""), logfile.SegmentName(0, logfile.Log)), l.Size()
			var volume unix.Statfs_t
			r.must(unix.Statfs(path, &volume))
			if volume.Type != unix.EXT4_SUPER_MAGIC || !l.logDir.Load().ampleSpace.Load() {
				t.Skip("needs Linux with ext4 and ample space, since nothing else preallocates")
			}
			written := time.Now().Add(-time.Hour)
			r.must(os.Chtimes(path, written, written))
			var file unix.Stat_t
			isPreallocated := func() bool {
				r.must(unix.Stat(path, &file))
				r.equal("the size", file.Size, size)
				return file.Blocks*512 > size+64<<10
			}
			r.equal("preallocated while active", isPreallocated(), true)

			occasion(r)
			for deadline := time.Now().Add(time.Minute); isPreallocated() || file.Mtim.Sec != written.Unix(); time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%d bytes take %d blocks, and were written at %d instead of %d", size, file.Blocks, file.Mtim.Sec, written.Unix())
				}
			}
		})
	}
}

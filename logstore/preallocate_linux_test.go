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
	roll := func(fx *fixture) {
		l := fx.log(orders)
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		fx.must(l.roll(l.offsets.End))
	}
	fillDisk := func(fx *fixture) {
		fx.tune(func(t *config.Broker) { t.LogDirReserveBytes = math.MaxInt64 / 2 })
		fx.log(orders).logDir.Load().checkHealth()
	}
	for name, occasion := range map[string]func(*fixture){
		"at the roll":                  roll,
		"at a roll after a restart":    func(fx *fixture) { fx.restart(); roll(fx) },
		"on a full disk":               fillDisk,
		"on a full disk after restart": func(fx *fixture) { fx.restart(); fillDisk(fx) },
	} {
		t.Run(name, func(t *testing.T) {
			fx := diskFixture(t).open()
			l := fx.log(orders)
			for i := range 40 {
				fx.commit(l, plain(fmt.Sprintf("k=%0100000d", i)))
			}
			path, size := filepath.Join(l.dir.Path(""), logfile.SegmentName(0, logfile.Log)), l.Size()
			var volume unix.Statfs_t
			fx.must(unix.Statfs(path, &volume))
			if volume.Type != unix.EXT4_SUPER_MAGIC || !l.logDir.Load().ampleSpace.Load() {
				t.Skip("needs Linux with ext4 and ample space, since nothing else preallocates")
			}
			written := time.Now().Add(-time.Hour)
			fx.must(os.Chtimes(path, written, written))
			var file unix.Stat_t
			isPreallocated := func() bool {
				fx.must(unix.Stat(path, &file))
				fx.equal("the size", file.Size, size)
				return file.Blocks*512 > size+64<<10
			}
			fx.equal("preallocated while active", isPreallocated(), true)

			occasion(fx)
			for deadline := time.Now().Add(time.Minute); isPreallocated() || file.Mtim.Sec != written.Unix(); time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("%d bytes take %d blocks, and were written at %d instead of %d", size, file.Blocks, file.Mtim.Sec, written.Unix())
				}
			}
		})
	}
}

package logstore

import (
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/internal/logfile"
)

func TestHeadroomChangesNoSizeAndGoesBackAtTheRoll(t *testing.T) {
	r := diskRig(t).open()
	l := r.log(orders)
	for i := range 40 {
		r.commit(l, plain(fmt.Sprintf("k=%0100000d", i)))
	}
	path, size := filepath.Join(l.dir.Path(""), logfile.SegmentName(0, logfile.Log)), l.Size()
	var volume unix.Statfs_t
	r.must(unix.Statfs(path, &volume))
	hasHeadroom := func() bool {
		var file unix.Stat_t
		r.must(unix.Stat(path, &file))
		r.equal("the size", file.Size, size)
		return file.Blocks*512 > size+64<<10
	}
	if volume.Type != unix.EXT4_SUPER_MAGIC {
		hasHeadroom() // Others allocate as they please.
		return
	}
	r.equal("headroom while active", hasHeadroom(), true)
	l.writeMu.Lock()
	err := l.roll(l.offsets.End)
	l.writeMu.Unlock()
	r.must(err)
	r.equal("headroom once closed", hasHeadroom(), false)
}

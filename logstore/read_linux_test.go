package logstore

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/klamm-mq/klamm/internal/kafka/logfile"
)

func TestAReadOfOldDataLeavesNoGapBeforeItsEnd(t *testing.T) {
	fx := diskFixture(t).open()
	l := fx.log(orders)
	for i := range 60 {
		fx.commit(l, plain(fmt.Sprintf("k=%0100000d", i)))
	}
	fx.restart()
	l = fx.log(orders)
	path := filepath.Join(l.dir.Path(""), logfile.SegmentName(0, logfile.Log))
	written, err := os.ReadFile(path)
	fx.must(err)
	file, err := os.Open(path)
	fx.must(err)
	defer file.Close()
	fx.must(unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	var pages unix.Cachestat_t
	if unix.Cachestat(uint(file.Fd()), new(unix.CachestatRange), &pages, 0) != nil || pages.Cache > 0 {
		t.Skip("needs Linux 6.5 and a disk, to see that the page cache is empty")
	}

	slice, err := l.Read(ReadOptions{MaxBytes: 2 << 20})
	fx.must(err)
	defer slice.Release()
	fx.must(unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{Len: uint64(slice.Len())}, &pages, 0))
	fx.equal("all its pages have been read", int(pages.Cache+pages.Evicted) >= slice.Len()/os.Getpagesize(), true)
	read, err := slice.AppendTo(nil)
	fx.must(err)
	fx.equal("it has 20 batches, as they were written", bytes.Equal(read, written[:len(written)/60*20]), true)
}

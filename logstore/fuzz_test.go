package logstore

import (
	"path"
	"testing"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

// FuzzLoad overwrites and cuts one file of a log, or one of the directory's
// checkpoints. Whatever that does to the log,
// the Store must open, keep its directory, and answer without a panic.
func FuzzLoad(f *testing.F) {
	fx := newFixture(f, memfs.New()).configure(func(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes = 600, 50 }).open()
	for i := range int32(5) {
		fx.commit(fx.log(orders), transactional(1, 2*i, "a=1", "b=2"), plain("c=3"), marker(1, i%2 == 0))
	}
	fx.must(fx.Close())
	names := fx.names(ordersDir, "")
	for _, name := range fx.names("/a", "-checkpoint") {
		names = append(names, "../"+name)
	}
	for i := range uint8(len(names)) {
		f.Add(i, uint16(i), uint16(0), []byte{0xff, 0xff, 0xff}, i%2 == 0)
	}
	f.Add(uint8(200), uint16(13), uint16(0), []byte("9223372036854775807\n"), false)
	f.Fuzz(func(t *testing.T, file uint8, position, cut uint16, patch []byte, clean bool) {
		clone := fx.on(fx.mem().Crash(memfs.LoseNothing, 0))
		clone.t = t
		clone.edit(path.Join(ordersDir, names[int(file)%len(names)]), func(data []byte) []byte {
			copy(data[min(int(position), len(data)):], patch)
			return data[:len(data)-min(int(cut), len(data))]
		})()
		if !clean {
			clone.remove(cleanMarker)()
		}
		if !clean && file < 128 {
			clone.remove(recoveryPointFile)()
		}
		defer clone.open().Close()
		if l, ok := clone.Log(orders); ok {
			for offset := range int64(21) {
				slice, _ := l.Read(ReadOptions{Offset: offset, MaxBytes: 200, AtLeastOne: true, Isolation: ToLastStable})
				_, _ = slice.AppendTo(nil)
				slice.Release()
			}
			_, _, _ = l.OffsetOfMaxTimestamp()
			_ = l.TruncateTo(7)
		}
		clone.must(clone.Dirs()[0].Err)
	})
}

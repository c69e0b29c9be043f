package logstore

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

// soundCopy is another replica's batches.
type soundCopy []record.Batch

func (fx *fixture) copyOf(l *Log) (batches soundCopy) {
	fx.eachBatch(l, 0, ToAckable, func(b record.Batch, _ []AbortedTxn) { batches = append(batches, b) })
	return batches
}

func (c soundCopy) from(offset int64) (data []byte) {
	for _, b := range c {
		if b.LastOffset() >= offset {
			data = append(data, b...)
		}
	}
	return data
}

func (fx *fixture) mendFrom(c soundCopy) {
	fx.t.Helper()
	for _, d := range fx.Damage() {
		fx.must(d.Mend(c.from(d.First), 0))
	}
	fx.equal("damage that is left", fx.damaged(), "[]")
}

func (fx *fixture) damaged() string {
	var ranges []string
	for _, d := range fx.Damage() {
		ranges = append(ranges, fmt.Sprint(d.First, "-", d.Next-1))
	}
	return fmt.Sprint(ranges)
}

// flipBit leaves the file's date alone, as a disk would.
func (fx *fixture) flipBit(file string, bit int) {
	info, err := fx.disk.Stat(file)
	fx.must(err)
	f, err := fx.disk.OpenFile(file, os.O_RDWR)
	fx.must(err)
	_, err = f.WriteAt([]byte{fx.read(file)[bit/8] ^ 1<<(bit%8)}, int64(bit/8))
	fx.must(errors.Join(err, f.Sync(), f.Close(), fx.disk.SetModTime(file, info.ModTime().UnixMilli())))
}

// readEach reads from every offset, checks what is served, and returns the offsets that are not.
func (fx *fixture) readEach(l *Log, sound soundCopy, first int64) (refused []int64) {
	fx.t.Helper()
	end := l.Offsets().End
	for i := range end {
		offset := (first + i) % end
		slice, err := l.Read(ReadOptions{Offset: offset, MaxBytes: 250, AtLeastOne: true})
		if err != nil {
			fx.wantError(err, kerr.KafkaStorageError)
			refused = append(refused, offset)
			continue
		}
		data, err := slice.AppendTo(nil)
		slice.Release()
		if fx.must(err); len(data) == 0 || !bytes.HasPrefix(sound.from(offset), data) {
			fx.t.Fatalf("a read at offset %d gives %x\n%s", offset, data, fx.logged.String())
		}
	}
	return refused
}

func threeEpochs(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes = 800, 150 }

// fillEpochs writes offsets 0 to 11, of which 0 to 7 are in a closed segment.
func (fx *fixture) fillEpochs(l *Log) soundCopy {
	for epoch := range int32(3) {
		_, err := l.AssignEpochStartOffset(epoch + 2)
		fx.must(err)
		fx.fill(l, 4)
	}
	return fx.copyOf(l)
}

func TestNoFlippedBitIsServedAndEachIsMended(t *testing.T) {
	simulate(t, threeEpochs, func(fx *fixture, l *Log) {
		sound, file := fx.fillEpochs(l), fileOf(0, logfile.Log)
		before := fx.read(file)
		for _, batch := range []int{0, 2, 3, 4, 7} {
			for bit := range 100 * 8 {
				if bit >= 17*8 && bit%37 != 0 { // The CRC covers the rest.
					continue
				}
				fx.flipBit(file, batch*800+bit)
				fx.must(fx.disk.SetModTime(file, time.Now().UnixMilli()-int64(bit)-1))
				fx.equal(fmt.Sprint("refused after bit ", bit, " of batch ", batch), fx.readEach(l, sound, int64(bit)), []int{batch})
				fx.mendFrom(sound)
				fx.equal("the file is as it was", bytes.Equal(fx.read(file), before), true)
				fx.remove(fx.CutFiles()[0].Path)()
				fx.cutFiles.forget(fx.cutFiles.all()[0])
			}
		}
	})
}

func TestAWrongIndexEntrySkipsAndRepeatsNothing(t *testing.T) {
	simulate(t, threeEpochs, func(fx *fixture, l *Log) {
		sound, file := fx.fillEpochs(l), fileOf(0, logfile.Index)
		for bit := range 8 * len(fx.read(file)) {
			before := fx.read(file)
			fx.flipBit(file, bit)
			fx.equal(fmt.Sprint("refused after bit ", bit), fx.readEach(l, sound, int64(bit)), []int{})
			fx.write(file, before)
			advance(2 * time.Minute)
		}
	})
}

func TestAFlipAfterTheCheckIsFound(t *testing.T) {
	read := func(l *Log) error {
		slice, err := l.Read(ReadOptions{Offset: 5, MaxBytes: 100})
		slice.Release()
		return err
	}
	for name, notice := range map[string]func(*fixture, *Log){
		"by a repeated fetch": func(fx *fixture, l *Log) {
			advance(time.Second)
			fx.wantError(read(l), kerr.KafkaStorageError)
		},
		"by a read that trusts no check": func(fx *fixture, l *Log) {
			_, err := l.Read(ReadOptions{Offset: 5, MaxBytes: 100, Recheck: true})
			fx.wantError(err, kerr.KafkaStorageError)
		},
		"by the scrub": func(*fixture, *Log) { advance(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, threeEpochs, func(fx *fixture, l *Log) {
				fx.fillEpochs(l)
				fx.must(read(l))
				reads := fx.mem().Count(memfs.Read)
				fx.must(read(l))
				fx.equal("a repeated read only searches", fx.mem().Count(memfs.Read)-reads <= 4, true)
				fx.flipBit(fileOf(0, logfile.Log), 590*8)
				notice(fx, l)
				fx.equal("damage", fx.damaged(), "[5-5]")
			})
		})
	}
}

func TestOnlyTheSameRecordsMend(t *testing.T) {
	simulate(t, threeEpochs, func(fx *fixture, l *Log) {
		sound := fx.fillEpochs(l)
		fx.restart(fx.edit(fileOf(0, logfile.Log), blank(120, 380)))
		fx.equal("refused", fx.readEach(fx.log(orders), sound, 0), []int{1, 2, 3})
		for name, theirs := range map[string][]byte{
			"a wrong CRC": flip(90)(sound.from(1)), "another epoch": flip(15)(sound.from(1)), "another offset": flip(7)(sound.from(1)), "a gap": sound.from(2),
		} {
			fx.equal(name, fx.Damage()[0].Mend(theirs, 0), ErrNoCopy)
		}
		fx.must(fx.Damage()[0].Mend(flip(190)(sound.from(1)), 0))
		fx.equal("after a copy that is damaged further on", fx.damaged(), "[2-3]")
		fx.mendFrom(sound)
		fx.equal("refused", fx.readEach(fx.log(orders), sound, 0), []int{})
	})
}

func TestWithoutACopyTheRestIsServed(t *testing.T) {
	for name, test := range map[string]struct {
		base            int64
		position        int
		records, length int
	}{
		"in a record": {0, 290, 11, 11}, "in the last batch": {8, 390, 11, 12},
		"in an offset": {0, 207, 12, 12}, "in a length": {0, 211, 12, 12}, "in an epoch": {0, 215, 12, 12}, "in a magic": {0, 216, 12, 12},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, threeEpochs, func(fx *fixture, l *Log) {
				fx.fillEpochs(l)
				fx.flipBit(fileOf(test.base, logfile.Log), test.position*8)
				advance(time.Minute)
				fx.must(fx.Damage()[0].GiveUp())
				batches := fx.copyOf(l)
				fx.equal("records, batches and the last offset", []any{len(fx.records(l, ToAckable)), len(batches), batches[len(batches)-1].LastOffset()},
					[]int{test.records, test.length, 11})
				fx.fill(l, 1)
				fx.restart()
				fx.equal("end", fx.log(orders).Offsets().End, 13)
			})
		})
	}
}

func TestACrashWhileMendingLosesNothing(t *testing.T) {
	for name, damage := range map[string]func([]byte) []byte{"in place": blank(120, 380), "by a new segment": func(data []byte) []byte { return slices.Delete(data, 150, 170) }} {
		t.Run(name, func(t *testing.T) {
			simulate(t, threeEpochs, func(fx *fixture, l *Log) {
				sound, file := fx.fillEpochs(l), fileOf(0, logfile.Log)
				before := fx.read(file)
				fx.restart(fx.edit(file, damage), func() { fx.must(fx.dirOf(file).SyncFile(path.Base(file))) })
				advance(time.Minute)
				var images []*memfs.FS
				var done atomic.Bool
				disk := fx.mem()
				disk.Intercept(func(op memfs.Op) error {
					if op.Kind.Mutates() && !done.Load() {
						images = append(images, disk.Crash(memfs.LoseRandom, uint64(len(images))), disk.Crash(memfs.LoseNothing, 0))
					}
					return nil
				})
				fx.mendFrom(sound)
				synctest.Wait()
				done.Store(true)
				fx.equal("the damaged bytes are set aside", len(fx.CutFiles()), 1)
				for _, image := range images {
					fx.abandon()
					fx.disk = image
					fx.reopen(nil)
					fx.readEach(fx.log(orders), sound, 0)
					fx.mendFrom(sound)
					fx.equal("the file", fx.read(file), before)
				}
			})
		})
	}
}

func TestAMendedMarkerEndsItsTransaction(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.commit(l, transactional(1, 0, "k=aborted"), marker(1, false), transactional(1, 1, "k=committed"), marker(1, true), plain("k=v"))
		sound, want := fx.copyOf(l), fx.records(l, ToLastStable)
		fx.restart(fx.edit(fileOf(0, logfile.Log), flip(len(sound[0])+65)), fx.remove(fileOf(0, logfile.Index)))
		fx.log(orders)
		fx.mendFrom(sound)
		for range 2 {
			fx.equal("committed records", fx.records(fx.log(orders), ToLastStable), want)
			fx.restart()
		}
	})
}

func TestARestartDoesNotForgetThatTheStateLacksADamagedMarker(t *testing.T) {
	for _, mendedUnseen := range []bool{false, true} {
		simulate(t, nil, func(fx *fixture, l *Log) {
			fx.commit(l, transactional(1, 0, "k=committed"), marker(1, true), plain("k=v"))
			sound, file := fx.copyOf(l), fileOf(0, logfile.Log)
			damage := fx.edit(file, flip(len(sound[0])+65))
			fx.restart(damage, fx.remove(fileOf(0, logfile.Index), fileOf(3, logfile.Snapshot)))
			fx.log(orders)
			// This start finds a snapshot in which the transaction is open, and replays nothing.
			if mendedUnseen {
				fx.restart(damage)
			} else {
				fx.restart()
				fx.equal("damage", fx.damaged(), "[1-1]")
			}
			l = fx.log(orders)
			fx.mendFrom(sound)
			fx.commit(l, transactional(1, 1, "k=aborted"), marker(1, false))
			fx.equal("committed records", fx.records(l, ToLastStable), []string{"0:k=committed", "2:k=v"})
			fx.equal("notes that are left", fx.names(path.Dir(file), "passed-over-0"), []string{})
		})
	}
}

func TestARetryThatDamageMayHideWaitsForTheMending(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.IndexIntervalBytes = 0 }, func(fx *fixture, l *Log) {
		retry := func() []byte { return idempotent(1, 0, 1, "k=second") }
		fx.commit(l, idempotent(1, 0, 0, "k=first"), retry(), idempotent(1, 0, 2, "k=third"), plain("k=v"), plain("k=v"))
		sound := fx.copyOf(l)
		fx.restart(fx.edit(fileOf(0, logfile.Log), flip(len(sound[0])+9)))
		l = fx.log(orders)
		for range 2 {
			_, err := tryAppend(l, retry())
			fx.wantError(err, kerr.KafkaStorageError)
			synctest.Wait()
			fx.equal("damage", fx.damaged(), "[1-1]")
		}
		fx.mendFrom(sound)
		appended, err := tryAppend(l, retry())
		fx.must(err)
		fx.equal("the retry's offset, and whether it is a duplicate", []any{appended.BaseOffset, appended.Duplicate}, []any{1, true})
	})
}

func TestAMoveWaitsForTheMending(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New(), "/a", "/b").configure(threeEpochs).open()
		l := fx.log(orders)
		sound := fx.fillEpochs(l)
		fx.flipBit(fileOf(0, logfile.Log), 215*8)
		fx.must(fx.AlterReplicaLogDir(orders, "/b"))
		advance(10 * time.Second)
		fx.equal("damage, and where the log is", []any{fx.damaged(), l.logDir.Load().path}, []any{"[2-2]", "/a"})
		fx.mendFrom(sound)
		advance(10 * time.Second)
		fx.equal("refused, and where the log is", []any{fx.readEach(l, sound, 0), l.logDir.Load().path}, []any{"[]", "/b"})
	})
}

func TestATruncationNeverEndsInAHole(t *testing.T) {
	simulate(t, threeEpochs, func(fx *fixture, l *Log) {
		sound := fx.fillEpochs(l)
		fx.flipBit(fileOf(0, logfile.Log), 590*8)
		advance(time.Minute)
		fx.must(l.TruncateTo(6))
		fx.equal("damage, and end", []any{fx.damaged(), l.Offsets().End}, []any{"[]", 5})
		fx.must(l.AppendAsFollower(sound.from(5), 4))
		fx.equal("refused", fx.readEach(l, sound, 0), []int{})
	})
}

func TestAWrongTransactionIndexIsRebuilt(t *testing.T) {
	small := func(c *config.Topic) { c.SegmentBytes = 900 }
	fill := func(fx *fixture, l *Log) []string {
		fx.commit(l, transactional(1, 0, "k=committed"), marker(1, true), transactional(1, 1, "k=aborted"), transactional(1, 2, "k=aborted"),
			transactional(3, 0, "k=aborted"), transactional(2, 0, "k=committed"), marker(1, false), marker(3, false), marker(2, true))
		fx.fill(l, 5)
		return fx.records(l, ToLastStable)
	}
	file := fileOf(0, logfile.TxnIndex)
	t.Run("before it is first used", func(t *testing.T) {
		simulate(t, small, func(fx *fixture, l *Log) {
			want := fill(fx, l)
			fx.restart()
			before := fx.read(file)
			for bit := range 8 * len(before) {
				if bit/8%logfile.TxnIndexEntrySize%8 != 1 && bit%13 != 0 { // The low byte of each field has the plausible values.
					continue
				}
				fx.restart(func() { fx.write(file, before); fx.flipBit(file, bit) })
				fx.equal(fmt.Sprint("committed records after bit ", bit), fx.records(fx.log(orders), ToLastStable), want)
			}
		})
	})
	t.Run("before it is first used, if it is missing", func(t *testing.T) {
		simulate(t, small, func(fx *fixture, l *Log) {
			want := fill(fx, l)
			fx.restart(fx.remove(file))
			fx.equal("committed records", fx.records(fx.log(orders), ToLastStable), want)
		})
	})
	t.Run("by the scrub, if it is missing", func(t *testing.T) {
		simulate(t, small, func(fx *fixture, l *Log) {
			want := fill(fx, l)
			fx.restart(fx.remove(file))
			l = fx.log(orders)
			advance(time.Minute)
			fx.equal("committed records", fx.records(l, ToLastStable), want)
		})
	})
}

func TestWrongEpochsInAdjacentBatchesAreFound(t *testing.T) {
	simulate(t, threeEpochs, func(fx *fixture, l *Log) {
		sound := fx.fillEpochs(l)
		fx.flipBit(fileOf(0, logfile.Log), 115*8+4)
		fx.flipBit(fileOf(0, logfile.Log), 215*8+5)
		advance(time.Minute)
		for range 2 {
			fx.must(fx.Damage()[0].Mend(sound.from(fx.Damage()[0].First), 0))
		}
		fx.equal("refused", fx.readEach(l, sound, 0), []int{})
	})
}

func TestAnEpochThatBeganInAHoleIsMended(t *testing.T) {
	simulate(t, threeEpochs, func(fx *fixture, l *Log) {
		sound := fx.fillEpochs(l)
		fx.restart(fx.edit(fileOf(0, logfile.Log), flip(490)), fx.remove(fileOf(0, logfile.Index), path.Join(ordersDir, logfile.LeaderEpochCheckpoint)))
		fx.log(orders)
		fx.equal("damage", fx.damaged(), "[4-4]")
		fx.mendFrom(sound)
		fx.restart()
		epoch, _ := fx.log(orders).epochsNow()(4)
		fx.equal("refused, and the epoch", []any{fx.readEach(fx.log(orders), sound, 0), epoch}, []any{"[]", 3})
	})
}

func TestNoAbortedRecordShowsWhileItsMarkerIsDamaged(t *testing.T) {
	simulate(t, nil, func(fx *fixture, l *Log) {
		fx.commit(l, transactional(1, 0, "k=aborted"), marker(1, false), transactional(1, 1, "k=committed"), marker(1, true), plain("k=v"))
		fx.restart(fx.edit(fileOf(0, logfile.Log), flip(len(fx.copyOf(l)[0])+65)), fx.remove(fileOf(0, logfile.Index)))
		_, err := fx.log(orders).Read(ReadOptions{MaxBytes: 1000, Isolation: ToLastStable})
		fx.wantError(err, kerr.KafkaStorageError)
	})
}

func TestAWrongOffsetAfterAHoleCostsNoSoundBatch(t *testing.T) {
	simulate(t, threeEpochs, func(fx *fixture, l *Log) {
		sound := fx.fillEpochs(l)
		fx.flipBit(fileOf(0, logfile.Log), 190*8)
		fx.flipBit(fileOf(0, logfile.Log), 307*8) // Offset 3 becomes 2.
		advance(time.Minute)
		fx.mendFrom(sound)
		fx.equal("refused", fx.readEach(l, sound, 0), []int{})
	})
}

package logstore

import (
	"path"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

func (fx *fixture) wantResumeOffset(what string, want int64, wantKnown bool) {
	fx.t.Helper()
	offset, known := fx.log(orders).ResumeOffset()
	fx.equal("the resume offset "+what, []any{offset, known}, []any{want, wantKnown})
}

// cleanAfter appends a batch, so that the cleaner has a reason to pass.
func (fx *fixture) cleanAfter(wait time.Duration) {
	advance(wait)
	fx.commit(fx.log(orders), plain("z=1"))
	advance(cleanerBackoff)
}

func TestResumeOffsetFollowsWhatHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New(), "/a", "/b").configure(compacted).open()
		l := fx.log(orders)
		fx.commit(l, plain("a=1"), plain("a"), plain("b"), plain("b=1"))
		fx.wantResumeOffset("of a new log", 0, false)
		fx.cleanAfter(0)
		fx.wantResumeOffset("while the tombstone is there", 0, true)
		fx.cleanAfter(time.Minute)
		fx.wantResumeOffset("after it", 2, true)

		fx.commit(l, transactional(1, 0, "c=1"), marker(1, false), transactional(1, 1, "d=1"), marker(1, true))
		fx.cleanAfter(0)
		fx.cleanAfter(time.Minute)
		fx.wantResumeOffset("after a marker", 8, true)

		fx.must(fx.AlterReplicaLogDir(orders, "/b"))
		advance(time.Second)
		fx.crash(memfs.LoseAll)
		fx.wantResumeOffset("after a move and a power cut", 8, true)
		fx.must(fx.log(orders).TruncateTo(4))
		fx.wantResumeOffset("after a truncation", 4, true)
	})
}

func TestResumeOffsetCoversWhatAnotherBrokerHasCompacted(t *testing.T) {
	simulate(t, compacted, func(fx *fixture, l *Log) {
		fx.commit(l, plain("a=1"), plain("a=2"), plain("b=1"))
		fx.cleanAfter(0)
		fx.restart(fx.remove(path.Join(ordersDir, resumeFile)))
		fx.wantResumeOffset("of a log that was cleaned here", 0, false)
		fx.cleanAfter(0)
		fx.wantResumeOffset("after the next pass", 3, true)

		fx.must(fx.log(orders).AppendAsFollower(at(9, 0, plain("c=1")), 0))
		fx.cleanAfter(0)
		fx.wantResumeOffset("of a log that was copied with a gap", 10, true)

		fx.restart(fx.remove(path.Join(ordersDir, logfile.LeaderEpochCheckpoint)))
		fx.wantResumeOffset("of a log whose epochs were rebuilt", 0, false)
	})
}

func TestTombstonesWaitOnlyForAFollowerThatKeepsFetching(t *testing.T) {
	simulate(t, compacted, func(fx *fixture, l *Log) {
		fx.commit(l, plain("a"), plain("b"))
		fx.cleanAfter(0)
		l.NoteCatchingUp(2, 1, 2*time.Minute)
		fx.cleanAfter(time.Minute)
		fx.wantResumeOffset("while it fetches", 1, true)
		fx.cleanAfter(time.Minute)
		fx.wantResumeOffset("once it has stopped", 2, true)
	})
}

func TestAReplicaThatStartsAfreshKeepsItsRecordsUntilItHasThemBack(t *testing.T) {
	for leaderEpoch, want := range map[int32]string{0: "from-0[0] from-1[1]", 1: "from-0[0] from-1-committed-to-1-epoch-0[1]"} {
		simulate(t, compacted, func(fx *fixture, l *Log) {
			fx.fill(l, 2)
			fx.must(l.StartAfresh(0, 2))
			fx.equal("records counted as lost", fx.Stats().LostRecords, 0)
			fx.crash(memfs.LoseAll)
			l = fx.log(orders)
			fx.equal("the end, the former end, and what is set aside", []any{l.Info().End, l.Info().FormerEnd, fx.setAside()},
				[]any{0, 2, "from-0-committed-to-0-epoch-0[0] from-1-committed-to-1-epoch-0[1]"})

			// An unclean leader has a record of its own at offset 1.
			fx.must(l.AppendAsFollower(at(0, 0, plain("a=1")), 0))
			fx.must(l.AppendAsFollower(at(1, leaderEpoch, plain("b=1")), leaderEpoch))
			l.ClearLoss()
			advance(0)
			fx.equal("after the copy", fx.setAside(), want)
		})
	}
}

func TestAFullDiskTakesOnlyWhatAFreshStartHasCopied(t *testing.T) {
	simulate(t, func(c *config.Topic) { c.SegmentBytes = 1 << 20 }, func(fx *fixture, l *Log) {
		fx.megabytes(l, 3, 3)
		fx.must(l.StartAfresh(0, 3))
		fx.must(l.AppendAsFollower(at(0, 0, plain("a=1")), 0))
		fx.leaveFree(100 << 10)
		fx.equal("set aside", fx.cutMegabytes(), []string{"1+1:1", "2+1:1"})
	})
}

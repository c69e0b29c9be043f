package replica

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore"
)

// follow is one partition's time as a follower under one leader epoch.
type follow struct {
	partition   *partition
	fetcher     *fetcher
	leaderEpoch int32
	topicID     logstore.TopicID
	inISR       atomic.Bool // as the controller last said
	lastError   atomic.Pointer[error]

	// The rest belongs to the fetcher's goroutine.
	prepared     bool
	tail         tailCheck
	fullSince    time.Time
	caughtUp     bool
	failures     int
	failingSince time.Time
	reported     bool
}

// act runs change on the log, unless the partition has moved on to another
// role or epoch.
func (w *follow) act(change func(*logstore.Log) error) error {
	p := w.partition
	p.roleMu.RLock()
	defer p.roleMu.RUnlock()
	if p.fetchState != w {
		return nil
	}
	return change(p.log)
}

func (w *follow) position(settings *config.Broker) kmsg.FetchRequestTopicPartition {
	log := w.partition.log
	offsets := log.Offsets()
	ask := kmsg.NewFetchRequestTopicPartition()
	ask.Partition, ask.CurrentLeaderEpoch = w.partition.id.Index, w.leaderEpoch
	ask.FetchOffset, ask.LogStartOffset, ask.PartitionMaxBytes = offsets.End, offsets.Start, settings.ReplicaFetchMaxBytes
	if w.tail.stage == tailComparing {
		ask.FetchOffset = w.tail.sharedTo
	}
	if epoch, ok := log.LatestEpoch(); ok {
		ask.LastFetchedEpoch = epoch
	}
	return ask
}

// begin puts a partition into the next request, or rests it if it must wait.
func (f *fetcher) begin(w *follow) {
	if !w.prepared {
		if err := w.act(w.prepare); err != nil {
			f.fail(w, err)
			return
		}
		w.prepared, w.tail.sharedTo = true, w.partition.log.Offsets().HighWatermark
	}
	if delay := w.delay(); delay > 0 {
		f.rest(w, delay)
		return
	}
	f.session.include(w)
}

// prepare handles the one case that the leader cannot: a log in an old format
// has no epochs to compare, so only what it knows to be committed is safe.
func (w *follow) prepare(log *logstore.Log) error {
	offsets := log.Offsets()
	if _, hasEpochs := log.LatestEpoch(); hasEpochs || offsets.HighWatermark == offsets.End {
		return nil
	}
	return w.truncate(log, offsets.HighWatermark, offsets.End)
}

// delay is how long the partition must stay out of requests.
func (w *follow) delay() time.Duration {
	p := w.partition
	settings := p.m.settings.Load()
	// A fetch vouches for everything below its offset.
	if offsets := p.log.Offsets(); offsets.Ackable < offsets.End {
		return firstBackoff
	}
	// A replica that has just handed over for lack of room is level with the
	// new leader. It would rejoin at once, and then hold up every write.
	if !w.inISR.Load() && p.dirFull() {
		if w.fullSince.IsZero() {
			w.fullSince = time.Now()
		}
		if time.Since(w.fullSince) < settings.ReplicaLagTimeMax {
			return max(settings.ReplicaFetchBackoff, firstBackoff)
		}
	}
	if p.settings.Load().FollowerThrottled.Contains(p.id.Index, p.m.opts.BrokerID) && !w.caughtUp {
		// Come back soon, in case the throttle is lifted.
		return min(p.m.followerThrottle.Delay(time.Now()), time.Second)
	}
	return 0
}

// fail rests a partition, for longer each time. Failures are routine while
// leadership moves, so only one that lasts is reported.
func (f *fetcher) fail(w *follow, err error) {
	settings := f.m.settings.Load()
	if w.failures == 0 {
		w.failingSince = time.Now()
	}
	if !w.reported && time.Since(w.failingSince) > settings.ReplicaLagTimeMax/4 {
		w.reported = true
		f.m.log.Warn("cannot replicate a partition; trying again", "partition", w.partition.id, "leader", f.leader, "error", err)
	}
	f.rest(w, retryDelay(w.failures, settings.ReplicaFetchBackoff))
	w.failures++
	w.lastError.Store(new(err))
}

// stored is a partition whose records have been written, but may await an fsync.
type stored struct {
	*follow
	answer *kmsg.FetchResponseTopicPartition
	moved  bool
}

// store applies a response. It writes every partition before it waits for any
// fsync, so that those overlap.
func (f *fetcher) store(ctx context.Context, resp *kmsg.FetchResponse, settings *config.Broker) error {
	var written []stored
	var outOfRange []*follow
	var expected []func()
	for w, answer := range f.answers(resp) {
		if answer.ErrorCode == 0 && diverges(answer) {
			_ = w.act(func(log *logstore.Log) error {
				expected = append(expected, log.ExpectTruncation(divergence(log, answer)))
				return nil
			})
		}
	}
	for w, answer := range f.answers(resp) {
		moved, err := w.write(answer)
		switch {
		case answer.ErrorCode == kerr.OffsetOutOfRange.Code:
			outOfRange = append(outOfRange, w)
		case err != nil:
			f.fail(w, err)
		default:
			written = append(written, stored{w, answer, moved})
		}
	}
	for _, done := range expected {
		done()
	}
	for _, s := range written {
		if err := s.commit(ctx); err != nil {
			f.fail(s.follow, err)
			continue
		}
		s.failures, s.reported = 0, false
		s.lastError.Store(nil)
		if s.moved {
			f.begin(s.follow)
		}
	}
	return f.resync(outOfRange, settings)
}

// answers leaves out the partitions that the fetcher no longer follows.
func (f *fetcher) answers(resp *kmsg.FetchResponse) iter.Seq2[*follow, *kmsg.FetchResponseTopicPartition] {
	return func(yield func(*follow, *kmsg.FetchResponseTopicPartition) bool) {
		for t := range resp.Topics {
			topic := &resp.Topics[t]
			name := f.session.topicOf(topic)
			for i := range topic.Partitions {
				answer := &topic.Partitions[i]
				if w := f.follows[logstore.TopicPartition{Topic: name, Index: answer.Partition}]; w != nil && !yield(w, answer) {
					return
				}
			}
		}
	}
}

// write appends or truncates as the leader says, and reports whether the
// partition's position may have moved.
func (w *follow) write(answer *kmsg.FetchResponseTopicPartition) (moved bool, err error) {
	if answer.ErrorCode != 0 {
		w.tail.interrupt()
		return false, kerr.ErrorForCode(answer.ErrorCode)
	}
	if diverges(answer) {
		w.tail.interrupt()
		return true, w.act(func(log *logstore.Log) error {
			return w.truncate(log, divergence(log, answer), answer.DivergingEpoch.EndOffset)
		})
	}
	p, batches := w.partition, answer.RecordBatches
	if len(batches) > 0 && p.settings.Load().FollowerThrottled.Contains(p.id.Index, p.m.opts.BrokerID) {
		// The rate may have been raised while the fetch was under way.
		p.m.followerThrottle.Record(len(batches), p.m.settings.Load().FollowerThrottledRate, time.Now())
	}
	switch w.tail.stage {
	case tailUnchecked:
		w.tail.sharedTo = max(w.tail.sharedTo, answer.LogStartOffset)
		if w.tail.stage = w.judgeTail(answer); w.tail.stage == tailComparing {
			return true, nil
		}
	case tailComparing:
		return len(batches) > 0, w.act(func(log *logstore.Log) error { return w.compareTail(log, batches) })
	case tailTrusted:
	}
	before := p.log.Offsets()
	if len(batches) == 0 {
		return answer.LogStartOffset > before.Start, nil
	}
	return true, w.act(func(log *logstore.Log) error {
		if err := dropUnverifiable(log, answer); err != nil {
			return err
		}
		if err := log.AppendAsFollower(batches, w.leaderEpoch); err != nil {
			// A full disk must still learn which records it may drop.
			return errors.Join(err, w.followStart(log, answer.LogStartOffset))
		}
		if log.Offsets().End == before.End {
			return errors.New("the leader sent no whole batch of this leader epoch")
		}
		return nil
	})
}

// dropUnverifiable empties a log that ends where the leader's starts, in the middle
// of one of the leader's batches. The two have diverged below that start, where the
// leader has no epochs left to tell by.
func dropUnverifiable(log *logstore.Log, answer *kmsg.FetchResponseTopicPartition) error {
	offsets := log.Offsets()
	if offsets.End > answer.LogStartOffset || offsets.Start == offsets.End {
		return nil
	}
	if first, _, err := record.Next(answer.RecordBatches); err == nil && first.BaseOffset() < offsets.End {
		return log.TruncateFullyAndStartAt(offsets.End)
	}
	return nil
}

func diverges(answer *kmsg.FetchResponseTopicPartition) bool {
	return answer.DivergingEpoch.Epoch >= 0
}

// commit follows the leader's high watermark and start offset.
func (s stored) commit(ctx context.Context) error {
	p := s.partition
	if err := p.log.AwaitAckable(ctx); err != nil {
		return err
	}
	// Until the logs agree, the leader's offsets say nothing about ours.
	if diverges(s.answer) || s.tail.stage == tailComparing {
		return nil
	}
	return s.act(func(log *logstore.Log) error {
		offsets := log.Offsets()
		s.caughtUp = offsets.End >= s.answer.HighWatermark
		if s.answer.HighWatermark > offsets.HighWatermark && log.SetHighWatermark(s.answer.HighWatermark) {
			p.notify(committedGrew)
		}
		return s.followStart(log, s.answer.LogStartOffset)
	})
}

func (w *follow) followStart(log *logstore.Log, leaderStart int64) error {
	offsets := log.Offsets()
	start := min(leaderStart, offsets.HighWatermark)
	if start <= offsets.Start {
		return nil
	}
	defer w.partition.notify(startMoved)
	return log.AdvanceLogStartOffset(start)
}

package logstore

import (
	"bytes"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/logstore/internal/producer"
	"github.com/klamm-mq/klamm/logstore/internal/recovery"
	"github.com/klamm-mq/klamm/logstore/internal/segment"
)

// Producers returns the log's producer state, sorted by producer id.
func (l *Log) Producers() []logfile.ProducerEntry {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.producers.Entries()
}

// HighestProducerID returns the highest id below limit in the producer state of any log, or -1.
func (s *Store) HighestProducerID(limit int64) int64 {
	highest := int64(-1)
	for _, l := range s.allLogs() {
		l.writeMu.Lock()
		highest = max(highest, l.producers.HighestID(limit))
		l.writeMu.Unlock()
	}
	return highest
}

// FoundLogs reports whether the directories held any partition when the Store was loaded.
func (s *Store) FoundLogs() bool { return s.logsFound.Load() > 0 }

// IsFirstStart reports whether the directories were new, or came from Kafka or from a
// release that keeps no generation in them.
func (s *Store) IsFirstStart() bool { return s.firstStart }

// BeginVerification says whether the coordinator must be asked before the
// producer's next transactional batch, which is so unless its transaction is
// open here. The guard goes with that append, and fails it if a marker has
// arrived in between.
func (l *Log) BeginVerification(producerID int64, epoch int16, sequence int32) (g VerificationGuard, needed bool, err error) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.checkOpen(); err != nil {
		return VerificationGuard{}, false, err
	}
	if l.producers.InTransaction(producerID) {
		return VerificationGuard{}, false, nil
	}
	token, err := l.producers.BeginVerification(producerID, epoch, sequence, time.Now().UnixMilli(), l.store.maxProducers)
	return VerificationGuard{token}, err == nil, err
}

func (l *Log) checkProducer(h *record.Header, batch record.Batch, options AppendOptions) error {
	if h.ProducerID < 0 {
		return nil
	}
	if options.RequireGuard && h.IsTransactional && !h.IsControl && !l.producers.Verified(h.ProducerID, options.Guard.token) {
		return apierr.New(kerr.InvalidTxnState, "producer %d has no transaction that includes %s", h.ProducerID, l.partition)
	}
	event, err := producer.ParseBatch(h, batch)
	if err != nil {
		return err
	}
	return l.producers.Check(event, options.Origin == FromClient)
}

func (l *Log) findDuplicate(h *record.Header) (earlier producer.BatchMetadata, found bool, err error) {
	if h.ProducerID < 0 {
		return earlier, false, nil
	}
	if earlier, found = l.producers.FindDuplicate(h); found {
		return earlier, true, nil
	}
	before, ok := l.producers.MayRepeatEarlierBatch(h)
	if !ok {
		return earlier, false, nil
	}
	headers, err := recovery.EarlierBatches(l.segments, h.ProducerID, before)
	// If damage hides the batch, answer as Kafka does, which never looks for it.
	if segment.AsDamage(err) != nil {
		err = nil
	}
	if err != nil {
		// A producer tries again after this. Told that it is out of order, it might send the batch as a new one.
		return earlier, false, l.reportError(err)
	}
	l.producers.AddEarlierBatches(h.ProducerID, headers)
	earlier, found = l.producers.FindDuplicate(h)
	return earlier, found, nil
}

// checkDuplicate refuses a batch that has the sequence numbers of an earlier one, but
// other records. It comes from a second producer with the same id, which only a loss
// of metadata can cause, so only state that outlasted a restart is doubted. The
// error makes a client begin a new epoch, and send the batch again.
func (l *Log) checkDuplicate(batch record.Batch, earlier producer.BatchMetadata) error {
	if !l.producers.Rebuilt(batch.ProducerID()) {
		return nil
	}
	c := l.segments[l.segments.Index(earlier.LastOffset)].ScanFrom(earlier.LastOffset, nil)
	defer c.Close()
	// A batch that has been deleted, or cannot be read, proves nothing.
	if !c.Next() || c.Header.LastOffset != earlier.LastOffset {
		return nil
	}
	if stored, err := c.Batch(); err == nil && !holdsRecordsOf(batch, stored) {
		return apierr.New(kerr.OutOfOrderSequenceNumber, "producer %d has already written other records at sequence %d of %s", batch.ProducerID(), batch.BaseSequence(), l.partition)
	}
	return nil
}

// holdsRecordsOf reports whether a batch has every key and value that compaction has
// left of a stored one. Some clients set timestamps and headers anew for each try.
func holdsRecordsOf(batch, stored record.Batch) bool {
	next, stop := iter.Pull2(batch.Records())
	defer stop()
	for kept, err := range stored.Records() {
		r, _, ok := next()
		for ok && r.Offset-batch.BaseOffset() < kept.Offset-stored.BaseOffset() {
			r, _, ok = next()
		}
		if err == nil && (!ok || !bytes.Equal(r.Key, kept.Key) || !bytes.Equal(r.Value, kept.Value)) {
			return false
		}
	}
	return true
}

// limitProducers applies Options.MaxProducers. It needs writeMu.
func (l *Log) limitProducers() {
	limit := l.store.maxProducers
	if expired := l.producers.Limit(limit); expired > 0 {
		l.logger().Warn("too many producers: those idle longest expire early", "limit", limit, "expired", expired)
	}
}

// expireProducers applies producer.id.expiration.ms. It needs writeMu.
func (l *Log) expireProducers() {
	broker := l.store.settings.Broker()
	l.producers.Expire(producer.Expiry{
		Now: time.Now().UnixMilli(), Cutoff: l.store.clock.ago(broker.ProducerIDExpiration), ByTimestamps: broker.AgeByTimestamps,
		ArrivedBy: func(offset int64) int64 { return l.segments.From(offset).ArrivedBy() },
	})
	l.limitProducers()
}

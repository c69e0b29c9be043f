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
	if l.producers.InTransaction(producerID, epoch) {
		return VerificationGuard{}, false, nil
	}
	l.revisit(producerExpiryJob)
	token, err := l.producers.BeginVerification(producerID, epoch, sequence, time.Now().UnixMilli(), l.store.maxProducers)
	return VerificationGuard{token}, err == nil, err
}

func (l *Log) checkProducer(h *record.Header, batch record.Batch, options AppendOptions) error {
	if h.ProducerID < 0 {
		return nil
	}
	if options.RequireGuard && h.IsTransactional && !h.IsControl && !l.producers.Verified(h.ProducerID, h.ProducerEpoch, options.Guard.token) {
		return apierr.New(kerr.InvalidTxnState, "producer %d has no transaction that includes %s", h.ProducerID, l.partition)
	}
	if options.BumpsEpoch && l.producers.InTransaction(h.ProducerID, h.ProducerEpoch) {
		return apierr.New(kerr.InvalidProducerEpoch, "the marker is late: producer %d has begun the transaction of epoch %d", h.ProducerID, h.ProducerEpoch)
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
	if err := l.restoreEvicted(h.ProducerID); err != nil {
		return earlier, false, l.reportError(err)
	}
	if earlier, found = l.producers.FindDuplicate(h); found {
		return earlier, true, nil
	}
	before, ok := l.producers.MayRepeatEarlierBatch(h)
	if !ok {
		return earlier, false, nil
	}
	headers, err := recovery.EarlierBatches(l.segments, h.ProducerID, before)
	// A producer tries again after these errors. Told that it is out of order, it might send the batch as a new one.
	switch damaged := segment.AsDamage(err); {
	case damaged != nil:
		l.inspectLater(damaged)
		fallthrough
	case l.awaitsMending():
		return earlier, false, apierr.New(kerr.KafkaStorageError, "damaged records of %s may hide an earlier batch of producer %d", l.partition, h.ProducerID)
	case err != nil:
		return earlier, false, l.reportError(err)
	}
	l.producers.AddEarlierBatches(h.ProducerID, headers)
	earlier, found = l.producers.FindDuplicate(h)
	return earlier, found, nil
}

// restoreEvicted brings a producer's state back from disk, unless the log shows it to be wrong.
func (l *Log) restoreEvicted(producerID int64) error {
	if l.producers.Has(producerID) {
		return nil
	}
	p, found, err := l.evicted.Find(l.dir.Dir, producerID)
	if !found || p.LastOffset >= l.offsets.End || p.TxnFirstOffset >= 0 {
		return err
	}
	if p.LastOffset >= l.segments[0].Base() {
		c := l.segments[l.segments.Index(p.LastOffset)].ScanFrom(p.LastOffset, nil)
		defer c.Close()
		// If no batch has the offset, compaction has removed it.
		if c.Next() && c.Header.BaseOffset <= p.LastOffset && (c.Header.ProducerID != producerID || c.Header.LastOffset != p.LastOffset) {
			return nil
		}
	}
	l.producers.Put(p)
	return nil
}

// checkDuplicate refuses a batch that has the sequence numbers of an earlier one, but
// other records. It is no retry: after a loss of metadata two producers can share an id,
// and after an abort the earlier batch can be a delayed one that the producer gave up.
// The error makes a client begin a new epoch, and send its records again.
func (l *Log) checkDuplicate(batch record.Batch, earlier producer.BatchMetadata) error {
	if id := batch.ProducerID(); !l.producers.Rebuilt(id) && !l.producers.Aborted(id) {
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

// expireProducers applies producer.id.expiration.ms to a log that ends at end. It needs writeMu.
func (l *Log) expireProducers(end int64) {
	broker := l.store.settings.Broker()
	cutoff := l.store.clock.ago(broker.ProducerIDExpiration)
	l.evicted.Expire(l.dir.Dir, end, cutoff)
	expiry := producer.Expiry{
		Now: time.Now().UnixMilli(), Cutoff: cutoff, ByTimestamps: broker.AgeByTimestamps,
		ArrivedBy: func(offset int64) int64 { return l.segments.From(offset).ArrivedBy() },
	}
	l.producers.Expire(expiry)
	expiry.Cutoff += untilFullSweep(broker.ProducerIDExpirationCheckInterval)
	if l.producers.WouldExpire(expiry) || len(l.evicted.Names()) > 0 {
		l.revisit(producerExpiryJob)
	}
	l.rebuilder().LimitProducers(&l.producers, end)
}

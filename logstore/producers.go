package logstore

import (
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

// limitProducers applies Options.MaxProducers. It needs writeMu.
func (l *Log) limitProducers() {
	limit := l.store.maxProducers
	if expired := l.producers.Limit(limit); expired > 0 {
		l.logger().Warn("too many producers: those idle longest expire early", "limit", limit, "expired", expired)
	}
}

// expireProducers applies producer.id.expiration.ms. It needs writeMu.
func (l *Log) expireProducers() {
	l.producers.Expire(time.Now().UnixMilli() - l.store.settings.Broker().ProducerIDExpiration.Milliseconds())
	l.limitProducers()
}

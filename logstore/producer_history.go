package logstore

import "github.com/klamm-mq/klamm/logstore/internal/producer"

// ProducerHistory is what a log's producer state shows of one epoch of a producer.
type ProducerHistory = producer.History

// ProducerHistory looks up one epoch of a producer.
func (l *Log) ProducerHistory(producerID int64, epoch int16) ProducerHistory {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.producers.History(producerID, epoch)
}

package checker

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// This file has what a test calls when it cuts power, destroys disks, restores old
// metadata or plays the operator.

// DataPartitions returns the partitions that must keep every record.
func DataPartitions() []topic.Partition { return slices.Clone(data) }

// NoteLoss says that a broker has just lost what it had not flushed, or more. Records that
// were sent with acks=1 until now may be lost. Those with acks=all may not.
func (ck *Checker) NoteLoss() { ck.model.locked(func() { ck.model.lastLoss = time.Now() }) }

// NoteRestore says that the znodes are about to go back to an earlier state. The clients
// forget the epochs that they have seen, as if they were restarted.
func (ck *Checker) NoteRestore() { ck.restores.Add(1) }

// LastRecord returns the last record that a client has observed and that may not be lost,
// or the last of those with acks=all. It also returns when that was sent.
func (ck *Checker) LastRecord(partition topic.Partition, onlyAcksAll bool) (_ Record, sent time.Time, ok bool) {
	m := ck.model
	m.mu.Lock()
	defer m.mu.Unlock()
	for offset := m.lastOffset[partition]; offset >= 0; offset-- {
		e := m.observed[partition][offset].entry
		if s, known := m.sent[e.value]; known && !m.mayBeLost(e) && (s.acks == acksAll || !onlyAcksAll) {
			return Record{partition, offset, e}, s.at, true
		}
	}
	return Record{}, time.Time{}, false
}

// Committed returns the records that a replica holds or has set aside, and that a client
// has observed at some time.
func (ck *Checker) Committed(disk Disk, partition topic.Partition) map[Record]bool {
	records := disk.records(partition)
	ck.model.locked(func() {
		maps.DeleteFunc(records, func(r Record, _ bool) bool {
			s, known := ck.model.sent[r.value]
			return !known || s.committedAt != r.offset
		})
	})
	return records
}

// AcceptLoss is for a partition that has no leader, before its unclean election. It gives
// up exactly the records that went with the gone disks and that no survivor holds, and
// returns their number. RunClients must have returned.
func (ck *Checker) AcceptLoss(partition topic.Partition, survivors, gone []Disk) (lost int) {
	records, batches := make(map[Record]bool), make(map[Position]bool)
	for _, disk := range survivors {
		maps.Copy(records, disk.records(partition))
		for batch := range disk.batches(partition, false) {
			batches[positionOf(batch)] = true
		}
	}
	m := ck.model
	m.mu.Lock()
	defer m.mu.Unlock()
	// Compaction may have removed a record from a gone disk, so only the ends count.
	var end int64
	for _, disk := range gone {
		for batch := range disk.batches(partition, false) {
			end = max(end, batch.LastOffset()+1)
			if !batches[positionOf(batch)] && (batch.IsTransactional() || topic.IsInternal(partition.Topic)) {
				m.coordinationLost = true
			}
		}
	}
	for offset, o := range m.observed[partition] {
		if offset < end && !records[Record{partition, offset, o.entry}] {
			delete(m.observed[partition], offset)
			lost++
		}
	}
	return lost
}

// ElectUncleanly asks for an unclean election once. RunClients must have returned.
func (ck *Checker) ElectUncleanly(partition topic.Partition) error {
	const unclean = 1
	req := kmsg.NewPtrElectLeadersRequest()
	req.Version, req.ElectionType, req.TimeoutMillis = 2, unclean, brokerTimeoutMillis
	req.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: partition.Topic, Partitions: []int32{partition.Index}}}
	_, err := request(ck.admin, toController, req, func(r *kmsg.ElectLeadersResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	return err
}

// Write sends one batch with acks=all, while RunClients is not running.
func (ck *Checker) Write(partition topic.Partition) error { return ck.admin.write(partition, acksAll) }

// FillTopic tries to create a topic and to write to it. The checker does not expect the
// topic to stay in the metadata.
func (ck *Checker) FillTopic(name string) error {
	c, partition := ck.newClient(name), topic.Partition{Topic: name}
	defer c.closeConns()
	err := c.createTopic(name, 1)
	if err == nil {
		time.Sleep(ck.opts.ThinkTime) // for the brokers to hear of it
		_, err = c.produce(partition, produceRequest(partition, c.newBatch(partition, record.BuilderOptions{}, "").bytes, acksAll))
	}
	return err
}

package checker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Audit demands progress of the healed cluster, and compares it with all that
// the clients were told. Work must have returned.
func (j *Judge) Audit() {
	partitions := j.demandProgress()
	visible := make(map[string]map[topic.Partition]bool) // by transaction
	// The data partitions come first, as they tell how each transaction ended.
	for _, partition := range slices.Concat(data, slices.DeleteFunc(slices.Clone(partitions), func(p topic.Partition) bool { return p.Topic == dataTopic })) {
		log := j.agreedLog(partition)
		j.auditMarkers(partition, log)
		if topic.IsInternal(partition.Topic) {
			continue
		}
		j.auditRecords(partition, log)
		for _, r := range log.records {
			if !r.transactional || r.marker {
				continue
			}
			name, how := r.transaction(), aborted
			if !r.skipped {
				if how = committed; visible[name] == nil {
					visible[name] = make(map[topic.Partition]bool)
				}
				visible[name][partition] = true
			}
			j.book.decided("the audit of "+partition.String(), name, how)
		}
	}
	j.auditOffsets(j.auditTransactions(visible))
	if j.opts.Disks != nil {
		j.Eventually("sound files, and none of a deleted topic", j.checkDisksAtRest)
	}
	j.Note("audited %d partitions and %d transactions", len(partitions), len(j.book.transactions))
}

func comparePartitions(a, b topic.Partition) int {
	return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Index, b.Index))
}

func isCompacted(p topic.Partition) bool { return p == compacted || topic.IsInternal(p.Topic) }

// wholeLog is a replica as a read_committed consumer is given it.
type wholeLog struct {
	start, end int64
	records    []stored
	// batches are the bytes of those that are not wholly before start, by last offset.
	batches map[int64]string
}

func (log wholeLog) at(offset int64) (stored, bool) {
	i, found := slices.BinarySearchFunc(log.records, offset, func(r stored, offset int64) int { return cmp.Compare(r.offset, offset) })
	if !found {
		return stored{}, false
	}
	return log.records[i], true
}

// latest is what compaction must keep: each key's last record that was not aborted.
func (log wholeLog) latest() map[string]stored {
	latest := make(map[string]stored)
	for _, r := range log.records {
		if !r.marker && !r.skipped {
			latest[r.key] = r
		}
	}
	return latest
}

func (j *Judge) readReplica(broker int32, partition topic.Partition) (wholeLog, error) {
	const anyReplica, earliest = -2, -2
	log := wholeLog{batches: make(map[int64]string)}
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = partition.Index, earliest
	list := kmsg.NewPtrListOffsetsRequest()
	list.Version, list.ReplicaID = 7, anyReplica
	list.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: partition.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	listed, err := askBroker[*kmsg.ListOffsetsResponse](j.admin, broker, list)
	if err != nil {
		return log, err
	}
	log.start = max(0, listed.Topics[0].Partitions[0].Offset)
	for log.end = log.start; ; {
		req := fetchRequest(partition, log.end, readCommitted)
		req.ReplicaID = anyReplica
		resp, err := askBroker[*kmsg.FetchResponse](j.admin, broker, req)
		if err != nil {
			return log, err
		}
		answer := &resp.Topics[0].Partitions[0]
		records, next := j.readRecords(answer, log.end)
		if answer.ErrorCode != 0 || answer.LastStableOffset < answer.HighWatermark || next == log.end && next != answer.HighWatermark {
			return log, errors.Join(kerr.ErrorForCode(answer.ErrorCode),
				fmt.Errorf("broker %d is read up to %d, and stable up to %d of %d", broker, next, answer.LastStableOffset, answer.HighWatermark))
		}
		for batch := range batchesIn(answer.RecordBatches) {
			log.batches[batch.LastOffset()] = string(batch)
		}
		if log.records, log.end = append(log.records, records...), next; next == answer.HighWatermark {
			return log, nil
		}
	}
}

// differs allows for replicas that have been trimmed or compacted to different degrees.
func (log wholeLog) differs(other wholeLog, compacted bool) error {
	if log.end != other.end {
		return fmt.Errorf("one ends at %d, and one at %d", log.end, other.end)
	}
	for _, r := range log.records {
		if its, has := other.at(r.offset); has && its != r || !has && !compacted && r.offset >= other.start {
			return fmt.Errorf("one has %+v, and one %+v", r, its)
		}
	}
	if compacted {
		theirs := other.latest()
		for key, r := range log.latest() {
			if theirs[key] != r {
				return fmt.Errorf("the last of key %q is %+v in one, and %+v in one", key, r, theirs[key])
			}
		}
		return nil
	}
	for last, bytes := range log.batches {
		if last >= other.start && other.batches[last] != bytes {
			return fmt.Errorf("the batches that end at %d differ", last)
		}
	}
	return nil
}

// agreedLog waits until no transaction is open and every replica is the same, and returns the shortest.
func (j *Judge) agreedLog(partition topic.Partition) (agreed wholeLog) {
	j.Eventually("the replicas of "+partition.String()+" to agree", func() error {
		view, err := j.admin.metadata(j.admin.anyBroker(), partition.Topic)
		if err != nil {
			return err
		}
		replicas := partitionsOf(view)[partition].Replicas
		if len(replicas) == 0 {
			return errors.New("it has none")
		}
		for i, broker := range replicas {
			log, err := j.readReplica(broker, partition)
			if err != nil {
				return err
			}
			if i > 0 {
				if err := cmp.Or(log.differs(agreed, isCompacted(partition)), agreed.differs(log, isCompacted(partition))); err != nil {
					return fmt.Errorf("broker %d is not like the rest of %v: %w", broker, replicas, err)
				}
			}
			if i == 0 || len(log.records) < len(agreed.records) {
				agreed = log
			}
		}
		return nil
	})
	return agreed
}

// auditMarkers holds the broker's list of aborted transactions against the markers.
func (j *Judge) auditMarkers(partition topic.Partition, log wholeLog) {
	following := make(map[int64]string)
	for _, r := range slices.Backward(log.records) {
		if r.marker {
			following[r.producerID] = r.value
		} else if marker := following[r.producerID]; r.transactional && (marker == "" || r.skipped != (marker == abortMarker)) {
			j.Failf("%s has %+v, and its marker is %q", partition, r, marker)
		}
	}
}

func (j *Judge) auditRecords(partition topic.Partition, log wholeLog) {
	if log.start > 0 && (partition != trimmed || log.start > j.book.trimmedTo) && !isCompacted(partition) {
		j.Failf("%s starts at %d, which nobody asked for", partition, log.start)
	}
	first := make(map[string]int64)
	for i, r := range log.records {
		if before, twice := first[r.value]; twice && !r.marker {
			j.Failf("%s has %q at offsets %d and %d", partition, r.value, before, r.offset)
		}
		if r.offset != log.start+int64(i) && !isCompacted(partition) {
			j.Failf("%s has a gap before offset %d", partition, r.offset)
			break
		}
		if j.book.buried[r.value] {
			j.Failf("%s has %q, of a deleted topic, at offset %d", partition, r.value, r.offset)
		}
		first[r.value] = r.offset
	}
	latest, told := log.latest(), j.book.told[partition]
	for _, offset := range slices.Sorted(maps.Keys(told)) {
		was := told[offset]
		r, present := log.at(offset)
		txn := j.book.transactions[stored{entry: was.entry}.transaction()]
		switch {
		case present && r.entry == was.entry, partition == trimmed && offset < log.start:
		case !present && partition == compacted && (latest[was.key].offset > offset || txn != nil && txn.outcome != committed):
			j.Count(compactedAway, 1)
		default:
			j.Failf("offset %d of %s held %v, and now holds %q", offset, partition, was, r.value)
		}
	}
}

// auditTransactions checks that each is whole, and returns the offset that they leave each group with.
func (j *Judge) auditTransactions(visible map[string]map[topic.Partition]bool) map[offsetKey]*register {
	offsets := maps.Clone(j.book.offsets)
	for name, txn := range j.book.transactions {
		key := offsetKey{txn.group, data[0]}
		if offsets[key] == nil {
			offsets[key] = new(register)
		}
		if txn.outcome != committed {
			continue
		}
		if !visible[name][data[0]] || !visible[name][data[1]] {
			j.Failf("transaction %s is committed, and visible only in %v", name, visible[name])
		}
		offsets[key].acknowledged = max(offsets[key].acknowledged, txn.offset)
		j.Count(txnOffsetCommits, 1)
	}
	return offsets
}

func (j *Judge) auditOffsets(offsets map[offsetKey]*register) {
	for _, key := range slices.SortedFunc(maps.Keys(offsets), func(a, b offsetKey) int {
		return cmp.Or(strings.Compare(a.group, b.group), comparePartitions(a.partition, b.partition))
	}) {
		j.Eventually("the offset of group "+key.group, func() error {
			offset, err := j.admin.fetchOffset(key)
			if err == nil && !offsets[key].admits(offset) {
				j.Failf("group %s has offset %d for %s, after the commits %+v", key.group, offset, key.partition, *offsets[key])
			}
			return err
		})
	}
}

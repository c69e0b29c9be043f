package judge

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/record"
	"github.com/klamm-mq/klamm/internal/topic"
)

// ledger is what the clients were told, to be held against what the cluster has
// in the end.
type ledger struct {
	j *Judge

	mu           sync.Mutex
	told         map[place]string
	transactions map[string]outcome
	producerIDs  map[int64]string
	gone         []string
	// The group's offset must be lastCommit, or one whose commit was not answered.
	lastCommit int64
	unanswered []int64
}

type place struct {
	partition topic.Partition
	offset    int64
}

type outcome string

const (
	committed outcome = "committed"
	aborted   outcome = "aborted"
	uncertain outcome = "uncertain"
)

func newLedger(j *Judge) *ledger {
	return &ledger{j: j, told: make(map[place]string), transactions: make(map[string]outcome), producerIDs: make(map[int64]string), lastCommit: -1}
}

// saw notes a record that was acknowledged or consumed.
func (l *ledger) saw(c *client, partition topic.Partition, offset int64, value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if before, ok := l.told[place{partition, offset}]; ok && before != value {
		l.j.Failf("%s has %q at offset %d of %s, where %q was", c.name, value, offset, partition, before)
	}
	l.told[place{partition, offset}] = value
}

func (l *ledger) decided(transaction string, how outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.transactions[transaction] = how
}

func (l *ledger) claimProducerID(c *client, id int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other, taken := l.producerIDs[id]; taken {
		l.j.Failf("%s and %s both got producer id %d", other, c.name, id)
	}
	l.producerIDs[id] = c.name
}

func (l *ledger) committed(offset int64, acknowledged bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if acknowledged {
		l.lastCommit = offset
	} else {
		l.unanswered = append(l.unanswered, offset)
	}
}

func (l *ledger) deleted(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.gone = append(l.gone, name)
}

// Eventually waits for check to pass.
func (j *Judge) Eventually(what string, check func() error) {
	j.opts.T.Helper()
	for began := time.Now(); ; time.Sleep(500 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Since(began) > j.opts.Patience {
			j.Failf("waited %v for %s: %v", j.opts.Patience, what, err)
			j.opts.T.FailNow()
		}
	}
}

// demandProgress waits for all that a healed cluster owes.
func (j *Judge) demandProgress(c *client, l *ledger) {
	j.Eventually("reassignments to finish", func() error {
		req := kmsg.NewPtrListPartitionReassignmentsRequest()
		resp, err := ask(c, toController, req, func(r *kmsg.ListPartitionReassignmentsResponse) int16 { return r.ErrorCode })
		if err == nil && len(resp.Topics) > 0 {
			return fmt.Errorf("%s is moving: %+v", resp.Topics[0].Topic, resp.Topics[0].Partitions[0])
		}
		return err
	})
	for _, m := range j.opts.Brokers {
		j.Eventually(fmt.Sprint("broker ", m.ID)+" to see full ISRs and no deleted topic", func() error { return l.checkView(c, m.ID) })
	}
	for _, to := range data {
		j.Eventually("a write to "+to.String(), func() error {
			value := fmt.Sprint("last-", time.Since(j.began))
			offset, err := c.produce(to, batchOf(record.BuilderOptions{}, value), nil)
			if err == nil {
				l.saw(c, to, offset, value)
			}
			return err
		})
	}
}

func (l *ledger) checkView(c *client, of int32) error {
	view, err := c.metadata(of)
	if err != nil {
		return err
	}
	if len(view.Brokers) != len(l.j.opts.Brokers) {
		return fmt.Errorf("it knows %d brokers", len(view.Brokers))
	}
	for id, p := range partitionsOf(view) {
		if p.Leader < 0 || len(p.ISR) != len(p.Replicas) || slices.Contains(l.gone, id.Topic) {
			return fmt.Errorf("%s has leader %d, replicas %v and ISR %v", id, p.Leader, p.Replicas, p.ISR)
		}
	}
	return nil
}

// stored is one record, or one transaction marker.
type stored struct {
	offset, producerID int64
	value              string
	transactional      bool
}

const commitMarker, abortMarker = "COMMIT", "ABORT"

func readRecords(j *Judge, batches []byte) []stored {
	var records []stored
	for batch, rest, err := record.Next(batches); err == nil; batch, rest, err = record.Next(rest) {
		if err := batch.CheckCRC(); err != nil {
			j.Failf("a consumer was sent damage: %v", err)
		}
		for r, err := range batch.Records() {
			if err != nil {
				j.Failf("a consumer was sent damage: %v", err)
			}
			found := stored{r.Offset, batch.ProducerID(), string(r.Value), batch.IsTransactional()}
			if marker, err := batch.Marker(); err == nil {
				found.value = map[bool]string{true: commitMarker, false: abortMarker}[marker.Commit]
			}
			records = append(records, found)
		}
	}
	return records
}

// wholeLog is a replica as a read_committed consumer is given it.
type wholeLog struct {
	batches []byte
	aborted map[int64]bool // by first offset
}

func readReplica(c *client, broker int32, partition topic.Partition) (wholeLog, error) {
	log := wholeLog{aborted: make(map[int64]bool)}
	for next := int64(0); ; {
		req := fetchRequest(partition, next, 1)
		req.ReplicaID = -2 // may read from followers
		resp, err := askBroker[*kmsg.FetchResponse](c, broker, req)
		if err != nil {
			return log, err
		}
		answer := resp.Topics[0].Partitions[0]
		if answer.ErrorCode != 0 || answer.LastStableOffset < answer.HighWatermark {
			return log, errors.Join(kerr.ErrorForCode(answer.ErrorCode), fmt.Errorf("broker %d is stable up to %d of %d", broker, answer.LastStableOffset, answer.HighWatermark))
		}
		if next == answer.HighWatermark {
			return log, nil
		}
		for _, txn := range answer.AbortedTransactions {
			log.aborted[txn.FirstOffset] = true
		}
		for batch, rest, err := record.Next(answer.RecordBatches); err == nil; batch, rest, err = record.Next(rest) {
			log.batches, next = append(log.batches, batch...), batch.LastOffset()+1
		}
	}
}

// agreedLog waits until no transaction is open and every replica is the same.
func (l *ledger) agreedLog(c *client, partition topic.Partition) (agreed wholeLog) {
	l.j.Eventually("the replicas of "+partition.String()+" to agree", func() error {
		view, err := c.metadata(c.anyBroker())
		if err != nil {
			return err
		}
		for i, broker := range partitionsOf(view)[partition].Replicas {
			log, err := readReplica(c, broker, partition)
			if err != nil {
				return err
			}
			if i > 0 && (!bytes.Equal(log.batches, agreed.batches) || !maps.Equal(log.aborted, agreed.aborted)) {
				return fmt.Errorf("broker %d has %v, and another %v", broker, readRecords(l.j, log.batches), readRecords(l.j, agreed.batches))
			}
			agreed = log
		}
		return nil
	})
	return agreed
}

func (l *ledger) audit(c *client) {
	final, visible := make(map[place]string), make(map[string]int)
	for _, partition := range data {
		log, first := l.agreedLog(c, partition), make(map[string]int64)
		for _, r := range readRecords(l.j, log.batches) {
			final[place{partition, r.offset}] = r.value
			if r.value == commitMarker || r.value == abortMarker {
				continue
			}
			if before, twice := first[r.value]; twice {
				l.j.Failf("%s has %q at offsets %d and %d", partition, r.value, before, r.offset)
			}
			first[r.value] = r.offset
			// Each transaction has one record in a partition.
			if r.transactional && !log.aborted[r.offset] {
				visible[r.value]++
			}
		}
	}
	for at, value := range l.told {
		if final[at] != value {
			l.j.Failf("offset %d of %s held %q, and now holds %q", at.offset, at.partition, value, final[at])
		}
	}
	for name, how := range l.transactions {
		all, none := visible[name] == len(data), visible[name] == 0
		if how == committed && !all || how == aborted && !none || !all && !none {
			l.j.Failf("transaction %s is %s, and %d of its %d records are visible", name, how, visible[name], len(data))
		}
	}
	l.j.Eventually("the group's offset", func() error {
		offset, err := c.committedOffset(data[0])
		if err == nil && offset != l.lastCommit && !slices.Contains(l.unanswered, offset) {
			l.j.Failf("the group's offset is %d, but %d was committed", offset, l.lastCommit)
		}
		return err
	})
	l.j.Note("audited %d records and %d transactions", len(l.told), len(l.transactions))
}

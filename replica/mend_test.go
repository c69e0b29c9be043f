package replica

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/logstore"
)

// spoil changes a value in the broker's log.
func (b *broker) spoil(value string) {
	advance(time.Second)
	file, err := b.disk.OpenFile("/data/orders-0/00000000000000000000.log", os.O_RDWR)
	b.c.must(err)
	data, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<20))
	b.c.must(err)
	_, err = file.WriteAt([]byte("X"), int64(bytes.Index(data, []byte(value))))
	b.c.must(errors.Join(err, file.Close()))
}

func TestReplicasThatAreDamagedAtDifferentPlacesMendEachOther(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader := c.elect(1, 2)
		leader.commit("one two three four")
		leader.spoil("two")
		c.brokers[2].spoil("three")
		c.wantCode(leader.fetch(fetchRequest(1)).ErrorCode, kerr.KafkaStorageError)
		waitOutBackoffs()
		c.wantLogs("one@0 two@0 three@0 four@0", 1, 2)
		want(c, "the leader has asked for another", slices.ContainsFunc(locked(c, &c.proposals), func(p kmsg.AlterPartitionRequestTopicPartition) bool {
			_, asked := ibp.Tag(&p.UnknownTags, ibp.HandOverTag)
			return asked
		}), true)
	})
}

func TestAReplicaWhoseLogStartsWithinTheDamagedBatchMendsIt(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		leader, builder := c.elect(1, 2), record.NewBuilder(record.BuilderOptions{})
		for _, value := range []string{"one", "two", "three"} {
			builder.Add(time.Now().UnixMilli(), nil, []byte(value))
		}
		leader.writeTo(orders, builder.Finish(), true)
		leader.commit("four")
		advance(time.Second)
		theirs, _ := c.brokers[2].store.Log(orders)
		c.must(theirs.AdvanceLogStartOffset(1))
		leader.spoil("two")
		c.wantCode(leader.fetch(fetchRequest(0)).ErrorCode, kerr.KafkaStorageError)
		waitOutBackoffs()
		c.wantLogs("one@0 two@0 three@0 four@0", 1)
	})
}

func TestRecordsAreNotSkippedWhileAReplicaThatIsDownMayHaveThem(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.elect(1, 2).commit("one two three")
		disk := c.crash(2, memfs.LoseNothing)
		leader := c.elect(1)
		leader.spoil("two")
		want(c, "what comes before", c.render(leader.fetch(fetchRequest(0)).RecordBatches), "one@0")
		advance(time.Minute)
		c.wantCode(leader.fetch(fetchRequest(1)).ErrorCode, kerr.KafkaStorageError)
		want(c, "why", leader.MendError(orders), "the copy of broker 2: the broker is down")
		c.start(2, disk)
		c.elect(1)
		waitOutBackoffs()
		c.wantLogs("one@0 two@0 three@0", 1, 2)
	})
}

func TestConsumersAndANewFollowerGetPastLostRecords(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		c.replicas = []int32{1}
		leader := c.elect(1)
		leader.commit("one two three")
		leader.spoil("two")
		c.replicas = []int32{1, 2}
		c.elect(1)
		waitOutBackoffs()
		want(c, "a fetch of them", c.render(leader.fetch(fetchRequest(1)).RecordBatches), "three@0")
		c.wantLogs("one@0 three@0", 2)
		c.wantISR(1, 2)
		damage := leader.store.Damage()
		want(c, "they are reported", len(damage) == 1 && damage[0].First == 1 && damage[0].Next == 2 && damage[0].Lost, true)
	})
}

func TestAReplicaWhoseDamagedTombstoneHasExpiredElsewhereStartsAfresh(t *testing.T) {
	deleted, kept, last := valueAt(0, 0, "deleted"), valueAt(2, 0, "kept"), valueAt(3, 1, "last")
	for name, leader := range map[string]int32{"a follower": 1, "the leader": 2} {
		t.Run(name, func(t *testing.T) {
			runCluster(t, 2, func(c *cluster) {
				c.must(c.seed(1, 4, kept, last).SetResumeOffset(0, 2, 3))
				log := c.seed(2, 4, deleted, tombstoneAt(1), kept, last)
				c.elect(leader, 3-leader)
				c.brokers[2].spoil("key")
				_, err := log.Read(logstore.ReadOptions{Offset: 1, MaxBytes: 1000})
				c.wantCode(apierr.Code(err), kerr.KafkaStorageError)
				if waitOutBackoffs(); leader == 2 {
					c.wantCode(c.brokers[2].fetch(fetchRequest(1)).ErrorCode, kerr.KafkaStorageError)
					c.elect(1, 2)
				}
				advance(5 * time.Second)
				c.wantLogs("kept@0 last@1", 1, 2)
				c.wantISR(1, 2)
				want(c, "damage", len(c.brokers[2].store.Damage()), 0)
				want(c, "whether it counts as having lost records", log.Info().Loss != 0, false)
			}, compacted)
		})
	}
}

func TestACopyWithoutReplacedRecordsMendsIfNothingHasExpired(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		first, last := valueAt(0, 0, "first"), valueAt(2, 1, "last")
		c.must(c.seed(1, 3, first, last).SetResumeOffset(0, 0, 3))
		c.seed(2, 3, first, valueAt(1, 0, "replaced"), last)
		leader := c.elect(2, 1)
		leader.spoil("replaced")
		leader.fetch(fetchRequest(1))
		waitOutBackoffs()
		want(c, "a fetch of it", c.render(leader.fetch(fetchRequest(1)).RecordBatches), "last@1")
	}, compacted)
}

package logstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/logfile"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

const kafkaData = "testdata/cluster/data"

type digest struct {
	Count  int    `json:"count"`
	SHA256 string `json:"sha256"`
}

func (fx *fixture) digest(l *Log, limit Isolation) (d digest) {
	var data []byte
	field := func(value []byte) {
		length := len(value)
		if value == nil {
			length = -1
		}
		data = append(binary.BigEndian.AppendUint32(data, uint32(length)), value...)
	}
	fx.consume(l, limit, func(rec record.Record) {
		d.Count++
		data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, uint64(rec.Offset)), uint64(rec.Timestamp))
		field(rec.Key)
		field(rec.Value)
		headers := 0
		for range rec.Headers() {
			headers++
		}
		data = binary.BigEndian.AppendUint32(data, uint32(headers))
		for key, value := range rec.Headers() {
			field(key)
			field(value)
		}
	})
	sum := sha256.Sum256(data)
	d.SHA256 = hex.EncodeToString(sum[:])
	return d
}

func (fx *fixture) servesWhatKafkaServed() {
	var expected struct {
		Partitions []struct {
			Topic       string `json:"topic"`
			Partition   int32  `json:"partition"`
			TopicID     string `json:"topic_id"`
			Start       int64  `json:"log_start_offset"`
			End         int64  `json:"log_end_offset"`
			LastStable  int64  `json:"last_stable_offset"`
			Uncommitted digest `json:"read_uncommitted"`
			Committed   digest `json:"read_committed"`
		} `json:"partitions"`
	}
	data, err := os.ReadFile("testdata/cluster/expected.json")
	fx.must(err)
	fx.must(json.Unmarshal(data, &expected))
	fx.equal("logs", len(fx.Logs()), len(expected.Partitions))
	for _, want := range expected.Partitions {
		l, _ := fx.Log(topic.Partition{Topic: want.Topic, Index: want.Partition})
		name := l.Partition().String()
		fx.equal(name, l.TopicID(), want.TopicID)
		fx.equal(name, l.Offsets(), Offsets{want.Start, want.LastStable, want.End, want.End, want.End})
		fx.equal(name, fx.digest(l, ToHighWatermark), want.Uncommitted)
		fx.equal(name, fx.digest(l, ToLastStable), want.Committed)
	}
}

// partitionFiles returns the content of the partitions' files that end in suffix.
func (fx *fixture) partitionFiles(suffix string) map[string]string {
	contents := make(map[string]string)
	for _, dir := range fx.names("/a", "") {
		if _, _, err := logfile.ParseDirName(dir); err == nil {
			for _, name := range fx.names(path.Join("/a", dir), suffix) {
				file := path.Join("/a", dir, name)
				contents[file] = string(fx.read(file))
			}
		}
	}
	return contents
}

func kafkaFixture(t *testing.T) *fixture {
	return newFixture(t, memfs.New()).install(kafkaData).tune(func(broker *config.Broker) { broker.ProducerIDExpiration = config.Forever })
}

func TestKafkasDirectoryServesItsRecordsAndIsLeftAsItWas(t *testing.T) {
	fx := kafkaFixture(t)
	before := fx.partitionFiles("")
	fx.open().servesWhatKafkaServed()
	stored, _ := fx.Identity()
	fx.equal("identity", stored, identity)
	fx.must(fx.Close())
	fx.equal("the log", fx.logged.String(), "")
	after := fx.partitionFiles("")
	for file, content := range before {
		// Like Kafka, a start forgets the epochs in which nothing was written.
		if after[file] != content && path.Base(file) != logfile.LeaderEpochCheckpoint {
			t.Errorf("%s has changed", file)
		}
	}
	fx.equal("files", len(after), len(before))
}

func TestKafkasDirectoryIsRebuiltFromItsBatchesAlone(t *testing.T) {
	fx := kafkaFixture(t).configure(func(c *config.Topic) { c.IndexIntervalBytes = 200 })
	txnIndexes, epochs := fx.partitionFiles(".txnindex"), fx.read("/a/first-0/leader-epoch-checkpoint")
	for _, suffix := range []string{"index", ".snapshot", "-checkpoint"} {
		for file := range fx.partitionFiles(suffix) {
			fx.remove(file)()
		}
	}
	fx.remove("/a/"+logfile.CleanShutdownFile, "/a/"+logfile.RecoveryPointCheckpoint)()
	fx.open().servesWhatKafkaServed()
	fx.restart()
	fx.servesWhatKafkaServed()
	fx.equal("transaction indexes", fx.partitionFiles(".txnindex"), txnIndexes)
	fx.equal("epochs", fx.read("/a/first-0/leader-epoch-checkpoint"), epochs)
}

func TestReplicaOfKafkasLogHasTheSameFiles(t *testing.T) {
	kafka := kafkaFixture(t).open()
	source, _ := kafka.Log(topic.Partition{Topic: "first"})
	fx := newFixture(t, memfs.New()).configure(func(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes = 2048, 256 }).open()
	l, err := fx.Create(source.Partition(), CreateOptions{TopicID: source.TopicID()})
	fx.must(err)
	kafka.eachBatch(source, 0, ToAckable, func(batch record.Batch, _ []AbortedTxn) { fx.must(l.AppendAsFollower(batch, 4)) })
	fx.must(fx.Close())
	want := kafka.partitionFiles("")
	for file, content := range fx.partitionFiles("") {
		// Kafka was restarted within two segments, and then spaces the entries anew.
		respaced := strings.HasSuffix(file, "index") && (strings.Contains(file, "036.") || strings.Contains(file, "070."))
		if content != want[file] && !respaced {
			t.Errorf("%s is %x, but Kafka's is %x", file, content, want[file])
		}
	}
	fx.equal("segments", fx.names("/a/first-0", "index"), kafka.names("/a/first-0", "index"))
}

func TestOldFormatsAreReadReplicatedTruncatedAndCompacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, memfs.New()).install("testdata/legacy").open()
		fx.equal("logs", len(fx.Logs()), 4)
		for i, l := range fx.Logs() {
			records := fx.records(l, ToAckable)
			fx.equal("records", len(records), l.Offsets().End)
			follower := fx.log(topic.Partition{Topic: "follower", Index: int32(i)})
			_, err := follower.AssignEpochStartOffset(3)
			fx.must(err)
			var last record.Batch
			fx.eachBatch(l, 0, ToAckable, func(batch record.Batch, _ []AbortedTxn) {
				fx.must(follower.AppendAsFollower(batch, 3))
				last = batch
			})
			fx.equal("the follower's records", fx.records(follower, ToAckable), records)
			_, hasEpochs := follower.LatestEpoch()
			fx.equal("epochs beside old batches", hasEpochs, false)
			fx.must(follower.TruncateTo(last.LastOffset()))
			fx.equal("after truncation", fx.records(follower, ToAckable), records[:last.BaseOffset()])
			fx.must(fx.Delete(follower.Partition()))
		}

		fx.configure(func(c *config.Topic) { c.Compact, c.SegmentBytes = true, 100 })
		for _, l := range fx.Logs() {
			fx.log(l.Partition())
			newest := make(map[string]string)
			fx.commit(l, plain("new=1"))
			fx.consume(l, ToAckable, func(rec record.Record) {
				if rec.Key != nil {
					newest[string(rec.Key)] = describe(rec)
				}
			})
			advance(defaults.Broker().CleanerBackoff)
			left := fx.records(l, ToAckable)
			fx.equal("records left", len(left), len(newest))
			for _, text := range newest {
				fx.equal(text, slices.Contains(left, text), true)
			}
		}
	})
}

func TestLeftOversOfAnInterruptedKafkaAreFinishedOrRemoved(t *testing.T) {
	// The compacted form of the first two segments keeps only offset 7.
	compacted := func(fx *fixture) []byte { return fx.read(fileOf(4, logfile.Log))[300:] }
	log, index := fileOf(0, logfile.Log), fileOf(0, logfile.Index)
	const id = ".0123456789abcdef0123456789abcdef"
	tests := map[string]struct {
		leave func(fx *fixture)
		first int
	}{
		"cleaned": {func(fx *fixture) { fx.write(log+".cleaned", compacted(fx)) }, 0},
		"half renamed": {func(fx *fixture) {
			fx.write(log+".swap", compacted(fx))
			fx.write(index+".cleaned", nil)
		}, 0},
		"swap": {func(fx *fixture) { fx.write(log+".swap", compacted(fx)) }, 7},
		"swap and deleted": {func(fx *fixture) {
			fx.write(log+".swap", compacted(fx))
			fx.write(index+".swap", nil)
			fx.must(fx.disk.Rename(log, log+".deleted"))
		}, 7},
		"orphaned index":    {func(fx *fixture) { fx.write(fileOf(99, logfile.Index), nil) }, 0},
		"deleted partition": {func(fx *fixture) { fx.write("/a/orders-0"+id+"-delete/00000000000000000000.log", compacted(fx)) }, 0},
		"future only":       {func(fx *fixture) { fx.must(fx.disk.Rename(ordersDir, ordersDir+id+"-future")) }, 0},
		"preallocated": {func(fx *fixture) {
			for _, base := range []int64{4, 8} {
				fx.edit(fileOf(base, logfile.Index), func(data []byte) []byte { return append(data, make([]byte, 8000)...) })()
				fx.edit(fileOf(base, logfile.TimeIndex), func(data []byte) []byte { return append(data, make([]byte, 12000)...) })()
			}
		}, 0},
	}
	for name, test := range tests {
		for _, clean := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ",clean=", clean), func(t *testing.T) {
				simulate(t, smallSegments, func(fx *fixture, l *Log) {
					fx.fill(l, 11)
					want := fx.records(l, ToAckable)[test.first:]
					fx.restart(func() {
						if test.leave(fx); !clean {
							fx.remove("/a/" + logfile.CleanShutdownFile)()
						}
					})
					l = fx.log(orders)
					fx.equal("records", fx.records(l, ToAckable), want)
					fx.fill(l, 1)
					advance(0)
					left := strings.Join(append(fx.names("/a", ""), fx.names(ordersDir, "")...), " ")
					for _, suffix := range []string{".cleaned", ".swap", ".deleted", "-delete", "-future", "99.index"} {
						fx.equal(left, strings.Contains(left, suffix), false)
					}
					fx.equal("the active index", len(fx.read(fileOf(8, logfile.Index))), logfile.IndexEntrySize)
				})
			})
		}
	}
}

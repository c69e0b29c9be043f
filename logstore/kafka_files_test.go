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
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

const kafkaData = "testdata/cluster/data"

type digest struct {
	Count  int    `json:"count"`
	SHA256 string `json:"sha256"`
}

func (r *fixture) digest(l *Log, limit Isolation) (d digest) {
	var data []byte
	field := func(value []byte) {
		length := len(value)
		if value == nil {
			length = -1
		}
		data = append(binary.BigEndian.AppendUint32(data, uint32(length)), value...)
	}
	r.consume(l, limit, func(rec record.Record) {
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

func (r *fixture) servesWhatKafkaServed() {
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
	r.must(err)
	r.must(json.Unmarshal(data, &expected))
	r.equal("logs", len(r.Logs()), len(expected.Partitions))
	for _, want := range expected.Partitions {
		l, _ := r.Log(TopicPartition{Topic: want.Topic, Index: want.Partition})
		name := l.Partition().String()
		r.equal(name, l.TopicID(), want.TopicID)
		r.equal(name, l.Offsets(), Offsets{want.Start, want.LastStable, want.End, want.End, want.End})
		r.equal(name, r.digest(l, ToHighWatermark), want.Uncommitted)
		r.equal(name, r.digest(l, ToLastStable), want.Committed)
	}
}

// partitionFiles returns the content of the partitions' files that end in suffix.
func (r *fixture) partitionFiles(suffix string) map[string]string {
	contents := make(map[string]string)
	for _, dir := range r.names("/a", "") {
		if _, _, err := logfile.ParseDirName(dir); err == nil {
			for _, name := range r.names(path.Join("/a", dir), suffix) {
				file := path.Join("/a", dir, name)
				contents[file] = string(r.read(file))
			}
		}
	}
	return contents
}

func kafkaFixture(t *testing.T) *fixture {
	return newFixture(t, memfs.New()).install(kafkaData).tune(func(broker *config.Broker) { broker.ProducerIDExpiration = config.Forever })
}

func TestKafkasDirectoryServesItsRecordsAndIsLeftAsItWas(t *testing.T) {
	r := kafkaFixture(t)
	before := r.partitionFiles("")
	r.open().servesWhatKafkaServed()
	stored, _ := r.Identity()
	r.equal("identity", stored, identity)
	r.must(r.Close())
	r.equal("the log", r.logged.String(), "")
	after := r.partitionFiles("")
	for file, content := range before {
		// Like Kafka, a start forgets the epochs in which nothing was written.
		if after[file] != content && path.Base(file) != logfile.LeaderEpochCheckpoint {
			t.Errorf("%s has changed", file)
		}
	}
	r.equal("files", len(after), len(before))
}

func TestKafkasDirectoryIsRebuiltFromItsBatchesAlone(t *testing.T) {
	r := kafkaFixture(t).configure(func(c *config.Topic) { c.IndexIntervalBytes = 200 })
	txnIndexes, epochs := r.partitionFiles(".txnindex"), r.read("/a/first-0/leader-epoch-checkpoint")
	for _, suffix := range []string{"index", ".snapshot", "-checkpoint"} {
		for file := range r.partitionFiles(suffix) {
			r.remove(file)()
		}
	}
	r.remove("/a/"+logfile.CleanShutdownFile, "/a/"+logfile.RecoveryPointCheckpoint)()
	r.open().servesWhatKafkaServed()
	r.restart()
	r.servesWhatKafkaServed()
	r.equal("transaction indexes", r.partitionFiles(".txnindex"), txnIndexes)
	r.equal("epochs", r.read("/a/first-0/leader-epoch-checkpoint"), epochs)
}

func TestReplicaOfKafkasLogHasTheSameFiles(t *testing.T) {
	kafka := kafkaFixture(t).open()
	source, _ := kafka.Log(TopicPartition{Topic: "first"})
	r := newFixture(t, memfs.New()).configure(func(c *config.Topic) { c.SegmentBytes, c.IndexIntervalBytes = 2048, 256 }).open()
	l, err := r.Create(source.Partition(), CreateOptions{TopicID: source.TopicID()})
	r.must(err)
	kafka.eachBatch(source, 0, ToAckable, func(batch record.Batch, _ []AbortedTxn) { r.must(l.AppendAsFollower(batch, 4)) })
	r.must(r.Close())
	want := kafka.partitionFiles("")
	for file, content := range r.partitionFiles("") {
		// Kafka was restarted within two segments, and then spaces the entries anew.
		respaced := strings.HasSuffix(file, "index") && (strings.Contains(file, "036.") || strings.Contains(file, "070."))
		if content != want[file] && !respaced {
			t.Errorf("%s is %x, but Kafka's is %x", file, content, want[file])
		}
	}
	r.equal("segments", r.names("/a/first-0", "index"), kafka.names("/a/first-0", "index"))
}

func TestOldFormatsAreReadReplicatedTruncatedAndCompacted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newFixture(t, memfs.New()).install("testdata/legacy").open()
		r.equal("logs", len(r.Logs()), 4)
		for i, l := range r.Logs() {
			records := r.records(l, ToAckable)
			r.equal("records", len(records), l.Offsets().End)
			follower := r.log(TopicPartition{Topic: "follower", Index: int32(i)})
			_, err := follower.AssignEpochStartOffset(3)
			r.must(err)
			var last record.Batch
			r.eachBatch(l, 0, ToAckable, func(batch record.Batch, _ []AbortedTxn) {
				r.must(follower.AppendAsFollower(batch, 3))
				last = batch
			})
			r.equal("the follower's records", r.records(follower, ToAckable), records)
			_, hasEpochs := follower.LatestEpoch()
			r.equal("epochs beside old batches", hasEpochs, false)
			r.must(follower.TruncateTo(last.LastOffset()))
			r.equal("after truncation", r.records(follower, ToAckable), records[:last.BaseOffset()])
			r.must(r.Delete(follower.Partition()))
		}

		r.configure(func(c *config.Topic) { c.Compact, c.SegmentBytes = true, 100 })
		for _, l := range r.Logs() {
			newest := make(map[string]string)
			r.commit(l, plain("new=1"))
			r.consume(l, ToAckable, func(rec record.Record) {
				if rec.Key != nil {
					newest[string(rec.Key)] = describe(rec)
				}
			})
			advance(defaults.Broker().CleanerBackoff)
			left := r.records(l, ToAckable)
			r.equal("records left", len(left), len(newest))
			for _, text := range newest {
				r.equal(text, slices.Contains(left, text), true)
			}
		}
	})
}

func TestLeftOversOfAnInterruptedKafkaAreFinishedOrRemoved(t *testing.T) {
	// The compacted form of the first two segments keeps only offset 7.
	compacted := func(r *fixture) []byte { return r.read(fileOf(4, logfile.Log))[300:] }
	log, index := fileOf(0, logfile.Log), fileOf(0, logfile.Index)
	const id = ".0123456789abcdef0123456789abcdef"
	tests := map[string]struct {
		leave func(r *fixture)
		first int
	}{
		"cleaned": {func(r *fixture) { r.write(log+".cleaned", compacted(r)) }, 0},
		"half renamed": {func(r *fixture) {
			r.write(log+".swap", compacted(r))
			r.write(index+".cleaned", nil)
		}, 0},
		"swap": {func(r *fixture) { r.write(log+".swap", compacted(r)) }, 7},
		"swap and deleted": {func(r *fixture) {
			r.write(log+".swap", compacted(r))
			r.write(index+".swap", nil)
			r.must(r.disk.Rename(log, log+".deleted"))
		}, 7},
		"orphaned index":    {func(r *fixture) { r.write(fileOf(99, logfile.Index), nil) }, 0},
		"deleted partition": {func(r *fixture) { r.write("/a/orders-0"+id+"-delete/00000000000000000000.log", compacted(r)) }, 0},
		"future only":       {func(r *fixture) { r.must(r.disk.Rename(ordersDir, ordersDir+id+"-future")) }, 0},
		"preallocated": {func(r *fixture) {
			for _, base := range []int64{4, 8} {
				r.edit(fileOf(base, logfile.Index), func(data []byte) []byte { return append(data, make([]byte, 8000)...) })()
				r.edit(fileOf(base, logfile.TimeIndex), func(data []byte) []byte { return append(data, make([]byte, 12000)...) })()
			}
		}, 0},
	}
	for name, test := range tests {
		for _, clean := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ",clean=", clean), func(t *testing.T) {
				simulate(t, smallSegments, func(r *fixture, l *Log) {
					r.fill(l, 11)
					want := r.records(l, ToAckable)[test.first:]
					r.restart(func() {
						if test.leave(r); !clean {
							r.remove("/a/" + logfile.CleanShutdownFile)()
						}
					})
					l = r.log(orders)
					r.equal("records", r.records(l, ToAckable), want)
					r.fill(l, 1)
					advance(0)
					left := strings.Join(append(r.names("/a", ""), r.names(ordersDir, "")...), " ")
					for _, suffix := range []string{".cleaned", ".swap", ".deleted", "-delete", "-future", "99.index"} {
						r.equal(left, strings.Contains(left, suffix), false)
					}
					r.equal("the active index", len(r.read(fileOf(8, logfile.Index))), logfile.IndexEntrySize)
				})
			})
		}
	}
}

package server

import (
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config/configtest"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/logstore"
)

// powerCuts collects what a power cut on every machine would leave at each file operation.
type powerCuts struct {
	disks []*memfs.FS

	mu           sync.Mutex
	acknowledged map[string]int64 // by topic, the end of what has been answered
	cuts         []powerCut
}

type powerCut struct {
	moment       string
	acknowledged map[string]int64
	disks        []*memfs.FS
}

func (p *powerCuts) cut(moment string, loss memfs.Loss) {
	p.mu.Lock()
	defer p.mu.Unlock()
	cut := powerCut{moment: fmt.Sprint(loss, " ", moment), acknowledged: maps.Clone(p.acknowledged)}
	for _, disk := range p.disks {
		cut.disks = append(cut.disks, disk.Crash(loss, uint64(len(p.cuts))))
	}
	p.cuts = append(p.cuts, cut)
}

func (p *powerCuts) beforeOperation(op memfs.Op) error {
	if losses := memfs.PowerCuts(); op.Kind.Mutates() {
		p.cut(fmt.Sprint("before ", op), losses[op.Number%len(losses)])
	}
	return nil
}

func (p *powerCuts) answered(name string) {
	p.mu.Lock()
	p.acknowledged[name]++
	p.mu.Unlock()
	p.cut("after an answer for "+name, memfs.LoseAll)
}

// copies counts, by topic, the disks on which recovery finds all that was acknowledged, and the topic id.
func (cut powerCut) copies(t *testing.T) map[string]int {
	copies := make(map[string]int)
	for _, disk := range cut.disks {
		store, err := logstore.Open(t.Context(), logstore.Options{Dirs: []string{"/data"}, FS: disk, Settings: configtest.Defaults()})
		must(t, err)
		identity, _ := store.Identity()
		must(t, store.Load(t.Context(), identity))
		for name, end := range cut.acknowledged {
			if log, ok := store.Log(topic.Partition{Topic: name}); ok && log.Offsets().End >= end && !log.TopicID().IsZero() {
				copies[name]++
			}
		}
		must(t, store.Close())
	}
	return copies
}

// commitOffsetOfOrders retries until the coordinator has loaded.
func (raw *rawClient) commitOffsetOfOrders(offset int64) {
	raw.t.Helper()
	raw.findCoordinator(groupKey, "readers")
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group = 8, "readers"
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}}
	for {
		if code := roundTrip[*kmsg.OffsetCommitResponse](raw, req).Topics[0].Partitions[0].ErrorCode; !retriable(code) {
			wantCode(raw.t, code, nil)
			return
		}
	}
}

// createOnBrokers makes a topic of one partition, which broker 0 leads.
func (raw *rawClient) createOnBrokers(name string, brokers []int32, segmentBytes string) {
	raw.t.Helper()
	t := kmsg.NewCreateTopicsRequestTopic()
	t.Topic, t.NumPartitions, t.ReplicationFactor = name, -1, -1
	t.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: brokers}}
	t.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: "segment.bytes", Value: &segmentBytes}}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.Topics = 7, append(req.Topics, t)
	wantCode(raw.t, roundTrip[*kmsg.CreateTopicsResponse](raw, req).Topics[0].ErrorCode, nil)
}

func TestNoPowerCutTakesWhatWasAcknowledged(t *testing.T) {
	for minISR, brokers := range map[int][]int32{1: {0}, 2: {0, 1, 2}} {
		synctest.Test(t, func(t *testing.T) {
			tree, hosts, cuts := memstore.New(), memnet.New(), &powerCuts{acknowledged: make(map[string]int64)}
			for _, id := range brokers {
				host, disk := fmt.Sprint("broker", id), memfs.New()
				cuts.disks = append(cuts.disks, disk)
				startBrokerIn(t, Environment{FS: disk, Network: hosts.Host(host), Store: tree}, testOptions(t,
					"zookeeper.connect=in-memory", "log.dirs=/data", fmt.Sprint("broker.id=", id), "listeners=PLAINTEXT://"+host+":9092",
					fmt.Sprint("min.insync.replicas=", minISR), "controlled.shutdown.enable=false"))
			}
			conn, err := hosts.Host("client").Dial(t.Context(), "broker0:9092")
			must(t, err)
			defer conn.Close()
			raw := &rawClient{Conn: conn, t: t}
			for _, name := range []string{"orders", topic.ConsumerOffsets, topic.TransactionState} {
				raw.createOnBrokers(name, brokers, "300")
			}
			time.Sleep(time.Second)

			for _, disk := range cuts.disks {
				disk.Intercept(cuts.beforeOperation)
			}
			writeOfEachKind(raw, cuts)
			for _, disk := range cuts.disks {
				disk.Intercept(nil)
			}
			synctest.Wait()
			for _, cut := range cuts.cuts {
				copies := cut.copies(t)
				for name, end := range cut.acknowledged {
					if copies[name] < minISR {
						t.Fatalf("%s: %d of %d disks have %s up to offset %d", cut.moment, copies[name], len(brokers), name, end)
					}
				}
			}
		})
	}
}

func writeOfEachKind(raw *rawClient, cuts *powerCuts) {
	for offset := range int64(5) {
		raw.append("orders", plainBatch("a"))
		cuts.answered("orders")
		raw.commitOffsetOfOrders(offset)
		cuts.answered(topic.ConsumerOffsets)
	}
	p := initProducer(raw)
	cuts.answered(topic.TransactionState)
	p.add("orders")
	cuts.answered(topic.TransactionState)
	p.write("b")
	cuts.answered("orders")
	p.end(true)
	cuts.answered(topic.TransactionState)
	raw.readCommitted(5)
	cuts.answered("orders") // A consumer has seen the marker.
}

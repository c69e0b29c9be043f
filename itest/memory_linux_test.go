package itest

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

const (
	memoryCap  = 256 << 20
	badClients = 1000
)

// zstdProduce returns a Produce of records that hold nothing but zeros.
func zstdProduce(t *testing.T, records, recordBytes, window int) []byte {
	var compressed bytes.Buffer
	w, err := zstd.NewWriter(&compressed, zstd.WithWindowSize(window), zstd.WithEncoderLevel(zstd.SpeedFastest))
	harness.Must(t, err)
	zeros := make([]byte, recordBytes+1) // the value, and a count of headers
	for i := range records {
		head := binary.AppendVarint(binary.AppendVarint(binary.AppendVarint([]byte{0, 0}, int64(i)), -1), int64(recordBytes))
		_, err = io.Copy(w, &net.Buffers{binary.AppendVarint(nil, int64(len(head)+len(zeros))), head, zeros})
		harness.Must(t, err)
	}
	harness.Must(t, w.Close())
	batch := (&kmsg.RecordBatch{
		Magic: 2, Attributes: 4, LastOffsetDelta: int32(records - 1), NumRecords: int32(records),
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, Records: compressed.Bytes(),
	}).AppendTo(nil)
	binary.BigEndian.PutUint32(batch[8:], uint32(len(batch)-12))
	binary.BigEndian.PutUint32(batch[17:], crc32.Checksum(batch[21:], crc32.MakeTable(crc32.Castagnoli)))
	return produceFrame(batch)
}

func produceFrame(batch []byte) []byte {
	return harness.Frame(&kmsg.ProduceRequest{Version: 9, Acks: 1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "junk", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}})
}

func fetchFrame(version int16, topic string, partitions int32, wait time.Duration) []byte {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxWaitMillis, req.Topics = version, 1<<30, int32(wait.Milliseconds()), []kmsg.FetchRequestTopic{{Topic: topic}}
	for index := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.PartitionMaxBytes = index, 8<<20
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, p)
	}
	return harness.Frame(req)
}

// badRequests returns, by kind, what the bad clients send. None of them reads a
// response.
func badRequests(t *testing.T) map[string][][]byte {
	emptyNames := func(n int) []byte {
		return harness.Frame(&kmsg.MetadataRequest{Version: 9, Topics: slices.Repeat([]kmsg.MetadataRequestTopic{{Topic: new("")}}, n)})
	}
	settings := harness.Frame(&kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: slices.Repeat(
		[]kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "0"}}, 20)})
	half := func(size int) []byte { return produceFrame(make([]byte, size))[:size-100] }
	return map[string][][]byte{
		"oversized":         {{0x7f, 0xff, 0xff, 0xff, 0, 0}, half(40 << 20)[:100_000], emptyNames(20_000), emptyNames(500_000)},
		"half-finished":     {half(10_000), half(1 << 20), half(1 << 20)[:100_000], half(30 << 20)},
		"highly compressed": {zstdProduce(t, 1, 100<<20, 1<<20), zstdProduce(t, 12, 15<<20, 1<<20), zstdProduce(t, 1, 4<<20, 128<<20), zstdProduce(t, 3, 15<<20, 16<<20)},
		"never read": {
			bytes.Repeat(fetchFrame(12, "stock", 1, 0), 20), bytes.Repeat(fetchFrame(3, "stock", 1, 0), 20),
			bytes.Repeat(settings, 20), fetchFrame(12, "junk", 2000, time.Hour),
		},
	}
}

// openBadClients opens connections that each send one of scripts, and stay open until
// closeAll.
func openBadClients(t *testing.T, addr string, scripts [][]byte) (closeAll func()) {
	var conns []net.Conn
	var senders sync.WaitGroup
	closeAll = sync.OnceFunc(func() {
		for _, conn := range conns {
			conn.Close()
		}
		senders.Wait()
	})
	t.Cleanup(closeAll)
	for i := range badClients {
		conn, err := harness.Dial(addr)
		harness.Must(t, err)
		conns = append(conns, conn)
		// Small buffers save kernel memory, and expose the broker to every stall.
		harness.Must(t, conn.(*net.TCPConn).SetWriteBuffer(64<<10))
		senders.Go(func() { _, _ = conn.Write(scripts[i%len(scripts)]) }) // the broker is free to hang up
	}
	return closeAll
}

func peakResidentBytes(t *testing.T, pid int) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	harness.Must(t, err)
	kibibytes, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]))
	harness.Must(t, err)
	return kibibytes << 10
}

func TestBrokerWith256MiBKeepsServingAmongManyBadClients(t *testing.T) {
	harness.OnlyKlamm(t, "it bounds neither decoding nor unread responses")
	// The setting stands in for a cgroup, which a test has no right to make.
	c := harness.New(t, harness.Options{Embedded: true, Settings: []string{fmt.Sprint("klamm.memory.limit.bytes=", memoryCap)}})
	broker := c.Brokers[0]
	cmd := broker.Command()
	cmd.Path = harness.PlainBinary(t)
	broker.Launch(cmd)
	broker.AwaitReady()
	for _, name := range []string{"orders", "stock", "junk", "large"} {
		c.CreateTopic(harness.NewTopic{Name: name, Partitions: 1, Replicas: 1})
	}
	for range 8 {
		broker.Write("stock", harness.AcksLeader, strings.Repeat("x", 900_000))
	}
	load, large := c.StartLoad("orders"), make([]byte, 900_000)
	rand.Read(large)

	kinds := badRequests(t)
	kinds["all at once"] = slices.Concat(kinds["oversized"], kinds["half-finished"], kinds["highly compressed"], kinds["never read"])
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		closeAll, start := openBadClients(t, broker.Addr, kinds[kind]), time.Now()
		// The bad clients need time to take all the memory that they can.
		harness.Consistently(t, "the broker stays within its memory amid requests that are "+kind, 2*time.Second, func() error {
			load.AwaitProgress()
			if peak := peakResidentBytes(t, broker.Pid()); peak > memoryCap {
				return fmt.Errorf("its peak is %d MiB", peak>>20)
			}
			return nil
		})
		newClient := c.Client(kgo.RecordDeliveryTimeout(harness.Timeout))
		harness.Must(t, newClient.ProduceSync(t.Context(), &kgo.Record{Topic: "large", Value: large}).FirstErr())
		newClient.Close()
		closeAll()
		t.Logf("%s: %v, peak so far %d MiB", kind, time.Since(start).Round(time.Second/10), peakResidentBytes(t, broker.Pid())>>20)
	}
	load.Verify()
	if peak := peakResidentBytes(t, broker.Pid()); peak > memoryCap {
		t.Errorf("the broker's resident memory peaked at %d MiB", peak>>20)
	}
	if lines := strings.Count(broker.Output(), "\n"); lines > 3*badClients/2 {
		t.Errorf("%d bad connections put %d lines in the log", len(kinds)*badClients, lines)
	}
}

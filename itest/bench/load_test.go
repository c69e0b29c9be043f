package bench

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/itest/internal/harness"
)

const (
	partitions = 6
	inFlight   = 5
	// More than this in a round, and write-back decides the result.
	roundBytes = 1500e6
	// The last version of Produce whose layout is fixed, and so cheap to check.
	produceVersion = 7
	fetchVersion   = 11
)

// workload is one kind of Produce request.
type workload struct {
	name                 string
	records, recordBytes int
	codec                record.Codec
	connections          int
	topicSettings        []string
	// partitions is the size of the topic, unless it is the usual one.
	partitions int
}

var (
	smallRequests = workload{name: "One 100-byte record per request", records: 1, recordBytes: 100, connections: 4}
	singleRecords = workload{records: 1, recordBytes: 1000, connections: partitions}
	mediumBatches = workload{name: "16 KB batches", records: 16, recordBytes: 1000, connections: 4}
	largeBatches  = workload{name: "256 KB batches", records: 256, recordBytes: 1000, connections: 4}
	lz4Batches    = workload{name: "16 KB lz4 batches", records: 16, recordBytes: 1000, connections: 4, codec: record.LZ4}
	syncedWrites  = workload{name: "Small requests, `flush.messages=1`, 16 connections", records: 1, recordBytes: 100, connections: 16, topicSettings: []string{"flush.messages=1"}}
	// Klamm runs this one with its defaults.
	flushedByKafka = workload{name: "Small requests, against Kafka with `flush.messages=1`", records: 1, recordBytes: 100, connections: 4}
	// Under their defaults, Klamm answers these from the disk, and Kafka from memory.
	durableWrites = workload{name: "Small requests, acks=all, 16 connections", records: 1, recordBytes: 100, connections: 16}
	spreadWrites  = workload{name: "The same, over 600 partitions", records: 1, recordBytes: 100, connections: 16, partitions: 600}
	// This has as much in flight as one Java producer on its defaults.
	durableBatches = workload{name: "16 KB batches, 30 in flight", records: 16, recordBytes: 1000, connections: partitions}
)

func (w workload) partitionCount() int { return cmp.Or(w.partitions, partitions) }

func (w workload) bytes() int { return w.records * w.recordBytes }

// batch holds text of a thousand different words, which lz4 about halves.
func (w workload) batch() []byte {
	random := rand.New(rand.NewPCG(1, 2))
	builder := record.NewBuilder(record.BuilderOptions{Codec: w.codec})
	for range w.records {
		var value []byte
		for len(value) < w.recordBytes {
			value = fmt.Appendf(value, "%x ", (random.Uint32N(1000)+1)*2654435761)
		}
		builder.Add(time.Now().UnixMilli(), nil, value[:w.recordBytes])
	}
	return builder.Finish()
}

// load sends prepared requests as fast as they are answered. Partition p is led
// by leaders[p % len(leaders)].
type load struct {
	workload
	topic   string
	acks    harness.Acks
	leaders []string
	// spread is how many partitions are written to, unless it is all.
	spread int
}

// run returns how many requests were acknowledged, and in what time.
func (l load) run(length time.Duration, maxBytes int) (requests float64, elapsed time.Duration, err error) {
	var left, done atomic.Int64
	left.Store(int64(maxBytes / l.bytes()))
	batch, spread, start := l.batch(), cmp.Or(l.spread, l.partitionCount()), time.Now()
	var senders errgroup.Group
	for i := range l.connections {
		leader := i % min(len(l.leaders), spread)
		var frames [][]byte
		for p := leader; p < spread; p += len(l.leaders) {
			frames = append(frames, produceFrame(l.topic, int32(p), l.acks, batch))
		}
		senders.Go(func() error {
			count, err := send(l.leaders[leader], frames, i*max(len(frames)/l.connections, 1), func(n int) bool { return left.Add(int64(-n)) >= 0 && time.Since(start) < length })
			done.Add(count)
			return err
		})
	}
	err = senders.Wait()
	return float64(done.Load()), time.Since(start), err
}

func produceFrame(topic string, partition int32, acks harness.Acks, batch []byte) []byte {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks, req.TimeoutMillis = produceVersion, int16(acks), 30_000
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}}}
	return harness.Frame(req)
}

// send keeps inFlight requests under way for as long as more allows.
func send(addr string, frames [][]byte, next int, more func(requests int) bool) (acknowledged int64, err error) {
	conn, err := harness.Dial(addr)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	in, burst := bufio.NewReader(conn), make(net.Buffers, 0, inFlight)
	for waiting := 0; ; {
		if more(inFlight - waiting) {
			out := burst
			for ; waiting < inFlight; waiting, next = waiting+1, next+1 {
				out = append(out, frames[next%len(frames)])
			}
			if _, err := out.WriteTo(conn); err != nil {
				return acknowledged, err
			}
		}
		if waiting == 0 {
			return acknowledged, nil
		}
		for first := true; waiting > 0 && (first || in.Buffered() > 0); first = false {
			if err := readAcknowledgement(in); err != nil {
				return acknowledged, err
			}
			waiting, acknowledged = waiting-1, acknowledged+1
		}
	}
}

func readAcknowledgement(in *bufio.Reader) error {
	prefix, err := in.Peek(4)
	if err != nil {
		return err
	}
	frame, err := in.Peek(4 + int(binary.BigEndian.Uint32(prefix)))
	if err != nil {
		return err
	}
	if err := outcomeOf(frame); err != nil {
		return err
	}
	_, err = in.Discard(len(frame))
	return err
}

// outcomeOf reads the answer to a produceFrame, whose error code is followed by
// three offsets or times, and the throttle.
func outcomeOf(frame []byte) error {
	return kerr.ErrorForCode(int16(binary.BigEndian.Uint16(frame[len(frame)-2-3*8-4:])))
}

// consume reads each partition from its start to an offset, and returns the bytes.
func consume(addr, topic string, end int64) (float64, error) {
	var total atomic.Int64
	var readers errgroup.Group
	for partition := range partitions {
		readers.Go(func() error {
			conn, err := harness.Dial(addr)
			if err != nil {
				return err
			}
			defer conn.Close()
			buf := make([]byte, 2<<20)
			for offset := int64(0); offset < end; {
				bytes, next, err := fetch(conn, fetchRequest(topic, int32(partition), offset, 0), buf)
				if err != nil || bytes == 0 {
					return cmp.Or(err, io.ErrUnexpectedEOF)
				}
				offset = next
				total.Add(bytes)
			}
			return nil
		})
	}
	err := readers.Wait()
	return float64(total.Load()), err
}

// fetch returns the size of the whole batches that req brings, and the offset after them.
func fetch(conn net.Conn, req *kmsg.FetchRequest, buf []byte) (bytes, next int64, err error) {
	if _, err := conn.Write(harness.Frame(req)); err != nil {
		return 0, 0, err
	}
	batches, err := readFetched(conn, buf)
	next = req.Topics[0].Partitions[0].FetchOffset
	for rest := batches; err == nil && len(rest) > 0; {
		var batch record.Batch
		switch batch, rest, err = record.Next(rest); {
		case err != nil && bytes > 0:
			return bytes, next, nil // Kafka ends a response in the middle of a batch.
		case err == nil && batch.BaseOffset() != next:
			err = fmt.Errorf("a batch begins at offset %d, where %d is due", batch.BaseOffset(), next)
		case err == nil:
			bytes, next = bytes+int64(len(batch)), batch.LastOffset()+1
		}
	}
	return bytes, next, err
}

func fetchRequest(topic string, partition int32, offset int64, wait time.Duration) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxWaitMillis = fetchVersion, 1, int32(wait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

// readFetched returns the batches in the answer to a fetchRequest.
func readFetched(conn net.Conn, buf []byte) ([]byte, error) {
	frame, err := readFrame(conn, buf)
	if err != nil {
		return nil, err
	}
	resp := kmsg.FetchResponse{Version: fetchVersion}
	if err := resp.ReadFrom(frame[4:]); err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.RecordBatches, kerr.ErrorForCode(answer.ErrorCode)
}

func readFrame(in io.Reader, buf []byte) ([]byte, error) {
	if _, err := io.ReadFull(in, buf[:4]); err != nil {
		return nil, err
	}
	frame := buf[:binary.BigEndian.Uint32(buf)]
	_, err := io.ReadFull(in, frame)
	return frame, err
}

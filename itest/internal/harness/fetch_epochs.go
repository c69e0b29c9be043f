package harness

import (
	"context"
	"encoding/binary"
	"math"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchEpochs reads the Fetch traffic of a consumer of one topic, to tell whether an
// OFFSET_OUT_OF_RANGE means lost records.
//
// When stale brokers name an older leader epoch often enough, franz-go accepts it,
// and asks the deposed leader for an offset that only its successor has. The error is
// then correct. But a leader has every committed record of its own and earlier epochs,
// so the error is a loss unless the fetch named an older epoch than the last record read.
type fetchEpochs struct {
	mu sync.Mutex
	// named is the current leader epoch in the last fetch that listed the partition.
	// An incremental fetch lists only the partitions that have changed.
	named map[replicaAddr]int32
	// outOfRange is, by partition, the highest epoch in which a fetch got the error.
	outOfRange map[int32]int32
}

type replicaAddr struct {
	broker    string
	partition int32
}

func newFetchEpochs() *fetchEpochs {
	return &fetchEpochs{named: map[replicaAddr]int32{}, outOfRange: map[int32]int32{}}
}

// outOfRangeOnlyBefore reports whether fetches of a partition have got
// OFFSET_OUT_OF_RANGE, and all of those named a leader epoch older than epoch.
func (f *fetchEpochs) outOfRangeOnlyBefore(partition, epoch int32) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	highest, ok := f.outOfRange[partition]
	return ok && highest < epoch
}

func (f *fetchEpochs) observe(broker string, req *kmsg.FetchRequest, resp *kmsg.FetchResponse) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			f.named[replicaAddr{broker, p.Partition}] = p.CurrentLeaderEpoch
		}
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != kerr.OffsetOutOfRange.Code {
				continue
			}
			epoch, ok := f.named[replicaAddr{broker, p.Partition}]
			if !ok || epoch < 0 {
				epoch = math.MaxInt32 // nothing shows that this leader is deposed
			}
			f.outOfRange[p.Partition] = max(f.outOfRange[p.Partition], epoch)
		}
	}
}

func (f *fetchEpochs) dial(ctx context.Context, network, broker string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 10 * time.Second}).DialContext(ctx, network, broker) // franz-go's default
	if err != nil {
		return nil, err
	}
	return &fetchConn{Conn: conn, epochs: f, broker: broker}, nil
}

// fetchConn shows each Fetch and its response to fetchEpochs, before the client has
// the whole response.
type fetchConn struct {
	net.Conn
	epochs   *fetchEpochs
	broker   string
	received []byte

	mu      sync.Mutex
	pending []kmsg.Request
}

// Write relies on franz-go's writing one whole request at a time.
func (c *fetchConn) Write(frame []byte) (int, error) {
	c.mu.Lock()
	c.pending = append(c.pending, decodeRequest(frame[4:]))
	c.mu.Unlock()
	return c.Conn.Write(frame)
}

func (c *fetchConn) Read(buf []byte) (int, error) {
	n, err := c.Conn.Read(buf)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received = append(c.received, buf[:n]...)
	for len(c.received) >= 4 && len(c.pending) > 0 {
		end := 4 + int(binary.BigEndian.Uint32(c.received))
		if len(c.received) < end {
			break
		}
		if req, ok := c.pending[0].(*kmsg.FetchRequest); ok {
			if resp, err := decodeResponse(req, c.received[4:end]); err == nil {
				c.epochs.observe(c.broker, req, resp.(*kmsg.FetchResponse))
			}
		}
		c.pending, c.received = c.pending[1:], c.received[end:]
	}
	return n, err
}

package checker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

type batch struct {
	to      topic.Partition
	bytes   []byte
	entries []entry
}

// newBatch makes a few records. Each value is unique, and names its transaction before a slash.
func (c *client) newBatch(to topic.Partition, opts record.BuilderOptions, transaction string) batch {
	if c.random.IntN(8) == 0 {
		opts.Codec = record.Snappy
	}
	b, builder := batch{to: to}, record.NewBuilder(opts)
	for range pick(c.random, 1, 1, 2, 4) {
		c.counter++
		e := entry{key: "k" + strconv.Itoa(c.random.IntN(1+c.random.IntN(40))), value: c.name + "#" + strconv.Itoa(c.counter)}
		if transaction != "" {
			e.value = transaction + "/" + e.value
		}
		builder.Add(time.Now().UnixMilli(), []byte(e.key), []byte(e.value))
		b.entries = append(b.entries, e)
	}
	c.model.observeSend(b, acksAll)
	b.bytes = builder.Finish()
	return b
}

// write sends a new batch once, so none of its records may appear twice.
func (c *client) write(to topic.Partition, acks int16) error {
	b := c.newBatch(to, record.BuilderOptions{}, "")
	c.model.observeSend(b, acks)
	offset, err := c.produce(to, produceRequest(to, b.bytes, acks))
	if err == nil && acks == acksAll {
		c.model.observeAck(c, b, offset)
	}
	return err
}

// produceNonIdempotent mixes in acks=1, which waits for no replica or disk, and lets an isolated
// leader's log diverge.
func (c *client) produceNonIdempotent(ctx context.Context) {
	for c.think(ctx, 1) {
		_ = c.write(pick(c.random, data...), pick[int16](c.random, acksAll, acksAll, 1)) // the model records the outcome
	}
}

func (c *client) produceKeyed(ctx context.Context) {
	for c.think(ctx, 1) {
		_ = c.write(compacted, acksAll) // the model records the outcome
	}
}

// maxInFlight is how many of a producer's batches a broker keeps for duplicate
// detection.
const maxInFlight = 5

// idempotentProducer keeps several requests in flight. It resends each batch until it is
// acknowledged, and sometimes once more.
type idempotentProducer struct {
	*client
	to     topic.Partition
	conn   net.Conn
	broker int32
	window []*inFlightBatch
	// lastOffset is the offset of the last batch to leave the window, or -1.
	lastOffset int64
}

type inFlightBatch struct {
	batch
	offset int64 // negative until acknowledged
}

func (c *client) producePipelined(ctx context.Context) {
	producer, err := c.initProducer(nil)
	for ; err != nil; producer, err = c.initProducer(nil) {
		if !c.think(ctx, 1) {
			return
		}
	}
	c.model.observeProducerID(c, producer.ProducerID)
	p := &idempotentProducer{client: c, to: pick(c.random, data...), lastOffset: -1}
	defer p.disconnect()
	// A broker accepts any sequence from an unknown producer, so the first batch is sent
	// alone.
	depth, opts := 1, record.BuilderOptions{ProducerID: producer.ProducerID, Idempotent: true}
	for c.think(ctx, 1) {
		for want := 1 + c.random.IntN(1+c.random.IntN(depth)); len(p.window) < want; {
			b := c.newBatch(p.to, opts, "")
			opts.BaseSequence += int32(len(b.entries))
			p.window = append(p.window, &inFlightBatch{b, -1})
		}
		err := p.sendWindow()
		if errors.Is(err, kerr.OutOfOrderSequenceNumber) && p.confirmOutOfOrder(ctx) {
			c.ck.Failf("the leader of %s tells %s that %q is out of order, though every batch before it was acknowledged", p.to, c.name, p.window[0].entries[0].value)
			return
		}
		p.checkOrder()
		for len(p.window) > 0 && p.window[0].offset >= 0 && c.random.IntN(10) > 0 {
			p.lastOffset, p.window, depth = p.window[0].offset, p.window[1:], maxInFlight
		}
	}
}

// checkOrder checks that acknowledged offsets rise with the sequence numbers.
func (p *idempotentProducer) checkOrder() {
	last := p.lastOffset
	for _, f := range p.window {
		if f.offset >= 0 && f.offset <= last {
			p.ck.Failf("%s had %q acknowledged at offset %d of %s, and an earlier batch at %d", p.name, f.entries[0].value, f.offset, p.to, last)
		}
		last = max(last, f.offset)
	}
}

// confirmOutOfOrder retries on the leader that the partition's state znode names, since
// a deposed leader may lack the earlier batches.
func (p *idempotentProducer) confirmOutOfOrder(ctx context.Context) bool {
	state, err := p.ck.readPartitionState(ctx, p.to)
	if err != nil || state.Leader < 0 {
		return false
	}
	probe := fetchRequest(p.to, 0, readUncommitted)
	probe.Topics[0].Partitions[0].CurrentLeaderEpoch = state.LeaderEpoch
	p.routes[route{leaderOf: p.to}] = state.Leader
	_, err = p.fetch(p.to, probe)
	return err == nil && errors.Is(p.sendWindow(), kerr.OutOfOrderSequenceNumber)
}

func (p *idempotentProducer) disconnect() {
	if p.conn != nil {
		p.conn.Close()
		p.conn = nil
	}
}

// sendWindow sends every batch in the window, reads every response, and returns the
// first batch's error.
func (p *idempotentProducer) sendWindow() (first error) {
	to := route{leaderOf: p.to}
	if err := p.send(to); err != nil {
		p.disconnect()
		return err
	}
	healthy := true
	for i, f := range p.window {
		result, err := p.receive(int32(i))
		if err != nil {
			p.disconnect()
			return errors.Join(first, err)
		}
		if err = kerr.ErrorForCode(result.ErrorCode); err == nil {
			p.checkAck(f, result.BaseOffset, i)
		} else if healthy = false; i == 0 {
			first = err
		}
	}
	if healthy {
		p.routes[to] = p.broker
	}
	return first
}

func (p *idempotentProducer) checkAck(f *inFlightBatch, offset int64, position int) {
	switch {
	case f.offset < 0:
		p.model.observeAck(p.client, f.batch, offset)
		p.ck.Count(pipelinedBatches, min(position, 1))
	case f.offset == offset:
		p.ck.Count(repeatedBatches, 1)
	default:
		p.ck.Failf("%s had %q acknowledged at offset %d of %s, and its duplicate at %d", p.name, f.entries[0].value, f.offset, p.to, offset)
	}
	f.offset = offset
}

func (p *idempotentProducer) send(to route) error {
	broker, err := p.takeRoute(to)
	if err != nil {
		return err
	}
	if p.conn == nil || broker != p.broker {
		p.disconnect()
		ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
		defer cancel()
		conn, err := p.dial(ctx, p.ck.addressOf(broker))
		if err != nil {
			return err
		}
		p.conn, p.broker = conn, broker
	}
	var frames []byte
	for i, f := range p.window {
		frames = append(frames, kmsg.NewRequestFormatter().AppendRequest(nil, produceRequest(p.to, f.bytes, acksAll), int32(i))...)
	}
	if err = p.conn.SetDeadline(time.Now().Add(requestTimeout)); err == nil {
		_, err = p.conn.Write(frames)
	}
	return err
}

func (p *idempotentProducer) receive(correlationID int32) (result kmsg.ProduceResponseTopicPartition, err error) {
	const afterLength, maxResponse = 5, 1 << 16 // the correlation id, and no tags
	var head [4 + afterLength]byte
	if _, err := io.ReadFull(p.conn, head[:]); err != nil {
		return result, err
	}
	size, got := int(binary.BigEndian.Uint32(head[:])), int32(binary.BigEndian.Uint32(head[4:]))
	if got != correlationID || size < afterLength || size > maxResponse {
		err = fmt.Errorf("%s expected response %d from broker %d, and got response %d of %d bytes", p.name, correlationID, p.broker, got, size)
		p.ck.Failf("%v", err)
		return result, err
	}
	body := make([]byte, size-afterLength)
	if _, err := io.ReadFull(p.conn, body); err != nil {
		return result, err
	}
	resp := produceRequest(p.to, nil, acksAll).ResponseKind().(*kmsg.ProduceResponse)
	if err := resp.ReadFrom(body); err != nil {
		p.ck.Failf("%s cannot decode a response from broker %d: %v", p.name, p.broker, err)
		return result, err
	}
	return resp.Topics[0].Partitions[0], nil
}

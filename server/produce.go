package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/security/quota"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/replica"
)

const (
	acksNone, acksLeader, acksAll = 0, 1, -1

	// Only a client of this id may produce to an internal topic.
	adminClientID = "__admin_client"

	// The first versions of Produce whose senders know of these things.
	produceWithStorageError = 4
	produceWithLeaderHint   = 10
)

// produce is a Produce request whose records are in the logs, and whose
// response waits for them to be safe. It keeps nothing of the frame.
type produce struct {
	server        *Server
	listener      string
	correlationID int32
	began         time.Time
	deadline      time.Time
	response      kmsg.ProduceResponse
	// amend adds the topics that the client may not write to.
	amend func(kmsg.Response)
	// parts has an entry for each partition of the request, in order.
	parts []producePart
	// answers holds the response's partitions, in the same order.
	answers []kmsg.ProduceResponseTopicPartition
	// firstOpen is the first of parts that was last seen waiting.
	firstOpen int
}

type producePart struct {
	id      topic.Partition
	batches []byte
	size    int
	options replica.AppendOptions
	write   replica.DelayedProduce
	err     error
}

// spareProduces keeps small requests from making garbage, which costs a broker
// more the more partitions it has.
var spareProduces = sync.Pool{New: func() any { return new(produce) }}

// recycle is the last use of p.
func (p *produce) recycle() {
	const few = 4
	topics := p.response.Topics
	if cap(p.parts) > few || cap(topics) > few {
		return
	}
	clear(p.parts)
	clear(p.answers)
	clear(topics)
	*p = produce{parts: p.parts[:0], answers: p.answers[:0], response: kmsg.ProduceResponse{Topics: topics[:0]}}
	spareProduces.Put(p)
}

// produce appends at once, even while the connection's earlier Produce
// requests await replication. Only the responses take turns.
func (s *Server) produce(call call, req *kmsg.ProduceRequest) error {
	p := spareProduces.Get().(*produce)
	p.server, p.listener, p.correlationID, p.amend = s, call.conn.Listener, call.CorrelationID, call.verdict.amend
	p.began = time.Now()
	p.deadline = p.began.Add(time.Duration(req.TimeoutMillis) * time.Millisecond)
	p.read(req, call.ClientID)
	s.verifyTransaction(call.ctx, req, p.parts)
	for i := range p.parts {
		part := &p.parts[i]
		if part.err == nil {
			part.write, part.err = s.replicas.Append(part.id, part.batches, part.options)
		}
		part.batches, part.size = nil, len(part.batches)
	}
	p.countAppends()
	span := s.meter(call, quota.Produce).Charge(float64(call.frameBytes))
	if req.Acks != acksNone {
		throttle(call, &p.response, max(span, s.chargeTime(call)))
		return call.conn.Pipeline(p)
	}
	defer p.recycle()
	call.conn.Mute(span)
	p.countOutcome()
	// Closing is the only way to tell such a client to refresh its metadata.
	if call.verdict.amend != nil {
		return errors.New("a Produce with acks=0 was not authorised")
	}
	for _, part := range p.parts {
		if part.err != nil {
			return fmt.Errorf("a Produce with acks=0 failed: %w", part.err)
		}
	}
	return nil
}

// read lays out the response, and refuses what must not reach a log.
func (p *produce) read(req *kmsg.ProduceRequest, clientID string) {
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	p.parts, p.answers = slices.Grow(p.parts, count), slices.Grow(p.answers, count)[:count]
	p.response.Version, p.response.Topics = req.Version, slices.Grow(p.response.Topics, len(req.Topics))[:len(req.Topics)]
	for i, t := range req.Topics {
		p.response.Topics[i].Topic, p.response.Topics[i].Partitions = t.Topic, p.answers[len(p.parts):][:len(t.Partitions)]
		for _, data := range t.Partitions {
			part := producePart{id: topic.Partition{Topic: t.Topic, Index: data.Partition}, batches: data.Records}
			part.options.AcksAll = req.Acks == acksAll
			part.err = p.server.vetProduce(req, clientID, &part)
			p.parts = append(p.parts, part)
		}
	}
}

func (s *Server) vetProduce(req *kmsg.ProduceRequest, clientID string, part *producePart) error {
	err := record.CheckProduce(req.Version, part.batches)
	switch {
	case err != nil:
	case req.Acks != acksNone && req.Acks != acksLeader && req.Acks != acksAll:
		err = apierr.New(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or -1", req.Acks)
	case topic.IsInternal(part.id.Topic) && clientID != adminClientID:
		err = apierr.New(kerr.InvalidTopicException, "only its coordinator writes to %s", part.id.Topic)
	default:
		return nil
	}
	if _, exists := s.metadata.Snapshot().Partition(part.id); !exists {
		return errUnknownPartition(part.id)
	}
	return err
}

func errUnknownPartition(id topic.Partition) error {
	return apierr.New(kerr.UnknownTopicOrPartition, "there is no partition %d of topic %q", id.Index, id.Topic)
}

// Ready implements transport.Pending.
func (p *produce) Ready() bool {
	for ; p.firstOpen < len(p.parts); p.firstOpen++ {
		if part := &p.parts[p.firstOpen]; part.err == nil && !part.write.Done() {
			return false
		}
	}
	return true
}

// Finish implements transport.Pending.
func (p *produce) Finish(ctx context.Context, dst []byte) []byte {
	defer p.recycle()
	if !p.Ready() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, p.deadline)
		defer cancel()
	}
	parts := p.parts
	for _, t := range p.response.Topics {
		for i := range t.Partitions {
			if parts[i].err == nil {
				parts[i].err = parts[i].write.Wait(ctx)
			}
			t.Partitions[i] = p.describe(&parts[i])
		}
		parts = parts[len(t.Partitions):]
	}
	p.countOutcome()
	if p.amend != nil {
		p.amend(&p.response)
	}
	return protocol.AppendResponse(dst, p.correlationID, &p.response)
}

func (p *produce) describe(part *producePart) kmsg.ProduceResponseTopicPartition {
	answer := kmsg.NewProduceResponseTopicPartition()
	answer.Partition = part.id.Index
	if part.err == nil {
		answer.BaseOffset, answer.LogAppendTime, answer.LogStartOffset = part.write.BaseOffset, part.write.AppendTime, part.write.Start
		return answer
	}

	answer.BaseOffset, answer.ErrorCode, answer.ErrorMessage = -1, apierr.Code(part.err), apierr.Message(part.err)
	if log, err := p.server.replicas.LeaderLog(part.id); err == nil {
		// A producer tells by this whether retention took its earlier batches.
		answer.LogStartOffset = log.Offsets().Start
	}
	if invalid, ok := errors.AsType[*record.InvalidRecords](part.err); ok {
		for _, r := range invalid.Records {
			culprit := kmsg.NewProduceResponseTopicPartitionErrorRecord()
			culprit.RelativeOffset, culprit.ErrorMessage = r.Index, &r.Message
			answer.ErrorRecords = append(answer.ErrorRecords, culprit)
		}
	}
	switch version := p.response.Version; {
	case answer.ErrorCode == kerr.KafkaStorageError.Code && version < produceWithStorageError:
		answer.ErrorCode = kerr.NotLeaderForPartition.Code
	case answer.ErrorCode == kerr.NotLeaderForPartition.Code && version >= produceWithLeaderHint:
		p.hintLeader(part.id, &answer)
	}
	return answer
}

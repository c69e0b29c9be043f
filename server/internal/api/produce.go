package api

import (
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
	"github.com/klamm-mq/klamm/internal/observe/metrics"
	"github.com/klamm-mq/klamm/internal/security/quota"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/replica"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

const (
	acksNone, acksLeader, acksAll = 0, 1, -1

	// Only a client with this id may produce to an internal topic.
	adminClientID = "__admin_client"

	// The first versions of Produce whose clients understand these.
	produceWithStorageError = 4
	produceWithLeaderHint   = 10
	produceWithTopicIDs     = 13
)

// pendingProduce is a Produce request whose records have been appended, and
// whose response waits for replication or a flush. The connection's pipeline
// holds it, in place of Kafka's produce purgatory. It keeps nothing of the frame.
type pendingProduce struct {
	handler       *Handler
	listener      string
	correlationID int32
	request       metrics.Request
	appended      time.Duration // since request.Received
	deadline      time.Time
	response      kmsg.ProduceResponse
	// addDenied adds the topics that the client may not write to.
	addDenied func(kmsg.Response)
	// appends has an entry for each partition of the request, in order.
	appends []partitionAppend
	// results backs the response's partitions, in the same order.
	results []kmsg.ProduceResponseTopicPartition
	// firstPending indexes the first append that has no result yet.
	firstPending int
}

type partitionAppend struct {
	id      topic.Partition
	batches []byte
	options replica.AppendOptions
	write   replica.DelayedProduce
	err     error
}

// producePool keeps small requests from making garbage. The more partitions a
// broker has, the more each collection costs.
var producePool = sync.Pool{New: func() any { return new(pendingProduce) }}

// release is the last use of p.
func (p *pendingProduce) release() {
	const maxPooledItems = 4
	topics := p.response.Topics
	if cap(p.appends) > maxPooledItems || cap(topics) > maxPooledItems {
		return
	}
	clear(p.appends)
	clear(p.results)
	clear(topics)
	*p = pendingProduce{appends: p.appends[:0], results: p.results[:0], response: kmsg.ProduceResponse{Topics: topics[:0]}}
	producePool.Put(p)
}

// resolveProduce leaves the name of an unknown topic empty.
func (c call) resolveProduce(req *kmsg.ProduceRequest) {
	if req.Version < produceWithTopicIDs {
		return
	}
	snapshot := c.Metadata.Snapshot()
	for i := range req.Topics {
		if t, known := snapshot.TopicByID(req.Topics[i].TopicID); known {
			req.Topics[i].Topic = t.Name
		}
	}
}

// handleProduce appends at once, even while the connection's earlier Produce
// requests await replication. The responses are still sent in order.
func (c call) handleProduce(req *kmsg.ProduceRequest) error {
	p := producePool.Get().(*pendingProduce)
	p.handler, p.listener, p.correlationID, p.addDenied = c.Handler, c.conn.Listener, c.CorrelationID, c.decision.Amend
	p.request = c.request
	p.deadline = c.request.Received.Add(c.request.Began + time.Duration(req.TimeoutMillis)*time.Millisecond)
	p.prepare(req, c.ClientID)
	c.verifyTransaction(c.ctx, req, p.appends)
	p.appendAll()
	p.appended = p.request.Elapsed()
	throttleTime := c.meter(quota.Produce).Record(float64(c.request.Bytes))
	if req.Acks != acksNone {
		c.throttle(&p.response, max(throttleTime, c.recordRequestTime()))
		return c.conn.Pipeline(p)
	}
	defer p.release()
	c.conn.Mute(throttleTime)
	for i := range p.appends {
		p.results[i].ErrorCode = apierr.Code(p.appends[i].err)
	}
	p.complete()
	// Closing the connection is the only way to make such a client refresh its metadata.
	if p.addDenied != nil {
		return errors.New("a Produce with acks=0 was not authorized")
	}
	for _, a := range p.appends {
		if a.err != nil {
			return fmt.Errorf("a Produce with acks=0 failed: %w", a.err)
		}
	}
	return nil
}

// prepare lays out the response, and fails the partitions that must not be appended to.
func (p *pendingProduce) prepare(req *kmsg.ProduceRequest, clientID string) {
	count := 0
	for _, t := range req.Topics {
		count += len(t.Partitions)
	}
	p.appends, p.results = slices.Grow(p.appends, count), slices.Grow(p.results, count)[:count]
	p.response.Version, p.response.Topics = req.Version, slices.Grow(p.response.Topics, len(req.Topics))[:len(req.Topics)]
	for i, t := range req.Topics {
		p.response.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: p.results[len(p.appends):][:len(t.Partitions)]}
		for _, data := range t.Partitions {
			a := partitionAppend{id: topic.Partition{Topic: t.Topic, Index: data.Partition}, batches: data.Records}
			a.options.AcksAll, a.options.TopicID = req.Acks == acksAll, t.TopicID
			a.err = p.handler.validateProduce(req, clientID, &a)
			p.appends = append(p.appends, a)
		}
	}
}

func (h *Handler) validateProduce(req *kmsg.ProduceRequest, clientID string, a *partitionAppend) error {
	if a.id.Topic == "" && req.Version >= produceWithTopicIDs {
		return apierr.New(kerr.UnknownTopicID, "there is no topic with the id %s", a.options.TopicID)
	}
	err := record.CheckProduce(req.Version, a.batches)
	switch {
	case err != nil:
	case req.Acks != acksNone && req.Acks != acksLeader && req.Acks != acksAll:
		err = apierr.New(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or -1", req.Acks)
	case topic.IsInternal(a.id.Topic) && clientID != adminClientID:
		err = apierr.New(kerr.InvalidTopicException, "only its coordinator writes to %s", a.id.Topic)
	default:
		return nil
	}
	if _, exists := h.Metadata.Snapshot().Partition(a.id); !exists {
		return errUnknownPartition(a.id)
	}
	return err
}

func (p *pendingProduce) appendAll() {
	var bytes, records int64
	for i := range p.appends {
		a := &p.appends[i]
		p.handler.appendInOrder(a)
		if a.err == nil && !a.write.Duplicate {
			bytes, records = bytes+int64(len(a.batches)), records+a.write.LastOffset-a.write.BaseOffset+1
		}
		a.batches = nil
	}
	p.handler.Traffic.Appended(bytes, records)
	p.request.Connection.Produced(bytes, records)
}

// complete follows the results of the appends.
func (p *pendingProduce) complete() {
	if p.addDenied != nil {
		p.addDenied(&p.response)
	}
	p.request.Ready = p.request.Elapsed()
	p.request.Delayed = p.request.Ready - p.appended
	p.handler.Traffic.Completed(&p.request, &p.response)
}

// Progress implements transport.Pending.
func (p *pendingProduce) Progress() <-chan struct{} {
	for ; p.firstPending < len(p.appends); p.firstPending++ {
		if a := &p.appends[p.firstPending]; a.err == nil {
			var progress <-chan struct{}
			if progress, a.err = a.write.Poll(); progress != nil {
				return progress
			}
		}
	}
	return nil
}

// Deadline implements transport.Pending.
func (p *pendingProduce) Deadline() time.Time { return p.deadline }

// Finish implements transport.Pending.
func (p *pendingProduce) Finish(dst []byte) []byte {
	defer p.release()
	for p.Progress() != nil {
		a := &p.appends[p.firstPending]
		a.err = a.write.TimedOut()
	}
	for i := range p.appends {
		p.results[i] = p.result(&p.appends[i])
	}
	p.complete()
	return protocol.AppendResponse(dst, p.correlationID, &p.response)
}

func (p *pendingProduce) result(a *partitionAppend) kmsg.ProduceResponseTopicPartition {
	result := kmsg.NewProduceResponseTopicPartition()
	result.Partition = a.id.Index
	if a.err == nil {
		result.BaseOffset, result.LogAppendTime, result.LogStartOffset = a.write.BaseOffset, a.write.AppendTime, a.write.Start
		return result
	}

	result.BaseOffset, result.ErrorCode, result.ErrorMessage = -1, apierr.Code(a.err), apierr.Message(a.err)
	if log, err := p.handler.Replicas.LeaderLog(a.id); err == nil {
		// This tells a producer whether retention deleted its earlier batches.
		result.LogStartOffset = log.Offsets().Start
	}
	if invalid, ok := errors.AsType[*record.InvalidRecords](a.err); ok {
		for _, r := range invalid.Records {
			result.ErrorRecords = append(result.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: &r.Message})
		}
	}
	switch version := p.response.Version; {
	case result.ErrorCode == kerr.KafkaStorageError.Code && version < produceWithStorageError:
		result.ErrorCode = kerr.NotLeaderForPartition.Code
	case result.ErrorCode == kerr.NotLeaderForPartition.Code && version >= produceWithLeaderHint:
		p.addLeaderHint(a.id, &result)
	}
	return result
}

func (c call) authorizeProduce(req *kmsg.ProduceRequest) authz.Decision {
	var requestErr error
	if req.TransactionID != nil && slices.ContainsFunc(req.Topics, hasTransactionalBatch) {
		requestErr = c.auth.Require(authz.Write, authz.TransactionalID(*req.TransactionID))
	}
	denied := authz.Filter(&req.Topics, func(t kmsg.ProduceRequestTopic) error {
		if t.Topic == "" && req.Version >= produceWithTopicIDs {
			return requestErr
		}
		return c.auth.RequireTopic(requestErr, authz.Write, t.Topic)
	}, func(t kmsg.ProduceRequestTopic, err error) kmsg.ProduceResponseTopic {
		result := kmsg.NewProduceResponseTopicPartition()
		result.BaseOffset, result.ErrorCode, result.ErrorMessage = -1, apierr.Code(err), apierr.Message(err)
		return kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: mapSlice(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) kmsg.ProduceResponseTopicPartition {
			result.Partition = p.Partition
			return result
		})}
	})
	return authz.Append(denied, func(resp *kmsg.ProduceResponse) *[]kmsg.ProduceResponseTopic { return &resp.Topics })
}

func hasTransactionalBatch(t kmsg.ProduceRequestTopic) bool {
	return slices.ContainsFunc(t.Partitions, func(p kmsg.ProduceRequestTopicPartition) bool { return transactionalBatch(p.Records) != nil })
}

func hasTransactionalID(req *kmsg.ProduceRequest) bool { return req.TransactionID != nil }

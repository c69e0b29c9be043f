package status

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// offsetQuery holds the ListOffsets parameters that select one offset of a log.
type offsetQuery struct {
	replicaID int32
	timestamp int64
	isolation int8
	// logInfo has a Klamm broker describe the log.
	logInfo bool
}

var (
	logStartOffset   = offsetQuery{replicaID: -1, timestamp: -2}
	highWatermark    = offsetQuery{replicaID: -1, timestamp: -1}
	lastStableOffset = offsetQuery{replicaID: -1, timestamp: -1, isolation: 1}
	// Followers, too, answer a request with the debugging replica id.
	logEndOffset = offsetQuery{replicaID: -2, timestamp: -1}
	describeLog  = offsetQuery{replicaID: -2, timestamp: -1, logInfo: true}
)

// partitionsByBroker groups sorted partitions by the broker to query.
type partitionsByBroker map[int32][]topic.Partition

func (m partitionsByBroker) brokers() []int32 { return slices.Sorted(maps.Keys(m)) }

// byTopic groups a broker's partitions by topic, as requests list them.
func (m partitionsByBroker) byTopic(broker int32, visit func(name string, indexes []int32)) {
	for rest := m[broker]; len(rest) > 0; {
		name := rest[0].Topic
		var indexes []int32
		for ; len(rest) > 0 && rest[0].Topic == name; rest = rest[1:] {
			indexes = append(indexes, rest[0].Index)
		}
		visit(name, indexes)
	}
}

func (g *gatherer) leadersWhere(wanted func(*Topic, *Partition) bool) partitionsByBroker {
	leaders := make(partitionsByBroker)
	for t, p := range g.Partitions() {
		if wanted(t, p) {
			leaders[p.Leader] = append(leaders[p.Leader], idOf(t, p))
		}
	}
	return leaders
}

func (g *gatherer) listOffsets(ctx context.Context, targets partitionsByBroker, query offsetQuery, found func(broker int32, id topic.Partition, p *Partition, offset int64)) {
	g.queryLogs(ctx, targets, query, func(broker int32, id topic.Partition, p *Partition, result kmsg.ListOffsetsResponseTopicPartition) {
		found(broker, id, p, result.Offset)
	})
}

// queryLogs ignores most errors, which are routine while leadership moves.
func (g *gatherer) queryLogs(ctx context.Context, targets partitionsByBroker, query offsetQuery, found func(int32, topic.Partition, *Partition, kmsg.ListOffsetsResponseTopicPartition)) {
	for _, reply := range sendToEach[*kmsg.ListOffsetsResponse](ctx, g, targets.brokers(), func(broker int32) kmsg.Request {
		req := kmsg.NewPtrListOffsetsRequest()
		req.Version, req.ReplicaID, req.IsolationLevel = 6, query.replicaID, query.isolation
		if query.logInfo {
			req.UnknownTags.Set(ibp.LogInfoTag, nil)
		}
		targets.byTopic(broker, func(name string, indexes []int32) {
			t := kmsg.ListOffsetsRequestTopic{Topic: name}
			for _, index := range indexes {
				p := kmsg.NewListOffsetsRequestTopicPartition()
				p.Partition, p.Timestamp = index, query.timestamp
				t.Partitions = append(t.Partitions, p)
			}
			req.Topics = append(req.Topics, t)
		})
		return req
	}) {
		for _, t := range reply.resp.Topics {
			for _, listed := range t.Partitions {
				if listed.ErrorCode == kerr.TopicAuthorizationFailed.Code {
					g.recordError(reply.from, "the offsets of some topics", listed.ErrorCode)
				}
				if p := g.partition(t.Topic, listed.Partition); p != nil && listed.ErrorCode == 0 {
					found(reply.from.ID, topic.Partition{Topic: t.Topic, Index: p.Index}, p, listed)
				}
			}
		}
	}
}

func (g *gatherer) readHighWatermarks(ctx context.Context, leaders partitionsByBroker) {
	g.listOffsets(ctx, leaders, highWatermark, func(_ int32, _ topic.Partition, p *Partition, offset int64) { p.HighWatermark = offset })
}

// readOfflineLogs compares the replicas of the partitions that have no leader.
func (g *gatherer) readOfflineLogs(ctx context.Context) {
	replicas := make(partitionsByBroker)
	for t, p := range g.Partitions() {
		for _, r := range p.Replicas {
			if p.Leader == Unknown {
				replicas[r.Broker] = append(replicas[r.Broker], idOf(t, p))
			}
		}
	}
	logs := make(map[*Replica]loginfo.Info)
	g.queryLogs(ctx, replicas, describeLog, func(broker int32, _ topic.Partition, p *Partition, result kmsg.ListOffsetsResponseTopicPartition) {
		if r, info := p.replica(broker), loginfo.FromListOffsets(result); r != nil && info != nil {
			logs[r], r.Log = *info, &Log{End: info.End}
			if info.Loss != 0 {
				r.Log.Loss = info.Loss.String()
			}
			if info.FormerEnd != loginfo.UnknownEnd {
				r.Log.FormerEnd = info.FormerEnd
			}
		}
	})
	for _, p := range g.Partitions() {
		var best *Replica
		for i := range p.Replicas {
			if r := &p.Replicas[i]; r.Log != nil && !r.Offline && (best == nil || logs[r].BetterThan(logs[best])) {
				best = r
			}
		}
		if best != nil {
			best.Log.Best = true
		}
	}
}

func (g *gatherer) readOffsets(ctx context.Context) {
	g.readOfflineLogs(ctx)
	leaders := g.leadersWhere(func(*Topic, *Partition) bool { return true })
	g.listOffsets(ctx, leaders, logStartOffset, func(_ int32, _ topic.Partition, p *Partition, offset int64) { p.LogStartOffset = offset })
	g.readHighWatermarks(ctx, leaders)

	followers := make(partitionsByBroker)
	for t, p := range g.Partitions() {
		for i := range p.Replicas {
			if r := &p.Replicas[i]; !r.InSync {
				r.Lag, followers[r.Broker] = Unknown, append(followers[r.Broker], idOf(t, p))
			}
		}
	}
	// Lag is measured against the leader's log end offset, because the high watermark does
	// not advance while the ISR is below min.insync.replicas.
	ends := make(map[*Partition]int64)
	leaders = g.leadersWhere(func(_ *Topic, p *Partition) bool { return slices.ContainsFunc(p.Replicas, outOfSync) })
	g.listOffsets(ctx, leaders, logEndOffset, func(_ int32, _ topic.Partition, p *Partition, offset int64) { ends[p] = offset })
	g.listOffsets(ctx, followers, logEndOffset, func(broker int32, _ topic.Partition, p *Partition, offset int64) {
		if end, known := ends[p]; known && p.replica(broker) != nil {
			p.replica(broker).Lag = max(end-offset, 0)
		}
	})
}

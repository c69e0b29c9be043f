package status

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// position is a place in a log, in the terms of ListOffsets.
type position struct {
	asker     int32
	timestamp int64
	isolation int8
}

var (
	logStart      = position{asker: -1, timestamp: -2}
	highWatermark = position{asker: -1, timestamp: -1}
	lastStable    = position{asker: -1, timestamp: -1, isolation: 1}
	// Followers, too, answer the replica id that is reserved for tools.
	logEnd = position{asker: -2, timestamp: -1}
)

// holdings are partitions by the broker to ask about them, each list in order.
type holdings map[int32][]topic.Partition

func (h holdings) brokers() []int32 { return slices.Sorted(maps.Keys(h)) }

// byTopic splits a broker's partitions as requests want them.
func (h holdings) byTopic(broker int32, visit func(name string, indexes []int32)) {
	for rest := h[broker]; len(rest) > 0; {
		name := rest[0].Topic
		var indexes []int32
		for ; len(rest) > 0 && rest[0].Topic == name; rest = rest[1:] {
			indexes = append(indexes, rest[0].Index)
		}
		visit(name, indexes)
	}
}

func (g *gathering) leadersWhere(wanted func(*Topic, *Partition) bool) holdings {
	leaders := make(holdings)
	for t, p := range g.Partitions() {
		if wanted(t, p) {
			leaders[p.Leader] = append(leaders[p.Leader], idOf(t, p))
		}
	}
	return leaders
}

// listOffsets passes over most errors, which are routine while leadership moves.
func (g *gathering) listOffsets(ctx context.Context, whom holdings, at position, found func(broker int32, id topic.Partition, p *Partition, offset int64)) {
	for _, a := range askEach[*kmsg.ListOffsetsResponse](ctx, g, whom.brokers(), func(broker int32) kmsg.Request {
		req := kmsg.NewPtrListOffsetsRequest()
		req.Version, req.ReplicaID, req.IsolationLevel = 6, at.asker, at.isolation
		whom.byTopic(broker, func(name string, indexes []int32) {
			t := kmsg.NewListOffsetsRequestTopic()
			t.Topic = name
			for _, index := range indexes {
				p := kmsg.NewListOffsetsRequestTopicPartition()
				p.Partition, p.Timestamp = index, at.timestamp
				t.Partitions = append(t.Partitions, p)
			}
			req.Topics = append(req.Topics, t)
		})
		return req
	}) {
		for _, t := range a.resp.Topics {
			for _, listed := range t.Partitions {
				if listed.ErrorCode == kerr.TopicAuthorizationFailed.Code {
					g.refused(a.from, "the offsets of some topics", listed.ErrorCode)
				}
				if p := g.partition(t.Topic, listed.Partition); p != nil && listed.ErrorCode == 0 {
					found(a.from.ID, topic.Partition{Topic: t.Topic, Index: p.Index}, p, listed.Offset)
				}
			}
		}
	}
}

func (g *gathering) readEnds(ctx context.Context, leaders holdings) {
	g.listOffsets(ctx, leaders, highWatermark, func(_ int32, _ topic.Partition, p *Partition, offset int64) { p.HighWatermark = offset })
}

func (g *gathering) readOffsets(ctx context.Context) {
	leaders := g.leadersWhere(func(*Topic, *Partition) bool { return true })
	g.listOffsets(ctx, leaders, logStart, func(_ int32, _ topic.Partition, p *Partition, offset int64) { p.LogStartOffset = offset })
	g.readEnds(ctx, leaders)

	laggards := make(holdings)
	for t, p := range g.Partitions() {
		for i := range p.Replicas {
			if r := &p.Replicas[i]; !r.InSync {
				r.Lag, laggards[r.Broker] = Unknown, append(laggards[r.Broker], idOf(t, p))
			}
		}
	}
	// The high watermark will not do here: it stands still below the minimum ISR.
	ends := make(map[*Partition]int64)
	leaders = g.leadersWhere(func(_ *Topic, p *Partition) bool { return slices.ContainsFunc(p.Replicas, outOfSync) })
	g.listOffsets(ctx, leaders, logEnd, func(_ int32, _ topic.Partition, p *Partition, offset int64) { ends[p] = offset })
	g.listOffsets(ctx, laggards, logEnd, func(broker int32, _ topic.Partition, p *Partition, offset int64) {
		if end, known := ends[p]; known && p.replica(broker) != nil {
			p.replica(broker).Lag = max(end-offset, 0)
		}
	})
}

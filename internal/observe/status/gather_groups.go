package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// maxGroups bounds the groups that are measured on one coordinator.
const maxGroups = 5000

// commits are each group's committed offsets.
type commits map[string]map[topic.Partition]int64

// GatherGroups returns the groups of one coordinator with their lag, and gathers nothing else.
func GatherGroups(ctx context.Context, source Source, coordinator int32) ([]Group, error) {
	g, err := newGatherer(ctx, source)
	if err != nil {
		return nil, err
	}
	committed := g.readCommits(ctx, []int32{coordinator})
	consumed := make(map[topic.Partition]int64)
	for _, offsets := range committed {
		maps.Copy(consumed, offsets)
	}
	g.readHighWatermarks(ctx, g.leadersWhere(func(t *Topic, p *Partition) bool {
		_, wanted := consumed[idOf(t, p)]
		return wanted
	}))
	g.measureLag(committed)
	return g.Groups, nil
}

// readCommits lists the groups, and returns their committed offsets.
func (g *gatherer) readCommits(ctx context.Context, coordinators []int32) commits {
	pending := make(map[int32][]kmsg.ListGroupsResponseGroup)
	for _, reply := range sendToEach[*kmsg.ListGroupsResponse](ctx, g, coordinators, func(int32) kmsg.Request {
		return &kmsg.ListGroupsRequest{Version: 4}
	}) {
		g.recordError(reply.from, "all its groups", reply.resp.ErrorCode)
		if len(reply.resp.Groups) > maxGroups {
			g.addGap(fmt.Sprintf("broker %d has %d groups, of which %d are shown", reply.from.ID, len(reply.resp.Groups), maxGroups))
		}
		pending[reply.from.ID] = reply.resp.Groups[:min(len(reply.resp.Groups), maxGroups)]
		for _, listed := range pending[reply.from.ID] {
			g.Groups = append(g.Groups, Group{Name: listed.Group, State: listed.GroupState, Coordinator: reply.from.ID, Topics: []GroupLag{}})
		}
	}
	slices.SortFunc(g.Groups, func(a, b Group) int { return cmp.Compare(a.Name, b.Name) })

	committed := make(commits)
	for {
		responses := sendToEach[*kmsg.OffsetFetchResponse](ctx, g, coordinators, func(broker int32) kmsg.Request {
			some := pending[broker][:min(len(pending[broker]), namesPerRequest)]
			pending[broker] = pending[broker][len(some):]
			return offsetFetchRequest(some)
		})
		if len(responses) == 0 {
			return committed
		}
		for _, reply := range responses {
			for _, group := range reply.resp.Groups {
				if !g.recordError(reply.from, "the offsets of some groups", group.ErrorCode) {
					committed[group.Group] = offsetsOf(group)
				}
			}
		}
	}
}

// offsetFetchRequest returns nil for no groups.
func offsetFetchRequest(groups []kmsg.ListGroupsResponseGroup) kmsg.Request {
	if len(groups) == 0 {
		return nil
	}
	req := &kmsg.OffsetFetchRequest{Version: 8}
	for _, listed := range groups {
		group := kmsg.NewOffsetFetchRequestGroup()
		group.Group = listed.Group
		req.Groups = append(req.Groups, group)
	}
	return req
}

func offsetsOf(group kmsg.OffsetFetchResponseGroup) map[topic.Partition]int64 {
	offsets := make(map[topic.Partition]int64)
	for _, t := range group.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 && p.Offset >= 0 {
				offsets[topic.Partition{Topic: t.Topic, Index: p.Partition}] = p.Offset
			}
		}
	}
	return offsets
}

func (g *gatherer) measureLag(committed commits) {
	for i := range g.Groups {
		group := &g.Groups[i]
		offsets := committed[group.Name]
		for _, id := range slices.SortedFunc(maps.Keys(offsets), topic.Partition.Compare) {
			p := g.partition(id.Topic, id.Index)
			if p == nil {
				continue
			}
			if n := len(group.Topics); n == 0 || group.Topics[n-1].Topic != id.Topic {
				group.Topics = append(group.Topics, GroupLag{Topic: id.Topic})
			}
			lag := &group.Topics[len(group.Topics)-1]
			lag.Partitions++
			if p.HighWatermark == Unknown {
				lag.Unmeasured++
			} else {
				lag.Lag += max(p.HighWatermark-offsets[id], 0)
			}
		}
	}
}

package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// readTransactions keeps only those open both before and after their coordinators were
// queried. One that ended in between would look like a hanging transaction.
func (g *gatherer) readTransactions(ctx context.Context) {
	blocked := make(partitionsByBroker)
	leaders := g.leadersWhere(func(_ *Topic, p *Partition) bool { return p.HighWatermark > 0 })
	g.listOffsets(ctx, leaders, lastStableOffset, func(broker int32, id topic.Partition, p *Partition, offset int64) {
		if offset < p.HighWatermark {
			blocked[broker] = append(blocked[broker], id)
		}
	})
	before := g.openTransactions(ctx, blocked)
	if len(before) == 0 {
		return
	}
	views, complete := g.queryCoordinators(ctx, before)
	for _, t := range g.openTransactions(ctx, blocked) {
		if _, found := slices.BinarySearchFunc(before, t, compareTransactions); !found {
			continue
		}
		if view, known := views[t.ProducerID]; known {
			t.CoordinatorState = view.in(t.id())
		} else {
			t.CoordinatorUnavailable = !complete
		}
		g.Transactions = append(g.Transactions, t)
	}
}

func compareTransactions(a, b Transaction) int {
	return cmp.Or(a.id().Compare(b.id()), cmp.Compare(a.StartOffset, b.StartOffset), cmp.Compare(a.ProducerID, b.ProducerID))
}

func (g *gatherer) openTransactions(ctx context.Context, targets partitionsByBroker) (open []Transaction) {
	for _, reply := range sendToEach[*kmsg.DescribeProducersResponse](ctx, g, targets.brokers(), func(broker int32) kmsg.Request {
		req := kmsg.NewPtrDescribeProducersRequest()
		targets.byTopic(broker, func(name string, indexes []int32) {
			req.Topics = append(req.Topics, kmsg.DescribeProducersRequestTopic{Topic: name, Partitions: indexes})
		})
		return req
	}) {
		for _, t := range reply.resp.Topics {
			for _, p := range t.Partitions {
				g.recordError(reply.from, "the producers of some partitions", p.ErrorCode)
				for _, producer := range p.ActiveProducers {
					if producer.CurrentTxnStartOffset >= 0 {
						open = append(open, Transaction{
							Topic: t.Topic, Partition: p.Partition, ProducerID: producer.ProducerID,
							StartOffset: producer.CurrentTxnStartOffset, LastWrite: fromMillis(producer.LastTimestamp),
						})
					}
				}
			}
		}
	}
	slices.SortFunc(open, compareTransactions)
	return open
}

// fromMillis stays within the years that JSON can hold: clients choose timestamps.
func fromMillis(ms int64) time.Time {
	const year9000 = 221845392000000
	return time.UnixMilli(min(max(ms, 0), year9000))
}

// coordinatorView is what a coordinator said of one producer.
type coordinatorView struct {
	broker int32
	kmsg.DescribeTransactionsResponseTransactionState
}

func (v coordinatorView) in(id topic.Partition) *CoordinatorState {
	began := fromMillis(v.StartTimestamp)
	return &CoordinatorState{
		TransactionalID: v.TransactionalID, Coordinator: v.broker, State: v.State,
		Began: began, Deadline: began.Add(time.Duration(v.TimeoutMillis) * time.Millisecond),
		Includes: slices.ContainsFunc(v.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
			return t.Topic == id.Topic && slices.Contains(t.Partitions, id.Index)
		}),
	}
}

// probeID tests whether the user may describe any transactional id. ListTransactions
// silently omits unauthorized ids, so their transactions would seem to hang.
const probeID = "klamm-status-probe"

// queryCoordinators returns the coordinators' views by producer id, and whether all responded.
func (g *gatherer) queryCoordinators(ctx context.Context, open []Transaction) (views map[int64]coordinatorView, complete bool) {
	var producers []int64
	for _, t := range open {
		producers = append(producers, t.ProducerID)
	}
	slices.Sort(producers)
	producers = slices.Compact(producers)

	complete = true
	names := make(map[int32][]string)
	for _, reply := range sendToEach[*kmsg.ListTransactionsResponse](ctx, g, g.reachableBrokers(), func(int32) kmsg.Request {
		req := kmsg.NewPtrListTransactionsRequest()
		req.ProducerIDFilters = producers
		return req
	}) {
		complete = !g.recordError(reply.from, "its transactions", reply.resp.ErrorCode) && complete
		for _, listed := range reply.resp.TransactionStates {
			names[reply.from.ID] = append(names[reply.from.ID], listed.TransactionalID)
		}
	}

	views = make(map[int64]coordinatorView)
	for _, reply := range sendToEach[*kmsg.DescribeTransactionsResponse](ctx, g, g.reachableBrokers(), func(broker int32) kmsg.Request {
		return &kmsg.DescribeTransactionsRequest{TransactionalIDs: append([]string{probeID}, names[broker]...)}
	}) {
		for _, state := range reply.resp.TransactionStates {
			switch {
			case state.ErrorCode == kerr.TransactionalIDNotFound.Code:
			case state.TransactionalID == probeID && state.ErrorCode != kerr.TransactionalIDAuthorizationFailed.Code:
			case g.recordError(reply.from, "the state of some transactions", state.ErrorCode):
				complete = false
			default:
				views[state.ProducerID] = coordinatorView{reply.from.ID, state}
			}
		}
	}
	if t := g.topic(topic.TransactionState); t != nil {
		complete = complete && !slices.ContainsFunc(t.Partitions, func(p Partition) bool { return !g.broker(p.Leader).reachable() })
	}
	return views, complete
}

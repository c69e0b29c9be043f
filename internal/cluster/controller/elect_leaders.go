package controller

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// The election types of ElectLeaders.
const (
	preferredElection int8 = 0
	uncleanElection   int8 = 1
)

// ElectLeaders holds elections for the given partitions, or for all that need one.
// An unclean election requested here ignores unclean.leader.election.enable.
func (c *Controller) ElectLeaders(ctx context.Context, req *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	named := map[topic.Partition]bool{}
	for _, t := range req.Topics {
		for _, index := range t.Partitions {
			named[topic.Partition{Topic: t.Topic, Index: index}] = true
		}
	}
	resp := req.ResponseKind().(*kmsg.ElectLeadersResponse)
	r := c.newRequest(req.TimeoutMillis)
	results, err := r.electLeaders(ctx, req.ElectionType, named, req.Topics == nil)
	if err != nil {
		results = map[topic.Partition]error{}
		for tp := range named {
			results[tp] = err
		}
		// As in Kafka, NOT_CONTROLLER is reported for each partition.
		if !errors.Is(err, kerr.NotController) || len(named) == 0 {
			resp.ErrorCode = apierr.Code(err)
		}
	}
	var timedOut error
	if slices.Contains(slices.Collect(maps.Values(results)), nil) && !r.awaitBrokers(ctx) {
		timedOut = errTimedOut("the brokers knew the new leader")
	}
	for _, tp := range slices.SortedFunc(maps.Keys(results), topic.Partition.Compare) {
		if len(resp.Topics) == 0 || resp.Topics[len(resp.Topics)-1].Topic != tp.Topic {
			resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: tp.Topic})
		}
		err := results[tp]
		if err == nil {
			err = timedOut
		}
		p := kmsg.ElectLeadersResponseTopicPartition{Partition: tp.Index, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
		t := &resp.Topics[len(resp.Topics)-1]
		t.Partitions = append(t.Partitions, p)
	}
	return resp
}

func (r *request) electLeaders(ctx context.Context, kind int8, named map[topic.Partition]bool, all bool) (map[topic.Partition]error, error) {
	if kind != preferredElection && kind != uncleanElection {
		return nil, apierr.New(kerr.InvalidRequest, "election type %d is neither 0 (preferred) nor 1 (unclean)", kind)
	}
	// An unclean election first waits for the replicas to describe their logs.
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(r.deadline), minDecisionTime))
	defer cancel()
	results, partitions := map[topic.Partition]error{}, slices.Collect(maps.Keys(named))
	for first := true; ; first = false {
		round, err := r.electOnce(ctx, kind, partitions, all && first)
		if err != nil && first {
			return nil, err
		}
		maps.Copy(results, round)
		maps.DeleteFunc(round, func(_ topic.Partition, err error) bool { return !errors.Is(err, core.ErrQueryingLogs) })
		if partitions = slices.Collect(maps.Keys(round)); len(partitions) == 0 {
			return results, nil
		}
		select {
		case <-r.handled.progress:
		case <-r.term.ended:
		case <-ctx.Done():
		}
	}
}

func (r *request) electOnce(ctx context.Context, kind int8, named []topic.Partition, all bool) (map[topic.Partition]error, error) {
	policy := core.ElectionPolicy{Unclean: true, Recovering: r.supportsLeaderRecovery()}
	elected := map[topic.Partition]bool{} // by any run of the event
	return runDecision(ctx, r, func(s *core.State) map[topic.Partition]error {
		partitions := named
		if all {
			partitions = s.Partitions()
		}
		results := map[topic.Partition]error{}
		for _, tp := range partitions {
			var err error
			if kind == preferredElection {
				err = s.ElectPreferred(tp)
			} else {
				err = s.ElectOffline(tp, policy)
			}
			if err == nil || elected[tp] && errors.Is(err, kerr.ElectionNotNeeded) {
				elected[tp], err = true, nil
			}
			if !all || !errors.Is(err, kerr.ElectionNotNeeded) {
				results[tp] = err
			}
		}
		return results
	})
}

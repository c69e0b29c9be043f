package reassign

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const (
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	dirRate          = "replica.alter.log.dirs.io.max.bytes.per.second"
)

// throttles are the throttle configs of each broker and topic.
type throttles struct {
	brokers map[int32]map[string]*string
	topics  map[string]map[string]*string
}

func newThrottles() throttles {
	return throttles{make(map[int32]map[string]*string), make(map[string]map[string]*string)}
}

func (th throttles) empty() bool { return len(th.brokers)+len(th.topics) == 0 }

func (th throttles) setRate(broker int32, rate int64, keys ...string) {
	if th.brokers[broker] == nil {
		th.brokers[broker] = make(map[string]*string)
	}
	for _, key := range keys {
		th.brokers[broker][key] = new(strconv.FormatInt(rate, 10))
	}
}

// addReplicationThrottles throttles the plan's reassignments together with those in
// progress, whose throttled replica lists it would otherwise overwrite.
func (th throttles) addReplicationThrottles(wanted assignment, now *clusterState, rate int64) {
	type flow struct{ from, to []int32 }
	flows := make(map[topic.Partition]flow)
	for tp, move := range now.reassignments {
		flows[tp] = flow{without(move.Replicas, move.AddingReplicas), move.AddingReplicas}
	}
	for tp, replicas := range wanted {
		from := now.replicas[tp]
		if ongoing, ok := flows[tp]; ok {
			from = ongoing.from
		}
		flows[tp] = flow{from, without(replicas, from)}
	}
	leaders, followers := map[string][]string{}, map[string][]string{} // by topic
	for _, tp := range clientcmd.SortedPartitions(flows) {
		leaders[tp.Topic] = append(leaders[tp.Topic], replicaList(tp, flows[tp].from)...)
		followers[tp.Topic] = append(followers[tp.Topic], replicaList(tp, flows[tp].to)...)
		for _, broker := range slices.Concat(flows[tp].from, flows[tp].to) {
			if now.cluster.CheckBrokers(broker) == nil {
				th.setRate(broker, rate, leaderRate, followerRate)
			}
		}
	}
	for name := range leaders {
		th.topics[name] = map[string]*string{leaderReplicas: new(clientcmd.Join(leaders[name])), followerReplicas: new(clientcmd.Join(followers[name]))}
	}
}

func replicaList(tp topic.Partition, brokers []int32) []string {
	var list []string
	for _, broker := range slices.Sorted(slices.Values(brokers)) {
		list = append(list, fmt.Sprintf("%d:%d", tp.Index, broker))
	}
	return list
}

func (t *tool) setThrottles(ctx context.Context, s *clientcmd.Session, now *clusterState) (throttles, error) {
	th := newThrottles()
	if t.throttle != noThrottle {
		th.addReplicationThrottles(t.plan.replicas, now, t.throttle)
	}
	if t.dirThrottle != noThrottle {
		for _, move := range t.plan.dirs {
			th.setRate(move.broker, t.dirThrottle, dirRate)
		}
		if len(t.plan.dirs) == 0 {
			s.Warn("--replica-alter-log-dirs-throttle has no effect, as the file names no log directory")
		}
	}
	if th.empty() {
		return th, nil
	}
	if !t.wait {
		s.Printf("Warning: You must run --verify periodically, until the reassignment completes, to ensure the throttle is removed.\n")
	}
	if err := th.apply(ctx, s); err != nil {
		return th, err
	}
	if t.throttle != noThrottle {
		s.Printf("The inter-broker throttle limit was set to %d B/s\n", t.throttle)
	}
	if t.dirThrottle != noThrottle && len(t.plan.dirs) > 0 {
		s.Printf("The replica-alter-dir throttle limit was set to %d B/s\n", t.dirThrottle)
	}
	return th, nil
}

// apply alters the topics first. A broker applies config changes in order, and
// AlterConfigs waits for it to show its rate, so by then it also has the topics'
// throttled replicas.
func (th throttles) apply(ctx context.Context, s *clientcmd.Session) error {
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(th.topics)) {
		errs = append(errs, s.AlterConfigs(ctx, kmsg.ConfigResourceTypeTopic, name, th.topics[name]))
	}
	for _, id := range slices.Sorted(maps.Keys(th.brokers)) {
		errs = append(errs, s.AlterConfigs(ctx, kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(id)), th.brokers[id]))
	}
	return errors.Join(errs...)
}

// allThrottles returns every throttle that an earlier command may have set for the plan.
func (t *tool) allThrottles(now *clusterState) throttles {
	th := newThrottles()
	for _, id := range now.cluster.BrokerIDs() {
		th.setRate(id, 0, leaderRate, followerRate, dirRate)
	}
	for _, name := range t.plan.replicas.topics() {
		th.topics[name] = map[string]*string{leaderReplicas: nil, followerReplicas: nil}
	}
	return th
}

// clear removes the throttles, except those that other reassignments still use.
func (th throttles) clear(ctx context.Context, s *clientcmd.Session, now *clusterState) error {
	all := len(th.topics) + len(th.brokers)
	for tp, move := range now.reassignments {
		delete(th.topics, tp.Topic)
		for _, id := range move.Replicas {
			delete(th.brokers, id)
		}
	}
	if len(th.topics)+len(th.brokers) < all {
		s.Warn("throttles that the moves of %s may use stay in place; --verify with their file removes them", clientcmd.JoinFirstFew(clientcmd.SortedPartitions(now.reassignments)))
	}
	for _, id := range slices.Sorted(maps.Keys(th.brokers)) {
		if now.cluster.CheckBrokers(id) != nil {
			s.Warn("broker %d is down and keeps its throttle; run --verify when it is back", id)
			delete(th.brokers, id)
		}
	}
	for _, settings := range slices.Concat(slices.Collect(maps.Values(th.brokers)), slices.Collect(maps.Values(th.topics))) {
		for key := range settings {
			settings[key] = nil
		}
	}
	if brokers := slices.Sorted(maps.Keys(th.brokers)); len(brokers) > 0 {
		s.Printf("Clearing broker-level throttles on broker%s %s\n", clientcmd.Plural(brokers), clientcmd.Join(brokers))
	}
	if topics := slices.Sorted(maps.Keys(th.topics)); len(topics) > 0 {
		s.Printf("Clearing topic-level throttles on topic%s %s\n", clientcmd.Plural(topics), clientcmd.Join(topics))
	}
	return th.apply(ctx, s)
}

package status

import (
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Only these settings are requested, so that no response can hold a secret.
const (
	minISRSetting            = "min.insync.replicas"
	uncleanSetting           = "unclean.leader.election.enable"
	leaderThrottledSetting   = "leader.replication.throttled.replicas"
	followerThrottledSetting = "follower.replication.throttled.replicas"
	leaderRateSetting        = "leader.replication.throttled.rate"
	followerRateSetting      = "follower.replication.throttled.rate"
)

func configsRequest(kind kmsg.ConfigResourceType, names []string, settings ...string) *kmsg.DescribeConfigsRequest {
	req := &kmsg.DescribeConfigsRequest{Version: 4}
	for _, name := range names {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name, ConfigNames: settings})
	}
	return req
}

func setting(r kmsg.DescribeConfigsResponseResource, name string) string {
	for _, config := range r.Configs {
		if config.Name == name {
			return stringOrEmpty(config.Value)
		}
	}
	return ""
}

func (g *gatherer) readSettings(ctx context.Context) {
	var names []string
	for _, t := range g.Topics {
		names = append(names, t.Name)
	}
	for some := range slices.Chunk(names, namesPerRequest) {
		req := configsRequest(kmsg.ConfigResourceTypeTopic, some, minISRSetting, uncleanSetting, leaderThrottledSetting, followerThrottledSetting)
		reply, ok := sendToAny[*kmsg.DescribeConfigsResponse](ctx, g, g.reachableBrokers(), req)
		if !ok {
			return
		}
		for _, r := range reply.resp.Resources {
			t := g.topic(r.ResourceName)
			if t == nil || r.ErrorCode == kerr.UnknownTopicOrPartition.Code || g.recordError(reply.from, "the settings of some topics", r.ErrorCode) {
				continue
			}
			t.MinISR, _ = strconv.Atoi(setting(r, minISRSetting))
			t.UncleanElection = setting(r, uncleanSetting) == "true"
			t.Throttled = setting(r, leaderThrottledSetting) != "" || setting(r, followerThrottledSetting) != ""
		}
	}
	if slices.ContainsFunc(g.Topics, func(t Topic) bool { return t.Throttled }) {
		g.readThrottles(ctx)
	}
}

func (g *gatherer) readThrottles(ctx context.Context) {
	rate := func(value string) int64 {
		if n, err := strconv.ParseInt(value, 10, 64); err == nil && n < math.MaxInt64 {
			return n
		}
		return 0
	}
	for _, reply := range sendToEach[*kmsg.DescribeConfigsResponse](ctx, g, g.reachableBrokers(), func(broker int32) kmsg.Request {
		return configsRequest(kmsg.ConfigResourceTypeBroker, []string{strconv.Itoa(int(broker))}, leaderRateSetting, followerRateSetting)
	}) {
		for _, r := range reply.resp.Resources {
			if !g.recordError(reply.from, "its throttles", r.ErrorCode) {
				reply.from.LeaderRate, reply.from.FollowerRate = rate(setting(r, leaderRateSetting)), rate(setting(r, followerRateSetting))
			}
		}
	}
}

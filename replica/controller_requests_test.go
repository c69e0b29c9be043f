package replica

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/replica/internal/fetchsession"
)

func (c *cluster) leaderAndISR(isr ...int32) *kmsg.LeaderAndISRRequest {
	role := c.nextEpoch(isr...)[0]
	req := kmsg.NewPtrLeaderAndISRRequest()
	req.Version, req.ControllerEpoch = 7, 1
	req.TopicStates = []kmsg.LeaderAndISRRequestTopicState{{
		Topic: orders.Topic, TopicID: ordersID,
		PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{
			{Leader: role.Leader, LeaderEpoch: role.LeaderEpoch, ISR: isr, ZKVersion: role.PartitionEpoch, Replicas: role.Replicas, IsNew: true},
		},
	}}
	return req
}

func TestLeaderAndISRIsFencedByEveryEpoch(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		stale, b := c.leaderAndISR(2, 1), c.brokers[1]
		current := c.leaderAndISR(1, 2)
		current.ControllerEpoch = 5
		for _, b := range c.brokers {
			c.must(kerr.ErrorForCode(b.LeaderAndISR(current).Topics[0].Partitions[0].ErrorCode))
		}

		next := c.leaderAndISR(2, 1)
		c.wantCode(b.LeaderAndISR(next).ErrorCode, kerr.StaleControllerEpoch)
		next.ControllerEpoch, next.BrokerEpoch = 5, b.epoch-1 // KIP-380
		c.wantCode(b.LeaderAndISR(next).ErrorCode, kerr.StaleBrokerEpoch)
		stale.ControllerEpoch = 5
		for _, req := range []*kmsg.LeaderAndISRRequest{stale, current} {
			c.wantCode(b.LeaderAndISR(req).Topics[0].Partitions[0].ErrorCode, kerr.StaleControllerEpoch)
		}
		b.commit("still-leading")
	})
}

func TestTheFirstVersionOfLeaderAndISRWorks(t *testing.T) {
	runCluster(t, 2, func(c *cluster) {
		req := c.leaderAndISR(1, 2)
		req.Version, req.PartitionStates, req.TopicStates = 0, req.TopicStates[0].PartitionStates, nil
		req.PartitionStates[0].Topic = orders.Topic
		for _, b := range c.brokers {
			answer := b.LeaderAndISR(req).Partitions[0]
			want(c, "the answer", answer.Topic, orders.Topic)
			c.must(kerr.ErrorForCode(answer.ErrorCode))
		}
		c.brokers[1].commit("a")
		want(c, "the version of Fetch for a topic with no id", c.fetches[0].Version, fetchsession.TopicIDVersion-1)
	})
}

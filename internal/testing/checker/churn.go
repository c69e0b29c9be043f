package checker

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Churn creates, uses and removes a topic, a group and a client.
func (ck *Checker) Churn(name string) {
	c, partition := ck.newClient("churner"), topic.Partition{Topic: name}
	defer c.closeConns()
	coordinator := toGroupCoordinator(name)

	join := kmsg.NewPtrJoinGroupRequest()
	join.Version, join.Group, join.ProtocolType, join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = 3, name, "consumer", 6000, 1000
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "range"}}
	read := fetchRequest(partition, 0, 0)
	read.SessionEpoch = 0 // opens a session, which is then abandoned
	remove := kmsg.NewPtrDeleteTopicsRequest()
	remove.Version, remove.TimeoutMillis, remove.TopicNames = 5, brokerTimeoutMillis, []string{name}

	ck.Eventually("a topic", func() error { return c.createTopic(name, 2) })
	ck.Eventually("a write, a read and a member", func() error {
		_, err := c.produce(partition, produceRequest(partition, c.newBatch(partition, record.BuilderOptions{}, "").bytes, acksAll))
		if err == nil {
			_, err = c.fetch(partition, read)
		}
		if err == nil {
			// The member never sends LeaveGroup.
			_, err = request(c, coordinator, join, func(r *kmsg.JoinGroupResponse) int16 { return r.ErrorCode })
		}
		return err
	})
	ck.Eventually("the topic to be deleted", func() error {
		_, err := request(c, toController, remove, func(r *kmsg.DeleteTopicsResponse) int16 { return r.Topics[0].ErrorCode })
		return err
	})
}

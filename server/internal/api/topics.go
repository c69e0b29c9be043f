package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

// CreateTopics, DeleteTopics and CreatePartitions.

// createTopicsBytes allows for the configs that the response lists for each topic.
func (call) createTopicsBytes(req *kmsg.CreateTopicsRequest) int64 {
	return int64(len(req.Topics)) * topicConfigsBytes
}

func (c call) authorizeCreateTopics(req *kmsg.CreateTopicsRequest) authz.Decision {
	autoCreate := false
	req.UnknownTags.Each(func(tag uint32, _ []byte) { autoCreate = autoCreate || tag == autoCreateTag })
	denied := authz.Filter(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) error {
		if autoCreate && c.auth.Allows(authz.ClusterAction, authz.Cluster) {
			return nil
		}
		return c.auth.RequireCreateTopic(t.Topic)
	}, func(t kmsg.CreateTopicsRequestTopic, err error) kmsg.CreateTopicsResponseTopic {
		result := kmsg.NewCreateTopicsResponseTopic()
		result.Topic, result.ErrorCode, result.ErrorMessage = t.Topic, apierr.Code(err), apierr.Message(err)
		if !c.auth.Allows(authz.DescribeConfigs, authz.Topic(t.Topic)) {
			result.ConfigErrorCode = result.ErrorCode
		}
		return result
	})
	return authz.Amend(func(resp *kmsg.CreateTopicsResponse) {
		for i := range resp.Topics {
			if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.auth.Allows(authz.DescribeConfigs, authz.Topic(t.Topic)) {
				t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = kerr.TopicAuthorizationFailed.Code, nil, -1, -1
			}
		}
		resp.Topics = append(resp.Topics, denied...)
	})
}

func (c call) authorizeDeleteTopics(req *kmsg.DeleteTopicsRequest) authz.Decision {
	snapshot := c.Metadata.Snapshot()
	check := func(name string) error { return c.auth.Require(authz.Delete, authz.Topic(name)) }
	denied := authz.Filter(&req.TopicNames, check, func(name string, err error) kmsg.DeleteTopicsResponseTopic {
		return kmsg.DeleteTopicsResponseTopic{Topic: &name, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	denied = append(denied, authz.Filter(&req.Topics, func(t kmsg.DeleteTopicsRequestTopic) error {
		if t.Topic != nil {
			return check(*t.Topic)
		}
		if cached, exists := snapshot.TopicByID(t.TopicID); exists {
			return check(cached.Name)
		}
		// The controller may know the id a moment sooner, and would delete the topic unchecked.
		return apierr.New(kerr.UnknownTopicID, "no topic has the id %s", topic.ID(t.TopicID))
	}, func(t kmsg.DeleteTopicsRequestTopic, err error) kmsg.DeleteTopicsResponseTopic {
		if cached, exists := snapshot.TopicByID(t.TopicID); t.Topic == nil && exists && !c.auth.HidesTopic(cached.Name) {
			t.Topic = &cached.Name
		}
		return kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})...)
	return authz.Append(denied, func(resp *kmsg.DeleteTopicsResponse) *[]kmsg.DeleteTopicsResponseTopic { return &resp.Topics })
}

func (c call) authorizeCreatePartitions(req *kmsg.CreatePartitionsRequest) authz.Decision {
	denied := authz.Filter(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) error {
		return c.auth.Require(authz.Alter, authz.Topic(t.Topic))
	}, func(t kmsg.CreatePartitionsRequestTopic, err error) kmsg.CreatePartitionsResponseTopic {
		return kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return authz.Append(denied, func(resp *kmsg.CreatePartitionsResponse) *[]kmsg.CreatePartitionsResponseTopic { return &resp.Topics })
}

package server

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// This file has the rules of the APIs that describe and change topics and
// settings.

// autoCreateTag marks a CreateTopics that a broker sends for a client, whose
// right it has checked. Kafka's brokers write such topics to ZooKeeper
// themselves, so their principals need no more than ClusterAction; with the tag,
// nor do ours. Kafka's controller skips it like any unknown tag.
const autoCreateTag = 10000

// metadata judges the response, as describing a topic changes nothing. A topic
// that the client may not describe looks the same whether or not it exists.
func (a access) metadata(req *kmsg.MetadataRequest) verdict {
	uncreatable := make(map[string]bool)
	v := amending(func(resp *kmsg.MetadataResponse) {
		if req.Topics == nil {
			resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return !a.has(opDescribe, aTopic(*t.Topic)) })
			return
		}
		byID := slices.ContainsFunc(req.Topics, namesTopicByID)
		for i, t := range resp.Topics {
			if t.Topic == nil || t.ErrorCode == kerr.InvalidRequest.Code || a.may(opDescribe, aTopic(*t.Topic)) && !uncreatable[*t.Topic] {
				continue
			}
			hidden := kmsg.NewMetadataResponseTopic()
			if hidden.ErrorCode = kerr.TopicAuthorizationFailed.Code; byID {
				hidden.TopicID = t.TopicID
			} else {
				hidden.Topic = t.Topic
			}
			resp.Topics[i] = hidden
		}
	})
	v.permits = func(name string) bool {
		uncreatable[name] = !a.has(opDescribe, aTopic(name)) || a.mayCreate(name) != nil
		return !uncreatable[name]
	}
	return v
}

func (a access) mayCreate(name string) error {
	if a.has(opCreate, theCluster) {
		return nil
	}
	return a.require(opCreate, aTopic(name))
}

func (a access) createTopics(req *kmsg.CreateTopicsRequest) verdict {
	automatic := false
	req.UnknownTags.Each(func(tag uint32, _ []byte) { automatic = automatic || tag == autoCreateTag })
	refusals := sift(&req.Topics, func(t kmsg.CreateTopicsRequestTopic) error {
		if automatic && a.has(opClusterAction, theCluster) {
			return nil
		}
		return a.mayCreate(t.Topic)
	}, func(t kmsg.CreateTopicsRequestTopic, err error) kmsg.CreateTopicsResponseTopic {
		answer := kmsg.NewCreateTopicsResponseTopic()
		answer.Topic, answer.ErrorCode, answer.ErrorMessage = t.Topic, apierr.Code(err), apierr.Message(err)
		if !a.has(opDescribeConfigs, aTopic(t.Topic)) {
			answer.ConfigErrorCode = answer.ErrorCode
		}
		return answer
	})
	return amending(func(resp *kmsg.CreateTopicsResponse) {
		for i := range resp.Topics {
			if t := &resp.Topics[i]; t.ErrorCode == 0 && !a.has(opDescribeConfigs, aTopic(t.Topic)) {
				t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = kerr.TopicAuthorizationFailed.Code, nil, -1, -1
			}
		}
		resp.Topics = append(resp.Topics, refusals...)
	})
}

func (a access) deleteTopics(req *kmsg.DeleteTopicsRequest) verdict {
	snapshot := a.server.metadata.Snapshot()
	refusals := sift(&req.TopicNames, func(name string) error {
		return a.require(opDelete, aTopic(name))
	}, func(name string, err error) kmsg.DeleteTopicsResponseTopic {
		return kmsg.DeleteTopicsResponseTopic{Topic: &name, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	refusals = append(refusals, sift(&req.Topics, func(t kmsg.DeleteTopicsRequestTopic) error {
		if t.Topic != nil {
			return a.require(opDelete, aTopic(*t.Topic))
		}
		if known, exists := snapshot.TopicByID(t.TopicID); exists {
			return a.require(opDelete, aTopic(known.Name))
		}
		// The controller may know it a moment sooner, and would delete it unjudged.
		return apierr.New(kerr.UnknownTopicID, "no topic has the id %s", topic.ID(t.TopicID))
	}, func(t kmsg.DeleteTopicsRequestTopic, err error) kmsg.DeleteTopicsResponseTopic {
		if known, exists := snapshot.TopicByID(t.TopicID); t.Topic == nil && exists && a.has(opDescribe, aTopic(known.Name)) {
			t.Topic = &known.Name
		}
		return kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})...)
	return appending(refusals, func(resp *kmsg.DeleteTopicsResponse) *[]kmsg.DeleteTopicsResponseTopic { return &resp.Topics })
}

func (a access) createPartitions(req *kmsg.CreatePartitionsRequest) verdict {
	refusals := sift(&req.Topics, func(t kmsg.CreatePartitionsRequestTopic) error {
		return a.require(opAlter, aTopic(t.Topic))
	}, func(t kmsg.CreatePartitionsRequestTopic, err error) kmsg.CreatePartitionsResponseTopic {
		return kmsg.CreatePartitionsResponseTopic{Topic: t.Topic, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return appending(refusals, func(resp *kmsg.CreatePartitionsResponse) *[]kmsg.CreatePartitionsResponseTopic { return &resp.Topics })
}

// configured returns the resource whose ACLs govern some settings.
func configured(kind kmsg.ConfigResourceType, name string) resource {
	if kind == kmsg.ConfigResourceTypeTopic {
		return aTopic(name)
	}
	return theCluster
}

func (a access) describeConfigs(req *kmsg.DescribeConfigsRequest) verdict {
	refusals := sift(&req.Resources, func(r kmsg.DescribeConfigsRequestResource) error {
		return a.require(opDescribeConfigs, configured(r.ResourceType, r.ResourceName))
	}, func(r kmsg.DescribeConfigsRequestResource, err error) kmsg.DescribeConfigsResponseResource {
		return kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return appending(refusals, func(resp *kmsg.DescribeConfigsResponse) *[]kmsg.DescribeConfigsResponseResource {
		return &resp.Resources
	})
}

func (a access) alterConfigs(req *kmsg.AlterConfigsRequest) verdict {
	refusals := sift(&req.Resources, func(r kmsg.AlterConfigsRequestResource) error {
		return a.require(opAlterConfigs, configured(r.ResourceType, r.ResourceName))
	}, func(r kmsg.AlterConfigsRequestResource, err error) kmsg.AlterConfigsResponseResource {
		return kmsg.AlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return appending(refusals, func(resp *kmsg.AlterConfigsResponse) *[]kmsg.AlterConfigsResponseResource { return &resp.Resources })
}

func (a access) incrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest) verdict {
	type answer = kmsg.IncrementalAlterConfigsResponseResource
	refusals := sift(&req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) error {
		return a.require(opAlterConfigs, configured(r.ResourceType, r.ResourceName))
	}, func(r kmsg.IncrementalAlterConfigsRequestResource, err error) answer {
		return answer{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return appending(refusals, func(resp *kmsg.IncrementalAlterConfigsResponse) *[]answer { return &resp.Resources })
}

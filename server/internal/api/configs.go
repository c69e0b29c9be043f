package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

// DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

// Ample memory to describe the configs of one resource.
const topicConfigsBytes, brokerConfigsBytes = 16 << 10, 144 << 10

func (c call) handleDescribeConfigs(req *kmsg.DescribeConfigsRequest) kmsg.Response {
	return c.Configs.DescribeConfigs(c.ctx, req)
}

func (call) describeConfigsBytes(req *kmsg.DescribeConfigsRequest) (bytes int64) {
	for _, r := range req.Resources {
		if r.ResourceType == kmsg.ConfigResourceTypeTopic {
			bytes += topicConfigsBytes
		} else {
			bytes += brokerConfigsBytes
		}
	}
	return bytes
}

// aclResource returns the resource whose ACLs govern a config resource.
func aclResource(kind kmsg.ConfigResourceType, name string) authz.Resource {
	if kind == kmsg.ConfigResourceTypeTopic {
		return authz.Topic(name)
	}
	return authz.Cluster
}

func (c call) authorizeDescribeConfigs(req *kmsg.DescribeConfigsRequest) authz.Decision {
	type result = kmsg.DescribeConfigsResponseResource
	denied := authz.Filter(&req.Resources, func(r kmsg.DescribeConfigsRequestResource) error {
		return c.auth.Require(authz.DescribeConfigs, aclResource(r.ResourceType, r.ResourceName))
	}, func(r kmsg.DescribeConfigsRequestResource, err error) result {
		return result{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return authz.Append(denied, func(resp *kmsg.DescribeConfigsResponse) *[]result { return &resp.Resources })
}

func (c call) authorizeAlterConfigs(req *kmsg.AlterConfigsRequest) authz.Decision {
	type result = kmsg.AlterConfigsResponseResource
	denied := authz.Filter(&req.Resources, func(r kmsg.AlterConfigsRequestResource) error {
		return c.auth.Require(authz.AlterConfigs, aclResource(r.ResourceType, r.ResourceName))
	}, func(r kmsg.AlterConfigsRequestResource, err error) result {
		return result{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return authz.Append(denied, func(resp *kmsg.AlterConfigsResponse) *[]result { return &resp.Resources })
}

func (c call) authorizeIncrementalAlterConfigs(req *kmsg.IncrementalAlterConfigsRequest) authz.Decision {
	type result = kmsg.IncrementalAlterConfigsResponseResource
	denied := authz.Filter(&req.Resources, func(r kmsg.IncrementalAlterConfigsRequestResource) error {
		return c.auth.Require(authz.AlterConfigs, aclResource(r.ResourceType, r.ResourceName))
	}, func(r kmsg.IncrementalAlterConfigsRequestResource, err error) result {
		return result{ResourceType: r.ResourceType, ResourceName: r.ResourceName, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	return authz.Append(denied, func(resp *kmsg.IncrementalAlterConfigsResponse) *[]result { return &resp.Resources })
}

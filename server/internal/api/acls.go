package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

func (c call) handleDescribeACLs(req *kmsg.DescribeACLsRequest) kmsg.Response {
	return c.ACLs.DescribeACLs(req)
}

func denyCreateACLs(req *kmsg.CreateACLsRequest, err error) kmsg.Response {
	result := kmsg.CreateACLsResponseResult{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	return &kmsg.CreateACLsResponse{Results: slices.Repeat([]kmsg.CreateACLsResponseResult{result}, len(req.Creations))}
}

func denyDeleteACLs(req *kmsg.DeleteACLsRequest, err error) kmsg.Response {
	result := kmsg.DeleteACLsResponseResult{ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	return &kmsg.DeleteACLsResponse{Results: slices.Repeat([]kmsg.DeleteACLsResponseResult{result}, len(req.Filters))}
}

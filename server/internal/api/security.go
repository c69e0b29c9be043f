package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/auth/users"
	"github.com/klamm-mq/klamm/internal/security/quota"
)

// The APIs for ACLs, client quotas and SCRAM credentials.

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

func (c call) handleDescribeClientQuotas(req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	return c.Quotas.DescribeClientQuotas(req)
}

func denyAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, err error) kmsg.Response {
	return quota.Answer(req, func(kmsg.AlterClientQuotasRequestEntry) error { return err })
}

func (c call) handleDescribeUserSCRAMCredentials(req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	return c.Users.Describe(c.ctx, req)
}

func denyDescribeUserSCRAMCredentials(req *kmsg.DescribeUserSCRAMCredentialsRequest, err error) kmsg.Response {
	resp := errorResponse(req, err).(*kmsg.DescribeUserSCRAMCredentialsResponse)
	for _, user := range req.Users {
		resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: resp.ErrorCode, ErrorMessage: resp.ErrorMessage})
	}
	return resp
}

func denyAlterUserSCRAMCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest, err error) kmsg.Response {
	return users.Refuse(req, err)
}

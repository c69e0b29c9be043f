package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/security/auth/users"
)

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

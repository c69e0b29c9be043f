package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/security/quota"
)

func (c call) handleDescribeClientQuotas(req *kmsg.DescribeClientQuotasRequest) kmsg.Response {
	return c.Quotas.DescribeClientQuotas(req)
}

func denyAlterClientQuotas(req *kmsg.AlterClientQuotasRequest, err error) kmsg.Response {
	return quota.Answer(req, func(kmsg.AlterClientQuotasRequestEntry) error { return err })
}

package server

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/controller"
	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/config/dynconfig"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/acl"
	"github.com/klamm-mq/klamm/internal/security/auth/users"
	"github.com/klamm-mq/klamm/internal/security/quota"
)

// admin implements api.Admin for a cluster whose metadata is in znodes.
type admin struct {
	brokerID   int32
	metadata   *metadata.Cache
	controller *controller.Controller
	configs    *dynconfig.Service
	acls       *acl.Authorizer // nil if there is no authorizer
	quotas     *quota.Quotas
	users      *users.Directory
}

func (a admin) Serve(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	switch req := request.(type) {
	case *kmsg.CreateTopicsRequest:
		return a.controller.CreateTopics(ctx, req), nil
	case *kmsg.DeleteTopicsRequest:
		return a.controller.DeleteTopics(ctx, req), nil
	case *kmsg.CreatePartitionsRequest:
		return a.controller.CreatePartitions(ctx, req), nil
	case *kmsg.ElectLeadersRequest:
		return a.controller.ElectLeaders(ctx, req), nil
	case *kmsg.AlterPartitionAssignmentsRequest:
		return a.controller.AlterPartitionAssignments(ctx, req), nil
	case *kmsg.ListPartitionReassignmentsRequest:
		return a.controller.ListPartitionReassignments(ctx, req), nil
	case *kmsg.AlterPartitionRequest:
		return a.controller.AlterPartition(ctx, req), nil
	case *kmsg.ControlledShutdownRequest:
		return a.controller.ControlledShutdown(ctx, req), nil
	case *kmsg.AllocateProducerIDsRequest:
		return a.controller.AllocateProducerIDs(ctx, req), nil
	case *kmsg.AlterConfigsRequest:
		return a.configs.AlterConfigs(ctx, req), nil
	case *kmsg.IncrementalAlterConfigsRequest:
		return a.configs.IncrementalAlterConfigs(ctx, req), nil
	case *kmsg.CreateACLsRequest:
		return a.acls.CreateACLs(ctx, req), nil
	case *kmsg.DeleteACLsRequest:
		return a.acls.DeleteACLs(ctx, req), nil
	case *kmsg.AlterClientQuotasRequest:
		return a.quotas.AlterClientQuotas(ctx, req), nil
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		if a.metadata.Snapshot().ControllerID() != a.brokerID {
			return users.Refuse(req, apierr.New(kerr.NotController, "broker %d is not the controller", a.brokerID)), nil
		}
		return a.users.Alter(ctx, req), nil
	}
	return nil, fmt.Errorf("%s is not an admin request", kmsg.NameForKey(request.Key()))
}

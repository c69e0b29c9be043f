package metadata

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// isNotController reports whether a response to one of the controller's
// APIs sends the caller elsewhere.
func isNotController(resp kmsg.Response) bool {
	switch resp := resp.(type) {
	case *kmsg.AlterPartitionResponse:
		return notController(resp.ErrorCode)
	case *kmsg.AllocateProducerIDsResponse:
		return notController(resp.ErrorCode)
	case *kmsg.ControlledShutdownResponse:
		return notController(resp.ErrorCode)
	case *kmsg.ElectLeadersResponse:
		return notController(resp.ErrorCode)
	case *kmsg.AlterPartitionAssignmentsResponse:
		return notController(resp.ErrorCode)
	case *kmsg.ListPartitionReassignmentsResponse:
		return notController(resp.ErrorCode)
	case *kmsg.CreateTopicsResponse:
		return slices.ContainsFunc(resp.Topics, func(t kmsg.CreateTopicsResponseTopic) bool { return notController(t.ErrorCode) })
	case *kmsg.DeleteTopicsResponse:
		return slices.ContainsFunc(resp.Topics, func(t kmsg.DeleteTopicsResponseTopic) bool { return notController(t.ErrorCode) })
	case *kmsg.CreatePartitionsResponse:
		return slices.ContainsFunc(resp.Topics, func(t kmsg.CreatePartitionsResponseTopic) bool { return notController(t.ErrorCode) })
	}
	return false
}

// notController includes STALE_CONTROLLER_EPOCH, which is how Kafka answers when it
// loses the role while a request waits, or gets a ControlledShutdown without it.
func notController(code int16) bool {
	return code == kerr.NotController.Code || code == kerr.StaleControllerEpoch.Code
}

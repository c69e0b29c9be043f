package metadata

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// deniesBeingController reports whether a response to one of the controller's
// APIs sends the caller elsewhere.
func deniesBeingController(resp kmsg.Response) bool {
	switch resp := resp.(type) {
	case *kmsg.AlterPartitionResponse:
		return isDenial(resp.ErrorCode)
	case *kmsg.AllocateProducerIDsResponse:
		return isDenial(resp.ErrorCode)
	case *kmsg.ControlledShutdownResponse:
		return isDenial(resp.ErrorCode)
	case *kmsg.ElectLeadersResponse:
		return isDenial(resp.ErrorCode)
	case *kmsg.AlterPartitionAssignmentsResponse:
		return isDenial(resp.ErrorCode)
	case *kmsg.ListPartitionReassignmentsResponse:
		return isDenial(resp.ErrorCode)
	case *kmsg.CreateTopicsResponse:
		return slices.ContainsFunc(resp.Topics, func(t kmsg.CreateTopicsResponseTopic) bool { return isDenial(t.ErrorCode) })
	case *kmsg.DeleteTopicsResponse:
		return slices.ContainsFunc(resp.Topics, func(t kmsg.DeleteTopicsResponseTopic) bool { return isDenial(t.ErrorCode) })
	case *kmsg.CreatePartitionsResponse:
		return slices.ContainsFunc(resp.Topics, func(t kmsg.CreatePartitionsResponseTopic) bool { return isDenial(t.ErrorCode) })
	}
	return false
}

// isDenial includes STALE_CONTROLLER_EPOCH, which is how Kafka answers when it
// loses the role while a request waits, or gets a ControlledShutdown without it.
func isDenial(code int16) bool {
	return code == kerr.NotController.Code || code == kerr.StaleControllerEpoch.Code
}

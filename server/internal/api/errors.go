package api

import (
	"reflect"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/server/internal/authz"
)

// errorResponse is for any API whose response has a top-level error code. kmsg
// has no interface for setting it.
func errorResponse(req kmsg.Request, err error) kmsg.Response {
	resp := req.ResponseKind()
	fields := reflect.ValueOf(resp).Elem()
	fields.FieldByName("ErrorCode").SetInt(int64(apierr.Code(err)))
	if message := fields.FieldByName("ErrorMessage"); message.IsValid() {
		message.Set(reflect.ValueOf(apierr.Message(err)))
	}
	return resp
}

// denyIf denies the whole request with errorResponse, unless err is nil.
func denyIf(req kmsg.Request, err error) authz.Decision {
	if err == nil {
		return authz.Decision{}
	}
	return authz.Decision{Response: errorResponse(req, err)}
}

// partitionError is the shape of a partition's result in many responses.
type partitionError = struct {
	Partition   int32
	ErrorCode   int16
	UnknownTags kmsg.Tags
}

func partitionErrors[Result ~partitionError](partitions []int32, err error) []Result {
	return mapSlice(partitions, func(index int32) Result { return Result{Partition: index, ErrorCode: apierr.Code(err)} })
}

func errUnknownPartition(id topic.Partition) error {
	return apierr.New(kerr.UnknownTopicOrPartition, "there is no partition %d of topic %q", id.Index, id.Topic)
}

func mapSlice[Item, Result any](items []Item, convert func(Item) Result) []Result {
	results := make([]Result, len(items))
	for i, item := range items {
		results[i] = convert(item)
	}
	return results
}

package server

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

// This file has the rules of the APIs for consumer groups.

// findCoordinator serves nothing to a client without a key of its own, so that
// it cannot cause an internal topic to be created.
func (a access) findCoordinator(req *kmsg.FindCoordinatorRequest) verdict {
	judge := func(key string) error {
		switch {
		case req.CoordinatorType == groupKey:
			return a.require(opDescribe, aGroup(key))
		case req.CoordinatorType == transactionKey:
			return a.require(opDescribe, aTransaction(key))
		case req.CoordinatorType == shareKey && req.Version >= findCoordinatorWithShares:
			return a.require(opClusterAction, theCluster)
		}
		return nil // the handler refuses the type
	}
	if req.Version < findCoordinatorBatched {
		if err := judge(req.CoordinatorKey); err != nil {
			return verdict{refusal: &kmsg.FindCoordinatorResponse{NodeID: -1, Port: -1, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}}
		}
		return verdict{}
	}
	refusals := sift(&req.CoordinatorKeys, judge, func(key string, err error) kmsg.FindCoordinatorResponseCoordinator {
		return kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: apierr.Code(err), ErrorMessage: apierr.Message(err)}
	})
	if len(req.CoordinatorKeys) == 0 {
		return verdict{refusal: &kmsg.FindCoordinatorResponse{Coordinators: refusals}}
	}
	return appending(refusals, func(resp *kmsg.FindCoordinatorResponse) *[]kmsg.FindCoordinatorResponseCoordinator {
		return &resp.Coordinators
	})
}

// requireAfter is require for a topic, unless the whole request is refused.
func (a access) requireAfter(whole error, op kmsg.ACLOperation, name string) error {
	if whole != nil {
		return whole
	}
	return a.require(op, aTopic(name))
}

func (a access) offsetCommit(req *kmsg.OffsetCommitRequest) verdict {
	whole := a.require(opRead, aGroup(req.Group))
	refusals := sift(&req.Topics, func(t kmsg.OffsetCommitRequestTopic) error {
		return a.requireAfter(whole, opRead, t.Topic)
	}, func(t kmsg.OffsetCommitRequestTopic, err error) kmsg.OffsetCommitResponseTopic {
		indexes := each(t.Partitions, func(p kmsg.OffsetCommitRequestTopicPartition) int32 { return p.Partition })
		return kmsg.OffsetCommitResponseTopic{Topic: t.Topic, Partitions: failAll[kmsg.OffsetCommitResponseTopicPartition](indexes, err)}
	})
	if len(req.Topics) == 0 {
		return verdict{refusal: &kmsg.OffsetCommitResponse{Topics: refusals}}
	}
	return appending(refusals, func(resp *kmsg.OffsetCommitResponse) *[]kmsg.OffsetCommitResponseTopic { return &resp.Topics })
}

func (a access) offsetDelete(req *kmsg.OffsetDeleteRequest) verdict {
	if err := a.require(opDelete, aGroup(req.Group)); err != nil {
		return verdict{refusal: refuseWhole(req, err)}
	}
	refusals := sift(&req.Topics, func(t kmsg.OffsetDeleteRequestTopic) error {
		return a.require(opRead, aTopic(t.Topic))
	}, func(t kmsg.OffsetDeleteRequestTopic, err error) kmsg.OffsetDeleteResponseTopic {
		return kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: each(t.Partitions, func(p kmsg.OffsetDeleteRequestTopicPartition) kmsg.OffsetDeleteResponseTopicPartition {
			return kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: apierr.Code(err)}
		})}
	})
	return amending(func(resp *kmsg.OffsetDeleteResponse) {
		if resp.ErrorCode == 0 {
			resp.Topics = append(resp.Topics, refusals...)
		}
	})
}

// The first versions of OffsetFetch with these things.
const offsetFetchWithGroupError, offsetFetchBatched = 2, 8

func noOffsets[Answer kmsg.OffsetFetchResponseTopicPartition | kmsg.OffsetFetchResponseGroupTopicPartition](partitions []int32, err error) []Answer {
	return each(partitions, func(index int32) Answer {
		return Answer(kmsg.OffsetFetchResponseTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: apierr.Code(err)})
	})
}

// offsetFetch refuses a topic that was named, and hides one that was not.
func (a access) offsetFetch(req *kmsg.OffsetFetchRequest) verdict {
	if req.Version >= offsetFetchBatched {
		return a.offsetFetchOfGroups(req)
	}
	whole := a.require(opDescribe, aGroup(req.Group))
	if whole != nil && req.Version >= offsetFetchWithGroupError {
		return verdict{refusal: refuseWhole(req, whole)}
	}
	refusals := sift(&req.Topics, func(t kmsg.OffsetFetchRequestTopic) error {
		return a.requireAfter(whole, opDescribe, t.Topic)
	}, func(t kmsg.OffsetFetchRequestTopic, err error) kmsg.OffsetFetchResponseTopic {
		return kmsg.OffsetFetchResponseTopic{Topic: t.Topic, Partitions: noOffsets[kmsg.OffsetFetchResponseTopicPartition](t.Partitions, err)}
	})
	if whole != nil {
		return verdict{refusal: &kmsg.OffsetFetchResponse{Topics: refusals}}
	}
	return amending(func(resp *kmsg.OffsetFetchResponse) {
		if req.Topics == nil {
			resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.OffsetFetchResponseTopic) bool { return !a.has(opDescribe, aTopic(t.Topic)) })
		}
		if resp.ErrorCode == 0 {
			resp.Topics = append(resp.Topics, refusals...)
		}
	})
}

func (a access) offsetFetchOfGroups(req *kmsg.OffsetFetchRequest) verdict {
	refusedGroups := sift(&req.Groups, func(g kmsg.OffsetFetchRequestGroup) error {
		return a.require(opDescribe, aGroup(g.Group))
	}, func(g kmsg.OffsetFetchRequestGroup, err error) kmsg.OffsetFetchResponseGroup {
		return kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: apierr.Code(err)}
	})
	refusedTopics := make([][]kmsg.OffsetFetchResponseGroupTopic, len(req.Groups))
	for i := range req.Groups {
		refusedTopics[i] = sift(&req.Groups[i].Topics, func(t kmsg.OffsetFetchRequestGroupTopic) error {
			return a.require(opDescribe, aTopic(t.Topic))
		}, func(t kmsg.OffsetFetchRequestGroupTopic, err error) kmsg.OffsetFetchResponseGroupTopic {
			return kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, Partitions: noOffsets[kmsg.OffsetFetchResponseGroupTopicPartition](t.Partitions, err)}
		})
	}
	return amending(func(resp *kmsg.OffsetFetchResponse) {
		// The coordinator answers the groups one for one.
		for i := range resp.Groups {
			g := &resp.Groups[i]
			if req.Groups[i].Topics == nil {
				g.Topics = slices.DeleteFunc(g.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return !a.has(opDescribe, aTopic(t.Topic)) })
			}
			if g.ErrorCode == 0 {
				g.Topics = append(g.Topics, refusedTopics[i]...)
			}
		}
		resp.Groups = append(resp.Groups, refusedGroups...)
	})
}

func (a access) describeGroups(req *kmsg.DescribeGroupsRequest) verdict {
	refusals := sift(&req.Groups, func(id string) error {
		return a.require(opDescribe, aGroup(id))
	}, func(id string, err error) kmsg.DescribeGroupsResponseGroup {
		answer := kmsg.NewDescribeGroupsResponseGroup()
		answer.Group, answer.ErrorCode = id, apierr.Code(err)
		return answer
	})
	return amending(func(resp *kmsg.DescribeGroupsResponse) {
		for i := range resp.Groups {
			if g := &resp.Groups[i]; req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
				g.AuthorizedOperations = int32(a.operations(aGroup(g.Group)))
			}
		}
		resp.Groups = append(resp.Groups, refusals...)
	})
}

func (a access) listGroups(*kmsg.ListGroupsRequest) verdict {
	if a.has(opDescribe, theCluster) {
		return verdict{}
	}
	return amending(func(resp *kmsg.ListGroupsResponse) {
		resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !a.has(opDescribe, aGroup(g.Group)) })
	})
}

func (a access) deleteGroups(req *kmsg.DeleteGroupsRequest) verdict {
	refusals := sift(&req.Groups, func(id string) error {
		return a.require(opDelete, aGroup(id))
	}, func(id string, err error) kmsg.DeleteGroupsResponseGroup {
		return kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: apierr.Code(err)}
	})
	return appending(refusals, func(resp *kmsg.DeleteGroupsResponse) *[]kmsg.DeleteGroupsResponseGroup { return &resp.Groups })
}

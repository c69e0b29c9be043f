package protocol

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file corrects kmsg wherever it differs from Kafka 3.9.

// From v4, StopReplica has a flag between the controller's id and its epoch.
// kmsg expects it after the epoch.
const (
	stopReplicaFlagVersion = 4
	stopReplicaFlagAt      = 4
)

// Versions from which a tagged field exists. kmsg writes it in any flexible
// version, and Java rejects a message that has it in an earlier one.
const (
	fetchReplicaStateVersion = 15
	fetchEndpointsVersion    = 16
	produceLeaderHintVersion = 10
)

// fixDecodedRequest corrects a request that kmsg decoded from body.
func fixDecodedRequest(req kmsg.Request, body []byte) {
	switch req := req.(type) {
	case *kmsg.FetchRequest:
		if req.Version >= fetchReplicaStateVersion {
			req.ReplicaID = req.ReplicaState.ID
		} else {
			req.ReplicaState = kmsg.NewFetchRequestReplicaState()
			req.ReplicaState.ID = req.ReplicaID
		}
	case *kmsg.MetadataRequest:
		if req.Version < 4 {
			req.AllowAutoTopicCreation = true
		}
		if req.Version == 0 && len(req.Topics) == 0 {
			req.Topics = nil
		}
	case *kmsg.StopReplicaRequest:
		if req.Version >= stopReplicaFlagVersion {
			req.IsKRaftController = body[stopReplicaFlagAt] != 0
			req.ControllerEpoch = int32(binary.BigEndian.Uint32(body[stopReplicaFlagAt+1:]))
		}
	case *kmsg.JoinGroupRequest:
		if req.Version == 0 {
			req.RebalanceTimeoutMillis = req.SessionTimeoutMillis
		}
	}
}

// appendRequestBody encodes req as Kafka would, and leaves req unchanged.
func appendRequestBody(dst []byte, req kmsg.Request) []byte {
	switch req := req.(type) {
	case *kmsg.FetchRequest:
		return appendFetchRequestBody(dst, *req)
	case *kmsg.StopReplicaRequest:
		start := len(dst)
		dst = req.AppendTo(dst)
		if req.Version >= stopReplicaFlagVersion {
			flagAndEpoch := dst[start+stopReplicaFlagAt:]
			flagAndEpoch[0] = flagAndEpoch[4]
			binary.BigEndian.PutUint32(flagAndEpoch[1:], uint32(req.ControllerEpoch))
		}
		return dst
	}
	return req.AppendTo(dst)
}

// appendFetchRequestBody takes the replica id from either of its two fields,
// and puts it in the one that the version has.
func appendFetchRequestBody(dst []byte, req kmsg.FetchRequest) []byte {
	if req.ReplicaID == -1 {
		req.ReplicaID = req.ReplicaState.ID
	}
	if req.Version < fetchReplicaStateVersion {
		req.ReplicaState = kmsg.NewFetchRequestReplicaState()
	} else if req.ReplicaState.ID == -1 {
		req.ReplicaState.ID = req.ReplicaID
	}
	return req.AppendTo(dst)
}

// dropLeaderHints removes what a Produce response may only carry in later
// versions.
func dropLeaderHints(resp *kmsg.ProduceResponse) {
	resp.Brokers = nil
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			t.Partitions[i].CurrentLeader = kmsg.NewProduceResponseTopicPartitionCurrentLeader()
		}
	}
}

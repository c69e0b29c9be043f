package server

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/security/quota"
)

// mostForWaiting caps the charge for a request that spends its time waiting,
// on replicas, ZooKeeper or other clients. Go cannot tell how long a goroutine
// has run, only how long it has taken.
const mostForWaiting = 250 * time.Microsecond

// meter returns nil if the sender has no such quota.
func (s *Server) meter(call call, kind quota.Kind) *quota.Meter {
	if call.began.IsZero() {
		return nil
	}
	return s.quotas.Meter(kind, call.conn.Principal, call.ClientID)
}

// chargeTime charges the request quota for the call so far.
func (s *Server) chargeTime(call call) time.Duration {
	meter := s.meter(call, quota.Request)
	if meter == nil {
		return 0
	}
	took := time.Since(call.began)
	if !onlyComputes(call.Key) {
		took = min(took, mostForWaiting)
	}
	return meter.Charge(took.Seconds())
}

func onlyComputes(api kmsg.Key) bool {
	switch api {
	case kmsg.Produce, kmsg.Metadata, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.DescribeProducers, kmsg.DescribeLogDirs,
		kmsg.DescribeACLs, kmsg.DescribeClientQuotas:
		return true
	default:
		return false
	}
}

// isBetweenBrokers reports whether a request is spared the request quota, once
// it has been authorised.
func isBetweenBrokers(request kmsg.Request) bool {
	switch req := request.(type) {
	case *kmsg.LeaderAndISRRequest, *kmsg.StopReplicaRequest, *kmsg.UpdateMetadataRequest, *kmsg.ControlledShutdownRequest,
		*kmsg.AlterPartitionRequest, *kmsg.AllocateProducerIDsRequest, *kmsg.WriteTxnMarkersRequest:
		return true
	case *kmsg.AddPartitionsToTxnRequest:
		return req.Version >= addPartitionsFromBrokers
	}
	return false
}

// throttle answers at once, saying how long the client should keep quiet, and
// reads nothing from it for that long (KIP-219).
func throttle(call call, resp kmsg.Response, span time.Duration) {
	if span < time.Millisecond {
		return
	}
	call.conn.Mute(span)
	if resp, ok := resp.(kmsg.SetThrottleResponse); ok {
		resp.SetThrottle(int32(span.Milliseconds()))
	}
}

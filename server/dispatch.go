package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/group"
	"github.com/klamm-mq/klamm/protocol"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

// call is the circumstances of one request.
type call struct {
	protocol.RequestHeader
	// ctx ends when the connection fails or the broker closes.
	ctx  context.Context
	conn *transport.Conn
	// frameBytes and began are for quotas. While there are none, began is zero.
	frameBytes int
	began      time.Time
	verdict    verdict
}

// handle serves one frame. An error closes its connection, and no other.
func (s *Server) handle(ctx context.Context, conn *transport.Conn, frame []byte) error {
	call := call{ctx: ctx, conn: conn, frameBytes: len(frame)}
	header, request, err := protocol.DecodeRequestIf(frame, func(h protocol.RequestHeader, elements int) error {
		return s.reserveToDecode(conn, h.Key, len(frame), elements)
	})
	newerClient := header.Key == kmsg.ApiVersions && errors.Is(err, kerr.UnsupportedVersion)
	if err != nil && !newerClient {
		return err
	}
	call.RequestHeader = header
	if awaitsWelcome(header.Key) {
		if err := s.welcome.wait(ctx, conn); err != nil {
			return err
		}
	}
	if req, ok := request.(*kmsg.ProduceRequest); ok {
		s.begin(&call, req)
		return s.produce(call, req)
	}

	out, err := conn.Drain()
	if err != nil {
		return err
	}
	s.begin(&call, request)
	began := time.Now()
	var resp kmsg.Response
	switch req := request.(type) {
	case *kmsg.FetchRequest:
		return s.fetch(call, req, out)
	case nil:
		resp, header.Version = apiVersionsTooNew(), 0
	default:
		if resp, err = s.answerWithinLimits(call, req); err != nil {
			return err
		}
	}
	s.traffic.RequestCompleted(header.Key, began)
	resp.SetVersion(header.Version)
	out.Buffer = protocol.AppendResponse(out.Begin(), header.CorrelationID, resp)
	return out.Flush()
}

// begin takes out of a request what its sender may not ask.
func (s *Server) begin(call *call, req kmsg.Request) {
	if s.quotas.Any() {
		call.began = time.Now()
	}
	if s.acls != nil && req != nil {
		call.verdict = rules[call.Key](s.access(*call), req)
	}
}

// answerWithinLimits applies ACLs, the memory budget and the request quota.
func (s *Server) answerWithinLimits(call call, req kmsg.Request) (kmsg.Response, error) {
	if refusal := call.verdict.refusal; refusal != nil {
		throttle(call, refusal, s.chargeTime(call))
		return refusal, nil
	}
	if err := s.reserveToAnswer(call, req); err != nil {
		return nil, err
	}
	if waitsForOthers(call.Key) {
		call.conn.Park()
		defer call.conn.Unpark()
	}
	resp, err := s.answer(call, req)
	if err != nil {
		return nil, err
	}
	call.verdict.applyTo(resp)
	if !isBetweenBrokers(req) {
		throttle(call, resp, s.chargeTime(call))
	}
	return resp, nil
}

// answer finds the part of the broker that serves a request.
func (s *Server) answer(call call, request kmsg.Request) (kmsg.Response, error) {
	ctx := call.ctx
	switch req := request.(type) {
	case *kmsg.LeaderAndISRRequest, *kmsg.StopReplicaRequest, *kmsg.UpdateMetadataRequest:
		return s.obey(call, req)

	case *kmsg.ApiVersionsRequest:
		return apiVersions(req), nil
	case *kmsg.MetadataRequest:
		return s.describeMetadata(call, req), nil
	case *kmsg.DescribeClusterRequest:
		return s.describeCluster(call, req), nil
	case *kmsg.FindCoordinatorRequest:
		return s.findCoordinator(call, req), nil

	case *kmsg.SASLHandshakeRequest:
		return handshakeOutOfTurn(), nil
	case *kmsg.SASLAuthenticateRequest:
		return authenticateOutOfTurn(), nil
	case *kmsg.DescribeUserSCRAMCredentialsRequest:
		return s.users.Describe(ctx, req), nil
	case *kmsg.AlterUserSCRAMCredentialsRequest:
		return s.alterUserSCRAMCredentials(ctx, req), nil

	case *kmsg.ListOffsetsRequest:
		return s.replicas.ListOffsets(req), nil
	case *kmsg.OffsetForLeaderEpochRequest:
		return s.replicas.OffsetForLeaderEpoch(req), nil
	case *kmsg.DeleteRecordsRequest:
		return s.replicas.DeleteRecords(ctx, req), nil
	case *kmsg.DescribeProducersRequest:
		return s.describeProducers(req), nil
	case *kmsg.WriteTxnMarkersRequest:
		return s.writeTxnMarkers(ctx, req), nil
	case *kmsg.DescribeLogDirsRequest:
		return s.annotateLogDirs(ctx, req, s.describeLogDirs(req)), nil
	case *kmsg.AlterReplicaLogDirsRequest:
		return s.alterReplicaLogDirs(req), nil

	case *kmsg.DescribeConfigsRequest:
		return s.configs.DescribeConfigs(ctx, req), nil
	case *kmsg.AlterConfigsRequest:
		return s.configs.AlterConfigs(ctx, req), nil
	case *kmsg.IncrementalAlterConfigsRequest:
		return s.configs.IncrementalAlterConfigs(ctx, req), nil

	case *kmsg.DescribeACLsRequest:
		return s.acls.DescribeACLs(req), nil
	case *kmsg.CreateACLsRequest:
		return s.acls.CreateACLs(ctx, req), nil
	case *kmsg.DeleteACLsRequest:
		return s.acls.DeleteACLs(ctx, req), nil
	case *kmsg.DescribeClientQuotasRequest:
		return s.quotas.DescribeClientQuotas(req), nil
	case *kmsg.AlterClientQuotasRequest:
		return s.quotas.AlterClientQuotas(ctx, req), nil

	case *kmsg.CreateTopicsRequest:
		return s.controller.CreateTopics(ctx, req), nil
	case *kmsg.DeleteTopicsRequest:
		return s.controller.DeleteTopics(ctx, req), nil
	case *kmsg.CreatePartitionsRequest:
		return s.controller.CreatePartitions(ctx, req), nil
	case *kmsg.ElectLeadersRequest:
		return s.controller.ElectLeaders(ctx, req), nil
	case *kmsg.AlterPartitionAssignmentsRequest:
		return s.controller.AlterPartitionAssignments(ctx, req), nil
	case *kmsg.ListPartitionReassignmentsRequest:
		return s.controller.ListPartitionReassignments(ctx, req), nil
	case *kmsg.AlterPartitionRequest:
		return s.controller.AlterPartition(ctx, req), nil
	case *kmsg.ControlledShutdownRequest:
		return s.controller.ControlledShutdown(ctx, req), nil
	case *kmsg.AllocateProducerIDsRequest:
		return s.controller.AllocateProducerIDs(ctx, req), nil

	case *kmsg.JoinGroupRequest:
		return s.groups.JoinGroup(ctx, req, group.Client{ID: call.ClientID, Host: "/" + call.conn.From.String()}), nil
	case *kmsg.SyncGroupRequest:
		return s.groups.SyncGroup(ctx, req), nil
	case *kmsg.HeartbeatRequest:
		return s.groups.Heartbeat(ctx, req), nil
	case *kmsg.LeaveGroupRequest:
		return s.groups.LeaveGroup(ctx, req), nil
	case *kmsg.OffsetCommitRequest:
		return s.groups.OffsetCommit(ctx, req), nil
	case *kmsg.TxnOffsetCommitRequest:
		return s.groups.TxnOffsetCommit(ctx, req), nil
	case *kmsg.OffsetFetchRequest:
		return s.groups.OffsetFetch(ctx, req), nil
	case *kmsg.OffsetDeleteRequest:
		return s.groups.OffsetDelete(ctx, req), nil
	case *kmsg.DescribeGroupsRequest:
		return s.groups.DescribeGroups(ctx, req), nil
	case *kmsg.ListGroupsRequest:
		return s.groups.ListGroups(ctx, req), nil
	case *kmsg.DeleteGroupsRequest:
		return s.groups.DeleteGroups(ctx, req), nil

	case *kmsg.InitProducerIDRequest:
		return s.transactions.InitProducerID(ctx, req), nil
	case *kmsg.AddPartitionsToTxnRequest:
		return s.transactions.AddPartitionsToTxn(ctx, req), nil
	case *kmsg.AddOffsetsToTxnRequest:
		return s.transactions.AddOffsetsToTxn(ctx, req), nil
	case *kmsg.EndTxnRequest:
		return s.transactions.EndTxn(ctx, req), nil
	case *kmsg.DescribeTransactionsRequest:
		return s.transactions.DescribeTransactions(ctx, req), nil
	case *kmsg.ListTransactionsRequest:
		return s.transactions.ListTransactions(ctx, req), nil
	}
	return nil, fmt.Errorf("%s is advertised but has no handler", call.Key.Name())
}

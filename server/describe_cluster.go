package server

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/apierr"
)

const endpointBrokers, endpointControllers = 1, 2

func (s *Server) describeCluster(call call, req *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	resp := kmsg.NewPtrDescribeClusterResponse()
	if req.EndpointType != endpointBrokers {
		err := apierr.New(kerr.UnsupportedEndpointType, "there is no endpoint type %d", req.EndpointType)
		if req.EndpointType == endpointControllers {
			err = apierr.New(kerr.MismatchedEndpointType, "this is a broker, and its cluster has no KRaft controllers")
		}
		resp.ErrorCode, resp.ErrorMessage = apierr.Code(err), apierr.Message(err)
		return resp
	}
	resp.ClusterID = s.clusterID
	controller := s.metadata.Snapshot().ControllerID()
	for _, n := range s.nodes(call.conn.Listener) {
		resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: n.id, Host: n.host, Port: n.port, Rack: n.rack})
		if n.id == controller {
			resp.ControllerID = controller
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = s.access(call).clusterOperations()
	}
	return resp
}

package server

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func metadataRequest(names ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Version = 12
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func (raw *rawClient) describe(name string) kmsg.MetadataResponseTopic {
	raw.t.Helper()
	return roundTrip[*kmsg.MetadataResponse](raw, metadataRequest(name)).Topics[0]
}

func (raw *rawClient) autoCreate(name string) kmsg.MetadataResponseTopic {
	raw.t.Helper()
	req := metadataRequest(name)
	req.AllowAutoTopicCreation = true
	for {
		// On a busy machine, creation may outlast one request's wait.
		if answer := roundTrip[*kmsg.MetadataResponse](raw, req).Topics[0]; answer.ErrorCode != kerr.LeaderNotAvailable.Code {
			return answer
		}
	}
}

func (raw *rawClient) findCoordinator(kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	raw.t.Helper()
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.Version, req.CoordinatorType, req.CoordinatorKeys = 4, kind, []string{key}
	for {
		answer := roundTrip[*kmsg.FindCoordinatorResponse](raw, req).Coordinators[0]
		if answer.ErrorMessage == nil || !strings.Contains(*answer.ErrorMessage, "is being created") {
			return answer
		}
	}
}

func TestATopicIsAutoCreatedOnlyIfClientAndBrokerAllowIt(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t, "num.partitions=3")))
	wantCode(t, raw.describe("orders").ErrorCode, kerr.UnknownTopicOrPartition)
	wantCode(t, raw.autoCreate("no/slashes").ErrorCode, kerr.InvalidTopicException)
	created := raw.autoCreate("orders")
	wantCode(t, created.ErrorCode, nil)
	equal(t, "partitions", len(created.Partitions), 3)
	equal(t, "the first offset", raw.append("orders", plainBatch("a")), 0)

	strict := connect(t, startBroker(t, testOptions(t, "auto.create.topics.enable=false")))
	wantCode(t, strict.autoCreate("orders").ErrorCode, kerr.UnknownTopicOrPartition)
	wantCode(t, strict.findCoordinator(groupKey, "readers").ErrorCode, nil)
}

func TestATopicThatCannotBeCreatedSaysWhy(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t, "default.replication.factor=2", "offsets.topic.replication.factor=3")))
	wantCode(t, raw.autoCreate("orders").ErrorCode, kerr.InvalidReplicationFactor)
	answer := raw.findCoordinator(groupKey, "readers")
	wantCode(t, answer.ErrorCode, kerr.CoordinatorNotAvailable)
	equal(t, "the coordinator", answer.NodeID, -1)
	if message := *answer.ErrorMessage; !strings.Contains(message, "__consumer_offsets") || !strings.Contains(message, "3") {
		t.Errorf("message = %q, want the topic and its replication factor", message)
	}
	wantCode(t, raw.findCoordinator(9, "readers").ErrorCode, kerr.InvalidRequest)
}

func TestMetadataFindsTopicsByID(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t)))
	raw.createTopic("orders", 1)
	req := metadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{TopicID: raw.describe("orders").TopicID}, {TopicID: [16]byte{9}}}
	topics := roundTrip[*kmsg.MetadataResponse](raw, req).Topics
	equal(t, "the name", *topics[0].Topic, "orders")
	wantCode(t, topics[1].ErrorCode, kerr.UnknownTopicID)

	req.Version = 11
	wantCode(t, roundTrip[*kmsg.MetadataResponse](raw, req).Topics[0].ErrorCode, kerr.InvalidRequest)
}

func TestMetadataGivesTheAdvertisedAddressesOfTheClientsListener(t *testing.T) {
	s := startBroker(t, testOptions(t, "broker.id=7", "broker.rack=r1",
		"listeners=OUTSIDE://127.0.0.1:0,INSIDE://127.0.0.1:0", "advertised.listeners=OUTSIDE://localhost:0,INSIDE://127.0.0.1:0",
		"listener.security.protocol.map=OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT", "inter.broker.listener.name=INSIDE"))
	raw := connect(t, s)
	cluster := roundTrip[*kmsg.DescribeClusterResponse](raw, kmsg.NewPtrDescribeClusterRequest())
	equal(t, "the controller", cluster.ControllerID, 7)
	equal(t, "the cluster id", cluster.ClusterID, *roundTrip[*kmsg.MetadataResponse](raw, metadataRequest()).ClusterID)
	equal(t, "the host", cluster.Brokers[0].Host, "localhost")
	equal(t, "the rack", *cluster.Brokers[0].Rack, "r1")
	equal(t, "the coordinator's port", raw.findCoordinator(transactionKey, "tx").Port, s.advertised[0].Port)
}

package server

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestARequestTooLargeForTheBrokersMemoryClosesItsConnection(t *testing.T) {
	s := startBroker(t, testOptions(t, "klamm.memory.limit.bytes=67108864"))
	const maxDuplicates = 16
	for _, frame := range [][]byte{
		frameOf(metadataRequest(slices.Repeat([]string{""}, 40_000)...), 1),
		frameOf(produceRequest("orders", make([]byte, 8<<20)), 1)[:100],
		frameOf(&kmsg.DescribeGroupsRequest{Groups: slices.Repeat([]string{"large"}, maxDuplicates+2)}, 1),
	} {
		raw := connect(t, s)
		_, err := raw.Write(frame)
		must(t, err)
		raw.wantClosed()
	}
	equal(t, "topics", len(roundTrip[*kmsg.MetadataResponse](connect(t, s), metadataRequest(slices.Repeat([]string{""}, 20_000)...)).Topics), 1)
}

func TestFetchSessionsShareABoundOnMemory(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t, "klamm.memory.limit.bytes=67108864")))
	// Each of these sessions takes 3 of the 4 MiB.
	large := func(id, epoch, replica int32) *kmsg.FetchRequest {
		req := fetchRequest(strings.Repeat("x", 30_000), 0)
		req.SessionID, req.SessionEpoch, req.ReplicaID = id, epoch, replica
		for i := range int32(100) {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.FetchRequestTopicPartition{Partition: 100*epoch + i})
		}
		return req
	}
	session := func(req *kmsg.FetchRequest) int32 { return roundTrip[*kmsg.FetchResponse](raw, req).SessionID }
	first := session(large(0, 0, -1))
	equal(t, "the first has a session", first != 0, true)
	equal(t, "the second's session", session(large(0, 0, -1)), 0)
	equal(t, "the first's, once it grows", session(large(first, 1, -1)), 0)
	equal(t, "the second has one now", session(large(0, 0, -1)) != 0, true)
	equal(t, "a follower has one besides", session(large(0, 0, 7)) != 0, true)
}

func TestATopicsNameCannotLeaveTheLogDirectoryOrItsZnode(t *testing.T) {
	outside := t.TempDir()
	s := startBroker(t, testOptions(t, "log.dirs="+filepath.Join(outside, "logs")))
	victim := filepath.Join(outside, "victim-0")
	must(t, os.Mkdir(victim, 0o700))
	raw := connect(t, s)
	for _, name := range []string{"../victim", "../escaped", victim[:len(victim)-2], "..", "../brokers/<default>", "a/b", "a\x00"} {
		state := kmsg.LeaderAndISRRequestTopicPartition{Leader: s.id, ISR: []int32{s.id}, Replicas: []int32{s.id}, IsNew: true}
		lead := &kmsg.LeaderAndISRRequest{Version: 4, ControllerEpoch: math.MaxInt32, BrokerEpoch: s.member.Epoch()}
		lead.TopicStates = []kmsg.LeaderAndISRRequestTopicState{{Topic: name, PartitionStates: []kmsg.LeaderAndISRRequestTopicPartition{state}}}
		wantCode(t, roundTrip[*kmsg.LeaderAndISRResponse](raw, lead).Partitions[0].ErrorCode, kerr.InvalidTopicException)

		stop := &kmsg.StopReplicaRequest{Version: 2, ControllerEpoch: math.MaxInt32, BrokerEpoch: s.member.Epoch(), DeletePartitions: true}
		stop.Topics = []kmsg.StopReplicaRequestTopic{{Topic: name, Partitions: []int32{0}}}
		wantCode(t, roundTrip[*kmsg.StopReplicaResponse](raw, stop).ErrorCode, nil)

		create := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: 1, ReplicationFactor: 1}}}
		wantCode(t, roundTrip[*kmsg.CreateTopicsResponse](raw, create).Topics[0].ErrorCode, kerr.InvalidTopicException)
		wantCode(t, roundTrip[*kmsg.DeleteTopicsResponse](raw, &kmsg.DeleteTopicsRequest{TopicNames: []string{name}}).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
		alter := &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name}}}
		equal(t, "its settings were altered", roundTrip[*kmsg.AlterConfigsResponse](raw, alter).Resources[0].ErrorCode == 0, false)
	}
	beside, err := filepath.Glob(filepath.Join(outside, "*"))
	must(t, err)
	equal(t, "beside the logs", strings.Join(beside, " "), filepath.Join(outside, "logs")+" "+victim)
}

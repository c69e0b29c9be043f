package protocol

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// api describes the requests of one key that we serve.
type api struct {
	maxVersion int16 // every version from 0 to this one is served
	limits     limits
	layout     layout
}

// limits bound what one request can make its decoder allocate: kmsg spends up
// to 200 bytes on an element that takes two on the wire.
type limits struct {
	bytes    int // in the frame, without its length prefix
	elements int // in all of its arrays together, lists of replicas aside
}

// A request may name 200,000 partitions, each in a topic of its own with the
// longest name. Only the broker's own settings limit the bytes of Produce.
var (
	smallLimits   = limits{bytes: 256 << 10, elements: 1 << 12}
	recordsLimits = limits{bytes: math.MaxInt32, elements: 1 << 17}
	clientLimits  = limits{bytes: 64 << 20, elements: 1 << 19}
	groupLimits   = limits{bytes: 128 << 20, elements: 1 << 17}
	controlLimits = limits{bytes: 128 << 20, elements: 1 << 20}
)

// apis is the one table of what we serve. It feeds both ApiVersions and the
// decoder.
var apis = [...]api{
	kmsg.Produce: {11, recordsLimits, layout{text.from(3), i16, i32, structs(text, structs(i32, blob))}},
	kmsg.Fetch: {17, clientLimits, layout{
		i32.upTo(14), i32, i32, i32.from(3), i8.from(4), i32.from(7), i32.from(7),
		structs(text.upTo(12), uuid.from(13), structs(i32, i32.from(9), i64, i32.from(12), i64.from(5), i32)),
		structs(text.upTo(12), uuid.from(13), list(i32)).from(7),
		text.from(11),
	}},
	kmsg.ListOffsets: {9, clientLimits, layout{i32, i8.from(2), structs(text, structs(i32, i32.from(4), i64, i32.upTo(0)))}},
	kmsg.Metadata:    {12, clientLimits, layout{structs(uuid.from(10), text), i8.from(4), i8.from(8).upTo(10), i8.from(8)}},
	kmsg.LeaderAndISR: {7, controlLimits, layout{
		i32, i8.from(7), i32, i64.from(2), i8.from(5),
		structs(text, i32, i32, i32, i32, brokerIDs, i32, brokerIDs, i8.from(1)).upTo(1),
		structs(text, uuid.from(5), structs(i32, i32, i32, i32, brokerIDs, i32, brokerIDs, brokerIDs.from(3), brokerIDs.from(3), i8, i8.from(6))).from(2),
		structs(i32, text, i32),
	}},
	kmsg.StopReplica: {4, controlLimits, layout{
		i32, i8.from(4), i32, i64.from(1), i8.upTo(2),
		structs(text, i32).upTo(0),
		structs(text, list(i32)).from(1).upTo(2),
		structs(text, structs(i32, i32, i8)).from(3),
	}},
	kmsg.UpdateMetadata: {8, controlLimits, layout{
		i32, i8.from(8), i32, i64.from(5),
		structs(text, i32, i32, i32, i32, brokerIDs, i32, brokerIDs, brokerIDs.from(4)).upTo(4),
		structs(text, uuid.from(7), structs(i32, i32, i32, i32, brokerIDs, i32, brokerIDs, brokerIDs)).from(5),
		structs(i32, text.upTo(0), i32.upTo(0), structs(i32, text, text.from(3), i16).from(1), text.from(2)),
	}},
	kmsg.ControlledShutdown: {3, smallLimits, layout{i32, i64.from(2)}},
	kmsg.OffsetCommit: {9, clientLimits, layout{
		text, i32.from(1), text.from(1), text.from(7), i64.from(2).upTo(4),
		structs(text, structs(i32, i64, i32.from(6), i64.from(1).upTo(1), text)),
	}},
	kmsg.OffsetFetch: {9, clientLimits, layout{
		text.upTo(7),
		structs(text, list(i32)).upTo(7),
		structs(text, text.from(9), i32.from(9), structs(text, list(i32))).from(8),
		i8.from(7),
	}},
	kmsg.FindCoordinator: {6, clientLimits, layout{text.upTo(3), i8.from(1), list(text).from(4)}},
	kmsg.JoinGroup: {9, groupLimits, layout{
		text, i32, i32.from(1), text, text.from(5), text,
		structs(text, blob),
		text.from(8),
	}},
	kmsg.Heartbeat:  {4, smallLimits, layout{text, i32, text, text.from(3)}},
	kmsg.LeaveGroup: {5, clientLimits, layout{text, text.upTo(2), structs(text, text, text.from(5)).from(3)}},
	kmsg.SyncGroup: {5, groupLimits, layout{
		text, i32, text, text.from(3), text.from(5), text.from(5),
		structs(text, blob),
	}},
	kmsg.DescribeGroups: {5, clientLimits, layout{list(text), i8.from(3)}},
	kmsg.ListGroups:     {5, smallLimits, layout{list(text).from(4), list(text).from(5)}},
	kmsg.ApiVersions:    {4, smallLimits, layout{text.from(3), text.from(3)}},
	kmsg.CreateTopics: {7, clientLimits, layout{
		structs(text, i32, i16, structs(i32, brokerIDs), structs(text, text)),
		i32, i8.from(1),
	}},
	kmsg.DeleteTopics:         {6, clientLimits, layout{structs(text, uuid).from(6), list(text).upTo(5), i32}},
	kmsg.DeleteRecords:        {2, clientLimits, layout{structs(text, structs(i32, i64)), i32}},
	kmsg.InitProducerID:       {5, smallLimits, layout{text, i32, i64.from(3), i16.from(3)}},
	kmsg.OffsetForLeaderEpoch: {4, clientLimits, layout{i32.from(3), structs(text, structs(i32, i32.from(2), i32))}},
	kmsg.AddPartitionsToTxn: {5, clientLimits, layout{
		structs(text, i64, i16, i8, structs(text, list(i32))).from(4),
		text.upTo(3), i64.upTo(3), i16.upTo(3),
		structs(text, list(i32)).upTo(3),
	}},
	kmsg.AddOffsetsToTxn: {4, smallLimits, layout{text, i64, i16, text}},
	kmsg.EndTxn:          {4, smallLimits, layout{text, i64, i16, i8}},
	kmsg.WriteTxnMarkers: {1, controlLimits, layout{structs(i64, i16, i8, structs(text, list(i32)), i32)}},
	kmsg.TxnOffsetCommit: {4, clientLimits, layout{
		text, text, i64, i16, i32.from(3), text.from(3), text.from(3),
		structs(text, structs(i32, i64, i32.from(2), text)),
	}},
	kmsg.DescribeConfigs:            {4, clientLimits, layout{structs(i8, text, list(text)), i8.from(1), i8.from(3)}},
	kmsg.AlterConfigs:               {2, clientLimits, layout{structs(i8, text, structs(text, text)), i8}},
	kmsg.AlterReplicaLogDirs:        {2, clientLimits, layout{structs(text, structs(text, list(i32)))}},
	kmsg.DescribeLogDirs:            {4, clientLimits, layout{structs(text, list(i32))}},
	kmsg.CreatePartitions:           {3, clientLimits, layout{structs(text, i32, structs(brokerIDs)), i32, i8}},
	kmsg.DeleteGroups:               {2, clientLimits, layout{list(text)}},
	kmsg.ElectLeaders:               {2, clientLimits, layout{i8.from(1), structs(text, list(i32)), i32}},
	kmsg.IncrementalAlterConfigs:    {1, clientLimits, layout{structs(i8, text, structs(text, i8, text)), i8}},
	kmsg.AlterPartitionAssignments:  {0, clientLimits, layout{i32, structs(text, structs(i32, brokerIDs))}},
	kmsg.ListPartitionReassignments: {0, clientLimits, layout{i32, structs(text, list(i32))}},
	kmsg.OffsetDelete:               {0, clientLimits, layout{text, structs(text, structs(i32))}},
	kmsg.AlterPartition: {3, controlLimits, layout{
		i32, i64,
		structs(text.upTo(1), uuid.from(2), structs(i32, i32, brokerIDs.upTo(2), structs(i32, i64).from(3), i8.from(1), i32)),
	}},
	kmsg.DescribeCluster:      {1, smallLimits, layout{i8, i8.from(1)}},
	kmsg.DescribeProducers:    {0, clientLimits, layout{structs(text, list(i32))}},
	kmsg.DescribeTransactions: {0, clientLimits, layout{list(text)}},
	kmsg.ListTransactions:     {1, clientLimits, layout{list(text), list(i64), i64.from(1)}},
	kmsg.AllocateProducerIDs:  {0, smallLimits, layout{i32, i64}},

	kmsg.DescribeACLs:         {3, smallLimits, layout{i8, text, i8.from(1), text, text, i8, i8}},
	kmsg.CreateACLs:           {3, clientLimits, layout{structs(i8, text, i8.from(1), text, text, i8, i8)}},
	kmsg.DeleteACLs:           {3, clientLimits, layout{structs(i8, text, i8.from(1), text, text, i8, i8)}},
	kmsg.DescribeClientQuotas: {1, smallLimits, layout{structs(text, i8, text), i8}},
	kmsg.AlterClientQuotas:    {1, clientLimits, layout{structs(structs(text, text), structs(text, i64, i8)), i8}},

	kmsg.SASLHandshake:                {1, smallLimits, layout{text}},
	kmsg.SASLAuthenticate:             {2, smallLimits, layout{blob}},
	kmsg.DescribeUserSCRAMCredentials: {0, clientLimits, layout{structs(text)}},
	kmsg.AlterUserSCRAMCredentials:    {0, clientLimits, layout{structs(text, i8), structs(text, i8, i32, blob, blob)}},
}

func lookUp(key kmsg.Key) (*api, bool) {
	if key < 0 || int(key) >= len(apis) || apis[key].layout == nil {
		return nil, false
	}
	return &apis[key], true
}

// Versions returns the APIs that we serve and their versions, ordered by key.
func Versions() []kmsg.ApiVersionsResponseApiKey {
	versions := make([]kmsg.ApiVersionsResponseApiKey, 0, len(apis))
	for key := range kmsg.Key(len(apis)) {
		if api, ok := lookUp(key); ok {
			v := kmsg.NewApiVersionsResponseApiKey()
			v.ApiKey, v.MaxVersion = key.Int16(), api.maxVersion
			versions = append(versions, v)
		}
	}
	return versions
}

// MaxRequestBytes returns the size of the largest frame that DecodeRequest
// accepts for an API, or 0 if we do not serve it. With it, a server can refuse
// a frame after reading only its length and key.
func MaxRequestBytes(key kmsg.Key) int {
	if api, ok := lookUp(key); ok {
		return api.limits.bytes
	}
	return 0
}

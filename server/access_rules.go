package server

import "github.com/twmb/franz-go/pkg/kmsg"

// rules says what each API demands of its sender, when the broker has an
// authorizer. Every API that is served has a row.
var rules = map[kmsg.Key]rule{
	kmsg.ApiVersions:      anyone,
	kmsg.SASLHandshake:    anyone,
	kmsg.SASLAuthenticate: anyone,
	kmsg.DescribeCluster:  anyone, // its authorized operations need Describe
	kmsg.Metadata:         ruleFor(access.metadata),
	kmsg.FindCoordinator:  ruleFor(access.findCoordinator),

	kmsg.Produce:              ruleFor(access.produce),
	kmsg.Fetch:                ruleFor(access.fetch),
	kmsg.ListOffsets:          ruleFor(access.listOffsets),
	kmsg.OffsetForLeaderEpoch: ruleFor(access.offsetForLeaderEpoch),
	kmsg.DeleteRecords:        ruleFor(access.deleteRecords),
	kmsg.DescribeProducers:    ruleFor(access.describeProducers),

	kmsg.CreateTopics:            ruleFor(access.createTopics),
	kmsg.DeleteTopics:            ruleFor(access.deleteTopics),
	kmsg.CreatePartitions:        ruleFor(access.createPartitions),
	kmsg.DescribeConfigs:         ruleFor(access.describeConfigs),
	kmsg.AlterConfigs:            ruleFor(access.alterConfigs),
	kmsg.IncrementalAlterConfigs: ruleFor(access.incrementalAlterConfigs),

	kmsg.JoinGroup:      needs(opRead, func(r *kmsg.JoinGroupRequest) resource { return aGroup(r.Group) }, refuseJoinGroup),
	kmsg.SyncGroup:      needs(opRead, func(r *kmsg.SyncGroupRequest) resource { return aGroup(r.Group) }, refuseWhole),
	kmsg.Heartbeat:      needs(opRead, func(r *kmsg.HeartbeatRequest) resource { return aGroup(r.Group) }, refuseWhole),
	kmsg.LeaveGroup:     needs(opRead, func(r *kmsg.LeaveGroupRequest) resource { return aGroup(r.Group) }, refuseWhole),
	kmsg.OffsetCommit:   ruleFor(access.offsetCommit),
	kmsg.OffsetFetch:    ruleFor(access.offsetFetch),
	kmsg.OffsetDelete:   ruleFor(access.offsetDelete),
	kmsg.DescribeGroups: ruleFor(access.describeGroups),
	kmsg.ListGroups:     ruleFor(access.listGroups),
	kmsg.DeleteGroups:   ruleFor(access.deleteGroups),

	kmsg.InitProducerID:       ruleFor(access.initProducerID),
	kmsg.AddPartitionsToTxn:   ruleFor(access.addPartitionsToTxn),
	kmsg.AddOffsetsToTxn:      ruleFor(access.addOffsetsToTxn),
	kmsg.TxnOffsetCommit:      ruleFor(access.txnOffsetCommit),
	kmsg.EndTxn:               needs(opWrite, func(r *kmsg.EndTxnRequest) resource { return aTransaction(r.TransactionalID) }, refuseWhole),
	kmsg.WriteTxnMarkers:      ruleFor(access.writeTxnMarkers),
	kmsg.DescribeTransactions: ruleFor(access.describeTransactions),
	kmsg.ListTransactions:     ruleFor(access.listTransactions),

	kmsg.LeaderAndISR:        onCluster(opClusterAction, refuseLeaderAndISR),
	kmsg.StopReplica:         onCluster(opClusterAction, refuseStopReplica),
	kmsg.UpdateMetadata:      onCluster(opClusterAction, refuseWhole[kmsg.Request]),
	kmsg.ControlledShutdown:  onCluster(opClusterAction, refuseWhole[kmsg.Request]),
	kmsg.AlterPartition:      onCluster(opClusterAction, refuseWhole[kmsg.Request]),
	kmsg.AllocateProducerIDs: onCluster(opClusterAction, refuseWhole[kmsg.Request]),

	kmsg.DescribeLogDirs:              onCluster(opDescribe, refuseWhole[kmsg.Request]),
	kmsg.AlterReplicaLogDirs:          onCluster(opAlter, refuseAlterReplicaLogDirs),
	kmsg.ElectLeaders:                 onCluster(opAlter, refuseElectLeaders),
	kmsg.ListPartitionReassignments:   onCluster(opDescribe, refuseWhole[kmsg.Request]),
	kmsg.AlterPartitionAssignments:    onCluster(opAlter, refuseAlterPartitionAssignments),
	kmsg.DescribeACLs:                 onCluster(opDescribe, refuseWhole[kmsg.Request]),
	kmsg.CreateACLs:                   onCluster(opAlter, refuseCreateACLs),
	kmsg.DeleteACLs:                   onCluster(opAlter, refuseDeleteACLs),
	kmsg.DescribeClientQuotas:         onCluster(opDescribeConfigs, refuseWhole[kmsg.Request]),
	kmsg.AlterClientQuotas:            onCluster(opAlterConfigs, refuseAlterClientQuotas),
	kmsg.DescribeUserSCRAMCredentials: onCluster(opDescribe, refuseDescribeCredentials),
	kmsg.AlterUserSCRAMCredentials:    onCluster(opAlter, refuseAlterCredentials),
}

func anyone(access, kmsg.Request) verdict { return verdict{} }

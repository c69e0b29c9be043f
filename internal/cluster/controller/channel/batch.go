package channel

import (
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// batch merges the orders that wait for one broker. Its maps are delivered
// in the order in which they are declared.
type batch struct {
	liveBrokers []core.Broker
	// brokersChanged asks for an UpdateMetadata even without partitions.
	brokersChanged bool
	// metadataFirst puts metadata before roles: a broker follows only a leader
	// whose address it knows. Otherwise clients are sent to a new leader after
	// it has been told.
	metadataFirst bool

	// deletedMetadata come apart from metadata, which may reuse a topic's name.
	deletedMetadata map[topic.Partition]*core.PartitionInfo
	// deleteFirst delete replicas that roles then create again.
	deleteFirst    map[topic.Partition]core.StopReplica
	states         map[topic.Partition]core.LeaderAndISR
	updateMetadata map[topic.Partition]metadataUpdate
	stopReplica    map[topic.Partition]core.StopReplica

	createdAt time.Time
	// done is closed when the mailbox has been delivered or dropped.
	done chan struct{}
}

type metadataUpdate struct {
	*core.PartitionInfo
	// neverSent is set if the broker has never been told of the partition.
	neverSent bool
}

func newBatch() *batch {
	return &batch{
		deletedMetadata: map[topic.Partition]*core.PartitionInfo{},
		deleteFirst:     map[topic.Partition]core.StopReplica{},
		states:          map[topic.Partition]core.LeaderAndISR{},
		updateMetadata:  map[topic.Partition]metadataUpdate{},
		stopReplica:     map[topic.Partition]core.StopReplica{},
		createdAt:       time.Now(),
		done:            make(chan struct{}),
	}
}

func (queued *batch) setLiveBrokers(liveBrokers []core.Broker, changed, newEndpoints bool) {
	queued.liveBrokers = liveBrokers
	queued.brokersChanged = queued.brokersChanged || changed
	queued.metadataFirst = queued.metadataFirst || newEndpoints
}

func (queued *batch) add(requests *core.Requests) {
	for _, info := range requests.UpdateMetadata {
		neverSent := info.Created || queued.updateMetadata[info.Partition].neverSent
		if !info.Deleted {
			queued.updateMetadata[info.Partition] = metadataUpdate{info, neverSent}
			continue
		}
		delete(queued.updateMetadata, info.Partition)
		if !neverSent {
			queued.deletedMetadata[info.Partition] = info
		}
	}
	for _, state := range requests.LeaderAndISR {
		if stop := queued.stopReplica[state.Partition]; stop.Delete {
			queued.deleteFirst[state.Partition] = stop
		}
		delete(queued.stopReplica, state.Partition)
		earlier := queued.states[state.Partition]
		state.IsNew, state.Probe = state.IsNew || earlier.IsNew, state.Probe || earlier.Probe
		queued.states[state.Partition] = state
	}
	for _, stop := range requests.StopReplica {
		if stop.Delete = stop.Delete || queued.stopReplica[stop.Partition].Delete; stop.Delete {
			delete(queued.states, stop.Partition)
		}
		queued.stopReplica[stop.Partition] = stop
	}
}

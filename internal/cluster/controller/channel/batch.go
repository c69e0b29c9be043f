package channel

import (
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// batch merges the requests that wait for one broker, by partition. Its maps are
// sent in the order of their declaration, unless metadataFirst is set.
type batch struct {
	liveBrokers []core.Broker
	// brokersChanged asks for an UpdateMetadata even without partitions.
	brokersChanged bool
	// metadataFirst sends UpdateMetadata before LeaderAndIsr, because a follower needs
	// its leader's address. Otherwise it goes second, so that clients are directed only
	// to a leader that knows it leads.
	metadataFirst bool

	// deletedMetadata is a separate UpdateMetadata, because a new topic may reuse the name.
	deletedMetadata map[topic.Partition]*core.PartitionInfo
	// deleteFirst deletes replicas that leaderAndISR then creates again.
	deleteFirst    map[topic.Partition]core.StopReplica
	leaderAndISR   map[topic.Partition]core.LeaderAndISR
	updateMetadata map[topic.Partition]metadataUpdate
	stopReplica    map[topic.Partition]core.StopReplica
	queryLogs      map[topic.Partition]*core.PartitionInfo

	createdAt time.Time
	// done is closed when the batch has been sent or dropped.
	done chan struct{}
}

type metadataUpdate struct {
	*core.PartitionInfo
	// neverSent is set if the broker has not been sent this partition before.
	neverSent bool
}

func newBatch() *batch {
	return &batch{
		deletedMetadata: map[topic.Partition]*core.PartitionInfo{},
		deleteFirst:     map[topic.Partition]core.StopReplica{},
		leaderAndISR:    map[topic.Partition]core.LeaderAndISR{},
		updateMetadata:  map[topic.Partition]metadataUpdate{},
		stopReplica:     map[topic.Partition]core.StopReplica{},
		queryLogs:       map[topic.Partition]*core.PartitionInfo{},
		createdAt:       time.Now(),
		done:            make(chan struct{}),
	}
}

func (b *batch) setLiveBrokers(liveBrokers []core.Broker, changed, newEndpoints bool) {
	b.liveBrokers = liveBrokers
	b.brokersChanged = b.brokersChanged || changed
	b.metadataFirst = b.metadataFirst || newEndpoints
}

func (b *batch) add(requests *core.Requests) {
	for _, info := range requests.UpdateMetadata {
		neverSent := info.Created || b.updateMetadata[info.Partition].neverSent
		if !info.Deleted {
			b.updateMetadata[info.Partition] = metadataUpdate{info, neverSent}
			continue
		}
		delete(b.updateMetadata, info.Partition)
		if !neverSent {
			b.deletedMetadata[info.Partition] = info
		}
	}
	for _, state := range requests.LeaderAndISR {
		if stop := b.stopReplica[state.Partition]; stop.Delete {
			b.deleteFirst[state.Partition] = stop
		}
		delete(b.stopReplica, state.Partition)
		earlier := b.leaderAndISR[state.Partition]
		state.IsNew, state.Probe = state.IsNew || earlier.IsNew, state.Probe || earlier.Probe
		state.Compared = state.Compared || earlier.Compared && earlier.Leader == state.Leader
		b.leaderAndISR[state.Partition] = state
	}
	for _, stop := range requests.StopReplica {
		if stop.Delete = stop.Delete || b.stopReplica[stop.Partition].Delete; stop.Delete {
			delete(b.leaderAndISR, stop.Partition)
		}
		b.stopReplica[stop.Partition] = stop
	}
	for _, info := range requests.QueryLogs {
		b.queryLogs[info.Partition] = info
	}
}

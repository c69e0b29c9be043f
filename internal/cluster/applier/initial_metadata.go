package applier

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

// InitialMetadata is closed once the broker has its initial metadata: it knows the
// cluster, and its replicas have their roles. A client that is served earlier
// could be told that its topic does not exist.
func (a *Applier) InitialMetadata() <-chan struct{} { return a.initialized }

// HasInitialMetadata reports whether InitialMetadata is closed.
func (a *Applier) HasInitialMetadata() bool {
	select {
	case <-a.initialized:
		return true
	default:
		return false
	}
}

func (a *Applier) checkInitialized() {
	snapshot := a.opts.Cache.Snapshot()
	if !a.HasInitialMetadata() && len(snapshot.Brokers()) > 0 && (a.hasRoles || !slices.ContainsFunc(snapshot.Topics(), a.expectsRole)) {
		close(a.initialized)
	}
}

// expectsRole reports whether a partition that is online has a replica here.
func (a *Applier) expectsRole(t *metadata.Topic) bool {
	return slices.ContainsFunc(t.Partitions, func(p *metadata.Partition) bool {
		return p.Leader != metadata.NoBroker && slices.Contains(p.Replicas, a.opts.BrokerID)
	})
}

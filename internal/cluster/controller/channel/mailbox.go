package channel

import (
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// mailbox merges the orders that wait for one broker. Its maps are delivered
// in the order in which they are declared.
type mailbox struct {
	roster []core.Broker
	// rosterChanged asks for an UpdateMetadata even without partitions.
	rosterChanged bool
	// metadataFirst puts metadata before roles: a broker follows only a leader
	// whose address it knows. Otherwise clients are sent to a new leader after
	// it has been told.
	metadataFirst bool

	// tombstones come apart from metadata, which may reuse a topic's name.
	tombstones map[topic.Partition]*core.View
	// purges delete replicas that roles then create again.
	purges   map[topic.Partition]core.Stop
	roles    map[topic.Partition]core.Role
	metadata map[topic.Partition]news
	stops    map[topic.Partition]core.Stop

	opened time.Time
	// done is closed when the mailbox has been delivered or dropped.
	done chan struct{}
}

type news struct {
	*core.View
	// unheardOf is set if the broker has never been told of the partition.
	unheardOf bool
}

func newMailbox() *mailbox {
	return &mailbox{
		tombstones: map[topic.Partition]*core.View{},
		purges:     map[topic.Partition]core.Stop{},
		roles:      map[topic.Partition]core.Role{},
		metadata:   map[topic.Partition]news{},
		stops:      map[topic.Partition]core.Stop{},
		opened:     time.Now(),
		done:       make(chan struct{}),
	}
}

func (m *mailbox) setRoster(roster []core.Broker, changed, arrivals bool) {
	m.roster = roster
	m.rosterChanged = m.rosterChanged || changed
	m.metadataFirst = m.metadataFirst || arrivals
}

func (m *mailbox) add(orders *core.Orders) {
	for _, view := range orders.Metadata {
		unheardOf := view.Created || m.metadata[view.Partition].unheardOf
		if !view.Deleted {
			m.metadata[view.Partition] = news{view, unheardOf}
			continue
		}
		delete(m.metadata, view.Partition)
		if !unheardOf {
			m.tombstones[view.Partition] = view
		}
	}
	for _, role := range orders.Roles {
		if stop := m.stops[role.Partition]; stop.Delete {
			m.purges[role.Partition] = stop
		}
		delete(m.stops, role.Partition)
		earlier := m.roles[role.Partition]
		role.IsNew, role.Probe = role.IsNew || earlier.IsNew, role.Probe || earlier.Probe
		m.roles[role.Partition] = role
	}
	for _, stop := range orders.Stops {
		if stop.Delete = stop.Delete || m.stops[stop.Partition].Delete; stop.Delete {
			delete(m.roles, stop.Partition)
		}
		m.stops[stop.Partition] = stop
	}
}

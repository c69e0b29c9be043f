package courier

import (
	"time"

	"github.com/klamm-mq/klamm/internal/controller/cluster"
	"github.com/klamm-mq/klamm/internal/topic"
)

// mailbox merges the orders that wait for one broker. Its maps are delivered
// in the order in which they are declared.
type mailbox struct {
	roster []cluster.Broker
	// rosterChanged asks for an UpdateMetadata even without partitions.
	rosterChanged bool
	// metadataFirst puts metadata before roles: a broker follows only a leader
	// whose address it knows. Otherwise clients are sent to a new leader after
	// it has been told.
	metadataFirst bool

	// tombstones come apart from metadata, which may reuse a topic's name.
	tombstones map[topic.Partition]*cluster.View
	// purges delete replicas that roles then create again.
	purges   map[topic.Partition]cluster.Stop
	roles    map[topic.Partition]cluster.Role
	metadata map[topic.Partition]news
	stops    map[topic.Partition]cluster.Stop

	opened time.Time
	// done is closed when the mailbox has been delivered or dropped.
	done chan struct{}
}

type news struct {
	*cluster.View
	// unheardOf is set if the broker has never been told of the partition.
	unheardOf bool
}

func newMailbox() *mailbox {
	return &mailbox{
		tombstones: map[topic.Partition]*cluster.View{},
		purges:     map[topic.Partition]cluster.Stop{},
		roles:      map[topic.Partition]cluster.Role{},
		metadata:   map[topic.Partition]news{},
		stops:      map[topic.Partition]cluster.Stop{},
		opened:     time.Now(),
		done:       make(chan struct{}),
	}
}

func (m *mailbox) setRoster(roster []cluster.Broker, changed, arrivals bool) {
	m.roster = roster
	m.rosterChanged = m.rosterChanged || changed
	m.metadataFirst = m.metadataFirst || arrivals
}

func (m *mailbox) add(orders *cluster.Orders) {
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

package server

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

// connectionQuotas applies max.connections and the related limits, which can change while
// the broker runs.
type connectionQuotas struct {
	settings *config.Live
	log      *slog.Logger
	// capacity is how many connections there are file descriptors and memory for.
	capacity  int
	overrides atomic.Pointer[map[netip.Addr]int]
}

func newConnectionQuotas(ctx context.Context, settings *config.Live, capacity int, log *slog.Logger) *connectionQuotas {
	q := &connectionQuotas{settings: settings, log: log, capacity: capacity}
	byHost := q.settings.Broker().MaxConnectionsPerIPOverrides
	q.overrides.Store(new(q.resolveOverrides(ctx, byHost)))
	q.settings.OnChange(func() {
		if current := q.settings.Broker().MaxConnectionsPerIPOverrides; !maps.Equal(current, byHost) {
			byHost = current
			q.overrides.Store(new(q.resolveOverrides(context.Background(), byHost)))
		}
	})
	return q
}

func (q *connectionQuotas) resolveOverrides(ctx context.Context, byHost map[string]int) map[netip.Addr]int {
	ctx, cancel := context.WithTimeout(ctx, q.settings.Broker().ConnectionSetupTimeout)
	defer cancel()
	limits := make(map[netip.Addr]int)
	for host, limit := range byHost {
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			q.log.Warn("a host in max.connections.per.ip.overrides gets the general limit", "host", host, "error", err)
		}
		for _, addr := range addrs {
			limits[addr.Unmap()] = limit
		}
	}
	return limits
}

func (q *connectionQuotas) admit(listener string, from netip.Addr, open transport.ConnCounts) error {
	current := q.settings.Broker()
	limit, overridden := (*q.overrides.Load())[from]
	if !overridden {
		limit = current.MaxConnectionsPerIP
	}
	if open.FromAddr >= limit {
		return fmt.Errorf("its address has reached max.connections.per.ip, %d", limit)
	}
	if limit, limited := current.MaxConnectionsByListener[listener]; limited && open.OnListener >= limit {
		return fmt.Errorf("listener %s has reached its own max.connections, %d", listener, limit)
	}
	// Where brokers have a listener to themselves, clients cannot lock them out.
	reserved := listener == current.ControlPlaneListener || listener == current.InterBrokerListener && len(current.Listeners) > 1
	if open.Total >= current.MaxConnections && !reserved {
		return fmt.Errorf("the broker has reached max.connections, %d", current.MaxConnections)
	}
	if open.Total >= q.capacity && !reserved {
		return fmt.Errorf("the broker has file descriptors and memory for %d connections", q.capacity)
	}
	return nil
}

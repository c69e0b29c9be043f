package server

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

// gate applies the limits on connections, which can change while the broker runs.
type gate struct {
	settings *config.Live
	// most is how many connections there are descriptors and memory for.
	most      int
	overrides atomic.Pointer[map[netip.Addr]int]
}

func (s *Server) newGate(ctx context.Context) *gate {
	g := &gate{settings: s.settings, most: s.limits.connections}
	byHost := s.settings.Broker().MaxConnectionsPerIPOverrides
	g.overrides.Store(new(s.resolveOverrides(ctx, byHost)))
	s.settings.OnChange(func() {
		if now := s.settings.Broker().MaxConnectionsPerIPOverrides; !maps.Equal(now, byHost) {
			byHost = now
			g.overrides.Store(new(s.resolveOverrides(context.Background(), byHost)))
		}
	})
	return g
}

func (s *Server) resolveOverrides(ctx context.Context, byHost map[string]int) map[netip.Addr]int {
	ctx, cancel := context.WithTimeout(ctx, s.settings.Broker().ConnectionSetupTimeout)
	defer cancel()
	limits := make(map[netip.Addr]int)
	for host, limit := range byHost {
		addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		if err != nil {
			s.log.Warn("a host in max.connections.per.ip.overrides gets the general limit", "host", host, "error", err)
		}
		for _, addr := range addrs {
			limits[addr.Unmap()] = limit
		}
	}
	return limits
}

func (g *gate) admit(listener string, from netip.Addr, open transport.Open) error {
	now := g.settings.Broker()
	limit, overridden := (*g.overrides.Load())[from]
	if !overridden {
		limit = now.MaxConnectionsPerIP
	}
	if open.FromAddr >= limit {
		return fmt.Errorf("its address has reached max.connections.per.ip, %d", limit)
	}
	if limit, limited := now.MaxConnectionsByListener[listener]; limited && open.OnListener >= limit {
		return fmt.Errorf("listener %s has reached its own max.connections, %d", listener, limit)
	}
	// Where brokers have a listener to themselves, clients cannot lock them out.
	reserved := listener == now.ControlPlaneListener || listener == now.InterBrokerListener && len(now.Listeners) > 1
	if open.InAll >= now.MaxConnections && !reserved {
		return fmt.Errorf("the broker has reached max.connections, %d", now.MaxConnections)
	}
	if open.InAll >= g.most && !reserved {
		return fmt.Errorf("the broker has file descriptors and memory for %d connections", g.most)
	}
	return nil
}

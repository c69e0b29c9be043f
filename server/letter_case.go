package server

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
)

// anyDiskIgnoresCase asks every live broker. One that does not answer in time, or is
// down, protects itself: it refuses the replica that would share a directory.
func (s *Server) anyDiskIgnoresCase(ctx context.Context) bool {
	if s.store.IgnoresCase() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var found atomic.Bool
	var asking sync.WaitGroup
	for _, broker := range s.metadata.Snapshot().Brokers() {
		asking.Go(func() {
			req := &kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "klamm", ClientSoftwareVersion: "broker"}
			req.UnknownTags.Set(ibp.IgnoresCaseTag, nil)
			if resp, err := s.caller.Broker(ctx, broker.ID, req); err == nil {
				if _, ignores := ibp.Tag(&resp.(*kmsg.ApiVersionsResponse).UnknownTags, ibp.IgnoresCaseTag); ignores {
					found.Store(true)
				}
			}
		})
	}
	asking.Wait()
	return found.Load()
}

// Package metadata owns a broker's view of the cluster, built from the
// controller's UpdateMetadata requests, and the connections on which the broker
// calls the others that it finds there.
//
// Readers take immutable snapshots and no lock. Cache.mu only orders updates,
// and Caller.mu guards idle connections; neither is held while waiting, or
// while taking the other.
package metadata

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Cache holds the latest Snapshot.
type Cache struct {
	mu     sync.Mutex
	latest atomic.Pointer[Snapshot]
}

// NewCache returns a cache that knows no broker and no topic.
func NewCache() *Cache {
	c := new(Cache)
	c.latest.Store(&Snapshot{controllerID: NoBroker, superseded: make(chan struct{}), sorted: new(sortedTopics)})
	return c
}

// Snapshot returns the current view.
func (c *Cache) Snapshot() *Snapshot { return c.latest.Load() }

// Changed returns a channel that the next Apply closes. To miss no change, call
// it before Snapshot.
func (c *Cache) Changed() <-chan struct{} { return c.Snapshot().superseded }

// Await returns nil as soon as a snapshot satisfies the condition, or else the
// error of ctx.
func (c *Cache) Await(ctx context.Context, condition func(*Snapshot) bool) error {
	for {
		s := c.Snapshot()
		if condition(s) {
			return nil
		}
		select {
		case <-s.superseded:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Apply takes in a request of any version whose epochs the caller has checked,
// and keeps nothing of it. It returns the partitions that the request declares
// deleted, whether or not the cache knew them.
func (c *Cache) Apply(req *kmsg.UpdateMetadataRequest) (deleted []topic.Partition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.latest.Load()
	next, deleted := old.updated(req)
	c.latest.Store(next)
	close(old.superseded)
	return deleted
}

// Forget drops topics of an earlier snapshot, except those that an update has
// mentioned since.
func (c *Cache) Forget(topics []*Topic) {
	if len(topics) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.latest.Load()
	next := *old
	next.sorted, next.superseded = new(sortedTopics), make(chan struct{})
	byName := mapEditor[string, *Topic]{m: &next.byName}
	byID := mapEditor[topic.ID, *Topic]{m: &next.byID}
	for _, t := range topics {
		if current, _ := old.Topic(t.Name); current == t {
			byName.remove(t.Name)
			byID.remove(t.ID)
		}
	}
	c.latest.Store(&next)
	close(old.superseded)
}

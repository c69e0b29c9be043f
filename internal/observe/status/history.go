package status

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

const (
	historyLength = 200
	// maxListedChanges is how many changes of one kind an update lists before it summarizes them.
	maxListedChanges = 4
)

// Change is one change to the cluster metadata, as this broker saw it.
type Change struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// History remembers the latest changes to the cluster. Its zero value is ready.
type History struct {
	mu      sync.Mutex
	changes []Change
}

// Record adds each change of the metadata to the history, until ctx ends.
func (h *History) Record(ctx context.Context, cache *metadata.Cache) {
	changed, before := cache.Changed(), cache.Snapshot()
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		changed = cache.Changed()
		after := cache.Snapshot()
		h.add(time.Now(), describeChanges(before, after))
		before = after
	}
}

func (h *History) add(at time.Time, texts []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, text := range texts {
		h.changes = append(h.changes, Change{at, text})
	}
	h.changes = slices.Delete(h.changes, 0, max(len(h.changes)-historyLength, 0))
}

// Recent returns the changes, the newest first.
func (h *History) Recent() []Change {
	h.mu.Lock()
	defer h.mu.Unlock()
	recent := append([]Change{}, h.changes...)
	slices.Reverse(recent)
	return recent
}

// changeList collects the changes of one kind. It formats only those that it may show.
type changeList struct {
	texts []string
	total int
}

func (l *changeList) add(format string, args ...any) {
	if l.total++; l.total <= maxListedChanges {
		l.texts = append(l.texts, fmt.Sprintf(format, args...))
	}
}

func (l *changeList) lines(noun string) []string {
	if l.total > maxListedChanges {
		return []string{fmt.Sprintf("%s; likewise %s", l.texts[0], count(l.total-1, "more "+noun))}
	}
	return l.texts
}

func describeChanges(before, after *metadata.Snapshot) (texts []string) {
	if len(before.Brokers()) == 0 {
		return []string{fmt.Sprintf("This broker received its first metadata from the controller, broker %d", after.ControllerID())}
	}
	for _, b := range before.Brokers() {
		if _, stays := after.Broker(b.ID); !stays {
			texts = append(texts, fmt.Sprintf("Broker %d left the cluster", b.ID))
		}
	}
	for _, b := range after.Brokers() {
		if _, known := before.Broker(b.ID); !known {
			texts = append(texts, fmt.Sprintf("Broker %d joined the cluster", b.ID))
		}
	}
	if id := after.ControllerID(); id != before.ControllerID() && id != metadata.NoBroker {
		texts = append(texts, fmt.Sprintf("Broker %d became the controller", id))
	}

	var gone, created, grown changeList
	var partitions partitionChanges
	for _, t := range before.Topics() {
		if now, stays := after.Topic(t.Name); !stays || now.ID != t.ID {
			gone.add("The deletion of topic %s began", t.Name)
		}
	}
	for _, t := range after.Topics() {
		switch old, known := before.Topic(t.Name); {
		case !known || old.ID != t.ID:
			created.add("Topic %s was created", t.Name)
		case old != t:
			if len(t.Partitions) > len(old.Partitions) {
				grown.add("Topic %s gained partitions", t.Name)
			}
			for _, p := range t.Partitions {
				if was, existed := old.Partition(p.Index); existed {
					partitions.compare(t.Name, &was, p)
				}
			}
		}
	}
	return slices.Concat(texts, gone.lines("topic"), created.lines("topic"), grown.lines("topic"), partitions.lines())
}

type partitionChanges struct{ reassigned, shrunk, expanded, led, offline changeList }

func (c *partitionChanges) compare(name string, was, now *metadata.Partition) {
	if !slices.Equal(was.Replicas, now.Replicas) {
		c.reassigned.add("The replicas of %s-%d changed from %v to %v", name, now.Index, was.Replicas, now.Replicas)
	}
	switch {
	case slices.ContainsFunc(was.ISR, func(id int32) bool { return !slices.Contains(now.ISR, id) }):
		c.shrunk.add("The ISR of %s-%d shrank from %v to %v", name, now.Index, was.ISR, now.ISR)
	case len(now.ISR) > len(was.ISR):
		c.expanded.add("The ISR of %s-%d expanded from %v to %v", name, now.Index, was.ISR, now.ISR)
	}
	switch now.Leader {
	case was.Leader:
	case metadata.NoBroker:
		c.offline.add("%s-%d went offline", name, now.Index)
	default:
		c.led.add("Broker %d became the leader of %s-%d", now.Leader, name, now.Index)
	}
}

func (c *partitionChanges) lines() (texts []string) {
	for _, list := range []changeList{c.reassigned, c.shrunk, c.expanded, c.led, c.offline} {
		texts = append(texts, list.lines("partition")...)
	}
	return texts
}

package offsets

import (
	"slices"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// groupOffsets holds one group's offsets as of the log end offset, and enough
// history to read them as of the high watermark.
type groupOffsets struct {
	id        string
	committed map[topic.Partition]Offset
	// pending holds the pending transactional offsets, by producer id.
	pending map[int64]map[topic.Partition]Offset
	// history holds what unreplicated writes have overwritten, oldest first.
	history []overwritten
	// lastDeletion is the end of the latest tombstone. Deletions are rare, so
	// readers wait for them instead of reading history.
	lastDeletion coordinator.Position
}

type overwritten struct {
	partition topic.Partition
	previous  Offset
	existed   bool
	at        coordinator.Position
}

// set commits o. Readers see it from position at, which is zero in a replay.
func (g *groupOffsets) set(tp topic.Partition, o Offset, at coordinator.Position) {
	if at != 0 {
		previous, existed := g.committed[tp]
		g.history = append(g.history, overwritten{tp, previous, existed, at})
	}
	put(&g.committed, tp, o)
}

func (g *groupOffsets) setPending(producerID int64, tp topic.Partition, o Offset) {
	offsets := g.pending[producerID]
	put(&offsets, tp, o)
	put(&g.pending, producerID, offsets)
}

// endTransaction applies a transaction marker that ends at position at.
func (g *groupOffsets) endTransaction(producerID int64, commit bool, at coordinator.Position) {
	for tp, o := range g.pending[producerID] {
		if commit && o.position > g.committed[tp].position {
			g.set(tp, o, at)
		}
	}
	delete(g.pending, producerID)
}

// delete applies a tombstone. It also drops pending offsets, because compaction
// will remove their records.
func (g *groupOffsets) delete(tp topic.Partition, at coordinator.Position) {
	delete(g.committed, tp)
	for producerID, offsets := range g.pending {
		if delete(offsets, tp); len(offsets) == 0 {
			delete(g.pending, producerID)
		}
	}
	g.lastDeletion = at
}

func (g *groupOffsets) trimHistory(highWatermark coordinator.Position) {
	g.history = slices.DeleteFunc(g.history, func(o overwritten) bool { return o.at <= highWatermark })
}

func (g *groupOffsets) hasPending(tp topic.Partition) bool {
	for _, offsets := range g.pending {
		if _, ok := offsets[tp]; ok {
			return true
		}
	}
	return false
}

// lastWrite returns a partition's newest offset, committed or pending, or the zero value.
func (g *groupOffsets) lastWrite(tp topic.Partition) Offset {
	last := g.committed[tp]
	for _, offsets := range g.pending {
		if o := offsets[tp]; o.position > last.position {
			last = o
		}
	}
	return last
}

func anyPartition(topic.Partition) bool { return true }

// partitions returns, in order, the matching ones that have a committed or
// pending offset.
func (g *groupOffsets) partitions(match func(topic.Partition) bool) (matched []topic.Partition) {
	collect := func(offsets map[topic.Partition]Offset) {
		for tp := range offsets {
			if match(tp) {
				matched = append(matched, tp)
			}
		}
	}
	collect(g.committed)
	for _, offsets := range g.pending {
		collect(offsets)
	}
	slices.SortFunc(matched, topic.Partition.Compare)
	return slices.Compact(matched)
}

// unreplicated returns, for each partition with a write above the high watermark,
// what the first such write overwrote.
func (g *groupOffsets) unreplicated(highWatermark coordinator.Position) (first map[topic.Partition]overwritten) {
	g.trimHistory(highWatermark)
	for _, o := range slices.Backward(g.history) {
		// The reader waits for lastDeletion, and so for every write before it.
		if o.at > g.lastDeletion {
			put(&first, o.partition, o)
		}
	}
	return first
}

// put makes its map on first use, since most of these maps stay empty.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

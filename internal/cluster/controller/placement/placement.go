// Package placement is replica assignment: it chooses the brokers for new
// partitions, with rack awareness. It holds only values, and takes no locks.
package placement

import (
	"cmp"
	"maps"
	"slices"
)

// Broker is a candidate for replicas.
type Broker struct {
	ID int32
	// Rack is the same, such as empty, for all brokers of a cluster without racks.
	Rack string
	// Load counts the partitions that already prefer this broker as leader.
	Load int
}

// Place returns the replicas of each new partition, the preferred leader first. The
// replication factor must be between 1 and the number of brokers.
//
// Leaders are assigned round robin, starting at the least loaded broker. Each time a
// broker leads again, its followers shift by one, so that its failure spreads the
// load over all the others. Each follower comes from a rack with the fewest of the
// partition's replicas.
func Place(brokers []Broker, partitions, factor int) [][]int32 {
	ring, racks := interleave(brokers)
	first := 0
	for i, b := range ring {
		if b.Load < ring[first].Load {
			first = i
		}
	}
	placed := make([][]int32, partitions)
	candidates := make([]Broker, 0, len(ring))
	inRack := make(map[string]int, racks)
	for i := range placed {
		at := (first + i) % len(ring)
		candidates = append(candidates[:0], ring[at])
		for k := range len(ring) - 1 {
			distance := 1 + (ring[at].Load*racks+k)%(len(ring)-1)
			candidates = append(candidates, ring[(at+distance)%len(ring)])
		}
		ring[at].Load++

		clear(inRack)
		placed[i] = make([]int32, factor)
		for r := range placed[i] {
			chosen := slices.MinFunc(candidates, func(a, b Broker) int { return cmp.Compare(inRack[a.Rack], inRack[b.Rack]) })
			candidates = slices.DeleteFunc(candidates, func(b Broker) bool { return b.ID == chosen.ID })
			placed[i][r] = chosen.ID
			inRack[chosen.Rack]++
		}
	}
	return placed
}

// interleave orders brokers so that neighbours are in different racks for as
// long as possible, and counts the racks.
func interleave(brokers []Broker) (ring []Broker, racks int) {
	byRack := map[string][]Broker{}
	for _, b := range slices.SortedFunc(slices.Values(brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) }) {
		byRack[b.Rack] = append(byRack[b.Rack], b)
	}
	names := slices.Sorted(maps.Keys(byRack))
	for round := 0; len(ring) < len(brokers); round++ {
		for _, name := range names {
			if round < len(byRack[name]) {
				ring = append(ring, byRack[name][round])
			}
		}
	}
	return ring, len(names)
}

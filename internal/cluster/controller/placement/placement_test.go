package placement

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func fourBrokers() []Broker { return []Broker{{ID: 2}, {ID: 0}, {ID: 3}, {ID: 1}} }

const table = "[[0 1 2] [1 2 3] [2 3 0] [3 0 1] [0 2 3] [1 3 0] [2 0 1] [3 1 2] " +
	"[0 3 1] [1 0 2] [2 1 3] [3 2 0] [0 1 2] [1 2 3] [2 3 0] [3 0 1]]"

func TestSixteenPartitionsOnAnEmptyCluster(t *testing.T) {
	if got := fmt.Sprint(Place(fourBrokers(), 16, 3)); got != table {
		t.Errorf("got  %s\nwant %s", got, table)
	}
}

func TestManySmallTopicsSpreadLikeOneLargeOne(t *testing.T) {
	brokers := fourBrokers()
	var all [][]int32
	for _, partitions := range []int{1, 1, 1, 2, 3, 1, 5, 2} {
		for _, replicas := range Place(brokers, partitions, 3) {
			all = append(all, replicas)
			brokers[slices.IndexFunc(brokers, func(b Broker) bool { return b.ID == replicas[0] })].Load++
		}
	}
	if got := fmt.Sprint(all); got != table {
		t.Errorf("got  %s\nwant %s", got, table)
	}
}

func TestReplicasSpreadOverBrokersAndRacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := make([]Broker, rapid.IntRange(1, 9).Draw(t, "brokers"))
		racks := map[string]bool{}
		for i := range brokers {
			brokers[i] = Broker{ID: int32(i), Rack: rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "rack"), Load: rapid.IntRange(0, 9).Draw(t, "load")}
			racks[brokers[i].Rack] = true
		}
		factor, rounds := rapid.IntRange(1, len(brokers)).Draw(t, "factor"), rapid.IntRange(1, 4).Draw(t, "rounds")
		leads := map[int32]int{}
		for _, replicas := range Place(brokers, rounds*len(brokers), factor) {
			leads[replicas[0]]++
			used, usedRacks := map[int32]bool{}, map[string]bool{}
			for _, id := range replicas {
				used[id], usedRacks[brokers[id].Rack] = true, true
			}
			if len(used) != factor || len(usedRacks) != min(factor, len(racks)) {
				t.Fatalf("%v is on %d brokers in %d of %d racks", replicas, len(used), len(usedRacks), len(racks))
			}
		}
		if slices.Max(slices.Collect(maps.Values(leads))) != rounds {
			t.Fatalf("leaders are uneven: %v", leads)
		}
	})
}

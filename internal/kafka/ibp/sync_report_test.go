package ibp

import (
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

func TestOnlyWholeSyncReportsAreRead(t *testing.T) {
	reports := []SyncReport{
		{Partition: topic.Partition{Topic: "orders", Index: 3}, TopicID: topic.ID{1}, LeaderEpoch: 7, Synced: 1 << 40},
		{Partition: topic.Partition{Topic: "other"}, Synced: 1},
	}
	first := reports[0].Append(nil)
	both := reports[1].Append(slices.Clone(first))
	for size := range len(both) + 1 {
		want := reports[:min(size/len(first), 1)+size/len(both)]
		if got := slices.Collect(SyncReports(both[:size])); !slices.Equal(got, want) {
			t.Fatalf("%d bytes give %v, want %v", size, got, want)
		}
	}
}

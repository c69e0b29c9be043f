package status

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

// update gives ten partitions of orders one state.
func update(live []int32, leader int32, isr ...int32) metadata.Update {
	u := metadata.Update{ControllerID: live[0], Topics: []metadata.Topic{{Name: "orders"}}}
	for _, id := range live {
		u.Brokers = append(u.Brokers, metadata.Broker{ID: id})
	}
	for index := range int32(10) {
		u.Topics[0].Partitions = append(u.Topics[0].Partitions, &metadata.Partition{Index: index, Leader: leader, ISR: isr, Replicas: []int32{0, 1}})
	}
	return u
}

func TestHistorySummarizesEachUpdateAndStaysBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var history History
		cache := metadata.NewCache()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go history.Record(ctx, cache)
		apply := func(u metadata.Update) {
			synctest.Wait()
			cache.Apply(u)
			synctest.Wait()
		}
		apply(update([]int32{0, 1}, 0, 0, 1))
		apply(update([]int32{0, 1}, 0, 0, 1))
		apply(update([]int32{1}, 1, 1))

		var got []string
		for _, change := range slices.Backward(history.Recent()) {
			got = append(got, change.Text)
		}
		if diff := cmp.Diff([]string{
			"This broker received its first metadata from the controller, broker 0",
			"Broker 0 left the cluster",
			"Broker 1 became the controller",
			"The ISR of orders-0 shrank from [0 1] to [1]; likewise 9 more partitions",
			"Broker 1 became the leader of orders-0; likewise 9 more partitions",
		}, got); diff != "" {
			t.Error(diff)
		}

		for i := range int32(historyLength) {
			apply(update([]int32{0, 1}, i%2, 0, 1))
		}
		if n := len(history.Recent()); n != historyLength {
			t.Errorf("it holds %d changes", n)
		}
	})
}

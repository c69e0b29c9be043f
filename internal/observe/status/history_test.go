package status

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

// update gives ten partitions of orders one state.
func update(live []int32, leader int32, isr ...int32) *kmsg.UpdateMetadataRequest {
	req := kmsg.NewPtrUpdateMetadataRequest()
	req.Version, req.ControllerID = 8, live[0]
	for _, id := range live {
		req.LiveBrokers = append(req.LiveBrokers, kmsg.UpdateMetadataRequestLiveBroker{ID: id})
	}
	req.TopicStates = []kmsg.UpdateMetadataRequestTopicState{{Topic: "orders"}}
	for index := range int32(10) {
		req.TopicStates[0].PartitionStates = append(req.TopicStates[0].PartitionStates,
			kmsg.UpdateMetadataRequestTopicPartition{Partition: index, Leader: leader, ISR: isr, Replicas: []int32{0, 1}})
	}
	return req
}

func TestHistorySummarizesEachUpdateAndStaysBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var history History
		cache := metadata.NewCache()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go history.Record(ctx, cache)
		apply := func(req *kmsg.UpdateMetadataRequest) {
			synctest.Wait()
			cache.Apply(req)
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

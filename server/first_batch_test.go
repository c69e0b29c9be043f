package server

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/record"
)

func TestASecondBatchDoesNotOvertakeARejectedFirstOne(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t)))
	send := func(producerID int64, sequence int32, value string, want *kerr.Error) {
		t.Helper()
		batch := batchOf(record.BuilderOptions{ProducerID: producerID, BaseSequence: sequence}, value)
		wantCode(t, raw.produce(produceRequest("orders", batch)).ErrorCode, want)
	}
	send(7, 0, "a", kerr.UnknownTopicOrPartition)
	raw.createTopic("orders", 1, "max.message.bytes=1000")
	send(7, 1, "b", kerr.OutOfOrderSequenceNumber)
	send(7, 0, "a", nil)
	send(7, 1, "b", nil)

	// This producer's earlier state has expired.
	send(8, 40, strings.Repeat("c", 1000), kerr.MessageTooLarge)
	send(8, 41, "d", kerr.OutOfOrderSequenceNumber)
	send(8, 40, "c", nil)
	send(8, 41, "d", nil)
	equal(t, "records", values(t, raw.fetch(fetchRequest("orders", 0)).RecordBatches), "a b c d")
}

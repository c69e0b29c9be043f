package status

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/ibp"
)

// fakeCluster is a cluster of brokers 0 and 1, where 0 leads orders-0.
type fakeCluster struct {
	// hung is how often broker 1, which never answers, has been asked.
	hung int
	// openFrom is where producer 7's transaction starts, each time that is asked.
	openFrom []int64
	// idsCode answers for every transactional id.
	idsCode int16
}

func (c *fakeCluster) send(ctx context.Context, broker int32, request kmsg.Request) (kmsg.Response, error) {
	if broker == 1 {
		c.hung++
		<-ctx.Done()
		return nil, ctx.Err()
	}
	switch req := request.(type) {
	case *kmsg.MetadataRequest:
		if req.Topics != nil {
			return &kmsg.MetadataResponse{Topics: []kmsg.MetadataResponseTopic{{ErrorCode: kerr.TopicAuthorizationFailed.Code}}}, nil
		}
		return &kmsg.MetadataResponse{
			Brokers: []kmsg.MetadataResponseBroker{{NodeID: 1}, {NodeID: 0}},
			Topics:  []kmsg.MetadataResponseTopic{{Topic: new("orders"), Partitions: []kmsg.MetadataResponseTopicPartition{{Replicas: []int32{0}, ISR: []int32{0}}}}},
		}, nil
	case *kmsg.DescribeLogDirsRequest:
		resp := &kmsg.DescribeLogDirsResponse{Dirs: []kmsg.DescribeLogDirsResponseDir{{Topics: []kmsg.DescribeLogDirsResponseDirTopic{{Topic: "private"}}}}}
		resp.UnknownTags.Set(ibp.DetailsTag, []byte("not JSON"))
		return resp, nil
	case *kmsg.ListOffsetsRequest:
		offset := kmsg.ListOffsetsResponseTopicPartition{Offset: 100 - 50*int64(req.IsolationLevel)}
		return &kmsg.ListOffsetsResponse{Topics: []kmsg.ListOffsetsResponseTopic{{Topic: "orders", Partitions: []kmsg.ListOffsetsResponseTopicPartition{offset}}}}, nil
	case *kmsg.DescribeProducersRequest:
		p := kmsg.DescribeProducersResponseTopicPartition{ActiveProducers: []kmsg.DescribeProducersResponseTopicPartitionActiveProducer{{ProducerID: 7, CurrentTxnStartOffset: c.openFrom[0]}}}
		c.openFrom = c.openFrom[1:]
		return &kmsg.DescribeProducersResponse{Topics: []kmsg.DescribeProducersResponseTopic{{Topic: "orders", Partitions: []kmsg.DescribeProducersResponseTopicPartition{p}}}}, nil
	case *kmsg.DescribeTransactionsRequest:
		state := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: req.TransactionalIDs[0], ErrorCode: c.idsCode}
		return &kmsg.DescribeTransactionsResponse{TransactionStates: []kmsg.DescribeTransactionsResponseTransactionState{state}}, nil
	case *kmsg.ListPartitionReassignmentsRequest:
		return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: kerr.ClusterAuthorizationFailed.Code}, nil
	}
	return request.ResponseKind(), nil
}

func gatherFrom(t *testing.T, c *fakeCluster) (facts *Facts) {
	synctest.Test(t, func(t *testing.T) {
		var err error
		if facts, err = Gather(t.Context(), Source{Send: c.send, Timeout: time.Second}); err != nil {
			t.Fatal(err)
		}
	})
	return facts
}

func TestTimeoutsAndErrorsAreReported(t *testing.T) {
	c := &fakeCluster{openFrom: []int64{-1}}
	facts := gatherFrom(t, c)
	wantFindings(t, Diagnose(facts).Findings, "Broker 1 does not answer|no answer within 1s")
	if c.hung != 1 || facts.HiddenTopics != 1 || len(facts.Gaps) != 2 {
		t.Errorf("asked the silent broker %d times, and found %d hidden topics and the gaps %q", c.hung, facts.HiddenTopics, facts.Gaps)
	}
}

func TestATransactionThatEndsWhileCoordinatorsAreAskedDoesNotHang(t *testing.T) {
	for after, want := range map[int64]int{-1: 0, 80: 0, 50: 1} {
		if got := gatherFrom(t, &fakeCluster{openFrom: []int64{50, after}}).Transactions; len(got) != want {
			t.Errorf("open from 50 and then from %d: got %+v", after, got)
		}
	}
}

func TestATransactionThatACLsMayHideDoesNotHang(t *testing.T) {
	for code, want := range map[*kerr.Error]string{kerr.NotCoordinator: "hanging-transaction", kerr.TransactionalIDAuthorizationFailed: "open-transaction"} {
		wantFindings(t, Diagnose(gatherFrom(t, &fakeCluster{openFrom: []int64{50, 50}, idsCode: code.Code})).Findings, "silent-broker", want)
	}
}

package server

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
)

// producer is one epoch of the transactional id "tx".
type producer struct {
	*rawClient
	id       int64
	epoch    int16
	sequence int32
}

// retriable are the answers that mean "not yet" on a broker that just started.
func retriable(code int16) bool {
	return code == kerr.CoordinatorLoadInProgress.Code || code == kerr.ConcurrentTransactions.Code
}

func initProducer(raw *rawClient) *producer {
	raw.t.Helper()
	raw.findCoordinator(transactionKey, "tx")
	req := kmsg.NewPtrInitProducerIDRequest()
	req.Version, req.TransactionalID, req.TransactionTimeoutMillis = 4, new("tx"), 600_000
	for {
		if resp := roundTrip[*kmsg.InitProducerIDResponse](raw, req); !retriable(resp.ErrorCode) {
			wantCode(raw.t, resp.ErrorCode, nil)
			return &producer{rawClient: raw, id: resp.ProducerID, epoch: resp.ProducerEpoch}
		}
	}
}

func (p *producer) add(topic string) {
	p.t.Helper()
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.Version, req.TransactionalID, req.ProducerID, req.ProducerEpoch = 3, "tx", p.id, p.epoch
	req.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}}
	for {
		if code := roundTrip[*kmsg.AddPartitionsToTxnResponse](p.rawClient, req).Topics[0].Partitions[0].ErrorCode; !retriable(code) {
			wantCode(p.t, code, nil)
			return
		}
	}
}

func (p *producer) request(value string) *kmsg.ProduceRequest {
	opts := record.BuilderOptions{ProducerID: p.id, ProducerEpoch: p.epoch, BaseSequence: p.sequence, Transactional: true}
	req := produceRequest("orders", batchOf(opts, value))
	req.TransactionID = new("tx")
	return req
}

func (p *producer) write(value string) {
	p.t.Helper()
	wantCode(p.t, p.produce(p.request(value)).ErrorCode, nil)
	p.sequence++
}

func (p *producer) end(commit bool) {
	p.t.Helper()
	req := kmsg.NewPtrEndTxnRequest()
	req.Version, req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = 3, "tx", p.id, p.epoch, commit
	wantCode(p.t, roundTrip[*kmsg.EndTxnResponse](p.rawClient, req).ErrorCode, nil)
}

// readCommitted waits until the last stable offset has passed offset, and then
// reads orders from the start.
func (raw *rawClient) readCommitted(offset int64) kmsg.FetchResponseTopicPartition {
	raw.t.Helper()
	req := fetchRequest("orders", offset)
	req.IsolationLevel, req.MaxWaitMillis = 1, int32(testTimeout.Milliseconds())
	wantCode(raw.t, raw.fetch(req).ErrorCode, nil)
	req.Topics[0].Partitions[0].FetchOffset = 0
	return raw.fetch(req)
}

func TestInitProducerIDAbortsTheOpenTransactionAndFencesTheOldEpoch(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t)))
	raw.createTopic("orders", 1)
	zombie := initProducer(raw)
	zombie.add("orders")
	zombie.write("old")

	successor := initProducer(raw)
	successor.add("orders")
	successor.write("new")
	wantCode(t, raw.produce(zombie.request("late")).ErrorCode, kerr.InvalidProducerEpoch)
	equal(t, "the last stable offset", raw.fetch(fetchRequest("orders", 0)).LastStableOffset, 2)

	describe := kmsg.NewPtrDescribeProducersRequest()
	describe.Topics = []kmsg.DescribeProducersRequestTopic{{Topic: "orders", Partitions: []int32{0}}}
	active := roundTrip[*kmsg.DescribeProducersResponse](raw, describe).Topics[0].Partitions[0].ActiveProducers
	equal(t, "where the open transaction starts", active[0].CurrentTxnStartOffset, 2)

	successor.end(true)
	read := raw.readCommitted(2)
	equal(t, "records", values(t, read.RecordBatches), "old ABORT new COMMIT")
	equal(t, "aborted transactions", len(read.AbortedTransactions), 1)
	equal(t, "where it starts", read.AbortedTransactions[0].FirstOffset, 0)
}

func TestVerificationRejectsAPartitionOutsideTheTransaction(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t)))
	raw.createTopic("orders", 1)
	raw.createTopic("other", 2)
	p := initProducer(raw)
	p.add("other")

	req := p.request("stray")
	wantCode(t, raw.produce(req).ErrorCode, kerr.TransactionAbortable)
	req.Version = 10
	wantCode(t, raw.produce(req).ErrorCode, kerr.InvalidTxnState)

	// Nor may a delayed batch reopen a transaction that has ended.
	p.add("orders")
	p.write("a")
	p.end(false)
	raw.readCommitted(0)
	if answer := raw.produce(p.request("delayed")); answer.ErrorCode == 0 {
		t.Fatal("a batch was accepted after its transaction ended")
	}
	raw.append("orders", plainBatch("b"))
	equal(t, "records", values(t, raw.readCommitted(2).RecordBatches), "a ABORT b")
}

func TestTheLastFiveBatchesAreRecognisedAfterARestartAndAfterDeleteRecords(t *testing.T) {
	opts := testOptions(t)
	s := startBroker(t, opts)
	raw := connect(t, s)
	raw.createTopic("orders", 1)
	numbered := func(sequence int32) []byte {
		return batchOf(record.BuilderOptions{ProducerID: 7, BaseSequence: sequence}, "x")
	}
	repeatLastFive := func() {
		t.Helper()
		for sequence := int32(1); sequence <= 5; sequence++ {
			equal(t, "the offset of a repeated batch", raw.append("orders", numbered(sequence)), int64(sequence))
		}
		wantCode(t, raw.produce(produceRequest("orders", numbered(0))).ErrorCode, kerr.OutOfOrderSequenceNumber)
		wantCode(t, raw.produce(produceRequest("orders", numbered(7))).ErrorCode, kerr.OutOfOrderSequenceNumber)
	}
	for sequence := range int32(6) {
		raw.append("orders", numbered(sequence))
	}
	repeatLastFive()

	must(t, s.Close())
	raw = connect(t, startBroker(t, opts))
	repeatLastFive()

	trim := kmsg.NewPtrDeleteRecordsRequest()
	trim.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 6}}}}
	equal(t, "the new start", roundTrip[*kmsg.DeleteRecordsResponse](raw, trim).Topics[0].Partitions[0].LowWatermark, 6)
	repeatLastFive()
	equal(t, "the next offset", raw.append("orders", numbered(6)), 6)
}

func TestCreatePartitionsRefusesInternalTopics(t *testing.T) {
	raw := connect(t, startBroker(t, testOptions(t)))
	raw.awaitCoordinators()
	for _, name := range []string{"__consumer_offsets", "__transaction_state"} {
		req := &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: 60_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 3}}}
		wantCode(t, roundTrip[*kmsg.CreatePartitionsResponse](raw, req).Topics[0].ErrorCode, kerr.InvalidRequest)
		equal(t, "the partitions of "+name, len(raw.describe(name).Partitions), 2)
	}
}

// As in a container whose port is published under another number.
func TestABrokerThatCannotReachItsOwnAdvertisedAddressServes(t *testing.T) {
	opts := testOptions(t, "listeners=PLAINTEXT://broker:9092", "advertised.listeners=PLAINTEXT://outside:29092")
	synctest.Test(t, func(t *testing.T) {
		hosts := memnet.New()
		startBrokerIn(t, Environment{FS: memfs.New(), Network: hosts.Host("broker"), Store: memstore.New()}, opts)
		conn, err := hosts.Host("client").Dial(t.Context(), "broker:9092")
		must(t, err)
		defer conn.Close()

		raw := &rawClient{Conn: conn, t: t}
		raw.createTopic("orders", 1)
		producer := initProducer(raw)
		producer.add("orders")
		producer.write("a")
		producer.end(true)
		time.Sleep(time.Second) // for the marker, on the fake clock
		fetched := roundTrip[*kmsg.FetchResponse](raw, fetchRequest("orders", 0)).Topics[0].Partitions[0]
		equal(t, "the last stable offset", fetched.LastStableOffset, 2)
	})
}

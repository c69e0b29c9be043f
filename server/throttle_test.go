package server

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/security/quota"
	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
)

// withQuotas runs test on a fake clock, on a broker with Kafka's quotas.
func withQuotas(t *testing.T, test func(t *testing.T, s *Server, dial func() *rawClient)) {
	synctest.Test(t, func(t *testing.T) {
		host := memnet.New().Host("broker")
		env := Environment{FS: memfs.New(), Network: host, Store: kafkaACLsAndQuotas(t)}
		s := startBrokerIn(t, env, testOptions(t, "listeners=PLAINTEXT://broker:9092"))
		dial := func() *rawClient {
			conn, err := host.Dial(t.Context(), s.Addr())
			must(t, err)
			t.Cleanup(func() { conn.Close() })
			return &rawClient{Conn: conn, t: t}
		}
		dial().createTopic("orders", 1)
		test(t, s, dial)
	})
}

// setQuota limits the client id that wire sends.
func (raw *rawClient) setQuota(key string, value float64) {
	raw.t.Helper()
	req := &kmsg.AlterClientQuotasRequest{Version: 1, Entries: []kmsg.AlterClientQuotasRequestEntry{{
		Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: new("test")}},
		Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: key, Value: value}},
	}}}
	wantCode(raw.t, roundTrip[*kmsg.AlterClientQuotasResponse](raw, req).Entries[0].ErrorCode, nil)
}

// roundTripAs sends a request under another client id.
func roundTripAs[R kmsg.Response](raw *rawClient, clientID string, req kmsg.Request) R {
	raw.t.Helper()
	raw.sent++
	_, err := raw.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, req, raw.sent))
	must(raw.t, err)
	return receive[R](raw, req)
}

func TestKafkasQuotasTakeEffectAsTheyAre(t *testing.T) {
	withQuotas(t, func(t *testing.T, s *Server, dial func() *rawClient) {
		raw, mebibyte := dial(), produceRequest("orders", plainBatch(strings.Repeat("x", 1<<20-200)))
		began := time.Now()
		for range 30 {
			roundTripAs[*kmsg.ProduceResponse](raw, "slow-client", mebibyte)
		}
		// Ten seconds' worth is free, and the last throttle is not waited for.
		equal(t, "time to write 30 MiB at 1 MiB/s", time.Since(began).Round(time.Second), 19*time.Second)

		raw, began = dial(), time.Now()
		for offset := range int64(30) {
			req := fetchRequest("orders", offset)
			req.Topics[0].Partitions[0].PartitionMaxBytes = 1
			equal(t, "topics", len(roundTripAs[*kmsg.FetchResponse](raw, "slow-client", req).Topics), 1)
		}
		equal(t, "time to read them at 2 MiB/s", time.Since(began).Round(time.Second/2), 4500*time.Millisecond)
		equal(t, "another client's throttle", roundTrip[*kmsg.ProduceResponse](dial(), mebibyte).ThrottleMillis, 0)
		equal(t, "seconds of work that alice's reports may save up", s.quotas.Meter(quota.Request, "User:alice", "reports/eu 1").Burst(), 5)
		equal(t, "entities", len(roundTrip[*kmsg.DescribeClientQuotasResponse](dial(), kmsg.NewPtrDescribeClientQuotasRequest()).Entries), 2)
	})
}

func TestAThrottleHoldsBackLaterAppends(t *testing.T) {
	for _, acks := range []int16{acksNone, acksAll} {
		withQuotas(t, func(t *testing.T, _ *Server, dial func() *rawClient) {
			raw, observer := dial(), dial()
			raw.setQuota("producer_byte_rate", 100)
			req := produceRequest("orders", plainBatch(strings.Repeat("x", 2000)))
			req.Acks = acks
			owed := time.Duration(len(frameOf(req, 0))-4-1000) * 10 * time.Millisecond
			raw.send(req, req)
			if acks == acksAll {
				equal(t, "throttle", int64(receive[*kmsg.ProduceResponse](raw, req).ThrottleMillis), owed.Milliseconds())
			}
			time.Sleep(owed - time.Millisecond)
			equal(t, "records while muted", observer.fetch(fetchRequest("orders", 0)).HighWatermark, 1)
			time.Sleep(2 * time.Millisecond)
			equal(t, "records afterwards", observer.fetch(fetchRequest("orders", 0)).HighWatermark, 2)
		})
	}
}

func TestAThrottledConsumerGetsNoRecordsOnAnyConnection(t *testing.T) {
	withQuotas(t, func(t *testing.T, _ *Server, dial func() *rawClient) {
		raw := dial()
		raw.append("orders", plainBatch(strings.Repeat("a", 2000)))
		raw.append("orders", plainBatch("b"))
		raw.setQuota("consumer_byte_rate", 100)
		req := fetchRequest("orders", 0)
		req.SessionEpoch = 0
		first := roundTrip[*kmsg.FetchResponse](raw, req)
		equal(t, "records within the burst, or one batch", len(values(t, first.Topics[0].Partitions[0].RecordBatches)), 2000)

		other := dial()
		req.SessionID, req.SessionEpoch, req.Topics[0].Partitions[0].FetchOffset = first.SessionID, 1, 1
		withheld := roundTrip[*kmsg.FetchResponse](other, req)
		equal(t, "throttled, and empty", withheld.ThrottleMillis > 10_000 && len(withheld.Topics) == 0, true)
		req.SessionEpoch, req.Topics = 2, nil
		equal(t, "the records that were withheld", values(t, other.fetch(req).RecordBatches), "b")

		follower := fetchRequest("orders", 0)
		follower.ReplicaID = 7
		equal(t, "a follower's throttle", roundTrip[*kmsg.FetchResponse](dial(), follower).ThrottleMillis, 0)
	})
}

func TestTheRequestQuotaChargesWorkAndNotWaiting(t *testing.T) {
	withQuotas(t, func(t *testing.T, _ *Server, dial func() *rawClient) {
		raw, poll := dial(), fetchRequest("orders", 0)
		poll.MaxWaitMillis = 500
		raw.setQuota("request_percentage", 0.1)
		for range 100 {
			equal(t, "an idle consumer's throttle", roundTrip[*kmsg.FetchResponse](raw, poll).ThrottleMillis, 0)
		}
		raw.setQuota("request_percentage", 0.0001)
		equal(t, "the longest throttle", roundTrip[*kmsg.FetchResponse](raw, poll).ThrottleMillis, 1000)
		began := time.Now()
		equal(t, "the throttle of any API", roundTrip[*kmsg.MetadataResponse](raw, metadataRequest()).ThrottleMillis, 1000)
		equal(t, "time muted", time.Since(began), time.Second)
	})
}

package server

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/sys/network/memnet"
	"github.com/klamm-mq/klamm/internal/zk/memstore"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

const kafkaAddress, httpAddress = "broker:9092", "broker:9480"

// restartWithoutController restarts a broker that has the topic "orders", and runs
// clients while no controller sends it anything. elect lets one do so.
func restartWithoutController(t *testing.T, partitions int32, clients func(t *testing.T, dial func(address string) *rawClient, elect func())) {
	t.Helper()
	opts := testOptions(t, "listeners=PLAINTEXT://"+kafkaAddress, "klamm.http.listener="+httpAddress,
		"zookeeper.connect=unused:2181", "broker.id=0", "klamm.memory.limit.bytes=67108864")
	synctest.Test(t, func(t *testing.T) {
		hosts, tree := memnet.New(), memstore.New()
		defer tree.Close()
		ctx, env := t.Context(), Environment{Network: hosts.Host("broker"), Store: tree}
		dial := func(address string) *rawClient {
			conn, err := hosts.Host("client").Dial(ctx, address)
			must(t, err)
			t.Cleanup(func() { conn.Close() })
			return &rawClient{Conn: conn, t: t}
		}
		first, err := env.Start(ctx, opts)
		must(t, err)
		dial(kafkaAddress).createTopic("orders", partitions)
		must(t, first.Close())

		slowController, err := tree.Connect(ctx)
		must(t, err)
		_, err = slowController.Multi(ctx, znode.CreateEphemeral(znode.ControllerPath, znode.EncodeController(1, 0)))
		must(t, err)
		stopped := make(chan error)
		answered := make(chan struct{})
		go func() {
			second, err := env.Start(ctx, opts)
			if <-answered; err == nil {
				err = second.Close()
			}
			stopped <- err
		}()
		defer func() {
			close(answered)
			must(t, <-stopped)
		}()
		synctest.Wait()
		clients(t, dial, func() {
			synctest.Wait()
			must(t, slowController.Close())
		})
	})
}

// A broker can be back before its clients know that it was gone. Some of them
// give up on a topic after a few answers that it is unknown.
func TestARestartedBrokerDoesNotDenyItsTopicsWhileTheControllerIsSlow(t *testing.T) {
	restartWithoutController(t, 1, func(t *testing.T, dial func(address string) *rawClient, elect func()) {
		producer, consumer, member := dial(kafkaAddress), dial(kafkaAddress), dial(kafkaAddress)
		produce, fetch := produceRequest("orders", plainBatch("a")), fetchRequest("orders", 0)
		producer.send(produce)
		consumer.send(fetch)
		commit := kmsg.NewPtrOffsetCommitRequest()
		commit.Version, commit.Group = 8, "readers"
		commit.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}
		member.send(commit)
		elect()

		for _, code := range []int16{
			receive[*kmsg.ProduceResponse](producer, produce).Topics[0].Partitions[0].ErrorCode,
			receive[*kmsg.FetchResponse](consumer, fetch).Topics[0].Partitions[0].ErrorCode,
		} {
			if code != 0 {
				wantCode(t, code, kerr.NotLeaderForPartition)
			}
		}
		wantCode(t, receive[*kmsg.OffsetCommitResponse](member, commit).Topics[0].Partitions[0].ErrorCode, kerr.NotCoordinator)
	})
}

func TestWaitingClientsDoNotKeepMemoryFromTheController(t *testing.T) {
	const partitions = 200
	restartWithoutController(t, partitions, func(t *testing.T, dial func(address string) *rawClient, elect func()) {
		// Together, these ask for more than the broker has for serving requests.
		for range 10 {
			dial(kafkaAddress).send(metadataRequest(slices.Repeat([]string{""}, 1000)...))
		}
		modest, req := dial(kafkaAddress), metadataRequest("orders")
		modest.send(req)
		elect()
		equal(t, "partitions", len(receive[*kmsg.MetadataResponse](modest, req).Topics[0].Partitions), partitions)
	})
}

func TestTheStatusPageDoesNotWaitForTheInitialMetadata(t *testing.T) {
	restartWithoutController(t, 1, func(t *testing.T, dial func(address string) *rawClient, _ func()) {
		browser, began := dial(httpAddress), time.Now()
		_, err := io.WriteString(browser.Conn, "GET /status.json HTTP/1.0\r\n\r\n")
		must(t, err)
		response, err := io.ReadAll(browser.Conn)
		must(t, err)
		equal(t, "the wait", time.Since(began), 0)
		if !strings.Contains(string(response), `"kind":"no-controller"`) {
			t.Errorf("the response is %s", response)
		}
	})
}

package server

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// These clients send each request once, and must not be taken for late.

func TestAProducerWithAConnectionForItsBatchesIsNotRefused(t *testing.T) {
	write := func(f *lateFixture, batches *rawClient) {
		f.t.Helper()
		f.add("orders")
		batches.expect(f.request("x"), nil)
		f.sequence++
	}
	runLate(t, "after it committed without a write", func(f *lateFixture) {
		batches := f.dial()
		for range 2 {
			f.add("orders")
			f.end(true)
			write(f, batches)
			f.end(true)
		}
		f.wantLog("COMMIT x COMMIT COMMIT x COMMIT")
	})
	runLate(t, "after it waited there for its abort marker", func(f *lateFixture) {
		batches, fetch := f.dial(), fetchRequest("orders", 0)
		write(f, batches)
		fetch.MinBytes, fetch.MaxWaitMillis = 1<<20, 500
		batches.send(fetch)
		synctest.Wait()
		f.end(false)
		f.add("orders") // now, so that nothing happens in the broker while it waits for the batch
		batches.body(fetch)
		time.Sleep(time.Millisecond)
		write(f, batches)
	})
}

func TestANewProducerMayUseAnOlderConnection(t *testing.T) {
	runLate(t, "to fence the last", func(f *lateFixture) {
		older := f.reconnect()
		f.producer = initProducer(f.rawClient)
		f.transact("a", true)
		req := kmsg.NewPtrInitProducerIDRequest()
		req.TransactionalID, req.TransactionTimeoutMillis = new("tx"), 60_000
		older.expect(req, nil)
	})
}

func TestAToolMovesAnOffsetBackOnAnOlderConnection(t *testing.T) {
	runLate(t, "at once", func(f *lateFixture) {
		tool := f.reconnect()
		f.expect(commitRequest(500), nil)
		tool.expect(commitRequest(100), nil)
		equal(f.t, "the offset", f.committedOffset(), 100)
	})
}

func TestABrokerThatHasNotLedBeforeDoubtsNoConnection(t *testing.T) {
	withMemCluster(t, func(c *memCluster) {
		var brokers [2]*Server
		var conns [2]*rawClient
		for _, id := range []int{1, 0} {
			brokers[id] = c.mustStart(id)
			conn, err := c.net.Host("client").Dial(c.t.Context(), fmt.Sprint("broker", id, ":9092"))
			must(c.t, err)
			defer conn.Close()
			conns[id] = &rawClient{Conn: conn, t: c.t}
		}
		for _, name := range []string{"orders", topic.TransactionState} {
			conns[1].createOnBrokers(name, []int32{0, 1}, "1000000")
		}
		time.Sleep(time.Second)
		p := initProducer(conns[0])
		p.add("orders")
		p.write("a")
		p.end(false)
		p.add("orders")

		must(c.t, brokers[0].Shutdown(c.t.Context()))
		time.Sleep(time.Second)
		p.rawClient = conns[1]
		p.write("b")
		p.end(true)
	})
}

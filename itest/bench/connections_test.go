package bench

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// connPool is many connections to one broker.
type connPool struct {
	b     *testing.B
	conns []net.Conn
}

func dialMany(b *testing.B, addr string, size int) *connPool {
	c := &connPool{b: b, conns: make([]net.Conn, size)}
	for i := range c.conns {
		conn, err := harness.Dial(addr)
		harness.Must(b, err)
		b.Cleanup(func() { conn.Close() })
		c.conns[i] = conn
	}
	return c
}

// each calls act for all connections concurrently.
func (c *connPool) each(act func(i int, conn net.Conn) error) {
	var group errgroup.Group
	for i, conn := range c.conns {
		group.Go(func() error { return act(i, conn) })
	}
	harness.Must(c.b, group.Wait())
}

// produce writes to every partition but 0.
func (c *connPool) produce(topic string, times int) {
	batch := smallRequests.batch()
	c.each(func(i int, conn net.Conn) error {
		frame, buf := produceFrame(topic, int32(i%(partitions-1))+1, harness.AcksAll, batch), make([]byte, 128)
		for range times {
			if _, err := conn.Write(frame); err != nil {
				return err
			}
			answer, err := readFrame(conn, buf)
			if err == nil {
				err = outcomeOf(answer)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *connPool) measureProducing(topic string, servers processes, workload string, record recorder) {
	measured, finish := servers.meter(c.b, workload, record)
	for range *rounds {
		measured(func() { c.produce(topic, requestsEach) })
	}
	finish()
}

func exchange[Response kmsg.Response](conn net.Conn, req kmsg.Request, code func(Response) int16) (resp Response, err error) {
	answer, err := harness.Exchange(conn, req)
	if err != nil {
		return resp, err
	}
	resp = answer.(Response)
	return resp, kerr.ErrorForCode(code(resp))
}

// startSingleBroker starts one broker with a topic, and returns its memory at rest.
func startSingleBroker(b *testing.B) (c *harness.Cluster, topic string, idleMB float64) {
	c = newCluster(b, harness.Klamm, 1)
	c.Brokers[0].Set("offsets.topic.num.partitions=50")
	startAll(b, c)
	c.CreateTopic(harness.NewTopic{Name: "busy", Partitions: partitions, Replicas: 1})
	return c, "busy", processesOf(c).residentMB(b)
}

const requestsEach = 20

func growConnections(b *testing.B, size int, record recorder) {
	c, topic, idleMB := startSingleBroker(b)
	broker := c.Brokers[0]
	var clients *connPool
	record("Connect, and produce once on each", seconds, timed(func() {
		clients = dialMany(b, broker.Addr, size)
		clients.produce(topic, 1)
	}))
	clients.measureProducing(topic, processesOf(c), fmt.Sprint("Produce ", requestsEach, " times on each"), record)
	for round := range int64(*rounds) {
		waiting := harness.Frame(fetchRequest(topic, 0, round, time.Minute))
		clients.each(func(_ int, conn net.Conn) error {
			_, err := conn.Write(waiting)
			return err
		})
		awaitIdle(b, c)
		record("Hand one record to a waiting fetch on each", seconds, timed(func() {
			broker.Write(topic, harness.AcksAll, "news")
			clients.each(func(_ int, conn net.Conn) error {
				batches, err := readFetched(conn, make([]byte, 256))
				if err == nil && len(batches) == 0 {
					return errors.New("a fetch came back empty")
				}
				return err
			})
		}))
	}
	record("Memory that they add", megabytes, processesOf(c).residentMB(b)-idleMB)

	// The bare server shows how much of the growth is the kernel's and the runtime's.
	clients.each(func(_ int, conn net.Conn) error { return conn.Close() })
	awaitIdle(b, c)
	control := startBare(b)
	clients = dialMany(b, control.addr, size)
	clients.produce("bare", 1)
	clients.measureProducing("bare", processes{control.process.Pid()}, fmt.Sprint("The bare server, ", requestsEach, " times on each"), record)
}

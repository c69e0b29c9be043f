package judge

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/topic"
	"github.com/klamm-mq/klamm/protocol"
)

const requestTimeout = 3 * time.Second

// client sends single requests, so that the ledger knows each one's fate. Like a
// real one, it stays with a broker until that fails it.
type client struct {
	j      *Judge
	name   string
	random *rand.Rand
	conns  map[int32]*protocol.Conn
	routes map[route]int32
	epochs map[topic.Partition]int32 // the newest leader epoch heard of
}

// route names a broker by its duty.
type route struct {
	leads       topic.Partition
	coordinates coordinated
}

type coordinated struct {
	kind int8
	key  string
}

var toController route

func (j *Judge) newClient(name string) *client {
	c := &client{
		j: j, name: name, random: rand.New(rand.NewPCG(j.opts.Seed, uint64(crc32.ChecksumIEEE([]byte(name))))),
		conns: make(map[int32]*protocol.Conn), routes: make(map[route]int32), epochs: make(map[topic.Partition]int32),
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.clients = append(j.clients, c)
	return c
}

func (c *client) hangUp() {
	for _, conn := range c.conns {
		conn.Close()
	}
}

// think spaces requests out, and reports whether to go on.
func (c *client) think(ctx context.Context, limit time.Duration) bool {
	return Sleep(ctx, time.Millisecond+within(c.random, limit))
}

func askBroker[R kmsg.Response](c *client, id int32, req kmsg.Request) (resp R, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	if c.conns[id] == nil {
		conn, err := protocol.Dial(ctx, c.j.addressOf(id), protocol.DialOptions{Dial: c.dial, CopyResponses: true})
		if err != nil {
			return resp, err
		}
		c.conns[id] = conn
	}
	answer, err := c.conns[id].Request(ctx, req)
	if err != nil {
		delete(c.conns, id)
		return resp, err
	}
	return answer.(R), nil
}

// ask sends req once, and returns the error that code finds in the response.
func ask[R kmsg.Response](c *client, to route, req kmsg.Request, code func(R) int16) (resp R, err error) {
	id, known := c.routes[to]
	if !known {
		if id, err = c.find(to); err != nil {
			return resp, err
		}
	}
	delete(c.routes, to)
	if resp, err = askBroker[R](c, id, req); err == nil {
		err = kerr.ErrorForCode(code(resp))
	}
	if err == nil {
		c.routes[to] = id
	}
	return resp, err
}

func (c *client) anyBroker() int32 { return pick(c.random, c.j.opts.Brokers...).ID }

func (c *client) metadata(from int32) (*kmsg.MetadataResponse, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Version = 12
	return askBroker[*kmsg.MetadataResponse](c, from, req)
}

func (c *client) find(to route) (int32, error) {
	if to.coordinates.key != "" {
		req := kmsg.NewPtrFindCoordinatorRequest()
		req.Version, req.CoordinatorType, req.CoordinatorKey = 3, to.coordinates.kind, to.coordinates.key
		resp, err := askBroker[*kmsg.FindCoordinatorResponse](c, c.anyBroker(), req)
		if err != nil {
			return -1, err
		}
		return resp.NodeID, kerr.ErrorForCode(resp.ErrorCode)
	}
	view, err := c.metadata(c.anyBroker())
	if err != nil {
		return -1, err
	}
	id := view.ControllerID
	if to != toController {
		// Real clients, too, never go back to an older leader (KIP-320).
		id = -1
		if p, known := partitionsOf(view)[to.leads]; known && p.LeaderEpoch >= c.epochs[to.leads] {
			id, c.epochs[to.leads] = p.Leader, p.LeaderEpoch
		}
	}
	if id < 0 {
		return id, fmt.Errorf("nobody is known for %v", to)
	}
	return id, nil
}

func partitionsOf(view *kmsg.MetadataResponse) map[topic.Partition]kmsg.MetadataResponseTopicPartition {
	partitions := make(map[topic.Partition]kmsg.MetadataResponseTopicPartition)
	for _, t := range view.Topics {
		for _, p := range t.Partitions {
			partitions[topic.Partition{Topic: *t.Topic, Index: p.Partition}] = p
		}
	}
	return partitions
}

func (c *client) produce(to topic.Partition, batch []byte, transactionalID *string) (offset int64, err error) {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks, req.TimeoutMillis, req.TransactionID = 11, -1, 2500, transactionalID
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: to.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: to.Index, Records: batch}}}}
	resp, err := ask(c, route{leads: to}, req, func(r *kmsg.ProduceResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err != nil {
		return -1, err
	}
	return resp.Topics[0].Partitions[0].BaseOffset, nil
}

func fetchRequest(from topic.Partition, offset int64, isolation int8) *kmsg.FetchRequest {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = from.Index, offset, 1<<20
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.IsolationLevel = 12, isolation
	req.Topics = []kmsg.FetchRequestTopic{{Topic: from.Topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return req
}

func (c *client) fetch(from topic.Partition, req *kmsg.FetchRequest) (answer kmsg.FetchResponseTopicPartition, err error) {
	resp, err := ask(c, route{leads: from}, req, func(r *kmsg.FetchResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err == nil {
		answer = resp.Topics[0].Partitions[0]
	}
	return answer, err
}

// initProducer returns an idempotent producer, or a transactional one.
func (c *client) initProducer(transactionalID *string) (*kmsg.InitProducerIDResponse, error) {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.Version, req.TransactionalID, req.TransactionTimeoutMillis = 4, transactionalID, 8000
	to := toController
	if transactionalID != nil {
		to = route{coordinates: coordinated{1, *transactionalID}}
	}
	return ask(c, to, req, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode })
}

func (c *client) createTopic(name string, partitions int32) error {
	t := kmsg.NewCreateTopicsRequestTopic()
	t.Topic, t.NumPartitions, t.ReplicationFactor = name, partitions, 3
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.TimeoutMillis, req.Topics = 7, 2500, append(req.Topics, t)
	_, err := ask(c, toController, req, func(r *kmsg.CreateTopicsResponse) int16 { return r.Topics[0].ErrorCode })
	return err
}

var toGroupCoordinator = route{coordinates: coordinated{0, "readers"}}

func (c *client) committedOffset(of topic.Partition) (int64, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Version, req.Group = 7, toGroupCoordinator.coordinates.key
	req.Topics = []kmsg.OffsetFetchRequestTopic{{Topic: of.Topic, Partitions: []int32{of.Index}}}
	resp, err := ask(c, toGroupCoordinator, req, func(r *kmsg.OffsetFetchResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	if err != nil {
		return -1, err
	}
	return resp.Topics[0].Partitions[0].Offset, nil
}

func (c *client) dial(ctx context.Context, address string) (net.Conn, error) {
	return c.j.opts.Dial(ctx, c.name, address)
}

func (j *Judge) addressOf(id int32) string {
	for _, b := range j.opts.Brokers {
		if b.ID == id {
			return b.Address
		}
	}
	return ""
}

package checker

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/protocol"
)

const (
	requestTimeout = 3 * time.Second
	// brokerTimeoutMillis lets a broker give up before its client does.
	brokerTimeoutMillis = 2500
)

// client sends single requests, so that the ledger knows each one's fate. Like a
// real one, it stays with a broker until that fails it.
type client struct {
	j       *Judge
	book    *ledger
	written int // numbers this client's records
	name    string
	random  *rand.Rand
	conns   map[int32]*protocol.Conn
	routes  map[route]int32
	epochs  map[topic.Partition]int32 // the newest leader epoch heard of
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

func toGroup(id string) route { return route{coordinates: coordinated{0, id}} }

func toTransaction(id string) route { return route{coordinates: coordinated{1, id}} }

func (j *Judge) newClient(name string) *client {
	c := &client{
		j: j, book: j.book, name: name, random: rand.New(rand.NewPCG(j.opts.Seed, uint64(crc32.ChecksumIEEE([]byte(name))))),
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
	clear(c.conns)
}

// think pauses for up to so many paces, and reports whether to go on.
func (c *client) think(ctx context.Context, paces int) bool {
	return Sleep(ctx, time.Millisecond+within(c.random, time.Duration(paces)*c.j.opts.Pace))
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
	id, err := c.take(to)
	if err != nil {
		return resp, err
	}
	if resp, err = askBroker[R](c, id, req); err == nil {
		err = kerr.ErrorForCode(code(resp))
	}
	if err == nil {
		c.routes[to] = id
	}
	return resp, err
}

// take returns the broker for a duty, and forgets it unless the caller puts it back.
func (c *client) take(to route) (int32, error) {
	id, known := c.routes[to]
	if !known {
		return c.find(to)
	}
	delete(c.routes, to)
	return id, nil
}

func (c *client) anyBroker() int32 { return pick(c.random, c.j.opts.Brokers...).ID }

// metadata asks about the named topics, or about all if there are none.
func (c *client) metadata(from int32, topics ...string) (*kmsg.MetadataResponse, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Version = 12
	for _, name := range topics {
		t := kmsg.NewMetadataRequestTopic()
		t.Topic = &name
		req.Topics = append(req.Topics, t)
	}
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
	view, err := c.metadata(c.anyBroker(), cmp.Or(to.leads.Topic, dataTopic))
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

const allReplicas = -1

func produceRequest(to topic.Partition, batch []byte, acks int16) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Version, req.Acks, req.TimeoutMillis = 11, acks, brokerTimeoutMillis
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: to.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: to.Index, Records: batch}}}}
	return req
}

func (c *client) produce(to topic.Partition, req *kmsg.ProduceRequest) (offset int64, err error) {
	resp, err := ask(c, route{leads: to}, req, func(r *kmsg.ProduceResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	if err != nil {
		return -1, err
	}
	return resp.Topics[0].Partitions[0].BaseOffset, nil
}

const readUncommitted, readCommitted = 0, 1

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
		to = toTransaction(*transactionalID)
	}
	return ask(c, to, req, func(r *kmsg.InitProducerIDResponse) int16 { return r.ErrorCode })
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

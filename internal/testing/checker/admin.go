package checker

import (
	"context"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// countedSetting has no effect on the work. Each change gives it the next number.
const countedSetting = "max.compaction.lag.ms"

func (c *client) createTopic(name string, partitions int32) error {
	t := kmsg.NewCreateTopicsRequestTopic()
	t.Topic, t.NumPartitions, t.ReplicationFactor = name, partitions, 3
	if name == compactedTopic {
		t.Configs = []kmsg.CreateTopicsRequestTopicConfig{
			{Name: "cleanup.policy", Value: new("compact")}, {Name: "segment.bytes", Value: new("1500")}, {Name: "min.cleanable.dirty.ratio", Value: new("0.1")},
		}
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Version, req.TimeoutMillis, req.Topics = 7, brokerTimeoutMillis, append(req.Topics, t)
	_, err := ask(c, toController, req, func(r *kmsg.CreateTopicsResponse) int16 { return r.Topics[0].ErrorCode })
	return err
}

func (c *client) report(kind, what string, err error) {
	c.j.Note("ADMIN: %s %s: %v", c.name, what, err)
	if err == nil {
		c.j.Count(kind, 1)
	}
}

func (c *client) administer(ctx context.Context) {
	for c.think(ctx, 10) {
		switch c.random.IntN(7) {
		case 0:
			req := kmsg.NewPtrElectLeadersRequest()
			req.Version, req.TimeoutMillis = 2, brokerTimeoutMillis
			_, err := ask(c, toController, req, func(r *kmsg.ElectLeadersResponse) int16 { return r.ErrorCode })
			c.report(elections, "elects preferred leaders", err)
		case 1:
			c.changeSettings()
		case 2:
			c.moveBetweenDirectories()
		default:
			c.reassign()
		}
	}
}

// anyPartition leaves out the scratch topic. A move can leave a directory behind,
// as in Kafka, and that would keep a later topic of the same name from the broker.
func (c *client) anyPartition() topic.Partition {
	name := pick(c.random, append(c.j.topics(), dataTopic, topic.ConsumerOffsets, topic.TransactionState)...)
	if name == dataTopic {
		return pick(c.random, data...)
	}
	return topic.Partition{Topic: name}
}

// reassign moves a partition to two brokers or more, or cancels its move.
func (c *client) reassign() {
	target, brokers := c.anyPartition(), c.j.opts.Brokers
	var replicas []int32
	if c.random.IntN(5) > 0 {
		for _, i := range c.random.Perm(len(brokers))[:2+c.random.IntN(2)] {
			replicas = append(replicas, brokers[i].ID)
		}
	}
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{{
		Topic: target.Topic, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: target.Index, Replicas: replicas}},
	}}
	_, err := ask(c, toController, req, func(r *kmsg.AlterPartitionAssignmentsResponse) int16 {
		if r.ErrorCode != 0 {
			return r.ErrorCode
		}
		return r.Topics[0].Partitions[0].ErrorCode
	})
	c.report(reassignments, fmt.Sprint("moves ", target, " to ", replicas), err)
}

func (c *client) moveBetweenDirectories() {
	if c.j.opts.Disks == nil {
		return
	}
	broker, target := c.anyBroker(), c.anyPartition()
	_, dirs := c.j.opts.Disks(broker)
	if len(dirs) < 2 {
		return
	}
	req := kmsg.NewPtrAlterReplicaLogDirsRequest()
	req.Version, req.Dirs = 2, []kmsg.AlterReplicaLogDirsRequestDir{{
		Dir: pick(c.random, dirs...), Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: target.Topic, Partitions: []int32{target.Index}}},
	}}
	resp, err := askBroker[*kmsg.AlterReplicaLogDirsResponse](c, broker, req)
	if err == nil && resp.Topics[0].Partitions[0].ErrorCode == 0 {
		c.report("moves between log directories", fmt.Sprint("moves ", target, " to ", req.Dirs[0].Dir, " of broker ", broker), nil)
	}
}

func (c *client) changeSettings() {
	c.written++
	other := pick(c.random, [2]string{"segment.bytes", "1000"}, [2]string{"segment.bytes", "50000"}, [2]string{"min.insync.replicas", "1"},
		[2]string{"min.insync.replicas", "2"}, [2]string{"compression.type", "snappy"}, [2]string{"compression.type", "producer"})
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Version, req.Resources = 1, []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: dataTopic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: countedSetting, Value: new(strconv.Itoa(c.written))}, {Name: other[0], Value: &other[1]}},
	}}
	_, err := ask(c, toController, req, func(r *kmsg.IncrementalAlterConfigsResponse) int16 { return r.Resources[0].ErrorCode })
	c.book.with(func() { c.book.setting.wrote(int64(c.written), err) })
	c.report(configChanges, "sets "+other[0]+"="+other[1], err)
}

// trim writes to a topic, deletes the start of its first partition, and adds others.
func (c *client) trim(ctx context.Context) {
	const maxPartitions = 3
	for partitions := int32(1); c.think(ctx, 2); {
		switch n := c.random.IntN(16); {
		case n == 0 && partitions < maxPartitions:
			partitions++
			c.addPartitions(partitions)
		case n < 3:
			c.deleteRecords()
		default:
			_ = c.write(topic.Partition{Topic: trimmedTopic, Index: pick(c.random, 0, partitions-1)}, allReplicas) // the ledger has the outcome
		}
	}
}

func (c *client) addPartitions(count int32) {
	req := kmsg.NewPtrCreatePartitionsRequest()
	req.Version, req.TimeoutMillis, req.Topics = 3, brokerTimeoutMillis, []kmsg.CreatePartitionsRequestTopic{{Topic: trimmedTopic, Count: count}}
	_, err := ask(c, toController, req, func(r *kmsg.CreatePartitionsResponse) int16 { return r.Topics[0].ErrorCode })
	if err == nil {
		c.book.with(func() { c.book.partitions = count })
	}
	c.report(addedPartitions, fmt.Sprint("gives ", trimmedTopic, " ", count, " partitions"), err)
}

func (c *client) deleteRecords() {
	var offset int64
	c.book.with(func() {
		offset = max(0, c.book.newest[trimmed]+1-c.random.Int64N(12))
		c.book.trimmedTo = max(c.book.trimmedTo, offset)
	})
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.Version, req.TimeoutMillis = 2, brokerTimeoutMillis
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: trimmedTopic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: offset}}}}
	_, err := ask(c, route{leads: trimmed}, req, func(r *kmsg.DeleteRecordsResponse) int16 { return r.Topics[0].Partitions[0].ErrorCode })
	c.report(trims, fmt.Sprint("trims ", trimmed, " to ", offset), err)
}

// recreate makes, uses and deletes topics of one name. It deletes by id, so that
// a late request cannot hit a later topic.
func (c *client) recreate(ctx context.Context) {
	for lives := 0; c.think(ctx, 3); {
		view, err := c.metadata(c.anyBroker(), scratchTopic)
		if err != nil {
			continue
		}
		id := topic.ID(view.Topics[0].TopicID)
		if id.IsZero() {
			c.j.Note("ADMIN: %s creates %s: %v", c.name, scratchTopic, c.createTopic(scratchTopic, 1+c.random.Int32N(2)))
			continue
		}
		var doomed bool
		c.book.with(func() { _, doomed = c.book.doomed[id] })
		if !doomed {
			if c.useScratch(ctx) && lives > 0 {
				c.j.Count(recreations, 1)
			}
			lives++
		}
		if ctx.Err() == nil {
			_ = c.deleteScratch(id) // it is asked for again while the topic is listed
		}
	}
}

// useScratch reports whether it wrote to the topic.
func (c *client) useScratch(ctx context.Context) (wrote bool) {
	clear(c.epochs)
	for n := 1 + c.random.IntN(6); n > 0 && c.think(ctx, 1); n-- {
		wrote = c.write(scratch, allReplicas) == nil || wrote
	}
	if answer, err := c.fetch(scratch, fetchRequest(scratch, 0, readUncommitted)); err == nil {
		c.digest(&cursor{partition: scratch}, &answer)
	}
	return wrote
}

func (c *client) deleteScratch(id topic.ID) error {
	l := c.book
	l.with(func() {
		if _, doomed := l.doomed[id]; doomed {
			return
		}
		for _, t := range l.told[scratch] {
			l.buried[t.value] = true
		}
		delete(l.told, scratch)
		l.doomed[id] = false
	})
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.Version, req.TimeoutMillis, req.Topics = 6, brokerTimeoutMillis, []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}
	_, err := ask(c, toController, req, func(r *kmsg.DeleteTopicsResponse) int16 { return r.Topics[0].ErrorCode })
	if err == nil {
		l.with(func() { l.doomed[id] = true })
	}
	c.report("topics deleted", fmt.Sprint("deletes ", scratchTopic, " ", id), err)
	return err
}

package server

import (
	"cmp"
	"fmt"
	"math"
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/config"
	"github.com/klamm-mq/klamm/internal/kafka/record/codec"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/sys/memlimit"
	"github.com/klamm-mq/klamm/server/internal/transport"
)

// limits shares out the broker's memory. docs/limits.md lists the shares.
type limits struct {
	// memory is 0 if the broker has no limit, and is then taken as roomyMemory.
	memory int64

	allowance       int
	frames, work    int64
	largestFrame    int
	largestLogin    int
	largestWork     int64
	sessions        int64
	cleanerMap      int64
	connections     int
	unsentPerSocket int
}

const (
	roomyMemory = 4 << 30

	smallestAllowance, largestAllowance = 16 << 10, 64 << 10
	// defaultFrameBytes stands in for queued.max.request.bytes, which Kafka
	// leaves unlimited.
	defaultFrameBytes = 256 << 20
)

func newLimits(static *config.Broker) limits {
	l := limits{memory: cmp.Or(static.MemoryLimitBytes, memlimit.Detect())}
	memory := cmp.Or(l.memory, roomyMemory)
	l.allowance = largestAllowance
	for l.allowance > smallestAllowance && int64(l.allowance) > memory>>14 {
		l.allowance /= 2
	}
	l.frames, l.work, l.largestWork, l.sessions = min(memory/8, defaultFrameBytes), memory/16, memory/4, memory/16
	if static.QueuedMaxRequestBytes > 0 {
		l.frames = static.QueuedMaxRequestBytes
	}

	l.largestFrame, l.largestLogin, l.cleanerMap, l.connections = static.SocketRequestMaxBytes, math.MaxInt32, math.MaxInt64, connectionsByDescriptors()
	if l.memory > 0 {
		l.largestFrame, l.largestLogin, l.cleanerMap = int(min(int64(l.largestFrame), memory/8)), l.allowance, memory/8
		l.connections = int(min(int64(l.connections), memory/(128<<10)))
	}
	if l.allowance < largestAllowance {
		l.unsentPerSocket = 2 * l.allowance
	}
	return l
}

// connectionsByDescriptors leaves a quarter of them to the logs, at the least.
func connectionsByDescriptors() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur/4*3, math.MaxInt32))
}

// confineProcess applies the limits that cannot be set for one broker alone.
func (l limits) confineProcess() {
	memlimit.Enforce(l.memory)
	codec.SetMemoryLimit(l.memory)
}

// What serving a request takes, with room to spare.
const (
	// An element of an array is decoded, served and answered.
	elementBytes = 512
	// Text is copied out of its frame, quoted in an error, and sent back.
	textCopies = 4
	// Records in an old format are read, rewritten and copied to the response.
	conversionCopies = 4

	describedPartitionBytes      = 256
	describedTopicSettingsBytes  = 16 << 10
	describedBrokerSettingsBytes = 128 << 10
)

// reserveToDecode waits until there is memory for the request in a frame.
func (s *Server) reserveToDecode(conn *transport.Conn, api kmsg.Key, frameBytes, elements int) error {
	need := int64(elements) * elementBytes
	switch api {
	case kmsg.Produce:
	case kmsg.JoinGroup, kmsg.SyncGroup:
		need += int64(frameBytes) // mostly bytes, which are copied once
	default:
		need += int64(frameBytes) * textCopies
	}
	if need > s.limits.largestWork {
		return fmt.Errorf("serving it would take about %d bytes, and this broker has memory for %d", need, s.limits.largestWork)
	}
	return conn.Reserve(need)
}

// reserveToAnswer does so for a response that can be far larger than its request.
func (s *Server) reserveToAnswer(call call, request kmsg.Request) error {
	var need int64
	switch req := request.(type) {
	case *kmsg.MetadataRequest:
		need = int64(s.partitionsIn(req)) * describedPartitionBytes
	case *kmsg.CreateTopicsRequest:
		need = int64(len(req.Topics)) * describedTopicSettingsBytes
	case *kmsg.DescribeConfigsRequest:
		for _, r := range req.Resources {
			if need += describedTopicSettingsBytes; r.ResourceType != kmsg.ConfigResourceTypeTopic {
				need += describedBrokerSettingsBytes
			}
		}
	}
	if err := checkRepeats(request); err != nil {
		return err
	}
	return call.conn.Reserve(need)
}

func (s *Server) partitionsIn(req *kmsg.MetadataRequest) (n int) {
	snapshot := s.metadata.Snapshot()
	if req.Topics == nil {
		for _, t := range snapshot.Topics() {
			n += 1 + len(t.Partitions)
		}
	}
	for _, asked := range req.Topics {
		t, exists := snapshot.TopicByID(asked.TopicID)
		if asked.Topic != nil && !exists {
			t, exists = snapshot.Topic(*asked.Topic)
		}
		if exists {
			n += len(t.Partitions)
		}
	}
	return n
}

// maxRepeats keeps a small request from having one large answer sent again and
// again.
const maxRepeats = 16

func checkRepeats(request kmsg.Request) error {
	var repeats int
	switch req := request.(type) {
	case *kmsg.DescribeGroupsRequest:
		repeats = repeatsIn(req.Groups)
	case *kmsg.DescribeTransactionsRequest:
		repeats = repeatsIn(req.TransactionalIDs)
	case *kmsg.OffsetFetchRequest:
		repeats = repeatsIn(each(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }))
	case *kmsg.DescribeProducersRequest:
		var partitions []topic.Partition
		for _, t := range req.Topics {
			for _, index := range t.Partitions {
				partitions = append(partitions, topic.Partition{Topic: t.Topic, Index: index})
			}
		}
		repeats = repeatsIn(partitions)
	}
	if repeats > maxRepeats {
		return fmt.Errorf("a %s request repeats its items %d times, and the limit is %d", kmsg.NameForKey(request.Key()), repeats, maxRepeats)
	}
	return nil
}

func repeatsIn[Item comparable](items []Item) int {
	distinct := make(map[Item]bool)
	for _, item := range items {
		distinct[item] = true
	}
	return len(items) - len(distinct)
}

// waitsForOthers reports whether the client decides how long a request takes.
func waitsForOthers(api kmsg.Key) bool {
	switch api {
	case kmsg.JoinGroup, kmsg.SyncGroup, kmsg.DeleteRecords, kmsg.CreateTopics, kmsg.DeleteTopics, kmsg.CreatePartitions, kmsg.ElectLeaders:
		return true
	default:
		return false
	}
}

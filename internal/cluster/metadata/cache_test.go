package metadata

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

type (
	topicState     = kmsg.UpdateMetadataRequestTopicState
	partitionState = kmsg.UpdateMetadataRequestTopicPartition
)

// update has the given brokers live at broker-N:9092 on listener INNER.
func update(controller int32, brokers []int32, topics ...topicState) *kmsg.UpdateMetadataRequest {
	req := &kmsg.UpdateMetadataRequest{Version: 8, ControllerID: controller, TopicStates: topics}
	for _, id := range brokers {
		req.LiveBrokers = append(req.LiveBrokers, kmsg.UpdateMetadataRequestLiveBroker{
			ID:        id,
			Endpoints: []kmsg.UpdateMetadataRequestLiveBrokerEndpoint{{Host: fmt.Sprint("broker-", id), Port: 9092, ListenerName: "INNER"}},
		})
	}
	return req
}

func leaders(s *Snapshot) map[topic.Partition]int32 {
	out := make(map[topic.Partition]int32)
	for _, t := range s.Topics() {
		for _, p := range t.Partitions {
			tp := topic.Partition{Topic: t.Name, Index: p.Index}
			found, _ := s.Partition(tp)
			out[tp] = found.Leader
		}
	}
	return out
}

func TestSnapshotsFollowUpdatesAndNeverChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	cache, model := NewCache(), make(map[topic.Partition]int32)
	history := make(map[*Snapshot]map[topic.Partition]int32)
	ids := make(map[string]topic.ID)
	for range 300 {
		name := fmt.Sprint("topic-", random.IntN(5))
		state := topicState{Topic: name, TopicID: [16]byte{name[6], byte(random.IntN(2))}}
		if ids[name] != state.TopicID {
			ids[name] = state.TopicID
			maps.DeleteFunc(model, func(tp topic.Partition, _ int32) bool { return tp.Topic == name })
		}
		gone := make(map[topic.Partition]bool)
		for range random.IntN(6) {
			p := partitionState{Partition: random.Int32N(4) * random.Int32N(3), Leader: max(LeaderDuringDelete, random.Int32N(9)-6)}
			state.PartitionStates = append(state.PartitionStates, p)
			tp := topic.Partition{Topic: name, Index: p.Partition}
			model[tp], gone[tp] = p.Leader, p.Leader == LeaderDuringDelete
		}
		maps.DeleteFunc(model, func(tp topic.Partition, _ int32) bool { return gone[tp] })
		maps.DeleteFunc(gone, func(_ topic.Partition, deleted bool) bool { return !deleted })

		deleted := cache.Apply(update(0, nil, state))
		if want := slices.SortedFunc(maps.Keys(gone), topic.Partition.Compare); !slices.Equal(deleted, want) {
			t.Fatalf("deleted %v; want %v", deleted, want)
		}
		s := cache.Snapshot()
		byName, _ := s.Topic(name)
		byID, _ := s.TopicByID(state.TopicID)
		state.TopicID[1] ^= 1
		if _, stale := s.TopicByID(state.TopicID); byName != byID || stale {
			t.Fatalf("by name %v, by id %v, under a former id: %t", byName, byID, stale)
		}
		history[s] = maps.Clone(model)
	}
	for s, want := range history {
		if diff := cmp.Diff(want, leaders(s)); diff != "" {
			t.Fatal(diff)
		}
		if !slices.IsSortedFunc(s.Topics(), func(a, b *Topic) int { return int(a.Name[6]) - int(b.Name[6]) }) {
			t.Fatal("topics are out of order")
		}
	}
}

func TestOldRequestsFillTheSameSnapshot(t *testing.T) {
	cache := NewCache()
	cache.Apply(&kmsg.UpdateMetadataRequest{
		ControllerID:    -5,
		PartitionStates: []partitionState{{Topic: "a", Leader: 1}, {Topic: "b", Leader: 2}, {Topic: "a", Partition: 1, Leader: 3}},
		LiveBrokers:     []kmsg.UpdateMetadataRequestLiveBroker{{ID: 2, Host: "::1", Port: 9}},
	})
	s := cache.Snapshot()
	if diff := cmp.Diff(map[topic.Partition]int32{{Topic: "a"}: 1, {Topic: "b"}: 2, {Topic: "a", Index: 1}: 3}, leaders(s)); diff != "" {
		t.Error(diff)
	}
	if e, _ := s.Endpoint(2, "PLAINTEXT"); e.Address() != "[::1]:9" || s.ControllerID() != NoBroker {
		t.Errorf("v0 gave endpoint %+v and controller %d", e, s.ControllerID())
	}
	if _, ok := s.TopicByID(topic.ID{}); ok {
		t.Error("the zero id names a topic")
	}

	cache.Apply(&kmsg.UpdateMetadataRequest{Version: 2, LiveBrokers: []kmsg.UpdateMetadataRequestLiveBroker{
		{ID: 7, Rack: new("east"), Endpoints: []kmsg.UpdateMetadataRequestLiveBrokerEndpoint{{Host: "h", Port: 1, SecurityProtocol: 1}}},
		{ID: 3},
	}})
	if diff := cmp.Diff([]Broker{{ID: 3}, {7, "east", []Endpoint{{"SSL", "h", 1}}}}, cache.Snapshot().Brokers()); diff != "" {
		t.Error(diff)
	}
}

func TestDescribeTopicAnswersAsKafkaDoes(t *testing.T) {
	cache := NewCache()
	cache.Apply(update(1, []int32{1, 2}, topicState{Topic: topic.ConsumerOffsets, PartitionStates: []partitionState{
		{Partition: 0, Leader: 1, LeaderEpoch: 4, Replicas: []int32{1, 2, 3}, ISR: []int32{1, 2}, OfflineReplicas: []int32{3}},
		{Partition: 1, Leader: 3, LeaderEpoch: 5, Replicas: []int32{3}, ISR: []int32{3}},
	}}))
	s := cache.Snapshot()
	for _, c := range []struct {
		listener  string
		version   int16
		partition int
		code      error
		want      string
	}{
		{"INNER", 12, 0, nil, "1 4 [1 2 3] [1 2] [3]"},
		{"INNER", 0, 0, kerr.ReplicaNotAvailable, "1 4 [1 2] [1 2] [3]"},
		{"INNER", 12, 1, kerr.LeaderNotAvailable, "-1 5 [3] [3] []"},
		{"INNER", 0, 1, kerr.LeaderNotAvailable, "-1 5 [] [] []"},
		{"OUTER", 5, 0, kerr.LeaderNotAvailable, "-1 4 [1 2 3] [1 2] [3]"},
		{"OUTER", 6, 0, kerr.ListenerNotFound, "-1 4 [1 2 3] [1 2] [3]"},
	} {
		described := s.DescribeTopic(s.Topics()[0], c.listener, c.version)
		p := described.Partitions[c.partition]
		got := fmt.Sprint(p.Leader, p.LeaderEpoch, p.Replicas, p.ISR, p.OfflineReplicas)
		if got != c.want || !errors.Is(kerr.ErrorForCode(p.ErrorCode), c.code) || !described.IsInternal {
			t.Errorf("%+v: got %s with error %d", c, got, p.ErrorCode)
		}
	}
}

func TestAwaitWakesOnTheUpdateThatItNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := NewCache()
		go func() {
			for id := range int32(3) {
				time.Sleep(time.Second)
				cache.Apply(update(id, nil))
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		if err := cache.Await(ctx, func(s *Snapshot) bool { return s.ControllerID() == 1 }); err != nil || time.Since(start) != 2*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		if err := cache.Await(ctx, func(*Snapshot) bool { return false }); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func BenchmarkApplyOnePartition(b *testing.B) {
	for _, topics := range []int{1000, 100_000} {
		b.Run(fmt.Sprint(topics, " topics"), func(b *testing.B) {
			states := make([]topicState, topics)
			for i := range states {
				states[i] = topicState{Topic: fmt.Sprint("topic-", i), TopicID: topic.NewID(), PartitionStates: make([]partitionState, 1)}
			}
			cache, req := NewCache(), update(0, []int32{0, 1, 2}, states[0])
			cache.Apply(update(0, nil, states...))
			b.ReportAllocs()
			for b.Loop() {
				cache.Apply(req)
			}
		})
	}
}

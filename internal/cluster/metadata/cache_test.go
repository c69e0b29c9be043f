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

	"github.com/klamm-mq/klamm/internal/kafka/endpoint"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// update has the given brokers live at broker-N:9092 on listener INNER.
func update(controller int32, brokers []int32, topics ...Topic) Update {
	u := Update{ControllerID: controller, Topics: topics}
	for _, id := range brokers {
		u.Brokers = append(u.Brokers, Broker{ID: id, Endpoints: []endpoint.Endpoint{{Listener: "INNER", Host: fmt.Sprint("broker-", id), Port: 9092}}})
	}
	return u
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
		state := Topic{Name: name, ID: [16]byte{name[6], byte(random.IntN(2))}}
		if ids[name] != state.ID {
			ids[name] = state.ID
			maps.DeleteFunc(model, func(tp topic.Partition, _ int32) bool { return tp.Topic == name })
		}
		gone := make(map[topic.Partition]bool)
		for range random.IntN(6) {
			p := &Partition{Index: random.Int32N(4) * random.Int32N(3), Leader: max(LeaderDuringDelete, random.Int32N(9)-6)}
			state.Partitions = append(state.Partitions, p)
			tp := topic.Partition{Topic: name, Index: p.Index}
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
		byID, _ := s.TopicByID(state.ID)
		state.ID[1] ^= 1
		if _, stale := s.TopicByID(state.ID); byName != byID || stale {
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

func TestDescribeTopicAnswersAsKafkaDoes(t *testing.T) {
	cache := NewCache()
	cache.Apply(update(1, []int32{1, 2}, Topic{Name: topic.ConsumerOffsets, Partitions: []*Partition{
		{Index: 0, Leader: 1, LeaderEpoch: 4, Replicas: []int32{1, 2, 3}, ISR: []int32{1, 2}, Offline: []int32{3}},
		{Index: 1, Leader: 3, LeaderEpoch: 5, Replicas: []int32{3}, ISR: []int32{3}},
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
			states := make([]Topic, topics)
			for i := range states {
				states[i] = Topic{Name: fmt.Sprint("topic-", i), ID: topic.NewID(), Partitions: []*Partition{{}}}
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

package offsets

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// These tests run a Store with no group protocol. Package group tests it through
// the offset APIs.

type state struct{ *Store }

func (state) Start() {}

type fixture struct {
	*testing.T
	runtime *coordinator.Runtime[state]
	log     memlog.Log
}

func runScenario(t *testing.T, scenario func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t}
		f.runtime = coordinator.New(coordinator.Options[state]{
			Topic: topic.ConsumerOffsets, Log: &f.log, ReadBytes: 1 << 10, CommitTimeout: time.Second, Logger: slog.New(slog.DiscardHandler),
			NewState: func(shard *coordinator.Shard) state { return state{NewStore(shard)} },
		})
		defer f.runtime.Close()
		f.runtime.Elected(0, 0)
		scenario(f)
	})
}

// do runs op without waiting for replication.
func (f *fixture) do(op func(*Store) error) {
	f.Helper()
	if err := f.runtime.DoPartition(f.Context(), 0, func(s state) (coordinator.Position, error) { return 0, op(s.Store) }); err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) commit(producer *coordinator.Producer, name string, value int64) {
	f.Helper()
	f.do(func(s *Store) error {
		o := Offset{Value: value, CommitTimestamp: time.Now().UnixMilli(), ExpireTimestamp: None}
		_, err := s.Commit("g", producer, []Entry{{Partition: topic.Partition{Topic: name}, Offset: o}})
		return err
	})
}

// expect compares the offsets of "g", before and after a reload.
func (f *fixture) expect(want string) {
	f.Helper()
	for range 2 {
		var got []string
		f.do(func(s *Store) error {
			found, _ := s.Fetch("g", nil, true, false)
			for _, e := range found {
				got = append(got, fmt.Sprint(e.Partition.Topic, "=", e.Offset.Value))
			}
			return nil
		})
		if strings.Join(got, " ") != want {
			f.Fatalf("the offsets are %v, want %s", got, want)
		}
		f.runtime.Resigned(0)
		f.runtime.Elected(0, 0)
	}
}

func TestAnAbortedTransactionLeavesNoGroup(t *testing.T) {
	runScenario(t, func(f *fixture) {
		producer := coordinator.Producer{ID: 7}
		f.commit(&producer, "orders", 5)
		f.expect("")
		f.do(func(s *Store) error {
			if !s.HasOffsets("g") || !s.InTransaction(producer) {
				f.Error("the pending offset was not loaded")
			}
			_, err := s.CompleteTransaction(producer, record.Marker{})
			if len(s.Groups()) > 0 || s.InTransaction(producer) {
				f.Errorf("after the abort, the groups are %q", s.Groups())
			}
			return err
		})
		f.expect("")
	})
}

func TestReadersWaitForTheDeletionOfAGroupsLastOffset(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.commit(nil, "orders", 1)
		f.log.Stall()
		var deletion coordinator.Position
		f.do(func(s *Store) error {
			err := s.DeleteAll("g")
			deletion = s.shard.End()
			return err
		})
		for range 2 { // without the group, and after a commit has added it again
			f.do(func(s *Store) error {
				if found, position := s.Fetch("g", nil, true, false); len(found) > 0 || position != deletion {
					f.Errorf("found %v at position %d, want nothing at %d", found, position, deletion)
				}
				return nil
			})
			f.commit(nil, "orders", 2)
		}
	})
}

func TestExpirationKeepsOffsetsInUse(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.commit(nil, "bills", 1)
		f.commit(nil, "orders", 2)
		time.Sleep(time.Hour)
		expire := func(since time.Time) {
			f.do(func(s *Store) error {
				e := Expiration{Retention: time.Hour, Since: since, InUse: func(name string) bool { return name == "orders" }}
				_, err := s.DeleteExpired("g", e, time.Now())
				return err
			})
		}
		expire(time.Now().Add(-time.Minute))
		f.expect("bills=1 orders=2")
		expire(time.Time{})
		f.expect("orders=2")
	})
}

func TestDeletePartitionsRetriesUntilTheLogTakesTombstones(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.commit(nil, "bills", 1)
		f.commit(nil, "orders", 1)
		f.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
		calls := 0
		f.do(func(s *Store) error {
			s.DeletePartitions([]topic.Partition{{Topic: "bills"}, {Topic: "orders"}}, func() error { calls++; return nil })
			return nil
		})
		f.log.Fail(memlog.Faults{})
		f.commit(nil, "orders", 2)
		time.Sleep(deleteRetryDelay)
		synctest.Wait()
		f.expect("orders=2")
		if calls != 1 {
			f.Errorf("next was called %d times", calls)
		}
	})
}

package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/kafka/record"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

const commitTimeout = 5 * time.Second

var statePartition = topic.Partition{Topic: "journal"}

// journal is a state machine that remembers every word written to it.
type journal struct {
	shard *coordinator.Shard
	words []string
	last  coordinator.Position
}

func (j *journal) Start() {}

func (j *journal) Replay(e coordinator.Entry) error {
	word := string(e.Value)
	switch {
	case word == "gibberish":
		return errors.New("not a word")
	case e.Marker != nil:
		word = fmt.Sprintf("commit=%t by %d", e.Marker.Commit, e.Producer.ID)
	case e.Producer != nil:
		word = fmt.Sprintf("%s by %d/%d", word, e.Producer.ID, e.Producer.Epoch)
	}
	j.words = append(j.words, word)
	return nil
}

func entry(word string) coordinator.Record {
	return coordinator.Record{Key: []byte("k"), Value: []byte(word)}
}

type fixture struct {
	*testing.T
	*coordinator.Runtime[*journal]
	log   *memlog.Log
	epoch int32
}

func runScenario(t *testing.T, scenario func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, log: &memlog.Log{}}
		f.Runtime = coordinator.New(coordinator.Options[*journal]{
			Topic: statePartition.Topic, Partitions: 50, Metadata: memlog.Metadata(map[string]int32{statePartition.Topic: 1}),
			Log: f.log, Codec: record.Snappy, ReadBytes: 150, CommitTimeout: commitTimeout,
			Logger:   slog.New(slog.DiscardHandler),
			NewState: func(shard *coordinator.Shard) *journal { return &journal{shard: shard} },
		})
		defer f.Close()
		f.Elected(0, 0)
		synctest.Wait()
		scenario(f)
	})
}

func (f *fixture) failOver() {
	f.Resigned(0)
	f.epoch += 2
	f.log.SetEpoch(statePartition, f.epoch)
	f.Elected(0, f.epoch)
}

// start runs an operation in the background until it is answered or parked.
func (f *fixture) start(op func(*journal) (coordinator.Position, error)) chan error {
	answer := make(chan error, 1)
	go func() { answer <- f.Do(f.Context(), "key", op) }()
	synctest.Wait()
	return answer
}

func (f *fixture) run(op func(*journal)) {
	f.Helper()
	f.expect(f.start(func(j *journal) (coordinator.Position, error) { op(j); return 0, nil }), nil)
}

func (f *fixture) write(word string) chan error {
	return f.start(func(j *journal) (coordinator.Position, error) {
		position, err := j.shard.Write(entry(word))
		if err == nil {
			j.words, j.last = append(j.words, word), position
		}
		return position, err
	})
}

func (f *fixture) read() chan error {
	return f.start(func(j *journal) (coordinator.Position, error) { return j.last, nil })
}

func (f *fixture) expect(answer chan error, want *kerr.Error) {
	f.Helper()
	if err := <-answer; want == nil && err != nil || want != nil && apierr.Code(err) != want.Code {
		f.Fatalf("the answer is %v, want %v", err, want)
	}
}

func (f *fixture) expectParked(answers ...chan error) {
	f.Helper()
	synctest.Wait()
	for i, answer := range answers {
		if len(answer) > 0 {
			f.Fatalf("request %d was answered with %v", i, <-answer)
		}
	}
}

func (f *fixture) expectWords(want ...string) {
	f.Helper()
	var got []string
	f.run(func(j *journal) { got = slices.Clone(j.words) })
	if !slices.Equal(got, want) {
		f.Fatalf("the state is %q, want %q", got, want)
	}
}

func TestWritesPipelineAndOnlyDependentAnswersWait(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.log.Stall()
		first, second, reader := f.write("a"), f.write("b"), f.read()
		f.expectParked(first, second, reader)
		if got := len(f.log.Batches(statePartition)); got != 2 {
			f.Fatalf("%d batches were appended while the first awaited its replicas, want 2", got)
		}
		f.expectWords("a", "b") // depends on nothing
		f.log.Resume()
		for _, answer := range []chan error{first, second, reader} {
			f.expect(answer, nil)
		}
	})
}

func TestAnErrorWaitsForTheWriteThatCausedIt(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.log.Stall()
		f.write("fence")
		refused := f.start(func(j *journal) (coordinator.Position, error) { return j.last, kerr.ProducerFenced })
		f.expectParked(refused)
		f.log.Resume()
		f.expect(refused, kerr.ProducerFenced)
	})
}

func TestAWriteThatTimesOutStaysInStepWithTheLog(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.log.Stall()
		began := time.Now()
		f.expect(f.write("late"), kerr.RequestTimedOut)
		if took := time.Since(began); took != commitTimeout {
			f.Fatalf("the write gave up after %v", took)
		}
		f.expect(f.read(), kerr.RequestTimedOut)
		f.log.Resume()
		f.expect(f.read(), nil)
		f.expectWords("late")
		f.failOver()
		f.expectWords("late")
	})
}

func TestARefusedAppendChangesNothing(t *testing.T) {
	runScenario(t, func(f *fixture) {
		for cause, want := range map[*kerr.Error]*kerr.Error{
			kerr.NotLeaderForPartition:   kerr.NotCoordinator,
			kerr.KafkaStorageError:       kerr.NotCoordinator,
			kerr.NotEnoughReplicas:       kerr.CoordinatorNotAvailable,
			kerr.UnknownTopicOrPartition: kerr.CoordinatorNotAvailable,
			kerr.MessageTooLarge:         kerr.MessageTooLarge,
		} {
			f.log.Fail(memlog.Faults{Append: cause})
			f.expect(f.write("refused"), want)
		}
		f.log.Fail(memlog.Faults{})
		f.expect(f.write("taken"), nil)
		f.expectWords("taken")
	})
}

func TestTooFewReplicasFailTheWriterButNotReaders(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.log.Fail(memlog.Faults{Acknowledge: kerr.NotEnoughReplicasAfterAppend})
		f.expect(f.write("thin"), kerr.CoordinatorNotAvailable)
		f.expect(f.read(), nil)
	})
}

func TestALogThatMovesUnexpectedlyIsLoadedAgain(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.log.Fail(memlog.Faults{AfterAppend: kerr.KafkaStorageError})
		f.expect(f.write("written anyway"), kerr.NotCoordinator)
		f.log.Fail(memlog.Faults{})
		f.expectWords("written anyway")

		foreign := record.NewBuilder(record.BuilderOptions{})
		foreign.Add(0, []byte("k"), []byte("stranger"))
		if _, err := f.log.Append(statePartition, 0, foreign.Finish(), coordinator.AwaitFlush); err != nil {
			f.Fatal(err)
		}
		f.expect(f.write("ours"), kerr.NotCoordinator)
		f.expectWords("written anyway", "stranger", "ours")
	})
}

func TestALoadReachesTheEndAndWaitsForTheHighWatermark(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.expect(f.write("a"), nil)
		f.log.Stall()
		f.write("b")
		f.failOver()
		f.expect(f.read(), kerr.CoordinatorLoadInProgress)
		if err := f.DoAll(f.Context(), nil); !errors.Is(err, kerr.CoordinatorLoadInProgress) {
			f.Fatalf("DoAll during a load: %v", err)
		}
		f.Broadcast(func(j *journal) { j.words = append(j.words, "broadcast") })

		waiting := f.read()
		time.Sleep(100 * time.Millisecond)
		f.expectParked(waiting)
		f.log.Resume()
		f.expect(waiting, nil)
		f.expectWords("a", "b", "broadcast")
	})
}

func TestALoadRetriesReadsAndSkipsWhatItCannotUnderstand(t *testing.T) {
	runScenario(t, func(f *fixture) {
		for _, word := range []string{"a", "gibberish", "damaged", "b"} {
			f.expect(f.write(word), nil)
		}
		damaged := f.log.Batches(statePartition)[2]
		damaged[len(damaged)-2]++
		f.log.Fail(memlog.Faults{Read: kerr.KafkaStorageError})
		f.failOver()
		f.expect(f.read(), kerr.CoordinatorLoadInProgress)
		f.log.Fail(memlog.Faults{})
		f.expect(f.read(), kerr.CoordinatorLoadInProgress)
		synctest.Wait()
		damaged[len(damaged)-2]--   // The log has mended it.
		f.log.Fail(memlog.Faults{}) // Its lock orders that before the next read.
		f.expectWords("a", "damaged", "b")
	})
}

func TestReplayShowsTransactionsAndMarkers(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.expect(f.start(func(j *journal) (coordinator.Position, error) {
			zero, seven := coordinator.Producer{}, coordinator.Producer{ID: 7, Epoch: 3}
			_, first := j.shard.WriteInTransaction(seven, entry("a"), entry("b"))
			_, second := j.shard.WriteInTransaction(zero, entry("c"))
			_, third := j.shard.WriteMarker(zero, record.Marker{})
			position, fourth := j.shard.WriteMarker(seven, record.Marker{Commit: true})
			return position, errors.Join(first, second, third, fourth)
		}), nil)
		f.failOver()
		f.expectWords("a by 7/3", "b by 7/3", "c by 0/0", "commit=false by 0", "commit=true by 7")
	})
}

func TestResigningFailsWhatIsParkedAndStopsEverything(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.log.Stall()
		writer := f.write("lost")
		parked, committed := make(chan error, 1), make(chan bool, 1)
		f.run(func(j *journal) {
			j.shard.Schedule(coordinator.TimerKey{}, time.Now().Add(time.Second), func() { f.Error("a timer outlived its leadership") })
			j.shard.Then(j.last, func(error) { f.Error("a continuation outlived its leadership") })
			j.shard.Go(func(context.Context) { committed <- j.shard.AwaitCommitted(j.last) })
			go func() {
				_, err := coordinator.Await(f.Context(), j.shard, make(chan int))
				parked <- err
			}()
		})
		f.Resigned(0)
		f.expect(writer, kerr.NotCoordinator)
		f.expect(parked, kerr.NotCoordinator)
		f.expect(f.read(), kerr.NotCoordinator)
		if <-committed {
			f.Fatal("a lost write was reported as committed")
		}
		time.Sleep(time.Minute)
		f.log.LoseUncommitted(statePartition)
		f.failOver()
		f.expectWords()
	})
}

func TestTheNextEpochKeepsTheStateAndAGapReloadsIt(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.run(func(j *journal) { j.words = []string{"only in memory"} })
		f.log.SetEpoch(statePartition, 1)
		f.expect(f.write("fenced"), kerr.NotCoordinator)
		f.Elected(0, 1)
		f.Elected(0, 0) // stale
		f.expect(f.write("a"), nil)
		f.expectWords("only in memory", "a")

		f.log.SetEpoch(statePartition, 3)
		f.Elected(0, 3)
		f.expectWords("a")
	})
}

func TestThenTimesOutButAwaitCommittedDoesNot(t *testing.T) {
	runScenario(t, func(f *fixture) {
		f.log.Stall()
		f.write("slow")
		then, awaited := make(chan error, 1), make(chan error, 1)
		f.run(func(j *journal) {
			j.shard.Then(j.last, func(err error) { then <- err })
			j.shard.Go(func(context.Context) {
				if j.shard.AwaitCommitted(j.last) {
					awaited <- nil
				}
			})
		})
		f.expect(then, kerr.RequestTimedOut)
		f.log.SetEpoch(statePartition, 1)
		time.Sleep(time.Minute)
		f.Elected(0, 1)
		f.expectParked(awaited)
		f.log.Resume()
		f.expect(awaited, nil)
	})
}

func TestTimersFireInOrderAndCanBeMovedOrCancelled(t *testing.T) {
	runScenario(t, func(f *fixture) {
		began := time.Now()
		f.run(func(j *journal) {
			set := func(id string, after time.Duration) {
				j.shard.Schedule(coordinator.TimerKey{ID: id}, began.Add(after), func() {
					j.words = append(j.words, fmt.Sprint(id, " ", time.Since(began)))
				})
			}
			set("moved later", time.Second)
			set("cancelled", 2*time.Second)
			set("kept", 3*time.Second)
			set("moved earlier", time.Hour)
			set("moved later", 5*time.Second)
			set("moved earlier", 4*time.Second)
			j.shard.Cancel(coordinator.TimerKey{ID: "cancelled"})
		})
		time.Sleep(2 * time.Hour)
		f.expectWords("kept 3s", "moved earlier 4s", "moved later 5s")
	})
}

func TestATimerThatIsDueCanStillBeCancelled(t *testing.T) {
	runScenario(t, func(f *fixture) {
		at := time.Now().Add(time.Second)
		f.run(func(j *journal) {
			for id, other := range map[string]string{"a": "b", "b": "a"} {
				j.shard.Schedule(coordinator.TimerKey{ID: id}, at, func() {
					j.words = append(j.words, "fired")
					j.shard.Cancel(coordinator.TimerKey{ID: other})
				})
			}
		})
		time.Sleep(time.Minute)
		f.expectWords("fired")
	})
}

func TestNothingIsServedWithoutTheTopicsMetadataOrAfterClose(t *testing.T) {
	r := coordinator.New(coordinator.Options[*journal]{
		Topic: statePartition.Topic, Partitions: 50, Metadata: memlog.Metadata(nil), Log: &memlog.Log{},
		Logger: slog.New(slog.DiscardHandler), NewState: func(*coordinator.Shard) *journal { return &journal{} },
	})
	guess := r.PartitionFor("a")
	if guess != 97%50 {
		t.Errorf("the configured count gives partition %d", guess)
	}
	r.Elected(guess, 0)
	if err := r.Do(t.Context(), "a", nil); !errors.Is(err, kerr.NotCoordinator) {
		t.Errorf("without metadata: %v", err)
	}
	r.Close()
	r.Elected(1, 0)
	if err := r.DoPartition(t.Context(), 1, nil); !errors.Is(err, kerr.NotCoordinator) {
		t.Errorf("after Close: %v", err)
	}
}

func TestAPartitionMissingFromMetadataMovesNoKey(t *testing.T) {
	cache := memlog.Metadata(nil)
	cache.Apply(metadata.Update{Topics: []metadata.Topic{{Name: statePartition.Topic, Partitions: []*metadata.Partition{{Index: 0}, {Index: 1}, {Index: 3}, {Index: 4}}}}})
	for _, key := range []string{"a", "b", "c", "d", "e"} {
		if got, known := coordinator.Locate(cache.Snapshot(), statePartition.Topic, key, 50); !known || got != coordinator.PartitionFor(key, 5) {
			t.Errorf("%q is in partition %d, and the topic is known: %v", key, got, known)
		}
	}
}

func TestPartitionForFollowsJavasHashCode(t *testing.T) {
	for key, magnitude := range map[string]int32{
		"":                   0,
		"hello":              99162322,
		"Hello World":        862545276, // negative
		"polygenelubricants": 0,         // the least int32, which has no magnitude
		"ü":                  252,
		"😀":                  0xD83D*31 + 0xDE00,
	} {
		if got := coordinator.PartitionFor(key, 9973); got != magnitude%9973 {
			t.Errorf("PartitionFor(%q) = %d, want %d", key, got, magnitude%9973)
		}
	}
}

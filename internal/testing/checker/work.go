package checker

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// Only dataTopic must keep every record. The others are named for what is done to them.
const dataTopic, compactedTopic, trimmedTopic, scratchTopic = "data", "compacted", "trimmed", "scratch"

var (
	data      = []topic.Partition{{Topic: dataTopic, Index: 0}, {Topic: dataTopic, Index: 1}}
	compacted = topic.Partition{Topic: compactedTopic}
	trimmed   = topic.Partition{Topic: trimmedTopic}
	scratch   = topic.Partition{Topic: scratchTopic}
)

// The kinds of work in a Tally. Each counts successes.
const (
	Records      = "records acknowledged"
	Transactions = "transactions committed"
	Rebalances   = "rebalances"

	recordsRead      = "records read"
	pipelinedBatches = "batches acknowledged in a pipeline"
	repeatedBatches  = "repeated batches recognised"
	abortedSkipped   = "aborted records skipped"
	committedRead    = "committed records read"
	sessionReads     = "records read in a fetch session"
	followerReads    = "records read from a follower"
	offsetCommits    = "offsets committed"
	txnOffsetCommits = "offsets committed in a transaction"
	fencedCommits    = "fenced commits refused"
	compactedAway    = "records compacted away"
	trims            = "logs trimmed"
	addedPartitions  = "partitions added"
	configChanges    = "settings changed"
	recreations      = "topics created again"
	reassignments    = "reassignments accepted"
	elections        = "preferred elections"
)

func kindsOfWork() []string {
	return []string{
		Records, Transactions, Rebalances, recordsRead, pipelinedBatches, repeatedBatches, abortedSkipped, committedRead, sessionReads, followerReads,
		offsetCommits, txnOffsetCommits, fencedCommits, compactedAway, trims, addedPartitions, configChanges, recreations, reassignments, elections,
	}
}

// workload is some clients that run together, and the topic that only they need.
type workload struct {
	percent int // of seeds
	topic   string
	clients []actor
}

type actor struct {
	name string
	act  func(*client, context.Context)
}

// choose gives each seed only some of the work, so that no kind always masks another.
func (j *Judge) choose() []workload {
	random := rand.New(rand.NewPCG(j.opts.Seed, 1))
	return slices.DeleteFunc([]workload{
		{100, dataTopic, []actor{{"piper", (*client).producePipelined}, {"reader", (*client).consume}}},
		{50, "", []actor{{"plain", (*client).producePlainly}}},
		{25, "", []actor{{"piper2", (*client).producePipelined}}},
		{50, "", []actor{{"txn", (*client).transact}, {"isolated", (*client).consumeCommitted}}},
		{15, "", []actor{{"txn2", (*client).transact}}},
		{30, "", []actor{{"roamer", (*client).consumeInSessions}}},
		{30, "", []actor{{"committer", (*client).commitOffsets}}},
		{40, "", []actor{{firstMember, memberFor(data[0])}, {"member1", memberFor(data[1])}, {"member2", memberFor(topic.Partition{})}}},
		{35, compactedTopic, []actor{{"keyed", (*client).overwriteKeys}}},
		{30, trimmedTopic, []actor{{"trimmer", (*client).trim}}},
		{40, "", []actor{{"recreator", (*client).recreate}}},
		{70, "", []actor{{"operator", (*client).administer}}},
	}, func(w workload) bool { return random.IntN(100) >= w.percent && !j.opts.AllWork })
}

// topics are those that last the whole run.
func (j *Judge) topics() (names []string) {
	for _, w := range j.chosen {
		if w.topic != "" {
			names = append(names, w.topic)
		}
	}
	return names
}

// Prepare creates the topics and the group.
func (j *Judge) Prepare() {
	for _, name := range j.topics() {
		j.Eventually("topic "+name, func() error {
			partitions := int32(1)
			if name == dataTopic {
				partitions = int32(len(data))
			}
			if err := j.admin.createTopic(name, partitions); !errors.Is(err, kerr.TopicAlreadyExists) {
				return err
			}
			return nil
		})
	}
	if slices.ContainsFunc(j.chosen, func(w workload) bool { return w.clients[0].name == firstMember }) {
		// A group with neither members nor offsets is forgotten, and its generations start again.
		j.Eventually("the group's first offset", func() error { return j.admin.commitOffset(offsetKey{team, data[0]}, 1, "", -1) })
	}
}

// Work runs the clients until ctx ends and their last requests are over.
func (j *Judge) Work(ctx context.Context) {
	var actors sync.WaitGroup
	var names []string
	for _, w := range j.chosen {
		for _, a := range w.clients {
			c := j.newClient(a.name)
			names = append(names, a.name)
			actors.Go(func() {
				defer c.hangUp()
				a.act(c, ctx)
			})
		}
	}
	j.Note("the clients are %v", names)
	if j.opts.Store != nil {
		actors.Go(func() { j.patrolZnodes(ctx) })
	}
	actors.Wait()
}

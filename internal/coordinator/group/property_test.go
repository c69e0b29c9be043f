package group

import (
	"context"
	"flag"
	"fmt"
	"os"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm-mq/klamm/internal/coordinator"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/coordinator/offsets"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// TestMain fixes the seed, unless the command line gives another.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.steps": "80"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// chaos sends requests in any order, on behalf of clients that remember their
// answers but otherwise follow no rules.
type chaos struct {
	*fixture
	clients []*consumer
	joins   map[*consumer]call[*kmsg.JoinGroupResponse]
}

func TestReplayingTheLogGivesTheLiveState(t *testing.T) {
	settings := testSettings(t, "group.max.size=3", "offsets.retention.minutes=2", "offsets.retention.check.interval.ms=20000")
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			f := newFixture(t, settings, &memlog.Log{})
			defer func() { f.Close() }()
			c := &chaos{fixture: f, joins: map[*consumer]call[*kmsg.JoinGroupResponse]{}}
			c.clients = []*consumer{f.consumer("a"), f.consumer("b"), f.static("s"), f.static("s"), f.static("t")}
			c.clients[1].version = 2
			t.Repeat(c.actions())
		})
	})
}

func (c *chaos) actions() map[string]func(*rapid.T) {
	client := func(t *rapid.T) *consumer { return c.clients[rapid.IntRange(0, len(c.clients)-1).Draw(t, "client")] }
	offset := func(t *rapid.T) offsetSpec {
		return offsetSpec(rapid.StringMatching(`(orders|bills)-[01]=[1-9]{2}`).Draw(t, "offset"))
	}
	producer := rapid.Int64Range(0, 2)
	// send starts a request that the log may refuse, and that may stay parked.
	send := func(t *rapid.T, request func()) {
		if rapid.IntRange(0, 7).Draw(t, "fault") == 7 {
			c.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
			defer c.log.Fail(memlog.Faults{})
		}
		go request()
		synctest.Wait()
	}
	return map[string]func(*rapid.T){
		"": c.check,
		"join": func(t *rapid.T) {
			m := client(t)
			m.topics = rapid.SampledFrom([][]string{{"orders"}, {"bills"}}).Draw(t, "topics")
			m.protocols = rapid.SampledFrom([][]string{{"range"}, {"range", "sticky"}, {"sticky", "range"}, {"sticky"}}).Draw(t, "protocols")
			c.joins[m] = m.join()
		},
		"restart":         func(t *rapid.T) { m := client(t); m.id = ""; c.joins[m] = m.join() },
		"sync":            func(t *rapid.T) { client(t).sync(c.clients...) },
		"heartbeat":       func(t *rapid.T) { client(t).heartbeat() },
		"leave":           func(t *rapid.T) { client(t).leave() },
		"rejoin and sync": func(*rapid.T) { c.rejoinAndSync() },
		"commit": func(t *rapid.T) {
			req := client(t).commitRequest(offset(t), offset(t))
			req.RetentionTimeMillis = 30_000
			version := rapid.SampledFrom([]int16{9, 2}).Draw(t, "version")
			send(t, func() { c.sendCommit(req, version) })
		},
		"commit in a transaction": func(t *rapid.T) {
			id, o := producer.Draw(t, "producer"), offset(t)
			send(t, func() { c.tool().sendTransactional(id, 4, o) })
		},
		"write a marker": func(t *rapid.T) {
			id, commit := producer.Draw(t, "producer"), rapid.Bool().Draw(t, "commit")
			send(t, func() { _ = c.writeMarker(id, commit) })
		},
		"delete offset": func(t *rapid.T) { o := offset(t); send(t, func() { c.deleteOffsets(o) }) },
		"delete group":  func(t *rapid.T) { send(t, func() { c.deleteGroup() }) },
		"delete topic": func(t *rapid.T) {
			send(t, func() { c.PartitionsDeleted([]topic.Partition{{Topic: "bills"}, {Topic: "bills", Index: 1}}) })
		},
		"stall":  func(*rapid.T) { c.log.Stall() },
		"resume": func(*rapid.T) { c.log.Resume() },
		"wait": func(t *rapid.T) {
			c.advanceClock(rapid.SampledFrom([]time.Duration{time.Second, 6 * time.Second, 70 * time.Second}).Draw(t, "time"))
		},
		"fail over": func(*rapid.T) {
			c.log.LoseUncommitted(offsetsPartition)
			c.failOver()
		},
	}
}

// rejoinAndSync has every client do what it should, so that groups become stable.
func (c *chaos) rejoinAndSync() {
	c.log.Resume()
	for _, m := range c.clients {
		if m.heartbeat() == kerr.RebalanceInProgress.Code {
			c.joins[m] = m.join()
		}
	}
	c.collect()
	for _, m := range c.clients {
		m.sync(c.clients...)
	}
}

func (c *chaos) collect() {
	synctest.Wait()
	for m, pending := range c.joins {
		if len(pending.resp) == 0 {
			continue
		}
		delete(c.joins, m)
		if resp := <-pending.resp; resp.ErrorCode == 0 {
			m.id, m.generation, m.protocol = resp.MemberID, resp.Generation, *resp.Protocol
		} else {
			m.id, m.generation = "", -1
		}
	}
}

// check loads a copy of the log into another coordinator, and compares.
func (c *chaos) check(t *rapid.T) {
	c.collect()
	copied := &memlog.Log{}
	for _, batch := range c.log.Batches(offsetsPartition) {
		equal(t, "copying the log", copied.Restore(offsetsPartition, batch), nil)
	}
	replayed := newFixture(t, c.settings, copied)
	defer replayed.Close()

	live, loaded := c.snapshot(), replayed.snapshot()
	if live.IsRebalancing {
		// Only the outcome of a rebalance is in the log.
		live.Membership, live.IsRebalancing = loaded.Membership, false
	}
	// The snapshot points at the live offsets, so only an operation may read it.
	var diff string
	equal(t, "comparing the state", c.DoPartition(context.Background(), 0, func(*partition) (coordinator.Position, error) {
		diff = cmp.Diff(live, loaded, storedState)
		return 0, nil
	}), nil)
	if diff != "" {
		t.Fatalf("the state differs (-live +replayed):\n%s", diff)
	}
}

// storedState compares what the log determines. Positions differ, because a replay
// orders records and live writes order batches.
var storedState = cmp.Options{
	cmp.Exporter(func(reflect.Type) bool { return true }),
	cmpopts.EquateEmpty(),
	cmpopts.IgnoreTypes(coordinator.Position(0)),
	cmpopts.IgnoreFields(offsets.Store{}, "shard", "guards", "deletedPartitions"),
	cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".history" }, cmp.Ignore()),
}

type snapshot struct {
	Offsets       *offsets.Store
	Membership    string
	IsRebalancing bool
}

func (f *fixture) snapshot() (s snapshot) {
	var fault string
	err := f.DoPartition(context.Background(), 0, func(p *partition) (coordinator.Position, error) {
		s.Offsets = p.offsets
		g := p.groups["g"]
		if g == nil && p.offsets.HasOffsets("g") {
			fault = "the offsets have no group"
		}
		if g == nil {
			return 0, nil
		}
		s.IsRebalancing = g.state == preparingRebalance || g.state == completingRebalance
		if g.generation > 0 {
			s.Membership = fmt.Sprintln(g.state, g.generation, g.protocolType, g.protocol, g.leaderID(), g.subscribedTopics)
			for _, m := range g.sortedMembers() {
				s.Membership += fmt.Sprintln(m.id, orEmpty(m.instanceID), m.client, m.sessionTimeout, m.rebalanceTimeout, string(m.metadata(g.protocol)), string(m.assignment))
			}
		}
		fault = g.inconsistency()
		return 0, nil
	})
	equal(f, "reading the state", err, nil)
	equal(f, "the group's fault", fault, "")
	return s
}

// inconsistency names a broken invariant, if there is one.
func (g *group) inconsistency() string {
	joined := 0
	for _, m := range g.members {
		if m.joinReply != nil {
			joined++
		}
		switch {
		case !slices.ContainsFunc(m.protocols, g.allSupport):
			return "no protocol is common to all"
		case m.syncReply != nil && g.state != completingRebalance:
			return "a SyncGroup is parked for nothing"
		case m.joinReply == nil && m.syncReply == nil && (g.effects.tickAt.IsZero() || g.effects.tickAt.After(m.sessionDeadline.Add(tickSpacing))):
			return "no timer watches a session"
		}
	}
	switch {
	case joined != g.awaitingJoin:
		return "the joins are miscounted"
	case g.state == empty && len(g.members) > 0:
		return "an empty group has members"
	case (g.state == completingRebalance || g.state == stable) && g.members[g.leaderID()] == nil:
		return "a generation has no leader"
	case g.state == preparingRebalance && (g.effects.tickAt.IsZero() || g.deadline.IsZero()):
		return "a rebalance could wait for ever"
	}
	return ""
}

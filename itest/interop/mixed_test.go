//go:build interop

package interop

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/itest/internal/harness"
)

// A mixed cluster has three brokers. The first starts as the controller, the second is
// of the other kind, and the third is Klamm.
type mixed struct {
	*cluster
	first, second *harness.Broker
	traffic       *traffic
	producerIDs   map[int64]bool
}

func TestKlammAndKafkaShareACluster(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.9", "3.2", "2.8"} {
		for _, kind := range []harness.Kind{harness.Kafka, harness.Klamm} {
			t.Run(fmt.Sprintf("protocol %s under %s", version, kind), func(t *testing.T) {
				needJVMs(t, 1)
				c := newCluster(t, []harness.Kind{kind, other(kind), harness.Klamm}, "inter.broker.protocol.version="+version)
				c.Start()
				m := &mixed{c, c.Brokers[0], c.Brokers[1], c.startTraffic(), map[int64]bool{}}

				m.takeProducerIDs()
				m.moveCoordinators()
				m.changeConfigs()
				m.moveAndDelete()
				m.shrinkAndExpandISR(m.second, m.first)
				m.shrinkAndExpandISR(m.Brokers[2], m.second)
				m.failOverMidOperation()
				m.electUncleanly()
				m.shutDownSecond()
				m.diverge(m.second, m.first)
				m.diverge(m.first, m.second)
				m.takeProducerIDs()

				m.traffic.verify()
				c.checkLogs()
			})
		}
	}
}

// takeProducerIDs draws more than a block of ids from each broker.
func (m *mixed) takeProducerIDs() {
	const count = 1100
	m.step("producer ids under %s", m.Controller().Kind)
	for _, b := range m.Brokers {
		for _, id := range m.initProducers(b, count) {
			if m.producerIDs[id] {
				m.t.Fatalf("%v gave out producer id %d, which was taken", b, id)
			}
			m.producerIDs[id] = true
		}
	}
}

func (c *cluster) initProducers(b *harness.Broker, count int) (ids []int64) {
	c.t.Helper()
	conn, err := harness.Dial(b.Addr)
	harness.Must(c.t, err)
	defer conn.Close()
	for range count {
		harness.Await(c.t, "a producer id from "+b.String(), func() error {
			answer, err := harness.Exchange(conn, kmsg.NewPtrInitProducerIDRequest())
			harness.Must(c.t, err)
			resp := answer.(*kmsg.InitProducerIDResponse)
			if resp.ErrorCode == 0 {
				ids = append(ids, resp.ProducerID)
			}
			return harness.ErrorFor(resp.ErrorCode, nil)
		})
	}
	return ids
}

// moveCoordinators goes through every pairing of the two kinds as group and
// transaction coordinator. Members and open transactions must carry over.
func (m *mixed) moveCoordinators() {
	m.CreateTopic(harness.NewTopic{Name: "spanning", Assignment: "1,0,2"})
	m.makeLeader(m.first, offsetsTopic)
	m.makeLeader(m.first, transactionsTopic)
	member, generation := m.traffic.reader.GroupMetadata()
	var want []string
	for i, next := range []*harness.Broker{m.second, m.first} {
		m.step("coordinators move to %s", next.Kind)
		kept, dropped := fmt.Sprint("kept ", i), fmt.Sprint("dropped ", i)
		committing, aborting := m.begin(kept, "spanning"), m.begin(dropped, "spanning")
		for _, topic := range []string{offsetsTopic, transactionsTopic} {
			m.makeLeader(next, topic)
			m.traffic.awaitProgress()
		}
		m.makeLeader(m.Brokers[i], "spanning")
		aborting.end(kgo.TryAbort, dropped+" too")
		committing.end(kgo.TryCommit, kept+" too")
		want = append(want, kept, kept+" too")
		m.wantValues("spanning", want...)
	}
	memberNow, generationNow := m.traffic.reader.GroupMetadata()
	harness.Equal(m.t, "the reader's membership", fmt.Sprint(memberNow, generationNow), fmt.Sprint(member, generation))
}

// changeConfigs has each kind store settings that the other must then apply.
func (m *mixed) changeConfigs() {
	m.step("config changes")
	m.CreateTopic(harness.NewTopic{Name: "tuned", Assignment: "0,1 1,0"})
	tuned, large := harness.OfTopic("tuned"), strings.Repeat("x", 5000)
	for _, pair := range [][2]*harness.Broker{{m.first, m.second}, {m.second, m.first}} {
		writer, reader := pair[0], pair[1]
		harness.Must(m.t, writer.AlterConfigs(tuned, "max.message.bytes=2000"))
		harness.Await(m.t, "the topic's limit to apply", func() error {
			_, err := reader.Produce("tuned", reader.ID, harness.AcksLeader, large)
			return harness.Is(err, kerr.MessageTooLarge)
		})
		harness.Must(m.t, reader.AlterConfigs(tuned, "max.message.bytes"))
		for _, b := range pair {
			harness.Await(m.t, "the topic's limit to go", func() error {
				_, err := b.Produce("tuned", b.ID, harness.AcksLeader, large)
				return err
			})
		}

		retention := fmt.Sprint(900_000_000 + writer.ID)
		harness.Must(m.t, writer.AlterConfigs(harness.AllBrokers, "log.retention.ms="+retention))
		reader.AwaitConfig(tuned, "retention.ms", retention)
		writer.AwaitConfig(tuned, "retention.ms", retention)
		harness.Equal(m.t, "the topic's settings on the two kinds", reader.Configs(tuned), writer.Configs(tuned))
	}
}

// moveAndDelete moves a partition under load from one kind to the other and
// back, adds a partition, and deletes the topic.
func (m *mixed) moveAndDelete() {
	m.step("reassignment and deletion")
	m.CreateTopic(harness.NewTopic{Name: "moving", Assignment: "0", Configs: []string{"segment.bytes=4096"}})
	load := m.StartLoad("moving")
	for _, replicas := range [][]int32{{1}, {2, 0}, {1, 0}} {
		m.reassign("moving", harness.List(replicas))
		m.AwaitReplicaDirs("moving", 0, replicas...)
		load.AwaitProgress()
	}
	load.Verify()
	m.AwaitIdentical("moving")

	harness.Must(m.t, m.first.CreatePartitions("moving", 2, "1,2"))
	m.AwaitReplicaDirs("moving", 1, 1, 2)
	harness.Must(m.t, m.first.DeleteTopic("moving"))
	m.awaitDeleted("moving", 2)
}

func (c *cluster) awaitDeleted(topic string, partitions int) {
	c.t.Helper()
	c.Znodes.AwaitGone("/brokers/topics/"+topic, "/config/topics/"+topic, "/admin/delete_topics/"+topic)
	for partition := range partitions {
		c.AwaitReplicaDirs(topic, partition)
	}
	c.AwaitMetadata(topic+" to be forgotten", func(v harness.Metadata) error { return harness.Same(len(v.Topics[topic].Partitions), 0) })
}

// shrinkAndExpandISR pauses a follower. It stays registered, so it is the leader that
// asks the controller to take it out of the ISR, and later to put it back.
func (m *mixed) shrinkAndExpandISR(follower, leader *harness.Broker) {
	m.step("%s lags behind %s", follower.Kind, leader.Kind)
	topic := fmt.Sprint("lagging-", follower.ID)
	m.CreateTopic(harness.NewTopic{Name: topic, Assignment: harness.Assignment(harness.List([]int32{leader.ID, follower.ID}))})
	leader.Write(topic, harness.AcksAll, "before")
	follower.Pause()
	leader.Write(topic, harness.AcksLeader, "meanwhile")
	m.AwaitStates(topic, fmt.Sprintf("%d: %[1]d", leader.ID))
	follower.Resume()
	m.awaitAllInSync()
	m.AwaitIdentical(topic)
	m.traffic.awaitProgress()
}

// failOverMidOperation makes the second broker the controller in the middle of a
// reassignment and a topic deletion, which a paused broker holds up.
func (m *mixed) failOverMidOperation() {
	m.step("%s finishes what %s began as controller", m.second.Kind, m.first.Kind)
	m.CreateTopic(harness.NewTopic{Name: "half-moved", Assignment: "0,1"})
	m.CreateTopic(harness.NewTopic{Name: "half-deleted", Assignment: "0,1,2"})
	m.first.Write("half-moved", harness.AcksAll, "a")
	slow := m.Brokers[2]
	slow.Pause()
	harness.Must(m.t, m.first.Reassign("half-moved", "2,1"))
	m.Znodes.Put("/admin/delete_topics/half-deleted", "")
	m.AwaitReplicaDirs("half-deleted", 0, slow.ID)
	m.makeController(m.second)
	harness.Equal(m.t, "the inherited moves", m.Reassignments(), []string{"half-moved-0: 2,1,0 adding 2 removing 0"})

	slow.Resume()
	m.awaitDeleted("half-deleted", 1)
	m.AwaitReplicaDirs("half-moved", 0, 1, 2)
	m.wantValues("half-moved", "a")
	m.makeController(m.first)
	m.awaitAllInSync()
	m.traffic.awaitProgress()
}

// electUncleanly makes the second broker the leader by unclean leader election. From
// protocol 3.2 it must then report to the controller that it has recovered, before any
// replica may join the ISR.
func (m *mixed) electUncleanly() {
	m.step("%s elects %s uncleanly", m.first.Kind, m.second.Kind)
	m.CreateTopic(harness.NewTopic{Name: "unclean", Assignment: "2,1"})
	leader := m.Brokers[2]
	leader.Write("unclean", harness.AcksAll, "agreed")
	m.writeAheadOfFollower(leader, m.second, "unclean")
	m.AwaitStates("unclean", "2: 2")
	leader.Kill()
	m.second.Resume()
	m.crash(leader)

	m.AwaitStates("unclean", "-1: 2")
	harness.Must(m.t, m.first.ElectLeader(harness.Unclean, "unclean", 0))
	m.second.Write("unclean", harness.AcksAll, "instead")
	m.rejoin(leader)
	m.wantTruncated("unclean")
}

// shutDownSecond stops a broker that leads and coordinates. While it is away, one
// topic is deleted and another is trimmed beyond the end of its replica.
func (m *mixed) shutDownSecond() {
	m.step("controlled shutdown of %s", m.second.Kind)
	m.CreateTopic(harness.NewTopic{Name: "deleted", Assignment: "1,0"})
	m.CreateTopic(harness.NewTopic{Name: "trimmed", Assignment: "1,0"})
	m.second.Write("trimmed", harness.AcksAll, "0")
	m.makeLeader(m.second, offsetsTopic)
	m.makeLeader(m.second, transactionsTopic)
	m.stop(m.second)
	m.AwaitBrokers()

	m.Znodes.Put("/admin/delete_topics/deleted", "")
	m.first.Write("trimmed", harness.AcksAll, "1", "2")
	m.first.Write("trimmed", harness.AcksAll, "3", "4") // the log will start inside this batch
	var before kadm.Offsets
	before.AddOffset("trimmed", 0, 4, -1)
	deleted, err := kadm.NewClient(m.Client(retrying()...)).DeleteRecords(m.t.Context(), before)
	harness.Must(m.t, errors.Join(err, deleted.Error()))
	m.traffic.awaitProgress()

	m.start(m.second)
	m.awaitDeleted("deleted", 1)
	m.awaitAllInSync()
	m.electPreferred("trimmed")
	m.wantValues("trimmed", "4")
}

// diverge kills a leader that holds records its follower never got. The follower
// leads and takes others at those offsets, so the old leader must truncate.
func (m *mixed) diverge(leader, follower *harness.Broker) {
	m.step("kill -9 of %s, which has diverged from %s", leader.Kind, follower.Kind)
	topic := fmt.Sprint("diverged-", leader.ID)
	m.CreateTopic(harness.NewTopic{Name: topic, Assignment: harness.Assignment(harness.List([]int32{leader.ID, follower.ID})),
		Configs: []string{"unclean.leader.election.enable=true"}})
	for _, led := range []string{offsetsTopic, transactionsTopic, relayedTopic} {
		m.makeLeader(leader, led)
	}
	leader.Write(topic, harness.AcksAll, "agreed")

	m.writeAheadOfFollower(leader, follower, topic)
	leader.Kill()
	follower.Resume()
	m.crash(leader)

	follower.Write(topic, harness.AcksAll, "instead")
	m.traffic.awaitProgress()
	m.rejoin(leader)
	m.wantTruncated(topic)
}

// writeAheadOfFollower pauses a follower, and writes records that it will never get.
func (m *mixed) writeAheadOfFollower(leader, follower *harness.Broker, topic string) {
	follower.Pause()
	// A fetch that is already waiting has room for the first of these only.
	leader.Write(topic, harness.AcksLeader, strings.Repeat("in doubt ", 20_000))
	leader.Write(topic, harness.AcksLeader, "lost", "lost", "lost")
}

// wantTruncated reads from the replica that was ahead, and has had to truncate.
func (m *mixed) wantTruncated(topic string) {
	m.t.Helper()
	m.AwaitIdentical(topic)
	m.electPreferred(topic)
	var values []string
	for _, r := range m.readCommitted(topic) {
		values = append(values, string(r.Value))
	}
	values = slices.DeleteFunc(values, func(value string) bool { return strings.HasPrefix(value, "in doubt") })
	harness.Equal(m.t, "the values after truncation", values, []string{"agreed", "instead"})
}

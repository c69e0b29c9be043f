package core

import (
	"slices"
	"testing"

	"github.com/klamm-mq/klamm/internal/kafka/loginfo"
)

func TestComparingLogs(t *testing.T) {
	// Every case has the replicas 1, 2 and 3, and went offline in leader epoch 8.
	type ids = []int32
	intact := func(epoch int32, end int64) loginfo.Info {
		return loginfo.Info{End: end, LastEpoch: epoch, LatestEpoch: epoch}
	}
	with := func(log loginfo.Info, loss loginfo.Loss, formerEnd int64) loginfo.Info {
		log.Loss, log.FormerEnd = loss, formerEnd
		return log
	}
	var (
		empty    = with(intact(-1, 0), loginfo.Missing, loginfo.UnknownEnd)
		cut      = with(intact(7, 600), loginfo.Flushed, 1000)
		powerCut = func(end int64) loginfo.Info { return with(intact(7, end), loginfo.Unflushed, 0) }
		copied   = func(end int64) loginfo.Info { return with(intact(7, end), loginfo.Copied, loginfo.UnknownEnd) }
		restored = func(epoch int32, end int64) loginfo.Info { return with(intact(epoch, end), loginfo.StaleMetadata, 0) }
	)
	const waits = -1
	for _, c := range []struct {
		name     string
		isr      ids
		logs     logs
		copies   int
		kafka    ids
		leader   int32
		unclean  int32 // the leader if the loss is accepted
		minEpoch int32
	}{
		{name: "an intact member leads at once", isr: ids{1, 2, 3}, logs: logs{1: empty, 3: intact(7, 1000)}, copies: 1, leader: 3, minEpoch: 8},
		{name: "intact members lead in assignment order", isr: ids{3, 2, 1}, logs: logs{1: empty, 2: intact(7, 990), 3: intact(7, 1000)}, copies: 2, leader: 2, minEpoch: 8},
		{name: "an empty member waits", isr: ids{1, 2, 3}, logs: logs{1: empty}, copies: 2, leader: waits, unclean: 1},
		{name: "one of two other copies is not enough", isr: ids{1}, logs: logs{1: empty, 2: intact(5, 900)}, copies: 2, leader: waits, unclean: 2},
		{name: "the better of both other copies", isr: ids{1}, logs: logs{1: empty, 2: intact(5, 900), 3: intact(6, 1000)}, copies: 2, leader: 3, minEpoch: 7},
		{name: "a later epoch beats a longer log", isr: ids{1}, logs: logs{1: empty, 2: intact(5, 2000), 3: intact(6, 1000)}, copies: 2, leader: 3, minEpoch: 7},
		{name: "the only copy is destroyed", isr: ids{1}, logs: logs{1: empty, 2: intact(5, 900), 3: intact(6, 1000)}, copies: 1, leader: waits, unclean: 3},
		{name: "a cut tail that another replica has", isr: ids{1}, logs: logs{1: cut, 2: intact(7, 1000), 3: intact(7, 1000)}, copies: 1, leader: 2, minEpoch: 8},
		{name: "a cut tail that no other replica has", isr: ids{1}, logs: logs{1: cut, 2: intact(7, 900), 3: intact(7, 900)}, copies: 1, leader: waits, unclean: 2},
		{name: "a power cut waits for the only flushed copy", isr: ids{1, 2, 3}, logs: logs{1: powerCut(900), 2: powerCut(800)}, copies: 1, leader: waits, unclean: 1},
		{name: "a power cut needs one of two flushed copies", isr: ids{1, 2, 3}, logs: logs{1: powerCut(900), 2: powerCut(1000)}, copies: 2, leader: 2, minEpoch: 8},
		{name: "committed records may be on the absent replica", isr: ids{1, 2, 3}, logs: logs{1: with(intact(7, 900), loginfo.Unflushed, 950), 2: powerCut(900)}, copies: 2, leader: waits, unclean: 2},
		{name: "unflushed records are gone everywhere", isr: ids{1, 2, 3}, logs: logs{1: with(intact(7, 910), loginfo.Unflushed, 950), 2: powerCut(900), 3: powerCut(900)}, copies: 1, leader: 1, minEpoch: 8},
		{name: "a backup of the only flushed copy", isr: ids{1}, logs: logs{1: copied(1000), 2: intact(5, 900), 3: intact(5, 900)}, copies: 1, leader: waits, unclean: 1},
		{name: "every replica is a backup", isr: ids{1}, logs: logs{1: copied(900), 2: copied(1000), 3: copied(900)}, copies: 1, leader: 2, minEpoch: 8},
		{name: "the right directory is back", isr: ids{1}, logs: logs{1: with(intact(7, 1000), loginfo.Replaced, 0)}, copies: 1, leader: 1, minEpoch: 8},
		{name: "it is back, but the partition has had a leader since", isr: ids{1}, logs: logs{1: with(intact(5, 1000), loginfo.Replaced, 0)}, copies: 1, leader: waits, unclean: 1},
		{name: "an ISR from a backup proves nothing", isr: ids{1}, logs: logs{1: intact(7, 500), 2: restored(12, 1000), 3: restored(12, 1000)}, copies: 1, leader: 2, minEpoch: 13},
		{name: "the flushed copies may be on replicas added since the backup", isr: ids{1}, logs: logs{1: {Loss: loginfo.StaleMetadata, Unlisted: 2}, 2: intact(7, 500), 3: intact(7, 500)}, copies: 2, leader: waits, unclean: 2},
		{name: "one of them is on a listed replica", isr: ids{1}, logs: logs{1: {Loss: loginfo.StaleMetadata, Unlisted: 1}, 2: intact(7, 500), 3: intact(7, 500)}, copies: 2, leader: 2, minEpoch: 8},
		{name: "old metadata waits for every replica", isr: ids{1}, logs: logs{1: intact(7, 500), 2: restored(12, 1000)}, copies: 2, leader: waits, unclean: 2, minEpoch: 13 + epochMargin},
		{name: "Kafka's length alone proves nothing", isr: ids{1}, logs: logs{1: empty, 2: intact(-1, 900), 3: intact(-1, 1000)}, kafka: ids{2, 3}, copies: 2, leader: waits, unclean: 3},
	} {
		e := election{replicas: ids{1, 2, 3}, leader: -1, epoch: 8, isr: c.isr, brokers: map[int32]*broker{}}
		for id := range c.logs {
			e.brokers[id] = &broker{Broker: Broker{ID: id, Klamm: !slices.Contains(c.kafka, id), HasLosses: c.logs[id].Loss != 0}}
		}
		switch got, safe := e.resolveDoubt(c.logs, c.copies); {
		case c.leader == waits && safe:
			t.Errorf("%s: %d leads", c.name, got.leader)
		case c.leader == waits && e.unclean(c.logs).leader != c.unclean:
			t.Errorf("%s: an unclean election picks %d, want %d", c.name, e.unclean(c.logs).leader, c.unclean)
		case c.leader == waits && c.minEpoch != 0 && e.unclean(c.logs).minEpoch != c.minEpoch:
			t.Errorf("%s: an unclean election starts at epoch %d, want %d", c.name, e.unclean(c.logs).minEpoch, c.minEpoch)
		case c.leader != waits && (!safe || got.leader != c.leader || got.minEpoch != c.minEpoch):
			t.Errorf("%s: got %+v, %t; want leader %d from epoch %d", c.name, got, safe, c.leader, c.minEpoch)
		}
	}
}

package status

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/cluster/metadata"
)

var now = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

// cluster has brokers 0 to 2, with 0 as the controller, and a healthy partition
// orders-0 that 0 leads, with min.insync.replicas=2.
func cluster(changes ...func(*Facts)) *Facts {
	f := &Facts{At: now, Topics: []Topic{{Name: "orders", MinISR: 2, Partitions: []Partition{{HighWatermark: 100}}}}}
	for id := range int32(3) {
		f.Brokers = append(f.Brokers, Broker{ID: id, Registered: true, Address: fmt.Sprintf("host%d:9092", id), Dirs: []Dir{{Path: "/data"}}})
		orders(f).Replicas = append(orders(f).Replicas, Replica{Broker: id, InSync: true, Bytes: 1000})
	}
	for _, change := range changes {
		change(f)
	}
	return f
}

func orders(f *Facts) *Partition { return &f.Topics[0].Partitions[0] }

type changes = []func(*Facts)

func with(r Replica) func(*Facts) {
	return func(f *Facts) { orders(f).Replicas[r.Broker] = r }
}

func gone(id int32) func(*Facts) {
	return func(f *Facts) { f.Brokers[id], orders(f).Replicas[id].Offline = Broker{ID: id}, true }
}

func down(id int32) func(*Facts) {
	return func(f *Facts) {
		with(Replica{Broker: id})(f)
		gone(id)(f)
	}
}

func unreachable(id int32) func(*Facts) {
	return func(f *Facts) { f.Brokers[id].RequestError = "no answer" }
}

func minISR(n int) func(*Facts) { return func(f *Facts) { f.Topics[0].MinISR = n } }

func leaderless(f *Facts) { orders(f).Leader, f.Controller = Unknown, 2 }

func deleting(d metadata.PendingDeletion) func(*Facts) {
	d.Topic, d.Since = "old", now.Add(-90*time.Second)
	return func(f *Facts) { f.Deletions = append(f.Deletions, d) }
}

func open(state string, age time.Duration, includes bool) func(*Facts) {
	return func(f *Facts) {
		t := Transaction{Topic: "orders", ProducerID: 7, StartOffset: 40, CoordinatorUnavailable: state == "unasked"}
		if state != "" && !t.CoordinatorUnavailable {
			t.CoordinatorState = &CoordinatorState{TransactionalID: "tx\n", Coordinator: 1, State: state, Began: now.Add(-age), Deadline: now.Add(5*time.Minute - age), Includes: includes}
		}
		f.Transactions = append(f.Transactions, t)
	}
}

// wantFindings takes, for each finding in order, phrases separated by "|".
func wantFindings(t *testing.T, got []Finding, want ...string) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %+v, want %d findings", got, len(want))
	}
	for i, f := range got {
		if f.Summary == "" || f.Why == "" || f.WaitsFor == "" {
			t.Errorf("%+v leaves something unsaid", f)
		}
		for phrase := range strings.SplitSeq(want[i], "|") {
			if !strings.Contains(fmt.Sprint(f), phrase) {
				t.Errorf("%v lacks %q", f, phrase)
			}
		}
	}
}

func TestDiagnose(t *testing.T) {
	noZooKeeper := func(f *Facts) { f.Brokers[0].ZooKeeperError = "timed out" }
	failedDir := func(f *Facts) { f.Brokers[2].Dirs[0].Failure = "input/output error" }
	throttled := func(f *Facts) {
		f.Topics[0].Throttled, f.Brokers[0].LeaderRate, f.Brokers[2].FollowerRate = true, 5000, 2000
	}
	for name, tc := range map[string]struct {
		changes changes
		want    []string
	}{
		"healthy":       {},
		"no controller": {changes{func(f *Facts) { f.Controller = Unknown }}, []string{"critical no-controller"}},
		"silent broker": {changes{unreachable(1)}, []string{"critical silent-broker|host1:9092|session to expire"}},

		"follower down":          {changes{down(2)}, []string{"warning out-of-sync 1 partition is out of sync on broker 2|broker 2 is down|orders-0"}},
		"follower behind":        {changes{with(Replica{Broker: 2, Lag: 1234})}, []string{"still catching up|1,234 offsets behind"}},
		"follower throttled":     {changes{with(Replica{Broker: 2, Lag: 1}), throttled}, []string{"throttle of 2,000 bytes a second|1 offset behind"}},
		"follower failing":       {changes{with(Replica{Broker: 2, FetchError: "bad certificate"})}, []string{"broker 2 cannot fetch from broker 0: bad certificate"}},
		"follower damaged":       {changes{with(Replica{Broker: 2, Offline: true, Damage: "a bad checksum"})}, []string{"cannot load its log: a bad checksum"}},
		"follower without a log": {changes{with(Replica{Broker: 2, Lag: Unknown, Bytes: Unknown})}, []string{"not created the replica yet|controller to reach broker 2"}},
		"follower caught up":     {changes{with(Replica{Broker: 2})}, []string{"has caught up|its next fetch"}},
		"follower caught up without ZooKeeper": {changes{with(Replica{Broker: 2}), noZooKeeper},
			[]string{"no-zookeeper|timed out", "out-of-sync|only through the controller"}},
		"failed disk": {changes{with(Replica{Broker: 2, Offline: true}), failedDir},
			[]string{"critical failed-dir|/data|input/output error", "out-of-sync|failed log directory"}},
		"full disk": {changes{with(Replica{Broker: 2, DiskFull: true}), func(f *Facts) { f.Brokers[2].Dirs[0].Full = true }},
			[]string{"critical full-dir", "out-of-sync|free space on the disk of broker 2"}},

		"an only replica's lost tail": {changes{with(Replica{Broker: 0, InSync: true, LostRecords: "the log ended at offset 60"})}, []string{"warning lost-records|broker 0 had flushed|orders-0 (the log ended at offset 60)"}},

		"below the minimum":          {changes{down(1), down(2)}, []string{"critical under-min-isr|broker 1 to come back; or for broker 2 to come back|1 of 2"}},
		"below a minimum of all":     {changes{down(1), down(2), minISR(3)}, []string{"broker 1 to come back; and for broker 2"}},
		"minimum above the replicas": {changes{minISR(5)}, nil},

		"offline": {changes{gone(0), down(1), with(Replica{Broker: 2}), leaderless},
			[]string{"critical offline-partition|broker 0 is down|broker 0 to come back. An unclean election|best copy on broker 2 lead|--bootstrap-server host2:9092 --election-type unclean --topic orders --partition 0"}},
		"offline with unclean elections": {changes{gone(0), down(1), with(Replica{Broker: 2}), leaderless, func(f *Facts) { f.Topics[0].UncleanElection = true }},
			[]string{"the controller to elect from broker 2"}},
		"a better copy may exist": {changes{down(0), gone(1), leaderless, with(Replica{Broker: 2, InSync: true, Log: &Log{End: 60, FormerEnd: 100, Loss: "has lost the end of its log", Best: true}})},
			[]string{"critical offline-partition|broker 2 has lost the end of its log; a better copy may exist|broker 0 to come back; and for broker 1 to come back|broker 2 had 100 offsets, and has 60|--election-type unclean"}},
		"the only full copy is gone": {changes{leaderless, with(Replica{Broker: 0, InSync: true, Log: &Log{Loss: "came back without its log"}}), with(Replica{Broker: 1, Log: &Log{End: 80, Best: true}}), with(Replica{Broker: 2})},
			[]string{"acknowledged records may be lost|for you to accept the loss|on broker 1, ends at offset 80|--topic orders"}},
		"refused under Kafka's controller": {changes{down(0), down(1), leaderless, with(Replica{Broker: 2, InSync: true, Offline: true, Log: &Log{Loss: "came back without its log"}})},
			[]string{"broker 2 came back without its log|unclean.leader.election.enable=true"}},
		"not elected yet": {changes{down(0), leaderless}, []string{"broker 1 can lead|the controller to elect it"}},

		"reassignment under way": {changes{with(Replica{Broker: 2, Adding: true, Lag: 9, Bytes: 250})}, []string{"notice reassignment|still catching up|25% copied"}},
		"reassignment to a dead broker": {changes{with(Replica{Broker: 2, Adding: true}), gone(2)},
			[]string{"warning reassignment|broker 2 is down|--cancel"}},
		"reassignment off a dead broker": {changes{with(Replica{Broker: 2, Removing: true}), gone(2)}, []string{"notice reassignment|remove the old replicas"}},

		"deletion":                       {changes{deleting(metadata.PendingDeletion{Brokers: []int32{0}})}, []string{"notice deletion|topic old|1m30s"}},
		"deletion behind a reassignment": {changes{deleting(metadata.PendingDeletion{Reassigning: true})}, []string{"warning deletion|reassignment to finish"}},
		"deletion on absent brokers":     {changes{deleting(metadata.PendingDeletion{Brokers: []int32{0, 7, 8}})}, []string{"warning deletion|brokers 7, 8 to come back"}},
		"deletion on a dead disk":        {changes{deleting(metadata.PendingDeletion{Brokers: []int32{2}}), failedDir}, []string{"failed-dir", "deletion|broker 2 to be restarted"}},

		"young transaction":     {changes{open("Ongoing", time.Second, true)}, nil},
		"ending transaction":    {changes{open("PrepareCommit", time.Second, true)}, nil},
		"long transaction":      {changes{open("Ongoing", 2*time.Minute, true)}, []string{`notice open-transaction|"tx\n" (producer 7)|2m0s ago|timeout in 3m0s`}},
		"overdue transaction":   {changes{open("Ongoing", time.Hour, true)}, []string{"warning open-transaction|timed out 55m0s ago|__transaction_state"}},
		"unknown transaction":   {changes{open("", 0, false)}, []string{"critical hanging-transaction|producer 7|abort|orders-0 (from offset 40)"}},
		"forgotten transaction": {changes{open("CompleteCommit", 0, false)}, []string{"hanging-transaction|broker 1, has no unfinished"}},
		"absent coordinator":    {changes{open("unasked", 0, false)}, []string{"warning open-transaction|does not answer"}},
		"blocked marker": {changes{open("PrepareAbort", time.Second, true), down(1), down(2)},
			[]string{"under-min-isr", "warning open-transaction|PrepareAbort|below min.insync.replicas"}},
	} {
		t.Run(name, func(t *testing.T) { wantFindings(t, Diagnose(cluster(tc.changes...)).Findings, tc.want...) })
	}
}

func TestOneCauseIsOneFindingHoweverManyPartitions(t *testing.T) {
	f := cluster(down(2))
	for index := range int32(9999) {
		p := *orders(f)
		p.Index = index + 1
		f.Topics[0].Partitions = append(f.Topics[0].Partitions, p)
	}
	findings := Diagnose(f).Findings
	wantFindings(t, findings, "10,000 partitions are out of sync on broker 2")
	if got := findings[0]; got.Count != 10_000 || len(got.Examples) != maxExamples {
		t.Errorf("it counts %d, with %d examples", got.Count, len(got.Examples))
	}
}

func TestInternalTopicsDoNotHideAnOfflineTopic(t *testing.T) {
	f := cluster(gone(0), down(1), with(Replica{Broker: 2}), leaderless)
	offsets := Topic{Name: "__consumer_offsets", Partitions: slices.Repeat(f.Topics[0].Partitions, 50)}
	f.Topics = slices.Insert(f.Topics, 0, offsets)
	findings := Diagnose(f).Findings
	wantFindings(t, findings, "51 partitions are offline|orders-0")
	commands := findings[0].AcceptLoss
	if len(commands) != maxExamples+1 || !strings.HasSuffix(commands[0], "--topic orders --partition 0") || !strings.HasSuffix(commands[maxExamples], "--all-topic-partitions") {
		t.Errorf("the commands are %q", commands)
	}
}

func TestSafeToStop(t *testing.T) {
	for name, tc := range map[string]struct {
		changes changes
		want    []string
	}{
		"healthy":             {},
		"down already":        {changes{down(1), down(2)}, nil},
		"not in the ISR":      {changes{with(Replica{Broker: 1}), down(2)}, nil},
		"another is down":     {changes{down(2)}, []string{"under-min-isr 1 partition would be below|broker 2 to come back"}},
		"another just died":   {changes{unreachable(2)}, []string{"under-min-isr|broker 2 to answer"}},
		"another has no room": {changes{with(Replica{Broker: 2, InSync: true, DiskFull: true})}, []string{"under-min-isr|is full"}},
		"all are required":    {changes{minISR(3)}, []string{"under-min-isr|3 replicas and min.insync.replicas=3|adds a replica"}},
		"the last in sync": {changes{down(0), down(2), minISR(1), func(f *Facts) { f.Controller, orders(f).Leader = 1, 1 }},
			[]string{"offline-partition 1 partition would go offline|broker 0 to come back; or for broker 2"}},
		"no controller":     {changes{func(f *Facts) { f.Controller = Unknown }}, []string{"no-controller"}},
		"unreadable topics": {changes{minISR(0)}, []string{"undecided|DescribeConfigs"}},
		"hidden topics":     {changes{func(f *Facts) { f.HiddenTopics = 1 }}, []string{"undecided|not be visible"}},
		"hidden disks":      {changes{func(f *Facts) { f.Brokers[1].Dirs = nil }}, []string{"undecided|not be visible"}},
	} {
		t.Run(name, func(t *testing.T) {
			verdict, err := SafeToStop(cluster(tc.changes...), 1)
			if err != nil || verdict.Safe != (tc.want == nil) {
				t.Fatalf("got %+v, %v", verdict, err)
			}
			wantFindings(t, verdict.Risks, tc.want...)
		})
	}
	if _, err := SafeToStop(cluster(), 9); err == nil || !strings.Contains(err.Error(), "no broker 9, only 0, 1, 2") {
		t.Errorf("an unknown broker gave %v", err)
	}
}

package sim

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/vfs/memfs"
	"github.com/klamm-mq/klamm/internal/testing/checker"
)

// scenario is three brokers with the default flush settings, whose faults a test chooses.
type scenario struct{ *cluster }

// ending is a way for a broker to go down.
type ending struct {
	name string
	end  func(*process)
}

var (
	stopped    = ending{"stopped", func(p *process) { p.stop() }}
	killed     = ending{"killed", func(p *process) { p.crash(memfs.LoseNothing) }}
	poweredOff = ending{"without power", func(p *process) { p.crash(memfs.LoseAll) }}
)

// runScenario calls story once each data partition has records on every broker.
func runScenario(t *testing.T, name string, minISR int, story func(scenario)) {
	t.Run(fmt.Sprintf("%s, minimum %d", name, minISR), func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := scenario{newCluster(t, 1, func(c *cluster) {
				c.size, c.flushEveryMessage, c.restoresMetadata = 3, false, false
				c.settings["min.insync.replicas"], c.settings["inter.broker.protocol.version"] = fmt.Sprint(minISR), "3.9"
			})}
			defer s.close()
			defer s.logHistory()
			defer s.monitor.watchDisks()()
			s.awaitBrokers()
			s.Prepare()
			s.write()
			story(s)
		})
	})
}

func (s scenario) write() {
	for _, partition := range checker.DataPartitions() {
		s.Eventually("a write", func() error { return s.Write(partition) })
	}
}

func (s scenario) end(how ending, ids ...int) {
	for _, id := range ids {
		s.Logf("FAULT: broker%d is %s", id, how.name)
		how.end(s.machines[id].current())
	}
}

// start gives each broker time to lead alone, if it is going to.
func (s scenario) start(ids ...int) {
	for _, id := range ids {
		s.machines[id].start(nil)
		time.Sleep(2 * sessionTimeout)
	}
}

// verify checks every record, and whether the first data partition needed the operator.
func (s scenario) verify(wantWait bool) {
	if waited := s.recoverAndVerify(); slices.Contains(waited, checker.DataPartitions()[0]) != wantWait {
		s.Failf("the partitions that waited for the operator are %v", waited)
	}
}

// makeOldBackup backs up broker 0, and writes more after its next start.
func (s scenario) makeOldBackup() {
	s.machines[0].backUp()
	s.end(killed, 0)
	s.start(0)
	s.write()
}

func TestTheLastISRMemberReturnsWithLess(t *testing.T) {
	for _, d := range []damage{emptyDisk, missingPartition, cutTail, oldCopy} {
		for _, how := range []ending{stopped, killed} {
			for _, minISR := range []int{1, 2} {
				if how.name == killed.name && minISR == 2 {
					continue // The tests of real processes have it.
				}
				runScenario(t, how.name+", "+d.kind(), minISR, func(s scenario) {
					s.makeOldBackup()
					s.end(stopped, 1)
					s.write()
					if s.end(stopped, 2); minISR == 1 {
						s.write() // These have no other copy.
					}
					s.end(how, 0)
					s.machines[0].damage(d, s.random)
					s.start(0, 1, 2)
					s.verify(minISR == 1)
				})
			}
		}
	}
}

func TestABackupOfTheSameRunIsNoPowerCut(t *testing.T) {
	runScenario(t, "the only copy", 1, func(s scenario) {
		s.end(stopped, 1, 2)
		s.machines[0].backUp()
		s.write()
		s.end(killed, 0)
		s.machines[0].damage(oldCopy, s.random)
		s.start(0, 1, 2)
		s.verify(true)
	})
	runScenario(t, "the other copy is the last to return", 2, func(s scenario) {
		s.end(stopped, 1)
		s.machines[0].backUp()
		s.write()
		s.end(stopped, 2)
		s.end(killed, 0)
		s.machines[0].damage(oldCopy, s.random)
		s.start(0, 1, 2)
		s.verify(false)
	})
}

func TestTheFirstBrokerBackHasLess(t *testing.T) {
	for _, d := range []damage{emptyDisk, missingPartition, cutTail, oldCopy} {
		runScenario(t, d.kind(), 1, func(s scenario) {
			s.makeOldBackup()
			s.end(killed, 0, 1, 2)
			s.machines[0].damage(d, s.random)
			s.start(0, 1, 2)
			s.verify(false)
		})
	}
}

func TestAPowerCutEverywhereNeedsNoOperator(t *testing.T) {
	for _, minISR := range []int{1, 2} {
		runScenario(t, "the stale replica starts first", minISR, func(s scenario) {
			s.end(poweredOff, 0)
			s.write()
			s.end(poweredOff, 1, 2)
			s.start(0, 1, 2)
			s.verify(false)
		})
	}
	runScenario(t, "one broker stays down", 2, func(s scenario) {
		s.end(poweredOff, 0, 1, 2)
		s.start(1, 2)
		s.write()
		s.start(0)
		s.verify(false)
	})
	runScenario(t, "one disk does not survive", 2, func(s scenario) {
		s.end(poweredOff, 0, 1, 2)
		s.machines[0].damage(emptyDisk, s.random)
		s.start(0, 1, 2)
		s.verify(false)
	})
}

func TestRestoredMetadataNamesAStaleReplica(t *testing.T) {
	for name, asSnapshot := range map[string]bool{"import": false, "snapshot": true} {
		for _, how := range []ending{stopped, killed} {
			for _, minISR := range []int{1, 2} {
				if asSnapshot && how.name == killed.name && minISR == 1 {
					continue // The replica cannot tell this from kill -9 of all three, and may commit alone.
				}
				runScenario(t, name+", "+how.name, minISR, func(s scenario) {
					backup := s.backUpMetadata()
					s.Eventually("a later topic", func() error { return s.FillTopic("later") })
					s.write()
					s.end(how, 0)
					s.write()
					s.end(stopped, 1, 2)
					s.restore(backup, asSnapshot)
					s.start(0, 1, 2)
					s.verify(false)
				})
			}
		}
	}
}

func TestAnUncleanElectionSetsTheRestAside(t *testing.T) {
	runScenario(t, "the better copies are down", 2, func(s scenario) {
		s.electUncleanly()
		s.verify(false)
		if s.Counts()[recordsGivenUp] == 0 {
			s.Failf("no record had to be given up")
		}
	})
}

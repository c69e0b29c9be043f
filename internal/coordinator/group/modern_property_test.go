package group

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm-mq/klamm/internal/coordinator/group/modern"
	"github.com/klamm-mq/klamm/internal/coordinator/memlog"
	"github.com/klamm-mq/klamm/internal/kafka/coordrecord"
)

// consuming is what a member may be reading: it starts at once, and stops only when it
// acknowledges.
func (p *peer) consuming() coordrecord.Assignment { return p.owned.Union(p.assigned) }

// step sends a heartbeat as a client does, and joins again if it is fenced.
func (p *peer) step() {
	if p.owned = p.consuming(); p.epoch == modern.JoinEpoch {
		p.owned = nil
	}
	if answer := p.heartbeat(); answer == "FENCED_MEMBER_EPOCH" || answer == "UNKNOWN_MEMBER_ID" || answer == "GROUP_ID_NOT_FOUND" {
		p.epoch, p.assigned, p.owned = modern.JoinEpoch, nil, nil
	}
}

func disturb(f *fixture, r *rand.Rand, p *peer) {
	switch r.IntN(16) {
	case 0:
		p.topics = [][]string{{}, {"orders"}, {"bills"}, {"orders", "bills"}}[r.IntN(4)]
	case 1:
		p.regex = new([]string{"", "b.*", ".*s"}[r.IntN(3)])
	case 2:
		p.assignor = new([]string{"uniform", "range"}[r.IntN(2)])
	case 3:
		p.epoch, p.assigned, p.owned = modern.LeaveEpoch, nil, nil
		p.heartbeat()
		p.epoch = modern.JoinEpoch
	case 4:
		lost := *p
		lost.step()
	case 5:
		f.log.Fail(memlog.Faults{Append: kerr.NotEnoughReplicas})
		p.step()
		f.log.Fail(memlog.Faults{})
	case 6:
		before := f.describeModern()
		f.failOverTo(f.liveRecords())
		if diff := cmp.Diff(before, f.describeModern(), cmpopts.IgnoreTypes(kmsg.Tags{})); diff != "" {
			f.Fatalf("the group is not a replay of its log:\n%s", diff)
		}
	case 7:
		f.createTopic("orders", 3+r.Int32N(6))
	case 8, 9, 10:
		p.owned = p.assigned
	case 11:
		f.log.LoseUnflushed(offsetsPartition)
		f.failOver()
	default:
		p.step()
	}
}

func TestNoPartitionHasTwoOwners(t *testing.T) {
	for seed := range uint64(40) {
		runModern(t, func(f *fixture) {
			r, peers := rand.New(rand.NewPCG(seed, 0)), []*peer{f.peer("a"), f.peer("b"), f.peer("c"), f.peer("d")}
			owned := func() (all coordrecord.Assignment) {
				for _, p := range peers {
					if mine := p.consuming(); !mine.Without(all).Equal(mine) {
						f.Fatalf("seed %d: %s has %s, and others have %s", seed, p.id, show(mine), show(all))
					}
					all = all.Union(p.consuming())
				}
				return all
			}
			for range 150 {
				disturb(f, r, peers[r.IntN(len(peers))])
				owned()
			}

			peers[0].topics = []string{"orders", "bills"}
			f.createTopic("orders", 9)
			for range 6 {
				f.advanceClock(time.Second)
				for _, p := range peers {
					p.owned = p.assigned
					p.step()
					owned()
				}
			}
			equal(f, fmt.Sprint("seed ", seed), show(owned()), "bills[0 1 2] orders[0 1 2 3 4 5 6 7 8]")
			f.expectListed("consumer Stable")
		})
	}
}

package reassign

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm-mq/klamm/internal/cli/clientcmd"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
)

// A view is what the cluster says about a plan at one moment.
type view struct {
	cluster  *clientcmd.Cluster
	moves    map[topic.Partition]clientcmd.Reassignment // of the whole cluster
	replicas assignment                                 // of the plan's partitions
	dirs     map[int32][]clientcmd.LogDir               // at least of the brokers in the plan's log_dirs
}

func (t *tool) look(ctx context.Context, s *clientcmd.Session) (v *view, err error) {
	v = &view{dirs: make(map[int32][]clientcmd.LogDir)}
	if v.moves, err = s.Reassignments(ctx); err != nil {
		return nil, err
	}
	if v.cluster, err = s.Cluster(ctx); err != nil {
		return nil, err
	}
	if v.replicas, err = t.plan.current(v.cluster); err != nil {
		return nil, err
	}
	for _, move := range t.plan.dirs {
		if err := v.readDirs(ctx, s, move.broker); err != nil {
			return nil, err
		}
	}
	return v, nil
}

// lookSettled is look for a verdict. The controller knows that a move has ended a
// moment before the other brokers do, which must not pass for one that never happened.
func (t *tool) lookSettled(ctx context.Context, s *clientcmd.Session) (*view, error) {
	v, err := t.look(ctx, s)
	if err != nil {
		return nil, err
	}
	s.Settle(ctx, t.plan.replicas.topics(), func(c *clientcmd.Cluster) bool {
		for tp, wanted := range t.plan.replicas {
			p, _ := c.Partition(tp)
			if _, moving := v.moves[tp]; !moving && !slices.Equal(p.Replicas, wanted) {
				return false
			}
		}
		return true
	})
	// The moves are not read again, or one that has ended since would raise the same doubt.
	if v.cluster, err = s.Cluster(ctx); err != nil {
		return nil, err
	}
	v.replicas, err = t.plan.current(v.cluster)
	return v, err
}

type state string

const (
	completed  state = "completed"
	inProgress state = "in_progress"
	notMoved   state = "not_moved"
)

// A status says how far each part of a plan has come.
type status struct {
	Partitions []partitionStatus `json:"partitions"`
	Dirs       []dirStatus       `json:"log_dirs"`
}

type partitionStatus struct {
	clientcmd.Partition
	State    state   `json:"state"`
	Replicas []int32 `json:"replicas"`
	Target   []int32 `json:"target"`
}

type dirStatus struct {
	clientcmd.Partition
	Broker int32  `json:"broker"`
	State  state  `json:"state"`
	Dir    string `json:"dir"`
	Target string `json:"target"`
	text   string
}

func (t *tool) judge(v *view) *status {
	st := &status{Dirs: []dirStatus{}}
	for _, tp := range clientcmd.Sorted(t.plan.replicas) {
		p := partitionStatus{clientcmd.Partition(tp), notMoved, v.replicas[tp], t.plan.replicas[tp]}
		if _, moving := v.moves[tp]; moving {
			p.State = inProgress
		} else if slices.Equal(p.Replicas, p.Target) {
			p.State = completed
		}
		st.Partitions = append(st.Partitions, p)
	}
	for _, move := range t.plan.dirs {
		st.Dirs = append(st.Dirs, judgeDir(v, move))
	}
	return st
}

func judgeDir(v *view, move dirMove) dirStatus {
	at := v.locate(move.broker, move.Partition)
	d := dirStatus{Partition: clientcmd.Partition(move.Partition), Broker: move.broker, State: notMoved, Dir: at.dir, Target: move.dir}
	switch {
	case at.dir == "":
		d.text = fmt.Sprintf("Partition %s cannot be found in any live log directory on broker %d.", move.Partition, move.broker)
		if _, moving := v.moves[move.Partition]; moving {
			d.State = inProgress
		}
	case at.futureDir == move.dir:
		d.State, d.text = inProgress, fmt.Sprintf("Reassignment of replica %s is still in progress.", move.replica())
	case at.futureDir != "":
		d.State = inProgress
		d.text = fmt.Sprintf("Partition %s on broker %d is being moved to log dir %s instead of %s.", move.Partition, move.broker, at.futureDir, move.dir)
	case at.dir == move.dir:
		d.State, d.text = completed, fmt.Sprintf("Reassignment of replica %s completed successfully.", move.replica())
	default:
		d.text = fmt.Sprintf("Partition %s on broker %d is not being moved from log dir %s to %s.", move.Partition, move.broker, at.dir, move.dir)
	}
	return d
}

func (st *status) print(out *clientcmd.Output) {
	out.Printf("Status of partition reassignment:\n")
	for _, p := range st.Partitions {
		switch tp := topic.Partition(p.Partition); p.State {
		case completed:
			out.Printf("Reassignment of partition %s is completed.\n", tp)
		case inProgress:
			out.Printf("Reassignment of partition %s is still in progress.\n", tp)
		case notMoved:
			out.Printf("There is no active reassignment of partition %s, but replica set is %s rather than %s.\n", tp, clientcmd.Join(p.Replicas), clientcmd.Join(p.Target))
		}
	}
	var lines []string
	for _, d := range st.Dirs {
		lines = append(lines, d.text)
	}
	out.Printf("%s\n", clientcmd.JoinWith(lines, "\n"))
}

// in returns the partitions of which some part is in a state.
func (st *status) in(wanted state) []topic.Partition {
	found := make(map[topic.Partition]bool)
	for _, p := range st.Partitions {
		if p.State == wanted {
			found[topic.Partition(p.Partition)] = true
		}
	}
	for _, d := range st.Dirs {
		if d.State == wanted {
			found[topic.Partition(d.Partition)] = true
		}
	}
	return clientcmd.Sorted(found)
}

func (st *status) failure() error {
	if missed := st.in(notMoved); len(missed) > 0 {
		return fmt.Errorf("the move of %s never happened, or was cancelled or replaced; start it with --execute", clientcmd.Some(missed))
	}
	return nil
}

func (t *tool) verify(ctx context.Context, s *clientcmd.Session) error {
	v, err := t.lookSettled(ctx, s)
	if err == nil && t.wait {
		v, err = t.await(ctx, s, v)
	}
	if err != nil {
		return err
	}
	st := t.judge(v)
	st.print(s.Output)
	s.Report(st)
	if len(st.in(inProgress)) == 0 && !t.preserveThrottles {
		err = t.allThrottles(v).clear(ctx, s, v)
	}
	return errors.Join(err, st.failure())
}

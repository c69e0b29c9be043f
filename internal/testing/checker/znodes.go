package checker

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// History checks that znodes are well-formed, and that each follows from what it
// held before. It may be shown every version, or only some. It takes no locks.
type History struct {
	ControllerEpoch int32
	Topics          map[string]znode.Topic
	States          map[topic.Partition]znode.PartitionState
}

// NewHistory returns one that has seen nothing.
func NewHistory() *History {
	return &History{Topics: make(map[string]znode.Topic), States: make(map[topic.Partition]znode.PartitionState)}
}

// PartitionOfState returns the partition whose state is at a path, if one's is.
func PartitionOfState(at string) (topic.Partition, bool) {
	if !strings.HasPrefix(at, znode.TopicsPath+"/") || !strings.HasSuffix(at, "/state") {
		return topic.Partition{}, false
	}
	parent := path.Dir(at)
	index, err := strconv.ParseInt(path.Base(parent), 10, 32)
	return topic.Partition{Topic: path.Base(path.Dir(path.Dir(parent))), Index: int32(index)}, err == nil
}

// Forget notes that a node was deleted.
func (h *History) Forget(at string) {
	if p, ok := PartitionOfState(at); ok {
		delete(h.States, p)
	} else if path.Dir(at) == znode.TopicsPath {
		delete(h.Topics, path.Base(at))
	}
}

// Observe notes what a node holds, and says what is wrong with that.
func (h *History) Observe(at string, data []byte) (err error) {
	partition, isState := PartitionOfState(at)
	switch parent := path.Dir(at); {
	case isState:
		err = h.observeState(partition, data)
	case parent == znode.TopicsPath:
		err = h.observeTopic(path.Base(at), data)
	case at == znode.ControllerEpochPath:
		before := h.ControllerEpoch
		if h.ControllerEpoch, err = znode.DecodeControllerEpoch(data); err == nil && h.ControllerEpoch < before {
			err = fmt.Errorf("the epoch was %d", before)
		}
	case at == znode.ControllerPath:
		_, err = znode.DecodeController(data)
	case at == znode.ProducerIDBlockPath:
		_, err = znode.NextProducerIDBlock(data, 0)
	case parent == znode.BrokerIDsPath:
		_, err = znode.DecodeRegistration(data)
	case parent == znode.TopicConfigsPath:
		_, err = znode.DecodeConfig(data)
	case parent == znode.ConfigChangesPath:
		_, err = znode.DecodeConfigChange(data)
	case parent == znode.LogDirEventsPath:
		_, err = znode.DecodeLogDirEvent(data)
	}
	if err != nil {
		return fmt.Errorf("znode %s holds %s: %w", at, data, err)
	}
	return nil
}

func (h *History) observeTopic(name string, data []byte) error {
	now, err := znode.DecodeTopic(data)
	if err != nil {
		return err
	}
	before, known := h.Topics[name]
	h.Topics[name] = now
	if known && (now.ID != before.ID || len(now.Partitions) < len(before.Partitions)) {
		return fmt.Errorf("it had the id %s and %d partitions", before.ID, len(before.Partitions))
	}
	return nil
}

func (h *History) observeState(p topic.Partition, data []byte) error {
	now, err := znode.DecodePartitionState(data)
	if err != nil {
		return err
	}
	before, known := h.States[p]
	h.States[p] = now
	switch {
	case len(now.ISR) == 0 || now.Leader != znode.NoLeader && !slices.Contains(now.ISR, now.Leader):
		return errors.New("the ISR lacks a leader")
	case known && (now.LeaderEpoch < before.LeaderEpoch || now.ControllerEpoch < before.ControllerEpoch):
		return fmt.Errorf("an epoch went back from %+v", before)
	case known && now.LeaderEpoch == before.LeaderEpoch && now.Leader != before.Leader:
		return fmt.Errorf("broker %d led in the same epoch", before.Leader)
	}
	return nil
}

// read runs a reading on a session that has seen every completed write.
func (j *Judge) read(ctx context.Context, reading func(context.Context, znode.Session) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	session, err := j.liveSession(ctx)
	if err == nil {
		err = session.Sync(ctx)
	}
	if err == nil {
		err = reading(ctx, session)
	}
	return err
}

func (j *Judge) liveSession(ctx context.Context) (znode.Session, error) {
	j.mu.Lock()
	held := j.session
	j.mu.Unlock()
	if held != nil {
		select {
		case <-held.Done():
		default:
			return held, nil
		}
	}
	fresh, err := j.opts.Store.Connect(ctx)
	if err != nil {
		return nil, err
	}
	j.mu.Lock()
	spare := fresh
	if j.session == held {
		j.session, spare = fresh, held
	}
	session := j.session
	j.mu.Unlock()
	if spare != nil {
		spare.Close()
	}
	return session, nil
}

func (j *Judge) storedState(ctx context.Context, p topic.Partition) (state znode.PartitionState, err error) {
	err = j.read(ctx, func(ctx context.Context, s znode.Session) error {
		data, _, err := s.Get(ctx, znode.PartitionStatePath(p))
		if err == nil {
			state, err = znode.DecodePartitionState(data)
		}
		return err
	})
	return state, err
}

// survey shows a History the nodes that have changed since its last walk.
type survey struct {
	*History
	j    *Judge
	seen map[string]znode.Stat
}

func (j *Judge) newSurvey() survey { return survey{NewHistory(), j, make(map[string]znode.Stat)} }

func (s survey) walk(ctx context.Context, session znode.Session) error {
	for _, root := range []string{znode.ControllerPath, znode.ControllerEpochPath, znode.ProducerIDBlockPath, znode.BrokerIDsPath, znode.TopicsPath, znode.TopicConfigsPath} {
		if err := s.visit(ctx, session, root); err != nil {
			return err
		}
	}
	return nil
}

func (s survey) visit(ctx context.Context, session znode.Session, at string) error {
	node, err := znode.Lookup(ctx, session, at)
	if err != nil || !node.Exists {
		return err
	}
	if before := s.seen[at]; node.Stat != before {
		if s.seen[at] = node.Stat; node.Stat.CreatedZxid != before.CreatedZxid {
			s.Forget(at)
		}
		if err := s.Observe(at, node.Data); err != nil {
			s.j.Failf("%v", err)
		}
	}
	children, err := session.Children(ctx, at)
	for i := 0; err == nil && i < len(children); i++ {
		err = s.visit(ctx, session, at+"/"+children[i])
	}
	if errors.Is(err, znode.ErrNoNode) {
		return nil
	}
	return err
}

func (j *Judge) patrolZnodes(ctx context.Context) {
	for s := j.newSurvey(); Sleep(ctx, 8*j.opts.Pace); {
		if j.read(ctx, s.walk) == nil { // the store may be out of reach
			j.Count("surveys of the znodes", 1)
		}
	}
}

// checkStoreAtRest holds the store against the brokers' view of a healed cluster.
func (j *Judge) checkStoreAtRest(ctx context.Context, view clusterView) error {
	s := j.newSurvey()
	if err := j.read(ctx, s.walk); err != nil {
		return err
	}
	if len(s.States) != len(view) {
		return fmt.Errorf("the store has %d partitions, and the brokers %d", len(s.States), len(view))
	}
	for name, t := range s.Topics {
		for index, assignment := range t.Partitions {
			id := topic.Partition{Topic: name, Index: int32(index)}
			state, p := s.States[id], view[id]
			if assignment.IsBeingReassigned() || !slices.Equal(assignment.Replicas, p.Replicas) || state.Leader != p.Leader || len(state.ISR) != len(p.Replicas) {
				return fmt.Errorf("the store has %s as %+v and %+v, and the brokers as %+v", id, assignment, state, p)
			}
		}
	}
	return j.read(ctx, func(ctx context.Context, session znode.Session) error {
		left, err := znode.ChildrenOfAll(ctx, session, []string{znode.DeleteTopicsPath, znode.LogDirEventsPath, znode.TopicConfigsPath})
		if err != nil {
			return err
		}
		orphans := slices.DeleteFunc(left[2], func(name string) bool { return len(s.Topics[name].Partitions) > 0 })
		if len(left[0])+len(left[1])+len(orphans) > 0 {
			return fmt.Errorf("the store has the deletions %v, the events %v and the settings of the former topics %v", left[0], left[1], orphans)
		}
		return nil
	})
}

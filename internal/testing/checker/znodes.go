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
	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// ZnodeHistory checks that znodes parse, and that each value is a valid successor of the
// one before. It may be given every version or only some. It is not safe for concurrent
// use.
type ZnodeHistory struct {
	ControllerEpoch int32
	Topics          map[string]znode.Topic
	States          map[topic.Partition]znode.PartitionState
}

// NewZnodeHistory returns an empty ZnodeHistory.
func NewZnodeHistory() *ZnodeHistory {
	return &ZnodeHistory{Topics: make(map[string]znode.Topic), States: make(map[topic.Partition]znode.PartitionState)}
}

// PartitionOfState returns the partition of a state znode's path, and false for any
// other path.
func PartitionOfState(at string) (topic.Partition, bool) {
	if !strings.HasPrefix(at, znode.TopicsPath+"/") || !strings.HasSuffix(at, "/state") {
		return topic.Partition{}, false
	}
	parent := path.Dir(at)
	index, err := strconv.ParseInt(path.Base(parent), 10, 32)
	return topic.Partition{Topic: path.Base(path.Dir(path.Dir(parent))), Index: int32(index)}, err == nil
}

// Deleted records that a znode was deleted.
func (h *ZnodeHistory) Deleted(at string) {
	if p, ok := PartitionOfState(at); ok {
		delete(h.States, p)
	} else if path.Dir(at) == znode.TopicsPath {
		delete(h.Topics, path.Base(at))
	}
}

// Observe records a znode's data, and returns an error if it is invalid.
func (h *ZnodeHistory) Observe(at string, data []byte) (err error) {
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

func (h *ZnodeHistory) observeTopic(name string, data []byte) error {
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

func (h *ZnodeHistory) observeState(p topic.Partition, data []byte) error {
	now, err := znode.DecodePartitionState(data)
	if err != nil {
		return err
	}
	before, known := h.States[p]
	h.States[p] = now
	switch {
	case len(now.ISR) == 0 || now.Leader != znode.NoLeader && !slices.Contains(now.ISR, now.Leader):
		return errors.New("the ISR is empty or lacks the leader")
	case known && (now.LeaderEpoch < before.LeaderEpoch || now.ControllerEpoch < before.ControllerEpoch):
		return fmt.Errorf("an epoch went back from %+v", before)
	case known && now.LeaderEpoch == before.LeaderEpoch && now.Leader != before.Leader:
		return fmt.Errorf("broker %d led in the same epoch", before.Leader)
	}
	return nil
}

// withSession calls read with a new session that has seen every completed write.
func (ck *Checker) withSession(ctx context.Context, read func(context.Context, znode.Session) error) error {
	ctx, cancel := context.WithTimeout(ctx, 3*requestTimeout)
	defer cancel()
	session, err := ck.opts.Store.Connect(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	if err := session.Sync(ctx); err != nil {
		return err
	}
	return read(ctx, session)
}

func (ck *Checker) readPartitionState(ctx context.Context, p topic.Partition) (state znode.PartitionState, err error) {
	err = ck.withSession(ctx, func(ctx context.Context, s znode.Session) error {
		data, _, err := s.Get(ctx, znode.PartitionStatePath(p))
		if err == nil {
			state, err = znode.DecodePartitionState(data)
		}
		return err
	})
	return state, err
}

// znodeScan gives a ZnodeHistory the znodes that have changed since its last walk.
type znodeScan struct {
	*ZnodeHistory
	ck   *Checker
	seen map[string]znode.Stat
}

func (ck *Checker) newZnodeScan() znodeScan {
	return znodeScan{NewZnodeHistory(), ck, make(map[string]znode.Stat)}
}

func (s znodeScan) walk(ctx context.Context, session znode.Session) error {
	for _, root := range []string{znode.ControllerPath, znode.ControllerEpochPath, znode.ProducerIDBlockPath, znode.BrokerIDsPath, znode.TopicsPath, znode.TopicConfigsPath} {
		if err := s.visit(ctx, session, root); err != nil {
			return err
		}
	}
	return nil
}

func (s znodeScan) visit(ctx context.Context, session znode.Session, at string) error {
	node, err := znode.Lookup(ctx, session, at)
	if err != nil || !node.Exists {
		return err
	}
	if before := s.seen[at]; node.Stat != before {
		if s.seen[at] = node.Stat; node.Stat.CreatedZxid != before.CreatedZxid {
			s.Deleted(at)
		}
		if err := s.Observe(at, node.Data); err != nil {
			s.ck.Failf("%v", err)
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

func (ck *Checker) scanZnodes(ctx context.Context) {
	s, restores := ck.newZnodeScan(), int32(0)
	walk := func(ctx context.Context, session znode.Session) error {
		if now := ck.restores.Load(); now != restores {
			s, restores = ck.newZnodeScan(), now
		}
		return s.walk(ctx, session)
	}
	for wake.After(ctx, 8*ck.opts.ThinkTime) {
		if ck.withSession(ctx, walk) == nil { // the store may be out of reach
			ck.Count(ZnodeScans, 1)
		}
	}
}

// checkZnodes compares the znodes with the brokers' metadata, once the cluster has
// recovered.
func (ck *Checker) checkZnodes(ctx context.Context, metadata partitionMetadata) error {
	s := ck.newZnodeScan()
	if err := ck.withSession(ctx, s.walk); err != nil {
		return err
	}
	if len(s.States) != len(metadata) {
		return fmt.Errorf("the store has %d partitions, and the brokers %d", len(s.States), len(metadata))
	}
	for name, t := range s.Topics {
		for index, assignment := range t.Partitions {
			id := topic.Partition{Topic: name, Index: int32(index)}
			state, p := s.States[id], metadata[id]
			if assignment.IsBeingReassigned() || !slices.Equal(assignment.Replicas, p.Replicas) || state.Leader != p.Leader || len(state.ISR) != len(p.Replicas) {
				return fmt.Errorf("the store has %s as %+v and %+v, and the brokers as %+v", id, assignment, state, p)
			}
		}
	}
	return ck.withSession(ctx, func(ctx context.Context, session znode.Session) error {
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

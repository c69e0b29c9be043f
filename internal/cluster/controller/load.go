package controller

import (
	"context"
	"fmt"
	"strconv"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// onControllerFailover is a new controller's first event. It sets watches before it
// reads, so that no change is missed.
func (t *term) onControllerFailover(ctx context.Context) error {
	if err := t.watchFixedPaths(ctx); err != nil {
		return err
	}
	if err := t.enableFeatures(ctx); err != nil {
		return err
	}
	return t.load(ctx)
}

// enableFeatures creates or updates /feature as Kafka's controller would.
func (t *term) enableFeatures(ctx context.Context) error {
	want := znode.Features{Version: 1, Enabled: true}
	if t.settings().InterBrokerProtocol.AtLeast(3, 3) {
		want.Version = 2
	}
	node, err := znode.Lookup(ctx, t.session, znode.FeaturePath)
	if err != nil {
		return err
	}
	switch have, err := znode.DecodeFeatures(node.Data); {
	case !node.Exists:
	case err != nil:
		t.log.Error("cannot use a znode", "path", node.Path, "error", err)
		return nil
	case have.Enabled && have.Version == want.Version:
		return nil
	case have.Enabled:
		want.Levels = have.Levels
	}
	return t.write(ctx, node.Put(want.Encode()))
}

// load builds the state from the znodes.
func (t *term) load(ctx context.Context) (err error) {
	if err := t.session.Sync(ctx); err != nil {
		return err
	}
	var snapshot core.Snapshot
	if snapshot.DeletionQueue, err = znode.ChildrenOf(ctx, t.session, znode.DeleteTopicsPath); err != nil {
		return err
	}
	if snapshot.ReassignZnode, err = znode.Lookup(ctx, t.session, znode.ReassignPartitionsPath); err != nil {
		return err
	}
	names, _, err := t.watchTopics(ctx)
	if err != nil {
		return err
	}
	if snapshot.Topics, err = t.readTopics(ctx, names, func(topic.Partition, topic.ID) bool { return false }); err != nil {
		return err
	}
	// Read the brokers last, so that they are as fresh as possible when leaders are elected.
	if snapshot.Brokers, err = t.readBrokers(ctx); err != nil {
		return err
	}
	t.state.Load(snapshot)
	t.changes.add(preferredElectionRequested | isrChangeNotified | logDirEventNotified)
	return nil
}

func (t *term) readChildren(ctx context.Context, parent string, names []string) ([]znode.Node, error) {
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = parent + "/" + name
	}
	return znode.GetAll(ctx, t.session, paths)
}

func (t *term) refreshBrokers(ctx context.Context) error {
	live, err := t.readBrokers(ctx)
	if err == nil {
		t.state.SetBrokers(live)
	}
	return err
}

func (t *term) readBrokers(ctx context.Context) (live []core.Broker, err error) {
	names, _, err := t.watchChildren(ctx, znode.BrokerIDsPath, func(string) { t.changes.add(brokersChanged) })
	if err != nil {
		return nil, err
	}
	nodes, err := t.readChildren(ctx, znode.BrokerIDsPath, names)
	if err != nil {
		return nil, err
	}
	klammNodes, err := t.readChildren(ctx, znode.LiveBrokersPath, names)
	if err != nil {
		return nil, err
	}
	for i, node := range nodes {
		if !node.Exists {
			continue
		}
		b, err := decodeBroker(names[i], node)
		if err != nil {
			t.log.Error("cannot use a broker's registration", "path", node.Path, "error", err)
			// A corrupt registration does not make a running broker dead.
			known, isKnown := t.state.Broker(b.ID)
			if !isKnown || known.Epoch != b.Epoch {
				continue
			}
			b = known
		}
		b.Klamm = klammNodes[i].Exists && klammNodes[i].Stat.CreatedZxid == b.Epoch
		b.HasLosses = b.Klamm && znode.DecodeLiveBroker(klammNodes[i].Data)
		live = append(live, b)
	}
	return live, nil
}

func decodeBroker(name string, node znode.Node) (b core.Broker, err error) {
	id, err := strconv.ParseUint(name, 10, 31)
	if err != nil || znode.BrokerPath(int32(id)) != node.Path {
		return core.Broker{ID: -1}, fmt.Errorf("%q is not a broker id", name)
	}
	b = core.Broker{ID: int32(id), Epoch: node.Stat.CreatedZxid}
	b.Registration, err = znode.DecodeRegistration(node.Data)
	return b, err
}

func (t *term) watchTopics(ctx context.Context) (all, added []string, err error) {
	return t.watchChildren(ctx, znode.TopicsPath, func(name string) { t.changes.addTopics(name) })
}

func (t *term) discoverTopics(ctx context.Context) error {
	_, added, err := t.watchTopics(ctx)
	if err != nil {
		return err
	}
	return t.refreshTopics(ctx, added)
}

func (t *term) refreshTopics(ctx context.Context, names []string) error {
	topics, err := t.readTopics(ctx, names, t.state.Loaded)
	for _, stored := range topics {
		t.state.SetTopic(stored)
	}
	return err
}

// readTopics reads assignments, then the states of the partitions not known.
func (t *term) readTopics(ctx context.Context, names []string, known func(topic.Partition, topic.ID) bool) ([]core.StoredTopic, error) {
	nodes, err := t.readChildren(ctx, znode.TopicsPath, names)
	if err != nil {
		return nil, err
	}
	type slot struct {
		states map[int32]znode.Node
		index  int32
	}
	var paths []string
	var slots []slot
	topics := make([]core.StoredTopic, len(names))
	for i, node := range nodes {
		stored := &topics[i]
		*stored = core.StoredTopic{Name: names[i], Exists: node.Exists, Version: node.Stat.Version, States: map[int32]znode.Node{}}
		stored.Topic, stored.Err = znode.DecodeTopic(node.Data)
		for index := range int32(len(stored.Partitions)) {
			if tp := (topic.Partition{Topic: stored.Name, Index: index}); !known(tp, stored.ID) {
				paths, slots = append(paths, znode.PartitionStatePath(tp)), append(slots, slot{stored.States, index})
			}
		}
	}
	if nodes, err = znode.GetAll(ctx, t.session, paths); err != nil {
		return nil, err
	}
	for i, node := range nodes {
		slots[i].states[slots[i].index] = node
	}
	return topics, nil
}

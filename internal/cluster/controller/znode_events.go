package controller

import (
	"context"
	"slices"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// The events in this file handle the admin and notification znodes that tools and brokers write.

func (t *term) refreshDeletions(ctx context.Context) error {
	queued, err := znode.ChildrenOf(ctx, t.session, znode.DeleteTopicsPath)
	if err != nil {
		return err
	}
	// A tool may create a topic and queue its deletion before the watch reports the creation.
	if err := t.discoverTopics(ctx); err != nil {
		return err
	}
	t.state.SetDeletionQueue(queued)
	return nil
}

// adminZnodeEvent returns the event that reads an admin znode, loads any new topics
// that it may name, and applies it.
func (t *term) adminZnodeEvent(path string, apply func(znode.Node)) event {
	return func(ctx context.Context) error {
		node, err := znode.Lookup(ctx, t.session, path)
		if err == nil && node.Exists {
			err = t.discoverTopics(ctx)
		}
		if err == nil {
			apply(node)
		}
		return err
	}
}

// readNotifications returns the children of parent, and queues their deletion.
func (t *term) readNotifications(ctx context.Context, parent string) ([]znode.Node, error) {
	names, err := znode.ChildrenOf(ctx, t.session, parent)
	if err != nil {
		return nil, err
	}
	nodes, err := t.readChildren(ctx, parent, names)
	nodes = slices.DeleteFunc(nodes, func(node znode.Node) bool { return !node.Exists })
	t.state.DeleteNotifications(nodes)
	return nodes, err
}

func (t *term) readISRNotifications(ctx context.Context) error {
	notifications, err := t.readNotifications(ctx, znode.ISRChangesPath)
	if err != nil {
		return err
	}
	var partitions []topic.Partition
	var paths []string
	for _, node := range notifications {
		listed, err := znode.DecodePartitionList(node.Data)
		if err != nil {
			t.log.Error("dropping a notification", "path", node.Path, "error", err)
		}
		for _, tp := range listed {
			if t.state.Loaded(tp, topic.ID{}) {
				partitions, paths = append(partitions, tp), append(paths, znode.PartitionStatePath(tp))
			}
		}
	}
	states, err := znode.GetAll(ctx, t.session, paths)
	for i, node := range states {
		t.state.SetPartitionState(partitions[i], node)
	}
	return err
}

func (t *term) readLogDirNotifications(ctx context.Context) error {
	notifications, err := t.readNotifications(ctx, znode.LogDirEventsPath)
	for _, node := range notifications {
		if id, err := znode.DecodeLogDirEvent(node.Data); err != nil {
			t.log.Error("dropping a notification", "path", node.Path, "error", err)
		} else {
			t.state.LogDirsChanged(id)
		}
	}
	return err
}

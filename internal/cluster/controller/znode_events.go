package controller

import (
	"context"
	"slices"
	"strings"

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

// electUncleanIfEnabled holds unclean leader elections where they are enabled. It
// reads each topic's config from its znode, because this broker's copy may lag, or
// lack a topic that it does not host.
func (t *term) electUncleanIfEnabled(ctx context.Context) error {
	candidates := t.state.UncleanCandidates()
	var names []string
	for _, tp := range candidates {
		names = append(names, tp.Topic)
	}
	names = slices.Compact(names)
	nodes, err := t.readChildren(ctx, znode.TopicConfigsPath, names)
	allowed := map[string]bool{}
	for i, node := range nodes {
		allowed[names[i]] = t.uncleanElectionEnabled(node)
	}
	for _, tp := range candidates {
		if allowed[tp.Topic] {
			_ = t.state.ElectUnclean(tp, t.supportsLeaderRecovery()) // fails only for a topic queued for deletion
		}
	}
	return err
}

func (t *term) uncleanElectionEnabled(config znode.Node) bool {
	own, err := znode.DecodeConfig(config.Data)
	if err != nil {
		t.log.Error("holding no unclean election for a topic whose settings cannot be read", "path", config.Path, "error", err)
		return false
	}
	if value, set := own["unclean.leader.election.enable"]; set {
		return strings.EqualFold(strings.TrimSpace(value), "true")
	}
	defaults, err := t.options.Settings.ResolveTopic(nil)
	return err == nil && defaults.UncleanLeaderElection
}

// supportsLeaderRecovery reports whether every broker knows the leader recovery state.
func (c *Controller) supportsLeaderRecovery() bool {
	return c.settings().InterBrokerProtocol.AtLeast(3, 2)
}

package controller

import (
	"context"
	"errors"
	"slices"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// electOffline holds the elections that topics' settings allow for partitions without a leader.
func (t *term) electOffline(ctx context.Context) error {
	candidates := t.state.OfflineCandidates()
	policies, err := t.readPolicies(ctx, candidates)
	for _, tp := range candidates {
		if err == nil {
			_ = t.state.ElectOffline(tp, policies[tp.Topic]) // It is tried again when anything changes.
		}
	}
	return err
}

// readPolicies reads each topic's settings from its znode, because this broker's copy may
// lag, or lack a topic that it does not host.
func (t *term) readPolicies(ctx context.Context, partitions []topic.Partition) (map[string]core.ElectionPolicy, error) {
	var names []string
	for _, tp := range partitions {
		names = append(names, tp.Topic)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	nodes, err := t.readChildren(ctx, znode.TopicConfigsPath, names)
	policies := map[string]core.ElectionPolicy{}
	for i, node := range nodes {
		policies[names[i]] = t.policy(node)
	}
	return policies, err
}

// policy takes no risk for a topic whose settings cannot be read.
func (t *term) policy(config znode.Node) core.ElectionPolicy {
	policy := core.ElectionPolicy{Recovering: t.supportsLeaderRecovery()}
	stored, err := znode.DecodeConfig(config.Data)
	own := map[string]string{}
	for _, name := range []string{"unclean.leader.election.enable", "min.insync.replicas", "flush.messages", "flush.ms"} {
		if value, set := stored[name]; set {
			own[name] = value
		}
	}
	settings, invalid := t.options.Settings.ResolveTopic(own)
	if err = errors.Join(err, invalid); err != nil {
		t.log.Error("holding no unclean election for a topic whose settings cannot be read", "path", config.Path, "error", err)
		return policy
	}
	if policy.Unclean = settings.UncleanLeaderElection; settings.SyncAcks || settings.FlushMessages == 1 {
		policy.FlushedCopies = settings.MinInSyncReplicas
	}
	return policy
}

// supportsLeaderRecovery reports whether every broker knows the leader recovery state.
func (c *Controller) supportsLeaderRecovery() bool {
	return c.settings().InterBrokerProtocol.AtLeast(3, 2)
}

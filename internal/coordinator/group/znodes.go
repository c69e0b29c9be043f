package group

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// commitToZnodes serves OffsetCommit version 0, which predates the coordinator:
// any broker stores the bare offsets in the tree.
func (c *Coordinator) commitToZnodes(ctx context.Context, groupID string, all rows) {
	ctx, cancel := c.inTime(ctx)
	defer cancel()
	c.visitZnodes(ctx, groupID, all, func(session znode.Session, path string, r *row) error {
		set := znode.Set(path, strconv.AppendInt(nil, r.offset.value, 10), znode.AnyVersion)
		_, err := session.Multi(ctx, set)
		if !errors.Is(err, znode.ErrNoNode) {
			return err
		}
		if err := znode.EnsurePath(ctx, session, path); err != nil {
			return err
		}
		_, err = session.Multi(ctx, set)
		return err
	})
}

// fetchFromZnodes serves OffsetFetch version 0.
func (c *Coordinator) fetchFromZnodes(ctx context.Context, groupID string, all rows) {
	c.visitZnodes(ctx, groupID, all, func(session znode.Session, path string, r *row) error {
		node, err := znode.Lookup(ctx, session, path)
		if err != nil {
			return err
		}
		if len(node.Data) == 0 {
			r.refusal = kerr.UnknownTopicOrPartition
			return nil
		}
		value, err := strconv.ParseInt(string(node.Data), 10, 64)
		if err == nil {
			r.offset.value = value
		}
		return err
	})
}

// visitZnodes calls visit for each accepted row, and refuses those that it fails.
func (c *Coordinator) visitZnodes(ctx context.Context, groupID string, all rows, visit func(znode.Session, string, *row) error) {
	session := c.opts.Session()
	if session == nil {
		all.conclude(kerr.CoordinatorNotAvailable)
		return
	}
	for r := range all.accepted {
		path := offsetPath(groupID, r.partition)
		err := znode.ValidatePath(path)
		if err == nil {
			err = visit(session, path, r)
		}
		switch {
		case err == nil:
		case errors.Is(err, znode.ErrBadPath):
			r.refusal = kerr.InvalidGroupID
		case ctx.Err() != nil, errors.Is(err, znode.ErrSessionEnded), errors.Is(err, znode.ErrUnknownOutcome):
			r.refusal = kerr.CoordinatorNotAvailable
		default:
			c.opts.Logger.Warn("cannot use an offset's znode", "path", path, "error", err)
			r.refusal = kerr.UnknownServerError
		}
	}
}

// offsetPath lets a group's id contain slashes, as Kafka does. ValidatePath
// refuses "..", so no id leads out of /consumers.
func offsetPath(groupID string, tp topic.Partition) string {
	return fmt.Sprintf("/consumers/%s/offsets/%s/%d", groupID, tp.Topic, tp.Index)
}

package zksource

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/kafka/topic"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// ConsumerOffsets keeps the offsets of OffsetCommit version 0 under /consumers.
type ConsumerOffsets struct {
	Session func() znode.Session
	Logger  *slog.Logger
}

// Commit stores an offset.
func (c ConsumerOffsets) Commit(ctx context.Context, groupID string, tp topic.Partition, offset int64) *kerr.Error {
	session, path := c.Session(), offsetPath(groupID, tp)
	set := znode.Set(path, strconv.AppendInt(nil, offset, 10), znode.AnyVersion)
	_, err := session.Multi(ctx, set)
	if errors.Is(err, znode.ErrNoNode) {
		if err = znode.EnsurePath(ctx, session, path); err == nil {
			_, err = session.Multi(ctx, set)
		}
	}
	return c.apiError(ctx, path, err)
}

// Fetch returns a stored offset.
func (c ConsumerOffsets) Fetch(ctx context.Context, groupID string, tp topic.Partition) (int64, *kerr.Error) {
	path := offsetPath(groupID, tp)
	node, err := znode.Lookup(ctx, c.Session(), path)
	if err != nil {
		return 0, c.apiError(ctx, path, err)
	}
	if len(node.Data) == 0 {
		return 0, kerr.UnknownTopicOrPartition
	}
	offset, err := strconv.ParseInt(string(node.Data), 10, 64)
	return offset, c.apiError(ctx, path, err)
}

func (c ConsumerOffsets) apiError(ctx context.Context, path string, err error) *kerr.Error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, znode.ErrBadPath):
		return kerr.InvalidGroupID
	case ctx.Err() != nil, errors.Is(err, znode.ErrSessionEnded), errors.Is(err, znode.ErrUnknownOutcome):
		return kerr.CoordinatorNotAvailable
	}
	c.Logger.Warn("cannot use an offset's znode", "path", path, "error", err)
	return kerr.UnknownServerError
}

// offsetPath lets a group's id contain slashes, as Kafka does. The store refuses
// a path with "..", so no id leads out of /consumers.
func offsetPath(groupID string, tp topic.Partition) string {
	return fmt.Sprintf("/consumers/%s/offsets/%s/%d", groupID, tp.Topic, tp.Index)
}

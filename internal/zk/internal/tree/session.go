package tree

import (
	"bytes"
	"context"
	"fmt"

	"github.com/klamm-mq/klamm/internal/zk/internal/watch"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Session implements znode.Session.
type Session struct {
	tree     *Tree
	id       int64
	ctx      context.Context // ends with the session
	cancel   context.CancelFunc
	watchers watch.Table
}

// ID implements znode.Session.
func (s *Session) ID() int64 { return s.id }

// Get implements znode.Session.
func (s *Session) Get(ctx context.Context, path string) ([]byte, znode.Stat, error) {
	if err := s.checkCall(ctx, path); err != nil {
		return nil, znode.Stat{}, err
	}
	node := s.tree.get(path)
	if node == nil {
		return nil, znode.Stat{}, fmt.Errorf("%s: %w", path, znode.ErrNoNode)
	}
	return bytes.Clone(node.Data), node.Stat, nil
}

// Children implements znode.Session.
func (s *Session) Children(ctx context.Context, path string) ([]string, error) {
	if err := s.checkCall(ctx, path); err != nil {
		return nil, err
	}
	names, exists := s.tree.list(path)
	if !exists {
		return nil, fmt.Errorf("%s: %w", path, znode.ErrNoNode)
	}
	return names, nil
}

// Multi implements znode.Session.
func (s *Session) Multi(ctx context.Context, ops ...znode.Op) ([]znode.Result, error) {
	if err := s.checkCall(ctx, "/"); err != nil {
		return nil, err
	}
	if err := znode.ValidateMulti(ops); err != nil {
		return nil, err
	}
	results, fired, err := s.tree.write(s, ops)
	s.tree.notify(fired)
	return results, err
}

// Sync implements znode.Session. There is one copy of the tree, so reads are never stale.
func (s *Session) Sync(ctx context.Context) error { return s.checkCall(ctx, "/") }

// Watch implements znode.Session.
func (s *Session) Watch(ctx context.Context, path string, kind znode.WatchKind, notify func()) error {
	if err := s.checkCall(ctx, path); err != nil {
		return err
	}
	s.watchers.Add(ctx, watch.Key{Path: path, Kind: kind}, notify)
	return nil
}

// NotifyAll calls every watcher, as a reconnection to ZooKeeper does.
func (s *Session) NotifyAll() { s.watchers.Notify(s.watchers.Keys()...) }

// Done implements znode.Session.
func (s *Session) Done() <-chan struct{} { return s.ctx.Done() }

// Close implements znode.Session.
func (s *Session) Close() error {
	s.watchers.Close()
	s.tree.notify(s.tree.remove(s))
	return nil
}

func (s *Session) checkCall(ctx context.Context, path string) error {
	if s.ctx.Err() != nil {
		return znode.ErrSessionEnded
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return znode.ValidatePath(path)
}

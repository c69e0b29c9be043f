package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// maxRequestBytes is a server's default jute.maxbuffer, less the header. Above it the
// server closes the connection, which would look like a retriable error.
const maxRequestBytes = 0xfffff - 64

// Get implements znode.Session.
func (s *session) Get(ctx context.Context, path string) ([]byte, znode.Stat, error) {
	var data []byte
	var stat *zk.Stat
	err := s.read(ctx, path, func(full string) (err error) {
		data, stat, err = s.conn.Get(full)
		return err
	})
	if err != nil {
		return nil, znode.Stat{}, ignoreMissingChroot(path, err)
	}
	return data, statOf(stat), nil
}

// Children implements znode.Session.
func (s *session) Children(ctx context.Context, path string) ([]string, error) {
	var names []string
	err := s.read(ctx, path, func(full string) (err error) {
		names, _, err = s.conn.Children(full)
		return err
	})
	if err != nil {
		return nil, ignoreMissingChroot(path, err)
	}
	slices.Sort(names)
	return names, nil
}

// ignoreMissingChroot shows a chroot that is yet to be created as an empty root.
func ignoreMissingChroot(path string, err error) error {
	if path == "/" && errors.Is(err, znode.ErrNoNode) {
		return nil
	}
	return err
}

// Sync implements znode.Session. It also waits for this session's abandoned writes, so
// that a later read shows whether they were applied.
func (s *session) Sync(ctx context.Context) error {
	s.mu.Lock()
	abandoned := slices.Clone(s.abandoned)
	s.mu.Unlock()
	for _, done := range abandoned {
		if err := s.await(ctx, done); err != nil {
			return err
		}
	}
	return s.read(ctx, "/", func(full string) error {
		_, err := s.conn.Sync(full)
		return err
	})
}

func (s *session) read(ctx context.Context, path string, call func(full string) error) error {
	full, err := s.fullPath(path)
	if err != nil {
		return err
	}
	if err := s.retry(ctx, func() error { return call(full) }); err != nil {
		return fmt.Errorf("%s: %w", path, s.translate(err))
	}
	return nil
}

// fullPath validates path, and returns it with the chroot.
func (s *session) fullPath(path string) (string, error) {
	full := s.store.chroot.add(path)
	if len(full) > maxRequestBytes {
		return "", fmt.Errorf("a path of %d bytes is %w", len(full), znode.ErrTooLarge)
	}
	return full, znode.ValidatePath(path)
}

// Multi implements znode.Session.
func (s *session) Multi(ctx context.Context, ops ...znode.Op) ([]znode.Result, error) {
	if err := znode.ValidateMulti(ops); err != nil {
		return nil, err
	}
	requests, size := make([]any, len(ops)), 0
	for i, op := range ops {
		requests[i] = s.request(op)
		size += op.Size() + len(s.store.chroot)
	}
	if size > maxRequestBytes {
		return nil, fmt.Errorf("a write of %d bytes, chroot included, is %w", size, znode.ErrTooLarge)
	}
	if err := s.ensureChroot(ctx); err != nil {
		return nil, err
	}
	responses, err := s.write(ctx, requests)
	// Operations before the failed one show no error, and those after it a meaningless one.
	if i := slices.IndexFunc(responses, func(a zk.MultiResponse) bool { return a.Error != nil }); i >= 0 && i < len(ops) {
		return nil, &znode.OpError{Index: i, Path: ops[i].Path, Err: s.translate(responses[i].Error)}
	}
	if err != nil {
		return nil, s.translate(err)
	}
	if len(responses) != len(ops) {
		return nil, fmt.Errorf("ZooKeeper gave %d results for %d operations", len(responses), len(ops))
	}
	results := make([]znode.Result, len(ops))
	for i, response := range responses {
		if response.String != "" {
			results[i].Path = s.store.chroot.strip(response.String)
		}
		if response.Stat != nil {
			results[i].Stat = statOf(response.Stat)
		}
	}
	return results, nil
}

// write sends requests at most once.
func (s *session) write(ctx context.Context, requests []any) ([]zk.MultiResponse, error) {
	for {
		var responses []zk.MultiResponse
		var callErr error
		done, err := s.start(ctx, func() { responses, callErr = s.conn.Multi(requests...) })
		if err != nil {
			return nil, err
		}
		if err := s.await(ctx, done); err != nil {
			s.abandon(done)
			return nil, fmt.Errorf("%w: %w", znode.ErrUnknownOutcome, err)
		}
		switch {
		case errors.Is(callErr, zk.ErrNoServer): // it never left the queue
		case !s.handleConnectionLoss(callErr):
			return responses, callErr
		case s.ctx.Err() != nil:
			return nil, fmt.Errorf("%w: %w", znode.ErrUnknownOutcome, znode.ErrSessionEnded)
		default:
			return nil, fmt.Errorf("%w: the connection to ZooKeeper was lost", znode.ErrUnknownOutcome)
		}
	}
}

func (s *session) abandon(write <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.abandoned = append(slices.DeleteFunc(s.abandoned, isClosed), write)
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// request copies the data, since a write may outlive its caller's wait.
func (s *session) request(op znode.Op) any {
	path, data := s.store.chroot.add(op.Path), slices.Clone(op.Data)
	create := &zk.CreateRequest{Path: path, Data: data, Acl: s.store.options.Security.acl(op.Path)}
	switch op.Kind {
	case znode.OpCreate:
		return create
	case znode.OpCreateEphemeral:
		create.Flags = zk.FlagEphemeral
		return create
	case znode.OpCreateSequential:
		create.Path, create.Flags = string(s.store.chroot)+op.Path, zk.FlagSequence // "/" keeps its slash
		return create
	case znode.OpSet:
		return &zk.SetDataRequest{Path: path, Data: data, Version: op.Version}
	case znode.OpDelete:
		return &zk.DeleteRequest{Path: path, Version: op.Version}
	default:
		return &zk.CheckVersionRequest{Path: path, Version: op.Version}
	}
}

func (s *session) ensureChroot(ctx context.Context) error {
	root := string(s.store.chroot)
	if root == "" || s.hasChroot.Load() {
		return nil
	}
	if err := s.retry(ctx, func() error { return s.createWithParents(root) }); err != nil {
		return fmt.Errorf("cannot create the chroot %s: %w", root, s.translate(err))
	}
	s.hasChroot.Store(true)
	return nil
}

// createWithParents checks for the node first, since a parent's ACL may forbid creating it.
func (s *session) createWithParents(full string) error {
	if exists, _, err := s.conn.Exists(full); exists || err != nil {
		return err
	}
	if err := s.createWithParents(path.Dir(full)); err != nil {
		return err
	}
	if _, err := s.conn.Create(full, nil, zk.FlagPersistent, s.store.options.Security.acl("/")); !errors.Is(err, zk.ErrNodeExists) {
		return err
	}
	return nil
}

func statOf(stat *zk.Stat) znode.Stat {
	return znode.Stat{
		Version:        stat.Version,
		CreatedZxid:    stat.Czxid,
		ModifiedZxid:   stat.Mzxid,
		CreatedMillis:  stat.Ctime,
		EphemeralOwner: stat.EphemeralOwner,
	}
}

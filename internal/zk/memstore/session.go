package memstore

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// session wraps a session of the tree, and injects the store's faults.
type session struct {
	znode.Session
	store *Store
}

func (s *session) awaitConnection(ctx context.Context) error {
	return s.store.awaitConnection(ctx, s.ID(), s.Done())
}

func (s *session) Get(ctx context.Context, path string) ([]byte, znode.Stat, error) {
	if err := s.awaitConnection(ctx); err != nil {
		return nil, znode.Stat{}, err
	}
	return s.Session.Get(ctx, path)
}

func (s *session) Children(ctx context.Context, path string) ([]string, error) {
	if err := s.awaitConnection(ctx); err != nil {
		return nil, err
	}
	return s.Session.Children(ctx, path)
}

func (s *session) Sync(ctx context.Context) error {
	if err := s.awaitConnection(ctx); err != nil {
		return err
	}
	return s.Session.Sync(ctx)
}

func (s *session) Watch(ctx context.Context, path string, kind znode.WatchKind, notify func()) error {
	if err := s.awaitConnection(ctx); err != nil {
		return err
	}
	return s.Session.Watch(ctx, path, kind, func() {
		if s.store.reconnectSignal(s.ID()) == nil {
			notify()
		}
	})
}

func (s *session) Multi(ctx context.Context, ops ...znode.Op) ([]znode.Result, error) {
	if err := s.awaitConnection(ctx); err != nil {
		return nil, err
	}
	fault := s.store.faultOf(s.ID(), ops)
	if fault.Delay > 0 {
		select {
		case <-time.After(fault.Delay):
		case <-s.Done():
		case <-ctx.Done():
			return nil, fmt.Errorf("%w: %w", znode.ErrUnknownOutcome, ctx.Err())
		}
	}
	if fault.Err != nil {
		return nil, fault.Err
	}
	results, err := s.apply(ctx, ops)
	if fault.LoseResponse {
		return nil, znode.ErrUnknownOutcome
	}
	return results, err
}

func (s *session) apply(ctx context.Context, ops []znode.Op) ([]znode.Result, error) {
	s.store.applyMu.Lock()
	defer s.store.applyMu.Unlock()
	results, err := s.Session.Multi(ctx, ops...)
	if err == nil && s.store.observe != nil {
		s.store.observe(s.ID(), ops)
	}
	return results, err
}

package sim

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// session is one process's session with the store. While the process's gate is blocked
// it receives nothing, not even the session's expiry.
type session struct {
	znode.Session
	p     *process
	ended chan struct{}
	end   func()
}

func (p *process) Connect(ctx context.Context) (znode.Session, error) {
	if err := p.toStore.wait(ctx); err != nil {
		return nil, err
	}
	inner, err := p.c.store.Connect(ctx)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		inner.Close()
		return nil, znode.ErrSessionEnded
	}
	p.sessionID.Store(inner.ID())
	s := &session{Session: inner, p: p, ended: make(chan struct{})}
	s.end = sync.OnceFunc(func() { close(s.ended) })
	p.c.processes.Go(func() {
		select {
		case <-inner.Done():
			_ = p.toStore.wait(p.ctx) // either way the session is over
		case <-p.ctx.Done():
		}
		s.end()
	})
	return s, nil
}

func (p *process) Close() error { return nil }

func (s *session) Done() <-chan struct{} { return s.ended }

// Close does not reach the store from a crashed process, and waits for a blocked gate to
// open.
func (s *session) Close() error {
	s.end()
	s.p.toStore.whenOpen(func() {
		if s.p.ctx.Err() == nil {
			s.Session.Close()
		}
	})
	return nil
}

func (s *session) awaitReachable(ctx context.Context) error {
	if err := s.p.toStore.wait(ctx); err != nil {
		return err
	}
	if s.p.ctx.Err() != nil {
		s.end()
	}
	select {
	case <-s.ended:
		return znode.ErrSessionEnded
	default:
		return nil
	}
}

// noteError closes Done before a call returns ErrSessionEnded, as every store does.
func (s *session) noteError(err error) error {
	if errors.Is(err, znode.ErrSessionEnded) {
		s.end()
	}
	return err
}

func (s *session) Get(ctx context.Context, path string) ([]byte, znode.Stat, error) {
	if err := s.awaitReachable(ctx); err != nil {
		return nil, znode.Stat{}, err
	}
	data, stat, err := s.Session.Get(ctx, path)
	return data, stat, s.noteError(err)
}

func (s *session) Children(ctx context.Context, path string) ([]string, error) {
	if err := s.awaitReachable(ctx); err != nil {
		return nil, err
	}
	names, err := s.Session.Children(ctx, path)
	return names, s.noteError(err)
}

func (s *session) Sync(ctx context.Context) error {
	if err := s.awaitReachable(ctx); err != nil {
		return err
	}
	return s.noteError(s.Session.Sync(ctx))
}

func (s *session) Watch(ctx context.Context, path string, kind znode.WatchKind, notify func()) error {
	if err := s.awaitReachable(ctx); err != nil {
		return err
	}
	return s.noteError(s.Session.Watch(ctx, path, kind, func() { s.p.toStore.whenOpen(notify) }))
}

// Multi cannot be cancelled once it is sent, even if the sender crashes.
func (s *session) Multi(ctx context.Context, ops ...znode.Op) ([]znode.Result, error) {
	if err := s.awaitReachable(ctx); err != nil {
		return nil, err
	}
	c := s.p.c
	time.Sleep(c.storeLatency + c.writeTriggers.fire(s.p, ops, beforeWrite))
	results, err := s.Session.Multi(context.WithoutCancel(ctx), ops...)
	if err == nil {
		if slices.ContainsFunc(ops, func(op znode.Op) bool { return op.Path == znode.BrokerGenerationsPath(s.p.m.id) }) {
			s.p.onPublished()
		}
		time.Sleep(c.writeTriggers.fire(s.p, ops, afterWrite))
	}
	if s.p.toStore.wait(ctx) != nil {
		return nil, znode.ErrUnknownOutcome
	}
	return results, s.noteError(err)
}

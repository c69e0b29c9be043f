// Package memstore is a znode store in memory for tests: the embedded store's
// tree with many sessions, and with ZooKeeper's faults on demand. It starts no
// goroutines, and waits only on channels and timers, so it suits testing/synctest.
//
// Store.mu is a leaf lock. Store.applyMu is held around a write and its Observer.
package memstore

import (
	"context"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/internal/tree"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Fault is the failure to inject into one Multi. The zero Fault injects none.
type Fault struct {
	// Delay holds the write back before it is applied.
	Delay time.Duration
	// Err is returned in place of applying the write. With
	// znode.ErrUnknownOutcome, this is a request lost on its way.
	Err error
	// LoseResponse applies the write, and returns znode.ErrUnknownOutcome.
	LoseResponse bool
}

// Interceptor chooses the fault of each Multi. It runs on the writer's
// goroutine with no lock held, so it may block, or call the Store.
type Interceptor func(sessionID int64, ops []znode.Op) Fault

// Observer is shown each write that was applied, before the next one is. It must
// neither block nor write.
type Observer func(sessionID int64, ops []znode.Op)

// allSessions is the key in Store.disconnected for every session, present and future.
const allSessions = 0

// Store implements znode.Store.
type Store struct {
	tree *tree.Tree

	applyMu sync.Mutex
	observe Observer

	mu           sync.Mutex
	intercept    Interceptor
	disconnected map[int64]chan struct{} // by session; closed when healed
}

// New returns an empty store.
func New() *Store {
	return &Store{tree: tree.New(nil), disconnected: make(map[int64]chan struct{})}
}

// Connect implements znode.Store.
func (s *Store) Connect(ctx context.Context) (znode.Session, error) {
	if err := s.awaitConnection(ctx, allSessions, nil); err != nil {
		return nil, err
	}
	inner, err := s.tree.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &session{Session: inner, store: s}, nil
}

// Close implements znode.Store.
func (s *Store) Close() error { return s.tree.Close() }

// Sessions returns the ids of the live sessions, oldest first.
func (s *Store) Sessions() []int64 {
	var ids []int64
	for _, session := range s.tree.Sessions() {
		ids = append(ids, session.ID())
	}
	return ids
}

// Expire ends a session and removes its ephemeral nodes.
func (s *Store) Expire(sessionID int64) {
	for _, session := range s.tree.Sessions() {
		if session.ID() == sessionID {
			_ = session.Close() // cannot fail
		}
	}
}

// Backup takes a snapshot, as ZooKeeper does. Restoring it ends every session.
func (s *Store) Backup() (restore func()) { return s.tree.Backup() }

// Intercept replaces the interceptor; nil removes it.
func (s *Store) Intercept(intercept Interceptor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

// Observe replaces the observer; nil removes it.
func (s *Store) Observe(observe Observer) {
	s.applyMu.Lock()
	defer s.applyMu.Unlock()
	s.observe = observe
}

// Disconnect cuts one session off from the store until heal is called: its calls block
// and its watches do not fire. It does not expire by itself.
func (s *Store) Disconnect(sessionID int64) (heal func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	healed := s.disconnected[sessionID]
	if healed == nil {
		healed = make(chan struct{})
		s.disconnected[sessionID] = healed
	}
	return func() { s.heal(sessionID, healed) }
}

// Outage disconnects every session, and blocks Connect, until heal is called.
func (s *Store) Outage() (heal func()) { return s.Disconnect(allSessions) }

func (s *Store) heal(sessionID int64, healed chan struct{}) {
	s.mu.Lock()
	if s.disconnected[sessionID] == healed {
		delete(s.disconnected, sessionID)
		close(healed)
	}
	s.mu.Unlock()
	for _, session := range s.tree.Sessions() {
		if sessionID == allSessions || sessionID == session.ID() {
			session.NotifyAll()
		}
	}
}

// reconnectSignal returns a channel to wait on while the session cannot reach the store, or nil.
func (s *Store) reconnectSignal(sessionID int64) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if healed := s.disconnected[allSessions]; healed != nil {
		return healed
	}
	return s.disconnected[sessionID]
}

func (s *Store) awaitConnection(ctx context.Context, sessionID int64, ended <-chan struct{}) error {
	for healed := s.reconnectSignal(sessionID); healed != nil; healed = s.reconnectSignal(sessionID) {
		select {
		case <-healed:
		case <-ended:
			return znode.ErrSessionEnded
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *Store) faultOf(sessionID int64, ops []znode.Op) Fault {
	s.mu.Lock()
	intercept := s.intercept
	s.mu.Unlock()
	if intercept == nil {
		return Fault{}
	}
	return intercept(sessionID, ops)
}

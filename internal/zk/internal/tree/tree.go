// Package tree is a tree of znodes in memory, with ZooKeeper's rules for
// writes, sessions and watches. The embedded store and the store for tests are
// both built on it.
//
// Lock order: Tree.writeMu, then Tree.mu. A write is staged and persisted
// under the first alone, so reads never wait for a disk. Watchers are called
// with neither held.
package tree

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/internal/watch"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Node is one znode.
type Node struct {
	Data []byte
	Stat znode.Stat
	// ChildrenCreated numbers the next sequential child.
	ChildrenCreated int32
}

// Change puts Node at Path or, if Node is nil, removes what is there.
type Change struct {
	Path string
	Node *Node
}

// Persist is given each write's zxid and its changes to the nodes that outlive
// a session, which may be none. It runs before anyone can see the write, one
// call at a time, and an error fails the write.
type Persist func(zxid int64, changes []Change) error

// Tree implements znode.Store.
type Tree struct {
	persist Persist

	// Whoever changes the fields below holds both locks; either allows reading.
	writeMu     sync.Mutex
	mu          sync.RWMutex
	nodes       map[string]*Node // a Node in here never changes
	children    map[string]map[string]struct{}
	sessions    []*Session
	zxid        int64
	lastSession int64
	closed      bool
}

var errClosed = errors.New("the metadata store is closed")

// New returns a tree that has only its root. Persist may be nil.
func New(persist Persist) *Tree {
	return &Tree{
		persist:  persist,
		nodes:    map[string]*Node{"/": {}},
		children: make(map[string]map[string]struct{}),
	}
}

// Restore returns a tree of nodes, parents first, whose next write follows zxid.
func Restore(nodes []Change, zxid int64, persist Persist) (*Tree, error) {
	t := New(persist)
	t.zxid = zxid
	for _, change := range nodes {
		if err := znode.ValidatePath(change.Path); err != nil {
			return nil, err
		}
		if t.nodes[path.Dir(change.Path)] == nil {
			return nil, fmt.Errorf("znode %s has no parent", change.Path)
		}
		t.put(change.Path, change.Node)
	}
	return t, nil
}

// Connect implements znode.Store.
func (t *Tree) Connect(ctx context.Context) (znode.Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, errClosed
	}
	t.lastSession++
	s := &Session{tree: t, id: t.lastSession}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	t.sessions = append(t.sessions, s)
	return s, nil
}

// Close ends every session. Persist is not called after it returns.
func (t *Tree) Close() error {
	t.writeMu.Lock()
	t.closed = true
	t.writeMu.Unlock()
	for _, s := range t.Sessions() {
		_ = s.Close() // cannot fail
	}
	return nil
}

// Sessions returns the live sessions, oldest first.
func (t *Tree) Sessions() []*Session {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Clone(t.sessions)
}

// write applies ops for s, and returns the watches to fire.
func (t *Tree) write(s *Session, ops []znode.Op) ([]znode.Result, []watch.Key, error) {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	if s.ctx.Err() != nil {
		return nil, nil, znode.ErrSessionEnded
	}
	// A failed write consumes its zxid too, because it may still have reached the disk.
	t.zxid++
	tx := newTransaction(t, znode.Stat{CreatedZxid: t.zxid, ModifiedZxid: t.zxid, CreatedMillis: time.Now().UnixMilli(), EphemeralOwner: s.id})
	results := make([]znode.Result, len(ops))
	for i, op := range ops {
		var err error
		if results[i], err = tx.add(op); err != nil {
			return nil, nil, &znode.OpError{Index: i, Path: op.Path, Err: err}
		}
	}
	if t.persist != nil && len(tx.staged) > 0 {
		if err := t.persist(t.zxid, tx.durableChanges()); err != nil {
			return nil, nil, err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, node := range tx.staged {
		t.put(name, node)
	}
	return results, tx.fired, nil
}

// remove ends a session, deletes its ephemeral nodes, and returns the watches to fire.
func (t *Tree) remove(s *Session) (fired []watch.Key) {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil
	}
	s.cancel()
	t.sessions = slices.DeleteFunc(t.sessions, func(other *Session) bool { return other == s })
	var owned []string
	for name, node := range t.nodes {
		if node.Stat.EphemeralOwner == s.id {
			owned = append(owned, name)
		}
	}
	slices.Sort(owned)
	for _, name := range owned {
		t.put(name, nil)
		fired = append(fired, existenceKeys(name)...)
	}
	return fired
}

func (t *Tree) notify(fired []watch.Key) {
	for _, s := range t.Sessions() {
		s.watchers.Notify(fired...)
	}
}

// put stores node at name, or removes it if node is nil.
func (t *Tree) put(name string, node *Node) {
	parent, base := path.Dir(name), path.Base(name)
	if node == nil {
		delete(t.nodes, name)
		delete(t.children[parent], base)
		if len(t.children[parent]) == 0 {
			delete(t.children, parent)
		}
		return
	}
	t.nodes[name] = node
	if name == "/" {
		return
	}
	if t.children[parent] == nil {
		t.children[parent] = make(map[string]struct{})
	}
	t.children[parent][base] = struct{}{}
}

func (t *Tree) get(name string) *Node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.nodes[name]
}

func (t *Tree) list(name string) (names []string, exists bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Sorted(maps.Keys(t.children[name])), t.nodes[name] != nil
}

package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/internal/zk/internal/watch"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

const (
	concurrentRenewals = 64
	// renewalBackoff is the delay before retrying a watch that the server rejected.
	renewalBackoff = 5 * time.Second
	// watchIfPresent is a data watch that the server sets only if the node exists.
	watchIfPresent znode.WatchKind = -1
)

// watches builds persistent watches from ZooKeeper's, which fire once and cannot be
// removed. One that has fired is registered again before its watchers are notified, so
// their reads see whatever changed in between. A lost connection fires all of them.
// Paths here include the chroot.
type watches struct {
	session  *session
	watchers watch.Table
	wake     wake.Signal

	mu sync.Mutex
	// registered has the server's watches, shared by all watchers of a path.
	registered map[watch.Key]*serverWatch
	stale      map[watch.Key]struct{}
	// absent has, by parent, the data watches that wait for a change to its children.
	absent map[string]map[watch.Key]struct{}
}

// serverWatch is a request to register a watch and, once done is closed, its result.
type serverWatch struct {
	done   chan struct{}
	exists bool
	err    error
}

func newWatches(s *session) *watches {
	return &watches{
		session:    s,
		wake:       wake.NewSignal(),
		registered: make(map[watch.Key]*serverWatch),
		stale:      make(map[watch.Key]struct{}),
		absent:     make(map[string]map[watch.Key]struct{}),
	}
}

// Watch implements znode.Session.
func (s *session) Watch(ctx context.Context, path string, kind znode.WatchKind, notify func()) error {
	full, err := s.fullPath(path)
	if err != nil {
		return err
	}
	key := watch.Key{Path: full, Kind: kind}
	remove := s.watches.watchers.Add(ctx, key, notify)
	if err := s.watches.arm(ctx, key); err != nil {
		remove()
		return fmt.Errorf("%s: %w", path, s.translate(err))
	}
	return nil
}

// arm returns once the server will report the next change to key.
func (w *watches) arm(ctx context.Context, key watch.Key) error {
	for {
		exists, err := w.register(ctx, key)
		if err != nil || exists || key.Kind == znode.WatchData {
			return err
		}
		// Only a data watch can wait for a node to be created.
		if exists, err = w.register(ctx, watch.Key{Path: key.Path, Kind: znode.WatchData}); err != nil || !exists {
			return err
		}
	}
}

// rearm is arm for a watch that has fired, perhaps because its node was deleted. An
// exists watch on a deleted node would stay, here and in the server, until the session
// ends: one for every topic ever deleted. So it watches the parent's children instead.
func (w *watches) rearm(ctx context.Context, key watch.Key) error {
	if key.Kind != znode.WatchData {
		return w.arm(ctx, key)
	}
	ifPresent, parent := watch.Key{Path: key.Path, Kind: watchIfPresent}, path.Dir(key.Path)
	armed, err := w.register(ctx, ifPresent)
	if err == nil && !armed {
		w.addAbsent(parent, key)
		if armed, err = w.register(ctx, watch.Key{Path: parent, Kind: znode.WatchChildren}); armed {
			_, err = w.register(ctx, ifPresent) // it may have been recreated meanwhile
		}
	}
	if err != nil || !armed {
		return w.arm(ctx, key) // an exists watch needs neither a parent nor read permission
	}
	return nil
}

func (w *watches) addAbsent(parent string, key watch.Key) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.absent[parent] == nil {
		w.absent[parent] = make(map[watch.Key]struct{})
	}
	w.absent[parent][key] = struct{}{}
}

// register sets one watch on the server, unless it is already set or in flight. It
// reports whether the node exists.
func (w *watches) register(ctx context.Context, key watch.Key) (bool, error) {
	var request *serverWatch
	err := w.session.retry(ctx, func() error {
		var mine bool
		if request, mine = w.claim(key); mine {
			w.send(key, request)
		}
		<-request.done
		return request.err
	})
	return err == nil && request.exists, err
}

func (w *watches) claim(key watch.Key) (request *serverWatch, mine bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if request = w.registered[key]; request != nil {
		return request, false
	}
	w.registered[key] = &serverWatch{done: make(chan struct{})}
	return w.registered[key], true
}

func (w *watches) send(key watch.Key, request *serverWatch) {
	defer close(request.done)
	var err error
	conn, marked := w.session.conn, key.Path+watchSuffix
	switch key.Kind {
	case znode.WatchData:
		request.exists, _, err = conn.Exists(marked)
	case watchIfPresent:
		_, _, err = conn.Get(marked)
		request.exists = err == nil
	default:
		_, _, err = conn.Children(marked)
		request.exists = err == nil
	}
	if !errors.Is(err, zk.ErrNoNode) {
		request.err = err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil && w.registered[key] == request {
		delete(w.registered, key)
	}
}

// onDisconnect marks every watch as fired: the server drops them with the connection.
func (w *watches) onDisconnect() {
	w.mu.Lock()
	registered := slices.Collect(maps.Keys(w.registered))
	w.mu.Unlock()
	for _, key := range registered {
		w.onEvent(zk.Event{Type: zk.EventNodeDeleted, Path: key.Path})
	}
}

// onEvent records that a watch has fired, and so is no longer set on the server.
func (w *watches) onEvent(event zk.Event) {
	data := watch.Key{Path: event.Path, Kind: znode.WatchData}
	ifPresent := watch.Key{Path: event.Path, Kind: watchIfPresent}
	children := watch.Key{Path: event.Path, Kind: znode.WatchChildren}
	switch event.Type {
	case zk.EventNodeDataChanged:
		w.markStale([]watch.Key{data, ifPresent}, data)
	case zk.EventNodeChildrenChanged:
		w.markStale([]watch.Key{children}, children)
	case zk.EventNodeCreated:
		w.markStale([]watch.Key{data}, data, children)
	default:
		w.markStale([]watch.Key{data, ifPresent, children}, data, children)
	}
}

func (w *watches) markStale(triggered []watch.Key, keys ...watch.Key) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range triggered {
		delete(w.registered, key)
		if key.Kind == znode.WatchChildren {
			keys = slices.AppendSeq(keys, maps.Keys(w.absent[key.Path]))
			delete(w.absent, key.Path)
		}
	}
	for _, key := range keys {
		w.stale[key] = struct{}{}
	}
	w.wake.Send()
}

func (w *watches) takeStale() []watch.Key {
	w.mu.Lock()
	defer w.mu.Unlock()
	keys := slices.Collect(maps.Keys(w.stale))
	clear(w.stale)
	return keys
}

// run renews and reports stale watches until the session ends.
func (w *watches) run() {
	defer w.watchers.Close()
	var failed []watch.Key
	var retry <-chan time.Time
	for {
		select {
		case <-w.wake:
			if failed = append(failed, w.renew(w.takeStale())...); len(failed) > 0 && retry == nil {
				retry = time.After(renewalBackoff)
			}
		case <-retry:
			w.markStale(nil, failed...)
			failed, retry = nil, nil
		case <-w.session.Done():
			return
		}
	}
}

// renew sets each watch again and reports it. It returns those that the server refused.
func (w *watches) renew(keys []watch.Key) (failed []watch.Key) {
	s := w.session
	keys = slices.DeleteFunc(keys, func(key watch.Key) bool { return !w.watchers.Watched(key) })
	errs := make([]error, len(keys))
	var group errgroup.Group
	group.SetLimit(concurrentRenewals)
	for i, key := range keys {
		group.Go(func() error {
			errs[i] = w.rearm(s.ctx, key)
			return nil
		})
	}
	_ = group.Wait() // each error is in errs
	if s.ctx.Err() != nil {
		return nil
	}
	for i, err := range errs {
		if err != nil {
			s.log.Error("cannot watch a znode; trying again", "path", keys[i].Path, "error", s.translate(err))
			failed = append(failed, keys[i])
		}
	}
	w.watchers.Notify(keys...)
	return failed
}

// Package watch keeps the watchers of one session. Table.mu is a leaf lock:
// watchers are called without it.
package watch

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Key identifies a watch.
type Key struct {
	Path string
	Kind znode.WatchKind
}

type watcher struct {
	ctx    context.Context
	notify func()
	stop   func() bool
}

// Table maps keys to their watchers. The zero Table is ready for use.
type Table struct {
	mu     sync.Mutex
	closed bool
	// Each slice is replaced rather than changed, so Notify can walk it unlocked.
	watchers map[Key][]*watcher
}

// Add registers notify until ctx ends, the table closes or remove is called.
func (t *Table) Add(ctx context.Context, key Key, notify func()) (remove func()) {
	w := &watcher{ctx: ctx, notify: notify}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return func() {}
	}
	if t.watchers == nil {
		t.watchers = make(map[Key][]*watcher)
	}
	remove = func() { t.remove(key, w) }
	w.stop = context.AfterFunc(ctx, remove)
	t.watchers[key] = append(slices.Clip(t.watchers[key]), w)
	return remove
}

func (t *Table) remove(key Key, removed *watcher) {
	t.mu.Lock()
	defer t.mu.Unlock()
	removed.stop()
	rest := slices.DeleteFunc(slices.Clone(t.watchers[key]), func(w *watcher) bool { return w == removed })
	if len(rest) == 0 {
		delete(t.watchers, key)
	} else {
		t.watchers[key] = rest
	}
}

// Watched reports whether key has a watcher.
func (t *Table) Watched(key Key) bool { return len(t.watchersOf(key)) > 0 }

// Keys returns the keys that have watchers.
func (t *Table) Keys() []Key {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.watchers))
}

// Notify calls the watchers of each key.
func (t *Table) Notify(keys ...Key) {
	for _, key := range keys {
		for _, w := range t.watchersOf(key) {
			if w.ctx.Err() == nil {
				w.notify()
			}
		}
	}
}

func (t *Table) watchersOf(key Key) []*watcher {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.watchers[key]
}

// Close drops every watcher, and ignores later ones.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, watchers := range t.watchers {
		for _, w := range watchers {
			w.stop()
		}
	}
	t.closed, t.watchers = true, nil
}

// Package storetest holds the contract that every znode store must meet, and
// helpers for tests that use one. It takes no locks.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Run checks the contract. Each case gets an empty store from open, and closes it.
func Run(t *testing.T, open func(t *testing.T) znode.Store) {
	for _, c := range []struct {
		name string
		run  func(*testing.T, znode.Store)
	}{
		{"an empty store has only its root", emptyStore},
		{"null data differs from empty", nullData},
		{"data is copied in and out", dataIsCopied},
		{"stats count versions and zxids", stats},
		{"children are sorted", sortedChildren},
		{"sequential names never repeat", sequentialNames},
		{"a failed write names its operation and changes nothing", failedOps},
		{"operations see earlier ones of their write", opsSeeEarlierOps},
		{"the largest write fits and a larger one is refused", sizeLimit},
		{"ephemeral nodes go with their session", ephemerals},
		{"an ended session does nothing", endedSession},
		{"an ended context does nothing", endedContext},
		{"closing the store ends its sessions", closedStore},
		{"conditional writes exclude each other", conditionalWrites},
		{"watches report every kind of change", watchedChanges},
		{"a watcher never misses the last change", lastChange},
		{"a cancelled watch is silent", cancelledWatch},
		{"paths are ensured and trees deleted", treeOperations},
	} {
		t.Run(c.name, func(t *testing.T) {
			store := open(t)
			t.Cleanup(func() { Must(t, store.Close()) })
			c.run(t, store)
		})
	}
}

func wantError(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantChildren(t *testing.T, s znode.Session, path string, want ...string) {
	t.Helper()
	if got, err := s.Children(t.Context(), path); err != nil || !slices.Equal(got, want) {
		t.Errorf("children of %s = %q, %v; want %q", path, got, err, want)
	}
}

// callEach makes each of a session's calls on path.
func callEach(ctx context.Context, s znode.Session, path string) map[string]error {
	errs := make(map[string]error)
	_, _, errs["Get"] = s.Get(ctx, path)
	_, errs["Children"] = s.Children(ctx, path)
	_, errs["Multi"] = s.Multi(ctx, znode.Create(path, nil))
	errs["Watch"] = s.Watch(ctx, path, znode.WatchData, func() {})
	return errs
}

func emptyStore(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	if !Read(t, s, "/").Exists || Read(t, s, "/a").Exists {
		t.Error("want the root, and nothing else")
	}
	wantChildren(t, s, "/")
	_, err := s.Children(t.Context(), "/a")
	wantError(t, "Children", err, znode.ErrNoNode)
	if results := Write(t, s); len(results) != 0 {
		t.Errorf("an empty write returned %v", results)
	}
	for _, path := range []string{"", "a", "/a/", "//a", "/a/../b", "/.", "/a\x00", "/\xff", "/😀"} {
		for call, err := range callEach(t.Context(), s, path) {
			wantError(t, fmt.Sprintf("%s(%q)", call, path), err, znode.ErrBadPath)
		}
	}
}

func nullData(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	Write(t, s, znode.Create("/null", nil), znode.Create("/empty", []byte{}),
		znode.Create("/nulled", []byte("x")), znode.Set("/nulled", nil, 0))
	for path, null := range map[string]bool{"/null": true, "/empty": false, "/nulled": true} {
		if data := Read(t, s, path).Data; len(data) != 0 || (data == nil) != null {
			t.Errorf("%s has %#v", path, data)
		}
	}
}

func dataIsCopied(t *testing.T, store znode.Store) {
	s, data := Connect(t, store), []byte("kept")
	Write(t, s, znode.Create("/a", data))
	clear(data)
	clear(Read(t, s, "/a").Data)
	if got := Read(t, s, "/a").Data; string(got) != "kept" {
		t.Errorf("the data became %q", got)
	}
}

func stats(t *testing.T, store znode.Store) {
	s, before := Connect(t, store), time.Now().UnixMilli()
	results := Write(t, s, znode.Create("/a", nil), znode.Set("/a", []byte("1"), 0))
	a := Read(t, s, "/a").Stat
	if results[0].Path != "/a" || results[1].Stat != a || a.Version != 1 || a.EphemeralOwner != 0 || a.CreatedZxid <= 0 || a.ModifiedZxid != a.CreatedZxid {
		t.Errorf("results %+v, then stat %+v", results, a)
	}
	if a.CreatedMillis < before || a.CreatedMillis > time.Now().UnixMilli() {
		t.Errorf("created at %d, after a start at %d", a.CreatedMillis, before)
	}
	Write(t, s, znode.Set("/a", nil, znode.AnyVersion), znode.Create("/a/b", nil))
	b := Read(t, s, "/a/b").Stat
	a.Version, a.ModifiedZxid = 2, b.CreatedZxid
	if got := Read(t, s, "/a").Stat; got != a {
		t.Errorf("after a set and a child, stat %+v, want %+v", got, a)
	}
	if b.CreatedZxid <= a.CreatedZxid || b.ModifiedZxid != b.CreatedZxid || b.Version != 0 {
		t.Errorf("a later node has stat %+v, after %+v", b, a)
	}
}

func sortedChildren(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	for _, path := range []string{"/p", "/p/2", "/p/grüße", "/p/10", "/p/...", "/p/2/deep", "/p-other"} {
		Write(t, s, znode.Create(path, nil))
	}
	wantChildren(t, s, "/p", "...", "10", "2", "grüße")
}

func sequentialNames(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	first := Write(t, s, znode.Create("/q", nil), znode.CreateSequential("/q/n_", nil))[1].Path
	Write(t, s, znode.Delete(first, 0), znode.Create("/q/plain", nil))
	later := Write(t, s, znode.CreateSequential("/q/n_", nil), znode.CreateSequential("/q/", nil), znode.CreateSequential("/", nil))
	got := []string{first, later[0].Path, later[1].Path, later[2].Path}
	if want := []string{"/q/n_0000000000", "/q/n_0000000002", "/q/0000000003", "/0000000001"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func failedOps(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	Write(t, s, znode.Create("/a", nil), znode.Create("/a/b", nil), znode.CreateEphemeral("/e", nil))
	for _, c := range []struct {
		op   znode.Op
		want error
	}{
		{znode.Check("/a", 1), znode.ErrBadVersion},
		{znode.Check("/none", znode.AnyVersion), znode.ErrNoNode},
		{znode.Create("/a", nil), znode.ErrNodeExists},
		{znode.Create("/none/b", nil), znode.ErrNoNode},
		{znode.Create("/e/b", nil), znode.ErrEphemeralParent},
		{znode.Set("/a", nil, 7), znode.ErrBadVersion},
		{znode.Set("/none", nil, 0), znode.ErrNoNode},
		{znode.Delete("/a", 0), znode.ErrNotEmpty},
		{znode.Delete("/a/b", 3), znode.ErrBadVersion},
		{znode.Delete("/none", 0), znode.ErrNoNode},
		{znode.Delete("/", znode.AnyVersion), znode.ErrBadPath},
	} {
		for index := range 3 {
			ops := slices.Insert([]znode.Op{znode.Create("/new", nil), znode.Set("/e", nil, 0)}, index, c.op)
			_, err := s.Multi(t.Context(), ops...)
			if opErr, ok := errors.AsType[*znode.OpError](err); !ok || opErr.Index != index || opErr.Path != c.op.Path || !errors.Is(err, c.want) {
				t.Errorf("%+v at index %d: got %#v, want %v", c.op, index, err, c.want)
			}
		}
	}
	wantChildren(t, s, "/", "a", "e")
	if version := Read(t, s, "/e").Stat.Version; version != 0 {
		t.Errorf("refused writes left version %d", version)
	}
}

func opsSeeEarlierOps(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	Write(t, s, znode.Create("/a", nil), znode.Create("/a/old", nil), znode.Set("/a", nil, 0), znode.Check("/a", 1))
	Write(t, s, znode.Delete("/a/old", 0), znode.Delete("/a", 1), znode.Create("/a", []byte("again")), znode.Create("/a/new", nil))
	wantChildren(t, s, "/a", "new")
	if a := Read(t, s, "/a"); string(a.Data) != "again" || a.Stat.Version != 0 {
		t.Errorf("the new /a is %+v", a)
	}
}

func sizeLimit(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	data := bytes.Repeat([]byte("x"), znode.MaxMultiBytes-znode.Create("/a", nil).Size())
	_, err := s.Multi(t.Context(), znode.Create("/ab", data))
	wantError(t, "one byte too many", err, znode.ErrTooLarge)
	Write(t, s, znode.Create("/a", data))
	if got := Read(t, s, "/a").Data; !bytes.Equal(got, data) {
		t.Errorf("read %d bytes of %d", len(got), len(data))
	}
}

func ephemerals(t *testing.T, store znode.Store) {
	owner, other := Connect(t, store), Connect(t, store)
	Write(t, owner, znode.Create("/ids", nil), znode.CreateEphemeral("/ids/0", nil), znode.CreateEphemeral("/ids/taken", nil))
	Write(t, other, znode.Delete("/ids/taken", 0), znode.CreateEphemeral("/ids/taken", nil))
	if got := Read(t, other, "/ids/0").Stat.EphemeralOwner; got != owner.ID() || got == other.ID() || got == 0 {
		t.Errorf("owner %d, with sessions %d and %d", got, owner.ID(), other.ID())
	}
	node, parent := Watch(t, other, "/ids/0", znode.WatchData), Watch(t, other, "/ids", znode.WatchChildren)
	Must(t, owner.Close())
	Await(t, node, "the node's watch")
	Await(t, parent, "the parent's watch")
	wantChildren(t, other, "/ids", "taken")
}

func endedSession(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	Must(t, s.Close())
	Await(t, s.Done(), "Done")
	for call, err := range callEach(t.Context(), s, "/a") {
		wantError(t, call, err, znode.ErrSessionEnded)
	}
	wantError(t, "Sync", s.Sync(t.Context()), znode.ErrSessionEnded)
	wantChildren(t, Connect(t, store), "/")
}

func endedContext(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for call, err := range callEach(ctx, s, "/a") {
		wantError(t, call, err, context.Canceled)
	}
	wantChildren(t, s, "/")
}

func closedStore(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	Must(t, store.Close())
	Await(t, s.Done(), "Done")
	if _, err := store.Connect(t.Context()); err == nil {
		t.Error("a closed store opened a session")
	}
}

func conditionalWrites(t *testing.T, store znode.Store) {
	const writers, each = 4, 5
	s := Connect(t, store)
	Write(t, s, znode.Create("/n", nil))
	var running sync.WaitGroup
	for range writers {
		running.Go(func() {
			for done := 0; done < each; {
				data, stat, err := s.Get(t.Context(), "/n")
				if err == nil {
					_, err = s.Multi(t.Context(), znode.Set("/n", append(data, 'x'), stat.Version))
				}
				if err == nil {
					done++
				} else if !errors.Is(err, znode.ErrBadVersion) {
					t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	if got := len(Read(t, s, "/n").Data); got != writers*each {
		t.Errorf("%d of %d appends took effect", got, writers*each)
	}
}

// watchUntil returns a function that reads path each time the watch fires, until it sees want.
func watchUntil(t *testing.T, s znode.Session, path string, kind znode.WatchKind) func(want string) {
	changed := Watch(t, s, path, kind)
	return func(want string) {
		t.Helper()
		for seen := ""; seen != want; {
			Await(t, changed, fmt.Sprintf("%s to become %s", path, want))
			node := Read(t, s, path)
			switch names, _ := s.Children(t.Context(), path); {
			case !node.Exists:
				seen = "absent"
			case kind == znode.WatchData:
				seen = string(node.Data)
			default:
				seen = fmt.Sprint(names)
			}
		}
	}
}

func watchedChanges(t *testing.T, store znode.Store) {
	watcher, writer := Connect(t, store), Connect(t, store)
	data, sameData := watchUntil(t, watcher, "/a", znode.WatchData), watchUntil(t, watcher, "/a", znode.WatchData)
	children, root := watchUntil(t, watcher, "/a", znode.WatchChildren), watchUntil(t, watcher, "/", znode.WatchChildren)
	for range 2 {
		Write(t, writer, znode.Create("/a", []byte("new")))
		data("new")
		children("[]")
		root("[a]")
		Write(t, writer, znode.Set("/a", []byte("set"), 0))
		data("set")
		sameData("set")
		Write(t, writer, znode.Create("/a/b", nil))
		children("[b]")
		Write(t, writer, znode.Delete("/a/b", 0))
		children("[]")
		Write(t, writer, znode.Delete("/a", 1))
		data("absent")
		children("absent")
		root("[]")
	}
}

func lastChange(t *testing.T, store znode.Store) {
	const changes = 50
	watcher, writer := Connect(t, store), Connect(t, store)
	Write(t, writer, znode.Create("/a", nil))
	data := watchUntil(t, watcher, "/a", znode.WatchData)
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for i := range changes {
			if _, err := writer.Multi(t.Context(), znode.Set("/a", []byte(strconv.Itoa(i+1)), int32(i))); err != nil {
				t.Error(err)
			}
		}
	})
	data(strconv.Itoa(changes))
}

func cancelledWatch(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	ctx, cancel := context.WithCancel(t.Context())
	var calls atomic.Int32
	Must(t, s.Watch(ctx, "/a", znode.WatchData, func() { calls.Add(1) }))
	later := Watch(t, s, "/a", znode.WatchData)
	cancel()
	Write(t, s, znode.Create("/a", nil))
	Await(t, later, "the other watcher")
	if calls.Load() != 0 {
		t.Error("a cancelled watcher was called")
	}
}

func treeOperations(t *testing.T, store znode.Store) {
	s := Connect(t, store)
	paths := []string{"/epoch"}
	for i := range 300 {
		paths = append(paths, fmt.Sprintf("/t/partitions/%d/state", i))
	}
	Must(t, znode.EnsurePath(t.Context(), s, paths[:10]...))
	Must(t, znode.EnsurePath(t.Context(), s, paths...))
	nodes, err := znode.GetAll(t.Context(), s, append(paths, "/none"))
	Must(t, err)
	for i, path := range paths {
		if node := nodes[i]; node.Path != path || !node.Exists || node.Data != nil {
			t.Fatalf("for %s, GetAll has %+v", path, node)
		}
	}
	if nodes[len(paths)].Exists {
		t.Error("GetAll found /none")
	}
	Must(t, DeleteTree(t.Context(), s, "/t"))
	wantChildren(t, s, "/", "epoch")
}

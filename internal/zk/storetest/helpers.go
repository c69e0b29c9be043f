package storetest

import (
	"context"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// awaitTimeout is only reached when a test fails.
const awaitTimeout = time.Minute

// Connect opens a session that ends with the test.
func Connect(t testing.TB, store znode.Store) znode.Session {
	t.Helper()
	s, err := store.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { Must(t, s.Close()) })
	return s
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write makes a write that must succeed.
func Write(t testing.TB, s znode.Session, ops ...znode.Op) []znode.Result {
	t.Helper()
	results, err := s.Multi(t.Context(), ops...)
	Must(t, err)
	return results
}

// Read returns the node at path as of now.
func Read(t testing.TB, s znode.Session, path string) znode.Node {
	t.Helper()
	Must(t, s.Sync(t.Context()))
	node, err := znode.Lookup(t.Context(), s, path)
	Must(t, err)
	return node
}

// Watch watches path until the test ends.
func Watch(t testing.TB, s znode.Session, path string, kind znode.WatchKind) <-chan struct{} {
	t.Helper()
	changed, err := znode.WatchChan(t.Context(), s, path, kind)
	Must(t, err)
	return changed
}

// Await waits for a signal, and names it if it never comes.
func Await(t testing.TB, signal <-chan struct{}, what string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), awaitTimeout)
	defer cancel()
	select {
	case <-signal:
	case <-ctx.Done():
		t.Fatalf("gave up waiting for %s", what)
	}
}

// DeleteTree removes root and all below it, in one write.
func DeleteTree(ctx context.Context, s znode.Session, root string) error {
	var deletes []znode.Op
	for queue := []string{root}; len(queue) > 0; queue = queue[1:] {
		children, err := s.Children(ctx, queue[0])
		if err != nil {
			return err
		}
		for _, name := range children {
			queue = append(queue, path.Join(queue[0], name))
		}
		deletes = append(deletes, znode.Delete(queue[0], znode.AnyVersion))
	}
	slices.Reverse(deletes)
	_, err := s.Multi(ctx, deletes...)
	return err
}

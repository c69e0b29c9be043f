package znode

import (
	"context"
	"errors"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/sys/wake"
)

// concurrentReads is enough to hide the round trip to ZooKeeper.
const concurrentReads = 64

// Node is the outcome of reading one path.
type Node struct {
	Path   string
	Exists bool
	Data   []byte
	Stat   Stat
}

// Lookup is Get for a node that may be absent.
func Lookup(ctx context.Context, s Session, path string) (Node, error) {
	data, stat, err := s.Get(ctx, path)
	if errors.Is(err, ErrNoNode) {
		return Node{Path: path}, nil
	}
	return Node{Path: path, Exists: err == nil, Data: data, Stat: stat}, err
}

// GetAll looks paths up concurrently, and returns the nodes in the same order.
func GetAll(ctx context.Context, s Session, paths []string) ([]Node, error) {
	return readEach(ctx, paths, func(ctx context.Context, path string) (Node, error) {
		return Lookup(ctx, s, path)
	})
}

// ChildrenOf is Children for a node that may be absent, and then has none.
func ChildrenOf(ctx context.Context, s Session, path string) ([]string, error) {
	names, err := s.Children(ctx, path)
	if errors.Is(err, ErrNoNode) {
		return nil, nil
	}
	return names, err
}

// ChildrenOfAll lists paths concurrently, and returns their children's names
// in the same order. An absent node has none.
func ChildrenOfAll(ctx context.Context, s Session, paths []string) ([][]string, error) {
	return readEach(ctx, paths, func(ctx context.Context, path string) ([]string, error) {
		return ChildrenOf(ctx, s, path)
	})
}

func readEach[T any](ctx context.Context, paths []string, read func(context.Context, string) (T, error)) ([]T, error) {
	results := make([]T, len(paths))
	group, ctx := errgroup.WithContext(ctx)
	readers := min(concurrentReads, len(paths))
	for first := range readers {
		group.Go(func() (err error) {
			for i := first; i < len(paths) && err == nil; i += readers {
				results[i], err = read(ctx, paths[i])
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return results, nil
}

// WatchChan watches path until ctx or the session ends. The channel buffers one
// signal, so changes in quick succession are merged.
func WatchChan(ctx context.Context, s Session, path string, kind WatchKind) (<-chan struct{}, error) {
	changed := wake.NewSignal()
	return changed, s.Watch(ctx, path, kind, changed.Send)
}

// EnsurePath creates whichever of paths and their ancestors are missing, with
// null data and in one write. It writes nothing if all exist.
func EnsurePath(ctx context.Context, s Session, paths ...string) error {
	for {
		ops, err := CreateMissing(ctx, s, paths...)
		if err != nil || len(ops) == 0 {
			return err
		}
		if _, err = s.Multi(ctx, ops...); !ShouldRetry(err) {
			return err
		}
		if err := s.Sync(ctx); err != nil {
			return err
		}
	}
}

// CreateMissing returns the operations of EnsurePath, for a caller who has
// more to put in the same write.
func CreateMissing(ctx context.Context, s Session, paths ...string) ([]Op, error) {
	var wanted []string
	for _, p := range paths {
		if err := ValidatePath(p); err != nil {
			return nil, err
		}
		for ; p != "/"; p = path.Dir(p) {
			wanted = append(wanted, p)
		}
	}
	slices.Sort(wanted) // parents first
	nodes, err := GetAll(ctx, s, slices.Compact(wanted))
	var ops []Op
	for _, node := range nodes {
		if !node.Exists {
			ops = append(ops, Create(node.Path, nil))
		}
	}
	return ops, err
}

// ShouldRetry reports whether a Multi that creates or deletes nodes it has just read
// should be retried after a Sync and a new read: another writer came first, or the
// response was lost.
func ShouldRetry(err error) bool {
	return errors.Is(err, ErrNodeExists) || errors.Is(err, ErrNoNode) ||
		errors.Is(err, ErrNotEmpty) || errors.Is(err, ErrUnknownOutcome)
}

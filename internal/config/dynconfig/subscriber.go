package dynconfig

import (
	"context"
	"slices"
	"strings"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Subscriber follows nodes under /config that hold something other than the
// settings of a topic, such as users' credentials.
type Subscriber struct {
	// Root is the top of the nodes to follow, which need not exist.
	Root string
	// Apply is given each node that is new or has changed. Values is empty for
	// one that has gone, and nil for one that cannot be read. Like Live's
	// callbacks, it must not call the Service.
	Apply func(path string, values map[string]string)
}

func (sub Subscriber) follows(path string) bool {
	return (path == sub.Root || strings.HasPrefix(path, sub.Root+"/")) && znode.ValidatePath(path) == nil
}

func (s *Service) subscribed(path string) bool {
	return slices.ContainsFunc(s.opts.Subscribers, func(sub Subscriber) bool { return sub.follows(path) })
}

func (s *Service) publish(path string, values map[string]string) {
	for _, sub := range s.opts.Subscribers {
		if sub.follows(path) {
			sub.Apply(path, values)
		}
	}
}

// subscribedPaths returns the nodes that subscribers follow, or have been told of.
func (s *Service) subscribedPaths(ctx context.Context, session znode.Session) ([]string, error) {
	var paths, level []string
	for path := range s.applied {
		if s.subscribed(path) {
			paths = append(paths, path)
		}
	}
	for _, sub := range s.opts.Subscribers {
		level = append(level, sub.Root)
	}
	slices.Sort(level)
	for level = slices.Compact(level); len(level) > 0; {
		names, err := znode.ChildrenOfAll(ctx, session, level)
		if err != nil {
			return nil, err
		}
		var below []string
		for i, parent := range level {
			for _, name := range names[i] {
				below = append(below, parent+"/"+name)
			}
		}
		paths, level = append(paths, level...), below
	}
	return paths, nil
}

// Reread gives subscribers every write to these nodes that has been completed
// so far. Whoever has just changed them calls it before answering its client.
func (s *Service) Reread(ctx context.Context, paths ...string) error {
	return s.refresh(ctx, slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return !s.subscribed(path) }))
}

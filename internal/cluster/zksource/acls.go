package zksource

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm-mq/klamm/internal/cluster/applier"
	"github.com/klamm-mq/klamm/internal/kafka/apierr"
	"github.com/klamm-mq/klamm/internal/security/acl"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// aclWatcher follows the znodes of Kafka's AclAuthorizer, and is an acl.Store.
type aclWatcher struct {
	Options
	watcher
	// applied has the patterns that have ACLs in force.
	applied map[acl.Pattern]bool
}

// ACLs stores ACLs.
func (s *Source) ACLs() acl.Store { return &s.acls }

// LoadACLs creates the nodes that ACLs lie under, and applies every stored ACL.
func (s *Source) LoadACLs(ctx context.Context) error {
	session := s.opts.Member.Session()
	if err := znode.EnsurePath(ctx, session, append(pathsOf(aclParents(), aclParent), s.acls.parents...)...); err != nil {
		return err
	}
	return s.acls.catchUp(ctx, session)
}

func (w *aclWatcher) Refresh(ctx context.Context) error { return w.catchUp(ctx, w.Member.Session()) }

func (w *aclWatcher) Update(ctx context.Context, p acl.Pattern, edit func([]acl.Entry) []acl.Entry) error {
	if !canStore(p) {
		return apierr.New(kerr.InvalidRequest, "the resource name %q cannot be the name of a znode", p.Name)
	}
	return update(ctx, w.Member.Session(), aclPath(p), func(node znode.Node) ([]znode.Op, error) {
		stored, err := decodeEntries(node.Data)
		if err != nil {
			return nil, fmt.Errorf("the ACLs at %s cannot be read; repair or delete that znode: %w", node.Path, err)
		}
		switch entries := edit(stored); {
		case len(entries) > 0:
			return []znode.Op{node.Put(encodeEntries(entries)), notifyACLChange(p)}, nil
		case node.Exists:
			return []znode.Op{znode.Delete(node.Path, node.Stat.Version), notifyACLChange(p)}, nil
		}
		return nil, nil
	})
}

func (w *aclWatcher) read(ctx context.Context, session znode.Session, notifications []znode.Node, all bool) (err error) {
	var patterns []acl.Pattern
	for _, node := range notifications {
		p, understood := decodeACLChange(node)
		patterns, all = append(patterns, p), all || !understood
	}
	if all {
		if patterns, err = w.allPatterns(ctx, session); err != nil {
			return err
		}
	}
	if len(patterns) == 0 {
		return nil
	}
	slices.SortFunc(patterns, acl.Pattern.Compare)
	return w.load(ctx, session, slices.Compact(patterns))
}

// allPatterns returns those that are stored, and those that are in force.
func (w *aclWatcher) allPatterns(ctx context.Context, session znode.Session) ([]acl.Pattern, error) {
	all, parents := slices.Collect(maps.Keys(w.applied)), aclParents()
	names, err := znode.ChildrenOfAll(ctx, session, pathsOf(parents, aclParent))
	for i := range names {
		for _, name := range names[i] {
			all = append(all, acl.Pattern{Resource: parents[i].Resource, Type: parents[i].Type, Name: name})
		}
	}
	return all, err
}

// load replaces the ACLs of patterns, all at once.
func (w *aclWatcher) load(ctx context.Context, session znode.Session, patterns []acl.Pattern) (failure error) {
	nodes, err := znode.GetAll(ctx, session, pathsOf(patterns, aclPath))
	if ctx.Err() != nil || errors.Is(err, znode.ErrSessionEnded) {
		return errors.Join(err, ctx.Err())
	}
	lists := make(map[acl.Pattern]acl.List, len(patterns))
	for i, p := range patterns {
		if err == nil {
			lists[p] = w.decode(nodes[i])
		} else if node, err := znode.Lookup(ctx, session, aclPath(p)); err == nil {
			lists[p] = w.decode(node)
		} else {
			// Only the resources of the node that ZooKeeper withholds are denied.
			lists[p], failure = acl.List{Unreadable: true}, err
		}
		if w.applied[p] = true; len(lists[p].Entries) == 0 && !lists[p].Unreadable {
			delete(w.applied, p)
		}
	}
	w.Applier.Apply(applier.Change{ACLs: lists})
	return failure
}

func (w *aclWatcher) decode(node znode.Node) acl.List {
	entries, err := decodeEntries(node.Data)
	if err != nil {
		w.Logger.Error("cannot read ACLs; their resources are closed to all but super users", "path", node.Path, "error", err)
	}
	return acl.List{Entries: entries, Unreadable: err != nil}
}

func pathsOf[K comparable](keys []K, path func(K) string) []string {
	paths := make([]string, len(keys))
	for i, key := range keys {
		paths[i] = path(key)
	}
	return paths
}

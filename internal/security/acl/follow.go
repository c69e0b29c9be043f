package acl

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// Load creates the nodes that ACLs lie under, and reads them all.
func (a *Authorizer) Load(ctx context.Context, session znode.Session) error {
	paths := []string{literalChanges, prefixedChanges}
	for _, family := range families() {
		paths = append(paths, family.parent())
	}
	if err := znode.EnsurePath(ctx, session, paths...); err != nil {
		return err
	}
	return a.inTurn(ctx, func() error { return a.catchUp(ctx, session) })
}

// Run applies the changes that anyone makes, until ctx or the session ends.
func (a *Authorizer) Run(ctx context.Context, session znode.Session) {
	step := func(ctx context.Context) error {
		return a.inTurn(ctx, func() error {
			if err := a.catchUp(ctx, session); err != nil {
				return err
			}
			return znode.PurgeNotifications(ctx, session, a.seen)
		})
	}
	znode.OnChildChange(ctx, session, []string{literalChanges, prefixedChanges}, step, func(err error) {
		a.opts.Logger.Warn("cannot follow changes to ACLs; trying again", "error", err)
	})
}

func (a *Authorizer) inTurn(ctx context.Context, work func() error) error {
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// catchUp reads what has changed since its last success. In a new session that
// is everything, since notifications may have been purged meanwhile.
func (a *Authorizer) catchUp(ctx context.Context, session znode.Session) error {
	if err := session.Sync(ctx); err != nil {
		return err
	}
	// Notifications come first: a change made after them brings another.
	fresh, seen, err := znode.ReadNotifications(ctx, session, a.seen, literalChanges, prefixedChanges)
	if err != nil {
		return err
	}
	everything := a.synced != session
	var stale []Pattern
	for _, node := range fresh {
		p, understood := decodeChange(node)
		if understood {
			stale = append(stale, p)
		}
		everything = everything || !understood
	}
	if everything {
		if stale, err = a.allPatterns(ctx, session); err != nil {
			return err
		}
	}
	slices.SortFunc(stale, Pattern.Compare)
	if err := a.read(ctx, session, slices.Compact(stale)); err != nil {
		return err
	}
	a.synced, a.seen = session, seen
	return nil
}

// allPatterns returns those that are stored, and those that were.
func (a *Authorizer) allPatterns(ctx context.Context, session znode.Session) ([]Pattern, error) {
	all, parents := slices.Collect(maps.Keys(a.table.Load().lists)), families()
	names, err := znode.ChildrenOfAll(ctx, session, pathsOf(parents, Pattern.parent))
	for i := range names {
		for _, name := range names[i] {
			all = append(all, Pattern{parents[i].Resource, parents[i].Type, name})
		}
	}
	return all, err
}

func pathsOf(patterns []Pattern, path func(Pattern) string) []string {
	paths := make([]string, len(patterns))
	for i, p := range patterns {
		paths[i] = path(p)
	}
	return paths
}

// read replaces the lists of patterns, all at once.
func (a *Authorizer) read(ctx context.Context, session znode.Session, patterns []Pattern) error {
	if len(patterns) == 0 {
		return nil
	}
	nodes, err := znode.GetAll(ctx, session, pathsOf(patterns, Pattern.path))
	if ctx.Err() != nil || errors.Is(err, znode.ErrSessionEnded) {
		return errors.Join(err, ctx.Err())
	}
	changes := make(map[Pattern]*list, len(patterns))
	var failure error
	for i, p := range patterns {
		if err == nil {
			changes[p] = a.listIn(nodes[i])
			continue
		}
		// ZooKeeper withholds some node. Only that one need be closed.
		node, err := znode.Lookup(ctx, session, p.path())
		if changes[p] = a.listIn(node); err != nil {
			changes[p], failure = &list{unreadable: true}, err
		}
	}
	a.table.Store(a.table.Load().with(changes))
	return failure
}

func (a *Authorizer) listIn(node znode.Node) *list {
	entries, err := decodeEntries(node.Data)
	switch {
	case err != nil:
		a.opts.Logger.Error("cannot read ACLs; their resources are closed to all but super users", "path", node.Path, "error", err)
		return &list{unreadable: true}
	case len(entries) == 0:
		return nil
	}
	return newList(entries)
}

package controller

import (
	"context"
	"maps"
	"path"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

// concurrentWatches hides the round trip that setting each one takes.
const concurrentWatches = 64

// prompt is a set of things that may have changed.
type prompt uint16

const (
	officeDoubted prompt = 1 << iota
	brokersChanged
	topicsListChanged
	deletionsChanged
	movesChanged
	electionRequested
	isrNotified
	logDirNotified
	// settingsChanged asks whether an unclean election has become possible.
	settingsChanged
)

// prompts gathers what the watches report. Repeats merge, so it is bounded by
// the number of topics. Its lock is a leaf.
type prompts struct {
	wake chan struct{}

	mu     sync.Mutex
	raised prompt
	topics map[string]bool
}

func (p *prompts) raise(what prompt) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.raised |= what
	p.signal()
}

func (p *prompts) raiseTopics(names ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range names {
		if p.topics == nil {
			p.topics = map[string]bool{}
		}
		p.topics[name] = true
		p.signal()
	}
}

func (p *prompts) signal() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *prompts) take() (raised prompt, topics []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	raised, topics = p.raised, slices.Sorted(maps.Keys(p.topics))
	p.raised, p.topics = 0, nil
	return raised, topics
}

// catchUp handles what the watches have reported so far.
func (t *term) catchUp(ctx context.Context) error {
	raised, topics := t.prompts.take()
	for _, reaction := range []struct {
		due   bool
		event event
	}{
		{raised&officeDoubted != 0, func(ctx context.Context) error { return t.write(ctx) }},
		{raised&brokersChanged != 0, t.refreshBrokers},
		{len(topics) > 0, func(ctx context.Context) error { return t.refreshTopics(ctx, topics) }},
		{raised&topicsListChanged != 0, t.discoverTopics},
		{raised&deletionsChanged != 0, t.refreshDeletions},
		{raised&movesChanged != 0, t.refreshMoveRequests},
		{raised&electionRequested != 0, t.holdRequestedElections},
		{raised&isrNotified != 0, t.readISRNotifications},
		{raised&logDirNotified != 0, t.readLogDirNotifications},
		{raised&settingsChanged != 0, t.holdUncleanElections},
	} {
		if !reaction.due {
			continue
		}
		if err := t.handle(ctx, reaction.event); err != nil {
			return err
		}
	}
	return nil
}

// watchFixedPaths sets the watches that last for the whole term.
func (t *term) watchFixedPaths(ctx context.Context) error {
	var group errgroup.Group
	for _, w := range []struct {
		path string
		kind znode.WatchKind
		what prompt
	}{
		{znode.BrokerIDsPath, znode.WatchChildren, brokersChanged},
		{znode.TopicsPath, znode.WatchChildren, topicsListChanged},
		{znode.DeleteTopicsPath, znode.WatchChildren, deletionsChanged},
		{znode.ReassignPartitionsPath, znode.WatchData, movesChanged},
		{znode.PreferredElectionPath, znode.WatchData, electionRequested},
		{znode.ISRChangesPath, znode.WatchChildren, isrNotified},
		{znode.LogDirEventsPath, znode.WatchChildren, logDirNotified},
		{znode.ConfigChangesPath, znode.WatchChildren, settingsChanged},
	} {
		group.Go(func() error { return t.session.Watch(ctx, w.path, w.kind, func() { t.prompts.raise(w.what) }) })
	}
	return group.Wait()
}

// watches holds, by parent and name, how to end the watch on each child's data.
type watches map[string]map[string]context.CancelFunc

// watchChildren lists parent, watches the data of its new children, and stops
// watching those that are gone. It returns all names, and the new ones.
func (t *term) watchChildren(ctx context.Context, parent string, notify func(name string)) (all, added []string, err error) {
	if all, err = t.children(ctx, parent); err != nil {
		return nil, nil, err
	}
	if t.watches[parent] == nil {
		t.watches[parent] = map[string]context.CancelFunc{}
	}
	watched := t.watches[parent]
	for name, cancel := range watched {
		if _, listed := slices.BinarySearch(all, name); !listed {
			cancel()
			delete(watched, name)
			notify(name) // its own watch may not have fired yet
		}
	}
	var group errgroup.Group
	group.SetLimit(concurrentWatches)
	for _, name := range all {
		if watched[name] == nil {
			var watchCtx context.Context
			watchCtx, watched[name] = context.WithCancel(ctx)
			added = append(added, name)
			group.Go(func() error {
				return t.session.Watch(watchCtx, path.Join(parent, name), znode.WatchData, func() { notify(name) })
			})
		}
	}
	if err := group.Wait(); err != nil {
		for _, name := range added {
			watched[name]()
			delete(watched, name)
		}
		return nil, nil, err
	}
	return all, added, nil
}

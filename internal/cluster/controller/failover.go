package controller

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/sys/wake"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

const (
	// retryDelay is the wait after a failure whose end no watch would report.
	retryDelay = time.Second
	// resignTimeout bounds the attempt to delete /controller on resignation.
	resignTimeout = time.Second
)

// electedEpoch is the controller epoch that this broker was elected for.
type electedEpoch struct {
	epoch int32
	// zkVersion is the version of /controller_epoch, which every write checks.
	zkVersion int32
}

// candidate takes part in controller elections for one ZooKeeper session.
type candidate struct {
	*Controller
	session znode.Session
	// changed signals a change of /controller.
	changed <-chan struct{}
}

// Run handles controller election and failover: it tries to become the controller,
// serves as it, resigns and tries again, until ctx or the session ends. Call it once
// for each session, after the broker has registered and is listening.
func (c *Controller) Run(ctx context.Context, session znode.Session) {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watcher.Go(func() {
		select {
		case <-session.Done():
			cancel()
		case <-ctx.Done():
		}
	})

	self := &candidate{Controller: c, session: session}
	for reported := ""; ctx.Err() == nil; {
		err := self.runOnce(ctx)
		if err == nil || isShutdown(ctx, err) {
			reported = ""
			continue
		}
		if err.Error() != reported {
			reported = err.Error()
			c.options.Logger.Error("cannot act as controller; will try again", "error", err)
		}
		wake.After(ctx, retryDelay)
	}
}

// isShutdown reports whether the error is due to the end of ctx or the session.
// After a session ends, it waits for ctx to be cancelled too.
func isShutdown(ctx context.Context, err error) bool {
	if errors.Is(err, znode.ErrSessionEnded) {
		wake.After(ctx, retryDelay)
	}
	return ctx.Err() != nil
}

// runOnce serves one term, or waits for another broker's to end.
func (c *candidate) runOnce(ctx context.Context) error {
	if c.changed == nil {
		changed, err := znode.WatchChan(ctx, c.session, znode.ControllerPath, znode.WatchData)
		if err != nil {
			return err
		}
		c.changed = changed
	}
	owner, err := znode.Lookup(ctx, c.session, znode.ControllerPath)
	switch {
	case err != nil:
		return err
	case owner.Exists && owner.Stat.EphemeralOwner == c.session.ID():
		// We won an election whose response was lost, or failed to resign. An epoch is never
		// resumed, so delete the znode and hold a new election.
		return c.deleteControllerZnode(ctx)
	case owner.Exists:
		if _, err := znode.DecodeController(owner.Data); err != nil {
			c.options.Logger.Error("no controller can be elected until a znode is deleted", "path", owner.Path, "error", err)
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
		}
		return nil
	}
	won, err := c.elect(ctx)
	if znode.ShouldRetry(err) || errors.Is(err, znode.ErrBadVersion) {
		return c.session.Sync(ctx)
	} else if err != nil {
		return err
	}
	err = c.runTerm(ctx, won)
	resignCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTimeout)
	defer cancel()
	_ = c.deleteControllerZnode(resignCtx) // on failure, the next runOnce or the session's end deletes it
	return err
}

// elect creates /controller and increments the controller epoch in one multi.
func (c *candidate) elect(ctx context.Context) (electedEpoch, error) {
	node, err := znode.Lookup(ctx, c.session, znode.ControllerEpochPath)
	if err != nil {
		return electedEpoch{}, err
	}
	ops := []znode.Op{znode.CreateEphemeral(znode.ControllerPath, znode.EncodeController(c.options.BrokerID, time.Now().UnixMilli()))}
	if !node.Exists {
		node.Data = znode.EncodeControllerEpoch(0)
		ops = append(ops, znode.Create(node.Path, node.Data))
	}
	last, err := znode.DecodeControllerEpoch(node.Data)
	if err == nil && last == math.MaxInt32 {
		err = errors.New("the epoch can rise no further")
	}
	if err != nil {
		return electedEpoch{}, fmt.Errorf("znode %s: %w", node.Path, err)
	}
	_, err = c.session.Multi(ctx, append(ops, znode.Set(node.Path, znode.EncodeControllerEpoch(last+1), node.Stat.Version))...)
	return electedEpoch{epoch: last + 1, zkVersion: node.Stat.Version + 1}, err
}

// runTerm acts as the controller until it must resign.
func (c *candidate) runTerm(ctx context.Context, won electedEpoch) error {
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, resign := context.WithCancelCause(ctx)
	defer resign(nil)
	watcher.Go(func() { resign(c.awaitControllerChange(ctx)) })

	t := newTerm(c.Controller, c.session, won, ctx.Done())
	t.log.Info("elected controller")
	c.term.Store(t)
	resign(t.run(ctx))
	c.term.CompareAndSwap(t, nil)
	t.channels.Close()

	err := context.Cause(ctx)
	switch {
	case errors.Is(err, errControllerMoved):
		t.log.Warn("resigned as controller", "reason", err)
		return nil
	case errors.Is(err, context.Canceled), errors.Is(err, znode.ErrSessionEnded):
		t.log.Info("resigned as controller")
	}
	return err
}

// awaitControllerChange returns when /controller no longer names this broker and session.
func (c *candidate) awaitControllerChange(ctx context.Context) error {
	for {
		select {
		case <-c.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
		owner, err := znode.Lookup(ctx, c.session, znode.ControllerPath)
		if err != nil {
			return err
		}
		if id, err := znode.DecodeController(owner.Data); err != nil || id != c.options.BrokerID || owner.Stat.EphemeralOwner != c.session.ID() {
			return fmt.Errorf("%w: %s was deleted or overwritten", errControllerMoved, owner.Path)
		}
	}
}

// deleteControllerZnode deletes /controller if this session owns it.
func (c *candidate) deleteControllerZnode(ctx context.Context) error {
	// Every election changes the epoch, so checking it protects the next controller's znode.
	epoch, err := znode.Lookup(ctx, c.session, znode.ControllerEpochPath)
	if err != nil {
		return err
	}
	owner, err := znode.Lookup(ctx, c.session, znode.ControllerPath)
	if err != nil || !owner.Exists || owner.Stat.EphemeralOwner != c.session.ID() {
		return err
	}
	ops := []znode.Op{znode.Delete(owner.Path, owner.Stat.Version)}
	if epoch.Exists {
		ops = append(ops, znode.Check(epoch.Path, epoch.Stat.Version))
	}
	if _, err = c.session.Multi(ctx, ops...); znode.ShouldRetry(err) || errors.Is(err, znode.ErrBadVersion) {
		return c.session.Sync(ctx)
	}
	return err
}

package controller

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/klamm-mq/klamm/internal/zk/znode"
)

const (
	// retryDelay spaces attempts after a failure that no watch will end.
	retryDelay = time.Second
	// resignTimeout bounds the courtesy of giving up the office on the way out.
	resignTimeout = time.Second
)

// electedEpoch is the result of a won election.
type electedEpoch struct {
	epoch int32
	// zkVersion is the version of the epoch's znode, which every write checks.
	zkVersion int32
}

// candidate competes on behalf of one session.
type candidate struct {
	*Controller
	session znode.Session
	// changed prompts a look at the controller's znode.
	changed <-chan struct{}
}

// Run competes for the office, leads, resigns and competes again, until ctx or
// the session ends. Call it once for each session, after the broker has
// registered and is listening.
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
		sleep(ctx, retryDelay)
	}
}

// isShutdown reports whether err only says that the work is over, and if so waits
// for ctx to say the same.
func isShutdown(ctx context.Context, err error) bool {
	if errors.Is(err, znode.ErrSessionEnded) {
		sleep(ctx, retryDelay)
	}
	return ctx.Err() != nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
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
		// We won without hearing so, or failed to vacate. An epoch is never
		// resumed, so give the node up and compete afresh.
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
	_ = c.deleteControllerZnode(resignCtx) // the next round, or the end of the session, makes up for a failure
	return err
}

// elect takes the office and raises the epoch in one write.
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

// runTerm serves a term until the office is lost.
func (c *candidate) runTerm(ctx context.Context, won electedEpoch) error {
	var guard sync.WaitGroup
	defer guard.Wait()
	ctx, resign := context.WithCancelCause(ctx)
	defer resign(nil)
	guard.Go(func() { resign(c.awaitControllerChange(ctx)) })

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

// awaitControllerChange returns when the controller's znode is no longer ours.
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

// deleteControllerZnode deletes the controller's znode if it is this session's.
func (c *candidate) deleteControllerZnode(ctx context.Context) error {
	// Every election changes the epoch, so the check spares a successor's node.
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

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
	// vacateTimeout bounds the courtesy of giving up the office on the way out.
	vacateTimeout = time.Second
)

// seat is the result of a won election.
type seat struct {
	epoch int32
	// fence is the version of the epoch's znode, which every write checks.
	fence int32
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
		err := self.round(ctx)
		if err == nil || ending(ctx, err) {
			reported = ""
			continue
		}
		if err.Error() != reported {
			reported = err.Error()
			c.options.Logger.Error("cannot act as controller; will try again", "error", err)
		}
		pause(ctx, retryDelay)
	}
}

// ending reports whether err only says that the work is over, and if so waits
// for ctx to say the same.
func ending(ctx context.Context, err error) bool {
	if errors.Is(err, znode.ErrSessionEnded) {
		pause(ctx, retryDelay)
	}
	return ctx.Err() != nil
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// round serves one term, or waits for another broker's to end.
func (c *candidate) round(ctx context.Context) error {
	if c.changed == nil {
		changed, err := znode.WatchChan(ctx, c.session, znode.ControllerPath, znode.WatchData)
		if err != nil {
			return err
		}
		c.changed = changed
	}
	holder, err := znode.Lookup(ctx, c.session, znode.ControllerPath)
	switch {
	case err != nil:
		return err
	case holder.Exists && holder.Stat.EphemeralOwner == c.session.ID():
		// We won without hearing so, or failed to vacate. An epoch is never
		// resumed, so give the node up and compete afresh.
		return c.vacate(ctx)
	case holder.Exists:
		if _, err := znode.DecodeController(holder.Data); err != nil {
			c.options.Logger.Error("no controller can be elected until a znode is deleted", "path", holder.Path, "error", err)
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
		}
		return nil
	}
	won, err := c.compete(ctx)
	if znode.ShouldRetry(err) || errors.Is(err, znode.ErrBadVersion) {
		return c.session.Sync(ctx)
	} else if err != nil {
		return err
	}
	err = c.lead(ctx, won)
	vacateCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), vacateTimeout)
	defer cancel()
	_ = c.vacate(vacateCtx) // the next round, or the end of the session, makes up for a failure
	return err
}

// compete takes the office and raises the epoch in one write.
func (c *candidate) compete(ctx context.Context) (seat, error) {
	node, err := znode.Lookup(ctx, c.session, znode.ControllerEpochPath)
	if err != nil {
		return seat{}, err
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
		return seat{}, fmt.Errorf("znode %s: %w", node.Path, err)
	}
	_, err = c.session.Multi(ctx, append(ops, znode.Set(node.Path, znode.EncodeControllerEpoch(last+1), node.Stat.Version))...)
	return seat{epoch: last + 1, fence: node.Stat.Version + 1}, err
}

// lead serves a term until the office is lost.
func (c *candidate) lead(ctx context.Context, won seat) error {
	var guard sync.WaitGroup
	defer guard.Wait()
	ctx, resign := context.WithCancelCause(ctx)
	defer resign(nil)
	guard.Go(func() { resign(c.awaitLoss(ctx)) })

	t := newTerm(c.Controller, c.session, won, ctx.Done())
	t.log.Info("elected controller")
	c.term.Store(t)
	resign(t.run(ctx))
	c.term.CompareAndSwap(t, nil)
	t.fleet.Close()

	err := context.Cause(ctx)
	switch {
	case errors.Is(err, errDeposed):
		t.log.Warn("resigned as controller", "reason", err)
		return nil
	case errors.Is(err, context.Canceled), errors.Is(err, znode.ErrSessionEnded):
		t.log.Info("resigned as controller")
	}
	return err
}

// awaitLoss returns when the controller's znode is no longer ours.
func (c *candidate) awaitLoss(ctx context.Context) error {
	for {
		select {
		case <-c.changed:
		case <-ctx.Done():
			return ctx.Err()
		}
		holder, err := znode.Lookup(ctx, c.session, znode.ControllerPath)
		if err != nil {
			return err
		}
		if id, err := znode.DecodeController(holder.Data); err != nil || id != c.options.BrokerID || holder.Stat.EphemeralOwner != c.session.ID() {
			return fmt.Errorf("%w: %s was deleted or overwritten", errDeposed, holder.Path)
		}
	}
}

// vacate deletes the controller's znode if it is this session's.
func (c *candidate) vacate(ctx context.Context) error {
	// Every election changes the epoch, so the check spares a successor's node.
	epoch, err := znode.Lookup(ctx, c.session, znode.ControllerEpochPath)
	if err != nil {
		return err
	}
	holder, err := znode.Lookup(ctx, c.session, znode.ControllerPath)
	if err != nil || !holder.Exists || holder.Stat.EphemeralOwner != c.session.ID() {
		return err
	}
	ops := []znode.Op{znode.Delete(holder.Path, holder.Stat.Version)}
	if epoch.Exists {
		ops = append(ops, znode.Check(epoch.Path, epoch.Stat.Version))
	}
	if _, err = c.session.Multi(ctx, ops...); znode.ShouldRetry(err) || errors.Is(err, znode.ErrBadVersion) {
		return c.session.Sync(ctx)
	}
	return err
}

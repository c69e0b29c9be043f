package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/klamm-mq/klamm/internal/cluster/controller/core"
	"github.com/klamm-mq/klamm/internal/zk/znode"
)

const (
	opsPerMulti    = 100
	bytesPerMulti  = 256 << 10
	multisInFlight = 8
	// maxUnknownOutcomes bounds the attempts at a write whose response keeps being lost.
	maxUnknownOutcomes = 10
)

var errControllerMoved = errors.New("this broker is no longer the controller")

// persist writes stages one after another. If it fails, any of the writes of
// the stage that it had reached may have been applied.
func (t *term) persist(ctx context.Context, stages [][]core.Write) error {
	if len(stages) > 1 {
		// A single multi is atomic and ordered, so it can hold all the stages.
		if all := slices.Concat(stages...); len(pack(all)) == 1 {
			stages = [][]core.Write{all}
		}
	}
	for _, stage := range stages {
		// A failure cancels no other write: the reload that follows must not overtake one.
		var writers errgroup.Group
		writers.SetLimit(multisInFlight)
		for _, ops := range pack(stage) {
			writers.Go(func() error { return t.write(ctx, ops...) })
		}
		if err := writers.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// pack groups writes into multis, without splitting any.
func pack(writes []core.Write) (multis [][]znode.Op) {
	size := 0
	for _, write := range writes {
		more := 0
		for _, op := range write {
			more += op.Size()
		}
		last := len(multis) - 1
		if last < 0 || len(multis[last])+len(write) > opsPerMulti || size+more > bytesPerMulti {
			multis, last, size = append(multis, nil), last+1, 0
		}
		multis[last], size = append(multis[last], write...), size+more
	}
	return multis
}

// write applies ops in one multi, fenced by the version of /controller_epoch.
func (t *term) write(ctx context.Context, ops ...znode.Op) error {
	ops = slices.Insert(ops, 0, znode.Check(znode.ControllerEpochPath, t.elected.zkVersion))
	for lost := 0; ; {
		_, err := t.session.Multi(ctx, ops...)
		opErr, isOpErr := errors.AsType[*znode.OpError](err)
		switch {
		case isOpErr && opErr.Index == 0:
			return fmt.Errorf("%w: %w", errControllerMoved, err)
		case isOpErr:
			if ops, err = t.repairOp(ctx, ops, opErr); err != nil {
				return err
			}
		case errors.Is(err, znode.ErrUnknownOutcome) && lost < maxUnknownOutcomes:
			lost++
			if applied, err := t.wasApplied(ctx, ops); applied || err != nil {
				t.writes.Add(1)
				return err
			}
		case err == nil:
			t.writes.Add(1)
			return nil
		default:
			return err
		}
	}
}

// repairOp adjusts an operation that failed because a tool or an interrupted
// controller left a znode behind, or left one out. Any other failure is a real
// conflict.
func (t *term) repairOp(ctx context.Context, ops []znode.Op, opErr *znode.OpError) ([]znode.Op, error) {
	at, op := opErr.Index, ops[opErr.Index]
	exists := op.Kind == znode.OpCreate && errors.Is(opErr, znode.ErrNodeExists)
	switch {
	case exists && op.Data == nil, op.Kind == znode.OpDelete && errors.Is(opErr, znode.ErrNoNode):
		return slices.Delete(ops, at, at+1), nil
	case exists && isTopicConfig(op):
		return slices.Replace(ops, at, at+1, znode.Set(op.Path, op.Data, znode.AnyVersion)), nil
	case op.Kind == znode.OpCreate && errors.Is(opErr, znode.ErrNoNode):
		// Create the missing parent, unless it is a topic's znode, which needs data.
		if parent := path.Dir(op.Path); path.Dir(parent) != znode.TopicsPath {
			return ops, t.write(ctx, znode.Create(parent, nil))
		}
	case op.Kind == znode.OpDelete && errors.Is(opErr, znode.ErrNotEmpty):
		children, err := t.session.Children(ctx, op.Path)
		for i := 0; err == nil && i < len(children); i++ {
			err = t.write(ctx, znode.Delete(op.Path+"/"+children[i], znode.AnyVersion))
		}
		return ops, err
	}
	return nil, opErr
}

func isTopicConfig(op znode.Op) bool { return path.Dir(op.Path) == znode.TopicConfigsPath }

// wasApplied reads back one znode of a multi whose response was lost. A multi that
// writes no data only creates parents and deletes, and is safe to repeat.
func (t *term) wasApplied(ctx context.Context, ops []znode.Op) (bool, error) {
	if err := t.session.Sync(ctx); err != nil {
		return false, err
	}
	at := slices.IndexFunc(ops, func(op znode.Op) bool { return op.Data != nil && !isTopicConfig(op) })
	if at < 0 {
		return false, nil
	}
	op := ops[at]
	node, err := znode.Lookup(ctx, t.session, op.Path)
	version := int32(0)
	if op.Kind == znode.OpSet {
		version = op.Version + 1
	}
	return node.Exists && node.Stat.Version == version && bytes.Equal(node.Data, op.Data), err
}
